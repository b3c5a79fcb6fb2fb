package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/resolve"
)

func upgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade PACKAGE",
		Short: "Move an operator to a later release, and wait until that runs",
		Long: "Take an operator as far as its channel and pin allow, one checked release at a time. The flags move those first.\n\n" +
			"It shows each release with its findings and new permissions, and approves just those if the Subscription is Manual.\n" +
			"If a release fails, the manager brings back the last good one, and the command fails and says why.",
		Example: "  operon upgrade my-operator --dry-run\n  operon upgrade my-operator --version 1.4.x\n  operon upgrade my-operator --channel fast --unpin",
		Args:    packageArgs(1),
	}
	var request admin.UpgradeRequest
	cmd.Flags().StringVar(&request.Version, "version", "", "move the pin to a `version` or a range, such as 1.2.3 or 1.2.x")
	cmd.Flags().BoolVar(&request.Unpin, "unpin", false, "lift the pin, and so follow the channel to its head")
	cmd.Flags().StringVar(&request.Channel, "channel", "", "`name` of the channel to follow from now on")
	cmd.Flags().BoolVar(&request.Retry, "retry", false, "try a release that has failed once more")
	addAcceptFlag(cmd, &request.Accept)
	check := func() error {
		if request.Unpin && request.Version != "" {
			return errors.New("--version moves the pin and --unpin lifts it; give one or the other")
		}
		if _, err := resolve.Pin(request.Version); err != nil {
			return fmt.Errorf("--version: %w", err)
		}
		for _, name := range []string{"version", "channel"} {
			if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return fmt.Errorf("--%s needs a value", name)
			}
		}
		return nil
	}
	return moveCommand(cmd, check, func(ctx context.Context, a *admin.Admin, namespace, pkg string) (admin.Move, error) {
		request.Package, request.Namespace = pkg, namespace
		return a.PlanUpgrade(ctx, request)
	})
}

func rollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback PACKAGE|KIND/NAME",
		Short: "Go back to a release that has succeeded before, and stay there",
		Long: "Pin an operator to an earlier release, which the manager installs from its own copy, with no need for the catalog.\n\n" +
			"It passes the same checks as an upgrade. Newer CRDs stay if that release can work with them.\n" +
			"The operator then stays where it is until 'operon upgrade' moves or lifts the pin.\n\n" +
			"With KIND/NAME, return an instance of a chart or of manifests to the spec and the objects of an earlier revision.",
		Example: "  operon rollback my-operator --dry-run\n  operon rollback my-operator --to 3\n  operon rollback coredns/cluster-dns -n kube-system",
		Args:    packageOrInstanceArgs,
	}
	var request admin.RollbackRequest
	to := cmd.Flags().String("to", "", "`number` of a revision in 'operon history' (default: the last good release before the current one)")
	addAcceptFlag(cmd, &request.Accept)
	options := addMoveFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.To, _ = strconv.Atoi(*to); cmd.Flags().Changed("to") && request.To < 1 {
			otherwise := "use 'operon upgrade --version'"
			if namesInstance(args[0]) {
				otherwise = "set spec.version"
			}
			return usageErrorf("--to is %q, and takes a number from the column REVISION of 'operon history'; to name a version, %s", *to, otherwise)
		}
		if namesInstance(args[0]) && len(request.Accept) > 0 {
			return usageErrorf("--accept is for a package; the rollback of an instance has no findings")
		} else if namesInstance(args[0]) {
			return runInstanceRollback(cmd, options, args[0], int64(request.To))
		}
		return runMove(cmd, options, args[0], func(ctx context.Context, a *admin.Admin, namespace, pkg string) (admin.Move, error) {
			request.Package, request.Namespace = pkg, namespace
			return a.PlanRollback(ctx, request)
		})
	}
	return cmd
}

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve PACKAGE",
		Short: "Approve the plan that an operator is waiting for, and wait until it runs",
		Long: "Show and approve the one InstallPlan that an operator is waiting for. No other operator and no later release is approved.\n\n" +
			"Review it first with --dry-run, which names the plan. With --plan, one that has taken its place since then is refused.",
		Example: "  operon approve my-operator --dry-run\n  operon approve my-operator --plan install-1a2b3c4d5e",
		Args:    packageArgs(1),
	}
	var request admin.ApproveRequest
	cmd.Flags().StringVar(&request.InstallPlan, "plan", "", "`name` of the InstallPlan that was reviewed (default: whichever is waiting)")
	addAcceptFlag(cmd, &request.Accept)
	check := func() error {
		if cmd.Flags().Changed("plan") && request.InstallPlan == "" {
			return errors.New("--plan needs a value")
		}
		return nil
	}
	return moveCommand(cmd, check, func(ctx context.Context, a *admin.Admin, namespace, pkg string) (admin.Move, error) {
		request.Package, request.Namespace = pkg, namespace
		return a.PlanApproval(ctx, request, progress(cmd))
	})
}

func addAcceptFlag(cmd *cobra.Command, ids *[]string) {
	cmd.Flags().StringSliceVar(ids, "accept", nil, "go on despite the finding of this `ID`; repeat it for each")
}
