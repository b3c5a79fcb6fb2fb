package derive

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/render"
)

// sample is the name and the namespace of the instance that releases are rendered for. Whatever holds it depends on the instance.
const sample = "zzsample"

// survey notes what one release needs: first by default, then with its options on, and then as its text suggests.
func (f *findings) survey(ctx context.Context, release *render.Release) error {
	defaults, lookups, err := f.renderSample(ctx, release, render.Input{APIVersions: builtInAPIs()})
	if err != nil {
		return err
	}
	judge := guard.Guard{Namespace: sample}
	judge.Baseline.Include(defaults, lookups)
	f.needs = append(f.needs, judge.Check(defaults)...)
	for _, target := range lookups {
		f.needs = append(f.needs, slices.DeleteFunc(judge.CheckLookup(target), func(need guard.Need) bool { return need.Borrows != nil })...)
	}
	f.note(defaults, "")

	source := release.Source()
	if source == nil {
		return nil
	}
	templates := templatesOf(source)
	apis := builtInAPIs()
	for _, text := range templates {
		f.hasClusterRoles = f.hasClusterRoles || strings.Contains(text, "ClusterRole")
		for _, match := range asksForAPI.FindAllStringSubmatch(text, -1) {
			apis = append(apis, match[1])
		}
	}
	for _, isSwitch := range []func(key string) bool{
		func(key string) bool { return slices.Contains([]string{"enabled", "enable", "create", "install"}, key) },
		func(string) bool { return true },
	} {
		// Values that no user would give may well fail. What they would have shown is left to the text.
		if objects, _, err := f.renderSample(ctx, release, render.Input{APIVersions: apis, Values: switchedOn(source, isSwitch), IsUpgrade: true}); err == nil {
			f.note(objects, "an option")
		}
	}
	for _, file := range slices.Sorted(maps.Keys(templates)) {
		if !strings.Contains(file, "templates/tests/") && !strings.HasSuffix(file, "NOTES.txt") {
			f.scanTemplate(file, templates[file])
		}
	}
	return ctx.Err()
}

// builtInAPIs is what a chart would see of a cluster that has nothing added.
func builtInAPIs() []string {
	apis := slices.Clone(common.DefaultVersionSet)
	for kind := range scheme.Scheme.AllKnownTypes() {
		if kind.Group != "extensions" && kind.Version != runtime.APIVersionInternal {
			apis = append(apis, kind.GroupVersion().String()+"/"+kind.Kind)
		}
	}
	return append(apis, "apiregistration.k8s.io/v1")
}

// renderSample returns all that an instance would apply, and notes the look-ups.
func (f *findings) renderSample(ctx context.Context, release *render.Release, in render.Input) (objects []*unstructured.Unstructured, lookups []guard.Ref, _ error) {
	in.Name, in.Namespace, in.Lenient = sample, sample, true
	in.Lookup = func(_ context.Context, apiVersion, kind, namespace, name string) (map[string]any, error) {
		sought := schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()
		f.lookups = append(f.lookups, sighting{sought, namespace != sample, "the chart"})
		if namespaced, known := render.BuiltIn(sought); known && !namespaced {
			namespace = ""
		}
		lookups = append(lookups, guard.Ref{Kind: kind, Namespace: namespace, Name: name})
		return nil, nil
	}
	out, err := release.Render(ctx, in)
	if err != nil {
		return nil, nil, err
	}
	objects = slices.Concat(out.CRDs, out.Objects)
	for _, hook := range out.Hooks {
		if !hook.IsTest() {
			objects = append(objects, hook.Object)
		}
	}
	return objects, lookups, nil
}

// note takes down rendered objects. Their origin is empty if they are there by default.
func (f *findings) note(objects []*unstructured.Unstructured, origin string) {
	for _, object := range objects {
		kind, wide := object.GroupVersionKind().GroupKind(), object.GetNamespace() != sample
		f.made = append(f.made, sighting{kind, wide, origin})
		if kind.Kind == "CustomResourceDefinition" {
			definition := render.DefinitionOf(object)
			f.defined[definition.Kind] = definition
		}
		var fields struct {
			Rules           []rbacv1.PolicyRule     `json:"rules"`
			AggregationRule *rbacv1.AggregationRule `json:"aggregationRule"`
			RoleRef         rbacv1.RoleRef          `json:"roleRef"`
		}
		if kind.Group != rbacv1.GroupName || runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &fields) != nil {
			continue
		}
		f.ownRoles.Insert(kind.Kind + " " + object.GetName())
		for _, rule := range fields.Rules {
			if slices.ContainsFunc(rule.ResourceNames, dependsOnInstance) {
				rule.ResourceNames = nil
			}
			if isWhole(rule) {
				f.granted = append(f.granted, grant{rule, wide, origin})
			}
		}
		if fields.AggregationRule != nil {
			f.unknown = append(f.unknown, "A ClusterRole has an aggregationRule, which needs the verb escalate on clusterroles. That is never derived.")
		}
		if fields.RoleRef.Name != "" && !dependsOnInstance(fields.RoleRef.Name) {
			f.bound = append(f.bound, boundRole{fields.RoleRef, wide, origin})
		}
	}
}

func dependsOnInstance(name string) bool { return strings.Contains(name, sample) }

var versionFromValue = regexp.MustCompile(`(?m)^apiVersion: *"?\{\{-? *\$?\.Values\.([\w.]+).*$`)

// templatesOf returns their text by path, with the default in place of an apiVersion that is a value.
func templatesOf(source *render.Source) map[string]string {
	templates := map[string]string{}
	for name, text := range source.Templates {
		templates[source.Folder+name] = versionFromValue.ReplaceAllStringFunc(text, func(line string) string {
			path := strings.Split(versionFromValue.FindStringSubmatch(line)[1], ".")
			if version, _, _ := unstructured.NestedString(source.Values, path...); version != "" {
				return "apiVersion: " + version
			}
			return line
		})
	}
	for _, sub := range source.Subcharts {
		maps.Copy(templates, templatesOf(sub))
	}
	return templates
}

// switchedOn returns values that turn on each subchart, and each switch that is off by default.
func switchedOn(source *render.Source, isSwitch func(key string) bool) map[string]any {
	values := map[string]any{}
	var turnOn func(defaults map[string]any, path []string)
	turnOn = func(defaults map[string]any, path []string) {
		for key, value := range defaults {
			if nested, ok := value.(map[string]any); ok {
				turnOn(nested, append(slices.Clip(path), key))
			} else if value == false && isSwitch(key) {
				_ = unstructured.SetNestedField(values, true, append(slices.Clip(path), key)...) // Its path has only mappings.
			}
		}
	}
	for name, sub := range source.Subcharts {
		values[name] = switchedOn(sub, isSwitch)
	}
	turnOn(source.Values, nil)
	for _, name := range slices.Sorted(maps.Keys(source.Subcharts)) {
		for _, path := range source.Subcharts[name].Switches {
			_ = unstructured.SetNestedField(values, true, strings.Split(path, ".")...) // One that cannot be set switches nothing.
		}
	}
	return values
}
