// Package components keeps the Operator objects, which list what belongs to each installed package.
//
// One exists while its namespace has a Subscription or a ClusterServiceVersion of its package. It is a view for
// scripts and consoles: nothing in the manager reads it.
package components

import (
	"context"
	"fmt"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/require"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	// gatherTime turns many events into a few writes.
	gatherTime = time.Second
	// installTime is how long the list waits for a first install to succeed, which spares it a write for each step.
	installTime = 10 * time.Second
)

// timeless compares all but times. An API server that starts gives the condition of each APIService a new one.
var timeless = conversion.EqualitiesOrDie(func(_, _ metav1.Time) bool { return true })

type reconciler struct {
	cluster     *cluster.Cluster
	definitions require.Definitions
}

// Register adds the controller to a manager.
func Register(mgr manager.Manager, c *cluster.Cluster) error {
	b := builder.ControllerManagedBy(mgr).For(&operatorsv1.Operator{})
	for _, k := range kinds {
		b = b.Watches(k.object(), itsOperators())
	}
	return b.WithOptions(cluster.ControllerOptions()).Complete(&reconciler{cluster: c})
}

// itsOperators answers an event with the Operators that the object's labels name.
func itsOperators() handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	enqueue := func(q queue, after time.Duration, objects ...client.Object) {
		for _, object := range objects {
			for _, name := range olm.PackageKeys(object) {
				q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}, after)
			}
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { enqueue(q, gatherTime, e.Object) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			enqueue(q, gatherTime, e.ObjectOld, e.ObjectNew)
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) {
			if _, last := e.Object.(*v1alpha1.ClusterServiceVersion); last {
				enqueue(q, 0, e.Object) // an uninstall is waiting
			} else {
				enqueue(q, gatherTime, e.Object)
			}
		},
	}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if len(validation.IsDNS1123Subdomain(request.Name)) > 0 {
		return reconcile.Result{}, nil // a label allows more than a name does
	}
	found, err := r.find(ctx, request.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if found != nil && found.patience > 0 {
		return reconcile.Result{RequeueAfter: found.patience}, nil
	}
	return cluster.Retry(0, r.keep(ctx, request.Name, found))
}

func (r *reconciler) keep(ctx context.Context, name string, found *install) error {
	operator := &operatorsv1.Operator{}
	err := r.cluster.Get(ctx, client.ObjectKey{Name: name}, operator)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	switch exists := err == nil; {
	case found == nil && operator.Labels[olm.ManagedLabel] == "true":
		return client.IgnoreNotFound(r.cluster.Delete(ctx, operator, client.Preconditions{UID: &operator.UID}))
	case found == nil:
		return nil
	case !exists:
		operator.ObjectMeta = metav1.ObjectMeta{Name: name, Labels: map[string]string{olm.ManagedLabel: "true"}}
		if err := r.cluster.Create(ctx, operator); apierrors.IsAlreadyExists(err) {
			return nil // its event will come
		} else if err != nil {
			return fmt.Errorf("create Operator %s: %w", name, err)
		}
	}
	components, err := r.componentsOf(ctx, found)
	if err != nil || timeless.DeepEqual(components, operator.Status.Components) {
		return err
	}
	return r.cluster.WriteStatus(ctx, operator, &operatorsv1.OperatorStatus{Components: components})
}

// An install is a package in a namespace.
type install struct {
	pkg, namespace string
	// patience is what is left of installTime, if it has never succeeded.
	patience time.Duration
}

// find returns the install that an Operator of that name is for, or nil. It believes no label, so that whoever may
// write one namespace's objects has no say in the Operators of another.
func (r *reconciler) find(ctx context.Context, name string) (*install, error) {
	labelled := []client.ListOption{client.HasLabels{v1alpha1.GroupName + "/" + name}, client.UnsafeDisableDeepCopy}
	var subscriptions v1alpha1.SubscriptionList
	if err := r.cluster.List(ctx, &subscriptions, labelled...); err != nil {
		return nil, err
	}
	for i := range subscriptions.Items {
		if sub := &subscriptions.Items[i]; sub.Spec != nil && olm.OperatorName(sub.Spec.Package, sub.Namespace) == name {
			found := &install{pkg: sub.Spec.Package, namespace: sub.Namespace}
			if sub.Status.InstalledCSV == "" {
				found.patience = installTime - time.Since(sub.CreationTimestamp.Time).Abs()
			}
			return found, nil
		}
	}
	var csvs v1alpha1.ClusterServiceVersionList
	if err := r.cluster.List(ctx, &csvs, labelled...); err != nil {
		return nil, err
	}
	for i := range csvs.Items {
		if csv := &csvs.Items[i]; olm.OperatorName(olm.PackageOf(csv), csv.Namespace) == name {
			return &install{pkg: olm.PackageOf(csv), namespace: csv.Namespace}, nil
		}
	}
	return nil, nil
}
