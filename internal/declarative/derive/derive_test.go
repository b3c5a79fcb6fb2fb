package derive

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/declared"
)

// chart takes pairs of a file's name and its text.
func chart(t *testing.T, pairs ...string) *render.Release {
	t.Helper()
	files := fstest.MapFS{"Chart.yaml": {Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")}}
	for pair := range slices.Chunk(pairs, 2) {
		files[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	release, err := render.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	return release
}

// admission returns what the API server does with values under a schema: nil if it stores them unchanged.
func admission(t *testing.T, props apiextensionsv1.JSONSchemaProps) func(values map[string]any) error {
	t.Helper()
	var whole apiextensions.JSONSchemaProps
	root := apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"values": props}}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&root, &whole, nil); err != nil {
		t.Fatal(err)
	}
	shape, err := structural.NewStructural(&whole)
	if err != nil || len(structural.ValidateStructural(nil, shape)) > 0 {
		t.Fatalf("the schema is not structural: %v %v", err, structural.ValidateStructural(nil, shape))
	}
	validator, _, err := validation.NewSchemaValidator(&whole)
	if err != nil {
		t.Fatal(err)
	}
	return func(values map[string]any) error {
		stored := runtime.DeepCopyJSON(map[string]any{"values": values})
		pruning.Prune(stored, shape, false)
		defaulting.PruneNonNullableNullsWithoutDefaults(stored, shape)
		if !reflect.DeepEqual(stored["values"], values) {
			return fmt.Errorf("it is stored as %v", stored["values"])
		}
		return validation.ValidateCustomResource(nil, stored, validator).ToAggregate()
	}
}

const strictSchema = `{
  "definitions": {"tree": {"type": "object", "properties": {"a": {"type": "integer", "minimum": 1}, "b": {"$ref": "#/definitions/tree"}}}},
  "type": "object", "required": ["a"],
  "properties": {
    "a": {"type": "string", "enum": ["x", "y"], "description": "The first."},
    "b": {"$ref": "#/definitions/tree"},
    "c": {"anyOf": [{"type": "string"}, {"type": "object", "properties": {"a": {"type": "boolean"}}}, {"type": "object", "required": ["b"]}]},
    "d": {"type": ["array", "null"], "items": {"allOf": [{"type": "object"}, {"properties": {"a": {"type": ["integer", "string"]}}}]}}
  }}`

func randomValue(r *rand.Rand, depth int) any {
	switch n := r.IntN(10); {
	case depth > 0 && n < 4:
		return randomValues(r, depth-1)
	case depth > 0 && n == 4:
		return []any{randomValue(r, depth-1)}
	}
	return []any{nil, "x", "z", true, int64(0), int64(2), 1.5}[r.IntN(7)]
}

func randomValues(r *rand.Rand, depth int) map[string]any {
	values := map[string]any{}
	for range r.IntN(3) {
		values[[]string{"a", "b", "c", "d", "sub", "on"}[r.IntN(6)]] = randomValue(r, depth)
	}
	return values
}

func TestTheSchemaKeepsAllThatAChartAccepts(t *testing.T) {
	strict := chart(t, "values.yaml", "{a: x, b: {a: 1}, c: text, d: []}", "values.schema.json", strictSchema)
	loose := chart(t, "values.yaml", "{a: 1, b: {a: text, b: [1]}, c: true}")
	parent := chart(t, "Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: sub, version: 1.0.0, condition: a}]}",
		"charts/sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}", "charts/sub/values.yaml", "a: x", "charts/sub/values.schema.json", strictSchema, "values.yaml", "a: false")
	for name, releases := range map[string][]*render.Release{"schema": {strict}, "values": {loose}, "subchart that is off": {parent}, "two releases": {loose, strict}} {
		admit, r, accepted := admission(t, Schema(releases...)), rand.New(rand.NewPCG(1, 2)), 0
		for range 400 {
			values := randomValues(r, 3)
			if _, err := releases[0].Render(t.Context(), render.Input{Name: "n", Values: values}); err != nil {
				continue
			}
			if accepted++; admit(values) != nil {
				t.Fatalf("%s: the chart accepts %v, but: %v", name, values, admit(values))
			}
		}
		if accepted < 100 {
			t.Errorf("%s: only %d values were tried", name, accepted)
		}
	}
}

func TestTheSchemaRefusesWhatTheChartsOwnDoes(t *testing.T) {
	admit := admission(t, Schema(chart(t, "values.schema.json", strictSchema)))
	for _, text := range []string{`{"a": 1}`, `{"a": "z"}`, `{"b": {"a": 0}}`, `{"d": ["text"]}`} {
		var values map[string]any
		if err := utiljson.Unmarshal([]byte(text), &values); err != nil || admit(values) == nil {
			t.Errorf("%s is admitted: %v", text, err)
		}
	}
}

func TestCommentsBecomeDescriptions(t *testing.T) {
	const values = `# The top of the file.

# Two lines
# of words.
plain: 1
# Not this.
# -- For helm-docs.
# @default -- 2
marked: 2
trailing: 3 # Beside it.
## @param nested.far [object] From afar.
nested: &shared
  far: {}
  # Inside.
  near: 4
merged:
  <<: *shared
`
	for form, text := range map[string]string{"clean": values, "from Windows": "\uFEFF" + strings.ReplaceAll(values, "\n", "\r\n")} {
		fields := Schema(chart(t, "values.yaml", text)).Properties
		got := []string{
			fields["plain"].Description, fields["marked"].Description, fields["trailing"].Description,
			fields["nested"].Properties["far"].Description, fields["merged"].Properties["near"].Description,
		}
		if want := []string{"Two lines\nof words.", "For helm-docs.", "Beside it.", "From afar.", "Inside."}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", form, got, want)
		}
	}
}

