package bench

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/testbed/widget"
	"github.com/operon-dev/operon/operator"
)

// unrelatedBytes is that of all the Secrets together, at any scale, since etcd holds only 2 GiB.
const unrelatedBytes = 1_000_000_000

// secretCopier both watches and owns Secrets, so it has each of the SDK's two caches for them.
type secretCopier struct {
	Originals operator.Watched[corev1.Secret]
	Copies    operator.Owned[corev1.Secret]
}

func (c secretCopier) Reconcile(ctx context.Context, w *widget.Widget) error {
	original, err := c.Originals.Get(ctx, w.Spec.Text)
	if err != nil {
		return err
	}
	_, err = c.Copies.Apply(ctx, coreac.Secret(w.Name, w.Namespace).WithData(original.Data))
	return err
}

// BenchmarkUnrelatedSecrets measures the live heap that an operator adds to this process, once it has read one of
// 10,000 Secrets of 100 KB: first with only that one in the cluster, and then with all.
func BenchmarkUnrelatedSecrets(b *testing.B) {
	log.SetLogger(logr.Discard())
	up := testbed.Start(b)
	up.Apply(b, widget.CRD)
	testbed.Eventually(b, "the Widget kind", func() error { return up.Client.List(b.Context(), &widget.List{}) })
	createSecrets(b, up, 0, 1)
	alone := operatorHeap(b, up, "alone")
	createSecrets(b, up, 1, unrelatedSecrets)
	var among float64
	for i := 0; b.Loop(); i++ {
		among += operatorHeap(b, up, fmt.Sprint("among-", i))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(alone/(1<<20), "heap-MiB-with-one")
	b.ReportMetric(among/float64(b.N)/(1<<20), "heap-MiB-with-all")
}

func createSecrets(b *testing.B, up *testbed.Up, from, to int) {
	b.Helper()
	data := strings.Repeat("x", unrelatedBytes/unrelatedSecrets)
	var creating errgroup.Group
	creating.SetLimit(8)
	for i := from; i < to; i++ {
		creating.Go(func() error {
			name := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("secret-", i)}
			return up.Client.Create(b.Context(), &corev1.Secret{ObjectMeta: name, Data: map[string][]byte{"key": []byte(data)}})
		})
	}
	if err := creating.Wait(); err != nil {
		b.Fatal(err)
	}
}

// operatorHeap runs an operator until a new Widget is Ready, which is after its caches have filled.
func operatorHeap(b *testing.B, up *testbed.Up, name string) float64 {
	b.Helper()
	w := &widget.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Spec: widget.Spec{Text: "secret-0"}}
	if err := up.Client.Create(b.Context(), w); err != nil {
		b.Fatal(err)
	}
	before := liveHeap()
	stop := startOperator(b, up, func(mgr manager.Manager) error { return operator.Add(mgr, secretCopier{}) })
	defer stop()
	testbed.Eventually(b, "the Widget to be Ready", func() error {
		if err := up.Client.Get(b.Context(), client.ObjectKeyFromObject(w), w); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(w.Status.Conditions, "Ready") {
			return fmt.Errorf("it has the status %+v", w.Status)
		}
		return nil
	})
	return liveHeap() - before
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools are emptied by the second.
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
