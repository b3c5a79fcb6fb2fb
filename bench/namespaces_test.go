package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/testbed"
)

// writesPerNamespace are Kubernetes' own: the namespace, its default service account and its ConfigMap of authorities.
const writesPerNamespace = 3

var heapAlloc = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)

// BenchmarkNewNamespaces measures what 400 new namespaces cost: the writes beyond Kubernetes' own, and the growth
// of the live heap of "up". That holds the API server and etcd too, so the run with no operator is the baseline.
func BenchmarkNewNamespaces(b *testing.B) {
	for _, operators := range []int{0, 15} {
		b.Run(fmt.Sprint(operators, " global operators"), func(b *testing.B) {
			up := upWithGlobalOperators(b, operators)
			up.AwaitQuiet(b)
			heap, before := liveHeapOf(b, up), up.Writes(b)
			for b.Loop() {
				for range newNamespaces {
					up.Namespace(b)
				}
			}
			up.AwaitQuiet(b)
			extra := -writesPerNamespace * newNamespaces * b.N
			for _, count := range up.WritesSince(b, before) {
				extra += count
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(extra)/float64(b.N), "extra-writes")
			b.ReportMetric((liveHeapOf(b, up)-heap)/float64(b.N)/(1<<20), "heap-growth-MiB")
		})
	}
}

func upWithGlobalOperators(b *testing.B, count int) *testbed.Up {
	// A catalog may not be empty, so it has one more than is installed.
	var bundles []bundletest.Bundle
	for i := range count + 1 {
		bundles = append(bundles, bundletest.Bundle{Package: fmt.Sprint("global", i), Version: "1.0.0", Owns: []string{fmt.Sprint("Global", i)}})
	}
	folder := filepath.Join(b.TempDir(), "globals")
	if err := os.CopyFS(folder, bundletest.Folders(bundles...)); err != nil {
		b.Fatal(err)
	}
	up := testbed.Start(b, "--simulate-pods", "--catalog", folder)
	for _, bundle := range bundles[:count] {
		sub := &v1alpha1.Subscription{
			ObjectMeta: metav1.ObjectMeta{Namespace: "operators", Name: bundle.Package},
			Spec:       &v1alpha1.SubscriptionSpec{Package: bundle.Package, CatalogSource: "globals", CatalogSourceNamespace: "olm"},
		}
		if err := up.Client.Create(b.Context(), sub); err != nil {
			b.Fatal(err)
		}
		testbed.Eventually(b, bundle.Name(), func() error {
			if err := up.Client.Get(b.Context(), client.ObjectKeyFromObject(sub), sub); err != nil || sub.Status.InstalledCSV != "" {
				return err
			}
			return fmt.Errorf("it is not installed: %v", sub.Status.Conditions)
		})
	}
	return up
}

// liveHeapOf asks the API server's profiler for the bytes in use after two collections, of which the second empties the pools.
func liveHeapOf(b *testing.B, up *testbed.Up) float64 {
	server, err := discovery.NewDiscoveryClientForConfig(up.Config)
	if err != nil {
		b.Fatal(err)
	}
	var profile []byte
	for range 2 {
		if profile, err = server.RESTClient().Get().AbsPath("/debug/pprof/heap").Param("gc", "1").Param("debug", "1").DoRaw(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
	match := heapAlloc.FindSubmatch(profile)
	if match == nil {
		b.Fatal("the heap profile has no HeapAlloc")
	}
	bytes, _ := strconv.ParseFloat(string(match[1]), 64) // it is digits
	return bytes
}
