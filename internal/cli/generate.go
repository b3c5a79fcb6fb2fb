package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/generate"
	"github.com/operon-dev/operon/internal/locate"
	"github.com/operon-dev/operon/internal/project"
)

func generateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "generate",
		Short: "Write a project's CRDs, RBAC and Deployment from its Go source, or from its charts or manifests",
		Args:  cobra.NoArgs,
	}
	check := cmd.Flags().Bool("check", false, "write nothing, and fail if any generated file is stale")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *check {
			err = checkGenerated(cmd)
		} else {
			_, err = generatedProject(cmd)
		}
		if p, _ := project.Find("."); err == nil && p != nil && !p.NoCode() {
			leaveBinaryForTests(cmd)
		}
		return err
	}
	return cmd
}

// generatedProject returns the project of the working directory, having brought its generated files up to date.
func generatedProject(cmd *cobra.Command) (*project.Project, error) {
	p, report, err := generate.Update(cmd.Context(), ".")
	warn(cmd, report.Warnings)
	for _, change := range report.Changes {
		say(cmd.ErrOrStderr(), "%s", change.Done())
	}
	return p, err
}

func checkGenerated(cmd *cobra.Command) error {
	report, err := generate.Check(cmd.Context(), ".")
	warn(cmd, report.Warnings)
	if err != nil || len(report.Changes) == 0 {
		return err
	}
	var stale strings.Builder
	for _, change := range report.Changes {
		fmt.Fprintf(&stale, "\n  %s", change)
	}
	return fmt.Errorf("generated files are stale; run 'operon generate':%s", &stale)
}

// leaveBinaryForTests lets a project's tests start their API server though operon is not on PATH.
func leaveBinaryForTests(cmd *cobra.Command) {
	if err := locate.LeaveCopy(); err != nil {
		warn(cmd, []string{fmt.Sprintf("the project's tests will need operon on PATH, since no copy could be left for them: %v", err)})
	}
}
