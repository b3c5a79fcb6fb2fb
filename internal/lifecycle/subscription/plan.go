package subscription

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/resolve"
)

// keptPlans is how many plans of a Subscription stay, each with its stored release.
const keptPlans = 5

// generation returns how many plans the Subscription has had.
func (p *pass) generation() int {
	if plan := p.latestPlan(); plan != nil {
		return max(plan.Spec.Generation, p.sub.Status.InstallPlanGeneration)
	}
	return p.sub.Status.InstallPlanGeneration
}

func (p *pass) act(ctx context.Context) error {
	if err := p.record(ctx); err != nil {
		return err
	}
	if p.next != nil {
		if err := p.plan(ctx); err != nil {
			return err
		}
	}
	if err := p.dropPlans(ctx); err != nil {
		return err
	}
	return p.unlabelOldPlans(ctx)
}

// plan makes the plan for the choice, unless the one that is waiting is for just that.
func (p *pass) plan(ctx context.Context) error {
	wanted, err := p.assemble(ctx)
	if err != nil {
		return err
	}
	repair := p.sub.Annotations[olm.RepairAnnotation]
	if waiting := p.unfinishedPlan(); waiting != nil {
		if p.isStuckOn(waiting, wanted) {
			return nil
		}
		wanted.Origin = release.OriginOf(p.sub, waiting.Spec.Generation)
		id, err := wanted.ID()
		stored := slices.ContainsFunc(p.releases, func(entry release.Entry) bool { return entry.ID == id })
		if err != nil || stored && id == waiting.Annotations[olm.ReleaseAnnotation] && repair == waiting.Annotations[olm.RepairAnnotation] {
			return err
		}
	}
	if err := release.CheckSize(wanted.Bundle); err != nil {
		return cluster.Refuse(preventedResolution, "%v", err)
	}
	if err := p.checkDependencies(ctx, wanted); err != nil {
		return err
	}
	wanted.Origin = release.OriginOf(p.sub, p.generation()+1)
	id, err := release.Save(ctx, p.cluster, wanted)
	if err != nil {
		return err
	}
	plan := wanted.InstallPlan(id)
	plan.Spec.Approved = plan.Spec.Approved || p.next.approved || p.wasApprovedWithDependent(wanted)
	if repair != "" {
		plan.Annotations[olm.RepairAnnotation] = repair
	}
	if err := p.cluster.Create(ctx, plan); err != nil {
		return fmt.Errorf("create InstallPlan %s: %w", plan.Name, err)
	}
	p.plans = append(p.plans, *plan)
	if len(wanted.Grants) > 0 {
		p.recordEvent(ctx, corev1.EventTypeNormal, "NewPermissions", wanted.Bundle.CSV.Name+" asks for new permissions: "+strings.Join(wanted.Grants, "; "))
	}
	return nil
}

// isStuckOn reports whether a plan has met an error while it was installing just this bundle. It keeps its approval,
// although what it has written so far, such as its dependencies' Subscriptions, would make for another plan now.
func (p *pass) isStuckOn(plan *v1alpha1.InstallPlan, wanted *release.Release) bool {
	entry := p.entryOf(plan)
	return entry != nil && plan.Status.Phase == v1alpha1.InstallPlanPhaseInstalling && hasStumbled(plan) &&
		entry.Cause == wanted.Cause && entry.Content == release.Content(wanted.Bundle) &&
		wanted.ApprovalReason == plan.Annotations[olm.ApprovalReasonAnnotation] && p.sub.Annotations[olm.RepairAnnotation] == plan.Annotations[olm.RepairAnnotation]
}

