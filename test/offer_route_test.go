package test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/testr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/operon-dev/operon/internal/lifecycle/apiroute"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/testbed"
)

// A severable is a connection to the API server that can be cut, as a process's death cuts it.
type severable struct {
	http.RoundTripper
	cut *atomic.Bool
}

func (s severable) RoundTrip(request *http.Request) (*http.Response, error) {
	if s.cut.Load() {
		return nil, errors.New("the process has died")
	}
	return s.RoundTripper.RoundTrip(request)
}

// serveRoute runs the manager's kind of route in the test's process, where it can end while the API server goes on.
func serveRoute(t *testing.T, up *testbed.Up, route apiroute.Direct, api schema.GroupVersion) (stop func() error, die func()) {
	ctrllog.SetLogger(logr.Discard()) // for its informers
	var cut atomic.Bool
	config := rest.CopyConfig(up.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return severable{next, &cut} })
	mux := http.NewServeMux()
	mux.HandleFunc("/apis/"+api.String(), func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": %q, "resources": []}`, api)
	})
	ctx, cancel := context.WithCancel(t.Context())
	settled, ended := make(chan struct{}), make(chan error, 1)
	route.Host = "127.0.0.1"
	go func() {
		ended <- route.Serve(ctx, config, testr.New(t), apiroute.Offering{APIs: []schema.GroupVersion{api}, Handler: mux, Settled: func() { close(settled) }})
	}()
	stop = sync.OnceValue(func() error { cancel(); return <-ended })
	select {
	case <-settled:
	case err := <-ended:
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = stop() })
	return stop, func() { cut.Store(true); _ = stop() }
}

func apiServiceOf(api schema.GroupVersion) *apiregistrationv1.APIService {
	return &apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: api.Version + "." + api.Group}}
}

func (b *bazaar) awaitGone(t *testing.T, object client.Object) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("%T %s to go", object, object.GetName()), func() error {
		if err := b.up.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("it is there, or: %w", err)
		}
		return nil
	})
}

// discover fails unless every API of the cluster answers, and those of the package server are among them.
func (b *bazaar) discover() error {
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(b.up.Config).ServerPreferredResources()
	if err != nil {
		return err
	}
	return holdsAll(fmt.Sprint(lists), offer.PackageManifests.Resource, offer.InstalledOperators.Resource)
}

func (b *bazaar) testRoutes(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// The built-in manager is the only one that an "up" gets.
	for _, command := range []string{"manager", "setup", "teardown"} {
		if result := b.up.Run(t, command); result.Code != 1 || !strings.Contains(result.Stderr, "has a manager built in") {
			t.Errorf("%s: %s", command, result)
		}
	}

	// An API that something else serves is neither taken nor withdrawn.
	theirs := apiServiceOf(offer.PackageManifests.GroupVersion())
	stop, _ := serveRoute(t, b.up, apiroute.Direct{Service: "rival"}, offer.PackageManifests.GroupVersion())
	must(stop())
	if must(b.up.Client.Get(t.Context(), client.ObjectKeyFromObject(theirs), theirs)); theirs.Spec.Service.Name != "operon-manager" {
		t.Errorf("the manager's APIService now leads to %v", theirs.Spec.Service)
	}

	// One manager stops in order. Another dies, and then what ran it is removed.
	stopped, died := schema.GroupVersion{Group: "stopped.operon.dev", Version: "v1"}, schema.GroupVersion{Group: "died.operon.dev", Version: "v1"}
	stop, _ = serveRoute(t, b.up, apiroute.Direct{Service: "stopped"}, stopped)
	expectObject(t, b.up, true, apiServiceOf(stopped), "", apiServiceOf(stopped).Name)
	must(stop())
	expectObject(t, b.up, false, apiServiceOf(stopped), "", apiServiceOf(stopped).Name)

	owner := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "a-manager"}}
	must(b.up.Client.Create(t.Context(), owner))
	owned := apiroute.Direct{Service: "died", Owner: &metav1.OwnerReference{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Name: owner.Name, UID: owner.UID}}
	_, die := serveRoute(t, b.up, owned, died)
	die()
	expectObject(t, b.up, true, apiServiceOf(died), "", apiServiceOf(died).Name)
	must(b.up.Client.Delete(t.Context(), owner))
	b.awaitGone(t, apiServiceOf(died))

	// One that outlives its owner does not put the route back.
	serveRoute(t, b.up, owned, died)
	expectObject(t, b.up, false, apiServiceOf(died), "", apiServiceOf(died).Name)

	testbed.Eventually(t, "whole discovery", b.discover)
	unrelated := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: b.up.Namespace(t)}}
	must(b.up.Client.Delete(t.Context(), unrelated))
	b.awaitGone(t, unrelated)
}

func (b *bazaar) testRepair(t *testing.T) {
	b.up.MustRun(t, "kubectl", "delete", "--wait=false", "-n", "kube-system", "service/operon-manager", "apiservice/v1.packages.operators.coreos.com")
	b.east.await(t, "kubectl get packagemanifest bakery", "bakery market")
	testbed.Eventually(t, "whole discovery", b.discover)
}

func (b *bazaar) testKillAndStop(t *testing.T) {
	b.up.Kill(t)
	b.up.Start(t, "--simulate-pods")
	if err := b.discover(); err != nil {
		t.Errorf("at the ready line after a kill: %v", err)
	}
	b.admin().await(t, "kubectl get packagemanifest bakery -n east", "bakery market")
	b.admin().await(t, "kubectl explain packagemanifest", "names can repeat")

	events := b.admin().follow(t, apiregistrationv1.SchemeGroupVersion.WithResource("apiservices"), "")
	b.up.Stop(t)
	awaitEvents(t, events, "DELETED v1.packages.operators.coreos.com", "DELETED v1alpha1.packages.operon.dev", "DELETED v1alpha1.timeline.operon.dev")
}
