package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/admin"
)

// namesInstance reports whether an argument is KIND/NAME. No package has a slash in its name.
func namesInstance(arg string) bool { return strings.Contains(arg, "/") }

// packageOrInstanceArgs accepts one PACKAGE or KIND/NAME.
func packageOrInstanceArgs(cmd *cobra.Command, args []string) error {
	if err := packageArgs(1)(cmd, args); err != nil {
		return err
	}
	if kind, name, is := strings.Cut(args[0], "/"); is && (kind == "" || name == "" || namesInstance(name)) {
		return fmt.Errorf("%q is neither a package nor KIND/NAME, such as coredns/cluster-dns", args[0])
	}
	return nil
}

func (t *target) instance(arg string) admin.Ref {
	kind, name, _ := strings.Cut(arg, "/")
	return admin.Ref{Kind: kind, Namespace: t.Namespace, Name: name}
}

func runInstanceHistory(cmd *cobra.Command, flags *targetFlags, format *outputFormat, arg string, from, to int64) error {
	a, t, err := flags.admin(cmd.Context())
	if err != nil {
		return err
	}
	history, err := a.InstanceHistory(cmd.Context(), t.instance(arg), from, to)
	if err != nil {
		return err
	}
	return format.print(cmd.OutOrStdout(), history, func() error { return printInstanceHistory(cmd.OutOrStdout(), history) })
}

func printInstanceHistory(w io.Writer, history admin.InstanceHistory) error {
	var rows [][]string
	for _, r := range history.Revisions {
		number, cause := strconv.FormatInt(r.Number, 10), string(r.Cause)
		if r.Current {
			number += "*"
		}
		if r.Restores > 0 {
			cause += fmt.Sprint(" to ", r.Restores)
		}
		rows = append(rows, []string{number, r.Started.UTC().Format(time.RFC3339), r.Version, cause, string(r.Outcome)})
	}
	if err := printTable(w, []string{"REVISION", "STARTED", "VERSION", "CAUSE", "OUTCOME"}, rows); err != nil {
		return err
	}
	for _, r := range history.Revisions {
		if r.Message != "" {
			fmt.Fprintln(w)
			say(w, "Revision %d: %s", r.Number, r.Message)
		}
	}
	if history.Message != "" {
		fmt.Fprintln(w)
		say(w, "It is not Ready: %s", history.Message)
	}
	for _, c := range history.Comparisons {
		fmt.Fprintln(w)
		if len(c.Differences) == 0 {
			say(w, "From revision %d to %d nothing differs.", c.From, c.To)
			continue
		}
		say(w, "From revision %d to %d:", c.From, c.To)
		printChanged(w, c.Differences)
	}
	return nil
}

func runInstanceRollback(cmd *cobra.Command, o moveOptions, arg string, to int64) error {
	ctx, cancel := o.change.limit(cmd.Context())
	defer cancel()
	a, t, err := o.target.admin(ctx)
	if err != nil {
		return err
	}
	out, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	if !o.change.dryRun {
		t.announce(stderr)
	}
	plan, err := a.PlanInstanceRollback(ctx, t.instance(arg), to)
	if warn(cmd, plan.Warnings); err != nil {
		return err
	}
	if o.change.dryRun {
		return o.format.print(out, plan, func() error { printInstanceRollback(out, plan); return nil })
	}
	if !plan.Stays {
		say(stderr, "Going to roll back %s to revision %d, of version %s", plan.Object, plan.To, plan.Version)
	}
	result, err := a.RollBackInstance(ctx, plan, progress(cmd))
	if err != nil {
		printKeptEdit(stderr, result.Edit)
		return err
	}
	return o.format.print(out, result, func() error {
		if plan.Stays {
			say(out, "%s is Ready at revision %d already.", plan.Object, plan.To)
			return nil
		}
		say(out, "%s is Ready at revision %d, which restores revision %d.", result.Object, result.Revision, result.Restores)
		say(out, "It stays at version %s until spec.version is changed or removed.", result.Version)
		printEditToCommit(out, result.Edit)
		return nil
	})
}

func printInstanceRollback(w io.Writer, plan admin.InstanceRollback) {
	if plan.Stays {
		say(w, "%s would stay at revision %d, at which it is Ready.", plan.Object, plan.To)
		return
	}
	say(w, "Would roll back %s to revision %d, of version %s", plan.Object, plan.To, plan.Version)
	if plan.Edit != nil {
		printLines(w, plan.Edit.Diff)
	}
	if len(plan.Differences) == 0 {
		say(w, "Its objects would stay as revision %d has them.", plan.From)
	} else {
		printChanged(w, plan.Differences)
	}
}
