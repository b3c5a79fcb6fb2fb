package operator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	crcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/operon-dev/operon/internal/declared"
)

const (
	defaultWorkers = 4
	firstRetry     = 50 * time.Millisecond
	slowestRetry   = time.Minute
)

// A controller is the machinery around an author's Reconciler.
type controller struct {
	declaration
	// name is for logs, metrics and the label on children.
	name, fieldManager, finalizer string
	needsFinalizer                bool
	// namespaces are those served. None means all.
	namespaces []string
	workers    int
	triggers   []<-chan struct{}

	reconcile, finalize func(context.Context, client.Object) error

	mgr    manager.Manager
	client client.Client
	live   client.Reader

	dynamic       dynamicKinds
	baseline      baseline
	memories      memories
	deletions     deletions
	subscriptions subscriptions
	upgrades      *upgradeGate
}

func (c *controller) register(mgr manager.Manager, options []Option) (err error) {
	c.name = cmp.Or(c.name, controllerName(c.kind.GroupKind()))
	c.fieldManager, c.namespaces, c.workers = c.name, namespacesOf(mgr), defaultWorkers
	for _, option := range options {
		option(c)
	}
	c.mgr, c.client, c.live, c.kind.cache = mgr, mgr.GetClient(), mgr.GetAPIReader(), mgr.GetCache()
	c.needsFinalizer = c.summary().NeedsFinalizer()

	build := builder.ControllerManagedBy(mgr).
		Named(c.name).
		For(c.kind.newObject(), builder.WithPredicates(c.deletions.noting(c.needsPass))).
		WithOptions(crcontroller.Options{
			MaxConcurrentReconciles: c.workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstRetry, slowestRetry),
			// Names are checked across the whole process, which would forbid starting an operator twice in a test.
			SkipNameValidation: new(true),
		})
	if !c.foreign {
		build.Watches(c.kind.newObject(), handler.Funcs{UpdateFunc: c.disputeStatus})
	}
	for _, k := range c.uses {
		var changes source.Source
		if k.Optional {
			changes = c.optionalSource(k)
		} else if changes, err = c.prepareCache(k); err != nil {
			return err
		}
		build.WatchesRawSource(changes)
	}
	for _, signal := range c.triggers {
		build.WatchesRawSource(c.passAllOn(signal))
	}
	if c.hasDynamic {
		build.WatchesRawSource(&c.dynamic)
	}
	if c.upgrades, err = joinUpgradeGate(mgr, c); err != nil {
		return err
	}
	if err := mgr.Add(onEveryReplica(c.runCaches)); err != nil {
		return err
	}
	return build.Complete(c)
}

// runCaches fills the caches only once this replica leads, so that they hold all that the last leader wrote.
func (c *controller) runCaches(ctx context.Context) error {
	// An optional kind's rule is checked when the kind appears.
	rules := slices.DeleteFunc(c.summary().Rules(), func(rule declared.Rule) bool { return rule.Resources[0] == "" })
	if err := checkRules(ctx, c.client, rules, c.namespaces); err != nil && ctx.Err() == nil {
		return fmt.Errorf("start the controller of %s: %w", c.kind.name(), err)
	}
	select {
	case <-ctx.Done():
		return nil
	case <-c.mgr.Elected():
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, k := range c.uses {
		if !k.Optional {
			group.Go(func() error { return k.cache.Start(ctx) })
		}
	}
	return group.Wait()
}

func (c *controller) passAllOn(signal <-chan struct{}) source.Func {
	return func(ctx context.Context, passes queue) error {
		objects, err := c.kind.newList(c.client.Scheme())
		if err != nil {
			return err
		}
		go func() {
			for {
				select {
				case <-ctx.Done():
					return
				case _, open := <-signal:
					if !open {
						return
					}
				}
				// It fails only once the operator is stopping.
				if c.kind.cache.List(ctx, objects, client.UnsafeDisableDeepCopy) == nil {
					_ = meta.EachListItem(objects, func(object runtime.Object) error {
						passes.Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(object.(client.Object))})
						return nil
					})
				}
			}
		}()
		return nil
	}
}

func (c *controller) serves(namespace string) bool {
	return namespace == "" || len(c.namespaces) == 0 || slices.Contains(c.namespaces, namespace)
}

// onEveryReplica is a Runnable that does not wait to become the leader.
type onEveryReplica func(context.Context) error

func (run onEveryReplica) Start(ctx context.Context) error { return run(ctx) }
func (onEveryReplica) NeedLeaderElection() bool            { return false }

// needsPass leaves most changes of status to [controller.disputeStatus], since the echo of our own would defeat back-off.
func (c *controller) needsPass(e event.UpdateEvent) bool {
	if c.foreign {
		return true
	}
	before, after := e.ObjectOld, e.ObjectNew
	status := statusOf(after)
	return before.GetResourceVersion() == after.GetResourceVersion() || // A periodic resync.
		before.GetUID() != after.GetUID() ||
		before.GetGeneration() != after.GetGeneration() ||
		!maps.Equal(before.GetLabels(), after.GetLabels()) ||
		!maps.Equal(before.GetAnnotations(), after.GetAnnotations()) ||
		!slices.Equal(before.GetFinalizers(), after.GetFinalizers()) ||
		*status.observedGeneration != after.GetGeneration() || status.find(conditionReady) == nil
}
