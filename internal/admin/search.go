package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/phrase"
	"github.com/operon-dev/operon/internal/resolve"
)

// Found is the result of a search.
type Found struct {
	Offers []Offer
	// Near holds names like the term, if nothing matched.
	Near []string
	// Warnings say what the search may have missed.
	Warnings []string
}

// Search returns the packages visible from a scope that match every word of term, best match first.
func (a *Admin) Search(ctx context.Context, scope Scope, term string) (Found, error) {
	offers, warnings, err := a.offers(ctx, scope)
	if err != nil {
		return Found{}, err
	}
	found := Found{Offers: []Offer{}, Warnings: warnings}
	var names []string
	for _, o := range offers {
		names = append(names, o.Package)
		if o.rank = rankOf(&o, strings.ToLower(term)); o.rank >= 0 {
			found.Offers = append(found.Offers, o)
		}
	}
	slices.SortStableFunc(found.Offers, func(a, b Offer) int { return cmp.Or(a.rank-b.rank, strings.Compare(a.Package, b.Package)) })
	if len(found.Offers) == 0 {
		found.Near = resolve.Near(term, names)
	}
	return found, nil
}

// offers opens the catalogs if the caller may, as an install would, which also tells what is wrong in them.
// Otherwise it asks the manager.
func (a *Admin) offers(ctx context.Context, scope Scope) (offers []Offer, warnings []string, err error) {
	for _, namespace := range slices.Compact([]string{olm.Namespace, cmp.Or(scope.chosen(), olm.Namespace)}) {
		if allowed, err := a.mayList(ctx, v1alpha1.CatalogSourceKind, namespace); err != nil {
			return nil, nil, err
		} else if !allowed {
			offers, err := a.manifestOffers(ctx, scope.Namespace)
			return offers, nil, scope.explain(err)
		}
	}
	catalogs, err := a.Catalogs(ctx, scope.chosen())
	if err == nil && scope.Chosen {
		catalogs, err = a.withoutHidden(ctx, catalogs, scope.Namespace)
	}
	if err != nil {
		return nil, nil, err
	}
	var rest []Catalog
	for _, c := range catalogs {
		var served []Offer
		if c.distant() {
			// If the manager cannot be asked, the catalog's own error is the warning.
			served, _ = a.manifestOffers(ctx, c.Namespace, client.MatchingFields{offer.CatalogField: c.Name, offer.CatalogNamespaceField: c.Namespace})
		}
		if offers = append(offers, served...); len(served) == 0 {
			rest = append(rest, c)
		}
	}
	sources, warnings := usable(rest)
	for _, source := range sources {
		if n := len(source.Catalog.Problems()); n > 0 {
			warnings = append(warnings, fmt.Sprintf("catalog %s has %s, which 'operon status' shows", source.Name, phrase.Count(n, "problem")))
		}
		for _, p := range source.Catalog.Packages() {
			offers = append(offers, offerOfPackage(p, source))
		}
	}
	return offers, warnings, context.Cause(ctx)
}

// withoutHidden drops the global catalogs if the namespace's OperatorGroup excludes them.
func (a *Admin) withoutHidden(ctx context.Context, catalogs []Catalog, namespace string) ([]Catalog, error) {
	var groups operatorsv1.OperatorGroupList
	if err := a.list(ctx, namespace, &groups); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	excludes := func(g operatorsv1.OperatorGroup) bool {
		return g.Annotations[olm.ExcludeGlobalCatalogsAnnotation] == "true"
	}
	hidden := slices.ContainsFunc(groups.Items, excludes)
	return slices.DeleteFunc(catalogs, func(c Catalog) bool { return hidden && c.Namespace != namespace }), nil
}

func (a *Admin) manifestOffers(ctx context.Context, namespace string, options ...client.ListOption) ([]Offer, error) {
	var manifests offer.PackageManifestList
	if err := a.listOffered(ctx, namespace, &manifests, options...); err != nil {
		return nil, err
	}
	var offers []Offer
	for i := range manifests.Items {
		if status := &manifests.Items[i].Status; len(status.Channels) > 0 {
			offers = append(offers, offerOfManifest(status))
		}
	}
	return offers, nil
}

// rankOf ranks the exact name first, then a part of the name, then anything that describes the package.
// It is negative if nothing matches.
func rankOf(o *Offer, term string) int {
	about := append([]string{o.Package, o.DisplayName, o.Description, o.Provider}, o.keywords...)
	holdsAll := func(text string) bool {
		return !slices.ContainsFunc(strings.Fields(term), func(word string) bool { return !strings.Contains(text, word) })
	}
	return slices.Index([]bool{o.Package == term, holdsAll(o.Package), holdsAll(strings.ToLower(strings.Join(about, " ")))}, true)
}
