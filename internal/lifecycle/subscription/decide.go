package subscription

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/resolve"
)

const (
	notSatisfiable      = "ConstraintsNotSatisfiable"
	preventedResolution = "ErrorPreventedResolution"
)

// errUnread means that a catalog which bears on the answer is still being indexed.
var errUnread = errors.New("waiting for a catalog to be read")

// A choice is a release to plan for: either a stored one again, or the last of some steps.
type choice struct {
	stored   string
	steps    []resolve.Step
	replaces string
	lineage  release.Lineage
	// along has the upgrades that other Subscriptions must make at the same time.
	along []resolve.Step
	// approved and manual overrule the Subscription's installPlanApproval, for the sake of a plan that OLM left.
	approved, manual bool
}

func (c *choice) last() resolve.Step { return c.steps[len(c.steps)-1] }

// decide sets what the next plan should install, or that the one which is waiting is not wanted.
// It returns the obstacle, if there is one.
func (p *pass) decide(ctx context.Context) error {
	if p.isBusy() {
		return nil
	}
	err := p.chooseNext(ctx)
	// A plan for a release from the catalog outlasts a time in which there is no telling whether it is wanted.
	if plan := p.unfinishedPlan(); plan != nil && p.next == nil && p.head != nil && !errors.Is(err, errUnread) {
		waiting := p.entryOf(plan)
		p.withdraw = waiting != p.head && (p.resolved || waiting != nil && waiting.GoesBack())
	}
	return err
}

func (p *pass) chooseNext(ctx context.Context) error {
	if p.head == nil {
		return p.chooseFirst(ctx)
	}
	good := p.line.LastGood()
	if p.hasMiscarried() && good != nil && (p.head.Cause != release.Recovery || p.recoveryLostItsPlan()) {
		return p.goBack(ctx, good)
	}
	csv := p.csvOf(p.head)
	switch {
	case p.head.Receipt != nil && p.needsRepair(csv):
		return p.repair(ctx)
	case p.head.Outcome == release.Succeeded:
		return p.moveOn(ctx, csv)
	case good == nil && (p.hasMiscarried() || csv != nil && csv.Status.Phase == v1alpha1.CSVPhaseFailed):
		return p.startOver(ctx)
	case p.hasMiscarried():
		return p.advanceFrom(ctx, good) // not even the recovery has succeeded
	}
	return p.interrupt(ctx)
}

func (p *pass) recoveryLostItsPlan() bool {
	waiting := p.entryOf(p.unfinishedPlan())
	return p.head.Receipt == nil && (p.head.Outcome == release.Abandoned || waiting == nil || waiting != p.head && waiting.Cause == release.Recovery)
}

// chooseFirst is for a package that has no revision to go by.
func (p *pass) chooseFirst(ctx context.Context) error {
	current := p.current()
	switch id := p.lastInstalled(); {
	case current == nil && id != "":
		// The latest revision is another Subscription's. What this one installed comes back, since the data is its.
		p.next = &choice{stored: id, lineage: p.line.Next(release.Install, "its ClusterServiceVersion was deleted")}
		return nil
	case current == nil:
		return p.choose(ctx, p.sub.Spec.StartingCSV, nil)
	case p.releaseOf(current) != nil:
		return nil // the controller of ClusterServiceVersions is about to give it a revision
	}
	// Its install was cut short, or its stored release is lost.
	return p.chooseAgain(ctx, current.Name)
}

// chooseAgain takes a release from the catalog in place of whatever there is under its name.
func (p *pass) chooseAgain(ctx context.Context, name string) error {
	err := p.choose(ctx, name, nil)
	if current := p.current(); p.next != nil && current != nil {
		p.next.replaces = current.Name
	}
	return err
}

// needsRepair reports whether the latest revision is to be installed again. If somebody has deleted its
// ClusterServiceVersion, the same release comes back, since the data is its.
func (p *pass) needsRepair(csv *v1alpha1.ClusterServiceVersion) bool {
	if csv == nil || p.releaseOf(csv) == nil {
		return true
	}
	return p.wantsRepair() || !slices.Equal(p.releaseOf(csv).Receipt.Targets, p.group.Targets) && p.group.Admits(csv) == nil
}

// repair chooses the latest revision again or, where that is refused, what the Subscription leads to from it.
func (p *pass) repair(ctx context.Context) (err error) {
	again := &choice{stored: p.head.ID, lineage: release.Lineage{
		Revision: p.head.Revision, Cause: release.Repair, Why: p.head.Why, Previous: p.head.ID, Repeats: p.head.Cause,
	}}
	if p.head.Outcome == "" {
		p.next = again // its trial ends by itself
		return nil
	}
	p.repairRefusal, err = p.prefer(ctx, again, p.head)
	return err
}

