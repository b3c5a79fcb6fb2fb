package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/phrase"
)

// configsFolder is where catalog images have their files by custom.
const configsFolder = "/configs"

func catalogPushCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "push SRC... IMAGE",
		Short: "Publish a catalog as an image, with no Docker",
		Long: `Build one file-based catalog from the sources, as 'catalog build' does, and push it as an image with your Docker credentials.
Print the image's name and digest. The same sources give the same digest.

Operon needs only spec.image in a CatalogSource. The image holds no server, so OLM also needs:

  grpcPodConfig: {extractContent: {catalogDir: ` + configsFolder + `}}

` + sourceHelp,
		Example: "  operon catalog push ./bundles registry.example.com/team/catalog:latest",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("name the sources, and then the image to push")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return pushCatalog(cmd, args[:len(args)-1], args[len(args)-1], strict)
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "push nothing if any problem is more than a warning")
	return cmd
}

func pushCatalog(cmd *cobra.Command, srcs []string, target string, strict bool) error {
	name, err := image.ParseName(target)
	if err == nil {
		err = name.CheckRegistry()
	}
	if err != nil {
		return err
	}
	var catalogs []*catalog.Catalog
	for _, src := range srcs {
		c, err := openOffering(cmd, src)
		if err != nil {
			return err
		}
		catalogs = append(catalogs, c)
	}
	scratch, err := os.MkdirTemp("", "operon-catalog-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // it is a temporary folder
	configs := filepath.Join(scratch, "configs")
	built, err := catalog.Build(cmd.Context(), configs, catalogs, catalog.BuildOptions{SkipInvalid: !strict, Progress: buildProgress(cmd)})
	if invalid, is := errors.AsType[*catalog.InvalidError](err); is {
		printProblems(cmd.ErrOrStderr(), invalid.Problems)
		return fmt.Errorf("%s was not pushed: %s", name, countProblems(invalid.Problems))
	} else if err != nil {
		return err
	}
	printProblems(cmd.ErrOrStderr(), built.Problems)
	folder := image.Folder{Files: os.DirFS(configs), Path: configsFolder, Labels: map[string]string{fetch.ConfigsLabel: configsFolder}}
	if err := folder.Platforms.Set(fetch.CatalogPlatforms); err != nil {
		return err
	}
	made, err := image.FromFolder(folder, filepath.Join(scratch, "layer.tar.gz"))
	if err != nil {
		return fmt.Errorf("make the image: %w", err)
	}
	digest, err := made.Digest()
	if err != nil {
		return err
	}
	say(cmd.ErrOrStderr(), "Pushing %s and %s to %s", phrase.Count(built.Packages, "package"), phrase.Count(built.Releases, "release"), name)
	if err := made.Push(cmd.Context(), name); err != nil {
		return err
	}
	say(cmd.OutOrStdout(), "%s@%s", name, digest)
	return nil
}
