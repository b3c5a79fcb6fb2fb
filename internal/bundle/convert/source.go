package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/blang/semver/v4"
	"helm.sh/helm/v4/pkg/chart/loader/archive"

	"github.com/operon-dev/operon/internal/manifest"
)

const (
	chartFile = "Chart.yaml"
	// A source past these limits is refused.
	maxFiles = 10_000
	maxBytes = 100 << 20
)

var kustomizationFiles = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

// A Source is a chart's folder, a chart's archive or a kustomize folder.
type Source struct {
	// Files is all that may be read: a kustomization's bases and a settings file may lie outside Path.
	Files fs.FS
	Path  string
	// Name stands for it in messages.
	Name string
}

// OnDisk returns the source at a path of this machine, which may refer to any of its files.
func OnDisk(file, name string) (Source, error) {
	absolute, err := filepath.Abs(file)
	if err != nil {
		return Source{}, err
	}
	root := filepath.VolumeName(absolute) + string(filepath.Separator)
	return Source{Files: os.DirFS(root), Path: path.Clean(filepath.ToSlash(absolute[len(root):])), Name: name}, nil
}

// IsArchive reports whether a file is named like a chart's archive.
func IsArchive(name string) bool { return strings.EqualFold(path.Ext(name), ".tgz") }

// IsChart reports whether a folder holds a chart.
func IsChart(files fs.FS, dir string) bool { return isFile(files, path.Join(dir, chartFile)) }

// IsKustomization reports whether a folder holds a kustomization.
func IsKustomization(files fs.FS, dir string) bool { return kustomizationIn(files, dir) != "" }

// IsRelease reports whether a folder that a search has come upon is meant as a release. Most kustomizations are only
// parts of another, so one counts if it has a settings file or its folder is named like a version.
func IsRelease(files fs.FS, dir string) bool {
	_, notVersion := versionIn(path.Base(dir))
	return IsChart(files, dir) || IsKustomization(files, dir) && (notVersion == nil || isFile(files, path.Join(dir, SettingsFile)))
}

func versionIn(text string) (semver.Version, error) {
	return semver.Parse(strings.TrimPrefix(text, "v"))
}

func isFile(files fs.FS, name string) bool {
	info, err := fs.Stat(files, name)
	return err == nil && info.Mode().IsRegular()
}

func kustomizationIn(files fs.FS, dir string) string {
	for _, name := range kustomizationFiles {
		if name = path.Join(dir, name); isFile(files, name) {
			return name
		}
	}
	return ""
}

// Inputs returns the paths, in Files, of all that the bundle depends on. Some may not exist. It renders nothing.
func (s Source) Inputs() ([]string, error) {
	inputs := []string{s.settingsBeside()}
	switch {
	case isFile(s.Files, s.Path):
		return append(inputs, s.Path), nil
	case IsChart(s.Files, s.Path):
		err := fs.WalkDir(s.Files, s.Path, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && entry.Name() == ".git":
				return fs.SkipDir
			case len(inputs) > maxFiles:
				return errTooLarge
			case !entry.IsDir():
				inputs = append(inputs, name)
			}
			return nil
		})
		return inputs, err
	}
	used, err := s.kustomized()
	return slices.Concat(inputs, []string{path.Join(s.Path, SettingsFile)}, used), err
}

var errTooLarge = fmt.Errorf("it is larger than the limit of %d files and %d MiB", maxFiles, maxBytes>>20)

// kustomized returns the files that a kustomization leads to. Kustomize has some twenty fields that name one,
// so every text counts that is the path of a file, or of a folder with a kustomization.
func (s Source) kustomized() ([]string, error) {
	used := map[string]bool{}
	var follow func(dir string, value any, isPlugin bool)
	read := func(dir, file string) {
		// A fault is for kustomize to report.
		documents, _ := manifest.Read(s.Files, file)
		for _, document := range documents {
			var fields map[string]any
			if document.Decode(&fields) == nil {
				for key, value := range fields {
					follow(dir, value, slices.Contains([]string{"generators", "transformers", "validators"}, key))
				}
			}
		}
	}
	follow = func(dir string, value any, isPlugin bool) {
		eachText(value, "", func(_, text string) {
			_, keyed, _ := strings.Cut(text, "=")
			for _, name := range []string{path.Join(dir, text), path.Join(dir, keyed)} {
				switch inner := kustomizationIn(s.Files, name); {
				case len(used) > maxFiles || used[name] || used[inner]:
				case inner != "":
					used[inner] = true
					read(name, inner)
				case isFile(s.Files, name):
					if used[name] = true; isPlugin {
						read(dir, name)
					}
				}
			}
		})
	}
	if follow(s.Path, ".", false); len(used) > maxFiles {
		return nil, errTooLarge
	}
	return slices.Sorted(maps.Keys(used)), nil
}

// open returns files with the release at their top.
func (s Source) open() (fs.FS, error) {
	switch {
	case isFile(s.Files, s.Path):
		return s.unpack()
	case IsChart(s.Files, s.Path):
		return fs.Sub(s.Files, s.Path)
	case IsKustomization(s.Files, s.Path):
		return s.gather()
	}
	return nil, errors.New("it is neither a chart nor a kustomize folder")
}

func (s Source) unpack() (fs.FS, error) {
	packed, err := s.Files.Open(s.Path)
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	unpacked, err := archive.LoadArchiveFiles(packed)
	if err != nil {
		return nil, fmt.Errorf("it cannot be read as a chart's archive: %w", err)
	}
	files := fstest.MapFS{}
	for _, file := range unpacked {
		files[file.Name] = &fstest.MapFile{Data: file.Data}
	}
	if !IsChart(files, ".") {
		return nil, errors.New("the archive has no " + chartFile)
	}
	// In an archive they have been applied already, and might now hide more.
	delete(files, ".helmignore")
	return files, nil
}

// gather copies what a kustomization uses. If some of that lies outside its folder, one more at the top leads to it.
func (s Source) gather() (fs.FS, error) {
	used, err := s.kustomized()
	if err != nil {
		return nil, err
	}
	top := s.Path
	for _, name := range used {
		for top != "." && !strings.HasPrefix(name, top+"/") {
			top = path.Dir(top)
		}
	}
	files, size := fstest.MapFS{}, int64(0)
	for _, name := range used {
		info, err := fs.Stat(s.Files, name)
		if err != nil {
			return nil, err
		}
		if size += info.Size(); size > maxBytes {
			return nil, errTooLarge
		}
		data, err := fs.ReadFile(s.Files, name)
		if err != nil {
			return nil, err
		}
		files[strings.TrimPrefix(name, top+"/")] = &fstest.MapFile{Data: data}
	}
	if top != s.Path {
		if IsKustomization(files, ".") {
			return nil, errors.New("it uses a kustomization in a folder above its own, which kustomize refuses as a cycle")
		}
		files[kustomizationFiles[0]] = &fstest.MapFile{Data: fmt.Appendf(nil, "resources: [%q]\n", strings.TrimPrefix(s.Path, top+"/"))}
	}
	return files, nil
}
