package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/subscription"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/resolve"
)

// A charter works out the hops of a [Move], as the manager will.
type charter struct {
	*Admin
	move   *Move
	record *record
	site   *site
	// unchecked says why the caller cannot, if that is so. The fields below are then unset.
	unchecked string
	group     cluster.Group
	settings  olm.Settings
	line      release.Line
	// rendered has the objects of the latest hop.
	rendered []*unstructured.Unstructured
	// brought has the objects of the dependencies that come with any hop.
	brought []Difference
}

func (a *Admin) newCharter(ctx context.Context, m *Move, r *record) (c *charter, err error) {
	c = &charter{Admin: a, move: m, record: r}
	if c.site, err = a.survey(ctx, r.namespace); err != nil {
		return nil, err
	}
	entries, err := release.List(ctx, a.client, r.namespace)
	if err == nil {
		c.line = release.LineOf(entries, r.pkg)
		c.group, err = cluster.GroupIn(ctx, a.client, r.namespace)
	}
	if err == nil {
		m.targets, m.account = c.group.Targets, c.group.Account
		c.settings, err = c.group.Settings(ctx, a.client, m.subscription)
		m.Warnings = append(m.Warnings, c.settings.Faults...)
	}
	if apierrors.IsForbidden(err) || err == nil && c.site.unlisted {
		c.unchecked, err = "you may not read the catalogs and stored releases of namespace "+olm.Namespace, nil
	}
	return c, err
}

func requestOf(sub *v1alpha1.Subscription) resolve.Request {
	return inherit(resolve.Request{Package: sub.Spec.Package}, sub)
}

// chart fills in the hops, and why there are no more.
func (c *charter) chart(ctx context.Context) error {
	if c.unchecked == "" {
		err := c.chartChecked(ctx)
		if unpulled, is := errors.AsType[fetch.UnreachableError](err); is {
			c.unchecked = fmt.Sprintf("a bundle cannot be read from here (%s)", unpulled)
		} else if err != nil || c.unchecked == "" {
			return err
		}
	}
	c.move.Hops, c.move.Differences = []Hop{}, nil
	return c.chartUnchecked(ctx)
}

func (c *charter) chartChecked(ctx context.Context) error {
	sub := c.move.subscription
	request, state := requestOf(sub), c.state()
	request.Avoid = subscription.Avoided(sub, c.line, func(failure release.Failure) bool { return c.isRepublished(ctx, failure) })
	if c.record.csv() == nil {
		request.StartingCSV = sub.Spec.StartingCSV
	}
	stored, err := c.pinnedRelease(request, state)
	if err != nil {
		return err
	} else if stored != nil {
		return c.chartStored(ctx, request, state, stored)
	}
	if why := c.whyNoCatalog(); why != "" {
		return c.withoutCatalog(why)
	}
	for {
		result, err := resolve.Resolve(request, state)
		if err != nil {
			c.move.Warnings = append(c.move.Warnings, c.site.warnings...)
			return err
		}
		if len(result.Steps) == 0 && c.startsOver(request) {
			request.StartingCSV, state = c.line.Head().CSV, c.site.stateFor(c.record.pkg, c.group.Group)
			continue
		} else if len(result.Steps) == 0 {
			return c.explainEnd(request, state, result)
		}
		if err := c.addResolved(ctx, result); err != nil {
			return err
		}
		state.Installed = afterSteps(state.Installed, slices.Concat(result.Steps, result.Along))
	}
}

// isRepublished reports whether the catalog has other manifests under the name of a release that has failed.
func (c *charter) isRepublished(ctx context.Context, failure release.Failure) bool {
	step, offered := c.stepOf(c.ownSource(), c.record.pkg, failure.CSV)
	if !offered {
		return false
	}
	b, err := step.Source.Catalog.Load(ctx, step.Release)
	return err == nil && release.Content(b) != failure.Content
}

// startsOver reports whether a first install that has failed is to be tried again.
func (c *charter) startsOver(request resolve.Request) bool {
	latest := c.line.Head()
	return len(c.move.Hops) == 0 && latest != nil && latest.Outcome == release.Failed && c.line.LastGood() == nil &&
		!slices.ContainsFunc(request.Avoid, func(failed resolve.Avoided) bool { return failed.Name == latest.CSV })
}

func (c *charter) ownSource() release.Source {
	return release.Source{Namespace: c.move.subscription.Spec.CatalogSourceNamespace, Name: c.move.subscription.Spec.CatalogSource}
}

