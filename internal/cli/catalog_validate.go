package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/phrase"
)

func catalogValidateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate SRC",
		Short: "Check a catalog by opm's rules",
		Long: `Read all of a catalog, check it by opm's rules, and print each problem with its file and cause.
The exit status is 1 if any is more than a warning.

` + sourceHelp,
		Args: cobra.ExactArgs(1),
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := openCatalog(cmd, args[0])
		if err != nil {
			return err
		}
		problems, err := c.Validate(cmd.Context())
		if err != nil {
			return err
		}
		report := struct {
			Valid    bool              `json:"valid"`
			Packages int               `json:"packages"`
			Releases int               `json:"releases"`
			Problems []catalog.Problem `json:"problems"`
		}{Valid: !catalog.Invalid(problems), Packages: len(c.Packages()), Problems: append([]catalog.Problem{}, problems...)}
		for _, p := range c.Packages() {
			report.Releases += len(p.Releases())
		}
		out := cmd.OutOrStdout()
		err = format.print(out, report, func() error {
			printProblems(out, problems)
			if report.Valid {
				say(out, "%s is valid: %s, %s.", args[0], phrase.Count(report.Packages, "package"), phrase.Count(report.Releases, "release"))
			}
			return nil
		})
		if err == nil && !report.Valid {
			err = fmt.Errorf("%s is not valid: %s", args[0], countProblems(problems))
		}
		return err
	}
	return cmd
}

func printProblems(w io.Writer, problems []catalog.Problem) {
	for _, problem := range problems {
		if problem.Warning {
			say(w, "Warning: %s", problem.Message)
		} else {
			say(w, "%s", problem.Message)
		}
	}
}

func countProblems(problems []catalog.Problem) string {
	warnings := 0
	for _, problem := range problems {
		if problem.Warning {
			warnings++
		}
	}
	return phrase.Count(len(problems)-warnings, "problem") + ", " + phrase.Count(warnings, "warning")
}
