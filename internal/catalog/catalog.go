// Package catalog indexes the operators that a source offers: folders of bundles, file-based catalogs, their templates,
// package manifests, charts, kustomizations, or a mix. It also checks them by opm's rules, and writes them out as one file-based catalog.
//
// A [Catalog] holds a summary of each release and the upgrade graph, and reads a whole bundle only on request.
// What is wrong with one file becomes a [Problem] and hides nothing else.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/bundle"
)

// A Catalog is the index of a source at one moment. Neither it nor anything reached from it may be changed,
// so goroutines can share it.
type Catalog struct {
	source
	stamp   string
	retryAt time.Time // when to try again the images that could not be pulled, if there are any
	files   []file
	// objections are what opm refuses in a file-based catalog, though it can be served.
	objections []Problem
	packages   []*Package
	problems   []Problem
}

// A Package is one operator, in all its releases.
type Package struct {
	Name string
	// Channels has the default channel first, then the others by name. It is never empty.
	Channels []*Channel
	// Deprecation is the catalog's message if the whole package is deprecated, and is otherwise empty.
	Deprecation string

	file          string // declares the olm.package, if anything does
	namedIn       string // file, or else the template or package manifest, if there is one
	properties    []bundle.Property
	statesDefault bool // the default channel was named, not inferred
}

// A Channel is a path of upgrades.
type Channel struct {
	Name string
	// Entries starts with the head and follows what each replaces, which is OLM's order of preference.
	// Those off that chain come last, newest first. It is never empty.
	Entries []Entry
	// Deprecation is the catalog's message if the channel is deprecated.
	Deprecation string

	properties []bundle.Property
}

// An Entry is a release at its place in a channel.
type Entry struct {
	*Release
	Edges
	// Bypassed is set if the entry is skipped by another or lies off the chain from the head.
	// It is then installed only when asked for by name or exact version.
	Bypassed bool

	implied bool // it replaces whichever version comes before it
}

// Edges name the releases that may be upgraded to an entry.
type Edges struct {
	Replaces  string   `json:"replaces,omitempty"`
	Skips     []string `json:"skips,omitempty"`
	SkipRange string   `json:"skipRange,omitempty"`
}

// Follows reports whether the entry is a direct upgrade from the release of that name and version.
func (e Entry) Follows(name string, version semver.Version) bool {
	return e.Name != name &&
		(e.Replaces == name || slices.Contains(e.Skips, name) || e.SkipRange != "" && bundle.InRange(version, e.SkipRange))
}

// A Release is one bundle of a catalog.
type Release struct {
	bundle.Summary
	// Path is the bundle's folder within the source, or the file that declares it.
	Path string
	// Stamp changes when the release's [Contents] do. It is empty unless they come from one folder or file on disk alone.
	Stamp string
	// Embedded is set if Path is a file that holds the manifests.
	Embedded bool
	// Image is where the manifests are, if the source does not hold them.
	Image string
	// Deprecation is the catalog's message if the release is deprecated.
	Deprecation string

	layout layout
	// described is the ClusterServiceVersion of a templated release, without its install strategy.
	described *v1alpha1.ClusterServiceVersion
}

// A layout says what a release's Path is.
type layout int

const (
	inFolder   layout = iota // a bundle's folder
	inDocument               // a file with its olm.bundle
	inTemplate               // a template that names its image
	inCSVFile                // its ClusterServiceVersion, under a package manifest
	inRendered               // a chart or a kustomization
)

// A Problem is something wrong in a source.
type Problem struct {
	// Package is the one that it concerns, or the best guess from a folder's name. It may be empty.
	Package string `json:"package,omitempty"`
	// Message names the file, by its path within the source, and the cause.
	Message string `json:"message"`
	// Warning is set if opm passes over it too, so that it does not make the catalog invalid.
	Warning bool `json:"warning,omitempty"`
}

// Open indexes fsys. It fails only if fsys cannot be searched at all.
func Open(ctx context.Context, fsys fs.FS, options ...Option) (*Catalog, error) {
	return source{fsys: fsys}.with(options).open(ctx)
}

