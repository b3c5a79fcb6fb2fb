package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/testbed"
)

func TestBootstrap(t *testing.T) {
	s := newSite(t)
	s.loadImage(t)
	r := s.startRegistry(t, sourcetest.Private)
	cni := filepath.Join(s.node, "cni", "10-pods.conflist")
	configuration, err := os.ReadFile(cni)
	check(t, err)
	onNodeNetwork := func(_ *v1alpha1.ClusterServiceVersion, pod *corev1.PodSpec) {
		pod.HostNetwork, pod.Tolerations = true, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	// Nothing but the manager can hold back "proxy", which needs no pod network. "network" waits for the test's word.
	s.publish(t, r.host+"/addons:1",
		busyboxBundle(t, bundletest.Bundle{Package: "network", Version: "1.0.0"},
			`until [ -e /cni/go ]; do sleep 0.2; done; rm /cni/go; echo "$CONFIGURATION" >/cni/new; mv /cni/new /cni/10-pods.conflist`,
			func(csv *v1alpha1.ClusterServiceVersion, pod *corev1.PodSpec) {
				onNodeNetwork(csv, pod)
				pod.Volumes = []corev1.Volume{{Name: "cni", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: filepath.Dir(cni)}}}}
				c := &pod.Containers[0]
				c.VolumeMounts, c.Env = []corev1.VolumeMount{{Name: "cni", MountPath: "/cni"}}, []corev1.EnvVar{{Name: "CONFIGURATION", Value: string(configuration)}}
				c.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "-e", "/cni/10-pods.conflist"}}}}
			}),
		busyboxBundle(t, bundletest.Bundle{Package: "proxy", Version: "1.0.0", Needs: []string{"network >=1.0.0"}}, "", onNodeNetwork),
		busyboxBundle(t, bundletest.Bundle{Package: "dns", Version: "1.0.0", Needs: []string{"proxy >=1.0.0"}}, "", nil))

	t.Cleanup(func() {
		if _, err := os.Stat(cni); errors.Is(err, fs.ErrNotExist) {
			writeFile(t, cni, configuration)
		}
		s.awaitNode(t, true)
	})
	check(t, os.Remove(cni))
	restoreServices := s.breakServices(t)
	s.awaitNode(t, false)
	s.tearDownAtEnd(t)

	mustSay(t, s.Run(t, "setup", "--timeout", "3s"), 1, "gave up waiting")
	mustSay(t, s.Run(t, "setup", "--bootstrap"), 0, "in bootstrap mode, with the API server at "+s.host)
	namespace := s.stock(t, r, r.host+"/addons:1")
	s.subscribeToAddon(t, namespace, "dns")
	s.awaitCSV(t, namespace, "proxy.v1.0.0", "Pending: waiting for network.v1.0.0, which it depends on")
	s.awaitCSV(t, namespace, "dns.v1.0.0", "Pending: waiting for ")
	s.awaitCSV(t, namespace, "network.v1.0.0", "Installing")
	if got := s.MustRun(t, "kubectl", "get", "deployments", "-n", namespace, "-o", "name"); got != "deployment.apps/network\n" {
		t.Errorf("before the network runs, there are:\n%s", got)
	}
	mustSay(t, s.Run(t, "kubectl", "get", "packagemanifests", "-n", namespace), 0, "network", "etcd-operator")
	s.awaitNode(t, false)

	writeFile(t, filepath.Join(filepath.Dir(cni), "go"), nil)
	s.awaitCSV(t, namespace, "dns.v1.0.0", "Succeeded")
	s.awaitNode(t, true)

	restoreServices()
	addons := s.podsIn(t, namespace)
	mustSay(t, s.Run(t, "setup", "--dry-run"), 0, "in bootstrap mode", "Nothing would change")
	mustSay(t, s.Run(t, "setup", "--bootstrap=false"), 0)
	s.awaitDiscovery(t, true)
	if pod := s.managerPods(t)[0]; pod.Spec.HostNetwork || pod.Status.PodIP == pod.Status.HostIP || len(pod.Spec.Containers[0].Env) != 1 {
		t.Errorf("after bootstrap mode the manager runs at %s with %v", pod.Status.PodIP, pod.Spec.Containers[0].Env)
	}
	mustSay(t, s.Run(t, "kubectl", "get", "namespace", deploy.Namespace, "--show-labels"), 0, "enforce=restricted")
	s.mustRunOn(t, namespace, addons)
}

// awaitNode waits until the node is ready or is not, and is tainted accordingly.
func (s *site) awaitNode(t *testing.T, ready bool) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("the node's readiness to be %t", ready), func() error {
		var nodes corev1.NodeList
		check(t, s.Client.List(context.WithoutCancel(t.Context()), &nodes)) // a clean-up waits too
		if taints := fmt.Sprint(nodes.Items[0].Spec.Taints); strings.Contains(taints, corev1.TaintNodeNotReady) == ready {
			return fmt.Errorf("its taints are %s", taints)
		}
		return nil
	})
}

// breakServices has the node drop what it sends to any Service's address, as if it had no kube-proxy. The test runs on the node.
func (s *site) breakServices(t *testing.T) (restore func()) {
	t.Helper()
	var service corev1.Service
	check(t, s.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &service))
	cidr := s.MustRun(t, "kubectl", "get", "servicecidr", "kubernetes", "-o", "jsonpath={.spec.cidrs[0]}")
	restore = firewall(t, "-t", "raw", "-d", cidr, "-j", "DROP") // that table comes before kube-proxy's
	if conn, err := (&net.Dialer{Timeout: 300 * time.Millisecond}).DialContext(t.Context(), "tcp", net.JoinHostPort(service.Spec.ClusterIP, "443")); err == nil {
		t.Fatal("a Service still answers", conn.Close())
	}
	return restore
}
