// Package charts makes an operator of each chart in a folder, and holds what it applies against "helm template".
// See docs/no-code.md for the method.
package charts

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/tether"
)

const (
	namespace = "trial"
	// valuesSuffix follows a chart's name in the name of a file with its values.
	valuesSuffix = ".values.yaml"
)

func TestPublicCharts(t *testing.T) {
	folder := os.Getenv("OPERON_CHARTS")
	if folder == "" {
		t.Skip("set OPERON_CHARTS to a folder of charts to run this test")
	}
	folder = must(filepath.Abs(folder))
	charts := must(filepath.Glob(filepath.Join(folder, "*.tgz")))
	for _, file := range must(filepath.Glob(filepath.Join(folder, "*", "Chart.yaml"))) {
		charts = append(charts, filepath.Dir(file))
	}
	if len(charts) == 0 {
		t.Fatalf("%s has no chart, as a folder or an archive", folder)
	}
	var rows []string
	for _, chart := range charts {
		name := regexp.MustCompile(`(-v?\d+\.\d+\.\d+.*)?\.tgz$`).ReplaceAllString(filepath.Base(chart), "")
		t.Run(name, func(t *testing.T) {
			tr := &trial{T: t, chart: chart, name: name, up: testbed.Start(t, "--simulate-pods")}
			if file := filepath.Join(folder, name+valuesSuffix); !errors.Is(errorOf(os.Stat(file)), os.ErrNotExist) {
				tr.valuesFile = file
			}
			if row := tr.run(); !t.Failed() {
				rows = append(rows, row)
			}
		})
	}
	t.Logf("%d of %d passed:\n| Chart | Version | Allowed | Objects | Of them hooks | Equal fields | Random fields |\n%s", len(rows), len(charts), strings.Join(rows, "\n"))
}

func errorOf[T any](_ T, err error) error { return err }

// A trial takes one chart from "operon init" to the deletion of its object, on a cluster of its own.
type trial struct {
	*testing.T
	chart, name, valuesFile string
	up                      *testbed.Up
	project                 *project.Project
	object                  *unstructured.Unstructured
}

// run returns the chart's row of the table.
func (t *trial) run() string {
	t.up.Env = []string{"PATH="}
	t.initProject()
	if err := t.up.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
		t.Fatal(err)
	}
	recorder := record(t.T, t.up.Config)
	operator := t.startOperator(recorder)
	helmArgs := t.helmArgs()
	first := t.helmTemplate(helmArgs)
	t.createObject()
	t.awaitReady()
	t.up.AwaitQuiet(t)

	wanted, applied := t.list(first), t.applied(recorder.recorded())
	c := compare(wanted, t.list(t.helmTemplate(helmArgs)), t.list(applied))
	for _, fault := range c.faults {
		t.Error(fault)
	}
	for _, field := range c.random {
		t.Log("random:", field)
	}
	children := slices.DeleteFunc(slices.Clone(first), isHook)
	for _, child := range children {
		if err := t.get(child); err != nil {
			t.Errorf("%s: %v", nameOf(child), err)
		}
	}

	before := t.up.Writes(t)
	time.Sleep(idle)
	if writes := t.up.WritesSince(t, before); len(writes) > 0 {
		t.Errorf("the API server counted writes after the object was Ready: %v", writes)
	}
	t.restartWritesNothing(operator, recorder)
	t.deleteObject(children)
	t.adoptFromHelm(children)

	version, _, _ := unstructured.NestedString(t.object.Object, "status", "version")
	return fmt.Sprintf("| %s | %s | %s | %d | %d | %d | %d |", t.name, version,
		cmp.Or(strings.Join(t.project.Declarative.Allow, ", "), "nothing"), len(wanted), len(first)-len(children), c.equal, len(c.random))
}

// idle is how long a settled operator is watched. That nothing happens can only be seen by letting time pass.
const idle = 10 * time.Second

