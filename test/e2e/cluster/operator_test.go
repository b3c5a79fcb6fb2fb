package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/tools/txtar"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/testbed"
)

// compilerPatience is for a command that may have to compile Kubernetes' client libraries.
const compilerPatience = 20 * time.Minute

// A kettleProject is an author's operator, with webhooks and an aggregated API.
type kettleProject struct {
	*site
	dir string
	// goEnv shares this machine's caches.
	goEnv []string
}

func (s *site) newKettleProject(t *testing.T) *kettleProject {
	t.Helper()
	p := &kettleProject{site: s, dir: t.TempDir(), goEnv: []string{"GOPROXY=off"}}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS", "CGO_ENABLED"} {
		value, err := exec.CommandContext(t.Context(), "go", "env", name).Output()
		check(t, err)
		p.goEnv = append(p.goEnv, name+"="+strings.TrimSpace(string(value)))
	}
	p.author(t, "init", "kettle", "--api", "kitchen.example.com/v1/Kettle", "--module", "example.com/kettle")
	p.dir = filepath.Join(p.dir, "kettle")

	archive, err := txtar.ParseFile(filepath.Join("testdata", "kettle.txtar"))
	check(t, err)
	for _, file := range archive.Files {
		writeFile(t, filepath.Join(p.dir, file.Name), file.Data)
	}
	p.edit(t, "api/v1/kettle_types.go", "\t// +kubebuilder:default=Hello\n", "")
	p.edit(t, "main.go", "kettleController{}),\n", "kettleController{}),\naddWhistles(mgr),\n")
	p.edit(t, "main.go", "v1.AddToScheme,\n", "v1.AddToScheme,\nsounds.AddToScheme,\n")
	p.edit(t, "main.go", "import (\n", "import (\nsounds \"example.com/kettle/api/sounds/v1\"\n")
	return p
}

// author runs operon in the project, and returns the line that it prints.
func (p *kettleProject) author(t *testing.T, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), compilerPatience)
	defer cancel()
	var messages bytes.Buffer
	cmd := p.Command(ctx, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = p.dir, append(cmd.Env, p.goEnv...), &messages
	result, err := cmd.Output()
	if err != nil {
		t.Fatalf("operon %q: %v\n%s", args, err, &messages)
	}
	return strings.TrimSpace(string(result))
}

func (p *kettleProject) edit(t *testing.T, name, old, replacement string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(p.dir, name))
	check(t, err)
	if !bytes.Contains(text, []byte(old)) {
		t.Fatalf("%s lacks %q", name, old)
	}
	writeFile(t, filepath.Join(p.dir, name), bytes.Replace(text, []byte(old), []byte(replacement), 1))
}

// A kettleRelease differs from another by its settings alone, so that one image serves for all.
type kettleRelease struct {
	version, greeting string
	replicas          int
	// pullSecrets is a list in YAML.
	pullSecrets string
}

// pack packages a release. Each of its Pods asks the registry, even on a node that has the image.
func (p *kettleProject) pack(t *testing.T, image string, r kettleRelease, format string) string {
	t.Helper()
	writeFile(t, filepath.Join(p.dir, "operon.yaml"), fmt.Appendf(nil, `name: kettle
version: %s
deployment:
  spec:
    replicas: %d
    template:
      spec:
        imagePullSecrets: [%s]
        containers: [{name: operator, imagePullPolicy: Always, readinessProbe: {periodSeconds: 2}, env: [{name: GREETING, value: %s}]}]
`, r.version, r.replicas, r.pullSecrets, r.greeting))
	return filepath.Join(p.dir, p.author(t, "package", "--image", image, "--format", format))
}

func TestOperatorMadeWithTheSDK(t *testing.T) {
	s := newSite(t)
	r := s.startRegistry(t, sourcetest.Private)
	p := s.newKettleProject(t)
	image := p.author(t, "build", "--push", "--image", r.host+"/team/kettle")

	t.Run("under the manager", func(t *testing.T) {
		s.withPrivateManager(t, r)
		awaitLodger := s.lodgeWithoutLogin(t, r)
		t.Run("beside the built-in operators", func(t *testing.T) { s.installBuiltins(t, r) })
		t.Run("from a catalog image", func(t *testing.T) { p.installAndUpgrade(t, r, image) })
		awaitLodger()
	})
	t.Run("from plain YAML", func(t *testing.T) { p.applyPlain(t, r, image) })
}

