package cluster

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/lifecycle/election"
	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/version"
)

const monitorCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// A career is a manager from its first set-up to its second, with one operator.
type career struct {
	*site
	registry  *registry
	namespace string
	// pods are the operator's, which nothing may restart.
	pods []string
}

func TestSetUpAndTearDown(t *testing.T) {
	s := newSite(t)
	s.loadImage(t)
	c := &career{site: s, registry: s.startRegistry(t, sourcetest.Private)}
	s.tearDownAtEnd(t)
	c.setUp(t)
	c.failOver(t)
	c.setUpAgain(t)
	c.shareConsole(t)
	c.tearDown(t)
}

func (c *career) setUp(t *testing.T) {
	mustSay(t, c.Run(t, "setup", "--dry-run"), 0, "from "+version.Image, "create Deployment")
	mustSay(t, c.Run(t, "kubectl", "get", "clusterrole", deploy.Name), 1, "NotFound")
	mustSay(t, c.Run(t, "setup", "--pull-secret", "missing"), 1, "kubectl create secret docker-registry missing")
	result := c.Run(t, "setup", "--replicas", "2")
	if mustSay(t, result, 0, "Target: ", "as 2 replicas"); strings.Contains(result.Stderr, "Warning") || strings.Contains(result.Stderr, "ServiceMonitor") {
		t.Errorf("setup said more than it should: %s", result)
	}
	mustSay(t, c.Run(t, "kubectl", "get", "namespace", deploy.Namespace, "--show-labels"), 0, "enforce=restricted")
	mustSay(t, c.Run(t, "kubectl", "get", "packagemanifests"), 0, "etcd-operator")

	var leading []string
	for _, pod := range c.managerPods(t) {
		metrics, err := kubernetes.NewForConfigOrDie(c.Config).CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, "9780", "metrics", nil).DoRaw(t.Context())
		if check(t, err); strings.Contains(string(metrics), `leader_election_master_status{name="operon-manager"} 1`) {
			leading = append(leading, pod.Name)
		}
	}
	if want := []string{c.leader(t).Pod()}; !slices.Equal(leading, want) {
		t.Errorf("by their metrics %q lead, want %q", leading, want)
	}
}

