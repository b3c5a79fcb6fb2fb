package bench

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/testbed/widget"
	"github.com/operon-dev/operon/operator"
)

const convergeWorkers = 4

func init() { testbed.Kinds.Register(widget.AddToScheme) }

// A progress counts the objects whose first pass has returned. It is the same for both controllers.
type progress struct {
	seen  sync.Map
	count atomic.Int32
	last  atomic.Pointer[time.Time]
}

func (p *progress) note(name string) {
	if _, again := p.seen.LoadOrStore(name, true); !again {
		p.last.Store(new(time.Now()))
		p.count.Add(1)
	}
}

// withSDK and withoutSDK both keep a ConfigMap for each Widget, and report Ready and observedGeneration.
type withSDK struct {
	ConfigMaps operator.Owned[corev1.ConfigMap]
	*progress
}

func (c withSDK) Reconcile(ctx context.Context, w *widget.Widget) error {
	defer c.note(w.Name)
	_, err := c.ConfigMaps.Apply(ctx, coreac.ConfigMap(w.Name, w.Namespace).WithData(map[string]string{"text": w.Spec.Text}))
	return err
}

type withoutSDK struct {
	client.Client
	*progress
}

func (c withoutSDK) Reconcile(ctx context.Context, w *widget.Widget) (reconcile.Result, error) {
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, c, child, func() error {
		child.Data = map[string]string{"text": w.Spec.Text}
		return controllerutil.SetControllerReference(w, child, c.Scheme())
	})
	c.note(w.Name)
	ready := metav1.Condition{
		Type: "Ready", Status: metav1.ConditionTrue, Reason: "Reconciled", Message: "Everything is as specified.", ObservedGeneration: w.Generation,
	}
	if err != nil || !meta.SetStatusCondition(&w.Status.Conditions, ready) {
		return reconcile.Result{}, err
	}
	w.Status.ObservedGeneration = w.Generation
	return reconcile.Result{}, c.Status().Update(ctx, w)
}

// BenchmarkConverge runs the two controllers in turn, each on a new control plane that holds 5,000 Widgets,
// from the start of the operator until the last Widget's first pass, after which all must be Ready.
func BenchmarkConverge(b *testing.B) {
	log.SetLogger(logr.Discard())
	var sdk, raw convergence
	for b.Loop() {
		raw.measure(b, func(mgr manager.Manager, p *progress) error {
			return builder.ControllerManagedBy(mgr).For(&widget.Widget{}).Owns(&corev1.ConfigMap{}).
				WithOptions(controller.Options{MaxConcurrentReconciles: convergeWorkers, SkipNameValidation: new(true)}).
				Complete(reconcile.AsReconciler(mgr.GetClient(), withoutSDK{mgr.GetClient(), p}))
		})
		sdk.measure(b, func(mgr manager.Manager, p *progress) error {
			return operator.Add(mgr, withSDK{progress: p}, operator.Workers(convergeWorkers))
		})
	}
	objects := float64(b.N * convergeObjects)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(raw.took.Seconds()/sdk.took.Seconds(), "rate-ratio")
	for name, c := range map[string]convergence{"sdk": sdk, "raw": raw} {
		b.ReportMetric(objects/c.took.Seconds(), name+"-objects/s")
		b.ReportMetric(float64(c.writes)/objects, name+"-writes/object")
		b.ReportMetric(float64(c.settledWrites), name+"-settled-writes")
	}
}

type convergence struct {
	took                  time.Duration
	writes, settledWrites int
}

func (c *convergence) measure(b *testing.B, setup func(manager.Manager, *progress) error) {
	b.Helper()
	up := testbed.Start(b)
	defer up.Stop(b)
	createWidgets(b, up)

	// run starts the operator, and stops it once each Widget has had a pass and is Ready.
	run := func() (took time.Duration, writes int) {
		var p progress
		before, started := up.Writes(b), time.Now()
		stop := startOperator(b, up, func(mgr manager.Manager) error { return setup(mgr, &p) })
		awaitWidgets(b, up, &p)
		took = p.last.Load().Sub(started)
		stop()
		for _, count := range up.WritesSince(b, before) {
			writes += count
		}
		return took, writes
	}
	took, writes := run()
	_, settledWrites := run()
	c.took, c.writes, c.settledWrites = c.took+took, c.writes+writes, c.settledWrites+settledWrites
}

// startOperator runs an operator in this process, until stop is called or the benchmark ends.
func startOperator(b *testing.B, up *testbed.Up, setup func(manager.Manager) error) (stop func()) {
	b.Helper()
	ctx, cancel := context.WithCancel(b.Context())
	var running errgroup.Group
	running.Go(func() error {
		return operator.Operator{Name: "bench", AddToScheme: widget.AddToScheme, Setup: setup}.Run(ctx,
			[]string{"--kubeconfig", up.Kubeconfig(), "--leader-elect=false", "--health-probe-bind-address=0", "--metrics-bind-address=0"})
	})
	return func() {
		cancel()
		if err := running.Wait(); err != nil {
			b.Fatal(err)
		}
	}
}

func createWidgets(b *testing.B, up *testbed.Up) {
	b.Helper()
	up.Apply(b, widget.CRD)
	testbed.Eventually(b, "the Widget kind", func() error { return up.Client.List(b.Context(), &widget.List{}) })
	var creating errgroup.Group
	creating.SetLimit(8)
	for i := range convergeObjects {
		creating.Go(func() error {
			name := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("w-", i)}
			return up.Client.Create(b.Context(), &widget.Widget{ObjectMeta: name, Spec: widget.Spec{Text: "text"}})
		})
	}
	if err := creating.Wait(); err != nil {
		b.Fatal(err)
	}
}

// awaitWidgets lists only at the end, so that looking does not slow what it measures.
func awaitWidgets(b *testing.B, up *testbed.Up, p *progress) {
	b.Helper()
	const step = 5000 // within the test bed's patience, at any scale
	for due := step; due <= convergeObjects; due += step {
		testbed.Eventually(b, "more Widgets to have a pass", func() error {
			if count := p.count.Load(); int(count) < due {
				return fmt.Errorf("%d have had one", count)
			}
			return nil
		})
	}
	testbed.Eventually(b, "every Widget to be Ready", func() error {
		var list widget.List
		if err := up.Client.List(b.Context(), &list); err != nil {
			return err
		}
		for _, w := range list.Items {
			if !meta.IsStatusConditionTrue(w.Status.Conditions, "Ready") {
				return fmt.Errorf("%s has the status %+v", w.Name, w.Status)
			}
		}
		return nil
	})
}