// initProject grants what "operon init" says that the chart needs, and no more.
func (t *trial) initProject() {
	var dir string
	start := func(args ...string) string {
		dir = t.TempDir()
		result := t.up.RunWith(t, func(cmd *exec.Cmd) { cmd.Dir = dir }, append([]string{"init", t.name, "--helm", t.chart}, args...)...)
		if result.Code != 0 {
			t.Fatalf("operon init: %s", result)
		}
		return result.Stdout + result.Stderr
	}
	if advice := regexp.MustCompile(`allow: \[(.+)\]`).FindStringSubmatch(start()); advice != nil {
		start("--allow", strings.ReplaceAll(advice[1], " ", ""))
	}
	t.project = must(project.Load(filepath.Join(dir, t.name)))
}

// A session is one "operon run".
type session struct {
	*tether.Process
	log string
}

func (s session) output() string { return string(must(os.ReadFile(s.log))) }

func (t *trial) startOperator(r *recorder) session {
	log := must(os.Create(filepath.Join(t.TempDir(), "run.log")))
	defer log.Close()
	cmd := t.up.Command(t.Context(), "run", "--kubeconfig", r.kubeconfig)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Cancel = t.project.Dir, log, log, nil
	s := session{must(tether.Start(cmd, t.TempDir())), log.Name()}
	t.Cleanup(func() {
		if err := s.Stop(); err != nil || t.Failed() {
			t.Errorf("operon run ended with %v:\n%s", err, s.output())
		}
	})
	testbed.Eventually(t, "the operator to start", func() error {
		select {
		case <-s.Ended():
			t.FailNow()
		default:
		}
		if !strings.Contains(s.output(), "Starting workers") {
			return errors.New("it has not")
		}
		return nil
	})
	return s
}

// helmArgs tell Helm what the cluster is like before the install.
func (t *trial) helmArgs() []string {
	server := must(discovery.NewDiscoveryClientForConfig(t.up.Config))
	args := []string{"template", t.name, t.chart, "--namespace", namespace, "--include-crds", "--kube-version", must(server.ServerVersion()).GitVersion}
	_, lists, err := server.ServerGroupsAndResources()
	if err != nil {
		t.Fatal(err)
	}
	for _, list := range lists {
		args = append(args, "--api-versions", list.GroupVersion)
		for _, resource := range list.APIResources {
			args = append(args, "--api-versions", path.Join(list.GroupVersion, resource.Kind))
		}
	}
	if t.valuesFile != "" {
		args = append(args, "--values", t.valuesFile)
	}
	return args
}

// helmTemplate returns what an install applies: all but the hooks of other events.
func (t *trial) helmTemplate(args []string) (objects []*unstructured.Unstructured) {
	// Helm's own way of reading, and not the product's.
	for _, document := range regexp.MustCompile(`(?m)^---.*$`).Split(t.helm(args...), -1) {
		if data := must(yaml.YAMLToJSON([]byte(document))); string(data) != "null" {
			objects = append(objects, itemsOf(must(decode(data)))...)
		}
	}
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		return isHook(object) && !strings.Contains(hookOf(object), "-install")
	})
}

func (t *trial) helm(args ...string) string {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "helm", args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.up.Home, "KUBECONFIG=" + t.up.Kubeconfig()}, &stderr
	text, err := cmd.Output()
	if err != nil {
		t.Fatalf("helm %s: %v\n%s", args[0], err, &stderr)
	}
	return string(text)
}

func decode(data []byte) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	return object, object.UnmarshalJSON(data)
}

func itemsOf(object *unstructured.Unstructured) (items []*unstructured.Unstructured) {
	if !object.IsList() {
		return []*unstructured.Unstructured{object}
	}
	for _, item := range must(object.ToList()).Items {
		items = append(items, &item)
	}
	return items
}

func hookOf(object *unstructured.Unstructured) string {
	hook, _, _ := unstructured.NestedString(object.Object, "metadata", "annotations", "helm.sh/hook")
	return hook
}

func isHook(object *unstructured.Unstructured) bool { return hookOf(object) != "" }

// createObject creates the project's sample, under the name that Helm was given.
func (t *trial) createObject() {
	t.object = must(t.project.Examples())[0]
	t.object.SetName(t.name)
	t.object.SetNamespace(namespace)
	if t.valuesFile != "" {
		var values map[string]any
		err := must(manifest.Read(os.DirFS(filepath.Dir(t.valuesFile)), filepath.Base(t.valuesFile)))[0].Decode(&values)
		if err := cmp.Or(err, unstructured.SetNestedField(t.object.Object, values, "spec", "values")); err != nil {
			t.Fatal(err)
		}
	}
	if err := t.up.Client.Create(t.Context(), t.object, client.FieldValidation("Strict")); err != nil {
		t.Fatal(err)
	}
}

