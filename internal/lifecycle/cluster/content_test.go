package cluster

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
)

// rendered returns what a release writes for a manifest with one value.
func rendered(t *testing.T, kind, value string, adopted bool) *unstructured.Unstructured {
	t.Helper()
	manifest := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": kind, "data": map[string]any{"key": value}}}
	if manifest.SetName("content"); adopted {
		manifest.SetAnnotations(map[string]string{render.ShippedAnnotation: render.NothingShipped})
	}
	csv := &v1alpha1.ClusterServiceVersion{}
	csv.Name, csv.Spec.InstallStrategy.StrategyName = "pkg.v1", v1alpha1.InstallStrategyNameDeployment
	csv.Spec.InstallModes = []v1alpha1.InstallMode{{Type: v1alpha1.InstallModeTypeOwnNamespace, Supported: true}}
	b := &bundle.Bundle{Metadata: bundle.Metadata{Package: "pkg"}, CSV: csv, Objects: []*unstructured.Unstructured{manifest}}
	objects, err := render.Install(b, olm.Group{Namespace: "home", Targets: []string{"home"}}, "")
	for _, object := range objects {
		if object.GetName() == manifest.GetName() {
			return object
		}
	}
	t.Fatalf("the %s is not rendered: %v", kind, err)
	return nil
}

func TestWhichValueStays(t *testing.T) {
	const adopted = "adopted"
	for rule, c := range map[string]struct{ kind, installed, live, next, want string }{
		"an edit outlasts a release that changes nothing": {"ConfigMap", "old", "mine", "old", "mine"},
		"a new setting replaces an edit":                  {"ConfigMap", "old", "mine", "new", "new"},
		"a new secret replaces the bundle's":              {"Secret", "old", "old", "new", "new"},
		"and nobody else's":                               {"Secret", "old", "mine", "new", "mine"},
		"nor one that was found at the adoption":          {"Secret", adopted, adopted, "new", adopted},
		"going back to that undoes no rotation":           {"Secret", "new", "mine", adopted, "mine"},
		"but takes back what a later release has written": {"ConfigMap", "new", "new", adopted, adopted},
	} {
		live := rendered(t, c.kind, c.installed, c.installed == adopted)
		live.Object["data"] = map[string]any{"key": c.live}
		desired := rendered(t, c.kind, c.next, c.next == adopted)
		if lost := LostEdits(live, desired); len(lost) > 0 != (c.live == "mine" && c.want != "mine") {
			t.Errorf("%s: the edits of %v are said to be lost", rule, lost)
		}
		result := overlay(live, desired)
		got, _, _ := unstructured.NestedString(result.Object, "data", "key")
		if holds := c.want == "mine" || c.want == adopted; got != c.want || HoldsData(result) != holds {
			t.Errorf("%s: got %q, which counts as data: %v", rule, got, HoldsData(result))
		}
	}
}
