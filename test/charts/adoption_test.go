package charts

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// adoptFromHelm has Helm itself install the chart, and the operator take that over without replacing an object or changing a spec.
func (t *trial) adoptFromHelm(children []*unstructured.Unstructured) {
	children = slices.DeleteFunc(slices.Clone(children), func(child *unstructured.Unstructured) bool {
		if child.GetKind() == "CustomResourceDefinition" {
			t.up.MustRun(t, "kubectl", "delete", "crd", child.GetName()) // Helm refuses one that it has not made.
		}
		return child.GetKind() == "CustomResourceDefinition"
	})
	args := []string{"install", t.name, t.chart, "--namespace", namespace}
	if t.valuesFile != "" {
		args = append(args, "--values", t.valuesFile)
	}
	t.helm(args...)
	before := t.contents(children)
	t.up.MustRun(t, "adopt", t.name, "--as", t.object.GroupVersionKind().GroupKind().String(), "-n", namespace)
	for _, fault := range compare(before, before, t.contents(children)).faults {
		t.Error("after the adoption,", fault)
	}
	if listed := t.helm("list", "--namespace", namespace, "--short"); strings.TrimSpace(listed) != "" {
		t.Errorf("Helm still has %s", listed)
	}
}

// contents lists live objects with their UIDs, and with no other metadata and no status.
func (t *trial) contents(objects []*unstructured.Unstructured) listing {
	l := listing{}
	for _, object := range objects {
		live := object.DeepCopy()
		if err := t.up.Client.Get(t.Context(), client.ObjectKeyFromObject(object), live); err != nil {
			t.Fatal(err)
		}
		live.Object["status"] = string(live.GetUID())
		live.Object["metadata"] = map[string]any{"name": live.GetName(), "namespace": live.GetNamespace()}
		l.add(live)
	}
	return l
}
