package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/lifecycle/election"
	"github.com/operon-dev/operon/internal/ownimage"
	"github.com/operon-dev/operon/internal/version"
)

// clusterCommands are those that run the manager on a cluster.
func clusterCommands() []*cobra.Command {
	return []*cobra.Command{setupCommand(), teardownCommand(), managerCommand()}
}

// addClusterFlags is addTargetFlags for a command that concerns a whole cluster, and takes no arguments.
func addClusterFlags(cmd *cobra.Command) *targetFlags {
	f := addTargetFlags(cmd)
	cmd.Flag("namespace").Hidden = true
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if f.namespace != "" {
			return fmt.Errorf("a cluster has one manager, whose Pods are in namespace %s; leave out -n", deploy.Namespace)
		}
		return cobra.NoArgs(cmd, args)
	}
	return f
}

type setupFlags struct {
	target *targetFlags
	change *changeFlags
	format *outputFormat
	// given holds what the flags say. Only those that were given count.
	given                 deploy.Choices
	registry, chart       string
	print, allowDowngrade bool
}

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Put the manager on a cluster, or upgrade it",
		Long: `Run the manager in namespace ` + deploy.Namespace + `, and wait until it serves the built-in catalog.
The recorder of the timeline runs beside it, and with --console so does a shared web console.

The nodes need Operon's image: see 'operon images'. Run again, it upgrades the manager to this release, keeps every
choice that no flag changes, and restarts no operator. --print and --chart need no cluster.

It refuses a cluster on which OLM runs, and takes over from one that is stopped. --dry-run shows how, in either case.`,
		Example: `  operon images push registry.example.com/team
  operon setup --registry registry.example.com/team --replicas 2`,
	}
	f := setupFlags{target: addClusterFlags(cmd), change: addChangeFlags(cmd), format: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.registry, "registry", "", "`registry` that was given to 'operon images push' (default: none, for the image of 'operon images save')")
	flags.StringSliceVar(&f.given.PullSecrets, "pull-secret", nil, "`name` of a Secret in "+deploy.Namespace+" with the registry's login; may be repeated, and '' means none")
	flags.Int32Var(&f.given.Replicas, "replicas", 1, "how many managers to run; one leads, and the others stand by")
	flags.BoolVar(&f.given.Bootstrap, "bootstrap", false, "run on a node's network, for a cluster with no pod network, kube-proxy or DNS yet; --bootstrap=false ends that")
	flags.Var(&f.given.APIServer, "api-server", "with --bootstrap, where the nodes reach the API server (default: the address that it advertises)")
	flags.BoolVar(&f.allowDowngrade, "allow-downgrade", false, "replace the manager of a later release")
	flags.BoolVar(&f.print, "print", false, "print the objects as YAML, and use no cluster")
	flags.StringVar(&f.chart, "chart", "", "write a Helm chart into `folder`, and use no cluster")
	flags.BoolVar(&f.given.ServiceMonitor, "service-monitor", false, "with --print or --chart, add a ServiceMonitor; a cluster that has that API gets one unasked")
	flags.StringVar((*string)(&f.given.Timeline.Volume), "timeline", "", "`volume` of the timeline: claim, scratch (lost with its Pod) or off (default: claim, if the cluster has a default StorageClass)")
	flags.StringVar(&f.given.Timeline.StorageClass, "timeline-storage-class", "", "`name` of the StorageClass of its claim (default: the cluster's)")
	addLimitFlags(flags)
	flags.BoolVar(&f.given.Console.Enabled, "console", false, "run a shared web console, with sign-in by token or OIDC; --console=false removes it")
	flags.StringVar(&f.given.Console.URL, "console-url", "", "`URL` at which browsers reach the console, which OIDC needs")
	addOIDCFlags(flags, &f.given.Console.OIDCIssuer, &f.given.Console.OIDCClientID)
	cmd.MarkFlagsMutuallyExclusive("print", "chart", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("print", "chart", "output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.check(cmd); err != nil {
			return usageError{err}
		} else if f.print || f.chart != "" {
			return f.write(cmd)
		}
		return f.run(cmd)
	}
	return cmd
}

// check also completes f.given.
func (f *setupFlags) check(cmd *cobra.Command) error {
	if f.given.Image = version.Image; f.registry != "" {
		name, err := ownimage.In(f.registry)
		if err != nil {
			return fmt.Errorf("--registry: %w", err)
		}
		f.given.Image = name.String()
	}
	f.given.PullSecrets = slices.Compact(slices.Sorted(slices.Values(f.given.PullSecrets)))
	for _, name := range f.given.PullSecrets {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("--pull-secret takes the name of a Secret in namespace %s, in lower-case letters, digits, dots and dashes", deploy.Namespace)
		} else if name == deploy.Name {
			return fmt.Errorf("--pull-secret: the manager keeps its certificate in the Secret %s; use another name", name)
		}
	}
	t := &f.given.Timeline
	t.Age, t.Size = cmd.Flag("timeline-age").Value.String(), cmd.Flag("timeline-size").Value.String()
	switch {
	case cmd.Flags().Changed("timeline") && !slices.Contains([]deploy.Volume{deploy.Claim, deploy.Scratch, deploy.Off}, t.Volume):
		return errors.New("--timeline takes claim, scratch or off")
	case t.StorageClass != "" && (len(validation.IsDNS1123Subdomain(t.StorageClass)) > 0 || cmp.Or(t.Volume, deploy.Claim) != deploy.Claim):
		return errors.New("--timeline-storage-class takes the name of a StorageClass, and is for --timeline claim")
	case f.given.Replicas < 1:
		return errors.New("--replicas must be at least 1; 'operon teardown' removes the manager")
	case cmd.Flags().Changed("chart") && f.chart == "":
		return errors.New("--chart is empty; name a folder")
	case f.given.ServiceMonitor && !f.print && f.chart == "":
		return errors.New("--service-monitor is for --print and --chart; a cluster that has that API gets one unasked")
	}
	return nil
}

