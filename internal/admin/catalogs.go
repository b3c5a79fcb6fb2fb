package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/sync/errgroup"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/resolve"
)

// A Catalog is a CatalogSource and what was found in it.
type Catalog struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Source    string `json:"source,omitempty"`
	// State is what the manager reports, such as READY.
	State    string `json:"state,omitempty"`
	Packages int    `json:"packages"`
	// Error says why the catalog could not be opened from here.
	Error    string            `json:"error,omitempty"`
	Problems []catalog.Problem `json:"problems,omitempty"`

	priority int
	index    *catalog.Catalog
}

// distant reports whether the manager can read the catalog, and this machine cannot.
func (c Catalog) distant() bool { return c.index == nil && c.State == olm.CatalogReady }

// source has no Catalog if it could not be opened.
func (c Catalog) source() resolve.Source {
	return resolve.Source{Name: c.Name, Namespace: c.Namespace, Priority: c.priority, Catalog: c.index}
}

// Catalogs opens the global catalogs and those of a namespace, which may be empty. One that cannot be opened has an Error.
func (a *Admin) Catalogs(ctx context.Context, namespace string) ([]Catalog, error) {
	former, err := cluster.FormerCatalogNamespace(ctx, a.client)
	if unlessForbidden(err) != nil {
		return nil, err
	}
	var objects []v1alpha1.CatalogSource
	namespaces := []string{olm.Namespace}
	for _, other := range []string{former, cmp.Or(namespace, olm.Namespace)} {
		if !slices.Contains(namespaces, other) {
			namespaces = append(namespaces, other)
		}
	}
	for _, namespace := range namespaces {
		var list v1alpha1.CatalogSourceList
		if err := a.list(ctx, namespace, &list); err != nil {
			return nil, err
		}
		objects = append(objects, list.Items...)
	}
	return a.openCatalogs(ctx, objects)
}

func (a *Admin) openCatalogs(ctx context.Context, objects []v1alpha1.CatalogSource) ([]Catalog, error) {
	catalogs := make([]Catalog, len(objects))
	var opening errgroup.Group
	opening.SetLimit(8) // most of the time goes in waiting for servers
	for i := range objects {
		opening.Go(func() error {
			catalogs[i] = a.openCatalog(ctx, &objects[i])
			return context.Cause(ctx)
		})
	}
	return catalogs, opening.Wait()
}

func (a *Admin) openCatalog(ctx context.Context, object *v1alpha1.CatalogSource) Catalog {
	c := Catalog{Name: object.Name, Namespace: object.Namespace, priority: object.Spec.Priority}
	location, _ := sources.Locate(object) // opening gives the same error
	c.Source = location.String()
	if state := object.Status.GRPCConnectionState; state != nil {
		c.State = state.LastObservedState
	}
	// Nothing could be installed from it, and to wait for a dead server would slow every command.
	if location.StateIn(object.Status) == olm.CatalogFailed {
		c.Error = object.Status.Message
		return c
	}
	opener := a.opener
	opener.LocalCluster = image.Loopback(a.discovery.RESTClient().Get().URL())
	index, err := opener.OpenSource(ctx, a.client, object)
	if err != nil {
		c.Error = err.Error()
		return c
	}
	c.index, c.Packages, c.Problems = index, len(index.Packages()), index.Problems()
	if reason := object.Status.Reason; location.Kind != sources.Folder && c.State == olm.CatalogReady &&
		(reason == v1alpha1.CatalogSourceRegistryServerError || reason == v1alpha1.CatalogSourceConfigMapError) {
		c.Problems = append([]catalog.Problem{{Message: object.Status.Message}}, c.Problems...)
	}
	return c
}

// usable returns the catalogs that opened, and a warning for each of the others.
func usable(catalogs []Catalog) (opened []resolve.Source, warnings []string) {
	for _, c := range catalogs {
		if c.index == nil {
			warnings = append(warnings, fmt.Sprintf("catalog %s is left out: %s", c.Name, c.Error))
		} else {
			opened = append(opened, c.source())
		}
	}
	return opened, warnings
}
