package catalog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/convert"
	"github.com/operon-dev/operon/internal/manifest"
)

// A source is all that is needed to index a catalog, and to do so again.
type source struct {
	fsys  fs.FS
	root  string // the folder or file behind fsys, if there is one
	name  string // stands for root in messages
	skip  string // a folder of fsys that is no part of the catalog
	cache cache
	// isKustomization says that the whole source is one.
	isKustomization           bool
	surroundings, noRendering bool

	puller  Puller
	loader  func(context.Context, *Release) (*bundle.Bundle, error)
	changed func(context.Context) bool
	known   []Problem
}

// A Puller returns the bundle in an image, as a copy that the caller may change. Its errors name the image.
// Several goroutines may call it at once.
type Puller func(ctx context.Context, image string) (*bundle.Bundle, error)

// An Option changes how a catalog is opened.
type Option func(*source)

// WithPuller lets a catalog read the bundles that it names only by image.
func WithPuller(puller Puller) Option { return func(src *source) { src.puller = puller } }

// WithLoader has [Catalog.Load] take every bundle from load. An olm.bundle then needs neither an image nor objects.
func WithLoader(load func(context.Context, *Release) (*bundle.Bundle, error)) Option {
	return func(src *source) { src.loader = load }
}

// WithChanged has [Catalog.Changed] ask changed, for a catalog whose files are a copy of something else.
func WithChanged(changed func(context.Context) bool) Option {
	return func(src *source) { src.changed = changed }
}

// WithName has messages call the catalog by a name other than its folder's.
func WithName(name string) Option { return func(src *source) { src.name = name } }

// WithProblems adds the faults that were found before indexing.
func WithProblems(problems ...Problem) Option {
	return func(src *source) { src.known = append(src.known, problems...) }
}

func (src source) with(options []Option) source {
	for _, option := range options {
		option(&src)
	}
	return src
}

// pull returns the bundle in an image.
func (src source) pull(ctx context.Context, image string) (*bundle.Bundle, error) {
	if src.puller == nil {
		return nil, fmt.Errorf("the catalog only points at the image %s, and was opened with no way to pull one", image)
	}
	return src.puller(ctx, image)
}

// pullFor returns a release's bundle with the properties that the catalog gives it, since those are what was resolved.
func (src source) pullFor(ctx context.Context, release *Release, image string) (*bundle.Bundle, error) {
	b, err := src.pull(ctx, image)
	if err == nil {
		b.Properties = release.Properties()
	}
	return b, err
}

func folderFS(name string) (fs.FS, error) {
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, manifest.FileError(name, err)
	case info.IsDir():
		return os.DirFS(name), nil
	case manifest.HasExtension(name), convert.IsArchive(name):
		return oneFileFS{os.DirFS(filepath.Dir(name)), filepath.Base(name)}, nil
	}
	return nil, manifest.FileError(name, errors.New("not a folder, nor a YAML or JSON file, nor a chart's .tgz; name the folder that holds the bundles or the catalog's files"))
}

// A oneFileFS is a folder that lists only one of its files.
type oneFileFS struct {
	fs.FS
	name string
}

func (f oneFileFS) Stat(name string) (fs.FileInfo, error) { return fs.Stat(f.FS, name) }

func (f oneFileFS) ReadDir(string) ([]fs.DirEntry, error) {
	info, err := f.Stat(f.name)
	if err != nil {
		return nil, err
	}
	return []fs.DirEntry{fs.FileInfoToDirEntry(info)}, nil
}
