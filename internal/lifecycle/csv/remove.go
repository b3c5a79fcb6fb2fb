package csv

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// stopDeadline is how long a removal waits for the operator's Pods, which a dead node would never end.
const stopDeadline = time.Minute

// remove takes away, in order, all that makes the API server call the operator, the operator, and its rights.
// So it can finish what it is doing and release its lease. CRDs and their objects stay.
func (p *pass) remove(ctx context.Context) (*verdict, error) {
	if !slices.Contains(p.csv.Finalizers, olm.CleanupFinalizer) {
		return nil, nil
	}
	defer p.cluster.Lock(p.csv)()
	last, replaced, err := p.placeInPackage(ctx)
	if err != nil {
		return nil, err
	}
	callers := []schema.GroupKind{
		{Group: admissionv1.GroupName, Kind: "MutatingWebhookConfiguration"},
		{Group: admissionv1.GroupName, Kind: "ValidatingWebhookConfiguration"},
		{Group: apiregistrationv1.GroupName, Kind: "APIService"},
	}
	if err := p.cluster.Prune(ctx, p.csv, callers, nil); err != nil {
		return nil, err
	}
	// Objects are written here, which the operator's admission webhooks could have refused or altered.
	if err := p.spareData(ctx, replaced); err != nil {
		return nil, err
	}
	if err := p.stopConversions(ctx, last); err != nil {
		return nil, err
	}
	if v, err := p.stopDeployments(ctx); v != nil || err != nil {
		return v, err
	}
	rest := append([]schema.GroupKind{{Group: rbacv1.GroupName, Kind: "RoleBinding"}, {Group: rbacv1.GroupName, Kind: "Role"}, olm.ConditionKind.GroupKind()}, render.ClusterKinds()...)
	if err := p.cluster.Prune(ctx, p.csv, rest, nil); err != nil {
		return nil, err
	}
	return nil, client.IgnoreNotFound(p.cluster.EditMetadata(ctx, p.csv, func(m *metav1.ObjectMeta) {
		m.Finalizers = slices.DeleteFunc(m.Finalizers, func(name string) bool { return name == olm.CleanupFinalizer })
	}))
}

// stopDeployments returns a verdict while one is left. They are deleted in the foreground, so each outlasts its Pods.
func (p *pass) stopDeployments(ctx context.Context) (*verdict, error) {
	left := stopDeadline - time.Since(p.csv.DeletionTimestamp.Time)
	if left <= 0 {
		return nil, nil
	}
	deployments, err := cluster.ListMetadata(ctx, p.cluster.Live, appsv1.SchemeGroupVersion.WithKind("Deployment"),
		client.InNamespace(p.csv.Namespace), client.MatchingLabels(olm.OwnerLabels(p.csv)))
	if err != nil {
		return nil, err
	}
	var waiting *verdict
	for i := range deployments {
		d := &deployments[i]
		orphaned := slices.Contains(p.csv.Finalizers, metav1.FinalizerOrphanDependents) || len(d.OwnerReferences) == 0
		if orphaned {
			continue
		}
		if d.DeletionTimestamp == nil {
			unchanged := client.Preconditions{UID: &d.UID, ResourceVersion: &d.ResourceVersion}
			if err := p.cluster.Delete(ctx, d, unchanged, client.PropagationPolicy(metav1.DeletePropagationForeground)); client.IgnoreNotFound(err) != nil {
				return nil, fmt.Errorf("remove %s: %w", cluster.Describe(d), err)
			}
		}
		p.lookAgain(left)
		waiting = &verdict{v1alpha1.CSVPhaseDeleting, v1alpha1.CSVReasonWaitingForCleanupToComplete, "waiting for the operator's Pods to end"}
	}
	return waiting, nil
}

// placeInPackage reports whether a plan installed this ClusterServiceVersion and it is the last of its package here,
// and whether another of its package stays.
func (p *pass) placeInPackage(ctx context.Context) (last, replaced bool, err error) {
	releases, err := release.List(ctx, p.cluster, p.csv.Namespace)
	if err != nil || release.Installed(releases, p.csv) == nil && olm.PackageOf(p.csv) == "" {
		return false, false, err
	}
	operators, err := p.cluster.Operators(ctx)
	replaced = slices.ContainsFunc(operators, func(o cluster.Operator) bool { return o.CSV.UID != p.csv.UID && isNextTo(o.CSV, p.csv) })
	return !replaced && release.Installed(releases, p.csv) != nil, replaced, err
}
