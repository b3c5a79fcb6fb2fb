package packaging

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/project"
)

var update = flag.Bool("update", false, "rewrite the packages in testdata/golden")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shop loads a project that has every kind of webhook and an aggregated API.
func shop(t *testing.T) *project.Project {
	t.Helper()
	p, err := project.Load("testdata/shop")
	check(t, err)
	return p
}

func servingNothing(p *project.Project) *project.Project {
	p.Mutating, p.Validating, p.Aggregated, p.CRDs[0].Spec.Conversion = nil, nil, nil, nil
	return p
}

// write packages a project at its default path under root, and returns that path.
func write(t *testing.T, p *project.Project, options Options, root string) string {
	t.Helper()
	made, err := New(p, options)
	check(t, err)
	path := filepath.Join(root, made.DefaultPath)
	check(t, made.Write(t.Context(), path))
	return path
}

func contents(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(name)
		files[strings.TrimPrefix(name, root)] = string(data)
		return err
	}))
	return files
}

// The chart has no golden files: TestChartIsThePlainYAML holds it to these.
func TestGolden(t *testing.T) {
	const golden = "testdata/golden"
	root := t.TempDir()
	for _, format := range []Format{Bundle, YAML} {
		write(t, shop(t), Options{Format: format, ServiceMonitor: true}, root)
	}
	dist := filepath.Join(root, "dist")
	if *update {
		check(t, errors.Join(os.RemoveAll(golden), os.CopyFS(golden, os.DirFS(dist))))
	}
	if diff := cmp.Diff(contents(t, golden), contents(t, dist)); diff != "" {
		t.Errorf("if this is meant, run the test with -update:\n%s", diff)
	}
}

func TestBundlesOfTwoVersionsAreACatalog(t *testing.T) {
	root := t.TempDir()
	for _, version := range []string{"1.10.0", "1.2.0"} {
		p := servingNothing(shop(t))
		p.Version = version
		for format := range formats {
			write(t, p, Options{Format: format}, root)
		}
	}
	offered, err := catalog.Open(t.Context(), os.DirFS(filepath.Join(root, "dist")))
	check(t, err)
	if problems := offered.Problems(); len(problems) > 0 {
		t.Fatal(problems)
	}
	channel := offered.Package("shop").Channels[0]
	if head := channel.Entries[0]; channel.Name != "stable" || head.Name != "shop.v1.10.0" || head.Replaces != "shop.v1.2.0" {
		t.Errorf("in the default channel %s, %s replaces %q", channel.Name, head.Name, head.Replaces)
	}
	loaded, err := offered.Load(t.Context(), channel.Entries[0].Release)
	check(t, err)
	if len(loaded.Warnings) > 0 || len(loaded.Objects) != 1 {
		t.Errorf("want the CRD alone, got %d objects and warnings %q", len(loaded.Objects), loaded.Warnings)
	}
	for _, mode := range loaded.CSV.Spec.InstallModes {
		if !mode.Supported {
			t.Errorf("an operator that serves nothing does not support %s", mode.Type)
		}
	}
}

func TestWhatCannotWorkIsRefusedOrWarnedOf(t *testing.T) {
	for _, c := range []struct {
		rule             string
		options          Options
		change           func(*project.Project)
		refusal, warning string
	}{
		{"a complete bundle has no warning", Options{Format: Bundle}, func(*project.Project) {}, "", ""},
		{"nor has one with no metadata", Options{Format: Bundle}, func(p *project.Project) {
			p.Bundle = project.Bundle{DisplayName: "shop", Channels: []string{"stable"}, Examples: []string{}}
		}, "", ""},
		{"conversion is for the whole cluster", Options{Format: Bundle}, func(p *project.Project) { p.Bundle.InstallModes = []string{"OwnNamespace"} }, "only AllNamespaces", ""},
		{"the validators are run", Options{Format: Bundle}, func(p *project.Project) { p.CRDs = nil }, "example must have a provided API", ""},
		{"OperatorHub's rules are advice", Options{Format: Bundle}, func(p *project.Project) { p.Bundle.Categories = []string{"Toys"} }, "", "OperatorHub.io would refuse"},
		{"an icon must exist", Options{Format: Bundle}, func(p *project.Project) { p.Bundle.Icon = "absent.png" }, "bundle.icon", ""},
		{"and fit in an object", Options{Format: Bundle}, func(p *project.Project) {
			p.Dir = t.TempDir()
			check(t, os.CopyFS(p.Dir, os.DirFS("testdata/shop")))
			check(t, os.Truncate(p.Path(p.Bundle.Icon), maxIconSize+1))
		}, "icon.svg must be a file of at most 1 MiB", ""},
		{"a webhook is never widened", Options{Format: Bundle}, func(p *project.Project) {
			p.Validating.Webhooks[0].MatchConditions = []admissionv1.MatchCondition{{Name: "never", Expression: "false"}}
		}, "a bundle cannot state", ""},
		{"an image needs a name", Options{Format: Helm, Image: "Not A Name"}, func(*project.Project) {}, "no image name", ""},
		{"a namespace needs a name", Options{Format: YAML, Namespace: "a.b"}, func(*project.Project) {}, "cannot name a namespace", ""},
		{"a ServiceMonitor needs metrics", Options{Format: YAML, ServiceMonitor: true}, func(p *project.Project) {
			p.Deployment.Spec.Template.Spec.Containers[0].Ports = nil
		}, "port named metrics", ""},
		{"a large CRD needs a server-side apply", Options{Format: YAML}, func(p *project.Project) {
			p.CRDs[0].Spec.Versions[0].Schema.OpenAPIV3Schema.Description = strings.Repeat("x", 256<<10)
		}, "", "--server-side is needed"},
	} {
		p := shop(t)
		c.change(p)
		var refusal, warning string
		if made, err := New(p, c.options); err != nil {
			refusal = err.Error()
		} else {
			warning = strings.Join(made.Warnings, "\n")
		}
		for _, said := range [][2]string{{refusal, c.refusal}, {warning, c.warning}} {
			if got, want := said[0], said[1]; (got == "") != (want == "") || !strings.Contains(got, want) {
				t.Errorf("%s: got %q, want %q", c.rule, got, want)
			}
		}
	}
}

