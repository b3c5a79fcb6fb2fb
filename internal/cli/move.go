package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
)

// moveTimeout lets a release use up its deadline, and the last good one come back.
const moveTimeout = 3 * olm.DefaultDeadline

type movePlanner func(ctx context.Context, a *admin.Admin, namespace, pkg string) (admin.Move, error)

// moveOptions are the flags that every such command has.
type moveOptions struct {
	target *targetFlags
	format *outputFormat
	change *changeFlags
}

func addMoveFlags(cmd *cobra.Command) moveOptions {
	return moveOptions{addTargetFlags(cmd), addOutputFlag(cmd), addChangeFlagsWith(cmd, moveTimeout)}
}

// moveCommand completes a command that moves an operator to another release. An error of checkFlags is one of usage.
func moveCommand(cmd *cobra.Command, checkFlags func() error, planMove movePlanner) *cobra.Command {
	options := addMoveFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkFlags(); err != nil {
			return usageError{err}
		}
		return runMove(cmd, options, args[0], planMove)
	}
	return cmd
}

func runMove(cmd *cobra.Command, options moveOptions, pkg string, planMove movePlanner) error {
	flags, format, change := options.target, options.format, options.change
	ctx, cancel := change.limit(cmd.Context())
	defer cancel()
	a, t, err := flags.admin(ctx)
	if err != nil {
		return err
	}
	if !change.dryRun {
		t.announce(cmd.ErrOrStderr())
		if err := t.checkManaged(ctx); err != nil {
			return err
		}
	}
	plan, err := planMove(ctx, a, flags.namespace, pkg)
	if warn(cmd, plan.Warnings); err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if change.dryRun {
		if err := format.print(out, plan, func() error { printMove(out, plan); return nil }); err != nil {
			return err
		}
		return plan.Refusal(plan.Hops)
	}
	printHops(cmd.ErrOrStderr(), "Going to", plan)
	result, err := a.Move(ctx, plan, progress(cmd))
	if err != nil {
		printKeptEdit(cmd.ErrOrStderr(), result.Edit)
		return err
	}
	return format.print(out, result, func() error { printMoved(out, result, plan.UnderWay); return nil })
}

func printKeptEdit(w io.Writer, edit *admin.Edit) {
	if edit != nil {
		say(w, "%s keeps this change:", edit.Object)
		printLines(w, edit.Diff)
	}
}

func printEditToCommit(w io.Writer, edit *admin.Edit) {
	if edit != nil {
		say(w, "If %s is kept in version control, commit this change:", edit.Object)
		printLines(w, edit.Diff)
	}
}

func printMoved(w io.Writer, m admin.Moved, wasUnderWay bool) {
	if len(m.Hops) == 0 && !wasUnderWay {
		say(w, "%s stays at %s in namespace %s: %s.", m.Package, m.Version, m.Namespace, m.Stays)
	} else {
		say(w, "%s %s now runs in namespace %s.", m.Package, m.Version, m.Namespace)
		if m.Stays != "" {
			say(w, "It goes no further: %s.", m.Stays)
		}
	}
	if m.Upgrade != nil && m.Upgrade.State == admin.UpgradeMigrating {
		say(w, "Its stored objects are not yet migrated: %s. The manager goes on with that, as 'operon status %s -n %s' shows.", m.Upgrade.Message, m.Package, m.Namespace)
	}
	printEditToCommit(w, m.Edit)
}

func printMove(w io.Writer, plan admin.Move) {
	o := plan.Operator
	if printChanges(w, plan.Changes); plan.Edit != nil {
		printLines(w, plan.Edit.Diff)
	}
	printHops(w, "Would", plan)
	if len(plan.Hops) == 0 {
		say(w, "%s would stay at %s in namespace %s: %s.", o.Package, o.Version, o.Namespace, plan.Stays)
	} else if plan.Stays != "" {
		say(w, "It would go no further: %s.", plan.Stays)
	}
	printDifferences(w, plan.Differences)
	if plan.InstallPlan != "" && plan.Refusal(plan.Hops) == nil {
		fmt.Fprintln(w)
		say(w, "To approve just this: operon approve %s -n %s --plan %s", o.Package, o.Namespace, plan.InstallPlan)
	}
}

func printHops(w io.Writer, mood string, plan admin.Move) {
	if plan.UnderWay {
		say(w, "%s %s is being installed, and has yet to succeed.", plan.Operator.Package, plan.Operator.Version)
	}
	for _, hop := range plan.Hops {
		say(w, "%s %s", mood, hop)
		if hop.Unchecked != "" {
			sayItem(w, "Only the manager can check it, since %s.", hop.Unchecked)
		}
		printFindingItems(w, hop.Findings)
		for _, migration := range hop.Migrations {
			sayItem(w, "The objects of %s are stored again, as %s.", migration.CRD, migration.To)
		}
		if len(hop.Along) > 0 {
			sayItem(w, "It must go together with %s.", strings.Join(hop.Along, " and "))
		}
		if len(hop.Permissions)+len(hop.Grants) > 0 {
			sayItem(w, "New permissions:")
		}
		printPermissions(w, hop.Permissions)
		for _, grant := range hop.Grants {
			sayItem(w, "%s", grant)
		}
		if hop.NeedsApproval {
			sayItem(w, "By policy they wait for 'operon approve %s -n %s'.", plan.Operator.Package, plan.Operator.Namespace)
		}
		for _, dependency := range hop.Dependencies {
			say(w, "%s install %s", mood, dependency)
			printFindingItems(w, dependency.Findings)
			printPermissions(w, dependency.Permissions)
		}
	}
}

func printFindingItems(w io.Writer, findings []preflight.Finding) {
	var text strings.Builder
	printFindings(&text, findings)
	for line := range strings.Lines(text.String()) {
		printLines(w, "  "+line)
	}
}

func printDifferences(w io.Writer, differences []admin.Difference) {
	if len(differences) > 0 {
		say(w, "%d of %d objects stay the same in substance.", printChanged(w, differences), len(differences))
	}
}

// printChanged writes the diffs, and then a line for each object that changes. It returns how many do not.
func printChanged(w io.Writer, differences []admin.Difference) (unchanged int) {
	const nothing = "/dev/null"
	var summary []string
	for _, d := range differences {
		if d.Action == installplan.Unchanged {
			unchanged++
			continue
		}
		subject := d.Object.String()
		if d.Was != "" {
			subject += ", in place of " + d.Was
		}
		summary = append(summary, fmt.Sprintf("%-9s%s", strings.ToLower(string(d.Action)), oneLine(strings.TrimSuffix(subject+": "+d.Why, ": "))))
		if d.Diff == "" {
			continue
		}
		before := d.Object
		before.Name = cmp.Or(d.Was, before.Name)
		from := before.String()
		if d.Action == installplan.Create {
			from = nothing
		}
		printLines(w, fmt.Sprintf("\n--- %s\n+++ %s\n%s", oneLine(from), oneLine(d.Object.String()), d.Diff))
	}
	fmt.Fprintln(w)
	for _, line := range summary {
		printLines(w, line)
	}
	return unchanged
}

// printLines is say for text whose line breaks and indentation matter.
func printLines(w io.Writer, text string) {
	fmt.Fprintln(w, strings.Map(func(r rune) rune {
		if r != '\n' && unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.TrimSuffix(text, "\n")))
}
