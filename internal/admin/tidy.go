package admin

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	admissiondefaults "k8s.io/kubernetes/pkg/apis/admissionregistration/v1"
	appsdefaults "k8s.io/kubernetes/pkg/apis/apps/v1"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"
	networkingdefaults "k8s.io/kubernetes/pkg/apis/networking/v1"
	rbacdefaults "k8s.io/kubernetes/pkg/apis/rbac/v1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/phrase"
)

// defaults fills in objects as an API server does.
var defaults = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(admissiondefaults.AddToScheme, appsdefaults.AddToScheme, coredefaults.AddToScheme,
		networkingdefaults.AddToScheme, rbacdefaults.AddToScheme, apiextensionsv1.AddToScheme, apiregistrationv1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}()

// withDefaults returns a copy of an object's fields. One of a kind that is not known here, or malformed, stays as it is.
func withDefaults(object *unstructured.Unstructured) map[string]any {
	typed, err := defaults.New(object.GroupVersionKind())
	if err == nil && runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed) == nil {
		defaults.Default(typed)
		if fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err == nil {
			return fields
		}
	}
	return object.DeepCopy().Object
}

// tidy returns what is to be compared of an object's two forms. Live is nil for a new one.
func (t *tidier) tidy(live, desired *unstructured.Unstructured) (before, after map[string]any) {
	if live == nil {
		after = t.essence(desired.DeepCopy().Object, desired)
	} else {
		before, after = t.essence(withDefaults(live), desired), t.essence(withDefaults(desired), desired)
		t.rename(before)
	}
	switch desired.GetKind() {
	case "Secret":
		hideValues(before, after)
	case bundle.CRDKind:
		foldSchemas(before, after)
		foldSchemas(after, before)
	}
	return before, after
}

// essence takes from some fields what is noise, and what a write of desired would leave as it is.
func (t *tidier) essence(fields map[string]any, desired *unstructured.Unstructured) map[string]any {
	labels, annotations := (&unstructured.Unstructured{Object: fields}).GetLabels(), (&unstructured.Unstructured{Object: fields}).GetAnnotations()
	maps.DeleteFunc(fields, func(name string, _ any) bool {
		_, written := desired.Object[name]
		return !written && (name != "data" || desired.GetKind() != "Secret") || slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, name)
	})
	switch desired.GetKind() {
	case v1alpha1.ClusterServiceVersionKind:
		// Its Deployments, permissions and webhooks show as objects of their own, and the rest is for catalogs to display.
		edit(fields, only("version", "minKubeVersion", "installModes", "nativeAPIs", "customresourcedefinitions", "apiservicedefinitions"), "spec")
		for _, apis := range []string{"customresourcedefinitions", "apiservicedefinitions"} {
			edit(fields, only("name", "group", "version"), "spec", apis, "owned")
			edit(fields, only("name", "group", "version"), "spec", apis, "required")
		}
		return fields
	case bundle.CRDKind:
		everywhere(fields, withoutTexts("description", "title", "caBundle"))
	case "Deployment":
		edit(fields, without(versionLabels...), "spec", "template", "metadata", "labels")
		edit(fields, without(slices.Concat(t.passedToPods(), []string{"olmcahash"})...), "spec", "template", "metadata", "annotations")
		edit(fields, func(metadata map[string]any) {
			maps.DeleteFunc(metadata, func(_ string, v any) bool { return isEmpty(v) })
		}, "spec", "template", "metadata")
	case "Service":
		edit(fields, without("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"), "spec")
		edit(fields, without("nodePort"), "spec", "ports")
	case "APIService", "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration":
		everywhere(fields, withoutTexts("caBundle"))
	}
	metadata := map[string]any{"labels": authored(labels, desired.GetLabels()), "annotations": authored(annotations, desired.GetAnnotations())}
	if maps.DeleteFunc(metadata, func(_ string, v any) bool { return len(v.(map[string]any)) == 0 }); len(metadata) > 0 {
		fields["metadata"] = metadata
	}
	return fields
}

// passedToPods returns the keys of the annotations that a Pod template has from its ClusterServiceVersion.
func (t *tidier) passedToPods() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(t.from.GetAnnotations())), maps.Keys(t.to.GetAnnotations()))
}

// versionLabels change with every release, on every object of a chart.
var versionLabels = []string{"app.kubernetes.io/version", "helm.sh/chart"}

