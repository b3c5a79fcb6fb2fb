package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/convert"
	"github.com/operon-dev/operon/internal/manifest"
)

// findings are what one unit says. They depend on that unit alone, which is why they can be cached.
type findings struct {
	Stamp    string
	Problems []Problem
	// Sound is set for a file in which [Catalog.Validate] would find nothing more, so that it need not be parsed again.
	Sound bool

	// A bundle's folder gives Bundle, and a ci.yaml gives GraphMode.
	Bundle    *folderBundle
	GraphMode string

	// A package manifest, and the ClusterServiceVersions that it may reach.
	PackageManifests []packageManifest
	CSVs             []looseCSV

	// A template gives the images that it names, and a file-based catalog the rest.
	Templates    []template
	Foreign      bool // it has documents of other tools' schemas
	Refers       bool // it has bundles whose manifests are in other files
	Packages     []declaredPackage
	Channels     []declaredChannel
	Releases     []*Release
	Deprecations []declaredDeprecations
}

func (f *findings) report(pkg string, err error) {
	f.Problems = append(f.Problems, Problem{Package: pkg, Message: err.Error()})
	if _, system := errors.AsType[syscall.Errno](err); system {
		f.Stamp = "" // the fault is not in the content and may pass, so the cache must not vouch for it
	}
}

// A folderBundle is a release with its own account of where it belongs.
type folderBundle struct {
	Release        *Release
	Edges          Edges
	Channels       []string
	DefaultChannel string
}

// A file is one that lies outside any bundle's folder.
type file struct {
	path     string
	read     bool // it is YAML or JSON
	declares bool // it has documents of a file-based catalog
	foreign  bool // it has documents of other tools' schemas
	sound    bool
}

func (src source) open(ctx context.Context) (*Catalog, error) {
	found, err := src.scan(ctx)
	if err != nil {
		return nil, manifest.FileError(cmp.Or(src.name, "the catalog"), err)
	}
	byPath, err := src.readUnits(ctx, found.units)
	if err != nil {
		return nil, err
	}
	c := &Catalog{source: src, stamp: found.stamp(), problems: slices.Concat(src.known, found.problems)}
	var all findings
	modes := map[string]string{}
	folders := map[string][]*folderBundle{}
	for _, u := range found.units {
		f := byPath[u.path]
		f.mark(src.root, u)
		all.add(f)
		if b := f.Bundle; b != nil {
			folders[b.Release.Package] = append(folders[b.Release.Package], b)
		}
		if f.GraphMode != "" {
			modes[path.Dir(u.path)] = f.GraphMode
		}
		if !u.bundle && !u.rendered {
			declares := len(f.Packages)+len(f.Channels)+len(f.Releases)+len(f.Deprecations) > 0
			c.files = append(c.files, file{path: u.path, read: true, declares: declares, foreign: f.Foreign, sound: f.Sound})
		}
	}
	for _, name := range found.unread {
		c.files = append(c.files, file{path: name})
	}
	c.expandPackageManifests(&all, folders)
	if err := c.expandTemplates(ctx, &all, folders); err != nil {
		return nil, err
	}
	c.assemble(&all, folders, modes)
	isCatalog := len(c.packages) > 0 || slices.ContainsFunc(c.files, func(f file) bool { return f.declares })
	if !isCatalog && !src.isKustomization && !convert.IsRelease(src.fsys, ".") && convert.IsKustomization(src.fsys, ".") {
		// Only now is it clear that the kustomization is not just the one that deploys a catalog.
		src.isKustomization, src.cache = true, cache{}
		return src.open(ctx)
	}
	if len(c.packages) == 0 && len(c.problems) == 0 {
		c.report("", errors.New("found no bundle (a folder with manifests/ and metadata/), file-based catalog, template, package manifest, chart or kustomization"))
	}
	return c, nil
}

// mark tells the releases of a unit where they came from, which the cache does not keep.
func (f *findings) mark(root string, u unit) {
	stamp := ""
	if root != "" && !f.Refers {
		stamp = root + " " + u.stamp
	}
	if f.Bundle != nil {
		if f.Bundle.Release.Stamp = stamp; u.rendered {
			f.Bundle.Release.layout = inRendered
		}
	}
	for _, release := range f.Releases {
		release.Stamp, release.layout = stamp, inDocument
	}
	for i := range f.CSVs {
		f.CSVs[i].Release.layout = inCSVFile
	}
}

// add takes in the lists of other findings.
func (f *findings) add(other *findings) {
	f.Problems = append(f.Problems, other.Problems...)
	f.PackageManifests = append(f.PackageManifests, other.PackageManifests...)
	f.CSVs = append(f.CSVs, other.CSVs...)
	f.Templates = append(f.Templates, other.Templates...)
	f.Packages = append(f.Packages, other.Packages...)
	f.Channels = append(f.Channels, other.Channels...)
	f.Releases = append(f.Releases, other.Releases...)
	f.Deprecations = append(f.Deprecations, other.Deprecations...)
}

