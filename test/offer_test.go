package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/testbed"
)

// A bazaar is a cluster with three tenants, each of whom has one stock role in the namespace of that name.
type bazaar struct {
	up                *testbed.Up
	market            string
	east, west, north shopper
}

// A shopper runs commands with a kubeconfig.
type shopper struct {
	up         *testbed.Up
	kubeconfig string
}

const bazaarObjects = `
{apiVersion: v1, kind: Namespace, metadata: {name: ops}}
---
{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {name: shared, namespace: ops}, spec: {targetNamespaces: [east, west]}}
---
{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {name: own, namespace: west}, spec: {targetNamespaces: [west]}}
---
{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, spec: {targetNamespaces: [north]},
 metadata: {name: own, namespace: north, annotations: {olm.operatorframework.io/exclude-global-namespace-resolution: "true"}}}
---
{apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, spec: {sourceType: grpc, displayName: Private},
 metadata: {name: private, namespace: north, annotations: {operon.dev/source: builtin}}}
---
{apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, spec: {sourceType: grpc, displayName: Arcade, priority: 10},
 metadata: {name: arcade, namespace: olm, annotations: {operon.dev/source: %q}}}
---
{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: bakery, namespace: operators}, spec: {name: bakery, source: market, sourceNamespace: olm}}
---
{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: mill, namespace: ops}, spec: {name: mill, source: market, sourceNamespace: olm}}
---
{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: dairy, namespace: west}, spec: {name: dairy, source: market, sourceNamespace: olm}}
`

// annotatedDraft adds annotations, given as JSON without the braces, to the ClusterServiceVersion of a draft.
func annotatedDraft(b bundletest.Bundle, annotations string) draft {
	d := newDraft(b)
	return d.with("csv", strings.Replace(d.csv(), `"description"`, annotations+`, "description"`, 1))
}

func marketFiles() fstest.MapFS {
	files := bundletest.Folders(
		bundletest.Bundle{Package: "mill", Version: "2.0.0", Owns: []string{"Sack"}, Modes: []string{"MultiNamespace"}},
		bundletest.Bundle{Package: "dairy", Version: "3.0.0"},
	)
	maps.Copy(files, annotatedDraft(bundletest.Bundle{Package: "bakery", Version: "1.0.0", Owns: []string{"Loaf"}},
		`"alm-examples": "[{\"apiVersion\": \"fixtures.operon.dev/v1\", \"kind\": \"Loaf\", \"metadata\": {\"name\": \"rye\"}}]"`).files)
	for pkg, reference := range map[string]string{
		"ferry": `"schema": "olm.package"`, "barge": `"schema": "olm.channel", "name": "stable"`, "punt": `"schema": "olm.bundle", "name": "punt.v1.1.0"`,
	} {
		maps.Copy(files, bundletest.FileBased(bundletest.Bundle{Package: pkg, Version: "1.0.0"}, bundletest.Bundle{Package: pkg, Version: "1.1.0", Replaces: "1.0.0"}))
		files[pkg+"/deprecations.json"] = &fstest.MapFile{Data: fmt.Appendf(nil,
			`{"schema": "olm.deprecations", "package": %q, "entries": [{"reference": {%s}, "message": "take the bridge"}]}`, pkg, reference)}
	}
	return files
}

func openBazaar(t *testing.T) *bazaar {
	root := t.TempDir()
	b, arcade := &bazaar{market: filepath.Join(root, "market")}, filepath.Join(root, "arcade")
	if err := errors.Join(os.CopyFS(b.market, marketFiles()), os.CopyFS(arcade, bundletest.Folders(bundletest.Bundle{Package: "mill", Version: "9.0.0"}))); err != nil {
		t.Fatal(err)
	}
	b.up = testbed.Start(t, "--simulate-pods", "--catalog", b.market)
	b.east, b.west, b.north = newShopper(t, b.up, "east", "view"), newShopper(t, b.up, "west", "edit"), newShopper(t, b.up, "north", "admin")
	b.up.Apply(t, fmt.Sprintf(bazaarObjects, arcade), "--server-side")
	b.admin().await(t, "kubectl get installedoperators -A -o jsonpath={.items[*].status.phase}", "Succeeded Succeeded Succeeded")
	return b
}

func (b *bazaar) admin() shopper { return shopper{b.up, b.up.Kubeconfig()} }

// newShopper makes a namespace, and an account that has a role there and nowhere else.
func newShopper(t *testing.T, up *testbed.Up, namespace, role string) shopper {
	t.Helper()
	if err := up.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
		t.Fatal(err)
	}
	return shopper{up, up.Account(t, namespace, "shopper", role).Kubeconfig}
}

