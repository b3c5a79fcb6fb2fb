package nocode

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/operon-dev/operon/internal/testbed"
)

func gearChart(version, teeth string) fstest.MapFS {
	return fstest.MapFS{
		"Chart.yaml": {Data: []byte("{apiVersion: v2, name: gears, version: " + version + "}")},
		"templates/operator.yaml": {Data: []byte(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: gears}, spec: {selector: {matchLabels: {app: gears}},
  template: {metadata: {labels: {app: gears}}, spec: {containers: [{name: operator, image: "example.invalid/gears:{{ .Chart.Version }}"}]}}}}`)},
		"crds/gears.yaml": {Data: fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gears.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Gear, plural: gears}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {teeth: %s}}}}}}]}}`, teeth)},
	}
}

func TestAChartInACatalogGetsTheChecksOnCRDs(t *testing.T) {
	a := newAuthor(t, "gears")
	catalog := filepath.Join(a.dir, "charts")
	check(t, os.CopyFS(filepath.Join(catalog, "old"), gearChart("1.0.0", "{type: integer}")))
	check(t, os.CopyFS(filepath.Join(catalog, "new"), gearChart("2.0.0", "{type: string}")))
	a.mustSay(a.try("check", "charts/old", "charts/new").String(), "spec.teeth")

	a.up = testbed.Start(t, "--simulate-pods", "--catalog", catalog)
	a.operon("install", "gears", "--version", "1.0.0")
	a.up.Apply(t, "{apiVersion: example.com/v1, kind: Gear, metadata: {name: big}, spec: {teeth: 40}}")
	if result := a.try("upgrade", "gears", "--version", "2.0.0"); result.Code != 1 {
		t.Errorf("an upgrade that would break an object: %s", result)
	} else {
		a.mustSay(result.String(), "big", "spec.teeth")
	}
	a.up.MustRun(t, "kubectl", "delete", "gear/big")
	a.mustSay(a.operon("upgrade", "gears", "--version", "2.0.0"), "2.0.0")
}
