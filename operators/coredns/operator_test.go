package coredns_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/simulated"
	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
)

// The tests install the operator from the built-in catalog, so it has the permissions that it ships with. Its Pods are simulated.
var (
	shared     = testbed.Shared{Flags: []string{"--simulate-pods"}}
	server     *testbed.Up
	installing sync.Once
)

func TestMain(m *testing.M) {
	testbed.Kinds.Register(v1alpha1.AddToScheme)
	code := m.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func start(t *testing.T) {
	t.Helper()
	t.Parallel()
	up := shared.Get(t)
	installing.Do(func() {
		server = up
		server.MustRun(t, "install", "coredns-operator")
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An instance is a CoreDNS object as a test last read it.
type instance struct {
	t *testing.T
	v1alpha1.CoreDNS
}

func create(t *testing.T, namespace, name, spec string) *instance {
	t.Helper()
	server.Apply(t, fmt.Sprintf("{apiVersion: addons.operon.dev/v1alpha1, kind: CoreDNS, metadata: {name: %q}, spec: {%s}}", name, spec), "-n", namespace)
	return &instance{t, v1alpha1.CoreDNS{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}}
}

func (i *instance) kubectl(args ...string) string {
	i.t.Helper()
	return server.MustRun(i.t, append([]string{"kubectl", "-n", i.Namespace}, args...)...)
}

func (i *instance) patch(spec string, args ...any) {
	i.t.Helper()
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {`+spec+`}}`, args...))
	check(i.t, server.Client.Patch(i.t.Context(), &i.CoreDNS, patch))
}

// await waits until a condition gives a reason for the present spec, with a message that has the phrase.
func (i *instance) await(conditionType, reason, phrase string) {
	i.t.Helper()
	testbed.Eventually(i.t, fmt.Sprintf("%s to give %s and say %q", conditionType, reason, phrase), func() error {
		var now v1alpha1.CoreDNS
		i.get(i.Name, &now)
		i.CoreDNS = now
		c := meta.FindStatusCondition(i.Status.Conditions, conditionType)
		if c == nil || c.ObservedGeneration != i.Generation || c.Reason != reason || !strings.Contains(c.Message, phrase) {
			return fmt.Errorf("generation %d has %+v", i.Generation, i.Status)
		}
		return nil
	})
}

func (i *instance) awaitReady() {
	i.t.Helper()
	i.await("Ready", "Reconciled", "")
}

func (i *instance) get(name string, object client.Object) {
	i.t.Helper()
	testbed.Eventually(i.t, name, func() error {
		return server.Client.Get(i.t.Context(), client.ObjectKey{Namespace: i.Namespace, Name: name}, object)
	})
}

func (i *instance) service(name string) (service corev1.Service) {
	i.t.Helper()
	i.get(name, &service)
	return service
}

func (i *instance) deployment() (deployment appsv1.Deployment) {
	i.t.Helper()
	i.get("coredns-"+i.Name, &deployment)
	return deployment
}

// corefile returns the ConfigMap of the Deployment's present template.
func (i *instance) corefile() (name, text string) {
	i.t.Helper()
	var config corev1.ConfigMap
	i.get(i.deployment().Spec.Template.Spec.Volumes[0].ConfigMap.Name, &config)
	if config.Immutable == nil || !*config.Immutable {
		i.t.Errorf("ConfigMap %s can be changed", config.Name)
	}
	return config.Name, config.Data["Corefile"]
}

func (i *instance) awaitGone(name string, object client.Object) {
	i.t.Helper()
	testbed.Eventually(i.t, name+" to go", func() error {
		if err := server.Client.Get(i.t.Context(), client.ObjectKey{Namespace: i.Namespace, Name: name}, object); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("it is there"))
		}
		return nil
	})
}

// roles returns the cluster's roles that the instance's servers are bound to.
func (i *instance) roles() (roles []string) {
	i.t.Helper()
	var bindings rbacv1.ClusterRoleBindingList
	check(i.t, server.Client.List(i.t.Context(), &bindings))
	for _, binding := range bindings.Items {
		if slices.Contains(binding.Subjects, rbacv1.Subject{Kind: "ServiceAccount", Namespace: i.Namespace, Name: "coredns-" + i.Name}) {
			roles = append(roles, binding.RoleRef.Name)
		}
	}
	return roles
}

// decide waits for a Pod that has no fate, and gives it one.
func (i *instance) decide(fate simulated.Fate, message string) {
	i.t.Helper()
	testbed.Eventually(i.t, "a new Pod", func() error {
		var pods corev1.PodList
		check(i.t, server.Client.List(i.t.Context(), &pods, client.InNamespace(i.Namespace)))
		for _, pod := range pods.Items {
			if decided, _ := simulated.FateOf(&pod); decided == "" {
				pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
					Type: simulated.FateCondition, Status: corev1.ConditionTrue, Reason: string(fate), Message: message,
				})
				return server.Client.Status().Update(i.t.Context(), &pod)
			}
		}
		return errors.New("there is none")
	})
}

// quickly is a patch that spares a test the time for which a new server must have run.
const quickly = `replicas: 1, patches: [{target: {kind: Deployment}, patch: '[{"op": "remove", "path": "/spec/minReadySeconds"}]'}]`

// A cluster has one DNS, so this is one story.
func TestClusterDNS(t *testing.T) {
	start(t)
	text, err := os.ReadFile("testdata/kubeadm.yaml")
	check(t, err)
	install := strings.ReplaceAll(string(text), "ADDRESS", "10.96.0.53")
	server.Apply(t, install)
	server.Apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: kubelet-config, namespace: kube-system}, data: {kubelet: "clusterDNS: [10.96.0.53]"}}`)

	t.Log("A takeover that would drop the Corefile's changes is refused. One whose servers do not start leaves kubeadm's alone.")
	dns := create(t, "kube-system", "main", "clusterDNS: true, upstreams: [192.0.2.1]")
	dns.await("Stalled", "TakeoverRefused", "would drop")
	original := dns.service("kube-dns")
	dns.patch(`"upstreams": null, "patches": [{"target": {"kind": "Deployment"}, "patch": %q}]`, `[{"op": "add", "path": "/spec/paused", "value": true}]`)
	dns.await("Ready", "TakingOver", "until the new servers are ready")
	if got := dns.service("kube-dns"); got.ResourceVersion != original.ResourceVersion {
		t.Errorf("kubeadm's Service has become %+v", got)
	}

	t.Log("The Service is adopted where it stands, and the Corefile is kept.")
	dns.patch(`"patches": [{"target": {"kind": "Deployment"}, "patch": %q}]`, `[{"op": "remove", "path": "/spec/minReadySeconds"}]`)
	dns.await(v1alpha1.TakenOver, "Complete", "")
	dns.awaitReady()
	dns.await(v1alpha1.KubeletsMatch, "Match", "kubelet-config")
	if got := dns.service("kube-dns"); got.UID != original.UID || got.Spec.Selector["k8s-app"] != "" || dns.Spec.ClusterIP != "10.96.0.53" {
		t.Errorf("the Service is %+v, and spec.clusterIP %q", got, dns.Spec.ClusterIP)
	}
	theirs := dns.kubectl("get", "configmap/coredns", "-o", "jsonpath={.data.Corefile}")
	if _, ours := dns.corefile(); ours != theirs || dns.Status.Corefile.WrittenFor != "1.11.3" {
		t.Errorf("the Corefile is %q, with %+v", ours, dns.Status.Corefile)
	}
	if replicas := dns.kubectl("get", "deployment/coredns", "-o", "jsonpath={.spec.replicas}"); replicas != "0" {
		t.Errorf("kubeadm's Deployment has %s replicas", replicas)
	}

	t.Log("kubeadm upgrade overwrites the Service, which is adopted again.")
	original.ResourceVersion, original.ManagedFields = "", nil
	check(t, server.Client.Update(t.Context(), &original))
	dns.kubectl("wait", "service/kube-dns", "--for=jsonpath={.metadata.ownerReferences[0].name}=main", "--timeout="+testbed.Patience.String())

	t.Log("There is no second one, and an instance beside it has roles of its own.")
	second := create(t, "kube-system", "a-second", "clusterDNS: true, "+quickly)
	second.await("Stalled", "ClusterDNSTaken", "CoreDNS main")
	second.patch(`"clusterDNS": false, "corefile": ". {\n kubernetes cluster.local {\n pods verified\n }\n}"`)
	second.awaitReady()
	if got, want := fmt.Sprint(dns.roles(), second.roles()), "[coredns:kube-system:main:services] [coredns:kube-system:a-second:pods coredns:kube-system:a-second:services]"; got != want {
		t.Errorf("the roles are %s, want %s", got, want)
	}

	t.Log("An address that cannot be had costs no Service. Another recreates it.")
	for address, reason := range map[string]string{"192.0.2.1": "InvalidAddress", "fd00::a": "InvalidAddress", second.Status.ClusterIP: "AddressInUse"} {
		dns.patch(`"clusterIP": %q`, address)
		dns.await("Stalled", reason, address)
	}
	if dns.service("kube-dns").UID != original.UID {
		t.Error("the Service was recreated for an address that was refused")
	}
	dns.patch(`"clusterIP": null`)
	dns.awaitReady()
	dns.await(v1alpha1.KubeletsMatch, "Mismatch", "sends Pods to 10.96.0.53, and the Service is at 10.96.0.10")

	t.Log("A Corefile that serves no cluster needs the override.")
	dns.patch(`"corefile": ".:5353 {\n whoami\n}"`)
	dns.await("Stalled", "IncompleteCorefile", "port 53")
	dns.patch(`"allowIncompleteCorefile": true`)
	dns.awaitReady()
	if port := dns.deployment().Spec.Template.Spec.Containers[0].Ports[0]; port.ContainerPort != 5353 || len(dns.roles()) > 0 {
		t.Errorf("the servers have %+v and %s", port, dns.roles())
	}

	t.Log("The Service changes its name with clusterDNS, even at one address.")
	dns.patch(`"clusterIP": "10.96.0.54"`)
	dns.awaitReady()
	dns.patch(`"clusterDNS": false`)
	dns.awaitReady()
	dns.awaitGone("kube-dns", &corev1.Service{})
	if got := dns.service("coredns-main").Spec.ClusterIP; got != "10.96.0.54" || meta.FindStatusCondition(dns.Status.Conditions, v1alpha1.KubeletsMatch) != nil {
		t.Errorf("the Service is at %s, with %+v", got, dns.Status)
	}

	second.kubectl("delete", "coredns", second.Name)
	if roles := second.roles(); len(roles) > 0 {
		t.Errorf("a deleted instance has left %s", roles)
	}
}

func TestATenantBorrowsNoRights(t *testing.T) {
	start(t)
	dns := create(t, server.Namespace(t), "123", quickly)
	dns.awaitReady()
	name, text := dns.corefile()
	if !strings.Contains(text, "forward . 10.96.0.") || strings.Contains(text, "kubernetes") || *dns.deployment().Spec.Template.Spec.AutomountServiceAccountToken {
		t.Errorf("it has a token, or does not relay:\n%s", text)
	}
	patch := func(kind, operation string) string {
		return fmt.Sprintf(`"patches": [{"target": {"kind": %q}, "patch": %q}]`, kind, "["+operation+"]")
	}
	for _, c := range []struct{ spec, reason, phrase string }{
		{`"clusterDNS": true`, "NotAllowed", "only an object in kube-system"},
		{`"clusterIP": "10.96.0.10"`, "NotAllowed", "is for the cluster's DNS"},
		{patch("Service", `{"op": "add", "path": "/spec/clusterIP", "value": "10.96.0.10"}`), "NotAllowed", "is for the cluster's DNS"},
		{`"clusterIP": "10.96.0.1"`, "AddressInUse", "another Service"},
		{`"corefile": ". {\n kubernetes\n}"`, "NotAllowed", "cluster=" + dns.Namespace},
		{`"corefile": ". {\n import /etc/passwd\n}"`, "InvalidCorefile", "line 2: only a snippet"},
		{patch("ConfigMap", `{"op": "add", "path": "/data/Corefile", "value": "{"}`), "InvalidCorefile", "use spec.corefile"},
		{patch("Deployment", `{"op": "add", "path": "/spec/template/spec/hostPID", "value": true}`), "NotAllowed", "host"},
	} {
		dns.patch(`"clusterDNS": null, "clusterIP": null, "corefile": null, "patches": null`+", %s", c.spec)
		dns.await("Stalled", c.reason, c.phrase)
	}
	if now, _ := dns.corefile(); now != name || dns.deployment().Spec.Template.Spec.HostPID || len(dns.roles()) > 0 {
		t.Errorf("refused specs have made ConfigMap %s, the roles %s and %+v", now, dns.roles(), dns.deployment().Spec)
	}

	t.Log("What serves is repaired even while the spec is refused.")
	dns.kubectl("delete", "service/coredns-123")
	dns.service("coredns-123")
}

func TestACorefileThatDoesNotStartReplacesNothing(t *testing.T) {
	start(t)
	namespace := server.Namespace(t)
	server.MustRun(t, "kubectl", "annotate", "namespace", namespace, simulated.HoldAnnotation+"=true")
	dns := create(t, namespace, "dns", quickly+`, corefile: ". {\n cache 1\n}"`)
	dns.decide(simulated.Ready, "")
	dns.awaitReady()
	good, _ := dns.corefile()

	dns.patch(`"corefile": ". {\n cache -1\n}"`)
	dns.decide(simulated.Failed, "starting\nplugin/cache: no such TTL\nmaxprocs: Leaving GOMAXPROCS=2\n")
	dns.await("Stalled", "ServerFailed", "does not start: plugin/cache: no such TTL; the earlier servers are kept")
	bad, _ := dns.corefile()
	dns.get(good, &corev1.ConfigMap{})
	if status := dns.deployment().Status; status.AvailableReplicas != 1 {
		t.Errorf("the Deployment has %+v", status)
	}

	server.MustRun(t, "rollback", "coredns/dns", "-n", namespace)
	dns.awaitReady()
	dns.awaitGone(bad, &corev1.ConfigMap{})
	if now, _ := dns.corefile(); now != good {
		t.Errorf("the rollback went to %s, and not %s", now, good)
	}
}

func TestAnUpgradeKeepsMigratesOrRefusesACorefile(t *testing.T) {
	start(t)
	const kept = "# Ours.\r\n. {\r\n\tforward . {$UPSTREAM} # {{ .Release.Name }}\r\n}"
	dns := create(t, server.Namespace(t), "dns", fmt.Sprintf("%s, version: 1.13.2, corefile: %q", quickly, kept))
	dns.awaitReady()
	dns.patch(`"version": null`)
	dns.awaitReady()
	image := dns.deployment().Spec.Template.Spec.Containers[0].Image
	if _, text := dns.corefile(); text != kept || !strings.HasSuffix(image, ":v1.14.7") || dns.Status.Corefile.WrittenFor != "1.13.2" {
		t.Errorf("%s runs %q, with %+v", image, text, dns.Status.Corefile)
	}

	dns.patch(`"corefile": ". {\n proxy . 192.0.2.1\n}"`)
	dns.await("Stalled", "InvalidCorefile", `no plugin "proxy" in CoreDNS 1.14.7`)
	dns.patch(`"corefileVersion": "1.0.0"`)
	dns.await("Stalled", "MigrationRefused", "from 1.0.0 to 1.14.7")
	dns.patch(`"corefileVersion": "1.3.1"`)
	dns.awaitReady()
	if _, text := dns.corefile(); !strings.Contains(text, "forward . 192.0.2.1") || !dns.Status.Corefile.Migrated {
		t.Errorf("it runs %q, with %+v", text, dns.Status.Corefile)
	}

	dns.patch(`"version": "1.13.2", "corefileVersion": null, "corefile": ". {\n shed\n}"`)
	dns.await("Stalled", "InvalidCorefile", `no plugin "shed" in CoreDNS 1.13.2`)
	if dns.Status.Version != "1.14.7" {
		t.Errorf("a refused downgrade has left version %s", dns.Status.Version)
	}
	dns.patch(`"extraPlugins": ["shed"]`)
	dns.awaitReady()
}

func TestAServiceMonitorComesWithItsAPI(t *testing.T) {
	start(t)
	dns := create(t, server.Namespace(t), "dns", quickly)
	dns.awaitReady()
	server.Apply(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: servicemonitors.monitoring.coreos.com},
  spec: {group: monitoring.coreos.com, scope: Namespaced, names: {kind: ServiceMonitor, plural: servicemonitors},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	testbed.Eventually(t, "the ServiceMonitor", func() error {
		if result := server.Run(t, "kubectl", "get", "-n", dns.Namespace, "servicemonitor/coredns-dns", "-o", "jsonpath={.spec.endpoints[0].port}"); result.Stdout != "metrics" {
			return errors.New(result.String())
		}
		return nil
	})
}
