package cli

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/declarative/nocode"
	"github.com/operon-dev/operon/internal/localpod"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/operator"
)

func serveDeclarativeCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "declarative [--project DIR] [flags]",
		Short:              "Run the operator of a project that has charts or manifests, and no code",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			// The SDK parses the program's flags with its own, but the project must be read first: it names the operator.
			flag.String("project", project.ImageDir, "the `folder` with operon.yaml and the releases")
			if slices.ContainsFunc(args, func(arg string) bool { return arg == "-h" || strings.TrimLeft(arg, "-") == "help" }) {
				return serveOperator(cmd, operator.Operator{Name: cmd.CommandPath()}, args)
			}
			dir := projectFlag(args)
			if filepath.IsAbs(dir) {
				dir = localpod.Path(dir)
			}
			if _, err := os.Stat(filepath.Join(dir, project.SettingsFile)); err != nil {
				return fmt.Errorf("--project must name the folder of a no-code project: %w", err)
			}
			p, err := project.Find(dir)
			if err != nil {
				return err
			}
			o, err := nocode.Operator(p)
			if err != nil {
				return err
			}
			return serveOperator(cmd, o, args)
		},
	}
}

// projectFlag returns the value of the last --project, as package flag would.
func projectFlag(args []string) string {
	dir := project.ImageDir
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		switch {
		case name != "--project" && name != "-project":
		case joined:
			dir = value
		case i+1 < len(args):
			dir = args[i+1]
		}
	}
	return dir
}
