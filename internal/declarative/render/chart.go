package render

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/ignore"

	"github.com/operon-dev/operon/internal/manifest"
)

// A Source is a chart as its author wrote it. It is shared, and must not be altered.
type Source struct {
	// Folder is "" for the release's own chart, and such as "charts/redis/" for a subchart.
	Folder string
	// ValuesFile is the text of values.yaml, and Values what it holds.
	ValuesFile []byte
	Values     map[string]any
	// Schema is values.schema.json, if there is one, with references to other files left out.
	Schema *jsonschema.Schema
	// Templates holds their text by name, such as "templates/service.yaml".
	Templates map[string]string
	// Subcharts are by the key of their values, which is their alias or name.
	Subcharts map[string]*Source
	// Switches are the paths of the parent's values that turn a subchart on or off: its conditions and tags.
	Switches []string
}

// Source returns the release's chart, or nil if it is none.
func (r *Release) Source() *Source {
	if r.chart == nil {
		return nil
	}
	return r.chart.source
}

type loadedChart struct {
	// metered has templates that report to a meter. Helm alters a chart as it renders, so each render takes a copy.
	metered *chart.Chart
	source  *Source
	// schemas are by their text, which is what stays with a subchart when Helm copies and renames it.
	schemas map[string]*jsonschema.Schema
}

// chartText matches the files that Helm itself reads. Any other is the templates' data, and keeps its bytes.
var chartText = regexp.MustCompile(`^(?:charts/[^_./][^/]*/)*(?:(Chart\.yaml|values\.yaml|values\.schema\.json)|templates/.*)$`)

func loadChart(files fs.FS) (*Release, error) {
	rules := ignore.Empty()
	if text, err := manifest.ReadText(files, ignore.HelmIgnore); err == nil {
		if rules, err = ignore.Parse(bytes.NewReader(text)); err != nil {
			return nil, manifest.FileError(ignore.HelmIgnore, err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rules.AddDefaults()
	tree, err := readTree(files, rules.Ignore)
	if err != nil {
		return nil, err
	}
	var buffered []*archive.BufferedFile
	var warnings []error
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		data := bytes.TrimPrefix(tree[name], []byte("\uFEFF"))
		if match := chartText.FindStringSubmatch(name); match != nil {
			if text, err := manifest.ReadText(files, name); err == nil {
				data = text
			}
			if match[1] != "" {
				documents, err := manifest.Parse(name, data)
				if err != nil {
					return nil, err
				} else if len(documents) > 0 && (name == chartutil.ChartfileName || name == chartutil.ValuesfileName) {
					warnings = append(warnings, documents[0].ShortenedVersions()...)
				}
			}
		}
		buffered = append(buffered, &archive.BufferedFile{Name: name, Data: data})
	}
	top, err := loader.LoadFiles(buffered)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the chart is not valid: %w", err)
	case top.Metadata.APIVersion != chart.APIVersionV1 && top.Metadata.APIVersion != chart.APIVersionV2:
		return nil, fmt.Errorf("%s: apiVersion %q is not supported; v1 and v2 are", chartutil.ChartfileName, top.Metadata.APIVersion)
	case top.Metadata.Type == "library":
		return nil, fmt.Errorf("%s: a library chart cannot be installed", chartutil.ChartfileName)
	}
	for _, wanted := range top.Metadata.Dependencies {
		if !slices.ContainsFunc(top.Dependencies(), func(sub *chart.Chart) bool { return sub.Name() == wanted.Name }) {
			return nil, fmt.Errorf("%s: the dependency %s is not in charts/; run helm dependency build", chartutil.ChartfileName, wanted.Name)
		}
	}
	loaded := &loadedChart{metered: top, schemas: map[string]*jsonschema.Schema{}}
	if loaded.source, err = loaded.prepare(top, ""); err != nil {
		return nil, err
	}
	about := top.Metadata
	return &Release{
		Format: Chart, chart: loaded, Warnings: warnings,
		Name: about.Name, Version: about.Version, AppVersion: about.AppVersion, Description: about.Description, KubeVersion: about.KubeVersion,
	}, nil
}

// prepare compiles the schemas of a chart and its subcharts, and meters their templates.
func (l *loadedChart) prepare(c *chart.Chart, folder string) (*Source, error) {
	source := &Source{Folder: folder, Values: c.Values, Templates: map[string]string{}, Subcharts: map[string]*Source{}}
	for _, file := range c.Raw {
		if file.Name == chartutil.ValuesfileName {
			source.ValuesFile = file.Data
		}
	}
	c.Raw = nil
	if len(bytes.TrimSpace(c.Schema)) > 0 {
		var err error
		if source.Schema, err = compileSchema(c.Schema); err != nil {
			return nil, manifest.FileError(folder+chartutil.SchemafileName, err)
		}
		l.schemas[string(c.Schema)] = source.Schema
	}
	for _, file := range c.Templates {
		source.Templates[file.Name] = string(file.Data)
		file.Data = []byte(instrumentFile(string(file.Data)))
	}
	// Helm loads subcharts in no fixed order.
	slices.SortFunc(c.Dependencies(), func(a, b *chart.Chart) int {
		return cmp.Or(cmp.Compare(a.Name(), b.Name()), cmp.Compare(a.Metadata.Version, b.Metadata.Version))
	})
	for _, sub := range c.Dependencies() {
		subSource, err := l.prepare(sub, folder+"charts/"+sub.Name()+"/")
		if err != nil {
			return nil, err
		}
		declared := false
		for _, use := range c.Metadata.Dependencies {
			if use.Name == sub.Name() && chartutil.IsCompatibleRange(use.Version, sub.Metadata.Version) {
				used := *subSource
				used.Switches = switchesOf(use)
				source.Subcharts[cmp.Or(use.Alias, use.Name)], declared = &used, true
			}
		}
		if !declared {
			// Helm still switches it by name, when its version is not the one asked for.
			for _, use := range c.Metadata.Dependencies {
				if cmp.Or(use.Alias, use.Name) == sub.Name() {
					subSource.Switches = switchesOf(use)
				}
			}
			source.Subcharts[sub.Name()] = subSource
		}
	}
	return source, nil
}

func switchesOf(use *chart.Dependency) []string {
	switches := strings.FieldsFunc(use.Condition, func(r rune) bool { return r == ',' || r == ' ' })
	for _, tag := range use.Tags {
		switches = append(switches, "tags."+tag)
	}
	return switches
}

// copyChart copies what Helm alters when it resolves dependencies.
func copyChart(c *chart.Chart) *chart.Chart {
	copied, metadata := *c, *c.Metadata
	copied.Metadata = &metadata
	metadata.Dependencies = slices.Clone(metadata.Dependencies)
	for i, dependency := range metadata.Dependencies {
		metadata.Dependencies[i] = new(*dependency)
	}
	copied.SetDependencies()
	for _, sub := range c.Dependencies() {
		copied.AddDependency(copyChart(sub))
	}
	return &copied
}

// silence empties the template that Helm knows by the given name, but keeps what it defines for others.
// It reports whether there was anything to empty.
func silence(c *chart.Chart, name string) bool {
	for i, file := range c.Templates {
		if path.Join(c.ChartFullPath(), file.Name) == name && len(file.Data) > 0 {
			folder, base := path.Split(file.Name)
			c.Templates = append(slices.Clone(c.Templates), &common.File{Name: folder + "_" + base, Data: file.Data})
			c.Templates[i] = &common.File{Name: file.Name}
			return true
		}
	}
	return slices.ContainsFunc(c.Dependencies(), func(sub *chart.Chart) bool { return silence(sub, name) })
}
