// Package nocode uses operators that have no code through the operon binary, with no Go toolchain on its PATH.
package nocode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/tether"
	"github.com/operon-dev/operon/operator/declarative"
)

var shared = testbed.Shared{Flags: []string{"--simulate-pods", "--allow-image", "localhost/*"}}

func TestMain(m *testing.M) {
	code := m.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An author has a project, whose kind is the test's own, and a namespace.
type author struct {
	*testing.T
	up                   *testbed.Up
	name, dir, namespace string
	// kind is as kubectl takes it.
	kind string
}

// newAuthor has yet to make the project.
func newAuthor(t *testing.T, name string) *author {
	t.Parallel()
	up := shared.Get(t)
	return &author{T: t, up: up, name: name, dir: t.TempDir(), namespace: up.Namespace(t), kind: name + "." + name + ".example.com"}
}

func (a *author) try(args ...string) testbed.Result {
	return a.up.RunWith(a, func(cmd *exec.Cmd) { cmd.Dir, cmd.Env = a.dir, append(cmd.Env, "PATH=") }, args...)
}

// operon returns all that the command prints.
func (a *author) operon(args ...string) string {
	a.Helper()
	result := a.try(args...)
	if result.Code != 0 {
		a.Fatal(result)
	}
	return result.Stdout + result.Stderr
}

func (a *author) kubectl(args ...string) string {
	a.Helper()
	return a.up.MustRun(a, append([]string{"kubectl", "-n", a.namespace}, args...)...)
}

func (a *author) init(args ...string) string {
	a.Helper()
	said := a.operon(append([]string{"init", a.name, "--api", a.name + ".example.com/v1/App"}, args...)...)
	a.dir, a.kind = filepath.Join(a.dir, a.name), "apps."+a.name+".example.com"
	return said
}

// copyOf returns a copy of a folder of testdata, with each pair of texts replaced in its files.
func (a *author) copyOf(name string, pairs ...string) string {
	a.Helper()
	dir := filepath.Join(a.TempDir(), name)
	check(a.T, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	check(a.T, filepath.WalkDir(dir, func(file string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			a.edit(file, pairs...)
		}
		return err
	}))
	return dir
}

func (a *author) edit(file string, pairs ...string) {
	a.Helper()
	text, err := os.ReadFile(file)
	check(a.T, err)
	check(a.T, os.WriteFile(file, []byte(strings.NewReplacer(pairs...).Replace(string(text))), 0o600))
}

// run starts "operon run", and returns once it is at work.
func (a *author) run(args ...string) (stop func()) {
	a.Helper()
	log, err := os.Create(filepath.Join(a.TempDir(), "run.log"))
	check(a.T, err)
	defer log.Close()
	cmd := a.up.Command(a.Context(), append([]string{"run"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.Cancel = a.dir, append(cmd.Env, "PATH="), log, log, nil
	process, err := tether.Start(cmd, a.TempDir())
	check(a.T, err)
	output := func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
	stop = sync.OnceFunc(func() {
		if err := process.Stop(); err != nil || a.Failed() {
			a.Errorf("operon run ended with %v:\n%s", err, output())
		}
	})
	a.Cleanup(stop)
	testbed.Eventually(a, "the operator to start", func() error {
		select {
		case <-process.Ended():
			a.FailNow()
		default:
		}
		if !strings.Contains(output(), "Starting workers") {
			return errors.New("it has not")
		}
		return nil
	})
	return stop
}

// in returns the same author, at work in another namespace.
func (a *author) in(namespace string) *author {
	other := *a
	other.namespace = namespace
	return &other
}

// set creates the object "web", or replaces its spec.
func (a *author) set(spec string, args ...any) {
	a.Helper()
	text := fmt.Sprintf("{apiVersion: %s.example.com/v1, kind: App, metadata: {name: web}, spec: {%s}}", a.name, fmt.Sprintf(spec, args...))
	a.up.Apply(a, text, "-n", a.namespace, "--server-side", "--force-conflicts")
}

func (a *author) get(apiVersion, kind, name string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	return object, a.up.Client.Get(a.Context(), client.ObjectKey{Namespace: a.namespace, Name: name}, object)
}

// awaitCondition waits until a condition gives a reason for the present spec, with a message that has every phrase.
func (a *author) awaitCondition(conditionType, reason string, phrases ...string) declarative.Status {
	a.Helper()
	var seen struct {
		Status declarative.Status `json:"status"`
	}
	testbed.Eventually(a, fmt.Sprintf("%s to give %s and say %q", conditionType, reason, phrases), func() error {
		object, err := a.get(a.name+".example.com/v1", "App", "web")
		if err != nil {
			return err
		}
		check(a.T, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &seen))
		c := meta.FindStatusCondition(seen.Status.Conditions, conditionType)
		if c == nil || c.ObservedGeneration != object.GetGeneration() || c.Reason != reason ||
			slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(c.Message, phrase) }) {
			return fmt.Errorf("generation %d has %+v", object.GetGeneration(), seen.Status)
		}
		return nil
	})
	return seen.Status
}

func (a *author) await(reason string, phrases ...string) declarative.Status {
	a.Helper()
	return a.awaitCondition("Ready", reason, phrases...)
}

// awaitRevision waits until the object is Ready at a revision and a version.
func (a *author) awaitRevision(number int64, version string) {
	a.Helper()
	testbed.Eventually(a, fmt.Sprint("revision ", number), func() error {
		if status := a.await("Reconciled"); status.Revision != number || status.Version != version {
			return fmt.Errorf("it is at revision %d, of version %s", status.Revision, status.Version)
		}
		return nil
	})
}

// field returns a field of an object of the core group, or of a Deployment, as text. It is empty if there is none.
func (a *author) field(kind, name, path string) string {
	a.Helper()
	apiVersion := map[bool]string{true: "apps/v1", false: "v1"}[kind == "Deployment"]
	object, err := a.get(apiVersion, kind, name)
	check(a.T, client.IgnoreNotFound(err))
	if value, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...); found {
		return fmt.Sprint(value)
	}
	return ""
}

