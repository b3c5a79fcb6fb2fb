package render

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// files takes pairs of a name and a text.
func files(pairs ...string) fstest.MapFS {
	all := fstest.MapFS{}
	for pair := range slices.Chunk(pairs, 2) {
		all[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	return all
}

func chartOf(pairs ...string) fstest.MapFS {
	return files(append([]string{"Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n"}, pairs...)...)
}

func renderOf(t *testing.T, release fstest.MapFS, in Input) (*Output, error) {
	t.Helper()
	loaded, err := Load(release)
	if err != nil {
		return nil, err
	}
	in.Name, in.Namespace = "web", "shop"
	return loaded.Render(t.Context(), in)
}

func mustRender(t *testing.T, release fstest.MapFS, in Input) *Output {
	t.Helper()
	out, err := renderOf(t, release, in)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func textOf(objects ...*unstructured.Unstructured) string {
	text, _ := yaml.Marshal(objects)
	return string(text)
}

func namesOf(objects []*unstructured.Unstructured) (names []string) {
	for _, o := range objects {
		names = append(names, o.GetKind()+" "+o.GetNamespace()+"/"+o.GetName())
	}
	return names
}

func stub(kind, name, more string) string {
	group := map[string]string{"Deployment": "apps/", "Job": "batch/", "ClusterRole": "rbac.authorization.k8s.io/", "CustomResourceDefinition": "apiextensions.k8s.io/"}[kind]
	return fmt.Sprintf("---\napiVersion: %sv1\nkind: %s\nmetadata:\n  name: %s\n%s\n", group, kind, name, more)
}

func TestAChartGivesItsObjectsInOrder(t *testing.T) {
	hook := func(name, event string, weight int) string {
		return stub("Job", name, fmt.Sprintf("  annotations: {helm.sh/hook: %q, helm.sh/hook-weight: '%d'}", event, weight))
	}
	release := chartOf(
		"templates/all.yaml", stub("Deployment", "{{ .Release.Name }}", "")+"---\n# Nothing.\n"+stub("ClusterRole", "r", "  namespace: ignored")+stub("ConfigMap", "c", "  namespace: other"),
		"templates/hooks.yaml", hook("a", "pre-install", 5)+hook("b", "pre-install, post-upgrade", -1)+hook("c", "no-such-event", 0),
		"templates/NOTES.txt", "Revision {{ .Release.Revision }}",
		"crds/crd.yaml", stub("CustomResourceDefinition", "d", ""),
	)
	fromWindows := fstest.MapFS{}
	for name, file := range release {
		fromWindows[name] = &fstest.MapFile{Data: []byte("\uFEFF" + strings.ReplaceAll(string(file.Data), "\n", "\r\n"))}
	}
	for _, form := range []fstest.MapFS{release, fromWindows} {
		out := mustRender(t, form, Input{Revision: 3})
		got := slices.Concat(namesOf(out.CRDs), namesOf(out.Objects))
		for _, h := range out.Hooks {
			got = append(got, fmt.Sprint(h.Object.GetName(), h.Events))
		}
		want := []string{"CustomResourceDefinition /d", "ConfigMap other/c", "ClusterRole /r", "Deployment shop/web", "b[pre-install post-upgrade]", "a[pre-install]"}
		if !slices.Equal(got, want) || out.Notes != "Revision 3" {
			t.Errorf("got %q with the notes %q, want %q", got, out.Notes, want)
		}
	}
}

// echo is a chart that prints one value as a template.
var echo = chartOf("templates/c.yaml", stub("ConfigMap", "c", `data: {out: {{ tpl .Values.text . | toJson }}}`),
	"templates/_helpers.tpl", `{{- define "twice" -}} {{ . }}{{ . }} {{- end -}}{{ define "empty" }}{{ end }}`)

func TestMeteringLeavesTemplatesAsTheyAre(t *testing.T) {
	for text, want := range map[string]string{
		`{{ include "twice" "a" }}|{{ template "twice" "b" }}|{{ include "empty" . }}`:                                  "aa|bb|",
		`a {{- /* }} */ -}} b {{ "}}" }} {{ '}' }} {{ ` + "`{{`" + ` }}`:                                                "ab }} 125 {{",
		"{{ range $i, $x := list 1 2 3 -}}\n {{ if eq $x 2 }}{{ continue }}{{ end }}{{ $x }}\n{{- else }}none{{ end }}": "13",
		`{{ $a := 1 }}{{ $a = add $a 1 }}{{ $a }}{{ .Values.absent }}{{ -3 }}`:                                          "2-3",
		`{{ dict "a" (list 1) | toJson }} {{ toYaml (dict "b" .Values.number) }}`:                                       `{"a":[1]} b: 7`,
		`{{ kindOf .Values.number }} {{ lookup "v1" "Secret" "shop" "x" | len }}`:                                       "float64 0",
	} {
		out := mustRender(t, echo, Input{Values: map[string]any{"text": text, "number": 7}})
		if got := textAt(out.Objects[0].Object, "data", "out"); got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestAValueCannotExhaustTheProcessNorReadIt(t *testing.T) {
	for text, want := range map[string]string{
		`{{ tpl .Values.text . }}`:                                        "too deeply",
		`{{ define "r" }}{{ template "r" }}{{ end }}{{ template "r" }}`:   "too deeply",
		`{{ range 2000000 }}{{ end }}`:                                    "loop more often",
		`{{ repeat 2000000000 "text" }}`:                                  "limit of 256 MiB",
		`{{ until 2000000000 }}`:                                          "limit of 256 MiB",
		`{{ $s := "text" }}{{ range 40 }}{{ $s = print $s $s }}{{ end }}`: "limit",
		`{{ $d := dict }}{{ $_ := set $d "self" $d }}{{ toYaml $d }}`:     "holds itself",
		`{{ env "HOME" }}`:                                                "not a valid template",
	} {
		if _, err := renderOf(t, echo, Input{Values: map[string]any{"text": text}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestErrorsNameThePlaceAndNoSecret(t *testing.T) {
	const secret = "hunter2-hunter2"
	values := map[string]any{"password": secret}
	for want, release := range map[string]fstest.MapFS{
		"templates/a.yaml:2: bad <spec.values.password>":       chartOf("templates/a.yaml", "\n{{ fail (print \"bad \" .Values.password) }}"),
		"templates/a.yaml:1: .Values.db.host cannot be read":   chartOf("templates/a.yaml", "{{ .Values.db.host }}"),
		"templates/a.yaml: line 1 of rendered document 1":      chartOf("templates/a.yaml", "key: {{ .Values.password }}: ["),
		"spec.values.password: must match ^[0-9]+$":            chartOf("values.schema.json", `{"properties": {"password": {"pattern": "^[0-9]+$"}}}`),
		"templates/b.yaml: ConfigMap c is also in templates/a": chartOf("templates/a.yaml", stub("ConfigMap", "c", ""), "templates/b.yaml", stub("ConfigMap", "c", "")),
		"the dependency db is not in charts/":                  chartOf("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: db, version: 1.0.0}]}"),
		"needs Kubernetes <1.20":                               chartOf("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, kubeVersion: '<1.20'}"),
		"spec.values: this release is no chart":                files("a.yaml", stub("ConfigMap", "c", "")),
		"needs a kind such as ConfigMap":                       files("a.yaml", stub("ConfigMap.", "c", "")),
		"resources names a remote address":                     files("kustomization.yaml", "resources: ['https://user:"+secret+"@example.invalid/a.yaml']"),
		"../a.yaml is outside the release":                     files("kustomization.yaml", "resources: [../a.yaml]"),
		"helmCharts would run helm":                            files("kustomization.yaml", "helmCharts: [{name: a}]"),
	} {
		_, err := renderOf(t, release, Input{Values: values, KubeVersion: "v1.37.0"})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALenientRenderGivesWhatItCan(t *testing.T) {
	release := chartOf("templates/a.yaml", stub("ConfigMap", `a{{ required "give it" .Values.x }}`, ""), "templates/b.yaml", "{{ .Values.db.host }}")
	if out := mustRender(t, release, Input{Lenient: true}); len(out.Objects) != 1 || len(out.Skipped) != 1 {
		t.Errorf("it gives %q, and skips %q", namesOf(out.Objects), out.Skipped)
	}
}

func TestALookupThatFailsEndsTheRender(t *testing.T) {
	refused := errors.New("refused")
	_, err := renderOf(t, echo, Input{
		Lenient: true, Values: map[string]any{"text": `{{ lookup "v1" "Secret" "other" "x" }}`},
		Lookup: func(context.Context, string, string, string, string) (map[string]any, error) { return nil, refused },
	})
	if !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
}

func TestPatches(t *testing.T) {
	release := files("all.yaml", stub("Deployment", "app", "  labels: {tier: front}\nspec: {template: {spec: {containers: [{name: a, image: one}, {name: b, image: two}]}}}")+
		"---\n{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {list: [1, 2]}}")
	deployment := &Target{Kind: "Deployment"}
	for _, c := range []struct {
		patch       Patch
		has, lacks  string
		failsSaying string
	}{
		{patch: Patch{deployment, "spec: {template: {spec: {containers: [{name: b, image: three}]}}}"}, has: "image: one", lacks: "image: two"},
		{patch: Patch{nil, "\uFEFF---\r\nkind: Deployment\r\nmetadata: {name: app}\r\nspec: {replicas: 3}\r\n"}, has: "replicas: 3"},
		{patch: Patch{&Target{LabelSelector: "tier in (front)"}, "- {op: remove, path: /spec/template/spec/containers/0}"}, has: "image: two", lacks: "image: one"},
		{patch: Patch{&Target{Name: "t|u"}, "spec: {list: [3]}"}, has: "- 3", lacks: "- 2"},
		{patch: Patch{deployment, "$patch: delete"}, has: "Thing", lacks: "Deployment"},
		{patch: Patch{&Target{Kind: "Deployment", Name: "ap"}, "spec: {}"}, failsSaying: "spec.patches[0]: it matches nothing: the release has Deployment app"},
		{patch: Patch{deployment, "- {op: replace, path: /spec/none/x, value: 1}"}, failsSaying: "operation 0 (replace /spec/none/x): the object has no such path"},
		{patch: Patch{deployment, "spec: {template: {spec: {containers: [{image: x}]}}}"}, failsSaying: `lacks "name"`},
		{patch: Patch{nil, "- {op: remove, path: /spec}"}, failsSaying: "a JSON patch needs a target"},
		{patch: Patch{&Target{Name: "("}, "spec: {}"}, failsSaying: "target.name"},
		{patch: Patch{deployment, "# Nothing."}, failsSaying: "it is empty"},
		{patch: Patch{deployment, strings.Repeat("- {op: copy, from: /spec, path: /spec/a}\n- {op: copy, from: /spec, path: /spec/b}\n", 30)}, failsSaying: "limit"},
	} {
		out, err := renderOf(t, release, Input{Patches: []Patch{c.patch}})
		if err != nil || c.failsSaying != "" {
			if err == nil || c.failsSaying == "" || !strings.Contains(err.Error(), c.failsSaying) {
				t.Errorf("%.80q: got %v, want %q", c.patch.Patch, err, c.failsSaying)
			}
		} else if text := textOf(out.Objects...); !strings.Contains(text, c.has) || c.lacks != "" && strings.Contains(text, c.lacks) {
			t.Errorf("%q gives:\n%s", c.patch.Patch, text)
		}
	}
}

func TestManifestsMoveToTheInstancesNamespace(t *testing.T) {
	out := mustRender(t, files(
		"kustomization.yaml", "namespace: home\nresources: [all.yaml]\nconfigMapGenerator: [{name: c, literals: [url=api.home.svc, other=db.home.svc], options: {disableNameSuffixHash: true}}]",
		"all.yaml", stub("Namespace", "home", "")+stub("ServiceAccount", "app", "")+stub("Service", "api", "")+stub("Deployment", "app", "")+
			"---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: b}, subjects: [{kind: ServiceAccount, name: app, namespace: home}]}",
	), Input{})
	want := []string{"ServiceAccount shop/app", "ConfigMap shop/c", "ClusterRoleBinding /b", "Service shop/api", "Deployment shop/app"}
	if got := namesOf(out.Objects); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if text := textOf(out.Objects...); !strings.Contains(text, "api.shop.svc") || strings.Count(text, "home") != 1 {
		t.Errorf("only the address of what is not the release's should still be at home:\n%s", text)
	}
}
