package subscription

import (
	"context"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/resolve"
)

func requestOf(sub *v1alpha1.Subscription) resolve.Request {
	return resolve.Request{
		Package: sub.Spec.Package, Source: sub.Spec.CatalogSource, SourceNamespace: sub.Spec.CatalogSourceNamespace,
		Channel: sub.Spec.Channel, Version: sub.Annotations[olm.VersionAnnotation],
	}
}

// state returns the catalogs, and the operators that act in this namespace or are about to.
func (p *pass) state(ctx context.Context, installed *bundle.Summary) (resolve.State, error) {
	state := resolve.State{Namespace: p.sub.Namespace}
	for _, source := range p.sources {
		state.Sources = append(state.Sources, resolve.Source{Name: source.Name, Namespace: source.Namespace, Priority: source.Spec.Priority, Catalog: source.Catalog})
	}
	if installed != nil {
		state.Installed = append(state.Installed, *installed)
	}
	counted := map[string]bool{p.sub.Spec.Package: true}
	count := func(summary bundle.Summary) {
		if summary.Package == "" || !counted[summary.Package] {
			counted[summary.Package] = true
			state.Installed = append(state.Installed, summary)
		}
	}
	operators, err := p.cluster.Operators(ctx)
	if err != nil {
		return state, err
	}
	for _, operator := range slices.Backward(operators) {
		if summary, counts := render.SeenFrom(p.group.Group, operator.CSV, operator.Group); counts && operator.CSV.Status.Phase != v1alpha1.CSVPhaseReplacing {
			count(summary)
		}
	}
	for _, pkg := range slices.Sorted(maps.Keys(p.peers)) {
		if coming := p.coming(p.peers[pkg]); coming != nil {
			count(coming.Summary)
		}
	}
	return state, nil
}

// coming returns the release that another Subscription has a plan for, unless that has failed, or nil.
func (p *pass) coming(peer *v1alpha1.Subscription) *catalog.Release {
	if _, failed := olm.Obstacle(peer); failed {
		return nil
	}
	if source := p.catalogOf(peer); source != nil {
		return source.Find(peer.Spec.Package, peer.Status.CurrentCSV)
	}
	return nil
}

// catalogOf returns the one that a Subscription names, or nil if that cannot be read.
func (p *pass) catalogOf(sub *v1alpha1.Subscription) *catalog.Catalog {
	for _, source := range p.sources {
		if source.Name == sub.Spec.CatalogSource && source.Namespace == sub.Spec.CatalogSourceNamespace {
			return source.Catalog
		}
	}
	return nil
}

// upgrading returns the requests of the namespace's other operators that can be counted on to upgrade along with this
// one. One that waits for approval counts only if this one does too, so that it is a person who starts the move.
func (p *pass) upgrading(ctx context.Context) ([]resolve.Request, error) {
	var requests []resolve.Request
	for _, pkg := range slices.Sorted(maps.Keys(p.peers)) {
		peer := p.peers[pkg]
		if peer.UID == p.sub.UID || peer.Status.InstalledCSV == "" || isManual(peer) && !isManual(p.sub) {
			continue
		}
		hold, err := p.cluster.Hold(ctx, client.ObjectKey{Namespace: peer.Namespace, Name: peer.Status.InstalledCSV})
		if err != nil {
			return nil, err
		}
		if hold != "" {
			continue
		}
		request := requestOf(peer)
		request.Avoid = avoiding(release.LineOf(p.releases, pkg).Standing(peer.Annotations[olm.RetryAnnotation]))
		if request.Stored, err = p.storedFor(ctx, peer); err != nil {
			return nil, err
		}
		requests = append(requests, request)
	}
	return requests, nil
}

func isManual(sub *v1alpha1.Subscription) bool {
	return sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual
}
