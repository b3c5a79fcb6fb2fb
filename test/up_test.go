package test

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	psnet "github.com/shirou/gopsutil/v4/net"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/testbed"
)

func TestUpIsPrivate(t *testing.T) {
	t.Parallel()
	up := simulated.Get(t) // it has one listener more

	keys, _ := filepath.Glob(filepath.Join(up.Dir, "pki", "*"))
	if len(keys) == 0 {
		t.Error("found no keys to check")
	}
	for _, path := range append(keys, up.Dir, up.Kubeconfig(), filepath.Join(up.Dir, "etcd"), filepath.Join(up.Dir, "logs", "kubernetes.log")) {
		if info, err := os.Stat(path); err != nil {
			t.Error(err)
		} else if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
	}

	sockets, err := psnet.ConnectionsPid("inet", int32(up.PID()))
	listeners := slices.DeleteFunc(sockets, func(s psnet.ConnectionStat) bool { return s.Status != "LISTEN" })
	if err != nil || len(listeners) == 0 {
		t.Fatalf("found no listener: %v", err)
	}
	for _, listener := range listeners {
		if !net.ParseIP(listener.Laddr.IP).IsLoopback() {
			t.Errorf("up listens on %v", listener.Laddr)
		}
	}

	anonymous := kubernetes.NewForConfigOrDie(rest.AnonymousClientConfig(up.Config))
	for _, path := range []string{"/version", "/readyz", "/api/v1/secrets"} {
		if err := anonymous.RESTClient().Get().AbsPath(path).Do(t.Context()).Error(); !apierrors.IsUnauthorized(err) {
			t.Errorf("anonymous GET %s: want Unauthorized, got %v", path, err)
		}
	}
	if got := up.Run(t, "kubectl", "get", "secrets", "--as=system:serviceaccount:default:default"); !strings.Contains(got.Stderr, "Forbidden") {
		t.Errorf("a service account with no role: %s", got)
	}
}

func TestUpReportsTheRealVersion(t *testing.T) {
	t.Parallel()
	up := plain.Get(t)
	out, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes").Output()
	if err != nil {
		t.Fatal(err)
	}
	want := strings.TrimSpace(string(out))
	if err := errors.Join(
		holdsAll(up.MustRun(t, "kubectl", "version"), "Client Version: "+want+"\n", "Server Version: "+want+"\n"),
		holdsAll(up.MustRun(t, "version", "-o", "yaml"), "kubernetes: "+want+"\n"),
	); err != nil {
		t.Error(err)
	}
}

func TestUpRunsControllers(t *testing.T) {
	t.Parallel()
	s := newPodSpace(t, simulated.Get(t), "")
	t.Cleanup(func() { s.kubectl("delete", "crd/owners.collected.example.com", "clusterrole/"+s.name) })
	s.apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: owners.collected.example.com}
spec:
  group: collected.example.com
  names: {kind: Owner, plural: owners}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{NAMESPACE}}", labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}