// state returns what resolution sees of the operator and its neighbours.
func (c *charter) state() resolve.State {
	state := c.site.stateFor(c.record.pkg, c.group.Group)
	if csv := c.record.csv(); csv != nil {
		state.Installed = append(state.Installed, render.Summary(csv))
	}
	isManual := func(sub *v1alpha1.Subscription) bool { return sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual }
	for _, peer := range c.site.records {
		sub := peer.subscription()
		if peer.namespace == c.record.namespace && peer.pkg != c.record.pkg && sub != nil && peer.csv() != nil && (!isManual(sub) || isManual(c.move.subscription)) {
			state.Upgrading = append(state.Upgrading, requestOf(sub))
		}
	}
	return state
}

func afterSteps(installed []bundle.Summary, steps []resolve.Step) []bundle.Summary {
	installed = slices.Clone(installed)
	for _, step := range steps {
		installed = append(slices.DeleteFunc(installed, func(s bundle.Summary) bool { return s.Package == step.Package }), step.Summary)
	}
	return installed
}

// whyNoCatalog says why the Subscription's own catalog is not at hand, or returns "".
func (c *charter) whyNoCatalog() string {
	spec := c.move.subscription.Spec
	at := slices.IndexFunc(c.site.state.Sources, func(s resolve.Source) bool {
		return s.Name == spec.CatalogSource && s.Namespace == spec.CatalogSourceNamespace
	})
	switch {
	case at < 0:
		return fmt.Sprintf("the CatalogSource %s/%s does not exist, or is not visible in namespace %s", spec.CatalogSourceNamespace, spec.CatalogSource, c.record.namespace)
	case c.site.state.Sources[at].Catalog == nil:
		return fmt.Sprintf("catalog %s cannot be read", spec.CatalogSource)
	}
	return ""
}

// withoutCatalog leaves the move to the manager if that can read the catalog. A pin to the installed release needs none.
func (c *charter) withoutCatalog(why string) error {
	sub := c.move.subscription
	pin := sub.Annotations[olm.VersionAnnotation]
	if allows, _ := resolve.Pin(pin); resolve.Exact(pin) && c.record.csv() != nil && allows(c.record.csv().Spec.Version.Version) {
		c.move.Stays = "it is pinned to " + pin
		return nil
	}
	for _, distant := range c.site.distant {
		if distant.Name == sub.Spec.CatalogSource && distant.Namespace == sub.Spec.CatalogSourceNamespace {
			c.unchecked = fmt.Sprintf("%s from here (%s)", why, distant.Error)
			return nil
		}
	}
	c.move.Warnings = append(c.move.Warnings, c.site.failed...)
	return errors.New(why)
}

// pinnedRelease returns the revision that an exact pin means, if the catalog's graph does not lead to that version.
func (c *charter) pinnedRelease(request resolve.Request, state resolve.State) (*release.Entry, error) {
	from := c.line.LastGood()
	if from == nil || c.move.UnderWay {
		from = c.line.Head()
	}
	if from == nil || c.record.csv() == nil {
		return nil, nil
	}
	entry, byNumber, err := subscription.Pinned(c.move.subscription, c.line, from)
	if entry == nil || byNumber {
		return entry, err
	}
	if result, err := resolve.Resolve(request, state); err == nil && (len(result.Steps) > 0 || result.HeldBack != "") {
		return nil, nil
	}
	return entry, nil
}

func (c *charter) chartStored(ctx context.Context, request resolve.Request, state resolve.State, entry *release.Entry) error {
	if slices.ContainsFunc(c.line.Standing(c.move.subscription.Annotations[olm.RetryAnnotation]), func(f release.Failure) bool { return f.Content == entry.Content }) {
		return fmt.Errorf("%s has failed since it last succeeded, and is tried again by 'operon upgrade %s -n %s --version %s --retry'", entry.CSV, c.record.pkg, c.record.namespace, entry.Version)
	}
	stored, err := release.Load(ctx, c.client, entry.ID)
	if err != nil {
		return err
	}
	request.Stored = new(stored.Bundle.Summary())
	result, err := resolve.Resolve(request, state)
	if err != nil {
		return err
	}
	hop := Hop{Cause: release.Rollback}
	if entry.Version.GT(c.record.csv().Spec.Version.Version) {
		hop.Cause = release.Upgrade
	}
	if err := c.addHop(ctx, hop, stored, result); err != nil {
		return err
	}
	if len(result.Steps) == 0 {
		c.move.Hops[0].Refusal = result.HeldBack
	}
	c.move.Stays = fmt.Sprintf("it is pinned to %s, which 'operon upgrade' changes with --version or --unpin", request.Version)
	c.warnIfUnrepeatable()
	return nil
}

// warnIfUnrepeatable tells if the edited Subscription relies on this cluster's history, which its manifest cannot carry.
func (c *charter) warnIfUnrepeatable() {
	if c.whyNoCatalog() != "" || c.move.Edit == nil {
		return
	}
	if _, err := resolve.Resolve(requestOf(c.move.subscription), c.site.stateFor(c.record.pkg, c.group.Group)); err != nil {
		c.move.Warnings = append(c.move.Warnings, fmt.Sprintf("the edited Subscription would install nothing on another cluster: %v", err))
	}
}