func (c *Catalog) report(pkg string, err error) {
	c.problems = append(c.problems, Problem{Package: pkg, Message: err.Error()})
}

func (c *Catalog) warn(pkg string, err error) {
	c.problems = append(c.problems, Problem{Package: pkg, Message: err.Error(), Warning: true})
}

func sortProblems(problems []Problem) []Problem {
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(strings.Compare(a.Message, b.Message), strings.Compare(a.Package, b.Package))
	})
	return slices.Compact(problems)
}

// readUnits returns the findings of each unit, by path.
func (src source) readUnits(ctx context.Context, units []unit) (map[string]*findings, error) {
	cached := src.cache.load()
	all := make(map[string]*findings, len(units))
	stale := len(cached) != len(units)
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for _, u := range units {
		if f := cached[u.path]; f != nil && f.Stamp == u.stamp {
			all[u.path] = f
			continue
		}
		f := &findings{Stamp: u.stamp}
		all[u.path], stale = f, true
		readers.Go(func() error {
			switch {
			case ctx.Err() != nil:
			case u.rendered:
				f.readRendered(ctx, src, u.path)
			default:
				f.read(src.fsys, u)
			}
			return ctx.Err()
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	if stale {
		src.cache.save(all)
	}
	return all, nil
}

func (f *findings) read(fsys fs.FS, u unit) {
	if u.bundle {
		f.readBundle(fsys, u.path)
		return
	}
	f.Sound = true
	for document, err := range manifest.Stream(fsys, u.path) {
		f.Sound = f.Sound && isSound(document)
		switch {
		case err != nil:
			f.report(packageGuess(path.Dir(u.path)), err)
		case schemaOf(document) != "":
			f.readDeclaration(fsys, u.path, document)
		case !document.Field("updateGraph").Empty():
			f.readGraphMode(u.path, document.Field("updateGraph"))
		default:
			f.readLoose(u.path, document)
		}
	}
}

func (f *findings) readBundle(fsys fs.FS, dir string) {
	b, err := bundle.Skim(fsys, dir)
	if err != nil {
		f.report(cmp.Or(b.Package, packageGuess(dir)), err)
		return
	}
	f.addBundle(b, dir)
}

func (f *findings) addBundle(b *bundle.Bundle, dir string) {
	for _, warning := range b.Warnings {
		f.Problems = append(f.Problems, Problem{Package: b.Package, Message: warning, Warning: true})
	}
	f.Bundle = &folderBundle{
		Release:        &Release{Summary: b.Summary(), Path: dir},
		Edges:          edgesOf(b.CSV),
		Channels:       b.Channels,
		DefaultChannel: b.DefaultChannel,
	}
}

// packageGuess returns the innermost folder of dir that is not named like a version or a bundle.
func packageGuess(dir string) string {
	for _, name := range slices.Backward(strings.Split(dir, "/")) {
		if name != "." && name != "bundle" && strings.IndexAny(strings.TrimPrefix(name, "v"), "0123456789") != 0 {
			return name
		}
	}
	return ""
}

// assemble joins the findings into packages.
func (c *Catalog) assemble(all *findings, folders map[string][]*folderBundle, modes map[string]string) {
	c.problems = append(c.problems, all.Problems...)
	declared := map[string]*declarations{}
	of := func(pkg string) *declarations {
		if declared[pkg] == nil {
			declared[pkg] = &declarations{}
		}
		return declared[pkg]
	}
	for _, p := range all.Packages {
		of(p.Name).packages = append(of(p.Name).packages, p)
	}
	for _, channel := range all.Channels {
		of(channel.Package).channels = append(of(channel.Package).channels, channel)
	}
	for _, release := range all.Releases {
		of(release.Package).releases = append(of(release.Package).releases, release)
	}
	c.preferWritten(folders, declared)
	for name, bundles := range folders {
		c.addFolderPackage(name, bundles, modes)
	}
	for name, d := range declared {
		if bundles := folders[name]; bundles != nil {
			c.report(name, fmt.Errorf("%s: package %s is both in bundle folders and in a file-based catalog or template; the folders are used", bundles[0].Release.Path, name))
		} else {
			c.addDeclaredPackage(name, d)
		}
	}
	slices.SortFunc(c.packages, func(a, b *Package) int { return strings.Compare(a.Name, b.Name) })
	c.deprecateAll(all.Deprecations)
	c.problems = sortProblems(c.problems)
}

// addPackage adds a package, unless none of its channels could be used.
func (c *Catalog) addPackage(p *Package, defaultChannel string) {
	if len(p.Channels) == 0 {
		return
	}
	slices.SortFunc(p.Channels, func(a, b *Channel) int { return strings.Compare(a.Name, b.Name) })
	if at := slices.IndexFunc(p.Channels, func(c *Channel) bool { return c.Name == defaultChannel }); at > 0 {
		p.Channels = slices.Concat(p.Channels[at:at+1], p.Channels[:at], p.Channels[at+1:])
	}
	c.packages = append(c.packages, p)
}