// assemble returns the chosen release, without its origin.
func (p *pass) assemble(ctx context.Context) (wanted *release.Release, err error) {
	if p.next.stored != "" {
		wanted, err = p.load(ctx, p.next.stored)
	} else {
		wanted, err = load(ctx, p.next.last())
	}
	if err != nil {
		return nil, err
	}
	wanted.Lineage, wanted.Dependencies = p.next.lineage, nil
	if wanted.Cause != release.Repair {
		wanted.Replaces = p.replacedBy(wanted.Bundle.CSV.Name)
	}
	for _, step := range p.next.steps[:max(len(p.next.steps)-1, 0)] {
		wanted.Dependencies = append(wanted.Dependencies, release.Dependency{
			Package: step.Package, Channel: step.Channel, CSV: step.Name, Source: sourceOf(step), Provides: step.Provides, Manual: isManual(p.sub),
		})
	}
	return wanted, p.settleApproval(ctx, wanted)
}

// replacedBy returns the spec.replaces of the chosen release, which is never its own name though it may be written over itself.
func (p *pass) replacedBy(name string) string {
	candidates := []string{p.next.replaces}
	if current := p.current(); current != nil && p.next.replaces != "" {
		candidates = append(candidates, current.Name, current.Spec.Replaces)
	}
	return cmp.Or(slices.DeleteFunc(candidates, func(other string) bool { return other == name })...)
}

func load(ctx context.Context, step resolve.Step) (*release.Release, error) {
	b, err := step.Source.Catalog.Load(ctx, step.Release)
	if errors.Is(err, sources.ErrPulling) {
		return nil, err
	} else if err != nil {
		return nil, cluster.Refuse(preventedResolution, "%v", err)
	}
	return &release.Release{Source: sourceOf(step), Bundle: b}, nil
}

func sourceOf(step resolve.Step) release.Source {
	return release.Source{Namespace: step.Source.Namespace, Name: step.Source.Name}
}

// checkDependencies keeps an operator from being installed without one that it needs and that would be refused.
func (p *pass) checkDependencies(ctx context.Context, wanted *release.Release) error {
	needed := slices.DeleteFunc(slices.Clone(p.next.steps), func(step resolve.Step) bool { return p.peers[step.Package] != nil })
	for _, step := range append(needed, p.next.along...) {
		if step.Source.Catalog == nil {
			continue // another Subscription's rollback, which its own plan checks
		}
		other, err := load(ctx, step)
		if err != nil {
			return err
		}
		other.Dependencies, other.Replaces = wanted.Dependencies, step.Replaces
		if err := installplan.Check(ctx, p.cluster, other, p.group); cluster.Refused(err) {
			return cluster.Refuse(notSatisfiable, "%s needs %s, which cannot be installed: %v", cmp.Or(step.RequiredBy, wanted.Bundle.CSV.Name), step.Name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// dropPlans deletes the plans that will never be carried out, those of another package, and the oldest of those that were.
func (p *pass) dropPlans(ctx context.Context) error {
	var kept []v1alpha1.InstallPlan
	for i, plan := range p.plans {
		finished := plan.Status.Phase == v1alpha1.InstallPlanPhaseComplete
		wanted := i == len(p.plans)-1 && !p.withdraw
		if (wanted || finished && i >= len(p.plans)-keptPlans) && (!p.isStray(plan) || p.isBusy()) {
			kept = append(kept, plan)
			continue
		}
		// The precondition spares a plan that was approved or finished after it was read.
		if err := p.cluster.Delete(ctx, &plan, client.Preconditions{ResourceVersion: &plan.ResourceVersion}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete InstallPlan %s: %w", plan.Name, err)
		}
	}
	p.plans = kept
	return nil
}

// unlabelOldPlans leaves the package's label on the newest plan alone. Scripts find the one to approve by it.
func (p *pass) unlabelOldPlans(ctx context.Context) error {
	label := olm.PackageLabel(p.sub.Spec.Package, p.sub.Namespace)
	if len(p.plans) == 0 || p.inherited.waits {
		return nil
	}
	old := slices.Clone(p.plans[:len(p.plans)-1])
	for _, plan := range p.otherPlans {
		if plan.GenerateName != "" { // OLM's
			old = append(old, plan)
		}
	}
	for i := range old {
		if err := p.cluster.EditMetadata(ctx, &old[i], func(m *metav1.ObjectMeta) { delete(m.Labels, label) }); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
