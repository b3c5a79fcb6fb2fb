package derive

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/operon-dev/operon/internal/declarative/render"
)

// What a template's text gives holds no action's output, and does not depend on its line endings.
func FuzzScanTemplate(f *testing.F) {
	f.Add("apiVersion: apps/v1\nkind: {{ .Values.kind }}\n---\napiVersion: {{ include \"v\" . }}\nkind: Ingress # Why.\n")
	f.Add("apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nrules:\n- apiGroups: ['']\n  resources:\n  - pods\n  - {{ .x }}\n  verbs: [get, {{ .y }}]\n")
	f.Add("{{- if .a }}{{/* kind: Pod */}}\nkind: RoleBinding\nroleRef:\n  kind: ClusterRole\n  name: view\n{{- end }}")
	scan := func(template string) []any {
		var found findings
		found.scanTemplate("templates/a.yaml", template)
		return []any{found.made, found.ungrouped, found.granted, found.bound}
	}
	f.Fuzz(func(t *testing.T, template string) {
		found := scan(template)
		if isComputed(fmt.Sprint(found...)) {
			t.Errorf("it finds %q", fmt.Sprint(found...))
		}
		if fromWindows := scan(strings.ReplaceAll(template, "\n", "\r\n")); !reflect.DeepEqual(fromWindows, found) {
			t.Errorf("with CRLF it finds %v, want %v", fromWindows, found)
		}
	})
}

// The API server takes the schema of any values.yaml, and under it stores those values unchanged.
func FuzzShapeOfValues(f *testing.F) {
	f.Add("# -- How many.\nreplicas: 1\nimage:\n  tag: 1.10 # Its tag.\n")
	f.Add("\uFEFF---\r\n## @param a.b [array] The list\r\na: &a\r\n  b: [1]\r\nc:\r\n  <<: *a\r\n")
	f.Add(`{"metadata": {"kind": null}}`)
	f.Add("")
	f.Fuzz(func(t *testing.T, text string) {
		release, err := render.Load(fstest.MapFS{
			"Chart.yaml": {Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")}, "values.yaml": {Data: []byte(text)},
		})
		if err != nil {
			return
		}
		if err := admission(t, Schema(release))(release.Source().Values); err != nil {
			t.Error(err)
		}
	})
}
