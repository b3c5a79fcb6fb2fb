package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
)

// An ApproveRequest asks for the waiting InstallPlan of one operator to be carried out.
type ApproveRequest struct {
	Package string
	// Namespace may be empty if the package is in just one.
	Namespace string
	// InstallPlan, unless it is empty, names the plan that was reviewed. Any other is refused.
	InstallPlan string
	// Accept holds the IDs of findings that are not to refuse it.
	Accept []string
}

// PlanApproval checks the waiting plan as [Admin.PlanUpgrade] does a hop, and changes nothing.
// If the Subscription is so new that the manager has yet to act on it, it waits for that.
func (a *Admin) PlanApproval(ctx context.Context, request ApproveRequest, progress Progress) (m Move, err error) {
	var r *record
	var plan *v1alpha1.InstallPlan
	err = await(ctx, progress, func() (seen look, err error) {
		if m, r, err = a.startMove(ctx, request.Namespace, request.Package); err != nil {
			return look{state: err.Error(), final: true}, nil
		}
		plan, err = a.waitingPlan(ctx, r.subscription())
		seen = look{done: plan != nil || r.subscription().Status.CurrentCSV != "", state: m.Operator.Message}
		if _, failed := olm.Obstacle(r.subscription()); failed {
			seen.patience = resolutionPatience // it may have been applied together with its catalog
		}
		return seen, err
	})
	switch {
	case err != nil && r == nil:
		return m, err
	case err != nil:
		return m, fmt.Errorf("%s has no plan to approve: %w", request.Package, err)
	case plan == nil:
		return m, fmt.Errorf("no plan of %s waits for approval; 'operon upgrade %[1]s -n %s --dry-run' says what could come next", r.pkg, r.namespace)
	case request.InstallPlan != "" && request.InstallPlan != plan.Name:
		return m, fmt.Errorf("the plan that waits is %s, for %s, and not %s; review it with --dry-run", plan.Name, r.subscription().Status.CurrentCSV, request.InstallPlan)
	}
	m.InstallPlan = plan.Name
	err = a.complete(ctx, &m, r, request.Accept, plan)
	return m, err
}

// waitingPlan returns the plan whose approval a Subscription is waiting for, or nil.
func (a *Admin) waitingPlan(ctx context.Context, sub *v1alpha1.Subscription) (*v1alpha1.InstallPlan, error) {
	if sub.Status.InstallPlanRef == nil {
		return nil, nil
	}
	plan := &v1alpha1.InstallPlan{}
	err := a.client.Get(ctx, client.ObjectKey{Namespace: sub.Namespace, Name: sub.Status.InstallPlanRef.Name}, plan)
	if err != nil || plan.Spec.Approved || len(plan.Spec.ClusterServiceVersionNames) == 0 {
		return nil, client.IgnoreNotFound(err)
	}
	return plan, nil
}

// targetOf names the release that a plan would move a Subscription to.
func targetOf(plan *v1alpha1.InstallPlan, sub *v1alpha1.Subscription) string {
	if moves, inherited := olm.Moves(plan); inherited {
		return moves[sub.UID].To
	}
	return plan.Spec.ClusterServiceVersionNames[0]
}

// approvalOf returns the change that approves one Subscription's part of a plan.
// A plan that OLM left may span several. It then stays as it is for the others, and this one's part gets a plan of its own.
func approvalOf(plan *v1alpha1.InstallPlan, sub *v1alpha1.Subscription) Change {
	moves, _ := olm.Moves(plan)
	if len(moves) <= 1 {
		return changeOf(approve, plan)
	}
	part, _ := json.Marshal(map[types.UID]olm.Move{sub.UID: moves[sub.UID]}) // it is only text
	return changeOf(create, &v1alpha1.InstallPlan{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: plan.Namespace, Name: "install-" + olm.Hash(string(plan.UID), string(sub.UID)),
			Annotations:     map[string]string{olm.MovesAnnotation: string(part)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: v1alpha1.SubscriptionCRDAPIVersion, Kind: v1alpha1.SubscriptionKind, Name: sub.Name, UID: sub.UID}},
		},
		Spec: v1alpha1.InstallPlanSpec{ClusterServiceVersionNames: []string{moves[sub.UID].To}, Approval: v1alpha1.ApprovalManual, Approved: true},
	})
}

// writeApproval approves a plan unless it has been withdrawn, or is no longer for what it was when it was read.
func writeApproval(ctx context.Context, writer client.Writer, plan client.Object) error {
	operations := []operation{{"test", "/metadata/uid", plan.GetUID()}}
	for _, name := range []string{olm.ReleaseAnnotation, olm.MovesAnnotation} {
		if value, has := plan.GetAnnotations()[name]; has {
			operations = append(operations, operation{"test", annotationPath(name), value})
		}
	}
	patch, err := json.Marshal(append(operations, operation{"add", "/spec/approved", true}))
	if err != nil {
		return err
	}
	err = writer.Patch(ctx, plan, client.RawPatch(types.JSONPatchType, patch))
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
		return errPlanChanged
	}
	return err
}

var errPlanChanged = errors.New("it has been withdrawn or replaced since it was checked; run this again to see what waits now")
