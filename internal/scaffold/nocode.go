package scaffold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/generate"
	"github.com/operon-dev/operon/internal/project"
)

// A Fetch brings a chart or manifests from where they are. It is called once nothing else stands in the way.
type Fetch func(context.Context) (releases.Release, error)

// NoCodeOptions describe a new project that has no Go.
type NoCodeOptions struct {
	Name string
	// API is named after the project by default.
	API API
	// Allow are the allowances that the author asks for.
	Allow []string
	Fetch Fetch
}

// An Import tells the author of a release that has come into a project.
type Import struct {
	// Dir is the release's folder in the project.
	Dir string
	// Sample is a file of a new project, and Resource its kind's name for kubectl.
	Sample, Resource string
	// Warnings say why an object may not become Ready, and what to do.
	Warnings []string
}

// noCodeValues are what the templates of a no-code project are filled with.
type noCodeValues struct {
	Name, ReleaseVersion string
	Allow                []string
	API
	Import
	release *render.Release
}

// IsChart tells whether the kind has values.
func (v noCodeValues) IsChart() bool { return v.release.Format == render.Chart }

// AllowInYAML is a flow sequence. The entries have been checked, and need no quotes.
func (v noCodeValues) AllowInYAML() string { return "[" + strings.Join(v.Allow, ", ") + "]" }

// DescriptionInYAML is a scalar, indented as a field of bundle.
func (v noCodeValues) DescriptionInYAML() (string, error) {
	text, err := yaml.Marshal(cmp.Or(strings.Join(strings.Fields(v.release.Description), " "), "Installs each "+v.Kind+", and keeps it up."))
	return strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "\n  "), err
}

// SampleNamespace is the first to which an allowance is limited, if any is.
func (v noCodeValues) SampleNamespace() string {
	for _, allowance := range v.Allow {
		if _, namespace, limited := strings.Cut(allowance, "="); limited {
			return namespace
		}
	}
	return ""
}

// NewNoCode makes a project in a new folder of parent, as [New] does, with a release in place of Go source.
func NewNoCode(ctx context.Context, parent string, o NoCodeOptions) (Import, error) {
	if err := cmp.Or(project.CheckName(o.Name), checkFree(parent, o.Name, "add the release to that project by leaving out the name, inside it")); err != nil {
		return Import{}, err
	}
	release, loaded, err := o.Fetch.load(ctx)
	if err != nil {
		return Import{}, err
	}
	v := noCodeValues{Name: o.Name, Allow: o.Allow, API: cmp.Or(o.API, defaultAPI(o.Name)), ReleaseVersion: release.Version, release: loaded}
	v.Import = Import{
		Dir:      path.Join(project.DefaultReleasesDir, release.Version),
		Sample:   path.Join(project.SamplesDir, v.Lower()+".yaml"),
		Resource: generate.Plural(v.Kind) + "." + v.Group,
	}
	files, err := fill(v, map[string]string{
		project.SettingsFile: "nocode-operon.yaml", "README.md": "nocode-README.md", v.Sample: "nocode-sample.yaml",
		".gitignore": "nocode-gitignore", ".gitattributes": "nocode-gitattributes",
	})
	if err != nil {
		return Import{}, err
	}
	err = stage(parent, o.Name, func(dir string) error {
		if err := cmp.Or(write(dir, files), releases.Add(filepath.Join(dir, project.DefaultReleasesDir), release)); err != nil {
			return err
		}
		_, report, err := generate.Update(ctx, dir)
		v.Warnings = report.Warnings
		return err
	})
	if err != nil {
		return Import{}, err
	}
	if _, err := loaded.Render(ctx, render.Input{Name: "sample", Namespace: cmp.Or(v.SampleNamespace(), "default")}); err != nil {
		v.Warnings = append(v.Warnings, fmt.Sprintf("the release does not render with its defaults, so %s may need values: %v", v.Sample, err))
	}
	return v.Import, nil
}

func (fetch Fetch) load(ctx context.Context) (releases.Release, *render.Release, error) {
	release, err := fetch(ctx)
	if err != nil {
		return release, nil, err
	}
	loaded, err := render.Load(release.Files)
	return release, loaded, err
}

// AddRelease gives the project that dir is in a further release. If the project cannot be generated with it, it is taken back.
func AddRelease(ctx context.Context, dir string, fetch Fetch) (Import, error) {
	p, err := project.Find(dir)
	if err != nil {
		return Import{}, err
	}
	if p.Declarative == nil {
		return Import{}, fmt.Errorf("this project has no releases; name a new project, or put \"declarative: {}\" in %s if its controller uses the declarative engine", project.SettingsFile)
	}
	release, _, err := fetch.load(ctx)
	if err != nil {
		return Import{}, err
	}
	added := Import{Dir: path.Join(p.Declarative.Releases, release.Version)}
	_, absent := os.Lstat(p.Path(added.Dir))
	if err := releases.Add(p.Path(p.Declarative.Releases), release); err != nil {
		return Import{}, err
	}
	_, report, err := generate.Update(ctx, p.Dir)
	if err != nil && absent != nil {
		return Import{}, errors.Join(fmt.Errorf("release %s was not added, since with it: %w", release.Version, err), os.RemoveAll(p.Path(added.Dir)))
	}
	added.Warnings = report.Warnings
	return added, err
}
