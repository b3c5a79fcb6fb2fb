package admin

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/takeover"
)

// UpgradesAfter says what the Subscriptions would install after a takeover from OLM, by the catalogs as this machine reads them.
func (a *Admin) UpgradesAfter(ctx context.Context, plan *takeover.Plan) ([]takeover.Upgrade, error) {
	var list v1alpha1.CatalogSourceList
	if err := a.list(ctx, metav1.NamespaceAll, &list); err != nil {
		return nil, err
	}
	objects := slices.DeleteFunc(list.Items, func(source v1alpha1.CatalogSource) bool { return !plan.Sees(source.Namespace) })
	for i := range objects {
		objects[i].Status = v1alpha1.CatalogSourceStatus{} // it tells of OLM's Pod
	}
	opened, err := a.openCatalogs(ctx, objects)
	if err != nil {
		return nil, err
	}
	var catalogs []takeover.Catalog
	for _, c := range opened {
		catalogs = append(catalogs, takeover.Catalog{Source: c.source(), Error: c.Error})
	}
	served, err := cluster.ServedAPIs(ctx, a.client, a.discovery)
	return plan.Upgrades(catalogs, served), err
}
