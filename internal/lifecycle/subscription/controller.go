// Package subscription decides what each Subscription should install next, and makes the InstallPlan for it.
// It looks at one Subscription at a time, so none can hold up another.
package subscription

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/lifecycle/catalogsource"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// pullInterval is how often to look whether a bundle image has arrived.
const pullInterval = time.Second

type reconciler struct {
	cluster  *cluster.Cluster
	catalogs *catalogsource.Registry
	// stopwatches holds a stopwatch under the key of each Subscription that has a revision on trial, and deadEnds a deadEnd.
	stopwatches, deadEnds sync.Map
}

// Register adds the controller to a manager.
func Register(mgr manager.Manager, c *cluster.Cluster, catalogs *catalogsource.Registry) error {
	subscriptions := &v1alpha1.SubscriptionList{}
	seeing := c.EnqueueAll(subscriptions, func(catalog, sub client.Object) bool {
		spec := sub.(*v1alpha1.Subscription).Spec
		return catalog.GetNamespace() == olm.Namespace || cluster.SameNamespace(catalog, sub) || spec != nil && spec.CatalogSourceNamespace == catalog.GetNamespace()
	})
	// One that has arrived is moved only by its own package. So is one that is well on its way.
	// The rest may be waiting for any other.
	affected := c.EnqueueAll(subscriptions, func(changed, candidate client.Object) bool {
		sub, _ := candidate.(*v1alpha1.Subscription)
		if sub.Spec == nil || !cluster.SameNamespace(changed, sub) {
			return false
		}
		_, own := changed.GetLabels()[olm.PackageLabel(sub.Spec.Package, sub.Namespace)]
		return own || sub.Status.State != v1alpha1.SubscriptionStateAtLatest && !isOnItsWay(&sub.Status)
	})
	// A recovery, and what follows one, bears on the operators that have upgraded along with the failed release.
	itsPackage := c.EnqueueAll(subscriptions, func(secret, candidate client.Object) bool {
		sub, _ := candidate.(*v1alpha1.Subscription)
		return sub.Spec != nil && (release.Concerns(secret, sub.Namespace, sub.Spec.Package) || release.FollowsFailure(secret, sub.Namespace))
	})
	all := c.EnqueueAll(subscriptions, func(_, _ client.Object) bool { return true })
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.Subscription{}).
		Watches(&v1alpha1.Subscription{}, affected).
		Watches(&v1alpha1.ClusterServiceVersion{}, affected).
		Watches(&v1alpha1.InstallPlan{}, handler.EnqueueRequestForOwner(c.Scheme(), c.RESTMapper(), &v1alpha1.Subscription{})).
		Watches(&operatorsv1.OperatorGroup{}, c.EnqueueAll(subscriptions, cluster.SameNamespace)).
		Watches(&v1alpha1.CatalogSource{}, seeing, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(cluster.Metadata(cluster.SecretKind), itsPackage).
		Watches(cluster.Metadata(cluster.ConfigKind), all, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		WatchesRawSource(source.Channel(catalogs.Changes(), seeing)).
		WithOptions(cluster.ControllerOptions()).
		Complete(&reconciler{cluster: c, catalogs: catalogs})
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p, err := r.consider(ctx, r.cluster, request.NamespacedName)
	if err == nil && p != nil && p.isWeighty() {
		// A cache that is behind must cause neither a second plan nor a false alarm.
		p, err = r.consider(ctx, r.cluster.Live, request.NamespacedName)
	}
	if err == nil && p == nil {
		r.stopwatches.Delete(request.NamespacedName)
		r.deadEnds.Delete(request.NamespacedName)
	}
	if err != nil || p == nil {
		return cluster.Retry(0, err)
	}
	if errors.Is(p.obstacle, errUnread) && len(p.sub.Status.Conditions) > 0 {
		return cluster.Retry(p.again, nil) // the manager has just started, and what the status says is likely still true
	}
	if err := p.label(ctx); err != nil {
		return cluster.Retry(0, client.IgnoreNotFound(err))
	}
	switch err := p.act(ctx); {
	case cluster.Refused(err):
		p.obstacle = err
	case errors.Is(err, sources.ErrPulling):
		p.obstacle = err
		return cluster.Retry(pullInterval, p.report(ctx))
	case apierrors.IsConflict(err):
		return cluster.Retry(0, err)
	case err != nil:
		p.obstacle = err
		return cluster.Retry(0, errors.Join(err, p.report(ctx)))
	}
	if p.obstacle != nil || p.heldBack != "" {
		p.lookAgain(cluster.RetryInterval)
	}
	return cluster.Retry(p.again, p.report(ctx))
}

func (p *pass) lookAgain(after time.Duration) {
	if after > 0 && (p.again == 0 || after < p.again) {
		p.again = after
	}
}

// consider observes a Subscription and decides what to do, without doing it. It returns nil if there is none.
func (r *reconciler) consider(ctx context.Context, reader client.Reader, key client.ObjectKey) (*pass, error) {
	p := &pass{reconciler: r, sub: &v1alpha1.Subscription{}}
	if err := reader.Get(ctx, key, p.sub); err != nil || p.sub.DeletionTimestamp != nil || p.sub.Spec == nil {
		return nil, client.IgnoreNotFound(err)
	}
	if err := p.observe(ctx, reader); err != nil {
		return nil, err
	}
	// What follows from a note is decided once that is recorded.
	if p.keepTime(time.Now()); p.obstacle == nil && p.note == nil {
		p.obstacle = p.decide(ctx)
	}
	if p.obstacle != nil && !cluster.Refused(p.obstacle) && !errors.Is(p.obstacle, errUnread) {
		return nil, p.obstacle
	}
	return p, nil
}

// isWeighty reports whether the pass may record progress, make or delete a plan, or report a fault that it has not reported before.
func (p *pass) isWeighty() bool {
	if p.note != nil || p.withdraw || slices.ContainsFunc(p.plans, p.isStray) {
		return true
	}
	if cluster.Refused(p.obstacle) {
		return p.sub.Status.GetCondition(v1alpha1.SubscriptionResolutionFailed).Message != cluster.Clip(p.obstacle.Error())
	}
	return p.next != nil
}

func (p *pass) label(ctx context.Context) error {
	key := olm.PackageLabel(p.sub.Spec.Package, p.sub.Namespace)
	if len(validation.IsQualifiedName(key)) > 0 {
		return nil // no package has such a name, as the status will say
	}
	return p.cluster.EditMetadata(ctx, p.sub, func(m *metav1.ObjectMeta) { metav1.SetMetaDataLabel(m, key, "") })
}
