package project_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

const goSample = "testdata/format-1/go"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// asKubectlReads returns the nth object, from 1, of a generated file of the sample.
func asKubectlReads[T any](t *testing.T, name string, nth int) *T {
	t.Helper()
	object := new(T)
	documents := strings.Split(string(must(os.ReadFile(filepath.Join(goSample, name)))), "---\n")
	if err := yaml.UnmarshalStrict([]byte(documents[nth]), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func rule(group, resource, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: strings.Fields(verbs), ResourceNames: names}
}

func TestOpensFormat1Project(t *testing.T) {
	want := &project.Project{
		Dir: must(filepath.Abs(goSample)),
		Settings: project.Settings{
			Format: 1, Name: "shop", Version: "1.2.0", Image: "registry.example.com/team/shop", Main: ".",
			DeploymentPatch: []byte(`{"spec":{"replicas":2}}`),
			Bundle: project.Bundle{
				DisplayName: "Shop", Description: "Keeps carts.", Provider: project.Link{Name: "Example", URL: "https://example.com"},
				Maintainers: []project.Person{{Name: "Ann", Email: "ann@example.com"}},
				Links:       []project.Link{{Name: "Source", URL: "https://example.com/shop"}},
				Keywords:    []string{"cart"}, Categories: []string{"Database"}, Maturity: "alpha", Icon: "icon.svg",
				Channels: []string{"fast", "stable"}, DefaultChannel: "stable",
				Replaces: "shop.v1.1.0", Skips: []string{"shop.v1.1.1"}, SkipRange: "<1.1.0",
				InstallModes: []string{"AllNamespaces"}, MinKubeVersion: "1.30.0", Examples: []string{"config/samples/cart.yaml"},
				Annotations: map[string]string{"tested": "1.10"}, Labels: map[string]string{"tier": "retail"},
			},
		},
		Config: project.Config{
			CRDs: []*apiextensionsv1.CustomResourceDefinition{
				asKubectlReads[apiextensionsv1.CustomResourceDefinition](t, "config/crd/bases/shop.example.com_carts.yaml", 1),
			},
			RBAC: project.RBAC{
				Cluster:          []rbacv1.PolicyRule{rule("", "configmaps", "get", "extension-apiserver-authentication"), rule("authorization.k8s.io", "subjectaccessreviews", "create")},
				ServedNamespaces: []rbacv1.PolicyRule{rule("shop.example.com", "carts", "get list watch"), rule("events.k8s.io", "events", "create")},
				OwnNamespace:     []rbacv1.PolicyRule{rule("coordination.k8s.io", "leases", "create"), rule("coordination.k8s.io", "leases", "get update", "shop")},
			},
			Deployment: asKubectlReads[appsv1.Deployment](t, "config/deployment.yaml", 1),
			Mutating:   asKubectlReads[admissionv1.MutatingWebhookConfiguration](t, "config/serving.yaml", 1),
			Validating: asKubectlReads[admissionv1.ValidatingWebhookConfiguration](t, "config/serving.yaml", 2),
			Aggregated: []declared.Kind{{GroupVersionKind: schema.FromAPIVersionAndKind("stock.example.com/v1", "Tally"), Resource: "tallies", Namespaced: true}},
		},
	}
	p := must(project.Load(goSample))
	if diff := cmp.Diff(want, p); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	cart := map[string]any{"apiVersion": "shop.example.com/v1", "kind": "Cart", "metadata": map[string]any{"name": "sample"}, "items": int64(3)}
	if examples := must(p.Examples()); len(examples) != 1 || !cmp.Equal(examples[0].Object, cart) {
		t.Errorf("the examples are %v", examples)
	}
}

func TestOpensFormat1NoCodeSettings(t *testing.T) {
	want := project.Settings{
		Format: 1, Name: "wiki", Version: "0.1.0", Image: "localhost/wiki", Main: ".",
		Bundle: project.Bundle{DisplayName: "wiki", Channels: []string{"stable"}, DefaultChannel: "stable"},
		Declarative: &project.Declarative{
			API: "wiki.example.com/v1/Wiki", Releases: "charts", Source: "https://example.com/wiki", Allow: []string{"host=wikis"},
			Permissions: []project.Permission{
				{PolicyRule: rule("", "nodes", "get", "first"), Scope: "cluster", Reason: "Look up a node."},
				{PolicyRule: rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}}, Scope: "cluster"},
				{PolicyRule: rule("", "pods", "list"), Scope: "served-namespaces"},
			},
		},
	}
	if diff := cmp.Diff(want, must(project.Find("testdata/format-1/no-code")).Settings); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAProjectIsTheSameHoweverItWasSaved(t *testing.T) {
	const inner = "ma boutique à thé"
	for way, save := range map[string]func(string) string{
		"with CRLF and a byte-order mark": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"with empty documents":            func(text string) string { return "---\n# none\n---\n" + text + "---\n" },
		"in UTF-16": func(text string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
		},
	} {
		files, sample := map[string]string{}, os.DirFS(goSample)
		for _, pattern := range []string{"*.yaml", "config/*.yaml", "config/crd/bases/*"} {
			for _, name := range must(fs.Glob(sample, pattern)) {
				files[inner+"/"+strings.Replace(name, "carts.yaml", "carts.yml", 1)] = save(string(must(fs.ReadFile(sample, name))))
			}
		}
		want := must(project.Load(goSample))
		want.Dir = filepath.Join(folder(t, files), inner)
		if got, err := project.Load(want.Dir); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%s: %v\n%s", way, err, cmp.Diff(want, got))
		}
	}
}
