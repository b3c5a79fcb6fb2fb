package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"sort"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"

	"github.com/operon-dev/operon/internal/manifest"
)

// renderChart takes the steps of Helm's install action, in its order.
func (r *rendering) renderChart(ctx context.Context, loaded *loadedChart) error {
	given, err := asHelmReads(r.Values)
	if err != nil {
		return err
	}
	r.secrets.addValues("spec.values", given)
	c := copyChart(loaded.metered)
	if err := checkSubchartValues(loaded.source, "spec.values", given); err != nil {
		return err
	}
	if err := chartutil.ProcessDependencies(c, given); err != nil {
		return fmt.Errorf("spec.values: %s", r.secrets.redact(err.Error()))
	}
	for _, crd := range c.CRDObjects() {
		found, err := parseObjects(inRelease(crd.Filename), crd.File.Data)
		if err != nil {
			return err
		}
		r.objects = append(r.objects, found...)
	}
	capabilities, err := r.capabilities(c)
	if err != nil {
		return err
	}
	release := common.ReleaseOptions{Name: r.Name, Namespace: r.Namespace, Revision: max(r.Revision, 1), IsUpgrade: r.IsUpgrade, IsInstall: !r.IsUpgrade}
	meter := &meter{ctx: ctx}
	functions := r.functions(ctx, meter)
	for {
		// Templates alter values, so each attempt merges its own. Helm's validation is skipped because it fetches $ref.
		values, err := commonutil.ToRenderValuesWithSchemaValidation(c, given, release, capabilities, true)
		if err != nil {
			return fmt.Errorf("spec.values: %s", r.secrets.redact(err.Error()))
		}
		if !r.Lenient {
			if err := loaded.validate(c, values["Values"].(common.Values)); err != nil {
				return err
			}
		}
		var files map[string]string
		if stopped := meter.run(func() {
			files, err = engine.Engine{CustomTemplateFuncs: functions}.RenderWithContext(ctx, c, values)
		}); stopped != nil {
			return fmt.Errorf("%s: %w", inRelease(meter.file), stopped)
		}
		if err == nil {
			return r.readTemplates(c, files)
		}
		if err = r.explain(c, meter, err); !r.Lenient || !silence(c, meter.file) {
			return err
		}
		r.out.Skipped = append(r.out.Skipped, err.Error())
	}
}

// inRelease turns Helm's name for a file, which starts with the chart's name, into its path in the release.
func inRelease(name string) string {
	_, rest, _ := strings.Cut(name, "/")
	return cmp.Or(rest, "templates")
}

// capabilities describes the server as it will be once the chart's crds folders are applied.
func (r *rendering) capabilities(c *chart.Chart) (*common.Capabilities, error) {
	capabilities := common.DefaultCapabilities.Copy()
	if r.KubeVersion != "" {
		version, err := common.ParseKubeVersion(r.KubeVersion)
		if err != nil {
			return nil, fmt.Errorf("reading the server's version: %w", err)
		}
		if wanted := c.Metadata.KubeVersion; wanted != "" && !r.Lenient && !chartutil.IsCompatibleRange(wanted, version.String()) {
			return nil, fmt.Errorf("%s: the chart needs Kubernetes %s, and this is %s", chartutil.ChartfileName, wanted, version.Version)
		}
		capabilities.KubeVersion = *version
	}
	if len(r.APIVersions) > 0 {
		capabilities.APIVersions = r.APIVersions
	}
	capabilities.APIVersions = slices.Clone(capabilities.APIVersions)
	for _, o := range r.objects {
		if o.kind() != crdKind {
			continue
		}
		kind := DefinitionOf(o.Unstructured).Kind
		for _, version := range mapsAt(o.Object, "spec", "versions") {
			if name := kind.Group + "/" + textAt(version, "name"); version["served"] == true {
				capabilities.APIVersions = append(capabilities.APIVersions, name, name+"/"+kind.Kind)
			}
		}
	}
	return capabilities, nil
}

