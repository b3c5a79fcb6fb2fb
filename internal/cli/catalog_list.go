package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/sources"
)

const sourceHelp = "SRC is a folder of bundles, Helm charts, kustomizations, package manifests or a file-based catalog;\na template's file or a chart's .tgz; a git URL; or an image."

// openCatalog indexes the SRC of a command line.
func openCatalog(cmd *cobra.Command, src string) (*catalog.Catalog, error) {
	return sources.Opener{CacheDir: sources.DefaultCacheDir()}.Open(cmd.Context(), src)
}

// openOffering is openCatalog for commands that have no use for a source with no package.
func openOffering(cmd *cobra.Command, src string) (*catalog.Catalog, error) {
	c, err := openCatalog(cmd, src)
	if err == nil && len(c.Packages()) == 0 {
		printProblems(cmd.ErrOrStderr(), c.Problems())
		return nil, fmt.Errorf("%s has no usable package", src)
	}
	return c, err
}

func catalogListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list SRC [PACKAGE]",
		Short:   "List a catalog's packages, or the channels and releases of one",
		Long:    "List a catalog's packages, or the channels and releases of one. No cluster is needed.\n\n" + sourceHelp,
		Example: "  operon catalog list ./bundles\n  operon catalog list ./bundles etcd -o yaml",
		Args:    cobra.RangeArgs(1, 2),
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := openOffering(cmd, args[0])
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if len(args) == 1 {
			printProblems(cmd.ErrOrStderr(), c.Problems())
			var packages []listedPackage
			for _, p := range c.Packages() {
				packages = append(packages, listPackage(p))
			}
			return format.print(out, packages, func() error { return printPackages(out, packages) })
		}
		printProblems(cmd.ErrOrStderr(), slices.DeleteFunc(slices.Clone(c.Problems()), func(p catalog.Problem) bool { return p.Package != args[1] }))
		p := c.Package(args[1])
		if p == nil {
			return fmt.Errorf("%s has no package %s; 'operon catalog list %[1]s' shows those that it has", args[0], args[1])
		}
		listed := listPackage(p)
		return format.print(out, listed, func() error { return printReleases(out, listed) })
	}
	return cmd
}

type listedPackage struct {
	Name           string          `json:"name"`
	DisplayName    string          `json:"displayName,omitempty"`
	Description    string          `json:"description,omitempty"`
	DefaultChannel string          `json:"defaultChannel"`
	Deprecation    string          `json:"deprecation,omitempty"`
	Channels       []listedChannel `json:"channels"`
}

type listedChannel struct {
	Name        string          `json:"name"`
	Head        string          `json:"head"`
	Deprecation string          `json:"deprecation,omitempty"`
	Releases    []listedRelease `json:"releases"`
}

type listedRelease struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	catalog.Edges
	Bypassed    bool   `json:"bypassed,omitempty"`
	Deprecation string `json:"deprecation,omitempty"`
	Path        string `json:"path"`
	Image       string `json:"image,omitempty"`
}

func listPackage(p *catalog.Package) listedPackage {
	head := p.Default().Head()
	listed := listedPackage{Name: p.Name, DisplayName: head.DisplayName, Description: head.Description, DefaultChannel: p.Default().Name, Deprecation: p.Deprecation}
	for _, channel := range p.Channels {
		c := listedChannel{Name: channel.Name, Head: channel.Head().Name, Deprecation: channel.Deprecation}
		for _, e := range channel.Entries {
			c.Releases = append(c.Releases, listedRelease{e.Name, e.Version.String(), e.Edges, e.Bypassed, e.Deprecation, e.Path, e.Image})
		}
		listed.Channels = append(listed.Channels, c)
	}
	return listed
}

func printPackages(w io.Writer, packages []listedPackage) error {
	var rows [][]string
	for _, p := range packages {
		description := cmp.Or(p.Description, p.DisplayName)
		if p.Deprecation != "" {
			description = "Deprecated: " + p.Deprecation
		}
		rows = append(rows, []string{p.Name, p.Channels[0].Releases[0].Version, p.DefaultChannel, strconv.Itoa(len(p.Channels)), clip(description)})
	}
	return printTable(w, []string{"PACKAGE", "VERSION", "DEFAULT CHANNEL", "CHANNELS", "DESCRIPTION"}, rows)
}

func printReleases(w io.Writer, p listedPackage) error {
	var rows [][]string
	for _, channel := range p.Channels {
		name := channel.Name
		if name == p.DefaultChannel {
			name += " (default)"
		}
		for _, r := range channel.Releases {
			var notes []string
			if r.Name == channel.Head {
				notes = append(notes, "head")
			}
			if r.Bypassed {
				notes = append(notes, "bypassed")
			}
			if cmp.Or(r.Deprecation, channel.Deprecation, p.Deprecation) != "" {
				notes = append(notes, "deprecated")
			}
			skips := strings.TrimSpace(r.SkipRange + " " + strings.Join(r.Skips, " "))
			rows = append(rows, []string{name, r.Version, r.Name, r.Replaces, clip(skips), strings.Join(notes, ", ")})
		}
	}
	return printTable(w, []string{"CHANNEL", "VERSION", "NAME", "REPLACES", "SKIPS", "NOTES"}, rows)
}
