package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
)

// actionPage previews a change of an installed operator, and starts it once that is confirmed.
func actionPage(v *visit) error {
	ctx, a, home, pkg, accepted := v.Context(), v.c.admin, v.PathValue("home"), v.PathValue("package"), v.URL.Query()["accept"]
	page := struct {
		preview
		Action, Verb, Package, Home string
		Plan                        admin.Move
		// Differences leave out the objects that stay the same.
		Differences []admin.Difference
	}{Action: v.PathValue("action"), Package: pkg, Home: home}
	var doing string
	switch page.Action {
	case "uninstall":
		return uninstallPage(v, home, pkg)
	case "approve":
		page.Verb, doing = "Approve", "Upgrading "
		page.Plan, page.Failure = a.PlanApproval(ctx, admin.ApproveRequest{Package: pkg, Namespace: home, Accept: accepted}, func(string) {})
	case "upgrade":
		page.Verb, doing = "Upgrade", "Upgrading "
		page.Plan, page.Failure = a.PlanUpgrade(ctx, admin.UpgradeRequest{
			Package: pkg, Namespace: home, Accept: accepted,
			Version: v.Param("version"), Channel: v.Param("channel"), Unpin: v.Param("unpin") != "", Retry: v.Param("retry") != "",
		})
	case "rollback":
		page.Verb, doing = "Roll back", "Rolling back "
		page.Plan, page.Failure = a.PlanRollback(ctx, admin.RollbackRequest{Package: pkg, Namespace: home, Accept: accepted, To: v.number("to")})
	default:
		return errNoPage
	}
	plan := page.Plan
	page.Failure = cmp.Or(page.Failure, plan.Refusal(plan.Hops))
	page.Differences = slices.DeleteFunc(slices.Clone(plan.Differences), func(d admin.Difference) bool { return d.Action == installplan.Unchanged })
	substance := []any{plan.InstallPlan, plan.Changes}
	for _, hop := range plan.Hops { // findings count objects, which come and go
		substance = append(substance, hop.CSV, hop.Permissions, hop.Grants, hop.Dependencies)
	}
	if !page.confirmed(v, substance...) {
		return v.show("move", page.Verb+" "+pkg, page)
	}
	next := link(pathOf("installed", home, pkg), "ns", v.NS())
	return v.start(taskState{Title: doing + pkg, Next: next, NextLabel: "Open the operator"}, func(ctx context.Context, progress admin.Progress) (string, error) {
		moved, err := a.Move(ctx, plan, progress)
		return fmt.Sprintf("%s %s now runs in namespace %s.", moved.Package, moved.Version, moved.Namespace), err
	})
}

func uninstallPage(v *visit, home, pkg string) error {
	page := struct {
		preview
		Package, Home string
		Plan          admin.Removal
		// Destroys is set if data goes, which the user confirms by typing the package's name.
		Destroys, Mistyped bool
	}{Package: pkg, Home: home}
	request := admin.UninstallRequest{Packages: []string{pkg}, Namespace: home, DeleteObjects: v.Param("delete") == "objects", DeleteCRDs: v.Param("delete") == "crds"}
	page.Plan, page.Failure = v.c.admin.PlanUninstall(v.Context(), request)
	plan := page.Plan
	page.Destroys = request.DeleteObjects || request.DeleteCRDs
	confirmed := page.confirmed(v, plan.Changes, plan.Purges, plan.DeletedCRDs)
	if page.Mistyped = confirmed && page.Destroys && v.PostFormValue("name") != pkg; !confirmed || page.Mistyped {
		return v.show("uninstall", "Uninstall "+pkg, page)
	}
	state := taskState{Title: "Uninstalling " + pkg, Next: link("/installed", "ns", v.NS()), NextLabel: "Back to the installed operators"}
	return v.start(state, func(ctx context.Context, progress admin.Progress) (string, error) {
		return fmt.Sprintf("%s is uninstalled from namespace %s.", pkg, home), v.c.admin.Uninstall(ctx, plan, progress)
	})
}