// explainEnd says why there is no further hop. That is an error if the operator would end outside its pin.
func (c *charter) explainEnd(request resolve.Request, state resolve.State, result resolve.Result) error {
	upgrade := fmt.Sprintf("'operon upgrade %s -n %s", c.record.pkg, c.record.namespace)
	unpinned := request
	unpinned.Version = ""
	beyond, _ := resolve.Resolve(unpinned, state) // it only adds to the explanation
	switch {
	case result.HeldBack != "":
		c.move.Stays = "a later release is held back: " + result.HeldBack
	case len(result.Avoided) > 0:
		c.move.Stays = fmt.Sprintf("%s failed earlier, and is tried again by %s --retry'", strings.Join(result.Avoided, " and "), upgrade)
	case len(beyond.Steps) > 0:
		c.move.Stays = fmt.Sprintf("it is pinned to %s; %s is next, with --version or --unpin", request.Version, beyond.Steps[len(beyond.Steps)-1].Version)
	case result.Stranded != "" && request.Channel != c.move.Operator.Channel:
		return fmt.Errorf("%s cannot switch to channel %s: %s", c.record.pkg, request.Channel, result.Stranded)
	case result.Stranded != "":
		c.move.Stays = result.Stranded
	case len(c.move.Hops) > 0:
		// It has come to the head, which goes without saying.
	case head(c.move.history).Outcome == release.Failed:
		c.move.Stays = fmt.Sprintf("it has failed, nothing follows it yet, and it is tried again by %s --retry'", upgrade)
	case request.Channel == "":
		c.move.Stays = fmt.Sprintf("catalog %s has no later release", request.Source)
	default:
		c.move.Stays = fmt.Sprintf("channel %s of catalog %s has no later release", request.Channel, request.Source)
	}
	allows, _ := resolve.Pin(request.Version) // resolution has read it
	end := slices.IndexFunc(state.Installed, func(s bundle.Summary) bool { return s.Package == c.record.pkg })
	if !allows(state.Installed[end].Version) {
		return fmt.Errorf("%s cannot reach %s: %s", c.record.pkg, request.Version, c.move.Stays)
	}
	return nil
}

// chartUnchecked goes by the history and the PackageManifest, which tell where a move will end but not by what way.
func (c *charter) chartUnchecked(ctx context.Context) error {
	request := requestOf(c.move.subscription)
	hop := Hop{Cause: release.Upgrade, Unchecked: c.unchecked}
	installed := cmp.Or(c.record.csv(), &v1alpha1.ClusterServiceVersion{})
	if hop.From = c.move.Operator.Version; hop.From == "" {
		hop.Cause = release.Install
	}
	allows, err := resolve.Pin(request.Version)
	if err != nil {
		return fmt.Errorf("the annotation %s: %w", olm.VersionAnnotation, err)
	}
	if resolve.Exact(request.Version) {
		if c.move.Stays = "it is pinned to " + request.Version; hop.From != "" && allows(installed.Spec.Version.Version) {
			return nil
		}
		for _, r := range slices.Backward(c.move.history) {
			if version, err := semver.Parse(r.Version); err == nil && r.Outcome == release.Succeeded && allows(version) && version.LT(installed.Spec.Version.Version) {
				hop.Cause, hop.Version, hop.CSV = release.Rollback, r.Version, r.CSV
				c.move.Hops = append(c.move.Hops, hop)
				return nil
			}
		}
	}
	offered, err := c.shelfOf(ctx, c.site)
	if err != nil {
		return err
	}
	chosen, err := offered.choose(request, c.record.namespace)
	if err != nil {
		return err
	}
	hop.Version, hop.CSV, hop.Catalog = chosen.entry.Version, chosen.entry.Name, chosen.CatalogSource
	version, _ := semver.Parse(hop.Version) // choose has read it
	retried := c.move.subscription.Annotations[olm.RetryAnnotation] != c.record.subscription().Annotations[olm.RetryAnnotation]
	switch isNext := hop.From == "" || version.GT(installed.Spec.Version.Version); {
	case !isNext && !allows(installed.Spec.Version.Version):
		return fmt.Errorf("%s cannot reach %s: that is no upgrade, and no release of its history", c.record.pkg, request.Version)
	case !isNext:
		c.move.Stays = "no later release is on offer within its channel and pin"
	case !retried && slices.ContainsFunc(failedOf(c.move.history), func(r release.Revision) bool { return r.CSV == hop.CSV }):
		return fmt.Errorf("%s failed earlier, and is tried again by 'operon upgrade %s -n %s --retry'", hop.CSV, c.record.pkg, c.record.namespace)
	default:
		c.move.Hops = append(c.move.Hops, hop)
	}
	return nil
}