func (t *trial) awaitReady() {
	testbed.Eventually(t, "the object to be Ready", func() error {
		if err := t.up.Client.Get(t.Context(), client.ObjectKeyFromObject(t.object), t.object); err != nil {
			return err
		}
		conditions, _, _ := unstructured.NestedSlice(t.object.Object, "status", "conditions")
		for _, item := range conditions {
			if condition := item.(map[string]any); condition["status"] == "True" && condition["type"] == "Ready" {
				return nil
			} else if condition["status"] == "True" && condition["type"] == "Stalled" {
				t.Fatalf("it stalled with %s: %s", condition["reason"], condition["message"])
			}
		}
		return fmt.Errorf("its conditions are %v", conditions)
	})
}

// isBookkeeping is true of a write that is not for a child: to the object, its revisions, Events, the lease or a review.
func (t *trial) isBookkeeping(w write) bool {
	return strings.HasPrefix(w.path, "/apis/"+t.object.GetAPIVersion()+"/") || strings.HasSuffix(w.path, "/events") || isRoutine(w) ||
		strings.Contains(w.path, "/secrets/operon.") || strings.HasSuffix(w.path, "/secrets") && strings.Contains(string(w.body), "operon.dev/revision")
}

func isRoutine(w write) bool {
	return strings.Contains(w.path, ".k8s.io/v1/selfsubject") || strings.HasPrefix(w.path, "/apis/coordination.k8s.io/v1/namespaces/default/leases")
}

// applied returns the children that were sent. Any write that is neither that nor a deletion fails the test.
func (t *trial) applied(writes []write) (objects []*unstructured.Unstructured) {
	for _, w := range writes {
		if t.isBookkeeping(w) || w.method == "DELETE" {
			continue
		}
		object, err := decode(w.body)
		if err != nil || w.method != "POST" && !strings.HasPrefix(w.contentType, "application/apply-patch") {
			t.Errorf("%s %s, as %s, is no whole object: %v", w.method, w.path, w.contentType, err)
			continue
		}
		objects = append(objects, object)
	}
	return objects
}

// list gives each object the namespace that it has once it is installed.
func (t *trial) list(objects []*unstructured.Unstructured) listing {
	l := listing{}
	for _, object := range objects {
		if must(t.up.Client.IsObjectNamespaced(object)) {
			object.SetNamespace(cmp.Or(object.GetNamespace(), namespace))
		} else {
			object.SetNamespace("")
		}
		l.add(object)
	}
	return l
}

func (t *trial) get(object *unstructured.Unstructured) error {
	return t.up.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object.DeepCopy())
}

// restartWritesNothing covers a whole pass, by a process that remembers none of the earlier ones.
func (t *trial) restartWritesNothing(old session, r *recorder) {
	before := len(r.recorded())
	if err := old.Stop(); err != nil {
		t.Fatal(err)
	}
	t.startOperator(r)
	time.Sleep(idle)
	for _, w := range slices.DeleteFunc(r.recorded()[before:], isRoutine) {
		t.Errorf("after a restart the operator wrote: %s %s", w.method, w.path)
	}
}

func (t *trial) deleteObject(children []*unstructured.Unstructured) {
	if err := t.up.Client.Delete(t.Context(), t.object); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "the object and its children to go", func() error {
		left := map[string]bool{}
		for _, object := range append(slices.Clone(children), t.object) {
			kept := slices.Contains([]string{"CustomResourceDefinition", "PersistentVolumeClaim", "Namespace"}, object.GetKind()) ||
				object.GetAnnotations()["helm.sh/resource-policy"] == "keep"
			if !kept && !apierrors.IsNotFound(t.get(object)) {
				left[nameOf(object)] = true
			}
		}
		if len(left) > 0 {
			_ = t.up.Client.Get(t.Context(), client.ObjectKeyFromObject(t.object), t.object) // It may have gone.
			return fmt.Errorf("left: %q; status: %v", slices.Sorted(maps.Keys(left)), t.object.Object["status"])
		}
		return nil
	})
}
