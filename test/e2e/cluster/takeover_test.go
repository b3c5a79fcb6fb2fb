package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/operator-framework/api/crds"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/takeover/olmtest"
	"github.com/operon-dev/operon/internal/testbed"
)

// OLM has a namespace of its own here, as it has when Helm installs it.
func TestSetupTakesOverFromOLM(t *testing.T) {
	s := newSite(t)
	kubectl := func(args ...string) string { return s.MustRun(t, append([]string{"kubectl"}, args...)...) }
	patiently := "--timeout=" + testbed.Patience.String()
	for _, crd := range []*apiextensionsv1.CustomResourceDefinition{
		crds.CatalogSource(), crds.ClusterServiceVersion(), crds.InstallPlan(), crds.OperatorCondition(), crds.OperatorGroup(), crds.Subscription(),
	} {
		check(t, client.IgnoreAlreadyExists(s.Client.Create(t.Context(), crd)))
		testbed.Eventually(t, crd.Name+" are served", func() error {
			_, err := s.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, crd.Spec.Versions[0].Name)
			return err
		})
	}
	own, home := s.Namespace(t), s.Namespace(t)
	t.Cleanup(func() {
		kubectl("delete", "clusterrolebinding/olm-operator-binding-olm", "clusterrole/system:controller:operator-lifecycle-manager",
			"clusterrole/aggregate-olm-edit", "crd/"+bundletest.CRDName("Oven"), "--ignore-not-found")
		kubectl("delete", "configmap/operon-takeover", "-n", "olm", "--ignore-not-found")
		kubectl("delete", "namespace", own, home, "--wait=false")
	})
	o := olmtest.On(t, s.Client, own, s.startRegistry(t, sourcetest.Public).pushBusybox(t, "idle:1"))
	o.Start()
	oven := o.Install(o.Group(home, home), o.Release(bundletest.Bundle{Package: "oven", Version: "1.0.0", Owns: []string{"Oven"}}, olmtest.Validates), nil)
	o.Run(oven, nil)
	waiting := o.AwaitApproval(o.Subscribe(home, v1alpha1.SubscriptionSpec{Package: "oven", CatalogSource: "gone", CatalogSourceNamespace: own}, oven, "oven.v2.0.0"))
	kubectl("rollout", "status", "deployment/oven", "-n", home, patiently)
	pods := func() string { return kubectl("get", "pods", "-n", home, "-o", "jsonpath={.items[*].metadata.uid}") }
	before := pods()
	holds := func(text string, phrases ...string) {
		t.Helper()
		for _, phrase := range phrases {
			if !strings.Contains(text, phrase) {
				t.Errorf("%q is not in:\n%s", phrase, text)
			}
		}
	}

	stop := "kubectl scale deployment olm-operator -n " + own + " --replicas=0"
	refused := s.Run(t, "setup")
	holds(refused.Stderr, "OLM is running", stop)
	holds(s.MustRun(t, "setup", "--dry-run"), stop, home+"/oven.v1.0.0, with Subscription oven", "ClusterRole aggregate-olm-edit",
		"oven.v1.0.0 > oven.v2.0.0: once InstallPlan "+waiting.Name+" is approved", "it names "+own+"/gone")
	if made := kubectl("get", "clusterrole/operon-manager", "--ignore-not-found"); refused.Code != 1 || made != "" {
		t.Fatalf("it has made %q, and %v", made, refused)
	}

	kubectl("scale", "deployment", "--all", "-n", own, "--replicas=0")
	kubectl("wait", "--for=delete", "pods", "--all", "-n", own, patiently)
	s.withManager(t, "--replicas", "2")
	// The manager's last act for an operator is to say, on each part of the workload, that it is up to date.
	testbed.Eventually(t, "the manager has been through the operator", func() error {
		marks := kubectl("get", "deployments,validatingwebhookconfigurations", "-n", home, "-l", "olm.owner=oven.v1.0.0", "-o", `jsonpath={.items[*].metadata.annotations.operon\.dev/applied}`)
		if len(strings.Fields(marks)) != 2 || strings.Contains(marks, "olm-") {
			return fmt.Errorf("its workload has the marks %q", marks)
		}
		return nil
	})
	kubectl("rollout", "status", "deployment/oven", "-n", home, patiently)
	if after := pods(); after != before {
		t.Errorf("the Pods were %s, and are %s", before, after)
	}
	testbed.Eventually(t, "the plan waits, and OLM's global catalogs are still looked for", func() error {
		conditions := kubectl("get", "subscription/oven", "-n", home, "-o", "jsonpath={.status.conditions}")
		if !strings.Contains(conditions, own+"/gone does not exist") || !strings.Contains(conditions, "kubectl patch installplan "+waiting.Name) {
			return fmt.Errorf("the Subscription has %s", conditions)
		}
		return nil
	})
	s.MustRun(t, "uninstall", "oven", "-n", home)

	// Both replicas stand down at once, so neither may leave the APIs to the other.
	kubectl("scale", "deployment", "olm-operator", "-n", own, "--replicas=1")
	kubectl("wait", "--for=condition=Ready=false", "pods", "-l", "app.kubernetes.io/name=operon-manager", "-n", "operon-system", patiently)
	if left := kubectl("get", "apiservices", "-l", "operon.dev/route=operon-manager", "-o", "name"); left != "" {
		t.Errorf("with OLM back, these lead nowhere:\n%s", left)
	}
}