func TestPlainYAMLFollowsTheAuthorsNamespaces(t *testing.T) {
	p := shop(t)
	p.Deployment.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: project.NamespacesVariable, Value: "b, a"}}
	text, err := os.ReadFile(write(t, p, Options{Format: YAML, Namespace: "ops"}, t.TempDir()))
	check(t, err)
	objects := parse(t, string(text))
	for key, want := range map[string]bool{
		"RoleBinding a/shop-served-namespaces": true, "RoleBinding b/shop-served-namespaces": true, "Deployment ops/shop": true,
		"ClusterRoleBinding /shop-served-namespaces": false, "Namespace /ops": false, "ServiceMonitor ops/shop-metrics": false,
	} {
		if (objects[key] != nil) != want {
			t.Errorf("%s: present is %t", key, !want)
		}
	}
}

func TestWriteReplacesOnlyItsOwn(t *testing.T) {
	root := t.TempDir()
	folder := write(t, shop(t), Options{Format: Bundle, ServiceMonitor: true}, root)
	check(t, os.WriteFile(filepath.Join(folder, "manifests", "mine.yaml"), []byte("kind: ConfigMap"), 0o600))
	write(t, shop(t), Options{Format: Bundle}, root)
	want := []string{"/manifests/carts.shop.example.com.customresourcedefinition.yaml", "/manifests/mine.yaml", "/manifests/shop.clusterserviceversion.yaml", "/metadata/annotations.yaml"}
	if got := slices.Sorted(maps.Keys(contents(t, folder))); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	check(t, os.WriteFile(filepath.Join(folder, "metadata", "annotations.yaml"), []byte("mine"), 0o600))
	before := contents(t, folder)
	made, err := New(shop(t), Options{Format: Bundle, Image: "other:1"})
	check(t, err)
	if err := made.Write(t.Context(), folder); err == nil || !strings.Contains(err.Error(), "annotations.yaml was not written by") {
		t.Errorf("with a file in the way: %v", err)
	}
	if diff := cmp.Diff(before, contents(t, folder)); diff != "" {
		t.Errorf("a refusal changed the folder:\n%s", diff)
	}
}

func TestWriteFinishesAfterAnyCrash(t *testing.T) {
	made, err := New(servingNothing(shop(t)), Options{Format: Helm})
	check(t, err)
	want := contents(t, write(t, servingNothing(shop(t)), Options{Format: Helm}, t.TempDir()))
	allowing := func(effects int) context.Context {
		return effect.WithInterceptor(t.Context(), func(ctx context.Context, _ effect.Effect, do func(context.Context) error) error {
			if effects--; effects < 0 {
				return errors.New("crash")
			}
			return do(ctx)
		})
	}
	for effects := 0; ; effects++ {
		folder := write(t, shop(t), Options{Format: Helm}, t.TempDir())
		crashed := made.Write(allowing(effects), folder) != nil
		check(t, made.Write(t.Context(), folder))
		if diff := cmp.Diff(want, contents(t, folder)); diff != "" {
			t.Fatalf("after a crash at effect %d:\n%s", effects, diff)
		}
		if !crashed {
			if err := made.Write(allowing(0), folder); err != nil || effects == 0 {
				t.Errorf("a change took %d effects, and no change gave %v", effects, err)
			}
			return
		}
	}
}