// holdBindings keeps an install in a namespace from getting past its first RoleBinding, until the result is called.
func (s *site) holdBindings(t *testing.T, namespace string) (release func()) {
	s.Apply(t, fmt.Sprintf(`apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [rolebindings], operations: [CREATE]}]}
  validations: [{expression: "request.dryRun || request.namespace != '%[1]s'", message: held by the test}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, namespace))
	release = func() {
		s.MustRun(t, "kubectl", "delete", "--ignore-not-found", "validatingadmissionpolicy,validatingadmissionpolicybinding", namespace)
	}
	t.Cleanup(release)
	testbed.Eventually(t, "the policy to take effect", func() error {
		err := s.Client.Create(t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "probe-"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
		})
		if !strings.Contains(fmt.Sprint(err), "held by the test") {
			return fmt.Errorf("a create gave: %w", err)
		}
		return nil
	})
	return release
}

// failOver kills the leader in the middle of an install.
func (c *career) failOver(t *testing.T) {
	image := c.registry.host + "/addons:1"
	c.publish(t, image, busyboxBundle(t, bundletest.Bundle{Package: "lamp", Version: "1.0.0"}, "", func(csv *v1alpha1.ClusterServiceVersion, _ *corev1.PodSpec) {
		strategy := &csv.Spec.InstallStrategy.StrategySpec
		strategy.ClusterPermissions = strategy.Permissions
	}))
	c.namespace = c.stock(t, c.registry, image)
	release := c.holdBindings(t, c.namespace)
	c.subscribeToAddon(t, c.namespace, "lamp")
	c.awaitCSV(t, c.namespace, "lamp.v1.0.0", "Pending: waiting for InstallPlan")

	first, pods := c.leader(t).Pod(), c.managerPods(t)
	if pods[0].Name != first {
		slices.Reverse(pods)
	}
	// With no room for a new Pod, only the other replica can take over.
	c.Apply(t, "{apiVersion: v1, kind: ResourceQuota, metadata: {name: one}, spec: {hard: {pods: 1}}}", "-n", deploy.Namespace)
	makeRoom := func() {
		c.MustRun(t, "kubectl", "delete", "resourcequota", "one", "-n", deploy.Namespace, "--ignore-not-found")
	}
	t.Cleanup(makeRoom)
	c.MustRun(t, "kubectl", "wait", "resourcequota/one", "-n", deploy.Namespace, "--for=jsonpath={.status.used.pods}=3", "--timeout="+testbed.Patience.String())
	c.kill(t, &pods[0])
	release()

	testbed.Eventually(t, "the other replica's answer", func() error {
		if result := c.Run(t, "kubectl", "get", "packagemanifest", "lamp", "-n", c.namespace, "--request-timeout=3s"); result.Code != 0 {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	c.awaitCSV(t, c.namespace, "lamp.v1.0.0", "Succeeded")
	if now := c.leader(t).Pod(); now != pods[1].Name {
		t.Errorf("%s leads, want %s", now, pods[1].Name)
	}
	if plans := c.MustRun(t, "kubectl", "get", "installplans", "-n", c.namespace, "-o", "jsonpath={.items[*].status.phase}"); plans != "Complete" {
		t.Errorf("the plans are %q, want one that is complete", plans)
	}
	c.pods = c.podsIn(t, c.namespace)

	// The tag moves, which a catalog with no polling does not follow. Neither may a replica that starts afterwards.
	c.publish(t, image, bundletest.Folders(bundletest.Bundle{Package: "intruder", Version: "1.0.0"}))
	makeRoom()
	c.MustRun(t, "kubectl", "scale", "deployment", deploy.Name, "-n", deploy.Namespace, "--replicas=1") // which ends the ReplicaSet's pause
	mustSay(t, c.Run(t, "setup", "--replicas", "2"), 0)
	c.expectFromEach(t, "lamp")
}

// kill ends a Pod as the loss of its node would: it gets no word, and is not started again.
func (s *site) kill(t *testing.T, pod *corev1.Pod) {
	_, container, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	containerd(t, "tasks", "kill", "--signal", "SIGSTOP", container)
	check(t, s.Client.Delete(t.Context(), pod, client.GracePeriodSeconds(0))) // the kubelet then sends SIGKILL
}

// expectFromEach has the certificate made anew, and then asks each replica for the catalog.
func (c *career) expectFromEach(t *testing.T, pkg string) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: deploy.Namespace, Name: deploy.Name}}
	check(t, c.Client.Delete(t.Context(), secret))
	for _, pod := range c.managerPods(t) {
		testbed.Eventually(t, "the answer of "+pod.Name, func() error {
			got, err := c.askPod(t, &pod, "/apis/packages.operators.coreos.com/v1/namespaces/"+c.namespace+"/packagemanifests")
			if err == nil && (!strings.Contains(got, `"packageName":"`+pkg+`"`) || strings.Contains(got, "intruder")) {
				t.Fatalf("%s offers %.2000s", pod.Name, got)
			}
			return err
		})
	}
	c.awaitDiscovery(t, true)
}

// askPod calls one replica as the API server would: with its proxy's certificate, and trusting what the APIService says to.
func (s *site) askPod(t *testing.T, pod *corev1.Pod, path string) (string, error) {
	var api apiregistrationv1.APIService
	var secret corev1.Secret
	if err := errors.Join(
		s.Client.Get(t.Context(), client.ObjectKey{Name: "v1.packages.operators.coreos.com"}, &api),
		s.Client.Get(t.Context(), client.ObjectKey{Namespace: deploy.Namespace, Name: deploy.Name}, &secret),
	); err != nil {
		return "", err
	} else if !bytes.Equal(api.Spec.CABundle, secret.Data["ca.crt"]) {
		return "", errors.New("the APIService does not trust the new authority")
	}
	newest, _ := pem.Decode(api.Spec.CABundle)
	config := &rest.Config{Host: "https://" + net.JoinHostPort(pod.Status.PodIP, "10250"), TLSClientConfig: rest.TLSClientConfig{
		ServerName: deploy.Name + "." + deploy.Namespace + ".svc", CAData: pem.EncodeToMemory(newest),
		CertFile: filepath.Join(s.node, "proxy.crt"), KeyFile: filepath.Join(s.node, "proxy.key"),
	}}
	body, err := kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath(path).
		SetHeader("X-Remote-User", "admin").SetHeader("X-Remote-Group", "system:masters").DoRaw(t.Context())
	return string(body), err
}

func (c *career) setUpAgain(t *testing.T) {
	releases := func() string {
		return c.MustRun(t, "kubectl", "get", "secrets", "-n", "olm", "-l", "operon.dev/release-namespace="+c.namespace, "-o", "jsonpath={.items[*].metadata.uid}")
	}
	stored, before := releases(), c.Writes(t)
	mustSay(t, c.Run(t, "setup"), 0, "as 2 replicas", "Nothing had to change")
	writes := c.WritesSince(t, before)
	if maps.DeleteFunc(writes, func(key string, _ int) bool { return !strings.HasPrefix(key, "APPLY") }); len(writes) > 0 {
		t.Errorf("with nothing to change, setup wrote %v", writes)
	}

	label := func(release string) {
		c.MustRun(t, "kubectl", "label", "--overwrite", "deployment", deploy.Name, "-n", deploy.Namespace, "app.kubernetes.io/version="+release)
	}
	label("99.0.0")
	mustSay(t, c.Run(t, "setup"), 1, "Operon 99.0.0", "--allow-downgrade")
	mustSay(t, c.Run(t, "setup", "--allow-downgrade", "--dry-run"), 0, "update Deployment")
	label("0.0.1")

	// An upgrade to an image that cannot be pulled leaves the old manager at work.
	c.MustRun(t, "images", "push", c.registry.host)
	mustSay(t, c.Run(t, "setup", "--registry", c.registry.host), 1, "the node cannot pull "+c.registry.host+"/operon:", "--pull-secret")
	mustSay(t, c.Run(t, "kubectl", "get", "packagemanifests"), 0, "etcd-operator")

	check(t, c.Client.Create(t.Context(), c.registry.pullSecret(deploy.Namespace, "login")))
	t.Cleanup(func() { c.MustRun(t, "kubectl", "delete", "secret", "login", "-n", deploy.Namespace) })
	c.Apply(t, monitorCRD)
	t.Cleanup(func() { c.MustRun(t, "kubectl", "delete", "crd", "servicemonitors.monitoring.coreos.com") })
	c.MustRun(t, "kubectl", "wait", "crd/servicemonitors.monitoring.coreos.com", "--for=condition=Established")
	refusals := c.keepListing(t)
	mustSay(t, c.Run(t, "setup", "--pull-secret", "login"), 0, "from "+c.registry.host+"/operon:", "as 2 replicas", "create ServiceMonitor")
	if refused := refusals(); len(refused) > 0 {
		t.Errorf("during the upgrade, a replica refused requests: %v", refused)
	}
	mustSay(t, c.Run(t, "kubectl", "get", "packagemanifest", "etcd-operator", "-o", "yaml"), 0, c.registry.host+"/operon:")
	c.MustRun(t, "kubectl", "wait", "catalogsource/operon", "-n", "olm", "--for=jsonpath={.spec.secrets[0]}=operon-login-login")
	if c.mustRunOn(t, c.namespace, c.pods); stored == "" || releases() != stored {
		t.Errorf("the stored releases were %q, and are %q", stored, releases())
	}
}

// keepListing lists PackageManifests until the result is called, which returns the refusals of a replica that was stopping.
// Other failures depend on how soon a busy node changes its rules.
func (s *site) keepListing(t *testing.T) (stop func() []error) {
	server := kubernetes.NewForConfigOrDie(s.Config).RESTClient()
	ctx, cancel := context.WithCancel(t.Context())
	var refusals []error
	var lister sync.WaitGroup
	lister.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			err := server.Get().AbsPath("/apis/packages.operators.coreos.com/v1/packagemanifests").Timeout(time.Second).Do(ctx).Error()
			if strings.Contains(fmt.Sprint(err), "is stopping") {
				refusals = append(refusals, err)
			}
		}, 200*time.Millisecond)
	})
	return func() []error {
		cancel()
		lister.Wait()
		return refusals
	}
}

func (c *career) tearDown(t *testing.T) {
	mustSay(t, c.Run(t, "teardown", "--dry-run"), 0, "delete Deployment", "drop the manager's finalizer")
	mustSay(t, c.Run(t, "teardown"), 0, "The manager is removed", "delete ServiceMonitor", "operon-timeline stays")
	mustSay(t, c.Run(t, "teardown"), 0, "nothing changes")
	mustSay(t, c.Run(t, "status"), 0, "has no Operon manager")
	mustSay(t, c.Run(t, "uninstall", "lamp", "-n", c.namespace), 1, "run 'operon setup' first")
	c.awaitDiscovery(t, false)
	c.mustRunOn(t, c.namespace, c.pods)

	// The printed YAML finds everything again.
	manifests := c.MustRun(t, "setup", "--print")
	c.Apply(t, manifests, "--server-side", "--field-manager", "operon-setup")
	mustSay(t, c.Run(t, "setup"), 0)
	c.MustRun(t, "kubectl", "wait", "csv/lamp.v1.0.0", "-n", c.namespace, "--for=jsonpath={.metadata.finalizers[0]}")
	mustSay(t, c.Run(t, "kubectl", "get", "installedoperator", "lamp", "-n", c.namespace), 0, "InstallSucceeded")
	c.awaitHistory(t, "Revision InstallSucceeded lamp 1.0.0", "the recorder was not running")
	c.mustRunOn(t, c.namespace, c.pods)

	// Removed with no chance to clear up, it still leaves discovery whole.
	check(t, c.Client.Delete(t.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: deploy.Name}}))
	c.awaitDiscovery(t, false)
	mustSay(t, c.Run(t, "teardown"), 0, "drop the manager's finalizer")
	bindings := strings.Fields(c.MustRun(t, "kubectl", "get", "clusterrolebindings", "-l", "olm.owner.namespace="+c.namespace, "-o", "name"))
	if len(bindings) == 0 {
		t.Fatal("the operator has lost its ClusterRoleBinding")
	}
	unrelated := c.Namespace(t)
	c.MustRun(t, "kubectl", "delete", "namespace", unrelated, c.namespace, "--timeout="+testbed.Patience.String())
	c.awaitAbsent(t, bindings...)
}

func (s *site) leader(t *testing.T) election.Identity {
	t.Helper()
	holder, err := election.Holder(t.Context(), s.Client)
	check(t, err)
	return holder
}

// mustRunOn fails the test unless a namespace has the very containers that [site.podsIn] gave earlier.
func (s *site) mustRunOn(t *testing.T, namespace string, earlier []string) {
	t.Helper()
	if now := s.podsIn(t, namespace); len(now) == 0 || !slices.Equal(now, earlier) {
		t.Errorf("the Pods were %q, and are %q", earlier, now)
	}
}
