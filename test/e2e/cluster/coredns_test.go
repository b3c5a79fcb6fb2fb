package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/testbed"
)

// A dnsStory is the cluster's DNS, and a namespace from which Pods use it.
type dnsStory struct {
	*site
	namespace string
	// address is the kubelet's clusterDNS, and apiServer the address of the Service that is looked up.
	address, apiServer string
}

const apiServerName = "kubernetes.default.svc.cluster.local"

func TestCoreDNS(t *testing.T) {
	s := newSite(t)
	program := buildProgram(t, "../coredns")
	d := dnsStory{site: s, namespace: s.Namespace(t)}
	t.Cleanup(func() { s.MustRun(t, "kubectl", "delete", "namespace", d.namespace, "--wait=false") })
	d.startPod(t, "client", "sleep inf")
	d.apiServer = s.MustRun(t, "kubectl", "get", "service/kubernetes", "-n", "default", "-o", "jsonpath={.spec.clusterIP}")
	d.address = strings.TrimSpace(d.inClient(t, "awk '/^nameserver/ {print $2}' /etc/resolv.conf").Stdout)

	// What the node's own CoreDNS says is lost, so the cluster has no DNS but that of Pods.
	t.Cleanup(func() { d.awaitAnswer(t, apiServerName, d.apiServer) })
	firewall(t, "-s", d.address, "-j", "DROP")
	if result := d.inClient(t, "nslookup -type=a -timeout=1 "+apiServerName); result.Code == 0 {
		t.Fatalf("the cluster has a DNS: %s", result)
	}
	s.withManager(t)
	s.install(t, "coredns-operator", "corednses.addons.operon.dev")
	loadCoreDNS(t, program, "1.14.7", "1.11.3")

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install with no DNS", d.create},
		{"change, refuse and roll back", d.change},
		{"relay for a tenant", d.relay},
		{"take over from kubeadm", d.takeOver},
	} {
		if !t.Run(step.name, step.run) {
			t.Fatal(s.MustRun(t, "kubectl", "get", "coredns", "-A", "-o", "yaml"))
		}
	}
	s.checkLogs(t, "operators")
}

// loadCoreDNS gives the node one program under the official names of some versions.
func loadCoreDNS(t *testing.T, await func() ([]byte, error), versions ...string) {
	t.Helper()
	program, err := await()
	check(t, err)
	built, err := image.New(image.Content{
		Platform: image.Platform{Architecture: runtime.GOARCH}, Entrypoint: []string{"/coredns"},
		Files: []image.File{{Path: "/coredns", Data: program, Executable: true}},
	})
	check(t, err)
	for _, version := range versions {
		name, err := image.ParseName("registry.k8s.io/coredns/coredns:v" + version)
		check(t, err)
		archive := filepath.Join(t.TempDir(), "coredns.tar")
		check(t, built.Save(t.Context(), name, archive))
		containerd(t, "images", "import", archive)
	}
}

func (d dnsStory) create(t *testing.T) {
	d.MustRun(t, "kubectl", "apply", "-f", "../../../operators/coredns/config/samples/coredns.yaml")
	d.await(t, "Reconciled")
	d.awaitAnswer(t, apiServerName, d.apiServer)
	mustSay(t, d.system(t, "get", "coredns/cluster-dns"), 0, "1.14.7", d.address, "Match")
}

func (d dnsStory) change(t *testing.T) {
	lookups := d.keepLookingUp(t, "during-changes", apiServerName, d.apiServer)
	const ours = ". {\n kubernetes cluster.local\n ready\n hosts {\n  192.0.2.1 added.test\n  fallthrough\n }\n %s\n}\n"
	d.setCorefile(t, fmt.Sprintf(ours, ""))
	d.await(t, "Reconciled")
	d.awaitAnswer(t, "added.test", "192.0.2.1")

	d.setCorefile(t, fmt.Sprintf(ours, "cachee"))
	d.await(t, "InvalidCorefile", `line 8: there is no plugin "cachee"`)
	d.setCorefile(t, fmt.Sprintf(ours, "cache -1"))
	d.await(t, "ServerFailed", "plugin/cache", "the earlier servers are kept")
	d.MustRun(t, "rollback", "coredns/cluster-dns", "-n", "kube-system")
	d.await(t, "Reconciled")
	d.awaitAnswer(t, "added.test", "192.0.2.1")

	// That rollback only dropped a Pod. This one replaces servers that work, and whose Corefile has no lameduck.
	d.MustRun(t, "rollback", "coredns/cluster-dns", "-n", "kube-system", "--to", "1")
	d.await(t, "Reconciled")
	d.awaitServers(t, 2)
	mustSay(t, d.inClient(t, "nslookup -type=a added.test"), 1, "NXDOMAIN")
	lookups()
}

func (d dnsStory) relay(t *testing.T) {
	tenant := d.Namespace(t)
	t.Cleanup(func() { d.MustRun(t, "kubectl", "delete", "namespace", tenant, "--wait=false") })
	d.restrictPods(t, tenant)
	d.Apply(t, fmt.Sprintf(`{apiVersion: addons.operon.dev/v1alpha1, kind: CoreDNS, metadata: {name: own}, spec: {replicas: 1,
  clusters: [{domain: east.test, remoteDomain: cluster.local, servers: [%q]}], stubZones: [{zone: corp.test, servers: [%q]}]}}`, d.address, d.host), "-n", tenant)
	server := "coredns-own." + tenant + ".svc.cluster.local"
	d.MustRun(t, "kubectl", "wait", "-n", tenant, "coredns/own", "--for=condition=Ready", "--timeout="+testbed.Patience.String())
	d.awaitAnswer(t, apiServerName+" "+server, d.apiServer)
	d.awaitAnswer(t, "kubernetes.default.svc.east.test "+server, "kubernetes.default.svc.east.test\nAddress: "+d.apiServer)
}

