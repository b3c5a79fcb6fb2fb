package cli

import (
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/admin"
)

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history PACKAGE|KIND/NAME",
		Short: "List the revisions of an operator or an instance: when, what, why and with what outcome",
		Long: "List the latest installs, upgrades, rollbacks and recoveries of an operator, oldest first.\n" +
			"A star marks the current one. 'operon rollback --to' takes the number of any that has succeeded.\n\n" +
			"With KIND/NAME, list those of an instance of a chart or of manifests, and what differs from each to the next.\n" +
			"The values of Secrets, and others that look like secrets, are hidden.",
		Example: "  operon history my-operator\n  operon history coredns/cluster-dns -n kube-system --from 2 --to 5",
		Args:    packageOrInstanceArgs,
	}
	from := cmd.Flags().Int64("from", 0, "for KIND/NAME, compare only from the revision of this `number` (default: the one before --to)")
	to := cmd.Flags().Int64("to", 0, "for KIND/NAME, compare only with the revision of this `number` (default: the newest)")
	flags, format := addTargetFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch compares := cmd.Flags().Changed("from") || cmd.Flags().Changed("to"); {
		case cmd.Flags().Changed("from") && *from < 1, cmd.Flags().Changed("to") && *to < 1:
			return usageErrorf("--from and --to take a number from the column REVISION")
		case namesInstance(args[0]):
			return runInstanceHistory(cmd, flags, format, args[0], *from, *to)
		case compares:
			return usageErrorf("--from and --to are for KIND/NAME; to compare two releases of a package, use 'operon check'")
		}
		a, _, err := flags.admin(cmd.Context())
		if err != nil {
			return err
		}
		history, err := a.History(cmd.Context(), flags.namespace, args[0])
		if err != nil {
			return err
		}
		return format.print(cmd.OutOrStdout(), history, func() error { return printHistory(cmd, history) })
	}
	return cmd
}

func printHistory(cmd *cobra.Command, history admin.History) error {
	if len(history.Revisions) == 0 {
		say(cmd.ErrOrStderr(), "The manager has installed no release of %s in namespace %s.", history.Package, history.Namespace)
		return nil
	}
	var rows [][]string
	for _, r := range history.Revisions {
		number := strconv.Itoa(r.Number)
		if r.Current {
			number += "*"
		}
		rows = append(rows, []string{number, r.Started.UTC().Format(time.RFC3339), r.Version, string(r.Cause), string(r.Outcome), r.Why})
	}
	w := cmd.OutOrStdout()
	if err := printTable(w, []string{"REVISION", "STARTED", "VERSION", "CAUSE", "OUTCOME", "WHY"}, rows); err != nil {
		return err
	}
	for _, r := range history.Revisions {
		if r.Message != "" {
			fmt.Fprintln(w)
			say(w, "Revision %d: %s", r.Number, r.Message)
		}
		if !r.Repaired.IsZero() {
			fmt.Fprintln(w)
			say(w, "Revision %d was last installed again at %s.", r.Number, r.Repaired.UTC().Format(time.RFC3339))
		}
	}
	return nil
}
