package components

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// maxOfAKind keeps an Operator well beneath the size that the API server can store.
const maxOfAKind = 200

// A kind is one of those that an Operator lists.
type kind struct {
	schema.GroupVersionKind
	// metadata is set if the cache holds no more than that.
	metadata    bool
	clusterWide bool
}

// kinds are those that OLM lists, in its order, which is by name.
var kinds = []kind{
	{GroupVersionKind: apiregistrationv1.SchemeGroupVersion.WithKind("APIService"), clusterWide: true},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), clusterWide: true},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"), clusterWide: true},
	{GroupVersionKind: v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)},
	{GroupVersionKind: cluster.ConfigMapKind, metadata: true},
	{GroupVersionKind: cluster.CRDKind, metadata: true, clusterWide: true},
	{GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("Deployment")},
	{GroupVersionKind: v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.InstallPlanKind)},
	{GroupVersionKind: cluster.NamespaceKind, metadata: true, clusterWide: true},
	{GroupVersionKind: olm.ConditionKind, metadata: true},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind("Role")},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind("RoleBinding")},
	{GroupVersionKind: cluster.SecretKind, metadata: true},
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Service")},
	{GroupVersionKind: cluster.ServiceAccountKind, metadata: true},
	{GroupVersionKind: v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.SubscriptionKind)},
}

var scheme = sync.OnceValue(olm.NewScheme)

// empty returns the kind, or its list, in the form that the cache holds.
func (k kind) empty(suffix string) runtime.Object {
	named := k.GroupVersion().WithKind(k.Kind + suffix)
	var empty runtime.Object
	switch {
	case !k.metadata:
		empty, _ = scheme().New(named) // the scheme has all of kinds
	case suffix == "":
		empty = &metav1.PartialObjectMetadata{}
	default:
		empty = &metav1.PartialObjectMetadataList{}
	}
	empty.GetObjectKind().SetGroupVersionKind(named)
	return empty
}

func (k kind) object() client.Object { return k.empty("").(client.Object) }

// componentsOf lists what has the label of an install, in its namespace and at cluster scope.
func (r *reconciler) componentsOf(ctx context.Context, in *install) (*operatorsv1.Components, error) {
	label := olm.PackageLabel(in.pkg, in.namespace)
	components := &operatorsv1.Components{LabelSelector: &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: label, Operator: metav1.LabelSelectorOpExists}},
	}}
	for _, k := range kinds {
		objects, err := r.list(ctx, k, in.namespace, label)
		if err != nil {
			return nil, fmt.Errorf("list %s objects: %w", k.Kind, err)
		}
		for _, object := range objects[:min(len(objects), maxOfAKind)] {
			conditions, err := r.conditionsOf(ctx, k, object)
			if client.IgnoreNotFound(err) != nil {
				return nil, fmt.Errorf("read the conditions of %s %s: %w", k.Kind, object.GetName(), err)
			}
			components.Refs = append(components.Refs, operatorsv1.RichReference{
				ObjectReference: &corev1.ObjectReference{APIVersion: k.GroupVersion().String(), Kind: k.Kind, Namespace: object.GetNamespace(), Name: object.GetName()},
				Conditions:      conditions,
			})
		}
	}
	return components, nil
}

// list returns the cache's own copies, by name.
func (r *reconciler) list(ctx context.Context, k kind, namespace, label string) ([]client.Object, error) {
	if k.clusterWide {
		namespace = metav1.NamespaceAll
	}
	list := k.empty("List").(client.ObjectList)
	if err := r.cluster.List(ctx, list, client.InNamespace(namespace), client.HasLabels{label}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	var objects []client.Object
	err := meta.EachListItem(list, func(item runtime.Object) error {
		objects = append(objects, item.(client.Object))
		return nil
	})
	slices.SortFunc(objects, func(a, b client.Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return objects, err
}

// conditionsOf returns an object's status.conditions. For a ClusterServiceVersion, whose conditions are its history,
// it returns the present phase as one.
func (r *reconciler) conditionsOf(ctx context.Context, k kind, object client.Object) ([]operatorsv1.Condition, error) {
	switch object := object.(type) {
	case *v1alpha1.ClusterServiceVersion:
		if status := &object.Status; status.Phase != v1alpha1.CSVPhaseNone {
			return []operatorsv1.Condition{{
				Type: operatorsv1.ConditionType(status.Phase), Status: corev1.ConditionTrue, Reason: string(status.Reason), Message: status.Message,
				LastUpdateTime: status.LastUpdateTime, LastTransitionTime: status.LastTransitionTime,
			}}, nil
		}
	case *v1alpha1.Subscription:
		return recast(object.Status.Conditions)
	case *v1alpha1.InstallPlan:
		return recast(object.Status.Conditions)
	case *appsv1.Deployment:
		return recast(object.Status.Conditions)
	case *apiregistrationv1.APIService:
		return recast(object.Status.Conditions)
	}
	switch k.GroupVersionKind {
	case cluster.CRDKind:
		definition, err := r.definitions.Of(ctx, r.cluster.Live, object)
		if err != nil {
			return nil, err
		}
		return recast(definition.Conditions)
	case olm.ConditionKind:
		return r.ownConditions(ctx, object)
	}
	return nil, nil
}

// ownConditions returns what an operator says of itself, which the cache does not hold.
func (r *reconciler) ownConditions(ctx context.Context, cached client.Object) ([]operatorsv1.Condition, error) {
	if cached.GetGeneration() <= 1 {
		return nil, nil // it has said nothing yet
	}
	var condition operatorsv2.OperatorCondition
	if err := r.cluster.Live.Get(ctx, client.ObjectKeyFromObject(cached), &condition); err != nil {
		return nil, err
	}
	return recast(condition.Status.Conditions)
}

// recast copies conditions of any kind by their JSON, in which all kinds agree.
func recast[T any](given []T) (conditions []operatorsv1.Condition, err error) {
	const most = 10
	text, err := json.Marshal(given[:min(len(given), most)])
	if err == nil {
		err = json.Unmarshal(text, &conditions)
	}
	for i := range conditions {
		conditions[i].Message = cluster.Clip(conditions[i].Message)
	}
	return conditions, err
}
