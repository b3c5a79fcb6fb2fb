package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/resolve"
)

// addResolved adds the hop to the last step of a result, which comes from a catalog.
func (c *charter) addResolved(ctx context.Context, result resolve.Result) error {
	step := result.Steps[len(result.Steps)-1]
	b, err := step.Source.Catalog.Load(ctx, step.Release)
	if err != nil {
		return err
	}
	var notes Installation
	notes.warnOfRelease(step, b)
	for _, warning := range notes.Warnings {
		if !slices.Contains(c.move.Warnings, warning) {
			c.move.Warnings = append(c.move.Warnings, warning)
		}
	}
	source, cause := release.Source{Namespace: step.Source.Namespace, Name: step.Source.Name}, release.Upgrade
	if step.Replaces == "" {
		cause = release.Install
	}
	return c.addHop(ctx, Hop{Cause: cause, Catalog: source.Name}, &release.Release{Source: source, Bundle: b}, result)
}

// addHop checks a release, which comes with the other steps of a result, and adds its hop.
func (c *charter) addHop(ctx context.Context, hop Hop, r *release.Release, result resolve.Result) error {
	m := c.move
	hop.CSV, hop.Version, hop.content = r.Bundle.CSV.Name, r.Bundle.CSV.Spec.Version.String(), release.Content(r.Bundle)
	if hop.From = m.Operator.Version; len(m.Hops) > 0 {
		hop.From = m.Hops[len(m.Hops)-1].Version
	} else if hop.From == "" || hop.Cause == release.Install {
		hop.From, hop.Cause = "", release.Install
	}
	foreseen := &release.Release{Source: r.Source, Bundle: r.Bundle, Adopted: r.Adopted, Replaces: m.Operator.CSV}
	foreseen.Namespace, foreseen.Subscription, foreseen.Cause, foreseen.Repeats = c.record.namespace, m.subscription.Name, hop.Cause, r.Repeats
	if hop.Cause == release.Repair {
		foreseen.Replaces = r.Replaces
	}
	var brought Installation
	for _, step := range result.Steps[:max(0, len(result.Steps)-1)] {
		if err := brought.addRelease(ctx, step, c.group.Group); err != nil {
			return err
		}
		foreseen.Dependencies = append(foreseen.Dependencies, release.Dependency{Package: step.Package, CSV: step.Name, Provides: step.Provides})
	}
	hop.Dependencies, m.Warnings = brought.Releases, append(m.Warnings, brought.Warnings...)
	for _, step := range result.Along {
		hop.Along = append(hop.Along, step.Name)
	}
	if err := c.check(ctx, &hop, foreseen); err != nil {
		return err
	}
	if err := c.checkDependencies(ctx, &hop, foreseen.Dependencies); err != nil {
		return err
	}
	m.Hops, m.Differences = append(m.Hops, hop), append(m.Differences, c.brought...)
	return nil
}

// checkDependencies refuses a hop that needs an operator which would be refused, and notes the objects of those that it brings.
func (c *charter) checkDependencies(ctx context.Context, hop *Hop, all []release.Dependency) error {
	for i := range hop.Dependencies {
		d := &hop.Dependencies[i]
		if find(c.site.records, d.Package, c.record.namespace) != nil {
			continue // its own Subscription answers for it
		}
		forecast, err := installplan.Foresee(ctx, c.planned(c.move.Changes), &release.Release{Bundle: d.bundle, Dependencies: all}, c.group)
		if d.Findings = findingsOnCRDs(forecast); cluster.Refused(err) {
			hop.Refusal = cmp.Or(hop.Refusal, d.refusal(forecast, err, c.record.namespace).Error())
		} else if err != nil {
			return err
		}
		for _, change := range forecast.Changes {
			c.brought = append(c.brought, Difference{Action: change.Action, Object: Ref(change.Object), Why: cmp.Or(change.Why, "for "+d.Package)})
		}
	}
	return nil
}

// check puts a hop to the manager's own checks. Each is judged against the cluster as it is now,
// so the last one's changes are those of the whole move.
func (c *charter) check(ctx context.Context, hop *Hop, r *release.Release) error {
	forecast, err := installplan.Foresee(ctx, c.planned(c.move.Changes), r, c.group)
	if err != nil && !cluster.Refused(err) {
		return err
	}
	hop.Findings, hop.Migrations, hop.Permissions = forecast.Verdict.Findings, forecast.Migrations, forecast.Permissions
	for _, earlier := range c.move.Hops {
		hop.Findings = slices.DeleteFunc(hop.Findings, func(f preflight.Finding) bool {
			return slices.ContainsFunc(earlier.Findings, func(told preflight.Finding) bool { return told.Severity == f.Severity && told.String() == f.String() })
		})
		hop.Migrations = slices.DeleteFunc(hop.Migrations, func(m installplan.Migration) bool {
			return slices.ContainsFunc(earlier.Migrations, func(told installplan.Migration) bool { return told.CRD == m.CRD && told.To == m.To })
		})
	}
	hop.Refusal = refusalOf(preflight.Verdict{Findings: hop.Findings}.Refusals())
	if len(forecast.Verdict.Refusals()) == 0 && err != nil {
		hop.Refusal = err.Error()
	}
	objects, _ := render.Install(r.Bundle, c.group.Group, r.Replaces) // the forecast has refused what cannot be rendered
	if hop.Cause == release.Install {
		hop.Permissions = preflight.Permissions(objects)
	} else if len(c.move.Hops) > 0 {
		hop.Permissions = preflight.Widened(c.rendered, objects)
	}
	hop.NeedsApproval = c.settings.ApproveNewPermissions && hop.Cause != release.Install && len(hop.Permissions) > 0 && c.move.InstallPlan == ""
	c.rendered, c.move.Differences = objects, differencesOf(forecast.Changes)
	c.move.Warnings = append(c.move.Warnings, forecast.Omissions...)
	return nil
}

