package fetch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const (
	// ConfigsLabel on an image names the folder of its file-based catalog.
	ConfigsLabel = "operators.operatorframework.io.index.configs.v1"
	// CatalogPlatforms are those of the catalog images that Operon makes. They cover the nodes that OLM runs on.
	CatalogPlatforms = "linux/amd64,linux/arm64,linux/ppc64le,linux/s390x"
	// databaseLabel names the file of a SQLite catalog.
	databaseLabel = "operators.operatorframework.io.index.database.v1"

	maxConfigSize = 4 << 20
	maxLayers     = 256
	maxIndexDepth = 4
)

// An Image is the name of one, with a tag or a digest.
type Image struct{ named reference.Named }

// ParseImage reads a name as Docker does: with no host it is on Docker Hub, and with no tag it is the latest.
func ParseImage(text string) (Image, error) {
	named, err := reference.ParseNormalizedNamed(strings.TrimSpace(text))
	if err != nil {
		return Image{}, fmt.Errorf("%.300q is no image name, such as registry.example.com/team/name:v1: %w", text, err)
	}
	return Image{reference.TagNameOnly(named)}, nil
}

// String returns the name in full.
func (i Image) String() string { return i.named.String() }

// Repository returns HOST/PATH.
func (i Image) Repository() string { return i.named.Name() }

// Tag returns the tag in the name, or "" if there is only a digest.
func (i Image) Tag() string {
	if tagged, is := i.named.(reference.Tagged); is {
		return tagged.Tag()
	}
	return ""
}

// Digest returns the digest in the name, or "" if there is only a tag.
func (i Image) Digest() string {
	if pinned, is := i.named.(reference.Digested); is {
		return pinned.Digest().String()
	}
	return ""
}

// ResolveImage returns the digest that an image's name leads to now. A name that has one needs no registry.
func (a *Access) ResolveImage(ctx context.Context, image Image) (digest string, err error) {
	if image.Digest() != "" {
		return image.Digest(), nil
	}
	err = a.ask(ctx, image, func(repository name.Repository, options []remote.Option) error {
		// Registries do not count a HEAD against their limits, but its answer tells no reason, and some refuse it.
		head, err := remote.Head(image.in(repository), options...)
		if err == nil {
			digest = head.Digest.String()
		}
		if err == nil || unreachable(err) {
			return err
		}
		whole, err := remote.Get(image.in(repository), options...)
		if err == nil {
			digest = whole.Digest.String()
		}
		return err
	})
	return digest, err
}

// PullBundle puts the folders of a bundle into dir, from the image's repository at a digest.
func (a *Access) PullBundle(ctx context.Context, image Image, digest, dir string) error {
	return a.pull(ctx, image, digest, func(found registryv1.Image, _ map[string]string) error {
		return takeBundle(ctx, found, dir, "it is no bundle: it has no /manifests and no /metadata")
	})
}

// PullCatalog is [Access.PullBundle] for the folder of a catalog, which the image's label names if folder is empty.
// An image with no such label is taken for a bundle, which is a catalog of one.
func (a *Access) PullCatalog(ctx context.Context, image Image, digest, folder, dir string) error {
	return a.pull(ctx, image, digest, func(found registryv1.Image, labels map[string]string) error {
		switch folder := cmp.Or(folder, labels[ConfigsLabel]); {
		case folder != "":
			return take(ctx, found, dir, folder, catalogLimits, func(string) bool { return true }, fmt.Sprintf("it has no file in the folder %.200q", folder))
		case labels[databaseLabel] != "":
			return contentError{fmt.Errorf("it holds a SQLite catalog, which is not read; convert it with 'opm migrate %s ./catalog', "+
				"using an opm old enough to read SQLite, and publish that with 'operon catalog push ./catalog NEW-IMAGE'", image)}
		}
		return takeBundle(ctx, found, dir, "it is neither a catalog, which has the label "+ConfigsLabel+", nor a bundle, which has /manifests and /metadata")
	})
}

func (a *Access) pull(ctx context.Context, image Image, digest string, unpack func(registryv1.Image, map[string]string) error) error {
	if _, err := registryv1.NewHash(digest); err != nil {
		return fmt.Errorf("image %s: %w", image, err)
	}
	return a.ask(ctx, image, func(repository name.Repository, options []remote.Option) error {
		found, err := choosePlatform(repository, digest, options)
		if err != nil {
			return err
		}
		if err := checkManifest(found); err != nil {
			return err
		}
		config, err := found.ConfigFile()
		if err != nil {
			return err
		}
		return unpack(found, config.Config.Labels)
	})
}

func checkManifest(image registryv1.Image) error {
	manifest, err := image.Manifest()
	if err != nil {
		return contentError{fmt.Errorf("its manifest cannot be read: %w", err)}
	}
	if size := manifest.Config.Size; size < 0 || size > maxConfigSize || len(manifest.Layers) > maxLayers {
		return contentError{fmt.Errorf("it is past the limit of %d layers, or of %d MiB for its configuration", maxLayers, maxConfigSize>>20)}
	}
	return nil
}

// choosePlatform follows indexes to an image. Only files are read from it, so any platform will do if this one is missing.
func choosePlatform(repository name.Repository, digest string, options []remote.Option) (registryv1.Image, error) {
	for range maxIndexDepth {
		found, err := remote.Get(repository.Digest(digest), options...)
		if err != nil {
			return nil, err
		}
		if !found.MediaType.IsIndex() {
			return found.Image()
		}
		index, err := registryv1.ParseIndexManifest(bytes.NewReader(found.Manifest))
		if err != nil {
			return nil, contentError{fmt.Errorf("its index cannot be read: %w", err)}
		}
		// Signatures and attestations are listed under the system "unknown".
		images := slices.DeleteFunc(index.Manifests, func(d registryv1.Descriptor) bool { return d.Platform != nil && d.Platform.OS != "linux" })
		if len(images) == 0 {
			return nil, contentError{errors.New("its index lists no image for Linux")}
		}
		native := slices.IndexFunc(images, func(d registryv1.Descriptor) bool {
			return d.Platform != nil && d.Platform.Architecture == runtime.GOARCH
		})
		digest = images[max(native, 0)].Digest.String()
	}
	return nil, contentError{fmt.Errorf("its indexes nest deeper than the limit of %d", maxIndexDepth)}
}

func takeBundle(ctx context.Context, image registryv1.Image, dir, ifEmpty string) error {
	return take(ctx, image, dir, ".", bundleLimits, func(name string) bool {
		return strings.HasPrefix(name, "manifests/") || strings.HasPrefix(name, "metadata/")
	}, ifEmpty)
}

// take writes to dir the wanted files of one folder of an image.
func take(ctx context.Context, image registryv1.Image, dir, folder string, limits budget, wanted func(string) bool, ifEmpty string) error {
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	declared := limits
	for _, layer := range layers {
		if size, err := layer.Size(); err != nil || !declared.spend(size) {
			return cmp.Or(err, limits.exceeded())
		}
	}
	err = writeTree(dir, folder, limits, func(t *tree) error { return flatten(ctx, layers, t, wanted) })
	if errors.Is(err, errNothingTaken) {
		return contentError{errors.New(ifEmpty)}
	}
	return err
}
