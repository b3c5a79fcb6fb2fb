package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/bundle/convert"
	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/phrase"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/preflight/offline"
)

// A threshold is the value of --fail-on: the least severity that fails a check, in lower case, or "never".
type threshold string

var thresholds = map[threshold]preflight.Severity{"note": preflight.Note, "warning": preflight.Warning, "refusal": preflight.Refusal}

func (t *threshold) String() string { return string(*t) }

func (*threshold) Type() string { return "severity" }

func (t *threshold) Set(value string) error {
	*t = threshold(strings.ToLower(value))
	if _, known := thresholds[*t]; !known && *t != "never" {
		return errors.New("use note, warning, refusal or never")
	}
	return nil
}

func (t *threshold) fails(f preflight.Finding) bool {
	least, ever := thresholds[*t]
	return ever && !f.Accepted && f.Severity.AtLeast(least)
}

type checkOptions struct {
	failOn            threshold
	accept            []string
	strictPermissions bool
}

type checkReport struct {
	Old         string                 `json:"old"`
	New         string                 `json:"new"`
	Passed      bool                   `json:"passed"`
	Findings    []preflight.Finding    `json:"findings"`
	Permissions []preflight.Permission `json:"permissions"`
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check OLD NEW",
		Short: "Show what an upgrade from one bundle to another could break",
		Long: `Compare the CRDs and permissions of two bundles, each a folder or an image, or a Helm chart or a kustomize folder.
No cluster is needed.

A refusal is a change that no cluster would take. A warning is one that could hurt: a cluster refuses it if one of its
objects would be rejected or lose data. A note hurts nothing.

The exit status is 0 if the check passes, 1 if a finding fails it, and 2 if it could not be made.`,
		Example: "  operon check bundles/1.0.0 bundles/1.1.0\n  operon check example.com/shop-bundle:1.0.0 bundle --accept field-removed-1a2b3c4d",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("name two bundles, the older first, as in: %s", cmd.UseLine())
			}
			return nil
		},
	}
	options := checkOptions{failOn: "warning"}
	cmd.Flags().Var(&options.failOn, "fail-on", "fail for a finding at least this grave: note, warning, refusal or never")
	cmd.Flags().StringArrayVar(&options.accept, "accept", nil, "do not fail for the finding with this `ID`; repeat it, or use commas")
	cmd.Flags().BoolVar(&options.strictPermissions, "strict-permissions", false, "count new permissions as warnings, not as notes")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := options.check(cmd, args[0], args[1])
		if err != nil {
			return usageError{err} // so that CI can tell a bundle that it could not read from one that fails
		}
		out := cmd.OutOrStdout()
		if err := format.print(out, report, func() error { printCheck(out, report); return nil }); err != nil || report.Passed {
			return err
		}
		failing := slices.DeleteFunc(slices.Clone(report.Findings), func(f preflight.Finding) bool { return !options.failOn.fails(f) })
		if failing[0].Final {
			return fmt.Errorf("%s cannot replace %s on any cluster", report.New, report.Old)
		}
		return fmt.Errorf("%s fails the check with %s; give --accept the ID of each that is intended", report.New, phrase.Count(len(failing), "finding"))
	}
	return cmd
}

func (o checkOptions) check(cmd *cobra.Command, oldSource, nextSource string) (checkReport, error) {
	old, err := openRelease(cmd, oldSource)
	if err != nil {
		return checkReport{}, err
	}
	next, err := openRelease(cmd, nextSource)
	if err != nil {
		return checkReport{}, err
	}
	if old.Package != next.Package {
		warn(cmd, []string{fmt.Sprintf("the bundles are of different packages, %s and %s", old.Package, next.Package)})
	}
	compared, err := offline.Compare(old, next)
	if err != nil {
		return checkReport{}, err
	}
	for i, f := range compared.Findings {
		if o.strictPermissions && f.Rule == offline.PermissionsWidened {
			compared.Findings[i].Severity = preflight.Warning
		}
	}
	accepted := preflight.SplitIDs(strings.Join(o.accept, ","))
	findings := preflight.Judge(next.CSV.Name, compared.Findings, accepted).Findings
	for _, id := range accepted {
		if at := slices.IndexFunc(findings, func(f preflight.Finding) bool { return f.ID == id }); at < 0 {
			warn(cmd, []string{fmt.Sprintf("no finding has the ID %s; an ID holds for one release only", id)})
		} else if findings[at].Final {
			warn(cmd, []string{id + " cannot be accepted"})
		}
	}
	return checkReport{Old: old.CSV.Name, New: next.CSV.Name, Passed: !slices.ContainsFunc(findings, o.failOn.fails), Findings: findings, Permissions: compared.Permissions}, nil
}

func openRelease(cmd *cobra.Command, src string) (*offline.Release, error) {
	b, err := sources.Opener{CacheDir: sources.DefaultCacheDir()}.OpenBundle(cmd.Context(), src)
	if unfit, ok := errors.AsType[*convert.UnfitError](err); ok {
		b = unfit.Partial
		warn(cmd, append(unfit.Reasons, src+": its CRDs and permissions are compared all the same, but a catalog would refuse it"))
	} else if err != nil {
		return nil, err
	}
	release, err := offline.Prepare(b)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", src, err)
	}
	for _, warning := range b.Warnings {
		warn(cmd, []string{src + ": " + strings.TrimPrefix(warning, src+": ")})
	}
	return release, nil
}

func printCheck(w io.Writer, report checkReport) {
	printFindings(w, report.Findings)
	counts := map[preflight.Severity]int{}
	accepted := 0
	for _, f := range report.Findings {
		if f.Accepted {
			accepted++
		} else {
			counts[f.Severity]++
		}
	}
	say(w, "%s to %s: %s, %s, %s, %d accepted.", report.Old, report.New,
		phrase.Count(counts[preflight.Refusal], "refusal"), phrase.Count(counts[preflight.Warning], "warning"), phrase.Count(counts[preflight.Note], "note"), accepted)
}

// printFindings writes each finding's severity and ID on one line, and what it says on the next.
func printFindings(w io.Writer, findings []preflight.Finding) {
	for _, f := range findings {
		remark := ""
		if f.Accepted {
			remark = " (accepted)"
		} else if f.Final {
			remark = " (cannot be accepted)"
		}
		say(w, "%s %s%s", f.Severity, f.ID, remark)
		sayItem(w, "%s.", f)
	}
}