// refusalOf names the first of some findings, and how to get past them all.
func refusalOf(refusals []preflight.Finding) string {
	if len(refusals) == 0 {
		return ""
	}
	text := andMore([]string{refusals[0].String()}, len(refusals), "; ")
	if slices.ContainsFunc(refusals, func(f preflight.Finding) bool { return f.Final }) {
		return text
	}
	var ids []string
	for _, f := range refusals {
		ids = append(ids, f.ID)
	}
	return fmt.Sprintf("%s. Put that right, or go on regardless with --accept %s", text, strings.Join(ids, ","))
}

// chartPlan adds the one hop of a waiting plan.
func (c *charter) chartPlan(ctx context.Context, plan *v1alpha1.InstallPlan) error {
	if _, inherited := olm.Moves(plan); inherited && c.unchecked == "" {
		return c.chartInherited(ctx, plan)
	} else if c.unchecked != "" {
		c.addUnchecked(plan)
		return nil
	}
	stored, err := release.Load(ctx, c.client, plan.Annotations[olm.ReleaseAnnotation])
	if err != nil {
		return fmt.Errorf("InstallPlan %s: %w", plan.Name, err)
	}
	hop := Hop{Cause: cmp.Or(stored.Cause, release.Upgrade)}
	if !stored.GoesBack() && stored.Cause != release.Repair {
		hop.Catalog = stored.Source.Name
	}
	var result resolve.Result
	for _, d := range stored.Dependencies {
		if step, found := c.stepOf(d.Source, d.Package, d.CSV); found {
			step.Channel, step.RequiredBy = d.Channel, stored.Bundle.CSV.Name
			result.Steps = append(result.Steps, step)
		} else {
			c.move.Warnings = append(c.move.Warnings, fmt.Sprintf("it also installs %s, whose permissions cannot be shown, since catalog %s cannot be read from here", d.CSV, d.Source.Name))
		}
	}
	result.Steps = append(result.Steps, resolve.Step{}) // the release's own, which is stored
	return c.addHop(ctx, hop, stored, result)
}

func (c *charter) stepOf(source release.Source, pkg, csv string) (resolve.Step, bool) {
	for _, s := range c.site.state.Sources {
		if s.Catalog != nil && s.Name == source.Name && s.Namespace == source.Namespace && s.Catalog.Find(pkg, csv) != nil {
			return resolve.Step{Release: s.Catalog.Find(pkg, csv), Source: s}, true
		}
	}
	return resolve.Step{}, false
}

// chartInherited adds the hop of a plan that OLM left, which only names a release of the catalog.
func (c *charter) chartInherited(ctx context.Context, plan *v1alpha1.InstallPlan) error {
	sub := c.move.subscription
	target := targetOf(plan, sub)
	step, found := c.stepOf(c.ownSource(), c.record.pkg, target)
	if !found {
		c.unchecked = cmp.Or(c.whyNoCatalog(), fmt.Sprintf("catalog %s lacks %s", sub.Spec.CatalogSource, target))
		c.addUnchecked(plan)
		return nil
	}
	request := requestOf(sub)
	request.StartingCSV, request.Version = target, step.Version.String()
	result, err := resolve.Resolve(request, c.state())
	if err != nil || len(result.Steps) == 0 {
		return fmt.Errorf("InstallPlan %s is for %s, which cannot be installed: %w", plan.Name, target, cmp.Or(err, errors.New(result.HeldBack)))
	}
	return c.addResolved(ctx, result)
}

// addUnchecked tells of a plan what the manager has written on it.
func (c *charter) addUnchecked(plan *v1alpha1.InstallPlan) {
	target := targetOf(plan, c.move.subscription)
	hop := Hop{
		From: c.move.Operator.Version, CSV: target, Version: strings.TrimPrefix(target, c.record.pkg+".v"), Unchecked: c.unchecked,
		Cause: cmp.Or(release.Cause(plan.Annotations[olm.CauseAnnotation]), release.Upgrade),
	}
	if grants := plan.Annotations[olm.GrantsAnnotation]; grants != "" {
		hop.Grants = strings.Split(grants, "\n")
	}
	_, inherited := olm.Moves(plan)
	if inherited || hop.From == "" {
		c.move.Warnings = append(c.move.Warnings, "the permissions that "+target+" asks for cannot be shown")
	}
	if !inherited && len(plan.Spec.ClusterServiceVersionNames) > 1 {
		c.move.Warnings = append(c.move.Warnings, "it also installs "+strings.Join(plan.Spec.ClusterServiceVersionNames[1:], " and "))
	}
	if plan.Status.Message != "" {
		c.move.Warnings = append(c.move.Warnings, "the manager says of the plan: "+plan.Status.Message)
	}
	c.move.Hops = append(c.move.Hops, hop)
}
