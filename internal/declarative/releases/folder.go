package releases

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/manifest"
)

// A Folder is what a project has under releases/: a folder for each version, and perhaps a [ChannelsFile].
type Folder struct {
	// Releases has at least one, the lowest version first.
	Releases []Release
	// Channels gives the version of each channel. It always has [DefaultChannel].
	Channels map[string]string

	// rules gives the version or the range of each channel, as its author wrote it.
	rules map[string]string
	// channelsFile is nil if there is none.
	channelsFile []byte
	trees        map[key]*tree
}

// Scan reads a folder of releases into memory. It does not look at its [IndexFile]. Errors name files by their paths in fsys.
func Scan(fsys fs.FS) (*Folder, error) {
	entries, err := fs.ReadDir(fsys, ".")
	if err != nil {
		return nil, fmt.Errorf("the folder of releases cannot be read: %w", err)
	}
	f := &Folder{trees: map[key]*tree{}}
	var size int64
	for _, entry := range entries {
		added, err := f.scanEntry(fsys, entry)
		if err != nil {
			return nil, err
		}
		if size += added; size > maxFolderSize || len(f.Releases) > maxVersions {
			return nil, errFolderTooLarge
		}
	}
	if len(f.Releases) == 0 {
		return nil, errors.New("there is no release; each is a folder that is named by its version, such as 1.0.0")
	}
	slices.SortFunc(f.Releases, func(a, b Release) int { return compareVersions(a.Version, b.Version) })
	return f, f.readChannels(fsys)
}

var errFolderTooLarge = fmt.Errorf("the releases together are past the limit of %d MiB or %d versions", maxFolderSize>>20, maxVersions)

func (f *Folder) scanEntry(fsys fs.FS, entry fs.DirEntry) (size int64, err error) {
	version := entry.Name()
	if strings.HasPrefix(version, ".") || entry.Type().IsRegular() {
		return 0, nil
	}
	if _, info, err := followLinks(fsys, version); err != nil || !info.IsDir() {
		return 0, err
	}
	if err := checkVersion(version); err != nil {
		return 0, fmt.Errorf("each folder of releases is named by its version, and %w", err)
	}
	if f.trees[keyOf(version)] != nil {
		return 0, fmt.Errorf("the folders %s and %s are the same version; remove one", keyOf(version), version)
	}
	t, err := readTree(fsys, version, nil)
	if err != nil {
		return 0, fmt.Errorf("release %s: %w", version, err)
	} else if len(t.files) == 0 {
		return 0, fmt.Errorf("release %s has no files; fill its folder or remove it", version)
	}
	f.trees[keyOf(version)] = t
	f.Releases = append(f.Releases, t.release(version))
	return t.size, nil
}

func (f *Folder) readChannels(fsys fs.FS) error {
	text, err := readFile(fsys, ChannelsFile, maxArchiveSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.channelsFile = text
	var written map[string]string
	if err := decode(ChannelsFile, text, &written, true); err != nil {
		return fmt.Errorf("%w; each line of the file is CHANNEL: VERSION or CHANNEL: RANGE", err)
	}
	f.rules, f.Channels = map[string]string{DefaultChannel: ""}, map[string]string{}
	maps.Copy(f.rules, written)
	if err := checkChannels(f.rules); err != nil {
		return manifest.FileError(ChannelsFile, err)
	}
	for _, channel := range slices.Sorted(maps.Keys(f.rules)) {
		version, found := choose(f.versions(), f.rules[channel])
		if !found {
			return manifest.FileError(ChannelsFile, fmt.Errorf("channel %s is %.80q, which is neither a version here nor a range that holds one; the versions are %s",
				channel, f.rules[channel], listVersions(f.versions())))
		}
		f.Channels[channel] = version
	}
	return nil
}

func checkChannels(channels map[string]string) error {
	if len(channels) > maxChannels {
		return fmt.Errorf("there are more channels than the limit of %d", maxChannels)
	}
	for _, name := range slices.Sorted(maps.Keys(channels)) {
		if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
			return fmt.Errorf("%.80q is no name for a channel, which has up to 63 letters, digits, dots and dashes", name)
		}
	}
	return nil
}

// Files returns the folder with a true index, with copies in place of links, and with nothing that [Scan] has left out.
func (f *Folder) Files() fs.FS {
	all := tree{files: map[string][]byte{IndexFile: f.Index()}}
	if f.channelsFile != nil {
		all.files[ChannelsFile] = f.channelsFile
	}
	for _, version := range f.versions() {
		for name, data := range f.trees[keyOf(version)].files {
			all.files[version+"/"+name] = data
		}
	}
	return all.fs()
}

func (f *Folder) versions() []string {
	var versions []string
	for _, release := range f.Releases {
		versions = append(versions, release.Version)
	}
	return versions
}

func (f *Folder) find(version string) (Release, bool) {
	at := slices.IndexFunc(f.Releases, func(r Release) bool { return keyOf(r.Version) == keyOf(version) })
	if at < 0 {
		return Release{}, false
	}
	return f.Releases[at], true
}

// Add writes a release into a folder of releases, which it makes if need be. All of it appears, or none.
// If the version is there already, Add does nothing when the content is the same, and refuses when it is not.
func Add(dir string, release Release) error {
	if err := checkVersion(release.Version); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, name := range []string{string(keyOf(release.Version)), "v" + string(keyOf(release.Version))} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
			continue
		}
		if present, err := readTree(os.DirFS(dir), name, nil); err != nil || present.digest() == release.Digest {
			return err
		}
		return fmt.Errorf("%s exists with other content; give the new release a version of its own, or remove that folder", filepath.Join(dir, name))
	}
	staging, err := os.MkdirTemp(dir, ".adding-")
	if err != nil {
		return err
	}
	staged := filepath.Join(staging, release.Version)
	if err = os.CopyFS(staged, release.Files); err == nil {
		err = os.Rename(staged, filepath.Join(dir, release.Version))
	}
	return errors.Join(err, os.RemoveAll(staging))
}
