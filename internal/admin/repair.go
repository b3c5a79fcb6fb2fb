package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
)

// A Repair is the plan to install an operator's stored release again, which restores what was deleted or revoked.
type Repair struct {
	// Operator is described as it was before.
	Operator Operator `json:"operator"`
	Changes  []Change `json:"changes"`

	// request is the value of [olm.RepairAnnotation] by which the InstallPlan is known.
	request string
}

// PlanRepair checks that a package can be repaired, and changes nothing. With no namespace, it must be in just one.
func (a *Admin) PlanRepair(ctx context.Context, namespace, pkg string) (Repair, error) {
	r, err := a.theOne(ctx, namespace, pkg)
	switch {
	case err != nil:
		return Repair{}, err
	case r.csv() == nil:
		return Repair{}, fmt.Errorf("%s has not been installed yet, so there is nothing to repair; 'operon status %[1]s -n %s' says why", pkg, r.namespace)
	case olm.PackageOf(r.csv()) == "":
		return Repair{}, fmt.Errorf("%s was applied by hand, so it has no stored release and is granted nothing; 'operon status %[1]s -n %s' says what to give it", pkg, r.namespace)
	case r.subscription() == nil:
		return Repair{}, fmt.Errorf("%s has no Subscription, and only that can grant permissions; 'operon install %[1]s -n %s' makes one", pkg, r.namespace)
	}
	operators, err := a.describe(ctx, []*record{r})
	if err != nil {
		return Repair{}, err
	}
	plan := Repair{Operator: operators[0], request: time.Now().UTC().Format(time.RFC3339Nano)}
	asking := r.subscription().DeepCopy()
	metav1.SetMetaDataAnnotation(&asking.ObjectMeta, olm.RepairAnnotation, plan.request)
	plan.Changes = []Change{updateOf(r.subscription(), asking)}
	return plan, a.rehearse(ctx, plan.Changes)
}

// Repair carries out a plan, approves the InstallPlan if that needs it, and returns once the operator has succeeded.
func (a *Admin) Repair(ctx context.Context, plan Repair, progress Progress) (Operator, error) {
	if err := a.carryOut(ctx, plan.Changes, progress); err != nil {
		return Operator{}, err
	}
	var repaired Operator
	err := await(ctx, progress, func() (seen look, err error) {
		if seen, err = a.lookAtRepair(ctx, plan); err != nil || !seen.done {
			return seen, err
		}
		repaired, seen, err = a.lookAtOperator(ctx, plan.Operator)
		return seen, err
	})
	if err != nil {
		return repaired, fmt.Errorf("%s is not repaired: %w\nThe manager goes on trying. Follow it with 'operon status %[1]s -n %[3]s'", plan.Operator.Package, err, plan.Operator.Namespace)
	}
	return repaired, nil
}

// lookAtRepair follows the InstallPlan that answers the request.
func (a *Admin) lookAtRepair(ctx context.Context, plan Repair) (look, error) {
	var plans v1alpha1.InstallPlanList
	if err := a.list(ctx, plan.Operator.Namespace, &plans); err != nil {
		return look{}, err
	}
	var unfinished *v1alpha1.InstallPlan
	var inItsPlace string
	for _, made := range plans.Items {
		// A later upgrade's plan has the annotation too, and is not ours to approve.
		names := made.Spec.ClusterServiceVersionNames
		if made.Annotations[olm.RepairAnnotation] != plan.request || len(names) == 0 {
			continue
		}
		switch {
		case made.Status.Phase == v1alpha1.InstallPlanPhaseComplete:
			return look{done: true}, nil
		case names[0] == plan.Operator.CSV:
			unfinished = &made
		case !made.Spec.Approved:
			inItsPlace = made.Name
		}
	}
	if unfinished != nil && !unfinished.Spec.Approved {
		approved := unfinished.DeepCopy()
		approved.Spec.Approved = true
		return look{state: "approving InstallPlan " + approved.Name}, a.client.Patch(ctx, approved, client.MergeFrom(unfinished))
	}
	var sub v1alpha1.Subscription
	if err := a.client.Get(ctx, client.ObjectKey{Namespace: plan.Operator.Namespace, Name: plan.Operator.Subscription}, &sub); err != nil {
		return look{}, err
	}
	for _, kind := range []v1alpha1.SubscriptionConditionType{v1alpha1.SubscriptionResolutionFailed, v1alpha1.SubscriptionInstallPlanFailed} {
		if message := sub.Status.GetCondition(kind).Message; message != "" {
			return look{state: message, patience: patience}, nil
		}
	}
	if pending := sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanPending); inItsPlace != "" && planNameOf(&sub) == inItsPlace {
		return look{state: pending.Message, patience: patience}, nil // the repair was refused, and the next release waits for approval
	}
	return look{state: "installing " + plan.Operator.CSV + " again"}, nil
}

// lookAtOperator is done once the operator has succeeded, whether or not an upgrade is waiting.
// It takes no failure for final, since the one that was repaired may show for a while yet.
func (a *Admin) lookAtOperator(ctx context.Context, o Operator) (Operator, look, error) {
	records, err := a.records(ctx, o.Namespace)
	if err != nil {
		return o, look{}, err
	}
	r := find(records, o.Package, o.Namespace)
	if r == nil {
		return o, look{state: "it has been uninstalled", patience: patience}, nil
	}
	h, err := a.health(ctx, r)
	o = r.operator(h)
	return o, look{done: o.Phase == string(v1alpha1.CSVPhaseSucceeded), state: h.message}, err
}
