package takeover

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestOpensFormat1Record(t *testing.T) {
	w := newWorld(t)
	text, err := os.ReadFile("testdata/format-1/record.yaml")
	w.must(err)
	var record corev1.ConfigMap
	w.must(yaml.UnmarshalStrict(text, &record))
	w.put(&record, "operon")
	delete(w.objects, editRole)

	w.controllers = Controllers{{revision: "catalog-uid/2"}, {revision: "olm-uid/4"}}
	if w.plan().Due {
		t.Error("a takeover is due, though the record has both of OLM's controllers")
	}
	w.controllers[1].revision = "olm-uid/6"
	if plan := w.plan(); !plan.Due || plan.catalogNamespace != "marketplace" {
		t.Errorf("after OLM has run again: due is %t, with the catalogs of %q", plan.Due, plan.catalogNamespace)
	}
	record.Annotations[formatAnnotation] = "999"
	w.put(&record, "operon")
	if _, err := decide(w.observation); err == nil || !strings.Contains(err.Error(), "use a newer one") {
		t.Errorf("a later format: got %v", err)
	}
}
