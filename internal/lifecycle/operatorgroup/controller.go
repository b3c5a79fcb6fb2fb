// Package operatorgroup publishes what each OperatorGroup targets and provides, and what is wrong with it,
// and keeps the roles that go with it.
// The other controllers work out a group's targets themselves, and only take its changes as their cue.
package operatorgroup

import (
	"context"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	noTargetsCondition = "NoTargetNamespaces"
	boundRemovedReason = "BoundRemoved"

	// accountInterval is how often a service account that exists is looked for again. It is not the manager's, so is not watched.
	accountInterval = time.Minute
)

type reconciler struct{ cluster *cluster.Cluster }

// Register adds the controllers to a manager.
func Register(mgr manager.Manager, c *cluster.Cluster) error {
	if err := registerRoleKeeper(mgr, c); err != nil {
		return err
	}
	neighbours := c.EnqueueAll(&operatorsv1.OperatorGroupList{}, cluster.SameNamespace)
	targeting := c.EnqueueAll(&operatorsv1.OperatorGroupList{}, func(namespace, candidate client.Object) bool {
		group, _ := candidate.(*operatorsv1.OperatorGroup)
		return group.Spec.Selector != nil || slices.Contains(group.Spec.TargetNamespaces, namespace.GetName())
	})
	recorded := c.EnqueueAll(&operatorsv1.OperatorGroupList{}, func(secret, group client.Object) bool {
		return client.ObjectKeyFromObject(secret) == cluster.BoundRecord(group.GetNamespace())
	})
	return builder.ControllerManagedBy(mgr).Named("operatorgroup").
		Watches(&operatorsv1.OperatorGroup{}, neighbours).
		Watches(&v1alpha1.ClusterServiceVersion{}, neighbours, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(cluster.Metadata(cluster.NamespaceKind), targeting).
		Watches(cluster.Metadata(cluster.SecretKind), recorded).
		WithOptions(cluster.ControllerOptions()).
		Complete(&reconciler{cluster: c})
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var group operatorsv1.OperatorGroup
	if err := r.cluster.Get(ctx, request.NamespacedName, &group); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	status, err := r.statusOf(ctx, &group)
	if err == nil && !equality.Semantic.DeepEqual(status, &group.Status) {
		status.LastUpdated = new(metav1.Now())
		err = r.cluster.WriteStatus(ctx, &group, status)
	}
	if err != nil {
		return cluster.Retry(0, err)
	}
	var again time.Duration
	if status.ServiceAccountRef != nil {
		again = accountInterval
	} else if group.IsServiceAccountSpecified() && status.LastUpdated != nil {
		again = cluster.PollInterval(status.LastUpdated.Time)
	}
	return cluster.Retry(again, client.IgnoreNotFound(r.publishAPIs(ctx, &group)))
}

func (r *reconciler) statusOf(ctx context.Context, group *operatorsv1.OperatorGroup) (*operatorsv1.OperatorGroupStatus, error) {
	var all operatorsv1.OperatorGroupList
	if err := r.cluster.List(ctx, &all, client.InNamespace(group.Namespace)); err != nil {
		return nil, err
	}
	targets, noTargets := cluster.Targets(ctx, r.cluster, group)
	var account *corev1.ObjectReference
	reason, noAccount := boundRemovedReason, cluster.BoundKept(ctx, r.cluster, group)
	if group.IsServiceAccountSpecified() {
		reason = operatorsv1.OperatorGroupServiceAccountReason
		account, noAccount = cluster.FindAccount(ctx, r.cluster.Live, olm.GroupOf(group))
	}
	for _, err := range []error{noTargets, noAccount} {
		if err != nil && !cluster.Refused(err) {
			return nil, err
		}
	}
	status := group.Status.DeepCopy()
	status.Namespaces, status.ServiceAccountRef = targets, account
	flag(status, operatorsv1.MutlipleOperatorGroupCondition, operatorsv1.MultipleOperatorGroupsReason, cluster.ExactlyOne(all.Items, group.Namespace))
	flag(status, operatorsv1.OperatorGroupServiceAccountCondition, reason, noAccount)
	flag(status, noTargetsCondition, "NoneFound", noTargets)
	return status, nil
}

// flag sets a condition while there is a fault, and removes it when there is none.
func flag(status *operatorsv1.OperatorGroupStatus, condition, reason string, fault error) {
	if fault == nil {
		meta.RemoveStatusCondition(&status.Conditions, condition)
		return
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: condition, Status: metav1.ConditionTrue, Reason: reason, Message: cluster.Clip(fault.Error())})
}

func (r *reconciler) publishAPIs(ctx context.Context, group *operatorsv1.OperatorGroup) error {
	if group.Spec.StaticProvidedAPIs {
		return nil
	}
	var members v1alpha1.ClusterServiceVersionList
	if err := r.cluster.List(ctx, &members, client.InNamespace(group.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var apis []string
	for i := range members.Items {
		for _, api := range render.Summary(&members.Items[i]).Provides {
			apis = append(apis, api.String())
		}
	}
	slices.Sort(apis)
	return r.cluster.EditMetadata(ctx, group, func(m *metav1.ObjectMeta) {
		if provided := strings.Join(slices.Compact(apis), ","); provided != m.Annotations[operatorsv1.OperatorGroupProvidedAPIsAnnotationKey] {
			metav1.SetMetaDataAnnotation(m, operatorsv1.OperatorGroupProvidedAPIsAnnotationKey, provided)
		}
	})
}
