package project_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/operon-dev/operon/internal/project"
)

const least = "name: shop\nversion: 1.2.0\n"

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, all := t.TempDir(), fstest.MapFS{}
	for name, content := range files {
		all[name] = &fstest.MapFile{Data: []byte(content)}
	}
	if err := os.CopyFS(dir, all); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestSettingsAreFoundFromBelowAndGetTheirDefaults(t *testing.T) {
	dir := folder(t, map[string]string{"operon.yaml": "\ufeffname: shop\r\nversion: v1.2.0+7\r\nbundle: {replaces: 1.1.0-RC1+b1, skips: [other.v1, shop.v1.0.0+B2]}\r\n", "cmd/main.go": ""})
	p, err := project.Find(filepath.Join(dir, "cmd"))
	if err != nil {
		t.Fatal(err)
	}
	want := project.Settings{Format: 1, Name: "shop", Version: "1.2.0+7", Image: "localhost/shop", Main: "./cmd", Bundle: project.Bundle{
		DisplayName: "shop", Channels: []string{"stable"}, DefaultChannel: "stable", Replaces: "shop.v1.1.0-rc1-b1", Skips: []string{"other.v1", "shop.v1.0.0-b2"},
	}}
	if diff := cmp.Diff(want, p.Settings); diff != "" || p.Dir != dir {
		t.Errorf("in %s (-want +got):\n%s", p.Dir, diff)
	}
}

func TestAnImageGetsTheVersionOnlyIfItHasNoTag(t *testing.T) {
	for image, want := range map[string]string{
		"localhost:5000/shop":   "localhost:5000/shop:v1.0.0_7",
		"example.com/shop:edge": "example.com/shop:edge",
		"shop@sha256:abc":       "shop@sha256:abc",
	} {
		if got := (project.Settings{Image: image, Version: "1.0.0+7"}).ImageReference(); got != want {
			t.Errorf("%s became %s, want %s", image, got, want)
		}
	}
}

func TestBadSettingsNameTheirLine(t *testing.T) {
	for _, c := range []struct{ settings, want string }{
		{"", "operon.yaml: it is empty"},
		{"format: 2\nnovelty: true\n", `operon.yaml:1: format is "2"`},
		{"version: 1.0.0\nname: My_Shop\n", `operon.yaml:2: name: "My_Shop" cannot name`},
		{"name: shop\nversion: 1.10\n", `operon.yaml:2: version: "1.10" is not a version`},
		{least + "Image: x\n", `operon.yaml:3: unknown field "Image"`},
		{least + "image: https://example.com/shop\n", "operon.yaml:3: image: "},
		{least + "---\nname: other\n", "operon.yaml:4: a second document"},
		{least + "bundle:\n  channel:\n    - a\n", `operon.yaml:4: bundle: unknown field "channel"`},
		{least + "bundle:\n  installModes: [All]\n", `operon.yaml:4: bundle.installModes: "All" is not one of`},
		{least + "bundle:\n  icon: ../icon.png\n", "operon.yaml:4: bundle.icon: "},
		{least + "bundle:\n  skipRange: older\n", "operon.yaml:4: bundle.skipRange: "},
		{least + "deployment:\n  replicas: 2\n", `operon.yaml:4: unknown field "replicas"; the fields here are apiVersion, kind, metadata, spec`},
		{least + "deployment:\n  spec:\n    replicas: two\n", "operon.yaml:5: spec.replicas: expected a number"},
		{least + "declarative:\n  api: Shop\n", `operon.yaml:4: declarative.api: "Shop" is not GROUP/VERSION/KIND`},
		{least + "declarative:\n  releases: ../charts\n", "operon.yaml:4: declarative.releases: "},
		{least + "declarative:\n  releases: ./\n", "operon.yaml:4: declarative.releases: "},
		{least + "main: cmd\ndeclarative:\n  api: example.com/v1/Shop\n", "operon.yaml:3: main: "},
		{least + "declarative:\n  permissions:\n    - {resources: [pods], verbs: [get]}\n", "operon.yaml:5: declarative.permissions: rule 1: it needs apiGroups"},
		{least + "declarative:\n  permissions:\n    - {nonResourceURLs: [/x], verbs: [get], scope: own-namespace}\n", "operon.yaml:5: declarative.permissions: rule 1: nonResourceURLs"},
	} {
		_, err := project.Find(folder(t, map[string]string{"operon.yaml": c.settings}))
		if err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%q gives %v, want %s", c.settings, err, c.want)
		}
	}
}

func TestWhatIsAbsentSaysHowToGetIt(t *testing.T) {
	if _, err := project.Find(t.TempDir()); !errors.Is(err, project.ErrNotFound) {
		t.Errorf("outside a project the error is %v", err)
	}
	if _, err := project.Load(folder(t, map[string]string{"operon.yaml": least})); err == nil || !strings.Contains(err.Error(), "run 'operon generate'") {
		t.Errorf("before generating the error is %v", err)
	}
}

func TestLoad(t *testing.T) {
	p, err := project.Load("../../examples/memcached")
	if err != nil {
		t.Fatal(err)
	}
	if len(p.CRDs) != 1 || len(p.RBAC.Cluster) != 0 || len(p.RBAC.ServedNamespaces) == 0 || len(p.RBAC.OwnNamespace) == 0 || p.Serves() {
		t.Errorf("Memcached has %d CRDs and the rules %v; it serves: %t", len(p.CRDs), p.RBAC, p.Serves())
	}
	if examples, err := p.Examples(); err != nil || len(examples) != 1 || examples[0].GetKind() != "Memcached" {
		t.Errorf("its examples are %v, %v", examples, err)
	}
}

func TestMisnamedSettingsAreNotPassedOver(t *testing.T) {
	for misnamed, other := range map[string]string{"operon.yml": "inner/PROJECT", "operon.json": "operon.yaml"} {
		dir := filepath.Join(folder(t, map[string]string{"inner/" + misnamed: least, other: least}), "inner")
		if _, err := project.Find(dir); err == nil || !strings.Contains(err.Error(), misnamed+" is not read under that name; rename it to operon.yaml") {
			t.Errorf("with %s and %s, the error is %v", misnamed, other, err)
		}
	}
}
