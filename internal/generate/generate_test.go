package generate_test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/operon-dev/operon/internal/generate"
	"github.com/operon-dev/operon/internal/project"
)

func TestEverything(t *testing.T) {
	t.Parallel()
	p, _ := golden(t, "testdata/everything.txtar", project.RBACFile, project.ServingFile, project.DeploymentFile, "api/stock/zz_generated.deepcopy.go")
	if len(p.CRDs) != 2 || len(p.Aggregated) != 1 {
		t.Fatalf("there are %d CRDs and %d aggregated kinds, want 2 and 1", len(p.CRDs), len(p.Aggregated))
	}
	if converting := p.ConvertingCRDs(); len(converting) != 1 || converting[0].Name != "shelves.shop.example.com" {
		t.Errorf("the CRDs that convert are %v, want that of Shelf alone", converting)
	}
	site := p.CRDs[0].Spec.Versions[0]
	if columns := site.AdditionalPrinterColumns; len(columns) != 1 || columns[0].Name != "Seen" {
		t.Errorf("the author's columns became %v", columns)
	}
	if site.Schema.OpenAPIV3Schema.Properties["status"].Default != nil {
		t.Error("the status has a default that its author's rule forbids")
	}
	if found := stale(t, filepath.Join(p.Dir, "api", "v1")); found != nil {
		t.Errorf("a second run differs from the first: %q", found)
	}
}

func TestAKubebuilderProjectKeepsWhatIsItsAuthors(t *testing.T) {
	t.Parallel()
	const deepCopies, crd = "api/v1/zz_generated.deepcopy.go", "config/crd/bases/web.example.com_guestbooks.yaml"
	p, before := golden(t, "testdata/kubebuilder.txtar", "config/rbac/role.yaml", "config/webhook/manifests.yaml", crd, project.RBACFile, project.DeploymentFile)
	after := contents(t, p.Dir)
	for name, content := range before {
		if controllerGens := name == deepCopies || name == crd || name == "config/rbac/role.yaml"; (after[name] != content) != controllerGens {
			t.Errorf("%s was changed: %t, want %t", name, !controllerGens, controllerGens)
		}
	}
	if text := after[deepCopies]; !strings.Contains(text, "Copyright The Guestbook Authors") || strings.Contains(text, "AddToScheme") {
		t.Errorf("the deep copies must have the licence, and leave registration to the author:\n%s", text)
	}
	if p.Main != "./cmd" || !slices.Equal(p.Bundle.InstallModes, []string{"AllNamespaces"}) {
		t.Errorf("main is %s and the install modes are %q", p.Main, p.Bundle.InstallModes)
	}
}

const (
	settings = "format: 1\nname: small\nversion: 0.1.0\n"
	// notes needs little to be loaded, so a test can afford several runs.
	notes = `// +groupName=example.com
// +kubebuilder:object:generate=true
package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +kubebuilder:object:root=true
type Note struct {
	metav1.TypeMeta   ~json:",inline"~
	metav1.ObjectMeta ~json:"metadata"~
	// MARKER
	Text string ~json:"text"~
}
`
)

// notesWith returns the source of a kind, with replacements made.
func notesWith(oldNew ...string) string {
	return strings.ReplaceAll(strings.NewReplacer(oldNew...).Replace(notes), "~", "`")
}

func TestStaleFilesAreNamedAndOnlyGeneratedOnesRemoved(t *testing.T) {
	t.Parallel()
	const theirs = "config/crd/bases/theirs.yaml"
	dir := newProject(t, map[string]string{"operon.yaml": settings, "v1/types.go": notesWith(), theirs: "kind: CustomResourceDefinition\n"})
	update(t, dir)
	put(t, dir, "v1/types.go", notesWith("Note", "Memo"))
	put(t, dir, project.DeploymentFile, strings.ReplaceAll(contents(t, dir)[project.DeploymentFile], "\n", "\r\n"))
	before := contents(t, dir)
	want := []string{
		"config/crd/bases/example.com_memoes.yaml is missing",
		"config/crd/bases/example.com_notes.yaml is no longer needed",
		"v1/zz_generated.deepcopy.go is out of date",
	}
	if diff := cmp.Diff(want, stale(t, dir)); diff != "" {
		t.Errorf("stale files (-want +got):\n%s", diff)
	}
	if !maps.Equal(before, contents(t, dir)) {
		t.Error("checking changed the project")
	}
	update(t, dir)
	left := must(os.ReadDir(filepath.Join(dir, project.CRDDir)))
	if len(left) != 2 || left[0].Name() != "example.com_memoes.yaml" || left[1].Name() != "theirs.yaml" {
		t.Errorf("the CRDs are now %v", left)
	}
}