rules: [{apiGroups: [collected.example.com], resources: [owners], verbs: [get]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: set}
spec:
  replicas: 2
  selector: {matchLabels: {app: set}}
  template: {metadata: {labels: {app: set}}, spec: {containers: [{name: c, image: example.invalid/c}]}}
`)
	s.kubectl("create", "deployment", "child", "--image=example.invalid/c")
	s.expect(s.kubectl("rollout", "status", "deployment/child", "--timeout=2m").String(), "successfully rolled out")
	s.await("set-1", podIsReady)
	testbed.Eventually(t, "role aggregation", func() error {
		return holdsAll(s.kubectl("get", "clusterrole", "view", "-o=yaml").Stdout, "collected.example.com")
	})

	owner := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "collected.example.com/v1", "kind": "Owner"}}
	owner.SetName("owner")
	owner.SetNamespace(s.name)
	testbed.Eventually(t, "the new kind", func() error { return s.up.Client.Create(t.Context(), owner) })
	s.expect(s.kubectl("patch", "deployment", "child", "-p", fmt.Sprintf(
		`{"metadata":{"ownerReferences":[{"apiVersion":"collected.example.com/v1","kind":"Owner","name":"owner","uid":%q}]}}`, owner.GetUID())).String(), "patched")
	if err := s.up.Client.Delete(t.Context(), owner); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "garbage collection down to the Pods", func() error {
		return errors.Join(
			expectAbsent(t, s.up, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "child"}}),
			holdsAll(s.kubectl("get", "pods", "-l", "app=child").Stderr, "No resources found"))
	})
}

func TestUpAcrossRestarts(t *testing.T) {
	t.Parallel()
	other := plain.Get(t)
	up := testbed.New(t)
	// No socket address holds this path, and it means something else to a shell or in a URL.
	up.Dir = filepath.Join(up.Home, "it's $HOME, 100% #1? "+strings.Repeat("long", 25))
	if err := os.Mkdir(up.Dir, 0o755); err != nil {
		t.Fatal(err)
	}
	up.Start(t)
	if info, err := os.Stat(up.Dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("an existing folder was not made private: %v, %v", info, err)
	}
	first := kubernetes.NewForConfigOrDie(up.Config).CoreV1().ConfigMaps("default")
	kept := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kept-across-restarts"}}
	if _, err := first.Create(t.Context(), kept, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}

	t.Log("two folders run side by side; one folder does not run twice")
	if err := expectAbsent(t, other, kept); err != nil {
		t.Error(err)
	}
	expectRefusal(t, up.Run(t, "up"), 1, "already running", up.Dir, fmt.Sprint("PID ", up.PID()))

	t.Log("after kill -9, commands do not fall through to another cluster")
	writeHomeKubeconfig(t, up, other)
	socket, err := os.Readlink(filepath.Join(up.Dir, "etcd.sock"))
	if err != nil {
		t.Fatal(err)
	}
	halfMade := storeHalfMadeCRD(t, socket)
	up.Kill(t)
	expectRefusal(t, up.Run(t, "kubectl", "get", "pods"), 1, "died without being stopped", up.Dir)
	expectRefusal(t, up.Run(t, "list"), 1, "died without being stopped", up.Dir)
	up.MustRun(t, "kubectl", "get", "pods", "--kubeconfig", other.Kubeconfig())

	t.Log("state, port and credentials outlive kill -9")
	up.Start(t)
	if _, err := first.Get(t.Context(), kept.Name, metav1.GetOptions{}); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(filepath.Dir(socket)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the killed run's socket folder is left: %v", err)
	}
	up.MustRun(t, "kubectl", "wait", "crd", halfMade, "--for=condition=Established", "--timeout="+testbed.Patience.String())

	t.Log("a stop closes watches, and nothing but our own lines reaches the terminal")
	watch, err := first.Watch(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer watch.Stop()
	up.StopWith(t, syscall.SIGHUP)
	if want := "Starting in " + up.Dir + "\nStopping\n"; up.Stderr() != want || !strings.HasPrefix(up.Stdout(), "ready") || strings.Count(up.Stdout(), "\n") != 2 {
		t.Errorf("up printed:\n%s%s", up.Stdout(), up.Stderr())
	}
	if got := up.MustRun(t, "kubectl", "cluster-info"); !strings.Contains(got, other.Config.Host) {
		t.Errorf("once up is stopped, ~/.kube/config is next; got %s", got)
	}

	t.Log("state outlives a stop, and a port that has been taken is given up")
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", strings.TrimPrefix(up.Config.Host, "https://"))
	if err == nil { // or else another has taken it, which does as well
		defer taken.Close()
	}
	up.Start(t)
	up.MustRun(t, "kubectl", "get", "configmap", kept.Name)
}

// storeHalfMadeCRD puts into etcd what a kill leaves between the acceptance of a CRD's names and its establishment.
func storeHalfMadeCRD(t *testing.T, socket string) (name string) {
	t.Helper()
	store, err := clientv3.New(clientv3.Config{Endpoints: []string{"unix://" + socket}})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	name = "halves.fixtures.operon.dev"
	const names = `{"plural": "halves", "singular": "half", "kind": "Half", "listKind": "HalfList"}`
	if _, err := store.Put(t.Context(), "/registry/apiextensions.k8s.io/customresourcedefinitions/"+name, `{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": {"name": "`+name+`", "uid": "00000000-0000-0000-0000-000000000001", "generation": 1},
		"spec": {"group": "fixtures.operon.dev", "scope": "Namespaced", "names": `+names+`,
			"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]},
		"status": {"acceptedNames": `+names+`, "storedVersions": ["v1"], "conditions": [
			{"type": "NamesAccepted", "status": "True", "reason": "NoConflicts"},
			{"type": "Established", "status": "False", "reason": "Installing"}]}}`); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestUpStoppedWhileStarting(t *testing.T) {
	t.Parallel()
	up := testbed.New(t)
	var stderr strings.Builder
	cmd := up.Command(t.Context(), "up")
	cmd.Stderr = &stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "the API server to begin", func() error {
		_, err := os.Stat(filepath.Join(up.Dir, "logs", "kubernetes.log"))
		return err
	})
	if err := errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	expectRefusal(t, up.Run(t, "kubectl", "get", "pods"), 1, "there is no cluster")
}

func TestUpRefusesFolders(t *testing.T) {
	t.Parallel()
	for rule, c := range map[string]struct {
		file, content string // made in the folder "d"
		mode          fs.FileMode
		dir, cause    string
	}{
		"one that is read-only":       {mode: 0o555, dir: "d", cause: "read-only"},
		"one beneath a file":          {file: "f", dir: "d/f/up", cause: "not a directory"},
		"a file":                      {file: "f", dir: "d/f", cause: "not a folder"},
		"one that cannot be made":     {dir: "d/new/" + strings.Repeat("n", 300), cause: "name too long"},
		"one with others' files":      {file: "thesis.tex", dir: "d", cause: `"thesis.tex"`},
		"one from a newer Operon":     {file: "operon.json", content: `{"format":2}`, dir: "d", cause: "newer Operon"},
		"one whose record is damaged": {file: "operon.json", content: `{"for`, dir: "d", cause: "operon.json is damaged"},
	} {
		t.Run(rule, func(t *testing.T) {
			up := testbed.New(t)
			d := filepath.Join(up.Home, "d")
			err := os.Mkdir(d, 0o755)
			if c.mode != 0 {
				err = errors.Join(err, os.Chmod(d, c.mode))
			}
			if c.file != "" {
				err = errors.Join(err, os.WriteFile(filepath.Join(d, c.file), []byte(c.content), 0o600))
			}
			if err != nil {
				t.Fatal(err)
			}
			before := listWithModes(t, up.Home)
			dir := filepath.Join(up.Home, c.dir)
			expectRefusal(t, up.Run(t, "up", "--dir", dir), 1, dir, c.cause)
			if after := listWithModes(t, up.Home); !slices.Equal(before, after) {
				t.Errorf("the refusal changed\n%v to\n%v", before, after)
			}
		})
	}
}

func listWithModes(t *testing.T, root string) (listing []string) {
	t.Helper()
	if err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			listing = append(listing, fmt.Sprint(path, info.Mode()))
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return listing
}

// expectRefusal checks for an exit status, no result, and a short message that holds every one of the phrases.
func expectRefusal(t *testing.T, got testbed.Result, code int, phrases ...string) {
	t.Helper()
	lines := code // wrong usage has a second line, which points to the help
	if err := holdsAll(got.Stderr, phrases...); err != nil || got.Code != code || got.Stdout != "" || strings.Count(got.Stderr, "\n") != lines {
		t.Errorf("want exit status %d and a message with %q, got %s", code, phrases, got)
	}
}