func (r *rendering) functions(ctx context.Context, meter *meter) template.FuncMap {
	functions := meter.functions()
	answers := map[[4]string]map[string]any{}
	functions["lookup"] = func(apiVersion, kind, namespace, name string) (map[string]any, error) {
		meter.step(0)
		question := [4]string{apiVersion, kind, namespace, name}
		if _, asked := answers[question]; !asked && r.Lookup != nil {
			if len(answers) == maxLookups {
				meter.stop(fmt.Errorf("the chart makes more lookups than the limit of %d", maxLookups))
			}
			answer, err := r.Lookup(ctx, apiVersion, kind, namespace, name)
			if err != nil {
				meter.stop(fmt.Errorf("lookup of %s: %w", kind, err))
			}
			if kind == "Secret" {
				r.secrets.addSecrets(answer)
			}
			answers[question] = answer
		}
		meter.charge(meter.weigh(answers[question]))
		return copyJSON(answers[question])
	}
	if r.Lenient {
		functions["fail"] = func(string) string { return "" }
		functions["required"] = func(_ string, value any) any {
			if value == nil {
				return ""
			}
			return value
		}
	}
	return functions
}

// readTemplates parses what the templates gave.
func (r *rendering) readTemplates(c *chart.Chart, files map[string]string) error {
	r.out.Notes = files[path.Join(c.Name(), "templates", "NOTES.txt")]
	size := 0
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if size += len(files[name]); size > maxOutputSize {
			return fmt.Errorf("%s: the chart renders more than the limit of %d MiB", inRelease(name), maxOutputSize>>20)
		}
		if strings.HasSuffix(name, "NOTES.txt") {
			continue
		}
		if err := r.readRendered(inRelease(name), files[name]); err != nil {
			return err
		}
	}
	return nil
}

// readRendered splits a template's output as Helm does, which forgives more than YAML, and adds its objects.
func (r *rendering) readRendered(file, text string) error {
	documents := releaseutil.SplitManifests(text)
	order := slices.Collect(maps.Keys(documents))
	sort.Sort(releaseutil.BySplitManifestsOrder(order))
	for i, key := range order {
		// Helm too puts a comment before each, and a line break after it, which a block of text at the end keeps.
		found, err := parseObjects(file, []byte("#\n"+documents[key]+"\n"))
		if fault, ok := errors.AsType[*manifest.Error](err); ok {
			err = fmt.Errorf("%s: line %d of rendered document %d: %s", file, max(fault.Line-1, 1), i+1, r.secrets.redact(fault.Err.Error()))
		}
		if err := r.tolerate(err); err != nil {
			return err
		}
		r.objects = append(r.objects, found...)
	}
	return nil
}

var (
	// helmPrefix matches all that Helm and text/template put before the cause of an error.
	helmPrefix = regexp.MustCompile(`(?s)^(?:(?:execution|parse) error (?:at|in) \(.*?\): |.*executing "[^\n]*?" at <.*?>:\s+)`)
	// undefinedField matches the expression that met a missing value.
	undefinedField = regexp.MustCompile(`at <([$.][\w$.]*)>:\s+nil pointer evaluating`)
)

// explain rewrites an error of Helm's engine as "file:line: cause". Helm's own quotes the text given to tpl, which is
// a value, and columns of the metered text.
func (r *rendering) explain(c *chart.Chart, meter *meter, err error) error {
	text := err.Error()
	where := inRelease(meter.file)
	places := regexp.MustCompile(regexp.QuoteMeta(c.Name())+`/((?:charts/[^/\s]+/)*templates/[^\s:"]+:\d+)`).FindAllStringSubmatch(text, -1)
	if len(places) > 0 {
		where = places[0][1]
		if last := places[len(places)-1][1]; last != where {
			where += ": " + last
		}
	}
	cause := helmPrefix.ReplaceAllString(text, "")
	switch field := undefinedField.FindStringSubmatch(text); {
	case strings.Contains(text, "cannot parse template "):
		cause = cmp.Or(r.secrets.origin(meter.lastTpl), "the text given to tpl") + ` is not a valid template; write {{ "{{" }} for a literal {{`
	case field != nil:
		cause = field[1] + " cannot be read, because a value on its path is not set"
	default:
		cause = r.secrets.redact(strings.TrimSpace(cause))
	}
	const longest = 2000
	if len(cause) > longest {
		cause = strings.ToValidUTF8(cause[:longest], "") + "..."
	}
	return fmt.Errorf("%s: %s", where, cause)
}