func (p *kettleProject) installAndUpgrade(t *testing.T, r *registry, image string) {
	catalog := r.host + "/team/catalog:latest"
	publish := func(version, greeting string) {
		bundle := p.pack(t, image, kettleRelease{version: version, greeting: greeting, replicas: 1}, "bundle")
		p.MustRun(t, "catalog", "push", filepath.Dir(bundle), catalog)
	}
	publish("0.1.0", "Hello")
	login := r.pullSecret("olm", "team")
	login.Data["ca.crt"] = r.authority
	check(t, p.Client.Create(t.Context(), login))
	t.Cleanup(func() {
		p.MustRun(t, "kubectl", "delete", "-n", "olm", "--ignore-not-found", "secret/team", "catalogsource/team")
	})
	p.Apply(t, `apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: team, namespace: olm}
spec: {sourceType: grpc, image: "`+catalog+`", secrets: [team], updateStrategy: {registryPoll: {interval: 1s}}}
`)
	kitchen := p.newKitchen(t)
	p.install(t, "kettle", "kettles.kitchen.example.com")
	kitchen.useKettle(t, "first", "Hello")

	kitchen.whileInUse(t, func() {
		publish("0.2.0", "Howdy")
		p.MustRun(t, "kubectl", "wait", "-n", "operators", "csv/kettle.v0.1.0", "--for=delete", "--timeout="+testbed.Patience.String())
		p.awaitPodCount(t, "operators", 1)
	})
	if phase := p.MustRun(t, "kubectl", "get", "-n", "operators", "csv/kettle.v0.2.0", "-o", "jsonpath={.status.phase}"); phase != "Succeeded" {
		t.Errorf("the new release is %s", phase)
	}
	kitchen.useKettle(t, "second", "Howdy")
	p.checkLogs(t, "operators")
}

func (p *kettleProject) applyPlain(t *testing.T, r *registry, image string) {
	const home = "kettle-system"
	file := p.pack(t, image, kettleRelease{version: "0.3.0", greeting: "Hi", replicas: 2, pullSecrets: "{name: login}"}, "yaml")
	p.MustRun(t, "kubectl", "create", "namespace", home)
	t.Cleanup(func() {
		p.MustRun(t, "kubectl", "delete", "--ignore-not-found", "--wait=false", "-f", file)
		p.MustRun(t, "kubectl", "wait", "--for=delete", "crd/kettles.kitchen.example.com", "--timeout="+testbed.Patience.String())
	})
	p.restrictPods(t, home)
	check(t, p.Client.Create(t.Context(), r.pullSecret(home, "login")))
	kitchen := p.newKitchen(t)
	p.reportFailure(t)
	p.MustRun(t, "kubectl", "apply", "--server-side", "-f", file)
	p.MustRun(t, "kubectl", "rollout", "status", "-n", home, "deployment/kettle", "--timeout="+testbed.Patience.String())
	kitchen.useKettle(t, "first", "Hi")
	p.checkLogs(t, home)

	// Both replicas are replaced, so another Pod must come to lead.
	kitchen.whileInUse(t, func() {
		p.MustRun(t, "kubectl", "rollout", "restart", "-n", home, "deployment/kettle")
		p.MustRun(t, "kubectl", "rollout", "status", "-n", home, "deployment/kettle", "--timeout="+testbed.Patience.String())
		p.awaitPodCount(t, home, 2)
	})
	kitchen.useKettle(t, "second", "Hi")
	p.checkLogs(t, home)
}

// A kitchen is a namespace whose one user, the cook, may only read Whistles there.
type kitchen struct {
	*site
	namespace string
}

func (s *site) newKitchen(t *testing.T) kitchen {
	t.Helper()
	k := kitchen{s, s.Namespace(t)}
	t.Cleanup(func() { s.MustRun(t, "kubectl", "delete", "namespace", k.namespace, "--wait=false") })
	s.Apply(t, `apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cook}
rules: [{apiGroups: [sounds.example.com], resources: [whistles], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cook}
subjects: [{kind: User, name: cook}]
`, "-n", k.namespace)
	return k
}