func (d dnsStory) takeOver(t *testing.T) {
	d.MustRun(t, "kubectl", "delete", "-n", "kube-system", "coredns/cluster-dns")
	d.awaitAbsent(t, "-n", "kube-system", "service/kube-dns", "deployment/coredns-cluster-dns")
	text, err := os.ReadFile("../../../operators/coredns/testdata/kubeadm.yaml")
	check(t, err)
	manifest := filepath.Join(t.TempDir(), "kubeadm.yaml")
	writeFile(t, manifest, []byte(strings.ReplaceAll(string(text), "ADDRESS", d.address)))
	t.Cleanup(func() { d.MustRun(t, "kubectl", "delete", "--ignore-not-found", "-f", manifest) })
	t.Cleanup(func() { d.system(t, "delete", "coredns/cluster-dns") })
	d.MustRun(t, "kubectl", "apply", "-f", manifest)
	d.awaitServers(t, 1)
	d.awaitAnswer(t, "printer.corp.test", "192.0.2.7")

	lookups := d.keepLookingUp(t, "during-takeover", "printer.corp.test", "192.0.2.7")
	d.MustRun(t, "kubectl", "apply", "-f", "../../../operators/coredns/config/samples/coredns.yaml")
	d.await(t, "Reconciled")
	d.awaitServers(t, 1)
	mustSay(t, d.system(t, "get", "pods", "-l", "k8s-app=kube-dns"), 0, "coredns-cluster-dns-")
	lookups()
}

func (d dnsStory) system(t *testing.T, args ...string) testbed.Result {
	t.Helper()
	return d.Run(t, append([]string{"kubectl", "-n", "kube-system"}, args...)...)
}

func (d dnsStory) setCorefile(t *testing.T, text string) {
	t.Helper()
	quoted, err := json.Marshal(text)
	check(t, err)
	mustSay(t, d.system(t, "patch", "coredns/cluster-dns", "--type=merge", "-p", fmt.Sprintf(`{"spec": {"corefile": %s}}`, quoted)), 0)
}

// await waits until the cluster's DNS gives a reason for its present spec, with a message that has every phrase.
func (d dnsStory) await(t *testing.T, reason string, phrases ...string) {
	t.Helper()
	var result testbed.Result
	testbed.Eventually(t, "the reason "+reason, func() error {
		const ready = `.status.conditions[?(@.type=="Ready")]`
		result = d.system(t, "get", "coredns/cluster-dns", "-o",
			"jsonpath={.metadata.generation} {"+ready+".observedGeneration} {"+ready+".reason} {"+ready+".message}")
		if words := strings.Fields(result.Stdout); len(words) < 3 || words[0] != words[1] || words[2] != reason {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	mustSay(t, result, 0, phrases...)
}

// awaitServers waits until the cluster's DNS has so many Pods, counting those that are stopping.
func (d dnsStory) awaitServers(t *testing.T, want int) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint(want, " servers"), func() error {
		if pods := d.system(t, "get", "pods", "-l", "k8s-app=kube-dns", "-o", "name").Stdout; strings.Count(pods, "\n") != want {
			return fmt.Errorf("there are:\n%s", pods)
		}
		return nil
	})
}

func (d dnsStory) startPod(t *testing.T, name, script string) {
	t.Helper()
	d.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 0, restartPolicy: Never,
  containers: [{name: shell, image: "localhost/busybox:test", command: [sh, -c, %q]}]}}`, name, script), "-n", d.namespace)
	d.awaitPodPhase(t, d.namespace, name, corev1.PodRunning)
}

func (d dnsStory) inClient(t *testing.T, script string) testbed.Result {
	t.Helper()
	return d.Run(t, "kubectl", "exec", "-n", d.namespace, "client", "--", "sh", "-c", script)
}

// awaitAnswer waits until a Pod's query, which is a name and perhaps a server, gets an answer.
func (d dnsStory) awaitAnswer(t *testing.T, query, want string) {
	t.Helper()
	testbed.Eventually(t, query+" to be "+want, func() error {
		if result := d.inClient(t, "nslookup -type=a -timeout=1 "+query); !strings.Contains(result.Stdout, want+"\n") {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
}

// keepLookingUp has a Pod look up a name again and again, with no retry. The result ends that, and fails the test if any look-up did.
func (d dnsStory) keepLookingUp(t *testing.T, pod, name, want string) (stop func()) {
	t.Helper()
	d.startPod(t, pod, fmt.Sprintf(`while sleep 0.03; do said=$(nslookup -type=a -retry=1 -timeout=5 %s 2>&1); `+
		`if echo "$said" | grep -qx 'Address: %s'; then echo answered; else echo FAILED $(date +%%T) $said; fi; done`, name, want))
	logs := func() string { return d.MustRun(t, "kubectl", "logs", "-n", d.namespace, pod) }
	awaitMore := func() {
		before := len(logs())
		testbed.Eventually(t, "another look-up", func() error {
			if len(logs()) == before {
				return fmt.Errorf("there is none after %d bytes", before)
			}
			return nil
		})
	}
	awaitMore()
	return func() {
		t.Helper()
		awaitMore() // One that is under way may yet fail.
		log := logs()
		d.MustRun(t, "kubectl", "delete", "pod", "-n", d.namespace, pod)
		if failures := strings.ReplaceAll(log, "answered\n", ""); failures != "" {
			t.Errorf("look-ups failed:\n%s", failures)
		}
		t.Logf("%d of %d look-ups were answered", strings.Count(log, "answered\n"), strings.Count(log, "\n"))
	}
}