// run returns a command's result, or if it has none its complaint, with each run of white space as one space.
func (s shopper) run(t *testing.T, line string) string {
	t.Helper()
	result := s.up.Run(t, append(strings.Fields(line), "--kubeconfig", s.kubeconfig)...)
	if result.Code != 0 || result.Stdout == "" {
		result.Stdout = result.Stderr
	}
	return strings.Join(strings.Fields(result.Stdout), " ")
}

func (s shopper) expect(t *testing.T, line, want string) {
	t.Helper()
	if got := s.run(t, line); got != want {
		t.Errorf("%s:\n got %s\nwant %s", line, got, want)
	}
}

func (s shopper) expectPhrases(t *testing.T, line string, phrases ...string) {
	t.Helper()
	if err := holdsAll(s.run(t, line), phrases...); err != nil {
		t.Errorf("%s: %v", line, err)
	}
}

func (s shopper) await(t *testing.T, line string, phrases ...string) {
	t.Helper()
	testbed.Eventually(t, line, func() error { return holdsAll(s.run(t, line), phrases...) })
}

// follow lists a resource and watches from there.
func (s shopper) follow(t *testing.T, resource schema.GroupVersionResource, namespace string) watch.Interface {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	objects := dynamic.NewForConfigOrDie(config).Resource(resource).Namespace(namespace)
	list, err := objects.List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	events, err := objects.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(events.Stop)
	return events
}

// awaitEvents waits for events, given as "TYPE NAME", in any order.
func awaitEvents(t *testing.T, events watch.Interface, wanted ...string) {
	t.Helper()
	// That is less than the minute after which a watch looks again unprompted.
	overdue := time.After(45 * time.Second)
	for seen := ""; holdsAll(seen, wanted...) != nil; {
		select {
		case event, open := <-events.ResultChan():
			if !open {
				t.Fatalf("the watch ended after %q; want %q", seen, wanted)
			}
			if object, is := event.Object.(*unstructured.Unstructured); is {
				seen += fmt.Sprintf("%s %s, ", event.Type, object.GetName())
			}
		case <-overdue:
			t.Fatalf("the watch gave %q; want %q", seen, wanted)
		}
	}
}