func (a *author) awaitField(kind, name, path, want string) {
	a.Helper()
	testbed.Eventually(a, fmt.Sprintf("%s of %s %s to be %q", path, kind, name, want), func() error {
		if got := a.field(kind, name, path); got != want {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
}

func (a *author) awaitGone(apiVersion, kind, name string) {
	a.Helper()
	testbed.Eventually(a, kind+" "+name+" to go", func() error {
		if _, err := a.get(apiVersion, kind, name); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("it is there"))
		}
		return nil
	})
}

// watchHooks returns a check of the Jobs that have been created since the last call of it, by their events.
func (a *author) watchHooks() func(want ...string) {
	clients, err := kubernetes.NewForConfig(a.up.Config)
	check(a.T, err)
	watcher, err := clients.BatchV1().Jobs(a.namespace).Watch(a.Context(), metav1.ListOptions{ResourceVersion: "0"})
	check(a.T, err)
	marks := 0
	return func(want ...string) {
		a.Helper()
		// A Job of our own marks how far to read.
		marks++
		mark := fmt.Sprint("mark-", marks)
		a.up.Apply(a, `{apiVersion: batch/v1, kind: Job, metadata: {name: `+mark+`}, spec: {suspend: true,
  template: {spec: {restartPolicy: Never, containers: [{name: c, image: example.invalid/none}]}}}}`, "-n", a.namespace)
		var got []string
		for event := range watcher.ResultChan() {
			if job := event.Object.(*batchv1.Job); job.Name == mark {
				break
			} else if event.Type == watch.Added {
				got = append(got, strings.TrimPrefix(job.Name, "web-"))
			}
		}
		if !slices.Equal(got, want) {
			a.Errorf("the hooks that ran are %q, want %q", got, want)
		}
	}
}

func (a *author) mustSay(text string, phrases ...string) {
	a.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			a.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

// patch returns the field of a spec for one patch.
func patch(kind, text string) string {
	return fmt.Sprintf("patches: [{target: {kind: %s}, patch: %q}]", kind, text)
}
