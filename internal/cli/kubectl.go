package cli

import (
	"io"
	"os"
	"os/signal"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	componentcli "k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/operon-dev/operon/internal/kubeversion"
)

func kubectlCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "kubectl ...",
		Short:              "Run kubectl, on the same cluster as the other commands",
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			if err := aimKubectl(args); err != nil {
				return err
			}
			if err := kubeversion.Stamp(); err != nil {
				return err
			}
			// From here on the process is kubectl's, with its signals, messages and exit statuses.
			signal.Reset(stopSignals()...)
			os.Args = append([]string{"kubectl"}, args...)
			_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args)) // kubectl reports a bad -v when it parses flags
			kubectlutil.CheckErr(componentcli.RunNoErrOutput(kubectl.NewDefaultKubectlCommand()))
			return nil
		},
	}
}

// aimKubectl applies our order of choice. It goes through the environment, so that kubectl's plugins follow it too.
func aimKubectl(args []string) error {
	flags, needsKubeconfig := readKubectlArgs(args)
	from, err := flags.choose()
	if needsKubeconfig {
		if err != nil {
			return err
		}
		// Left alone, kubectl would try localhost:8080.
		_, missing := os.Stat(from.paths)
		if missing != nil && from.paths == clientcmd.RecommendedHomeFile && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
			return errNoCluster
		}
	}
	if from.up == "" {
		return nil
	}
	return os.Setenv(clientcmd.RecommendedConfigPathEnvVar, from.paths)
}

// readKubectlArgs finds the flags that choose a cluster, and whether the command is lost without a kubeconfig.
func readKubectlArgs(args []string) (flags targetFlags, needsKubeconfig bool) {
	// Short flags are left out: among unknown ones, "-ojson" would read as "-s on".
	set := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.ParseErrorsAllowlist.UnknownFlags = true
	set.StringVar(&flags.kubeconfig, "kubeconfig", "", "")
	set.StringVar(&flags.context, "context", "", "")
	server := set.String("server", "", "")
	dryRun := set.String("dry-run", "", "")
	set.Lookup("dry-run").NoOptDefVal = "client"
	client, local, help := set.Bool("client", false, ""), set.Bool("local", false, ""), set.Bool("help", false, "")
	set.BoolP("unknown", "h", false, "") // or pflag would stop at the last letter of "-ojsonpath"
	_ = set.Parse(args)                  // kubectl reports what is wrong

	offline := []string{cobra.ShellCompRequestCmd, cobra.ShellCompNoDescRequestCmd, "completion", "config", "help", "kuberc", "kustomize", "options", "plugin"}
	return flags, set.NArg() > 0 && !slices.Contains(offline, set.Arg(0)) &&
		!slices.Contains(args, "-s") && !slices.Contains(args, "-h") && *server == "" &&
		*dryRun != "client" && !*client && !*local && !*help
}
