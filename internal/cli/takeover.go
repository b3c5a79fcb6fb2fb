package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/phrase"
	"github.com/operon-dev/operon/internal/takeover"
)

// listedPerPart is how many of the objects that are cleared together are named. Copies may be thousands.
const listedPerPart = 12

// An olmReport is what "setup" says of a cluster that has had OLM.
type olmReport struct {
	*takeover.Plan
	// Upgrades are foreseen in a dry run alone.
	Upgrades []takeover.Upgrade `json:"upgrades,omitempty"`

	dryRun bool
}

// lookAtOLM refuses a cluster on which OLM runs, unless for a dry run. It returns nil if there is nothing to take over.
func lookAtOLM(ctx context.Context, t *target, dryRun bool) (*olmReport, error) {
	plan, err := takeover.Look(ctx, t.Config)
	if err != nil {
		return nil, err
	}
	refusal := plan.Controllers.Refusal()
	if refusal != nil && !dryRun {
		return nil, fmt.Errorf("%w\nNothing has been changed. 'operon setup --dry-run' shows what would be taken over", refusal)
	} else if refusal == nil && !plan.Due {
		return nil, nil
	}
	report := &olmReport{Plan: plan, dryRun: dryRun}
	if !dryRun || !plan.Due {
		return report, nil
	}
	a, err := t.admin()
	if err == nil {
		report.Upgrades, err = a.UpgradesAfter(ctx, plan)
	}
	return report, err
}

// print writes nothing for a nil report.
func (r *olmReport) print(w io.Writer) {
	if r == nil {
		return
	}
	if refusal := r.Controllers.Refusal(); refusal != nil {
		fmt.Fprintf(w, "%v\n\n", refusal)
	}
	adoptedHeading, clearedHeading := "Adopted from OLM", "Cleared"
	if r.dryRun {
		adoptedHeading, clearedHeading = "Would adopt from OLM", "Would clear"
	}
	var adopted, refused, waiting []string
	for _, o := range r.Operators {
		name := o.Namespace + "/" + o.CSV
		switch {
		case o.Obstacle != "":
			refused = append(refused, strings.Join(append([]string{name + ": " + o.Obstacle}, o.Notes...), "; "))
		case o.Subscription == "":
			adopted = append(adopted, strings.Join(append([]string{name + ", with no Subscription"}, o.Notes...), "; "))
		default:
			adopted = append(adopted, strings.Join(append([]string{name + ", with Subscription " + o.Subscription}, o.Notes...), "; "))
		}
	}
	for _, p := range r.Waiting {
		state := "goes on waiting for approval"
		if p.Approved {
			state = "is approved, and is finished from the catalog"
		}
		waiting = append(waiting, fmt.Sprintf("%s/%s, for %s: %s", p.Namespace, p.Plan, p.CSV, state))
	}
	printSection(w, adoptedHeading, adopted)
	printSection(w, "Cannot be adopted", refused)
	printSection(w, "Unfinished InstallPlans", waiting)
	printSection(w, clearedHeading, clearedLines(r.Cleared))
	printSection(w, "Also", r.Notes)
	if r.dryRun {
		printSection(w, "Would then upgrade", upgradeLines(r.Upgrades))
	}
}

func upgradeLines(upgrades []takeover.Upgrade) []string {
	if len(upgrades) == 0 {
		return []string{"nothing"}
	}
	var lines []string
	for _, u := range upgrades {
		hops := strings.Join(append([]string{cmp.Or(u.From, "not installed")}, u.To...), " > ")
		lines = append(lines, fmt.Sprintf("%s/%s: %s: %s", u.Namespace, u.Subscription, hops, u.Outcome))
	}
	return lines
}

// clearedLines has one for each part of OLM.
func clearedLines(cleared []takeover.Cleared) []string {
	var parts, lines []string
	names := map[string][]string{}
	for _, c := range cleared {
		if !slices.Contains(parts, c.Part) {
			parts = append(parts, c.Part)
		}
		names[c.Part] = append(names[c.Part], c.Kind+" "+strings.TrimPrefix(c.Namespace+"/"+c.Name, "/"))
	}
	for _, part := range parts {
		listed := names[part]
		listed = phrase.Few(listed, listedPerPart)
		lines = append(lines, part+": "+strings.Join(listed, ", "))
	}
	return lines
}

func printSection(w io.Writer, heading string, lines []string) {
	if len(lines) == 0 {
		return
	}
	say(w, "%s:", heading)
	for _, line := range lines {
		sayItem(w, "%s", line)
	}
	fmt.Fprintln(w)
}