func TestAHugeSchemaIsCutToFit(t *testing.T) {
	definitions := []string{`"d0": {"type": "string"}`}
	for i := 1; i < 30; i++ {
		definitions = append(definitions, fmt.Sprintf(`"d%d": {"properties": {"a": %[2]s, "b": %[2]s, "c": %[2]s, "d": %[2]s}}`, i, fmt.Sprintf(`{"$ref": "#/definitions/d%d"}`, i-1)))
	}
	schema := Schema(chart(t, "values.schema.json", `{"$ref": "#/definitions/d29", "definitions": {`+strings.Join(definitions, ",")+`}}`))
	if encoded, _ := json.Marshal(schema); len(encoded) > maxSchemaSize || len(schema.Properties) != 4 {
		t.Errorf("it has %d bytes and %d fields", len(encoded), len(schema.Properties))
	}
}

func TestRules(t *testing.T) {
	rights, err := Rules(t.Context(), chart(t,
		"values.yaml", "{workload: Deployment, monitor: {enabled: false, apiVersion: keda.sh/v1alpha1}, hosts: []}",
		"templates/workload.yaml", "apiVersion: apps/v1\nkind: {{ .Values.workload }}\nmetadata: {name: a}\nspec: {template: {spec: {hostPID: true, containers: []}}}",
		"templates/optional.yaml", `{{- if .Values.hosts }}
apiVersion: {{ include "version" . }}
kind: Ingress
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway # A comment.
---
apiVersion: {{ .Values.monitor.apiVersion }}
kind: ScaledObject
---
apiVersion: {{ include "version" . }}
kind: Mystery
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
rules:
- apiGroups: [""]
  resources:
  - nodes
  {{- if .Values.more }}
  - "nodes/stats"
  {{- end }}
  verbs: ["get", list]
- verbs: [update]
  resourceNames:
  - {{ .Release.Name }}
  apiGroups:
  - coordination.k8s.io
  resources: [leases]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
roleRef:
  kind: Role
  name: extension-apiserver-authentication-reader
{{ lookup "v1" "ConfigMap" .Release.Namespace "settings" }}
{{- end }}`,
		"templates/tests/pod.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: t, annotations: {helm.sh/hook: test}}",
		"templates/extra.yaml", "{{ range .Values.extraObjects }}{{ toYaml . }}{{ end }}",
	))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, rule := range rights.Rules {
		verbs := strings.Replace(strings.Join(rule.Verbs, ","), strings.Join(declared.OwnedVerbs(), ","), "keep", 1)
		got = append(got, fmt.Sprint(map[bool]string{true: "everywhere ", false: ""}[rule.Scope == declared.Cluster], verbs, rule.APIGroups, rule.Resources, rule.ResourceNames))
		if rule.Reason == "" {
			t.Errorf("%v has no reason", rule)
		}
	}
	want := []string{
		"everywhere keep[rbac.authorization.k8s.io] [clusterroles] []",
		"everywhere keep[rbac.authorization.k8s.io] [rolebindings] []",
		"keep[apps] [daemonsets] []", "keep[apps] [deployments] []", "keep[gateway.networking.k8s.io] [gateways] []",
		"keep[networking.k8s.io] [ingresses] []", "keep[keda.sh] [scaledobjects] []", "keep[apps] [statefulsets] []",
		"get,list[] [configmaps] []", "get,list[] [persistentvolumeclaims] []",
		"everywhere get,list[] [nodes nodes/stats] []", "everywhere update[coordination.k8s.io] [leases] []",
		"everywhere bind[rbac.authorization.k8s.io] [roles] [extension-apiserver-authentication-reader]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if len(rights.Needs) != 1 || rights.Needs[0].Word != "host" {
		t.Errorf("by default it needs %v", rights.Needs)
	}
	if unknown := strings.Join(rights.Unknown, " "); len(rights.Unknown) != 2 || !strings.Contains(unknown, "Mystery") || !strings.Contains(unknown, "extraObjects") {
		t.Errorf("unknown are %q", rights.Unknown)
	}
}
