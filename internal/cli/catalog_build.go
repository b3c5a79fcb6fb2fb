package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/phrase"
)

func catalogBuildCommand() *cobra.Command {
	var dir string
	var strict bool
	cmd := &cobra.Command{
		Use:   "build SRC... -o DIR",
		Short: "Write sources as one file-based catalog",
		Long: `Write the sources as one file-based catalog that Operon, opm and OLM accept, and print its path.
Manifests are embedded where a source has them. The same sources always give the same bytes.

What is faulty is reported and left out, and a release that nothing upgrades is marked as skipped; --strict refuses instead.
DIR is replaced whole, and only if it is empty or holds just what this command wrote.

` + sourceHelp,
		Example: "  operon catalog build ./bundles -o ./catalog\n  operon catalog build ./catalog ./dist/bundle/1.2.0 -o ./catalog",
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "", "`folder` to write")
	cmd.Flags().BoolVar(&strict, "strict", false, "write nothing if any problem is more than a warning")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if dir == "" {
			return usageErrorf("name the folder to write with -o")
		}
		catalogs := make([]*catalog.Catalog, len(args))
		for i, src := range args {
			var err error
			if catalogs[i], err = openOffering(cmd, src); err != nil {
				return err
			}
		}
		stderr := cmd.ErrOrStderr()
		built, err := catalog.Build(cmd.Context(), dir, catalogs, catalog.BuildOptions{SkipInvalid: !strict, Progress: buildProgress(cmd)})
		if invalid, ok := errors.AsType[*catalog.InvalidError](err); ok {
			printProblems(stderr, invalid.Problems)
			return fmt.Errorf("%s was not written: %s", dir, countProblems(invalid.Problems))
		} else if err != nil {
			return err
		}
		printProblems(stderr, built.Problems)
		say(stderr, "Wrote %s and %s; %s.", phrase.Count(built.Packages, "package"), phrase.Count(built.Releases, "release"), countProblems(built.Problems))
		_, err = fmt.Fprintln(cmd.OutOrStdout(), dir)
		return err
	}
	return cmd
}

// buildProgress prints a line now and then, so that a short build prints none.
func buildProgress(cmd *cobra.Command) func(pkg string, done, total int) {
	const interval = 3 * time.Second
	last := time.Now()
	return func(pkg string, done, total int) {
		if time.Since(last) >= interval {
			last = time.Now()
			sayItem(cmd.ErrOrStderr(), "%d of %d packages (%s)", done, total, pkg)
		}
	}
}
