package operatorgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// A roleKeeper makes the roles that the manager offers to administrators. It binds none of them.
//
// A request names a namespace, for the roles that follow from its OperatorGroups, or none, for the cluster's own.
type roleKeeper struct{ cluster *cluster.Cluster }

func registerRoleKeeper(mgr manager.Manager, c *cluster.Cluster) error {
	to := func(namespaceOf func(client.Object) (string, bool)) handler.EventHandler {
		return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
			if namespace, concerned := namespaceOf(object); concerned {
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: namespace}}}
			}
			return nil
		})
	}
	itsNamespace := to(func(object client.Object) (string, bool) { return object.GetNamespace(), true })
	itsGroup := to(func(role client.Object) (string, bool) {
		tags := role.GetLabels()
		return tags[olm.OwnerNamespaceLabel], tags[olm.OwnerKindLabel] == operatorsv1.OperatorGroupKind || role.GetName() == viewRoleName
	})
	itsSubject := to(func(secret client.Object) (string, bool) {
		if entry, is := release.EntryOf(secret); is {
			return entry.Namespace, entry.Receipt != nil
		}
		return recordedNamespace(secret)
	})
	itsProviders := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, role client.Object) (requests []reconcile.Request) {
		var csvs v1alpha1.ClusterServiceVersionList
		if err := c.List(ctx, &csvs, client.UnsafeDisableDeepCopy); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot tell which groups a role concerns")
		}
		for i := range csvs.Items {
			if csv := &csvs.Items[i]; render.IsAPIRoleOf(role, csv) {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: csv.Namespace}})
			}
		}
		return requests
	})
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return builder.ControllerManagedBy(mgr).Named("roles").
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			queue.Add(reconcile.Request{})
			return nil
		})).
		Watches(&operatorsv1.OperatorGroup{}, itsNamespace, specChanged).
		Watches(&v1alpha1.ClusterServiceVersion{}, itsNamespace, specChanged).
		Watches(cluster.Metadata(cluster.SecretKind), itsSubject).
		Watches(&rbacv1.Role{}, itsGroup).
		Watches(&rbacv1.ClusterRole{}, itsGroup).
		Watches(&rbacv1.ClusterRole{}, itsProviders, builder.WithPredicates(predicate.NewPredicateFuncs(func(role client.Object) bool { return render.IsAPIRole(role) }))).
		WithOptions(cluster.ControllerOptions()).
		Complete(&roleKeeper{cluster: c})
}

// recordedNamespace returns the namespace whose [cluster.BoundRecord] a Secret is, if any.
func recordedNamespace(secret client.Object) (string, bool) {
	namespace, is := strings.CutPrefix(secret.GetName(), cluster.BoundRecordPrefix)
	return namespace, is && secret.GetNamespace() == olm.Namespace
}

func (k *roleKeeper) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if request.Namespace == "" {
		return cluster.Retry(0, k.ensure(ctx, viewRole()))
	}
	wanted, err := k.rolesFor(ctx, request.Namespace)
	if err != nil {
		return cluster.Retry(0, err)
	}
	if err := k.withdraw(ctx, request.Namespace, wanted); err != nil {
		return cluster.Retry(0, err)
	}
	for _, role := range wanted {
		if err := k.ensure(ctx, role); err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return cluster.Retry(0, err)
		}
	}
	return reconcile.Result{}, nil
}

// rolesFor returns the roles of a namespace's groups. It offers none to tenants before the bound is on record.
func (k *roleKeeper) rolesFor(ctx context.Context, namespace string) ([]client.Object, error) {
	var groups operatorsv1.OperatorGroupList
	if err := k.cluster.List(ctx, &groups, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	operators, err := k.cluster.Operators(ctx)
	if err != nil {
		return nil, err
	}
	var members []*v1alpha1.ClusterServiceVersion
	for _, operator := range operators {
		if operator.CSV.Namespace == namespace {
			members = append(members, operator.CSV)
		}
	}
	var existing rbacv1.ClusterRoleList
	if err := k.cluster.List(ctx, &existing, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	var wanted []client.Object
	for i := range groups.Items {
		group := &groups.Items[i]
		var roles []client.Object
		if len(groups.Items) == 1 && group.IsServiceAccountSpecified() {
			if err := k.recordBound(ctx, group); err != nil {
				return nil, err
			}
			roles = tenantRoles(group)
		}
		for _, role := range render.GroupRoles(namespace, group.Name, members, existing.Items) {
			roles = append(roles, role)
		}
		for _, role := range roles {
			role.SetLabels(labels.Merge(groupLabels(namespace), labels.Set{olm.OwnerLabel: olm.Shorten(group.Name, validation.LabelValueMaxLength)}))
		}
		wanted = append(wanted, roles...)
	}
	return wanted, nil
}

func groupLabels(namespace string) map[string]string {
	return map[string]string{olm.ManagedLabel: "true", olm.OwnerKindLabel: operatorsv1.OperatorGroupKind, olm.OwnerNamespaceLabel: namespace}
}

// ensure writes a role, unless somebody else has one of that name.
func (k *roleKeeper) ensure(ctx context.Context, role client.Object) error {
	desired := &unstructured.Unstructured{}
	if err := k.cluster.Scheme().Convert(role, desired, nil); err != nil {
		return err
	}
	if role.GetNamespace() == "" {
		desired.Object["aggregationRule"] = nil // one that OLM made has it
	}
	cached, _ := role.DeepCopyObject().(client.Object)
	if err := k.cluster.Get(ctx, client.ObjectKeyFromObject(role), cached); client.IgnoreNotFound(err) != nil || err == nil && cluster.UpToDate(cached, desired) {
		return err
	}
	live, err := k.cluster.Fetch(ctx, desired)
	if err != nil || live != nil && live.GetLabels()[olm.ManagedLabel] != "true" {
		return err
	}
	_, err = k.cluster.Write(ctx, live, desired)
	return err
}

// withdraw deletes the roles of a namespace's groups, past and present, that are not wanted.
// Those that OLM made have the same labels, and stay: bindings may rely on names that it no longer gives.
func (k *roleKeeper) withdraw(ctx context.Context, namespace string, wanted []client.Object) error {
	var roles rbacv1.RoleList
	var clusterRoles rbacv1.ClusterRoleList
	ours := client.MatchingLabels(groupLabels(namespace))
	if err := errors.Join(k.cluster.List(ctx, &roles, ours, client.InNamespace(namespace)), k.cluster.List(ctx, &clusterRoles, ours)); err != nil {
		return err
	}
	var made []client.Object
	for i := range roles.Items {
		made = append(made, &roles.Items[i])
	}
	for i := range clusterRoles.Items {
		made = append(made, &clusterRoles.Items[i])
	}
	for _, role := range made {
		isIt := func(other client.Object) bool {
			return client.ObjectKeyFromObject(other) == client.ObjectKeyFromObject(role)
		}
		if slices.ContainsFunc(wanted, isIt) || role.GetAnnotations()[olm.AppliedAnnotation] == "" {
			continue
		}
		if err := k.cluster.Delete(ctx, role, client.Preconditions{UID: new(role.GetUID())}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the role %s: %w", role.GetName(), err)
		}
	}
	return nil
}