// useKettle makes a Kettle, which must get the greeting by default, and tries all that the operator serves.
func (k kitchen) useKettle(t *testing.T, name, greeting string) {
	t.Helper()
	kettle := func(name, spec string) string {
		text := fmt.Sprintf("{apiVersion: kitchen.example.com/v1, kind: Kettle, metadata: {name: %s}, spec: {%s}}", name, spec)
		return writeFile(t, filepath.Join(t.TempDir(), "kettle.yaml"), []byte("---\n"+text))
	}
	// Each step waits, since a Service follows its Pods with a delay.
	k.awaitKubectl(t, "["+greeting+"]", "apply", "--dry-run=server", "-f", kettle(name, ""), "-o", "jsonpath=[{.spec.message}]")
	k.awaitKubectl(t, "created", "apply", "-f", kettle(name, ""))
	k.awaitKubectl(t, "a kettle makes no coffee", "apply", "-f", kettle("refused", "message: coffee"))
	k.awaitKubectl(t, "["+greeting+"]", "get", "configmap", name+"-kettle", "-o", "jsonpath=[{.data.message}]")
	k.awaitKubectl(t, "[True]", "get", "kettle", name, "-o", `jsonpath=[{.status.conditions[?(@.type=="Ready")].status}]`)
	k.awaitKubectl(t, name+": "+greeting+", cook", "get", "whistles", "--as=cook", "-o", "jsonpath={range .items[*]}{.metadata.name}: {.text};{end}")
	k.awaitKubectl(t, `User "cook" cannot list resource "whistles"`, "get", "whistles", "--as=cook", "--all-namespaces")
}

// whileInUse fails the test if the webhooks or the aggregated API miss a request during a change.
func (k kitchen) whileInUse(t *testing.T, change func()) {
	t.Helper()
	ctx, changed := context.WithCancel(t.Context())
	var user sync.WaitGroup
	defer user.Wait()
	defer changed()
	user.Go(func() {
		wait.Until(func() {
			kettle := &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "kitchen.example.com/v1", "kind": "Kettle", "metadata": map[string]any{"namespace": k.namespace, "name": "trial"},
			}}
			whistles := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "sounds.example.com/v1", "kind": "WhistleList"}}
			if err := errors.Join(k.Client.Create(t.Context(), kettle, client.DryRunAll), k.Client.List(t.Context(), whistles)); err != nil {
				t.Errorf("at %s: %v", time.Now().Format(time.StampMilli), err)
			}
		}, 100*time.Millisecond, ctx.Done())
	})
	change()
}

// awaitKubectl repeats a command in the kitchen until it prints a text, as a result or as an error.
func (k kitchen) awaitKubectl(t *testing.T, want string, args ...string) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("kubectl %q to print %q", args, want), func() error {
		if result := k.Run(t, append([]string{"kubectl", "-n", k.namespace}, args...)...); !strings.Contains(result.Stdout+result.Stderr, want) {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
}

// restrictPods enforces restricted Pod Security in a namespace.
func (s *site) restrictPods(t *testing.T, namespace string) {
	t.Helper()
	s.MustRun(t, "kubectl", "label", "--overwrite", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
}

func (s *site) awaitPodCount(t *testing.T, namespace string, want int) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("%d Pods in %s", want, namespace), func() error {
		var pods corev1.PodList
		if check(t, s.Client.List(t.Context(), &pods, client.InNamespace(namespace))); len(pods.Items) != want {
			return fmt.Errorf("there are %d", len(pods.Items))
		}
		return nil
	})
}

// checkLogs fails the test if a namespace has no Pods, or one that has crashed or has been refused a request
// by anything but a quota.
func (s *site) checkLogs(t *testing.T, namespace string) {
	t.Helper()
	var pods corev1.PodList
	if check(t, s.Client.List(t.Context(), &pods, client.InNamespace(namespace))); len(pods.Items) == 0 {
		t.Errorf("namespace %s has no Pods", namespace)
	}
	for _, pod := range pods.Items {
		log := s.MustRun(t, "kubectl", "logs", "-n", namespace, pod.Name)
		if strings.Count(log, "is forbidden") > strings.Count(log, "is forbidden: exceeded quota")+strings.Count(log, "is forbidden: unable to create new content") {
			t.Errorf("Pod %s lacks a permission:\n%s", pod.Name, log)
		}
		for _, container := range pod.Status.ContainerStatuses {
			if container.RestartCount > 0 {
				t.Errorf("Pod %s has restarted:\n%s", pod.Name, s.Run(t, "kubectl", "logs", "--previous", "-n", namespace, pod.Name).Stdout)
			}
		}
	}
}
