package console

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/console/tree"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/timeline"
)

var subscriptions = v1alpha1.Resource("subscriptions")

// An operator is an installed one, or one on its way.
type operator struct {
	admin.Operator
	// Offered is empty until it has a ClusterServiceVersion.
	Offered offer.InstalledStatus
}

// Name is the one to show.
func (o operator) Name() string { return cmp.Or(o.Offered.DisplayName, o.Package) }

// Health sums up the phase.
func (o operator) Health() tree.Health {
	switch v1alpha1.ClusterServiceVersionPhase(o.Phase) {
	case v1alpha1.CSVPhaseSucceeded:
		return tree.Health{State: tree.Healthy}
	case v1alpha1.CSVPhaseFailed:
		return tree.Health{State: tree.Failed, Message: o.Message}
	}
	return tree.Health{State: tree.Progressing, Message: o.Message}
}

// Root is the object whose history is the operator's.
func (o operator) Root() timeline.Object {
	root := timeline.Object{Group: v1alpha1.GroupName, Kind: v1alpha1.SubscriptionKind, Namespace: o.Namespace, Name: o.Subscription}
	if root.Name == "" {
		root.Kind, root.Name = v1alpha1.ClusterServiceVersionKind, o.CSV
	}
	return root
}

// UpgradeLabel names the state of its next release.
func (o operator) UpgradeLabel() string {
	return map[admin.UpgradeState]string{
		admin.UpgradeUnderWay: "Upgrading", admin.UpgradeNeedsApproval: "Waiting for approval", admin.UpgradeRefused: "Upgrade refused",
		admin.UpgradeHeldBack: "Upgrade held back", admin.UpgradeFailed: "Upgrade failed", admin.UpgradeRecovering: "Going back",
		admin.UpgradeRecovered: "Upgrade undone", admin.UpgradeMigrating: "Migrating objects",
	}[o.Upgrade.State]
}

// operators returns those that serve a namespace, or all.
func (v *visit) operators(namespace string) ([]operator, error) {
	list, scope := v.c.admin.Serving, admin.Scope{Namespace: namespace, Chosen: true}
	if namespace == "" {
		list = v.c.admin.Overview
	}
	found, err := list(v.Context(), scope)
	if err != nil {
		return nil, err
	}
	offered, _ := v.serving(namespace) // without the manager there is less to show, and still something
	operators := make([]operator, len(found))
	for i, o := range found {
		operators[i].Operator = o
		if at := slices.IndexFunc(offered, func(s offer.InstalledOperator) bool {
			return s.Name == o.Package && s.Status.InstalledIn == o.Namespace
		}); at >= 0 {
			operators[i].Offered = offered[at].Status
		}
	}
	return operators, nil
}

func installedPage(v *visit) error {
	operators, err := v.operators(v.Namespace)
	if err != nil {
		return err
	}
	v.Live = 2
	return v.show("installed", "Installed", operators)
}

func operatorPage(v *visit) error {
	home, pkg := v.PathValue("home"), v.PathValue("package")
	from := v.Namespace
	if v.c.may(v.Context(), "list", subscriptions, home) {
		from = home
	}
	operators, err := v.operators(from)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(operators, func(o operator) bool { return o.Package == pkg && o.Namespace == home })
	if at < 0 {
		return &problem{status: http.StatusNotFound, Title: "That operator is not installed", Detail: pkg + " is not in namespace " + home, Advice: "The catalog has what can be installed."}
	}
	page := struct {
		operator
		Revisions          []offer.Revision
		MayMove, MayRemove bool
		Recent             recent
	}{operator: operators[at], Revisions: slices.Clone(operators[at].Offered.History)}
	slices.Reverse(page.Revisions)
	if !page.Elsewhere {
		page.MayMove = page.Subscription != "" && v.c.may(v.Context(), "patch", subscriptions, home)
		page.MayRemove, page.Recent = v.c.may(v.Context(), "delete", subscriptions, home), v.recent(page.Root())
	}
	v.Live = 2
	return v.show("operator", page.Name(), page)
}
