package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/testbed"
)

// busyboxBundle returns a bundle whose Pod runs a script and then idles, after edit has had its way with the bundle.
func busyboxBundle(t *testing.T, b bundletest.Bundle, script string, edit func(*v1alpha1.ClusterServiceVersion, *corev1.PodSpec)) fstest.MapFS {
	t.Helper()
	files := bundletest.Folders(b)
	manifest := files[b.Package+"/"+b.Version+"/manifests/csv.yaml"]
	var csv v1alpha1.ClusterServiceVersion
	check(t, json.Unmarshal(manifest.Data, &csv))
	pod := &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec
	pod.Containers[0].Image, pod.TerminationGracePeriodSeconds = "localhost/busybox:test", new(int64(1))
	pod.Containers[0].Command = []string{"sh", "-ec", script + "\ntrap exit TERM; sleep inf & wait"}
	if edit != nil {
		edit(&csv, pod)
	}
	var err error
	manifest.Data, err = json.Marshal(csv)
	check(t, err)
	return files
}

// publish pushes bundles as a catalog image.
func (s *site) publish(t *testing.T, image string, bundles ...fstest.MapFS) {
	t.Helper()
	dir := t.TempDir()
	for _, files := range bundles {
		check(t, os.CopyFS(dir, files))
	}
	s.MustRun(t, "catalog", "push", dir, image)
}

// stock returns a namespace with a catalog "addons" of an image in a registry, and an OperatorGroup of its own.
// The namespace goes at the test's end.
func (s *site) stock(t *testing.T, r *registry, image string) string {
	t.Helper()
	namespace := s.Namespace(t)
	t.Cleanup(func() {
		s.MustRun(t, "kubectl", "delete", "namespace", namespace, "--wait=false", "--ignore-not-found")
	})
	login := r.pullSecret(namespace, "addons")
	login.Data["ca.crt"] = r.authority
	check(t, s.Client.Create(t.Context(), login))
	s.Apply(t, fmt.Sprintf(`apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: own}
spec: {targetNamespaces: [%s]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: addons}
spec: {sourceType: grpc, image: %q, secrets: [addons]}
`, namespace, image), "-n", namespace)
	return namespace
}

func (s *site) subscribeToAddon(t *testing.T, namespace, pkg string) {
	t.Helper()
	s.Apply(t, fmt.Sprintf(`apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: %[1]s}
spec: {name: %[1]s, source: addons, sourceNamespace: %[2]s}
`, pkg, namespace), "-n", namespace)
}

// awaitCSV waits until a phase and a message, with a colon between, begin with want.
func (s *site) awaitCSV(t *testing.T, namespace, name, want string) {
	t.Helper()
	testbed.Eventually(t, name+" to be "+want, func() error {
		var csv v1alpha1.ClusterServiceVersion
		err := s.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &csv)
		if state := fmt.Sprintf("%s: %s", csv.Status.Phase, csv.Status.Message); err == nil && !strings.HasPrefix(state, want) {
			return fmt.Errorf("it is %s", state)
		}
		return err
	})
}

// podsIn describes the Pods of a namespace that are not ending, in a way that shows a restart.
func (s *site) podsIn(t *testing.T, namespace string) (described []string) {
	t.Helper()
	for _, pod := range s.livePods(t, namespace) {
		for _, c := range pod.Status.ContainerStatuses {
			described = append(described, fmt.Sprintf("%s %s ready=%t", pod.Name, c.ContainerID, c.Ready))
		}
	}
	return described
}

// managerPods leaves out those of the recorder and the console.
func (s *site) managerPods(t *testing.T) []corev1.Pod {
	t.Helper()
	return slices.DeleteFunc(s.livePods(t, deploy.Namespace), func(pod corev1.Pod) bool { return !strings.HasPrefix(pod.Name, deploy.Name) })
}

func (s *site) livePods(t *testing.T, namespace string) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	check(t, s.Client.List(t.Context(), &pods, client.InNamespace(namespace)))
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// awaitDiscovery waits until every API answers, and those of the package server are among them or are not.
func (s *site) awaitDiscovery(t *testing.T, offered bool) {
	t.Helper()
	testbed.Eventually(t, "whole discovery", func() error {
		lists, err := discovery.NewDiscoveryClientForConfigOrDie(s.Config).ServerPreferredResources()
		for _, resource := range []string{"packagemanifests", "installedoperators"} {
			if err == nil && strings.Contains(fmt.Sprint(lists), resource) != offered {
				err = fmt.Errorf("that it shows %s is not %t", resource, offered)
			}
		}
		return err
	})
}

func (s *site) awaitAbsent(t *testing.T, kubectlArgs ...string) {
	t.Helper()
	s.MustRun(t, append([]string{"kubectl", "wait", "--for=delete", "--timeout=" + testbed.Patience.String()}, kubectlArgs...)...)
}

// mustSay fails the test unless a command has ended with a status, and has printed every phrase.
func mustSay(t *testing.T, result testbed.Result, code int, phrases ...string) {
	t.Helper()
	if result.Code != code || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(result.Stdout+result.Stderr, phrase) }) {
		t.Fatalf("want status %d and %q: %s", code, phrases, result)
	}
}
