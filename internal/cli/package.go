package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/packaging"
	"github.com/operon-dev/operon/internal/project"
)

type packageFlags struct {
	packaging.Options
	output string
}

func packageCommand() *cobra.Command {
	f := packageFlags{Options: packaging.Options{Format: packaging.Bundle}}
	cmd := &cobra.Command{
		Use:   "package",
		Short: "Package a project as a bundle, a Helm chart or plain YAML, or publish its releases",
		Long: `Generate, write a package that names the project's image, and print its path.

  bundle    dist/bundle/VERSION  For Operon's manager or OLM. dist/bundle is a catalog, in which a higher version upgrades a lower.
  helm      dist/chart           For 'helm upgrade --install'.
  yaml      dist/NAME.yaml       For 'kubectl apply --server-side -f'.
  releases  dist/releases        The project's charts or manifests alone, as a source for operators that run already.
                                 Put the folder on a web server or in git, or push it with -o oci://HOST/PATH.

The chart and the YAML need no manager and no cert-manager. Only files that this command wrote are ever replaced.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.Var(&f.Format, "format", "bundle, helm, yaml or releases")
	flags.StringVarP(&f.output, "output", "o", "", "exact `path` of the folder or of the YAML file; for releases also oci://HOST/PATH")
	flags.StringVar(&f.Image, "image", "", "`name` of the image (default: that of operon.yaml); with no tag or digest it gets the project's version")
	flags.StringVarP(&f.Namespace, "namespace", "n", "", "for yaml, the `name` of an existing namespace to install into (default: NAME-system, which the file creates)")
	flags.BoolVar(&f.ServiceMonitor, "service-monitor", false, "add a ServiceMonitor, which needs the Prometheus operator; in a chart, switch it on by default")
	return cmd
}

func (f *packageFlags) run(cmd *cobra.Command) error {
	if f.Namespace != "" && f.Format != packaging.YAML {
		return usageErrorf("--namespace is for --format yaml; the namespace of a bundle or a chart is chosen when it is installed")
	}
	if f.Format == packaging.Releases && (f.Image != "" || f.ServiceMonitor) {
		return usageErrorf("--image and --service-monitor are for a package of the operator, which --format releases is not")
	}
	p, err := generatedProject(cmd)
	if err != nil {
		return err
	}
	if f.Format == packaging.Releases {
		return f.publish(cmd, p)
	}
	f.Image = imageOverride(p, f.Image)
	made, err := packaging.New(p, f.Options)
	if err != nil {
		return err
	}
	path := cmp.Or(f.output, nearby(p.Path(made.DefaultPath)))
	if err := made.Write(cmd.Context(), path); err != nil {
		return err
	}
	warn(cmd, made.Warnings)
	_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
	return err
}

func (f *packageFlags) publish(cmd *cobra.Command, p *project.Project) error {
	destination := cmp.Or(f.output, nearby(p.Path("dist/releases")))
	digest, err := packaging.PublishReleases(cmd.Context(), p, destination)
	if err != nil {
		return err
	}
	cmd.PrintErrln("Its digest is", digest)
	_, err = fmt.Fprintln(cmd.OutOrStdout(), destination)
	return err
}
