package render

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"
)

func TestEachFormatIsReadAsAnyEditorSavesIt(t *testing.T) {
	deployment := "---\n# Nothing.\n" + stub("Deployment", "app", "  labels: &labels {a: é}\nspec: {template: {metadata: {labels: *labels}, spec: {containers: [{name: a, image: 'one:%s'}]}}}")
	for format, release := range map[Format]fstest.MapFS{
		Plain: files("dé ploy/a.yml", fmt.Sprintf(deployment, "1.10")),
		Kustomize: files("kustomization.yml", "---\n---\nresources: [ba sé]\nimages:\n- name: one\n  newTag: 1.10\n",
			"ba sé/kustomization.yaml", "resources: [../dé ploy]\n", "dé ploy/Kustomization", "resources: [a.yml]\n",
			"dé ploy/a.yml", fmt.Sprintf(deployment, "0")),
		Chart: chartOf("values.yaml", "---\n# Its tag.\ntag: '1.10'\n", "values.schema.json", "{}\n", ".helmignore", "*.bak\n", "templates/a.bak", "{{",
			"templates/dé ploy.yml", fmt.Sprintf(deployment, "{{ .Values.tag }}")),
	} {
		want := textOf(mustRender(t, release, Input{}).Objects...)
		if !strings.Contains(want, "image: one:1.10\n") || strings.Count(want, "a: é") != 2 {
			t.Errorf("%s gives:\n%s", format, want)
		}
		saved := fstest.MapFS{}
		for name, file := range release {
			data, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(strings.ReplaceAll(string(file.Data), "\n", "\r\n")))
			if err != nil {
				t.Fatal(err)
			}
			saved[name] = &fstest.MapFile{Data: data}
		}
		if got := textOf(mustRender(t, saved, Input{}).Objects...); got != want {
			t.Errorf("%s in UTF-16 with CRLF gives:\n%s", format, got)
		}
	}
}

func TestAFaultOfAKustomizationIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"namespace: a\nimages: one": "kustomization.yaml:2: images: expected a list",
		"reſources: [../a.yaml]":    "../a.yaml is outside the release",
	} {
		if _, err := Load(files("kustomization.yaml", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestKustomizeWarnsOnceOfARelease(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = log
	builds.Clear()
	for _, name := range []string{"first", "second", "first"} {
		out := mustRender(t, files("kustomization.yaml", "commonLabels: {a: b}\nresources: [a.yaml]", "a.yaml", stub("ConfigMap", name, "")), Input{})
		if got := namesOf(out.Objects); !slices.Equal(got, []string{"ConfigMap shop/" + name}) {
			t.Errorf("the %s release gives %q", name, got)
		}
	}
	if printed, err := os.ReadFile(log.Name()); err != nil || strings.Count(string(printed), "'commonLabels' is deprecated") != 2 {
		t.Errorf("for two releases it prints %q, %v", printed, err)
	}
}

func TestInputPastALimitIsRefused(t *testing.T) {
	many := fstest.MapFS{}
	for i := range maxFiles + 1 {
		many[fmt.Sprintf("%d.yaml", i)] = &fstest.MapFile{}
	}
	deep := map[string]any{}
	for range maxNesting + 1 {
		deep = map[string]any{"a": deep}
	}
	template := func(text string) fstest.MapFS { return chartOf("templates/a.yaml", text) }
	nothing := func(context.Context, string, string, string, string) (map[string]any, error) { return nil, nil }
	for want, c := range map[string]struct {
		release fstest.MapFS
		in      Input
	}{
		"the release is larger than the limit of 64 MiB":   {release: fstest.MapFS{"a.yaml": {Data: make([]byte, maxReleaseSize+1)}}},
		"more files than the limit of 10000":               {release: many},
		"5001 objects, more than the limit of 5000":        {release: files("a.yaml", strings.Repeat(stub("ConfigMap", "c", ""), maxObjects+1))},
		"renders more than the limit of 32 MiB":            {release: template(`{{ $s := repeat 1048576 "#" }}{{ range 33 }}{{ $s }}{{ end }}`)},
		"spec.values: larger than the limit of 2 MiB":      {chartOf(), Input{Values: map[string]any{"a": strings.Repeat("a", maxValuesSize)}}},
		"spec.values: nested deeper than the limit of 200": {chartOf(), Input{Values: deep}},
		"there are 101, more than the limit of 100":        {chartOf(), Input{Patches: make([]Patch, maxPatches+1)}},
		"more lookups than the limit of 500":               {template(`{{ range 501 }}{{ $_ := lookup "v1" "Pod" "shop" (print .) }}{{ end }}`), Input{Lookup: nothing}},
	} {
		if _, err := renderOf(t, c.release, c.in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}

	loaded, err := Load(template("text"))
	if err != nil {
		t.Fatal(err)
	}
	late, cancel := context.WithTimeoutCause(t.Context(), 0, errTooSlow)
	defer cancel()
	if _, err := loaded.Render(late, Input{}); !errors.Is(err, errTooSlow) {
		t.Errorf("a render whose time is up gives %v", err)
	}
}

func TestAKustomizationReadsEachKindOfFile(t *testing.T) {
	text := textOf(mustRender(t, files(
		"kustomization.yaml", `{bases: [base], components: [part], transformers: [labels.yaml], patchesStrategicMerge: [patch.yaml],
			configMapGenerator: [{name: c, files: [key=da ta.txt], envs: [a.env]}], replicas: [{name: app, count: 3}],
			replacements: [{path: replace.yaml}], patches: [{target: {kind: Deployment}, path: steps.json}]}`,
		"base/kustomization.yaml", "resources: [a.yaml]", "base/a.yaml", stub("Deployment", "app", "spec: {a: old}"),
		"part/kustomization.yaml", "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, commonAnnotations: {from: component}}",
		"labels.yaml", "{apiVersion: builtin, kind: LabelTransformer, metadata: {name: l}, labels: {from: transformer}, fieldSpecs: [{path: metadata/labels, create: true}]}",
		"patch.yaml", stub("Deployment", "app", "spec: {paused: true}"), "steps.json", `[{"op": "add", "path": "/spec/b", "value": "steps"}]`,
		"replace.yaml", "{source: {kind: ConfigMap, fieldPath: data.A}, targets: [{select: {kind: Deployment}, fieldPaths: [spec.a]}]}",
		"da ta.txt", "data", "a.env", "A=env",
	), Input{}).Objects...)
	for _, want := range []string{"from: component", "from: transformer", "paused: true", "b: steps", "key: data", "a: env", "replicas: 3"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}