// moveOn chooses what follows a revision that has succeeded. It lets each hop end before the next begins.
func (p *pass) moveOn(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) error {
	wanted, err := pinOf(p.sub, p.line, p.head)
	if err == nil && wanted.target == nil && !isAtRest(csv) || csv.Status.Phase == v1alpha1.CSVPhaseSucceeded && p.isHandingOver() {
		return nil
	}
	return p.advance(ctx, new(render.Summary(csv)), p.head)
}

// isAtRest reports whether an operator runs or is stuck. One that is stuck does not block a successor, which may be the cure.
func isAtRest(csv *v1alpha1.ClusterServiceVersion) bool {
	return csv.Status.Phase == v1alpha1.CSVPhaseSucceeded || csv.Status.Phase == v1alpha1.CSVPhaseFailed || csv.Status.Reason == v1alpha1.CSVReasonRequirementsNotMet
}

// isHandingOver reports whether a release that has been replaced is yet to go.
func (p *pass) isHandingOver() bool {
	current := p.current()
	return slices.ContainsFunc(p.csvs, func(csv v1alpha1.ClusterServiceVersion) bool {
		revision := p.revisionOf(&csv)
		return csv.UID != current.UID && revision != nil && p.head != nil && revision.Revision < p.head.Revision
	})
}

// startOver is for an operator of which no release has succeeded. It takes the next release or, if the one that it has
// may be tried again, that.
func (p *pass) startOver(ctx context.Context) error {
	if err := p.advanceFrom(ctx, p.head); err != nil || p.next != nil || !p.hasMiscarried() {
		return err
	}
	stands := slices.ContainsFunc(p.failures(ctx), func(failed resolve.Avoided) bool { return failed.Name == p.head.CSV })
	if stands && (p.head.Receipt != nil || p.entryOf(p.unfinishedPlan()) == p.head) {
		return nil
	}
	return p.chooseAgain(ctx, p.head.CSV)
}

// advance chooses the next release on the way from one revision to what the Subscription asks for.
func (p *pass) advance(ctx context.Context, installed *bundle.Summary, from *release.Entry) error {
	wanted, err := pinOf(p.sub, p.line, from)
	if p.resolved = err != nil || wanted.held; err != nil {
		return err
	}
	source := p.ownSource()
	switch offline := source == nil || source.Catalog == nil && !source.Unread(); {
	case wanted.target != nil && (wanted.byNumber || offline || source.Unread() && wanted.target.Version.LT(from.Version)):
		return p.returnTo(ctx, wanted.target, installed)
	case wanted.byNumber, offline && wanted.met:
		return nil // what runs needs no catalog, and a condition says that it is missing
	}
	err = p.choose(ctx, "", installed)
	refusal, refused := errors.AsType[*cluster.Refusal](err)
	switch {
	case wanted.target != nil && (refused || err == nil && p.next == nil && p.heldBack == ""):
		return p.returnTo(ctx, wanted.target, installed) // the graph does not lead there
	case refused && wanted.held:
		return nil // it is where it is pinned, whatever has become of its channel
	case refused && !wanted.met:
		p.resolved = true
		return cluster.Refuse(refusal.Reason, "the pin %s cannot be followed: %s%s", p.sub.Annotations[olm.VersionAnnotation], refusal.Message, wayBack(p.line, from))
	case wanted.held:
		p.stranded = ""
	}
	return err
}

// isBusy reports whether a plan is being carried out, or a ClusterServiceVersion is being removed. A plan that is held
// or stuck may stay so for days, and meanwhile follows the Subscription as one that awaits approval does.
func (p *pass) isBusy() bool {
	if plan := p.unfinishedPlan(); plan != nil && !hasStumbled(plan) && !installplan.Held(plan) {
		concluded := p.hasMiscarried() && p.entryOf(plan) == p.head
		if !concluded && (plan.Spec.Approved || plan.Status.Phase != v1alpha1.InstallPlanPhaseRequiresApproval) {
			return true
		}
	}
	return slices.ContainsFunc(p.csvs, func(csv v1alpha1.ClusterServiceVersion) bool { return csv.DeletionTimestamp != nil })
}

// hasStumbled reports whether the last attempt at a plan was refused or ended in an error.
func hasStumbled(plan *v1alpha1.InstallPlan) bool {
	return plan.Status.Phase == v1alpha1.InstallPlanPhaseFailed ||
		plan.Status.GetCondition(v1alpha1.InstallPlanInstalled).Reason == v1alpha1.InstallPlanReasonComponentFailed
}

// wantsRepair reports whether a repair has been asked for since the newest complete plan was made.
func (p *pass) wantsRepair() bool {
	asked := p.sub.Annotations[olm.RepairAnnotation]
	for _, plan := range slices.Backward(p.plans) {
		if plan.Status.Phase == v1alpha1.InstallPlanPhaseComplete {
			return asked != "" && asked != plan.Annotations[olm.RepairAnnotation]
		}
	}
	return asked != ""
}

