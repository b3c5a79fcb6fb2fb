package releases

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing/fstest"
	"unicode"

	"github.com/operon-dev/operon/internal/manifest"
)

var errTooLarge = fmt.Errorf("the release is past the limit of %d MiB or %d files", maxReleaseSize>>20, maxFiles)

// A tree is the files of a release by their paths, within the limits. The zero value is empty.
type tree struct {
	files map[string][]byte
	size  int64
}

func (t *tree) add(name string, content io.Reader) error {
	switch _, twice := t.files[name]; {
	case !fs.ValidPath(name) || name == "." || strings.ContainsFunc(name, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }):
		return fmt.Errorf("the path %.200q leads out of the release, or has a backslash or a control character", name)
	case strings.Count(name, "/") >= maxDepth:
		return fmt.Errorf("the path %.200q nests deeper than the limit of %d", name, maxDepth)
	case twice:
		return fmt.Errorf("the file %.200q is there twice", name)
	case len(t.files) >= maxFiles:
		return errTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(content, maxReleaseSize-t.size+1))
	if err != nil {
		return manifest.FileError(name, err)
	}
	if t.size += int64(len(data)); t.size > maxReleaseSize {
		return errTooLarge
	}
	if t.files == nil {
		t.files = map[string][]byte{}
	}
	t.files[name] = data
	return nil
}

// graft adds the files of another tree in a folder.
func (t *tree) graft(folder string, other *tree) error {
	for _, name := range other.names() {
		if err := t.add(path.Join(folder, name), bytes.NewReader(other.files[name])); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) names() []string { return slices.Sorted(maps.Keys(t.files)) }

// digest hashes what sha256sum prints for the files in the order of their names.
func (t *tree) digest() string {
	var sums []byte
	for _, name := range t.names() {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(t.files[name]), name)
	}
	return digestOf(sums)
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func (t *tree) fs() fs.FS {
	files := fstest.MapFS{}
	for name, data := range t.files {
		files[name] = &fstest.MapFile{Data: data, Mode: 0o644}
	}
	return files
}

func (t *tree) release(version string) Release {
	return Release{Version: version, Digest: t.digest(), Files: t.fs()}
}

// litter reports whether a name is one that git or a file manager leaves about, and so no part of a release.
func litter(base string) bool {
	return base == ".git" || base == ".DS_Store" || strings.HasPrefix(base, "._")
}

// readTree reads one folder of fsys. It follows links that stay in fsys, and refuses others.
// It leaves out what skip names, by its path from that folder; skip may be nil.
func readTree(fsys fs.FS, dir string, skip func(name string, entry fs.FileInfo) bool) (*tree, error) {
	r := treeReader{fsys: fsys, skip: skip}
	target, _, err := followLinks(fsys, dir)
	if err != nil {
		return nil, err
	}
	return &r.tree, r.addFolder(".", target)
}

type treeReader struct {
	tree
	fsys    fs.FS
	skip    func(string, fs.FileInfo) bool
	folders int
}

// addFolder reads the folder that the tree has as name, and fsys at a path with no links.
func (r *treeReader) addFolder(name, target string) error {
	if r.folders++; r.folders > maxFiles {
		return errTooLarge
	} else if strings.Count(name, "/") >= maxDepth {
		return fmt.Errorf("the folder %.200q nests deeper than the limit of %d; does a link lead back to its own folder?", name, maxDepth)
	}
	entries, err := fs.ReadDir(r.fsys, target)
	if err != nil {
		return manifest.FileError(target, err)
	}
	for _, entry := range entries {
		if err := r.addEntry(path.Join(name, entry.Name()), path.Join(target, entry.Name()), entry); err != nil {
			return err
		}
	}
	return nil
}

func (r *treeReader) addEntry(name, target string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil || litter(entry.Name()) || r.skip != nil && r.skip(name, info) {
		return err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		if target, info, err = followLinks(r.fsys, target); err != nil {
			return err
		}
	}
	if info.IsDir() {
		return r.addFolder(name, target)
	}
	file, err := openFile(r.fsys, target)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.add(name, file)
}

// openFile opens only a regular file in fsys, since reading a FIFO or a device might never end.
func openFile(fsys fs.FS, name string) (fs.File, error) {
	target, info, err := followLinks(fsys, name)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, manifest.FileError(name, errors.New("not a regular file"))
	}
	return fsys.Open(target)
}

// readFile reads a regular file of fsys that is no larger than limit.
func readFile(fsys fs.FS, name string, limit int64) ([]byte, error) {
	file, err := openFile(fsys, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, manifest.FileError(name, fmt.Errorf("the file is larger than the limit of %d MiB", limit>>20))
	}
	return data, err
}

// followLinks returns the path with no links that name leads to. [os.DirFS] by itself would follow them anywhere.
func followLinks(fsys fs.FS, name string) (string, fs.FileInfo, error) {
	const maxLinks = 40
	outside := manifest.FileError(name, errors.New("it leads out of the folder that is read; put a copy in place of the link"))
	reached, ahead, links := ".", strings.Split(name, "/"), 0
	for len(ahead) > 0 {
		next := path.Join(reached, ahead[0])
		if ahead = ahead[1:]; !fs.ValidPath(next) {
			return "", nil, outside
		}
		if info, err := fs.Lstat(fsys, next); err != nil {
			return "", nil, manifest.FileError(name, err)
		} else if next == "." || info.Mode()&fs.ModeSymlink == 0 {
			reached = next
			continue
		}
		target, err := fs.ReadLink(fsys, next)
		switch links++; {
		case err != nil:
			return "", nil, manifest.FileError(name, err)
		case path.IsAbs(target):
			return "", nil, outside
		case links > maxLinks:
			return "", nil, manifest.FileError(name, errors.New("its links form a loop"))
		}
		ahead = append(strings.Split(target, "/"), ahead...)
	}
	info, err := fs.Stat(fsys, reached)
	return reached, info, err
}

// decode reads a file of one YAML or JSON document. If strict, it refuses fields that the value lacks.
func decode(name string, data []byte, into any, strict bool) error {
	documents, err := manifest.Parse(name, data)
	switch {
	case err != nil || len(documents) == 0:
		return err
	case len(documents) > 1:
		return documents[1].Errorf("a second document starts here, and the file may have only one")
	case strict:
		if err := documents[0].RefuseUnknown(into); err != nil {
			return err
		}
	}
	return documents[0].Decode(into)
}