// TestOffer has an "up" of its own, which it breaks the discovery of, kills and stops.
func TestOffer(t *testing.T) {
	t.Parallel()
	b := openBazaar(t)
	t.Run("running", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"PackageManifests": b.testManifests, "explain": b.testExplain, "InstalledOperators": b.testInstalled, "routes": b.testRoutes,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("search", b.testSearch)
	t.Run("a tenant installs", b.testTenantInstalls)
	t.Run("a catalog is out of reach", b.testDistantInstalls)
	t.Run("the route is repaired", b.testRepair)
	b.testKillAndStop(t)
}

func (b *bazaar) testManifests(t *testing.T) {
	const (
		get     = "kubectl get packagemanifests "
		origins = ` -o jsonpath={.items[*].status.catalogSource}`
	)
	b.east.await(t, get, "NAME CATALOG AGE", "bakery market", "etcd-operator operon", "mill Arcade", "mill market")
	b.east.expect(t, get+"-l catalog=arcade -o jsonpath={.items[*].metadata['namespace','name']}", "east mill")
	b.west.expect(t, get+"--field-selector metadata.name=mill"+origins, "arcade market")
	b.east.expect(t, get+"mill -o jsonpath={.status.channels[0].currentCSV}", "mill.v9.0.0")
	b.east.expect(t, get+"--field-selector metadata.name=etcd-operator"+origins, "operon")
	b.north.expect(t, get+"--field-selector metadata.name=etcd-operator"+origins, "private")
	b.north.expectPhrases(t, get+"bakery", "NotFound")
	b.east.expectPhrases(t, get+"-n north", "Forbidden")
	b.north.expectPhrases(t, get+"-A", "Forbidden")
	b.admin().expect(t, get+"-A --field-selector metadata.name=etcd-operator -o jsonpath={.items[*].metadata.namespace}", "north olm")

	events := b.east.follow(t, offer.PackageManifests, "east")
	staging := t.TempDir()
	if err := errors.Join(os.CopyFS(staging, bundletest.Folders(bundletest.Bundle{Package: "forge", Version: "1.0.0"})),
		os.Rename(filepath.Join(staging, "forge"), filepath.Join(b.market, "forge"))); err != nil {
		t.Fatal(err)
	}
	awaitEvents(t, events, "ADDED forge")
}

func (b *bazaar) testExplain(t *testing.T) {
	b.east.await(t, "kubectl explain packagemanifest.status.channels", "currentCSV <string> The name of the release at the head")
	b.east.await(t, "kubectl explain installedoperator.status", "installedIn <string> The namespace that it runs in.")
}

func (b *bazaar) testInstalled(t *testing.T) {
	const get, names = "kubectl get installedoperators ", "-o jsonpath={.items[*].metadata.name}"
	// What a ClusterServiceVersion claims of its targets must not put it before another tenant.
	b.up.Apply(t, annotatedDraft(bundletest.Bundle{Package: "hawker", Version: "1.0.0"}, `"olm.targetNamespaces": "east"`).csv(), "-n", "west")
	b.west.await(t, get+names, "bakery dairy hawker.v1.0.0 mill")
	b.east.expect(t, get+names, "bakery mill")
	b.north.expect(t, get+names, "bakery")
	b.east.expectPhrases(t, get+"-n west", "Forbidden")
	b.east.expectPhrases(t, get, "NAME VERSION INSTALLED IN READY REASON AGE", "bakery 1.0.0 operators True", "mill 2.0.0 ops True")
	b.east.expect(t, get+"bakery -o jsonpath={.status.kinds[0].resource},{.status.examples[0].metadata.name}", "loafs,rye")
	b.east.expect(t, "list", "PACKAGE NAMESPACE VERSION CHANNEL CATALOG PHASE bakery operators 1.0.0 - - Succeeded mill ops 2.0.0 - - Succeeded")
	b.west.expectPhrases(t, "list", "bakery operators 1.0.0", "dairy west 3.0.0")
	b.west.expectPhrases(t, "status dairy -n west", "dairy 3.0.0 in namespace west: Succeeded")
	b.east.expect(t, "status mill -n east", "mill 2.0.0 in namespace ops: Succeeded Release: mill.v2.0.0 Provides: Sack.v1.fixtures.operon.dev")
	b.east.expectPhrases(t, "status dairy -n east", "dairy is not installed in namespace east")
	b.east.expectPhrases(t, "list -n west", "forbidden")
	b.admin().expectPhrases(t, "list -n east", "No operator is installed")

	// Its permissions are revoked in another tenant's namespace, which its own message names.
	events := b.east.follow(t, offer.InstalledOperators, "east")
	if err := b.up.Client.DeleteAllOf(t.Context(), &rbacv1.RoleBinding{}, client.InNamespace("west"), client.MatchingLabels{"olm.owner": "mill.v2.0.0"}); err != nil {
		t.Fatal(err)
	}
	awaitEvents(t, events, "MODIFIED mill")
	b.admin().await(t, get+"mill -n east -o wide", "False", "west")
	for _, line := range []string{get + "-o yaml", "list -o yaml"} {
		if seen := b.east.run(t, line); !strings.Contains(seen, "a permission that it needs is missing") || strings.Contains(seen, "west") {
			t.Errorf("%s should say why and name no other tenant: %s", line, seen)
		}
	}
	var csvs v1alpha1.ClusterServiceVersionList
	if err := b.up.Client.List(t.Context(), &csvs, client.InNamespace("east")); err != nil || len(csvs.Items) > 0 {
		t.Errorf("namespace east has %d ClusterServiceVersions, %v", len(csvs.Items), err)
	}
}

func (b *bazaar) testSearch(t *testing.T) {
	opened := b.admin().run(t, "search -o json")
	var offers []json.RawMessage
	if err := json.Unmarshal([]byte(opened), &offers); err != nil || len(offers) < 9 {
		t.Fatalf("the administrator finds %s, %v", opened, err)
	}
	b.east.expect(t, "search -o json", opened)
	b.admin().expectPhrases(t, "search bakery -n north", "No package matches")

	// From here on the manager alone has the catalog.
	if err := os.Rename(b.market, b.market+".moved"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.Rename(b.market+".moved", b.market); err != nil {
			t.Error(err)
		}
	})
	for _, s := range []shopper{b.east, b.admin()} {
		s.expect(t, "search LOAF", "PACKAGE VERSION CHANNEL CATALOG DESCRIPTION bakery 1.0.0 stable market Looks after bakery")
	}
	b.east.expectPhrases(t, "search", "ferry 1.1.0 stable market DEPRECATED: take the bridge",
		"barge 1.1.0 stable market DEPRECATED CHANNEL: take the bridge", "punt 1.1.0 stable market DEPRECATED VERSION: take the bridge")
	b.east.expectPhrases(t, "search bakrey", "Did you mean bakery?")
	b.east.expectPhrases(t, "search -n west", "forbidden")
}
