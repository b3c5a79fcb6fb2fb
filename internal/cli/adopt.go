package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/admin"
)

func adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt RELEASE --as KIND",
		Short: "Hand a Helm release over to the operator of its chart, with no restart",
		Long: `Make an object of KIND from a Helm release's version and values, and wait until its operator has taken the release over.
No hook runs. Helm can afterwards neither upgrade nor uninstall the release.

Edits that were made behind Helm's back are undone. They are shown first, and refused if that would replace or stop Pods.`,
		Example: "  operon adopt shop --as Podinfo -n web --dry-run\n  operon adopt shop --as Podinfo -n web",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" || namesInstance(args[0]) {
				return fmt.Errorf("name one Helm release, as in: %s", cmd.UseLine())
			}
			return nil
		},
	}
	var request admin.AdoptionRequest
	cmd.Flags().StringVar(&request.Object.Kind, "as", "", "`kind` of the object to make, as kubectl takes it")
	cmd.Flags().BoolVar(&request.AllowRestart, "allow-restart", false, "go on even if Pods would be replaced or stopped")
	flags, format, change := addTargetFlags(cmd), addOutputFlag(cmd), addChangeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.Object.Kind == "" {
			return usageErrorf("name the kind of the chart's operator with --as")
		}
		ctx, cancel := change.limit(cmd.Context())
		defer cancel()
		a, t, err := flags.admin(ctx)
		if err != nil {
			return err
		}
		out, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
		if !change.dryRun {
			t.announce(stderr)
		}
		request.Object.Namespace, request.Object.Name = t.Namespace, args[0]
		plan, err := a.PlanAdoption(ctx, request)
		if warn(cmd, plan.Warnings); err != nil {
			return err
		}
		if change.dryRun {
			if err := format.print(out, plan, func() error { printAdoption(out, "Would", plan); return nil }); err != nil || plan.Refusal == "" {
				return err
			}
			return errors.New(plan.Refusal)
		}
		if plan.Refusal != "" {
			printAdoption(stderr, "Would", plan)
			return errors.New(plan.Refusal)
		}
		printAdoption(stderr, "Going to", plan)
		served, err := a.Adopt(ctx, plan, progress(cmd))
		if err != nil {
			return err
		}
		return format.print(out, served, func() error {
			say(out, "%s is Ready at version %s, and Helm no longer has the release.", served.Object, served.Version)
			return nil
		})
	}
	return cmd
}

func printAdoption(w io.Writer, mood string, plan admin.Adoption) {
	if plan.Chart == "" {
		say(w, "%s has adopted the Helm release already.", plan.Object)
		return
	}
	say(w, "%s hand Helm release %s, of chart %s %s, over to %s", mood, plan.Object.Name, plan.Chart, plan.Version, plan.Object)
	say(w, "%d of the release's objects stay as they are.", printChanged(w, plan.Differences))
}
