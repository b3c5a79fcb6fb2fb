package takeover

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/resolve"
)

// A Catalog is a CatalogSource as it was opened. Error says why it has no contents.
type Catalog struct {
	resolve.Source
	Error string
}

// An Upgrade is what a Subscription would go on to install after the takeover.
type Upgrade struct {
	Namespace    string `json:"namespace"`
	Subscription string `json:"subscription"`
	// From is empty for a first install. To has the releases in order, and is empty if Outcome says why there is none.
	From    string   `json:"from,omitempty"`
	To      []string `json:"to,omitempty"`
	Outcome string   `json:"outcome"`
}

// Sees reports whether any Subscription could install from the catalogs of a namespace.
func (p *Plan) Sees(catalogNamespace string) bool {
	return slices.ContainsFunc(p.subscriptions, func(sub *v1alpha1.Subscription) bool { return p.sees(sub, catalogNamespace) })
}

func (p *Plan) sees(sub *v1alpha1.Subscription, catalogNamespace string) bool {
	return slices.Contains([]string{sub.Namespace, olm.Namespace, p.catalogNamespace}, catalogNamespace)
}

// Upgrades leaves out the Subscriptions that would stay as they are. Served holds the cluster's APIs. It does no I/O.
func (p *Plan) Upgrades(catalogs []Catalog, served map[bundle.API]bool) []Upgrade {
	var upgrades []Upgrade
	for _, sub := range p.subscriptions {
		if p.subscriptionTo(sub.Spec.Package, sub.Namespace) != sub {
			continue
		}
		if upgrade := p.upgradeOf(sub, catalogs, served); upgrade.Outcome != "" {
			upgrades = append(upgrades, upgrade)
		}
	}
	return upgrades
}

func (p *Plan) upgradeOf(sub *v1alpha1.Subscription, catalogs []Catalog, served map[bundle.API]bool) Upgrade {
	u := Upgrade{Namespace: sub.Namespace, Subscription: sub.Name}
	state := resolve.State{Namespace: sub.Namespace, Served: served}
	for _, in := range p.installed {
		if in.pkg != "" && in.successor == nil && (in.csv.Namespace == sub.Namespace || in.group.Global()) {
			summary := render.Summary(in.csv)
			summary.Package = in.pkg
			if in.sub == sub {
				u.From = in.csv.Name
			}
			if in.sub == sub || in.pkg != sub.Spec.Package {
				state.Installed = append(state.Installed, summary)
			}
		}
	}
	own := sub.Spec.CatalogSourceNamespace + "/" + sub.Spec.CatalogSource
	u.Outcome = fmt.Sprintf("none, until it names a CatalogSource that exists and that its namespace sees: it names %s", own)
	var readable bool
	for _, c := range catalogs {
		if !p.sees(sub, c.Namespace) {
			continue
		}
		if state.Sources = append(state.Sources, c.Source); c.Namespace+"/"+c.Name == own {
			readable, u.Outcome = c.Catalog != nil, fmt.Sprintf("unknown, since catalog %s cannot be read from here: %s", own, c.Error)
		}
	}
	if at := slices.IndexFunc(p.Waiting, func(w Waiting) bool { return w.Namespace == sub.Namespace && w.Subscription == sub.Name && !w.Approved }); at >= 0 {
		fault := "; then " + u.Outcome
		if u.To, u.Outcome = []string{p.Waiting[at].CSV}, fmt.Sprintf("once InstallPlan %s is approved", p.Waiting[at].Plan); !readable {
			u.Outcome += fault
		}
	} else if readable {
		u.To, u.Outcome = follow(sub, state)
	}
	return u
}

// follow resolves one hop after another, for as long as the manager would with nobody's approval.
func follow(sub *v1alpha1.Subscription, state resolve.State) (hops []string, outcome string) {
	request := resolve.Request{
		Package: sub.Spec.Package, Source: sub.Spec.CatalogSource, SourceNamespace: sub.Spec.CatalogSourceNamespace,
		Channel: sub.Spec.Channel, StartingCSV: sub.Spec.StartingCSV, Version: sub.Annotations[olm.VersionAnnotation],
	}
	for {
		result, err := resolve.Resolve(request, state)
		switch {
		case len(result.Steps) > 0 && !slices.Contains(hops, result.Steps[len(result.Steps)-1].Name):
		case len(hops) > 0:
			return hops, "at once"
		case err != nil:
			return nil, "none: " + err.Error()
		case result.HeldBack != "":
			return nil, "held back: " + result.HeldBack
		default:
			return nil, ""
		}
		for _, step := range result.Steps {
			state.Installed = append(slices.DeleteFunc(state.Installed, func(s bundle.Summary) bool { return s.Package == step.Package }), step.Summary)
		}
		if hops = append(hops, result.Steps[len(result.Steps)-1].Name); sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual {
			return hops, "once it is approved"
		}
	}
}
