package installplan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// followsSubscriptions picks the plans that OLM left unfinished in the namespace of a Subscription.
func followsSubscriptions(sub, candidate client.Object) bool {
	plan, _ := candidate.(*v1alpha1.InstallPlan)
	return cluster.SameNamespace(sub, plan) && plan.Annotations[olm.MovesAnnotation] != "" && plan.Status.Phase != v1alpha1.InstallPlanPhaseComplete
}

// follow keeps the status of a plan that OLM left unfinished. Nothing of it is carried out: its Subscriptions take its
// approval for plans of their own.
func (r *reconciler) follow(ctx context.Context, plan *v1alpha1.InstallPlan, moves map[types.UID]olm.Move) error {
	open, err := r.openMoves(ctx, plan.Namespace, moves)
	if err != nil {
		return err
	}
	status := plan.Status.DeepCopy()
	status.BundleLookups = nil
	switch {
	case !plan.Spec.Approved && len(open) == 0:
		return client.IgnoreNotFound(r.cluster.Delete(ctx, plan, client.Preconditions{ResourceVersion: &plan.ResourceVersion}))
	case !plan.Spec.Approved:
		status.Phase = v1alpha1.InstallPlanPhaseRequiresApproval
	case len(open) > 0:
		status.Phase, status.Message, status.Conditions = v1alpha1.InstallPlanPhaseInstalling, cluster.Clip(strings.Join(open, "; ")), nil
	default:
		status.Phase, status.Message = v1alpha1.InstallPlanPhaseComplete, ""
		status.Conditions = []v1alpha1.InstallPlanCondition{v1alpha1.ConditionMet(v1alpha1.InstallPlanInstalled, new(metav1.Now()))}
	}
	if status.CatalogSources == nil {
		status.CatalogSources = []string{} // the schema requires it
	}
	if status.Phase == plan.Status.Phase && status.Message == plan.Status.Message {
		return nil
	}
	return r.cluster.WriteStatus(ctx, plan, status)
}

// openMoves says, in a sentence each, which moves are yet to be made.
func (r *reconciler) openMoves(ctx context.Context, namespace string, moves map[types.UID]olm.Move) ([]string, error) {
	subscriptions, err := cluster.Subscriptions(ctx, r.cluster, namespace)
	if err != nil {
		return nil, err
	}
	operators, err := r.cluster.Operators(ctx)
	if err != nil {
		return nil, err
	}
	var open []string
	for _, pkg := range slices.Sorted(maps.Keys(subscriptions)) {
		sub := subscriptions[pkg]
		var installed []string
		for _, operator := range operators {
			if operator.CSV.Namespace == namespace && olm.PackageOf(operator.CSV) == pkg {
				installed = append(installed, operator.CSV.Name)
			}
		}
		if move, has := moves[sub.UID]; has && !slices.Contains(installed, move.To) && (len(installed) == 0 || slices.Contains(installed, move.From)) {
			obstacle, _ := olm.Obstacle(sub)
			open = append(open, fmt.Sprintf("Subscription %s: %s", sub.Name, cmp.Or(obstacle, "installing "+move.To)))
		}
	}
	return open, nil
}

// leftByOLM reports whether an object came with a bundle that OLM installed, and is nobody's.
// OLM ties a bundle's own RBAC to no owner, though it may set the label olm.owner alone, and leaves it behind.
func leftByOLM(live *unstructured.Unstructured) bool {
	return live.GetKind() != bundle.CRDKind && live.GetKind() != v1alpha1.ClusterServiceVersionKind && olm.FromOLMPlan(live) &&
		olm.PackageOf(live) == "" && live.GetLabels()[olm.OwnerKindLabel] == "" && len(live.GetOwnerReferences()) == 0
}

// forgetReplaced takes OLM's note of the replaced release off the CRD that a step will write over.
func (in *install) forgetReplaced(s *step) {
	if s.live.GetKind() != bundle.CRDKind || in.release.Replaces == "" {
		return
	}
	annotations := s.live.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, value string) bool {
		return strings.HasPrefix(key, olm.InstalledAlongsidePrefix) && value == in.csv.Namespace+"/"+in.release.Replaces
	})
	s.live.SetAnnotations(annotations)
}
