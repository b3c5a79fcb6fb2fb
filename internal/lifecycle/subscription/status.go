package subscription

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

func (p *pass) recordEvent(ctx context.Context, kind, reason, message string) {
	p.cluster.RecordEvent(ctx, *reference(v1alpha1.SubscriptionKind, p.sub), kind, reason, message)
}

func (p *pass) report(ctx context.Context) error {
	now := metav1.Now()
	status := p.status(now)
	if equality.Semantic.DeepEqual(status, p.sub.Status) {
		return nil
	}
	status.LastUpdated = now
	return p.cluster.WriteStatus(ctx, p.sub, &status)
}

func (p *pass) status(now metav1.Time) v1alpha1.SubscriptionStatus {
	was := p.sub.Status
	status := v1alpha1.SubscriptionStatus{LastUpdated: was.LastUpdated, InstallPlanGeneration: p.generation(), CatalogHealth: p.catalogHealth(now)}
	if plan := cmp.Or(p.awaitedPlan(), p.latestPlan()); plan != nil {
		status.InstallPlanRef = reference(v1alpha1.InstallPlanKind, plan)
		status.Install = v1alpha1.NewInstallPlanReference(status.InstallPlanRef)
	}
	status.CurrentCSV, status.InstalledCSV, status.State = p.progress()
	conditions := []*v1alpha1.SubscriptionCondition{
		p.catalogCondition(), p.resolutionCondition(), p.planCondition(), p.operatorCondition(), p.failureCondition(), p.mismatchCondition(), p.settingsCondition(),
	}
	for _, condition := range append(conditions, p.deprecations(status.InstalledCSV)...) {
		if condition == nil {
			continue // absent, and not false: Argo CD takes some false conditions for faults
		}
		condition.LastTransitionTime = &now
		if old := was.GetCondition(condition.Type); old.Status == condition.Status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
		status.Conditions = append(status.Conditions, *condition)
	}
	return status
}

// progress returns the release that the Subscription is heading for, the one that last succeeded, and the state.
func (p *pass) progress() (current, installed string, state v1alpha1.SubscriptionState) {
	for _, csv := range p.csvs {
		if csv.Name == p.sub.Status.InstalledCSV || csv.Status.Phase == v1alpha1.CSVPhaseReplacing && p.hasSucceeded(&csv) {
			installed = csv.Name
		}
	}
	csv := p.current()
	if csv != nil {
		current = csv.Name
		if csv.Status.Phase == v1alpha1.CSVPhaseSucceeded && p.hasSucceeded(csv) {
			installed = csv.Name
		}
	}
	if p.inherited.waits && p.unfinishedPlan() == nil {
		return p.inherited.To, installed, v1alpha1.SubscriptionStateUpgradePending
	}
	// The cache may have a complete plan before it has what that made.
	if plan := p.latestPlan(); plan != nil && len(plan.Spec.ClusterServiceVersionNames) > 0 && (csv == nil || p.unfinishedPlan() != nil) {
		return plan.Spec.ClusterServiceVersionNames[0], installed, v1alpha1.SubscriptionStateUpgradePending
	}
	switch {
	case csv == nil:
		return "", "", v1alpha1.SubscriptionStateNone
	case csv.Status.Phase == v1alpha1.CSVPhaseFailed, p.hasMiscarried():
		return current, installed, v1alpha1.SubscriptionStateFailed
	case csv.Status.Phase != v1alpha1.CSVPhaseSucceeded, !p.hasSucceeded(csv), p.isHandingOver():
		return current, installed, v1alpha1.SubscriptionStateUpgradePending
	}
	return current, installed, v1alpha1.SubscriptionStateAtLatest
}

// hasSucceeded reports false for a ClusterServiceVersion whose revision has not, whatever its phase.
func (p *pass) hasSucceeded(csv *v1alpha1.ClusterServiceVersion) bool {
	revision := p.revisionOf(csv)
	return revision == nil || revision.Outcome == release.Succeeded
}

func reference(kind string, object client.Object) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: kind,
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
	}
}

// catalogHealth lists the Subscription's own catalog alone, so that a new catalog is no write to every Subscription.
func (p *pass) catalogHealth(now metav1.Time) []v1alpha1.SubscriptionCatalogHealth {
	source := p.ownSource()
	if source == nil {
		return nil
	} else if source.Unread() {
		return p.sub.Status.CatalogHealth
	}
	health := v1alpha1.SubscriptionCatalogHealth{
		CatalogSourceRef: reference(v1alpha1.CatalogSourceKind, source.CatalogSource), Healthy: source.Catalog != nil, LastUpdated: &now,
	}
	if was := p.sub.Status.CatalogHealth; len(was) == 1 && was[0].CatalogSourceRef != nil && was[0].Equals(health) {
		return was
	}
	return []v1alpha1.SubscriptionCatalogHealth{health}
}

func isTrue(kind v1alpha1.SubscriptionConditionType, reason, message string) *v1alpha1.SubscriptionCondition {
	return &v1alpha1.SubscriptionCondition{Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: cluster.Clip(message)}
}

func (p *pass) catalogCondition() *v1alpha1.SubscriptionCondition {
	if fault := p.sourceFault(); fault != "" && !errors.Is(p.obstacle, errUnread) {
		return isTrue(v1alpha1.SubscriptionCatalogSourcesUnhealthy, v1alpha1.UnhealthyCatalogSourceFound, fault)
	}
	return &v1alpha1.SubscriptionCondition{
		Type: v1alpha1.SubscriptionCatalogSourcesUnhealthy, Status: corev1.ConditionFalse,
		Reason: v1alpha1.AllCatalogSourcesHealthy, Message: "the Subscription's catalog is healthy",
	}
}

