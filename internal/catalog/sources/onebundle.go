package sources

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/convert"
)

// OpenBundle reads the one bundle that a command line names, with the user's own rights: a folder, an image, a chart
// or a kustomization. Of the last two it may return a [convert.UnfitError].
func (o Opener) OpenBundle(ctx context.Context, src string) (*bundle.Bundle, error) {
	location, err := Parse(src)
	if err != nil {
		return nil, err
	}
	switch location.Kind {
	case Image:
		o.dropIdleStores()
		return o.newSource(location, location.String()).puller.load(ctx, location.Address)
	case Folder:
		switch info, err := os.Stat(src); {
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("the folder %s does not exist; an image is named with its registry, as in example.com/bundle:1", src)
		case err != nil:
			return nil, err
		case isRendered(src, info):
			from, err := convert.OnDisk(src, src)
			if err != nil {
				return nil, err
			}
			return from.Read(ctx)
		case !info.IsDir():
			return nil, fmt.Errorf("%s is a file; name a bundle's folder, which holds %s and %s, or a chart's .tgz", src, bundle.ManifestsDir, bundle.MetadataDir)
		}
		b, err := bundle.Read(os.DirFS(src), ".")
		if err != nil {
			return nil, fmt.Errorf("%s: %w", src, err)
		}
		return b, nil
	default:
		return nil, fmt.Errorf("%s is not a bundle: name a folder or an image", location)
	}
}

func isRendered(src string, info fs.FileInfo) bool {
	if !info.IsDir() {
		return convert.IsArchive(src)
	}
	files := os.DirFS(src)
	_, noMetadata := fs.Stat(files, bundle.MetadataDir)
	return noMetadata != nil && (convert.IsChart(files, ".") || convert.IsKustomization(files, "."))
}
