package render

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/operon-dev/operon/internal/manifest"
)

// readTree returns the files that skip lets through, by name. Skipping a folder skips all that it holds.
func readTree(files fs.FS, skip func(name string, info fs.FileInfo) bool) (map[string][]byte, error) {
	tree := map[string][]byte{}
	var size int64
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return manifest.FileError(name, err)
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return manifest.FileError(name, err)
		case name != "." && skip(name, info):
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		case entry.IsDir():
			return nil
		}
		// This follows a link, which entry.Info does not.
		if info, err = fs.Stat(files, name); err != nil {
			return manifest.FileError(name, err)
		}
		size += info.Size()
		switch {
		case !info.Mode().IsRegular():
			err = errors.New("not a regular file")
		case size > maxReleaseSize:
			err = fmt.Errorf("the release is larger than the limit of %d MiB", maxReleaseSize>>20)
		case len(tree) == maxFiles:
			err = fmt.Errorf("the release has more files than the limit of %d", maxFiles)
		default:
			tree[name], err = fs.ReadFile(files, name)
		}
		if err != nil {
			return manifest.FileError(name, err)
		}
		return nil
	})
	return tree, err
}

// readPlain returns the objects of every YAML and JSON file that is not hidden, in the order of the files' names.
func readPlain(files fs.FS) ([]object, error) {
	tree, err := readTree(files, func(name string, info fs.FileInfo) bool {
		return strings.HasPrefix(info.Name(), ".") || !info.IsDir() && !manifest.HasExtension(name)
	})
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(tree))
	for _, name := range names {
		if base := path.Base(name); base == "Chart.yaml" || slices.Contains(konfig.RecognizedKustomizationFileNames(), base) {
			return nil, fmt.Errorf("%s: a %s counts only at the top of a release; use its folder as the release", name, base)
		}
	}
	var objects []object
	for _, name := range names {
		found, err := parseObjects(name, tree[name])
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}
