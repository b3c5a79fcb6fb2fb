// Package cli is the operon command. Results go to stdout, and progress and errors to stderr.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/operon-dev/operon/internal/cli/startup"
	"github.com/operon-dev/operon/internal/version"
)

const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// Main runs the command that args name, and returns the exit status.
// A command's context ends at the first signal to stop; a second one ends the process.
func Main(args []string) int {
	startup.End()
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals()...)
	defer stop()
	context.AfterFunc(ctx, stop)

	root := rootCommand()
	root.SetArgs(invokedAs(os.Args[0], root, args))
	// Cobra checks the command's name, flags and arguments first, so an error before this hook is one of usage.
	accepted := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		accepted = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	root.PrintErrln("operon:", strings.TrimSpace(err.Error()))
	if _, misused := errors.AsType[usageError](err); misused || !accepted {
		root.PrintErrf("See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

func rootCommand() *cobra.Command {
	cobra.EnableTraverseRunHooks = true
	// Cobra gives the global flags to every command, and Kubernetes' packages have put their own there.
	pflag.CommandLine = pflag.NewFlagSet("operon", pflag.ContinueOnError)
	root := &cobra.Command{
		Use:           "operon",
		Short:         "Run, install and upgrade operators, on Kubernetes or on one machine",
		Version:       "v" + version.Operon,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(upCommand(), kubectlCommand(), versionCommand(), serveCommand(), catalogCommand(), imagesCommand(), etcdCommand())
	root.AddCommand(clusterCommands()...)
	root.AddCommand(lifecycleCommands()...)
	root.AddCommand(timelineCommand(), consoleCommand())
	root.AddCommand(authorCommands()...)
	addCompletions(root)
	return root
}

// serveCommand groups the programs of Operon's image, which Pods and instances run.
func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "serve",
		Short:  "Run one of the programs of Operon's image",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return usageErrorf("name the program to serve") },
	}
	cmd.AddCommand(builtinCommands()...)
	return cmd
}

// stopSignals are those that ask a command to stop. A hang-up is not among them under nohup.
func stopSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{os.Interrupt, syscall.SIGTERM}
	}
	return []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}
}

// A usageError is a mistake in the command line that only the command itself can see.
type usageError struct{ error }

// usageErrorf returns an error that ends the process with the status for wrong usage.
func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