func TestTheOperatorsSelectorSparesOperandsUnlessAnOldOneIsKept(t *testing.T) {
	t.Parallel()
	const old = "deployment: {spec: {selector: {matchLabels: {operon.dev/operator: null}}}}"
	for patch, selectsOperand := range map[string]bool{"": false, old: true} {
		p := update(t, newProject(t, map[string]string{"operon.yaml": settings + patch, "v1/types.go": notesWith()}))
		selector := labels.SelectorFromSet(p.Deployment.Spec.Selector.MatchLabels)
		if selector.Matches(labels.Set{"app.kubernetes.io/name": "small"}) != selectsOperand {
			t.Errorf("with the patch %q the selector is %s", patch, selector)
		}
	}
}

func TestFaultsAreLocatedAndWriteNothing(t *testing.T) {
	t.Parallel()
	const types = "v1/types.go"
	for _, c := range []struct {
		name, file, content string
		want                []string
	}{
		{"syntax", types, notesWith("Text string", "Text string )"), []string{`^v1/types.go:12:\d+: expected`}},
		{"a field's type", types, notesWith("Text string", "Text strung"), []string{`^v1/types.go:12:7: undefined: strung$`}},
		{"a function's body", "v1/more.go", "package v1\n\nfunc f(n *Note) int { return n.DeepCopy().Text }\n", []string{`^v1/more.go:3:\d+: cannot use`}},
		{"an import", "v1/more.go", "package v1\n\nimport _ \"example.com/m/absent\"\n", []string{`v1/more.go:3:8: .*example.com/m/absent`}},
		{"a marker", types, notesWith("MARKER", "+kubebuilder:validation:MaxLength=long"), []string{`^v1/types.go:11:2: `}},
		{"a CEL rule", types, notesWith("MARKER", `+kubebuilder:validation:XValidation:rule="self > 1"`), []string{`^v1/types.go:8:6: the API server would refuse .*\[text\]`}},
		{"an RBAC marker", "v1/more.go", "package v1\n\n// +kubebuilder:rbac:resources=pods,verbs=get\n", []string{`^v1/more.go:3:1: .*needs groups`}},
		{"no stored version", "v2/types.go", notesWith("package v1", "package v2"), []string{`^v1/types.go:8:6: .*storageversion`}},
		{"versions that differ and are not converted", "v2/types.go", notesWith("package v1", "package v2", `json:"text`, `json:"body`,
			"// +kubebuilder:object:root=true", "// +kubebuilder:object:root=true\n// +kubebuilder:storageversion"), []string{`^v1/types.go:8:6: .*text.* would be lost`}},
		{"a misnamed container", "operon.yaml", settings + "deployment: {spec: {template: {spec: {containers: [{name: manager}]}}}}", []string{`^operon.yaml: deployment: container "manager" has no image`}},
		{"the author's file in the way", project.RBACFile, "kind: Role\n", []string{`^config/rbac.yaml .* was not generated`}},
		{"controllers that cannot be read", "main.go", unreadableControllers, []string{
			`main.go:17:\d+: the controller of Secret is passed as an interface`,
			`main.go:18:\d+: field Maps: its operator tag has "everywhere"`,
			`main.go:19:\d+: operator.Add must be called`,
			`main.go:20:\d+: the Operator's Name must be a constant`,
			`main.go:21:\d+: the method Validate of short .* Validate\(context.Context, \*v1.Secret, \*v1.Secret\) error`,
			`main.go:22:\d+: the method Default of mistaken would never run: it must be`,
			`main.go:23:\d+: the method Finalize of byPointer .* pass a pointer`,
			`main.go:24:\d+: the method Get of short would never run: it must be`,
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dir := newProject(t, map[string]string{"operon.yaml": settings, types: notesWith()})
			put(t, dir, c.file, c.content)
			before := contents(t, dir)
			_, _, err := generate.Update(t.Context(), dir)
			for _, want := range c.want {
				if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
					t.Errorf("the error is %v, want %s", err, want)
				}
			}
			if !maps.Equal(before, contents(t, dir)) {
				t.Error("the project was changed")
			}
		})
	}
}

