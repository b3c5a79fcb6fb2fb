package catalog

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	gitignore "github.com/monochromegane/go-gitignore"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/convert"
	"github.com/operon-dev/operon/internal/manifest"
)

// A search past these limits is refused: it is far more likely a wrong folder than a catalog.
const (
	maxFolderDepth = 32
	maxEntries     = 1_000_000
)

// A unit is what is read, and cached, as one: a bundle's folder, a chart, a kustomization or a single file.
type unit struct {
	path   string
	bundle bool
	// rendered is set for a chart or a kustomization.
	rendered bool
	// stamp changes when any of its files does.
	stamp string
}

// A scanner finds the units of a source without reading them.
type scanner struct {
	source
	units []unit
	// unread holds the files whose names say that they are neither YAML nor JSON.
	unread   []string
	problems []Problem
	entries  int
}

// A trail is what a folder inherits from those above it.
type trail struct {
	folders []fs.FileInfo
	ignores []gitignore.IgnoreMatcher
}

func (src source) scan(ctx context.Context) (*scanner, error) {
	s := &scanner{source: src}
	root, err := fs.Stat(s.fsys, ".")
	if err != nil {
		return nil, err
	}
	return s, s.folder(ctx, ".", trail{folders: []fs.FileInfo{root}})
}

func (s *scanner) stamp() string {
	hash := sha256.New()
	_, _ = fmt.Fprint(hash, s.units, s.problems)
	return hex.EncodeToString(hash.Sum(nil))
}

func (s *scanner) report(name string, err error) {
	s.problems = append(s.problems, Problem{Message: manifest.FileError(name, err).Error()})
}

func (s *scanner) folder(ctx context.Context, dir string, above trail) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	entries, err := fs.ReadDir(s.fsys, dir)
	if err != nil && dir == "." {
		return err
	} else if err != nil {
		s.report(dir, err)
		return nil
	}
	if s.entries += len(entries); s.entries > maxEntries {
		return fmt.Errorf("it holds more than the limit of %d files and folders", maxEntries)
	}
	if s.addBundle(dir, entries) {
		return nil
	}
	// The top of a source that is one file is not its own.
	if _, isFile := s.fsys.(oneFileFS); !isFile && (s.isKustomization || convert.IsRelease(s.fsys, dir)) {
		s.addRendered(dir)
		return nil
	}
	if has(entries, ignoreFile) {
		above.ignores = append(slices.Clip(above.ignores), s.readIgnores(dir))
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			if err := s.entry(ctx, path.Join(dir, entry.Name()), above); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scanner) entry(ctx context.Context, name string, above trail) error {
	info, err := fs.Stat(s.fsys, name) // follows symbolic links
	isDir := err == nil && info.IsDir()
	switch {
	case name == s.skip, slices.ContainsFunc(above.ignores, func(m gitignore.IgnoreMatcher) bool { return m.Match(name, isDir) }):
	case err != nil:
		s.report(name, err)
	case !isDir && path.Base(name) == convert.SettingsFile:
	case !isDir && convert.IsArchive(name):
		s.addRendered(name)
	case !isDir && manifest.HasExtension(name):
		s.units = append(s.units, unit{path: name, stamp: fileStamp(info)})
	case !isDir:
		s.unread = append(s.unread, name)
	case slices.ContainsFunc(above.folders, func(folder fs.FileInfo) bool { return os.SameFile(folder, info) }):
		// A link back to a folder that is being searched holds nothing new.
	case len(above.folders) > maxFolderDepth:
		s.report(name, fmt.Errorf("not searched, since it is deeper than the limit of %d folders", maxFolderDepth))
	default:
		above.folders = append(slices.Clip(above.folders), info)
		return s.folder(ctx, name, above)
	}
	return nil
}

// ignoreFile lists, in the syntax of .gitignore, what is not part of a catalog.
const ignoreFile = ".indexignore"

func (s *scanner) readIgnores(dir string) gitignore.IgnoreMatcher {
	text, err := manifest.ReadText(s.fsys, path.Join(dir, ignoreFile))
	if err != nil {
		s.problems = append(s.problems, Problem{Message: err.Error()})
	}
	return gitignore.NewGitIgnoreFromReader(dir, bytes.NewReader(text))
}

// addBundle adds dir as a unit if it is a bundle. Half of one counts, so that the missing half gets reported.
func (s *scanner) addBundle(dir string, entries []fs.DirEntry) bool {
	if !has(entries, bundle.ManifestsDir) && !has(entries, bundle.MetadataDir) {
		return false
	}
	hash := sha256.New()
	manifests := s.stampFolder(hash, path.Join(dir, bundle.ManifestsDir))
	metadata := s.stampFolder(hash, path.Join(dir, bundle.MetadataDir))
	isBundle := has(entries, bundle.ManifestsDir) && has(entries, bundle.MetadataDir) ||
		has(metadata, "annotations.yaml") ||
		slices.ContainsFunc(manifests, func(e fs.DirEntry) bool { return bundle.NamedLikeCSV(e.Name()) }) &&
			!slices.ContainsFunc(slices.Concat(entries, manifests), namedLikePackageManifest)
	if isBundle {
		s.units = append(s.units, unit{path: dir, bundle: true, stamp: hex.EncodeToString(hash.Sum(nil)[:16])})
		s.warnOfNested(dir, entries)
	}
	return isBundle
}

// warnOfNested reports the bundles that lie directly in another's folder, where the search ends.
func (s *scanner) warnOfNested(dir string, entries []fs.DirEntry) {
	for _, entry := range entries {
		if !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		inner := path.Join(dir, entry.Name())
		_, noManifests := fs.Stat(s.fsys, path.Join(inner, bundle.ManifestsDir))
		_, noMetadata := fs.Stat(s.fsys, path.Join(inner, bundle.MetadataDir))
		if noManifests == nil && noMetadata == nil {
			s.problems = append(s.problems, Problem{Package: packageGuess(dir), Warning: true,
				Message: inner + ": left out, since it is a bundle inside the folder of another"})
		}
	}
}

// stampFolder writes the stamps of a folder's files and returns its entries. A fault is part of the stamp,
// and is reported when the bundle is read.
func (s *scanner) stampFolder(hash io.Writer, dir string) []fs.DirEntry {
	if info, err := fs.Stat(s.fsys, dir); err != nil || !info.IsDir() {
		return nil
	}
	entries, err := fs.ReadDir(s.fsys, dir)
	_, _ = fmt.Fprintln(hash, dir, err)
	s.entries += len(entries)
	for _, entry := range entries {
		if info, err := fs.Stat(s.fsys, path.Join(dir, entry.Name())); err != nil {
			_, _ = fmt.Fprintln(hash, err)
		} else {
			_, _ = fmt.Fprintln(hash, entry.Name(), fileStamp(info))
		}
	}
	return entries
}

func namedLikePackageManifest(e fs.DirEntry) bool {
	return manifest.HasExtension(e.Name()) && strings.HasSuffix(strings.TrimSuffix(e.Name(), path.Ext(e.Name())), "package")
}

// fileStamp changes with a file's content, also where an archive or a store gives all files one time.
func fileStamp(info fs.FileInfo) string {
	stamp := fmt.Sprint(info.Size(), info.ModTime().UnixNano(), uint32(info.Mode()))
	if stat, isOnDisk := info.Sys().(*syscall.Stat_t); isOnDisk {
		stamp += fmt.Sprint(" ", stat.Ino, changeTime(stat))
	}
	return stamp
}

func has(entries []fs.DirEntry, name string) bool {
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
}