// authored returns those labels or annotations that a write sets, without the manager's own.
func authored(have, written map[string]string) map[string]any {
	kept := map[string]any{}
	for key, value := range have {
		isMark := func(start string) bool { return strings.HasPrefix(key, start) }
		marks := []string{"olm", "operon.dev/", v1alpha1.GroupName + "/", olm.InstalledAlongsidePrefix, "controller-gen.kubebuilder.io/", "kubectl.kubernetes.io/"}
		if _, is := written[key]; is && !slices.ContainsFunc(marks, isMark) && !slices.Contains(versionLabels, key) {
			kept[key] = value
		}
	}
	return kept
}

// rename has the former release's objects refer to each other by their counterparts' names.
func (t *tidier) rename(fields map[string]any) {
	renamed := func(value any) any {
		if name, _ := value.(string); t.renamed[name] != "" {
			return t.renamed[name]
		}
		return value
	}
	everywhere(fields, func(fields map[string]any) {
		for key, value := range fields {
			items, _ := value.([]any)
			for i := range items {
				items[i] = renamed(items[i])
			}
			fields[key] = renamed(value)
		}
	})
}

// foldSchemas leaves one line of each version's schema, and of each nested field, that the other form of a CRD lacks.
func foldSchemas(crd, other map[string]any) {
	schemas := map[any]any{}
	edit(other, func(version map[string]any) { schemas[version["name"]] = version["schema"] }, "spec", "versions")
	edit(crd, func(version map[string]any) {
		if schema, has := version["schema"]; has {
			version["schema"] = fold(schema, schemas[version["name"]])
		}
	}, "spec", "versions")
}

func fold(value, other any) any {
	fields, isMap := value.(map[string]any)
	if !isMap {
		return value
	}
	if other == nil {
		nested := 0
		everywhere(fields, func(schema map[string]any) {
			properties, _ := schema["properties"].(map[string]any)
			nested += len(properties)
		})
		if nested > 0 {
			return "(" + phrase.Count(nested, "field") + ")"
		}
	}
	counterparts, _ := other.(map[string]any)
	for name := range fields {
		fields[name] = fold(fields[name], counterparts[name])
	}
	return fields
}

// hideValues leaves the keys of a Secret's two forms, and whether each one's value changes.
func hideValues(before, after map[string]any) {
	old, _ := before["data"].(map[string]any)
	next, _ := after["data"].(map[string]any)
	texts, _ := after["stringData"].(map[string]any)
	hidden := map[string]any{}
	if _, written := after["data"]; !written {
		next = old
	}
	maps.Copy(hidden, next)
	for key, value := range texts {
		text, _ := value.(string)
		hidden[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	for key, value := range hidden {
		// A certificate is issued only later, and is empty in a preview.
		was, had := old[key].(string)
		if now, _ := value.(string); had && now != "" && now != was {
			hidden[key] = "(hidden, changed)"
		} else {
			hidden[key] = "(hidden)"
		}
	}
	for key := range old {
		old[key] = "(hidden)"
	}
	delete(before, "stringData")
	delete(after, "stringData")
	if delete(after, "data"); len(hidden) > 0 {
		after["data"] = hidden
	}
}

// edit changes the maps at a path, which passes through lists.
func edit(value any, change func(map[string]any), path ...string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			edit(item, change, path...)
		}
	case map[string]any:
		if len(path) == 0 {
			change(value)
		} else {
			edit(value[path[0]], change, path[1:]...)
		}
	}
}

// everywhere changes the maps at any depth.
func everywhere(value any, change func(map[string]any)) {
	edit(value, func(fields map[string]any) {
		change(fields)
		for _, inner := range fields {
			everywhere(inner, change)
		}
	})
}

func only(names ...string) func(map[string]any) {
	return func(fields map[string]any) {
		maps.DeleteFunc(fields, func(name string, _ any) bool { return !slices.Contains(names, name) })
	}
}

func without(names ...string) func(map[string]any) {
	return func(fields map[string]any) {
		maps.DeleteFunc(fields, func(name string, _ any) bool { return slices.Contains(names, name) })
	}
}

// withoutTexts spares a schema's property of such a name, which is no text.
func withoutTexts(names ...string) func(map[string]any) {
	return func(fields map[string]any) {
		maps.DeleteFunc(fields, func(name string, value any) bool {
			_, isText := value.(string)
			return isText && slices.Contains(names, name)
		})
	}
}
