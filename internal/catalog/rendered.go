package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/convert"
	"github.com/operon-dev/operon/internal/manifest"
)

// WithSurroundings lets a chart or a kustomization in a folder on disk use files outside that folder, as kustomize does.
// It is for a folder that is the user's own, and not a copy of someone else's.
func WithSurroundings() Option { return func(src *source) { src.surroundings = true } }

// WithoutRendering has charts and kustomizations reported, and not rendered. A template is a program,
// and one that is not trusted could take all of the process's time and memory.
func WithoutRendering() Option { return func(src *source) { src.noRendering = true } }

// renderable returns the chart or kustomization at a path of the source.
func (src source) renderable(name string) (convert.Source, error) {
	if src.noRendering {
		return convert.Source{}, manifest.FileError(name, errors.New("a chart or kustomization is not rendered for a tenant's catalog; publish what 'operon catalog build' makes of it"))
	}
	shown := name
	if name == "." && src.name != "" {
		shown = filepath.Base(src.name)
	}
	if !src.surroundings || src.root == "" {
		return convert.Source{Files: src.fsys, Path: name, Name: shown}, nil
	}
	if _, isFile := src.fsys.(oneFileFS); isFile {
		return convert.OnDisk(src.root, shown)
	}
	return convert.OnDisk(filepath.Join(src.root, filepath.FromSlash(name)), shown)
}

func (src source) render(ctx context.Context, name string) (*bundle.Bundle, error) {
	from, err := src.renderable(name)
	if err != nil {
		return nil, err
	}
	return from.Read(ctx)
}

// addRendered adds a chart or a kustomization as a unit.
func (s *scanner) addRendered(name string) {
	from, err := s.renderable(name)
	if err != nil {
		s.problems = append(s.problems, Problem{Package: packageGuess(name), Message: err.Error()})
		return
	}
	inputs, err := from.Inputs()
	if err != nil {
		s.report(name, err)
		return
	}
	s.entries += len(inputs)
	hash := sha256.New()
	for _, input := range inputs {
		if info, err := fs.Stat(from.Files, input); err == nil {
			_, _ = fmt.Fprintln(hash, input, fileStamp(info))
		}
	}
	s.units = append(s.units, unit{path: name, rendered: true, stamp: hex.EncodeToString(hash.Sum(nil)[:16])})
}

func (f *findings) readRendered(ctx context.Context, src source, name string) {
	b, err := src.render(ctx, name)
	if unfit, ok := errors.AsType[*convert.UnfitError](err); ok {
		for _, reason := range unfit.Reasons {
			f.report(unfit.Partial.Package, errors.New(reason))
		}
	} else if err != nil {
		f.report(packageGuess(name), err)
	} else {
		f.addBundle(b, name)
	}
}

// preferWritten leaves out a chart whose release the source also has as a bundle, or whose package it declares.
// A repository often holds an operator in both forms, and the bundle is the one that was meant for a catalog.
func (c *Catalog) preferWritten(folders map[string][]*folderBundle, declared map[string]*declarations) {
	for name, bundles := range folders {
		folders[name] = slices.DeleteFunc(slices.Clone(bundles), func(b *folderBundle) bool {
			isTwin := func(other *folderBundle) bool {
				return other.Release.layout != inRendered && other.Release.Name == b.Release.Name
			}
			switch {
			case b.Release.layout != inRendered:
				return false
			case declared[name] != nil:
				c.warn(name, fmt.Errorf("%s: left out, since the source has %s in a catalog's own format too", b.Release.Path, name))
				return true
			}
			return slices.ContainsFunc(bundles, isTwin)
		})
		if len(folders[name]) == 0 {
			delete(folders, name)
		}
	}
}
