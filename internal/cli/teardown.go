package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/lifecycle/election"
)

var errUnmanaged = errors.New("this cluster has no Operon manager to carry that out; run 'operon setup' first")

// checkManaged refuses a change that a manager would have to carry out, on a cluster that has none since a teardown.
// A caller who may not look is given the benefit of the doubt.
func (t *target) checkManaged(ctx context.Context) error {
	leases, err := coordinationv1.NewForConfig(t.Config)
	if err != nil {
		return err
	}
	lease := election.Lease()
	if _, err := leases.Leases(lease.Namespace).Get(ctx, lease.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return errUnmanaged
	}
	return nil
}

func teardownCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "teardown",
		Short: "Take the manager off a cluster, and leave its operators running",
		Long: `Remove the manager, and whatever would wait for it: its aggregated APIs, and its finalizer on each operator.

Operators, their data, Subscriptions, catalogs and stored releases stay, and a later 'operon setup' carries on with them.
It also clears up after 'helm uninstall', 'kubectl delete -f', and a manager that ran outside the cluster.`,
	}
	flags, format, change := addClusterFlags(cmd), addOutputFlag(cmd), addChangeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := change.limit(cmd.Context())
		defer cancel()
		t, err := flags.connect(ctx)
		if err != nil {
			return err
		}
		t.announce(cmd.ErrOrStderr())
		site, err := deploy.Open(ctx, t.Config)
		if errors.Is(err, election.ErrUp) {
			return fmt.Errorf("%w; Ctrl-C stops that", err)
		} else if err != nil {
			return err
		}
		teardown, err := site.PlanTeardown(ctx)
		if err == nil && !change.dryRun {
			teardown, err = site.TearDown(ctx, progress(cmd))
		}
		if err != nil {
			return err
		}
		warn(cmd, teardown.Warnings)
		out := cmd.OutOrStdout()
		return format.print(out, teardown, func() error {
			switch {
			case len(teardown.Changes) == 0:
				say(out, "This cluster has no manager, so nothing changes.")
			case change.dryRun:
				say(out, "Would remove the manager. Operators that would run on: %d.", teardown.Operators)
				sayChanges(cmd, teardown.Changes)
			default:
				say(out, "The manager is removed. Operators that run on: %d.", teardown.Operators)
			}
			for _, kept := range teardown.Kept {
				say(out, "%s stays, with the timeline; delete it to drop that.", kept)
			}
			return nil
		})
	}
	return cmd
}
