package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/olm"
)

// suggestedHome returns the namespace to install a package in, unless the user names one.
func (l *listing) suggestedHome(v *visit) string {
	switch global := slices.Contains(l.Head.InstallModes, v1alpha1.InstallMode{Type: v1alpha1.InstallModeTypeAllNamespaces, Supported: true}); {
	case v.Namespace != "":
		return v.Namespace
	case l.CatalogNamespace != olm.Namespace:
		return l.CatalogNamespace
	case global:
		return olm.OperatorsNamespace
	}
	return l.Package
}

func installPage(v *visit) error {
	l, err := v.listing()
	if err != nil {
		return err
	}
	request := admin.InstallRequest{
		Package: l.Package, Namespace: cmp.Or(v.Param("in"), l.suggestedHome(v)), Catalog: l.Catalog, Channel: l.Channel.Name, Version: v.Param("version"),
		Watch: strings.Fields(strings.ReplaceAll(v.Param("watch"), ",", " ")), Adopt: v.Param("adopt") != "", Accept: v.URL.Query()["accept"],
	}
	page := struct {
		*listing
		preview
		Plan admin.Installation
	}{listing: l}
	if page.Plan, page.Failure = v.c.admin.PlanInstall(v.Context(), request); apierrors.IsUnauthorized(page.Failure) {
		return page.Failure
	}
	plan := page.Plan
	if !page.confirmed(v, plan.Changes, plan.Releases, plan.Adoptions) {
		return v.show("install", "Install "+l.Name, page)
	}
	next := link(pathOf("installed", plan.Namespace, plan.Package), "ns", v.NS())
	return v.start(taskState{Title: "Installing " + l.Name, Next: next, NextLabel: "Open the operator"}, func(ctx context.Context, progress admin.Progress) (string, error) {
		o, err := v.c.admin.Install(ctx, plan, progress)
		granted, warnings, _ := v.c.admin.Hindsight(ctx, plan) // it only adds to what the preview could not know
		for _, release := range granted {
			for _, permission := range release.Permissions {
				progress(permission.Heading() + ": " + strings.Join(permission.Lines(), "; "))
			}
		}
		for _, warning := range warnings {
			progress(warning)
		}
		return fmt.Sprintf("%s %s is installed in namespace %s, and watches %s.", o.Package, o.Version, o.Namespace, o.Watches), err
	})
}
