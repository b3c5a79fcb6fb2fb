package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/scaffold"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [NAME]",
		Short: "Start an operator's project in ./NAME, from Go, a Helm chart or manifests, or add to the project here",
		Example: `  operon init memcached --api cache.example.com/v1alpha1/Memcached
  operon init shop --helm ./charts/shop                  # with no code
  operon init shop --helm shop --repo https://charts.example.com --version 1.4.0
  operon init agent --manifests ./deploy --allow cluster
  operon init --api cache.example.com/v1alpha1/Backup    # inside a project: a further kind
  operon init --helm ./charts/shop                       # inside a project: a further release`,
		Args: cobra.MaximumNArgs(1),
	}
	var options scaffold.Options
	api := cmd.Flags().String("api", "", "the kind, as `GROUP/VERSION/KIND` (default: named after the project, in example.com)")
	cmd.Flags().StringVar(&options.Module, "module", "", "the `path` of the new Go module (default: example.com/NAME)")
	release := addReleaseFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if cmd.Flags().Changed("api") {
			if options.API, err = scaffold.ParseAPI(*api); err != nil {
				return usageErrorf("--api: %w", err)
			}
		}
		switch noCode, err := release.check(cmd); {
		case err != nil:
			return err
		case noCode && len(args) == 1:
			return release.startProject(cmd, args[0], options.API)
		case noCode:
			return release.addRelease(cmd)
		case len(args) == 1:
			options.Name = args[0]
			return startProject(cmd, options)
		case *api == "" || options.Module != "":
			return usageErrorf("name the new project; or, inside a project, give --api alone to add a kind, or --helm or --manifests to add a release")
		default:
			return addKind(cmd, options.API)
		}
	}
	return cmd
}

func startProject(cmd *cobra.Command, options scaffold.Options) error {
	if err := options.Check(); err != nil {
		return usageError{err}
	}
	say(cmd.ErrOrStderr(), "Making %s. The first time, Go downloads the SDK's dependencies.", options.Name)
	made, err := scaffold.New(cmd.Context(), ".", options)
	if err != nil {
		return err
	}
	leaveBinaryForTests(cmd)
	fmt.Fprintf(cmd.OutOrStdout(), `Made the project %[1]s. Next:

  cd %[1]s
  go test ./...    # against a real API server
  operon up        # a local control plane; leave it running
  operon run       # in a second terminal: the operator, rebuilt on save
  operon kubectl apply -f %[2]s

`, options.Name, made.Sample)
	printKind(cmd.OutOrStdout(), made)
	return nil
}

func addKind(cmd *cobra.Command, api scaffold.API) error {
	made, err := scaffold.Add(cmd.Context(), ".", api)
	if err == nil {
		printKind(cmd.OutOrStdout(), made)
	}
	return err
}

func printKind(w io.Writer, made scaffold.Result) {
	if made.Controller == "" {
		say(w, "The new version is in %s.", made.Types)
	} else {
		say(w, "The kind is in %s, and its controller in %s.", made.Types, made.Controller)
	}
	for _, step := range made.Remaining {
		say(w, "%s", step)
	}
}
