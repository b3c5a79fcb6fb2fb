// Package packaging turns a project into what an admin installs: a bundle for a catalog, a Helm chart, or one file of
// plain YAML. The last two need no manager and no cert-manager.
//
// The same project always gives the same bytes. Nothing is put in place before [Package.Write].
package packaging

import (
	"errors"
	"fmt"

	"github.com/distribution/reference"

	"github.com/operon-dev/operon/internal/project"
)

// A Format is a way of packaging. It is the value of a flag.
type Format string

// The formats.
const (
	Bundle Format = "bundle"
	Helm   Format = "helm"
	YAML   Format = "yaml"
	// Releases is no installation of the operator, but a source for one that runs. [PublishReleases] makes it, and [New] does not.
	Releases Format = "releases"
)

var formats = map[Format]func(*source) (*Package, error){Bundle: (*source).bundle, Helm: (*source).chart, YAML: (*source).plain}

func (f *Format) String() string { return string(*f) }

// Type names the flag's argument.
func (*Format) Type() string { return "format" }

// Set accepts the name of a format.
func (f *Format) Set(name string) error {
	if formats[Format(name)] == nil && Format(name) != Releases {
		return errors.New("use bundle, helm, yaml or releases")
	}
	*f = Format(name)
	return nil
}

// Options are the choices that are not the project's.
type Options struct {
	Format Format
	// Image replaces the project's, if it is set.
	Image string
	// Namespace is an existing one for plain YAML to install into. Without it the YAML brings its own.
	Namespace string
	// ServiceMonitor adds one, for the Prometheus operator, with a Service for the metrics.
	ServiceMonitor bool
}

// A Package is the files of one format.
type Package struct {
	// DefaultPath is where it belongs in the project: a file for plain YAML, and otherwise a folder.
	DefaultPath string
	// Warnings are sentences for the author.
	Warnings []string

	format Format
	// files are in the order in which they are written. What marks a folder as a bundle or a chart comes last.
	files []file
}

type file struct {
	// name is relative to the package, and empty if the package is this one file.
	name string
	data []byte
}

// New packages a project whose manifests have been loaded.
func New(p *project.Project, options Options) (*Package, error) {
	s, err := newSource(p, options)
	if err != nil {
		return nil, err
	}
	return formats[options.Format](s)
}

// A source is a project with what every format derives from it.
type source struct {
	*project.Project
	options Options
	image   string
	rules   rules
}

func newSource(p *project.Project, options Options) (*source, error) {
	s := &source{Project: p, options: options, image: options.Image}
	if s.image == "" {
		s.image = p.Deployment.Spec.Template.Spec.Containers[0].Image
	}
	if _, err := reference.ParseNormalizedNamed(s.image); err != nil {
		return nil, fmt.Errorf("%q is no image name: %w; correct it in %s, or pass --image", s.image, err, project.SettingsFile)
	}
	if options.ServiceMonitor && !s.hasMetrics() {
		return nil, fmt.Errorf("a ServiceMonitor needs a container port named %s, and the operator has none; declare it under deployment in %s", metricsPort, project.SettingsFile)
	}
	var err error
	s.rules, err = readRules(p)
	return s, err
}

// newPackage returns a package with no files.
func (s *source) newPackage(defaultPath string) *Package {
	return &Package{DefaultPath: "dist/" + defaultPath, format: s.options.Format}
}

// add appends a file of YAML, under the comment by which a later run knows it.
func (p *Package) add(name string, data []byte) {
	p.files = append(p.files, file{name, append(fmt.Appendf(nil, "# %s\n", p.mark()), data...)})
}

func (p *Package) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}
