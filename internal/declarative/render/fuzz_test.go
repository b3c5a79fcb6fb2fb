package render

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"text/template"
	"unicode/utf8"

	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A template that works gives the same output with the meter's calls in it, which add no line.
func FuzzInstrument(f *testing.F) {
	for _, text := range []string{
		`a {{- /* }} */ -}} b {{ "}}" }} {{ '}' }} {{ ` + "`{{`" + ` }} {{-3}}`,
		"{{ range $i, $x := .list -}}\n {{ if eq $x 2 }}{{ continue }}{{ end }}{{ $x }}\n{{- else }}none{{ end }}",
		`{{ define "a" }}<{{ . }}>{{ end }}{{ define "a" }} {{ end }}{{ template "a" .text }}{{ block "b" 1 }}{{ . }}{{ end }}`,
		`{{ $a := 1 }}{{ $a = toJson (len .list) }}{{ $a }}{{ .absent }}{{ .list | toJson }}{{ with .text }}{{ toJson . }}{{ end }}`,
		"{{ .text | }}{{ .text |\r\n}}",
	} {
		f.Add(text)
	}
	data := map[string]any{"text": "word", "list": []any{1, 2, 3}}
	execute := func(text string, functions template.FuncMap) (string, error) {
		var out strings.Builder
		parsed, err := template.New("").Funcs(functions).Funcs(template.FuncMap{"toJson": func(v any) string { return fmt.Sprint(v) }}).Parse(text)
		if err == nil {
			err = parsed.Execute(&out, data)
		}
		return out.String(), err
	}
	f.Fuzz(func(t *testing.T, text string) {
		metered := instrument(text)
		if strings.Count(metered, "\n") != strings.Count(text, "\n") {
			t.Errorf("it becomes %q", metered)
		}
		// The metered form goes first, with little left to spend, so that the bare one is known to end.
		m := &meter{ctx: t.Context(), steps: maxSteps - 1000, work: maxWork - 1<<20}
		var got string
		var err error
		if m.run(func() { got, err = execute(metered, m.functions()) }) != nil {
			return
		}
		if want, refused := execute(text, nil); refused == nil && (err != nil || got != want) {
			t.Errorf("as %q it gives %q, %v; want %q", metered, got, err, want)
		}
	})
}

// Helm reads the same hook from the annotations.
func FuzzParseHook(f *testing.F) {
	f.Add("pre-install, Post-Upgrade", "-5", "hook-succeeded,before-hook-creation")
	f.Add("test-success", " 1", "")
	f.Add("pre-install,", "1.5", "Hook-Failed")
	f.Fuzz(func(t *testing.T, events, weight, policies string) {
		if !utf8.ValidString(events) || !utf8.ValidString(weight) || !utf8.ValidString(policies) {
			return
		}
		text := stub("Job", "j", fmt.Sprintf("  annotations: {helm.sh/hook: %+q, helm.sh/hook-weight: %+q, helm.sh/hook-delete-policy: %+q}", events, weight, policies))
		helms, _, err := releaseutil.SortManifests(map[string]string{"a.yaml": text}, nil, releaseutil.InstallOrder)
		if err != nil {
			t.Fatal(err)
		}
		object := &unstructured.Unstructured{}
		object.SetAnnotations(map[string]string{hookAnnotation: events, "helm.sh/hook-weight": weight, "helm.sh/hook-delete-policy": policies})
		hook, runs := ParseHook(object)
		if runs != (len(helms) == 1) {
			t.Fatalf("it is a hook: %t, and Helm has %d", runs, len(helms))
		}
		for _, helm := range helms {
			if got, want := fmt.Sprint(hook.Events, hook.Weight, hook.DeletePolicies), fmt.Sprint(helm.Events, helm.Weight, helm.DeletePolicies); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

// No message shows a value that is long enough to be told from a word.
func FuzzRedact(f *testing.F) {
	f.Add("bad ", "hunter2-hunter2", "!")
	f.Add("x", "first line\nsecond line", "first line")
	f.Add("aaa", "aaaaaaaa", "aaaaaaaaa")
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		if len(secret) < 8 {
			return
		}
		var r redactor
		r.add("origin", secret)
		message := r.redact(before + secret + after)
		for piece := range strings.SplitSeq(message, "<origin>") {
			if strings.Contains(piece, secret) {
				t.Errorf("the message is %q", message)
			}
		}
	})
}

// A move changes nothing but the namespace, so a move back undoes it.
func FuzzRelocate(f *testing.F) {
	for _, text := range []string{"http://api.home.svc:80, db.home.svc, api.home.svcs", "system:serviceaccount:home:app", "system:serviceaccounts:home", "x.api.home.svc.cluster.local"} {
		f.Add(text)
	}
	own := sets.New(resident{"Service", "api"})
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "away") {
			return
		}
		moved := relocation{home: "home", namespace: "away", own: own}.rewrite(text).(string)
		if back := (relocation{home: "away", namespace: "home", own: own}).rewrite(moved); back != text || strings.ReplaceAll(moved, "away", "home") != text {
			t.Errorf("it becomes %q, and then %q", moved, back)
		}
	})
}