// OpenFolder is [Open] for a folder on disk, or for one YAML or JSON file or chart's archive. Unless cacheDir is empty it keeps the index
// there, and reads again only the files that have changed. The cache may be deleted at any time.
func OpenFolder(ctx context.Context, dir, cacheDir string, options ...Option) (*Catalog, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	fsys, err := folderFS(dir)
	if err != nil {
		return nil, err
	}
	return source{fsys: fsys, root: dir, name: dir, cache: cacheFor(dir, cacheDir)}.with(options).open(ctx)
}

// Packages returns the packages, sorted by name.
func (c *Catalog) Packages() []*Package { return c.packages }

// Package returns the package of that name, or nil.
func (c *Catalog) Package(name string) *Package {
	at, found := slices.BinarySearchFunc(c.packages, name, func(p *Package, name string) int { return strings.Compare(p.Name, name) })
	if !found {
		return nil
	}
	return c.packages[at]
}

// Problems returns what is wrong in the source.
func (c *Catalog) Problems() []Problem { return c.problems }

// Changed reports whether a file has been added, removed or modified since the source was indexed, or the source
// has become unreadable. It opens no bundle: it compares names, sizes and times.
// It is also true once it is time to try again an image that a template names and that could not be pulled.
func (c *Catalog) Changed(ctx context.Context) bool {
	if c.changed != nil {
		return c.changed(ctx)
	}
	if !c.retryAt.IsZero() && time.Now().After(c.retryAt) {
		return true
	}
	found, err := c.scan(ctx)
	return err != nil || found.stamp() != c.stamp
}

// Load reads the whole bundle of one of the catalog's releases, pulling its image if it must.
// The bundle is ready to install: one with a defect is refused, and CRDs of v1beta1 have been converted.
func (c *Catalog) Load(ctx context.Context, release *Release) (*bundle.Bundle, error) {
	b, err := c.read(ctx, release)
	if err == nil {
		err = b.Defect()
	}
	if err == nil {
		err = b.ConvertCRDs()
	}
	if err != nil && c.name != "" {
		return nil, fmt.Errorf("cannot load %s from %s: %w", release.Name, c.name, err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot load %s: %w", release.Name, err)
	}
	return b, nil
}

// read returns a release's bundle as its author wrote it.
func (c *Catalog) read(ctx context.Context, release *Release) (b *bundle.Bundle, err error) {
	switch {
	case c.loader != nil:
		b, err = c.loader(ctx, release)
	case release.Image != "":
		b, err = c.pullFor(ctx, release, release.Image)
	case release.layout == inDocument:
		b, err = c.readEmbedded(ctx, release)
	case release.layout == inCSVFile:
		b, err = readLoose(c.fsys, release)
	case release.layout == inRendered:
		b, err = c.render(ctx, release.Path)
	default:
		b, err = bundle.Read(c.fsys, release.Path)
	}
	if err == nil && (b.CSV.Name != release.Name || b.Package != release.Package) {
		return nil, fmt.Errorf("%s holds %s of package %s instead", cmp.Or(release.Image, release.Path), b.CSV.Name, b.Package)
	}
	return b, err
}

// Find returns the release of a package that has that name, or nil.
func (c *Catalog) Find(pkg, name string) *Release {
	if p := c.Package(pkg); p != nil {
		for _, channel := range p.Channels {
			if at := slices.IndexFunc(channel.Entries, func(e Entry) bool { return e.Name == name }); at >= 0 {
				return channel.Entries[at].Release
			}
		}
	}
	return nil
}

// Default returns the default channel.
func (p *Package) Default() *Channel { return p.Channels[0] }

// Channel returns the channel of that name, or nil.
func (p *Package) Channel(name string) *Channel {
	if at := slices.IndexFunc(p.Channels, func(c *Channel) bool { return c.Name == name }); at >= 0 {
		return p.Channels[at]
	}
	return nil
}

// Releases returns each release of the package once, oldest first.
func (p *Package) Releases() []*Release {
	var releases []*Release
	for _, channel := range p.Channels {
		for _, e := range channel.Entries {
			releases = append(releases, e.Release)
		}
	}
	slices.SortFunc(releases, compareReleases)
	return slices.Compact(releases)
}

// Head returns the entry at which all upgrades end.
func (c *Channel) Head() Entry { return c.Entries[0] }