func (p *pass) resolutionCondition() *v1alpha1.SubscriptionCondition {
	if refusal, is := errors.AsType[*cluster.Refusal](p.obstacle); is {
		return isTrue(v1alpha1.SubscriptionResolutionFailed, string(refusal.Reason), refusal.Message)
	}
	switch {
	case p.obstacle != nil:
		return isTrue(v1alpha1.SubscriptionBundleUnpacking, "UnpackingInProgress", p.obstacle.Error())
	case p.heldBack != "":
		return isTrue(olm.SubscriptionUpgradeHeldBack, notSatisfiable, p.heldBack)
	case p.stranded != "":
		return isTrue(olm.SubscriptionUpgradeHeldBack, "NoUpgradePath", p.stranded)
	}
	return nil
}

func (p *pass) mismatchCondition() *v1alpha1.SubscriptionCondition {
	if p.mismatch == "" {
		return nil
	}
	return isTrue(olm.SubscriptionVersionsMismatched, "CompanionRecovered", p.mismatch)
}

func (p *pass) settingsCondition() *v1alpha1.SubscriptionCondition {
	if len(p.settings.Faults) == 0 {
		return nil
	}
	return isTrue(olm.SubscriptionInvalidSettings, "InvalidAnnotation", strings.Join(p.settings.Faults, "; "))
}

// carryingOut begins the message on a plan that has met no obstacle.
const carryingOut = "carrying out InstallPlan "

// isOnItsWay reports whether a first install waits only for its plan to be carried out, or for its Pods.
func isOnItsWay(status *v1alpha1.SubscriptionStatus) bool {
	has := func(kind v1alpha1.SubscriptionConditionType) bool {
		return status.GetCondition(kind).Status == corev1.ConditionTrue
	}
	if status.InstalledCSV != "" || has(olm.SubscriptionReleaseFailed) || has(v1alpha1.SubscriptionResolutionFailed) || has(v1alpha1.SubscriptionBundleUnpacking) {
		return false
	}
	if has(v1alpha1.SubscriptionInstallPlanPending) {
		return strings.HasPrefix(status.GetCondition(v1alpha1.SubscriptionInstallPlanPending).Message, carryingOut)
	}
	return !has(v1alpha1.SubscriptionInstallPlanFailed) && status.GetCondition(olm.SubscriptionOperatorNotReady).Reason == string(v1alpha1.CSVReasonWaiting)
}

func (p *pass) planCondition() *v1alpha1.SubscriptionCondition {
	plan := p.awaitedPlan()
	switch {
	case plan == nil:
		return nil
	case plan.Status.Phase == v1alpha1.InstallPlanPhaseFailed:
		return isTrue(v1alpha1.SubscriptionInstallPlanFailed, string(v1alpha1.InstallPlanReasonInstallCheckFailed), plan.Status.Message)
	case plan.Spec.Approved && installplan.Held(plan):
		return isTrue(v1alpha1.SubscriptionInstallPlanPending, string(v1alpha1.CSVReasonOperatorConditionNotUpgradeable), plan.Status.Message)
	case !plan.Spec.Approved:
		return isTrue(v1alpha1.SubscriptionInstallPlanPending, string(v1alpha1.InstallPlanPhaseRequiresApproval), p.approvalMessage(plan))
	}
	lastError := plan.Status.GetCondition(v1alpha1.InstallPlanInstalled).Message
	return isTrue(v1alpha1.SubscriptionInstallPlanPending, string(v1alpha1.InstallPlanPhaseInstalling), cmp.Or(lastError, carryingOut+plan.Name))
}

// companions returns a clause on the upgrades that the next one is no good without, or "".
func (p *pass) companions() string {
	if p.next == nil || len(p.next.along) == 0 {
		return ""
	}
	var names []string
	for _, step := range p.next.along {
		names = append(names, step.Name)
	}
	return ", which must go together with " + strings.Join(names, " and ")
}

func (p *pass) operatorCondition() *v1alpha1.SubscriptionCondition {
	csv := p.current()
	if csv == nil || csv.Status.Phase == v1alpha1.CSVPhaseSucceeded {
		return nil
	}
	if plan := p.unfinishedPlan(); plan != nil && plan.Spec.Approved {
		return nil // the plan's condition says more
	}
	message := csv.Name + ": " + cmp.Or(csv.Status.Message, "not started yet")
	if csv.Status.Reason == v1alpha1.CSVReasonRequirementsNotMet {
		message += p.stuckDependency()
	}
	if p.head != nil && p.head.Outcome == "" && p.canRecover() {
		message += fmt.Sprintf("; if it has not succeeded within %s, %s comes back", p.settings.Deadline, p.line.LastGood().CSV)
	}
	return isTrue(olm.SubscriptionOperatorNotReady, cmp.Or(string(csv.Status.Reason), string(v1alpha1.CSVReasonRequirementsUnknown)), message)
}

// stuckDependency returns a clause on a dependency whose own Subscription has failed, or "".
func (p *pass) stuckDependency() string {
	for _, pkg := range slices.Sorted(maps.Keys(p.peers)) {
		peer := p.peers[pkg]
		isItsPlan := func(plan v1alpha1.InstallPlan) bool { return plan.Name == peer.Annotations[olm.GeneratedByAnnotation] }
		if message, failed := olm.Obstacle(peer); failed && slices.ContainsFunc(p.plans, isItsPlan) {
			return fmt.Sprintf("; its dependency %s is stuck: %s", pkg, message)
		}
	}
	return ""
}