func TestConversionThatCouldNotWorkIsRefused(t *testing.T) {
	t.Parallel()
	const spoke = `package v2

import "sigs.k8s.io/controller-runtime/pkg/conversion"

func (*Note) ConvertTo(conversion.Hub) error   { return nil }
func (*Note) ConvertFrom(conversion.Hub) error { return nil }
`
	dir := newProject(t, map[string]string{
		"operon.yaml": settings,
		"v1/types.go": notesWith("root=true", "root=true\n// +kubebuilder:storageversion") + "func (*Note) Hub() {}\n",
		"v2/types.go": notesWith("package v1", "package v2"),
		"main.go":     "package main\n\nimport (v1 \"example.com/m/v1\"; v2 \"example.com/m/v2\")\n\nfunc main() { _, _ = v1.AddToScheme, v2.Note{} }\n",
	})
	for methods, want := range map[string]string{
		spoke: `^v2/types.go:8:6: .* never registers this one; .* example.com/m/v2$`,
		strings.Replace(spoke, "(conversion.Hub)", "(*Note)", 1): `^v2/types.go:8:6: .* must be ConvertTo\(conversion.Hub\) error$`,
	} {
		put(t, dir, "v2/conversion.go", methods)
		if _, err := generate.Check(t.Context(), dir); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("the error is %v, want %s", err, want)
		}
	}
}

const unreadableControllers = `package main

import (
	"context"
	"os"
	corev1 "k8s.io/api/core/v1"
	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/aggregated"
)

type tagged struct {
	operator.Reconciler[corev1.Secret]
	Maps operator.Owned[corev1.ConfigMap] "operator:\"everywhere\""
}

func main() {
	_ = operator.Add(nil, tagged{}.Reconciler)
	_ = operator.Add(nil, tagged{})
	_ = operator.Add[corev1.Secret]
	_ = operator.Operator{Name: os.Args[0]}
	_ = operator.Add(nil, short{})
	_ = operator.Add(nil, mistaken{})
	_ = operator.Add(nil, byPointer{})
	_ = aggregated.Add(nil, short{})
}

type (
	short     struct{ operator.Reconciler[corev1.Secret] }
	mistaken  struct{ operator.Reconciler[corev1.Secret] }
	byPointer struct{ operator.Reconciler[corev1.Secret] }
)

func (short) Validate(context.Context, *corev1.Secret) error        { return nil }
func (short) List(context.Context, string) ([]corev1.Secret, error) { return nil, nil }
func (short) Get(context.Context, string) (*corev1.Secret, error)   { return nil, nil }
func (mistaken) Default(context.Context, *corev1.ConfigMap) error   { return nil }
func (*byPointer) Finalize(context.Context, *corev1.Secret) error   { return nil }
`

func TestALicenceFromWindowsHeadsTheGeneratedGo(t *testing.T) {
	t.Parallel()
	dir := newProject(t, map[string]string{"operon.yaml": settings, "v1/types.go": notesWith(), "hack/boilerplate.go.txt": "\ufeff/*\r\nOurs.\r\n*/\r\n"})
	update(t, dir)
	if text := contents(t, dir)["v1/zz_generated.deepcopy.go"]; !strings.Contains(text, "\n/*\nOurs.\n*/\n") {
		t.Errorf("the file starts with %.120q", text)
	}
}
