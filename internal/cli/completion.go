package cli

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/operon-dev/operon/internal/offer"
)

// completionTime is how long a Tab waits for a cluster.
const completionTime = 3 * time.Second

// invokedAs fits the command to the program's name, and returns the arguments to run it with.
// kubectl runs kubectl-operon for "kubectl operon", and kubectl_complete-operon to complete that.
func invokedAs(program string, root *cobra.Command, args []string) []string {
	name := filepath.Base(program)
	if name == "kubectl_complete-operon" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	if strings.HasPrefix(name, "kubectl") && strings.HasSuffix(name, "-operon") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl operon"}
		// A plugin must mean the cluster that kubectl does, and so an "up" comes only after ~/.kube/config.
		if _, err := os.Stat(clientcmd.RecommendedHomeFile); err == nil && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
			_ = os.Setenv(clientcmd.RecommendedConfigPathEnvVar, clientcmd.RecommendedHomeFile) // the name is valid
		}
	}
	if len(args) > 2 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) && args[1] == "kubectl" {
		return slices.Concat([]string{"kubectl", args[0]}, args[2:]) // kubectl completes its own
	}
	return args
}

// addCompletions goes by the names of flags and by the usage line, so that a new command needs nothing more.
func addCompletions(cmd *cobra.Command) {
	for _, inner := range cmd.Commands() {
		addCompletions(inner)
	}
	onFlag := func(name string, complete cobra.CompletionFunc) {
		_ = cmd.RegisterFlagCompletionFunc(name, complete) // it fails for a command that lacks the flag
	}
	onFlag("context", completeContexts)
	onFlag("namespace", completeNames(corev1.SchemeGroupVersion.WithResource("namespaces"), func(*target) string { return "" }))
	if output := cmd.Flags().Lookup("output"); output != nil && output.Value.Type() == new(outputFormat).Type() {
		onFlag("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	}
	switch _, operands, _ := strings.Cut(cmd.Use, " "); {
	case cmd.Flags().Lookup("context") != nil && cmd.Name() == "install":
		cmd.ValidArgsFunction = completeNames(offer.PackageManifests, func(t *target) string { return t.Namespace })
	case cmd.Flags().Lookup("context") != nil && strings.Contains(operands, "PACKAGE"):
		cmd.ValidArgsFunction = completeNames(offer.InstalledOperators, func(t *target) string { return t.Namespace })
	case operands == "" && !cmd.HasSubCommands():
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
}

func targetFlagsOf(cmd *cobra.Command) *targetFlags {
	value := func(name string) string { text, _ := cmd.Flags().GetString(name); return text } // one that it lacks is empty
	return &targetFlags{kubeconfig: value("kubeconfig"), context: value("context"), namespace: value("namespace")}
}

func completeContexts(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	flags := targetFlagsOf(cmd)
	flags.context = "any" // with that, a running "up" does not hide the user's own
	from, _ := flags.choose()
	if config, err := (&clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(from.paths)}).Load(); err == nil {
		names = slices.Sorted(maps.Keys(config.Contexts))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeNames offers nothing if the cluster does not answer.
func completeNames(resource schema.GroupVersionResource, namespace func(*target) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
		defer cancel()
		t, err := targetFlagsOf(cmd).connect(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		if list, err := dynamic.NewForConfigOrDie(t.Config).Resource(resource).Namespace(namespace(t)).List(ctx, metav1.ListOptions{}); err == nil {
			for _, item := range list.Items {
				names = append(names, item.GetName())
			}
		}
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}
