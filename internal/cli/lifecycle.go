package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/operators"
)

// lifecycleCommands are the commands that find, install, upgrade and remove operators.
func lifecycleCommands() []*cobra.Command {
	return []*cobra.Command{
		searchCommand(), installCommand(), listCommand(), statusCommand(),
		upgradeCommand(), approveCommand(), historyCommand(), rollbackCommand(), adoptCommand(), exportCommand(), repairCommand(), uninstallCommand(),
	}
}

// admin connects to the cluster that the flags choose.
func (f *targetFlags) admin(ctx context.Context) (*admin.Admin, *target, error) {
	t, err := f.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	a, err := t.admin()
	return a, t, err
}

func (t *target) admin() (*admin.Admin, error) {
	return admin.New(t.Config, sources.Opener{Builtin: operators.Catalog(), CacheDir: sources.DefaultCacheDir()})
}

// changeFlags are those of a command that changes a cluster and waits for the result.
type changeFlags struct {
	dryRun  bool
	timeout time.Duration
}

func addChangeFlags(cmd *cobra.Command) *changeFlags { return addChangeFlagsWith(cmd, 5*time.Minute) }

func addChangeFlagsWith(cmd *cobra.Command, timeout time.Duration) *changeFlags {
	f := new(changeFlags)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "check and show what would be done, and change nothing")
	cmd.Flags().DurationVar(&f.timeout, "timeout", timeout, "how long to wait for the result")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if f.timeout <= 0 {
			return usageErrorf("--timeout must be more than zero, such as 10m")
		}
		return nil
	}
	return f
}

// limit returns a context that ends with the timeout.
func (f *changeFlags) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("gave up waiting after %s (--timeout)", f.timeout))
}

// packageArgs accepts from one to most names of packages, none of them empty.
func packageArgs(most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || slices.Contains(args, "") {
			return fmt.Errorf("name the package, as in: %s", cmd.UseLine())
		}
		return cobra.MaximumNArgs(most)(cmd, args)
	}
}

// say writes one line. Much of what these commands print comes from bundles, so it is made safe for a terminal.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, oneLine(fmt.Sprintf(format, args...)))
}

// sayItem is say for an indented line.
func sayItem(w io.Writer, format string, args ...any) {
	_, _ = io.WriteString(w, "  ")
	say(w, format, args...)
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		say(cmd.ErrOrStderr(), "Warning: %s", warning)
	}
}

func progress(cmd *cobra.Command) admin.Progress {
	return func(phrase string) { sayItem(cmd.ErrOrStderr(), "%s", phrase) }
}
