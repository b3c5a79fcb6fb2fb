package admin

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
)

// broughtBy reports whether the manager subscribed to an operator for the latest plan of another.
func (r *record) broughtBy(root *record) bool {
	sub, rootSub := r.subscription(), root.subscription()
	return sub != nil && rootSub != nil && rootSub.Status.InstallPlanRef != nil && sub.Annotations[olm.GeneratedByAnnotation] == rootSub.Status.InstallPlanRef.Name
}

// Hindsight tells what a plan that was made from a PackageManifest could not: the releases that have been installed
// for it so far, dependencies first, with their permissions. It returns none for any other plan.
// The warnings say what it may have missed.
func (a *Admin) Hindsight(ctx context.Context, plan Installation) (releases []Release, warnings []string, err error) {
	if !plan.FromManifest {
		return nil, nil, nil
	}
	records, err := a.records(ctx, plan.Namespace)
	root := find(records, plan.Package, plan.Namespace)
	if root == nil {
		return nil, nil, err
	}
	for _, r := range append(slices.DeleteFunc(records, func(r *record) bool { return !r.broughtBy(root) }), root) {
		csv := r.csv()
		if csv == nil {
			continue
		}
		o := r.operator(health{})
		release := Release{Package: o.Package, Version: o.Version, CSV: o.CSV, Catalog: o.Catalog, Channel: o.Channel}
		if r != root {
			release.RequiredBy = plan.Package
		}
		objects, err := a.rolesAndBindings(ctx, r)
		if apierrors.IsForbidden(err) {
			warnings = []string{"those are the permissions that the ClusterServiceVersions ask for; you may not list all the bindings, and a bundle may hold more"}
			group, _ := groupOf(csv)
			objects, err = render.Install(&bundle.Bundle{Metadata: bundle.Metadata{Package: r.pkg}, CSV: csv}, group, "")
		}
		if err != nil {
			return releases, warnings, err
		}
		release.Permissions = preflight.Permissions(objects)
		releases = append(releases, release)
	}
	return releases, warnings, nil
}

// rolesAndBindings returns those that go with an operator, but for the access to its OperatorCondition, which all have.
func (a *Admin) rolesAndBindings(ctx context.Context, r *record) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, kind := range []string{"Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind(kind + "List"))
		if err := a.client.List(ctx, list, client.HasLabels{olm.PackageLabel(r.pkg, r.namespace)}); err != nil {
			return nil, err
		}
		for i := range list.Items {
			if object := &list.Items[i]; client.ObjectKeyFromObject(object) != client.ObjectKeyFromObject(r.csv()) {
				objects = append(objects, object)
			}
		}
	}
	return objects, nil
}
