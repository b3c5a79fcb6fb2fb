package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/scaffold"
)

// releaseFlags are those of "operon init" for a project that has no Go.
type releaseFlags struct {
	chart, manifests, repository, version string
	allow                                 []string
}

func addReleaseFlags(cmd *cobra.Command) *releaseFlags {
	f, flags := &releaseFlags{}, cmd.Flags()
	flags.StringVar(&f.chart, "helm", "", "the `chart` to make an operator of: a folder, an archive, a URL, oci://HOST/PATH, REPO/NAME, or a name in --repo")
	flags.StringVar(&f.manifests, "manifests", "", "the `source` of plain YAML or a kustomization to make an operator of: a file, a folder, a URL or a git URL")
	flags.StringVar(&f.repository, "repo", "", "`URL` of the Helm repository that has the chart")
	flags.StringVar(&f.version, "version", "", "the chart's `version` or a range (default: the highest), or the one to give manifests (default: that in their URL, or 0.1.0)")
	flags.StringSliceVar(&f.allow, "allow", nil, "`allowances` for objects to reach further: cluster, rbac, host, secrets or all, each as WORD or WORD=NAMESPACE")
	return f
}

// check returns whether a chart or manifests are named, or what is wrong with the flags.
func (f *releaseFlags) check(cmd *cobra.Command) (named bool, err error) {
	given := cmd.Flags().Changed
	named = given("helm") || given("manifests")
	switch {
	case !named && (given("repo") || given("version") || given("allow")):
		return false, usageErrorf("--repo, --version and --allow go with --helm or --manifests")
	case !named:
		return false, nil
	case given("helm") && given("manifests"):
		return false, usageErrorf("give --helm or --manifests, and not both")
	case f.chart+f.manifests == "":
		return false, usageErrorf("name the chart or the manifests")
	case given("module"):
		return false, usageErrorf("--module is for a Go project, and one made from a chart or manifests has no Go")
	case given("repo") && !given("helm"):
		return false, usageErrorf("--repo goes with --helm")
	}
	f.allow = strings.Fields(strings.Join(f.allow, " "))
	if _, err := guard.Parse(f.allow); err != nil {
		return false, usageErrorf("--allow: %w", err)
	}
	return true, nil
}

func (f *releaseFlags) fetch(ctx context.Context) (releases.Release, error) {
	if f.chart != "" {
		return releases.FetchChart(ctx, releases.Request{From: f.chart, Repository: f.repository, Version: f.version})
	}
	return releases.FetchManifests(ctx, releases.Request{From: f.manifests, Version: f.version})
}

func (f *releaseFlags) startProject(cmd *cobra.Command, name string, api scaffold.API) error {
	if err := project.CheckName(name); err != nil {
		return usageError{err}
	}
	made, err := scaffold.NewNoCode(cmd.Context(), ".", scaffold.NoCodeOptions{Name: name, API: api, Allow: f.allow, Fetch: f.fetch})
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), `Made the project %[1]s, with the release in %[2]s. Next:

  cd %[1]s
  operon up --simulate-pods    # a local control plane; leave it running
  operon run                   # in a second terminal: the operator, reloaded on save
  operon kubectl apply -f %[3]s
  operon kubectl get %[4]s -A

The operator's permissions are in %[5]s, each with its reason.
`, name, made.Dir, made.Sample, made.Resource, project.RBACFile)
	warn(cmd, made.Warnings)
	return nil
}

func (f *releaseFlags) addRelease(cmd *cobra.Command) error {
	if given := cmd.Flags().Changed; given("api") || given("allow") {
		return usageErrorf("--api and --allow are for a new project, which needs a name; one that exists has them under declarative in %s", project.SettingsFile)
	}
	added, err := scaffold.AddRelease(cmd.Context(), ".", f.fetch)
	if err != nil {
		return err
	}
	say(cmd.OutOrStdout(), `The release is in %s. To ship it, raise the version in %s, and build and package again.
An operator that has a source needs only 'operon package --format releases', unless config/ has changed.`, added.Dir, project.SettingsFile)
	warn(cmd, added.Warnings)
	return nil
}