// A patch is refused by its place in the spec, or leaves valid objects. The release itself never changes.
func FuzzPatch(f *testing.F) {
	f.Add("", "kind: Deployment\nmetadata: {name: app}\nspec: {template: {spec: {containers: [{name: a, $patch: delete}]}}}")
	f.Add("app|t", "- {op: move, from: /spec, path: /metadata/labels}")
	f.Add("t", `{"spec": {"list": null}}`)
	f.Add(".*", "$patch: delete")
	f.Add("(", "spec: [*x]")
	release, err := Load(files("all.yaml", stub("Deployment", "app", "spec: {template: {spec: {containers: [{name: a, image: one}]}}}")+
		"---\n{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {list: [1, 2]}}"))
	if err != nil {
		f.Fatal(err)
	}
	loaded := func() string { return textOf(release.manifests[0].Unstructured, release.manifests[1].Unstructured) }
	before := loaded()
	f.Fuzz(func(t *testing.T, name, text string) {
		patch := Patch{Patch: text}
		if name != "" {
			patch.Target = &Target{Name: name}
		}
		out, err := release.Render(t.Context(), Input{Name: "web", Namespace: "shop", Patches: []Patch{patch}})
		if loaded() != before {
			t.Fatalf("the release has become:\n%s", loaded())
		}
		if err != nil {
			if !strings.HasPrefix(err.Error(), "spec.patches[0]") && !strings.Contains(err.Error(), "is also in") {
				t.Errorf("the refusal is %q", err)
			}
			return
		}
		for _, patched := range out.Objects {
			if err := (object{Unstructured: patched}).check(); err != nil {
				t.Error(err)
			}
		}
	})
}

// A resource that the survey lets kustomize read is a file or a kustomization of the release.
func FuzzKustomizeSurvey(f *testing.F) {
	for _, reference := range []string{"a.yaml", "./base/", "base/../a.yaml", "../a.yaml", "/a.yaml", "git@example.invalid:a/b", "HTTPS://example.invalid/../../a.yaml", "{}"} {
		f.Add(reference)
	}
	release := files("a.yaml", stub("ConfigMap", "a", ""), "base/kustomization.yaml", "resources: [../a.yaml]")
	f.Fuzz(func(t *testing.T, reference string) {
		tree, err := readTree(release, func(string, fs.FileInfo) bool { return false })
		if err != nil {
			t.Fatal(err)
		}
		survey := &kustomizeSurvey{files: release, tree: tree, visited: map[string]bool{}, surveyed: map[[2]string]bool{}}
		if survey.follow("kustomization.yaml", ".", "resources", reference) != nil {
			return
		}
		want := map[string][]string{
			"a.yaml": {"a.yaml"}, "base": {"a.yaml", "base/kustomization.yaml"}, "base/kustomization.yaml": {"base/kustomization.yaml"},
		}[path.Clean(reference)]
		if got := slices.Sorted(maps.Keys(survey.visited)); want == nil || !slices.Equal(got, want) || strings.HasPrefix(strings.ToLower(reference), "http:") {
			t.Errorf("kustomize is given %q, want %q", got, want)
		}
	})
}