// over returns earlier choices, changed by the flags that were given.
func (f *setupFlags) over(cmd *cobra.Command, c deploy.Choices) (deploy.Choices, error) {
	for flag, take := range map[string]func(){
		"registry":        func() { c.Image = f.given.Image },
		"pull-secret":     func() { c.PullSecrets = append([]string{}, f.given.PullSecrets...) },
		"replicas":        func() { c.Replicas = f.given.Replicas },
		"bootstrap":       func() { c.Bootstrap = f.given.Bootstrap },
		"api-server":      func() { c.APIServer = f.given.APIServer },
		"service-monitor": func() { c.ServiceMonitor = f.given.ServiceMonitor },

		"timeline": func() { c.Timeline.Volume = f.given.Timeline.Volume },
		"timeline-storage-class": func() {
			c.Timeline.Volume, c.Timeline.StorageClass = cmp.Or(f.given.Timeline.Volume, deploy.Claim), f.given.Timeline.StorageClass
		},
		"timeline-age":   func() { c.Timeline.Age = f.given.Timeline.Age },
		"timeline-size":  func() { c.Timeline.Size = f.given.Timeline.Size },
		"console":        func() { c.Console.Enabled = f.given.Console.Enabled },
		"console-url":    func() { c.Console.URL = f.given.Console.URL },
		"oidc-issuer":    func() { c.Console.OIDCIssuer = f.given.Console.OIDCIssuer },
		"oidc-client-id": func() { c.Console.OIDCClientID = f.given.Console.OIDCClientID },
	} {
		if cmd.Flags().Changed(flag) {
			take()
		}
	}
	if cmd.Flags().Changed("api-server") && !c.Bootstrap {
		return c, usageErrorf("--api-server is for --bootstrap")
	}
	if given := f.given.Console; !c.Console.Enabled && given.URL+given.OIDCIssuer+given.OIDCClientID != "" {
		return c, usageErrorf("--console-url and the flags of OIDC are for --console")
	}
	if err := checkSignIn("--console-url", c.Console.URL, c.Console.OIDCIssuer, c.Console.OIDCClientID); err != nil {
		return c, usageError{err}
	}
	return c, nil
}

func (f *setupFlags) write(cmd *cobra.Command) error {
	choices, err := f.over(cmd, deploy.Defaults())
	switch {
	case err != nil:
		return err
	case f.chart != "":
		if err := choices.WriteChart(cmd.Context(), f.chart); err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), f.chart)
		return err
	case choices.Bootstrap && choices.APIServer.Host == "":
		return usageErrorf("with no cluster to ask, --bootstrap needs --api-server")
	}
	text, err := choices.YAML()
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}

func (f *setupFlags) run(cmd *cobra.Command) error {
	ctx, cancel := f.change.limit(cmd.Context())
	defer cancel()
	t, err := f.target.connect(ctx)
	if err != nil {
		return err
	}
	t.announce(cmd.ErrOrStderr())
	site, err := deploy.Open(ctx, t.Config)
	if errors.Is(err, election.ErrUp) {
		return fmt.Errorf("a manager is there already: %w; to set up a cluster, name it with --kubeconfig or --context", err)
	} else if err != nil {
		return err
	}
	choices, err := f.over(cmd, site.Choices())
	if err != nil {
		return err
	}
	fromOLM, err := lookAtOLM(ctx, t, f.change.dryRun)
	if err != nil {
		return err
	}
	plan, err := site.Plan(ctx, choices, f.allowDowngrade)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	report := struct {
		*deploy.Plan
		FromOLM *olmReport `json:"fromOLM,omitempty"`
	}{plan, fromOLM}
	if f.change.dryRun {
		return f.format.print(out, report, func() error {
			fromOLM.print(out)
			say(out, "Would run %s.", describeManager(plan.Choices))
			sayChanges(cmd, plan.Changes)
			return nil
		})
	}
	warnings, err := site.Apply(ctx, plan, progress(cmd))
	if err != nil {
		return err
	}
	warn(cmd, warnings)
	return f.format.print(out, report, func() error {
		fromOLM.print(out)
		if say(out, "Running %s.", describeManager(plan.Choices)); len(plan.Changes) == 0 {
			say(out, "Nothing had to change.")
		}
		if plan.Console.Enabled {
			say(out, "The console is Service %s/%s. To try it: kubectl port-forward -n %[1]s service/%[2]s %d", deploy.Namespace, deploy.ConsoleName, deploy.ConsolePort)
		}
		return nil
	})
}

func describeManager(c deploy.Choices) string {
	text := fmt.Sprintf("the manager of Operon %s in namespace %s, from %s", version.Operon, deploy.Namespace, c.Image)
	if c.Replicas > 1 {
		text += fmt.Sprintf(", as %d replicas", c.Replicas)
	}
	if c.Bootstrap {
		text += ", in bootstrap mode, with the API server at " + c.APIServer.String()
	}
	return text
}

func sayChanges(cmd *cobra.Command, changes []deploy.Change) {
	if len(changes) == 0 {
		say(cmd.OutOrStdout(), "Nothing would change.")
	}
	for _, change := range changes {
		sayItem(cmd.OutOrStdout(), "%s", change)
	}
}