// lastInstalled returns the ID of the release of the newest complete plan, or "".
func (p *pass) lastInstalled() string {
	for _, plan := range slices.Backward(p.plans) {
		for _, entry := range p.releases {
			if entry.Plan == plan.Name && entry.Receipt != nil && !p.isStray(plan) {
				return entry.ID
			}
		}
	}
	return ""
}

// choose resolves the first release of the package, or the next after the installed one.
func (p *pass) choose(ctx context.Context, startingCSV string, installed *bundle.Summary) error {
	if err := p.checkOwnSource(ctx); err != nil {
		return err
	}
	request := requestOf(p.sub)
	request.StartingCSV, request.Avoid = startingCSV, p.failures(ctx)
	if p.inherited.plan != nil && p.ownSource().Catalog != nil {
		return p.chooseInherited(ctx, request, installed)
	} else if installed != nil {
		return p.resolveUpgrade(ctx, request, installed)
	}
	return p.resolve(ctx, request, installed)
}

func (p *pass) resolve(ctx context.Context, request resolve.Request, installed *bundle.Summary) error {
	state, err := p.state(ctx, installed)
	if err != nil {
		return err
	}
	result, unmet := resolve.Resolve(request, state)
	if unmet != nil || result.HeldBack != "" || len(result.Steps) > 1 {
		// Only now do the other catalogs, the cluster's own APIs and the other Subscriptions matter.
		if slices.ContainsFunc(p.sources, visibleSource.Unread) {
			return errUnread
		}
		if state.Served, err = cluster.ServedAPIs(ctx, p.cluster, p.cluster.Discovery); err != nil {
			return err
		}
		if state.Upgrading, err = p.upgrading(ctx); err != nil {
			return err
		}
		result, unmet = resolve.Resolve(request, state)
	}
	if unmet != nil {
		return cluster.Refuse(notSatisfiable, "%v", unmet)
	}
	p.resolved, p.heldBack, p.stranded, p.avoided = true, result.HeldBack, result.Stranded, result.Avoided
	if len(result.Steps) > 0 {
		p.next = &choice{steps: result.Steps, along: result.Along}
		p.next.replaces, p.next.lineage = p.next.last().Replaces, p.lineageOf(p.next.last())
	}
	return nil
}

// lineageOf returns that of a release from the catalog.
func (p *pass) lineageOf(step resolve.Step) release.Lineage {
	cause, why := release.Install, "a Subscription asked for it"
	switch {
	case step.Replaces != "":
		cause, why = release.Upgrade, "the catalog leads to it from "+step.Replaces+p.inPlaceOfFailed(step)
	case p.head != nil:
		why = "tried again"
	case p.sub.Annotations[olm.GeneratedByAnnotation] != "":
		why = "another operator depends on it"
	}
	if p.sub.Annotations[olm.VersionAnnotation] != "" {
		why += ", under a pin"
	}
	return p.line.Next(cause, why)
}

// inPlaceOfFailed returns a clause on the failed releases that an upgrade goes past, or "".
func (p *pass) inPlaceOfFailed(step resolve.Step) string {
	var names []string
	for _, failure := range p.line.Failures() {
		if slices.Contains(p.avoided, failure.CSV) && failure.Version.LT(step.Version) {
			names = append(names, failure.CSV)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return ", past " + resolve.List(names) + ", which failed"
}

func (p *pass) checkOwnSource(ctx context.Context) error {
	source := p.ownSource()
	switch {
	case source == nil && p.sees(p.sub.Spec.CatalogSourceNamespace):
		// It may be so new that the cache lacks it.
		key := client.ObjectKey{Namespace: p.sub.Spec.CatalogSourceNamespace, Name: p.sub.Spec.CatalogSource}
		if p.cluster.Live.Get(ctx, key, cluster.Metadata(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.CatalogSourceKind))) == nil {
			return errUnread
		}
	case source != nil && source.Unread():
		return errUnread
	}
	if fault := p.sourceFault(); fault != "" {
		return cluster.Refuse(preventedResolution, "%s", fault)
	}
	return nil
}

// sourceFault says why the Subscription's own catalog offers nothing, or returns "".
func (p *pass) sourceFault() string {
	name := p.sub.Spec.CatalogSourceNamespace + "/" + p.sub.Spec.CatalogSource
	switch source := p.ownSource(); {
	case !p.sees(p.sub.Spec.CatalogSourceNamespace):
		return fmt.Sprintf("the CatalogSource %s cannot be used from namespace %s, which sees its own catalogs and, unless its OperatorGroup excludes them, those of namespace %s: correct spec.sourceNamespace",
			name, p.sub.Namespace, olm.Namespace)
	case source == nil:
		return fmt.Sprintf("the CatalogSource %s does not exist: create it, or correct spec.source", name)
	case source.Catalog == nil && source.Err != nil:
		return fmt.Sprintf("the CatalogSource %s cannot be read: %v", name, source.Err)
	}
	return ""
}
