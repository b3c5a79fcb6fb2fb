// Package generate derives a project's deep copies, CRDs, RBAC, webhook configurations and Deployment from its Go
// source, its releases and its settings. It never builds or runs the operator.
//
// All output is made in memory and then compared with the disk, so a failure writes nothing, and checking and
// updating cannot disagree.
package generate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/operon-dev/operon/internal/declarative/derive"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/generate/source"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/sdklink"
)

// sdkPackage is the import path of the SDK.
const sdkPackage = sdklink.Module + "/operator"

// A Report is what a run did or would do.
type Report struct {
	Changes []Change
	// Warnings are sentences for the author, each naming its file. A run that fails has them too.
	Warnings []string
}

// Update brings the generated files of the project that dir is in up to date, and returns the project as it then is.
// A file that is right already is not touched.
func Update(ctx context.Context, dir string) (*project.Project, Report, error) {
	p, report, err := plan(ctx, dir)
	if err != nil {
		return nil, report, err
	}
	for i, change := range report.Changes {
		if err := change.apply(p); err != nil {
			report.Changes = report.Changes[:i]
			return nil, report, err
		}
	}
	p, err = project.Load(p.Dir)
	return p, report, err
}

// Check returns what [Update] would change.
func Check(ctx context.Context, dir string) (Report, error) {
	_, report, err := plan(ctx, dir)
	return report, err
}

func plan(ctx context.Context, dir string) (*project.Project, Report, error) {
	p, err := project.Find(dir)
	if err != nil {
		return nil, Report{}, err
	}
	g := &generator{project: p, files: map[string][]byte{}}
	steps, err := g.steps(ctx)
	if err != nil {
		return nil, Report{}, err
	}
	for _, step := range steps {
		if err := cmp.Or(step(), ctx.Err()); err != nil {
			return nil, Report{Warnings: g.warnings}, err
		}
	}
	changes, err := compare(p, g.files, g.goFiles)
	return p, Report{changes, g.warnings}, err
}

// steps loads the project's Go source, if it has any. Each step uses what those before it found.
func (g *generator) steps(ctx context.Context) (steps []func() error, err error) {
	p := g.project
	readReleases := func() error { return g.readReleases(ctx) }
	if p.NoCode() {
		g.operator.name = p.Name
		return []func() error{readReleases, g.writeNoCodeCRD, g.writeRBAC, g.writeDeployment}, nil
	}
	if err := sdklink.Restore(p.Dir); err != nil {
		return nil, err
	}
	if g.goFiles, err = generatedGoFiles(p); err != nil {
		return nil, err
	}
	if g.program, err = source.Load(ctx, p.Dir, g.goFiles, mayAddControllers); err != nil {
		return nil, err
	}
	return []func() error{
		g.readMarkers, g.warnOfUnknownMarkers, g.findKinds, g.compile, g.findOperator, readReleases,
		g.writeCRDs, g.writeGo, g.writeRBAC, g.writeServing, g.writeDeployment,
	}, nil
}

// A generator is one run over one project.
type generator struct {
	project *project.Project
	// program is nil in a no-code project. goFiles are the generated ones that were there at the start.
	program *source.Program
	goFiles []string
	// releases are in the order of their versions, and rights are what they need.
	releases []*render.Release
	rights   derive.Rights

	types *typeIndex
	// entries are where the operator's code starts: its main package or, if the project has none, all its packages.
	entries  []*source.Package
	apis     []*apiPackage
	operator operatorFacts
	// converts is true if a CRD needs the conversion webhook, and serves if anything needs the TLS port.
	converts, serves bool

	// files are the output, by their names in the project.
	files    map[string][]byte
	warnings []string
}

// mayAddControllers reports whether a dependency could call the SDK on the project's behalf.
func mayAddControllers(pkg *packages.Package) bool {
	if strings.HasPrefix(pkg.PkgPath, sdkPackage+"/") {
		return false
	}
	for path := range pkg.Imports {
		if path == sdkPackage || strings.HasPrefix(path, sdkPackage+"/") {
			return pkg.PkgPath != sdkPackage
		}
	}
	return false
}

// readMarkers parses the project. Packages that neither the operator nor its kinds use may lack their dependencies.
func (g *generator) readMarkers() (err error) {
	if g.types, err = newTypeIndex(g.program); err != nil {
		return err
	}
	g.entries = g.program.Project
	for _, pkg := range g.program.Project {
		pkg.Parse()
		if pkg.Name == "main" && pkg.Dir == g.project.Path(g.project.Main) {
			g.entries = []*source.Package{pkg}
		}
		g.types.packageMarkers(pkg)
	}
	return g.faults()
}

// compile checks the code as it will be once the generated files are written.
func (g *generator) compile() error {
	for _, api := range g.apis {
		text, err := api.render()
		if err != nil {
			return err
		}
		api.SetGenerated(api.fileName(), text)
	}
	for _, pkg := range g.relevant() {
		pkg.Check()
	}
	missing := g.missingGroups()
	if err := g.faults(); err != nil {
		return errors.Join(append(missing, err)...) // The compiler sees only the effect: an AddToScheme that is undefined.
	}
	for _, fault := range missing {
		g.warn(fault)
	}
	return nil
}

// relevant returns the packages that the operator or its kinds are made of.
func (g *generator) relevant() []*source.Package {
	roots := slices.Clone(g.entries)
	for _, api := range g.apis {
		roots = append(roots, api.Package)
	}
	return g.program.Closure(roots...)
}

func (g *generator) faults() error {
	return g.program.Faults(append(g.relevant(), g.program.Project...))
}
