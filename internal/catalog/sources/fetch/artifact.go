package fetch

import (
	"bytes"
	"context"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/operon-dev/operon/internal/image"
)

// Tags returns those of an image's repository, if there are no more than limit.
func (a *Access) Tags(ctx context.Context, image Image, limit int) (tags []string, err error) {
	err = a.ask(ctx, image, func(repository name.Repository, options []remote.Option) error {
		puller, err := remote.NewPuller(options...)
		if err != nil {
			return err
		}
		pages, err := puller.Lister(ctx, repository)
		if err != nil {
			return err
		}
		for tags = nil; pages.HasNext(); {
			page, err := pages.Next(ctx)
			if err != nil {
				return err
			}
			if tags = append(tags, page.Tags...); len(tags) > limit {
				return contentError{fmt.Errorf("its repository has more tags than the limit of %d", limit)}
			}
		}
		return nil
	})
	return tags, err
}

// Manifest returns that of an image or of any other artifact. If the name has a digest, it is checked.
func (a *Access) Manifest(ctx context.Context, image Image) (manifest *registryv1.Manifest, err error) {
	err = a.ask(ctx, image, func(repository name.Repository, options []remote.Option) error {
		found, err := remote.Get(image.in(repository), options...)
		if err != nil {
			return err
		}
		if manifest, err = registryv1.ParseManifest(bytes.NewReader(found.Manifest)); err != nil {
			return contentError{fmt.Errorf("its manifest cannot be read: %w", err)}
		}
		return nil
	})
	return manifest, err
}

// WithImage calls use with an image, or with its part for a platform if it is an index. Layers are downloaded as they are read.
func (a *Access) WithImage(ctx context.Context, named Image, platform image.Platform, use func(registryv1.Image) error) error {
	wanted := remote.WithPlatform(registryv1.Platform{OS: "linux", Architecture: platform.Architecture, Variant: platform.Variant})
	return a.ask(ctx, named, func(repository name.Repository, options []remote.Option) error {
		found, err := remote.Image(named.in(repository), append(options, wanted)...)
		if err != nil {
			return err
		}
		if err := checkManifest(found); err != nil {
			return err
		}
		return use(found)
	})
}

// in returns the image's digest, or else its tag, in a repository that may be a mirror.
func (i Image) in(repository name.Repository) name.Reference {
	if i.Digest() != "" {
		return repository.Digest(i.Digest())
	}
	return repository.Tag(i.Tag())
}

// Blob returns a layer from an image's repository as it is stored, checked against its digest, if it has no more than limit bytes.
func (a *Access) Blob(ctx context.Context, image Image, layer registryv1.Descriptor, limit int64) (data []byte, err error) {
	err = a.ask(ctx, image, func(repository name.Repository, options []remote.Option) error {
		if layer.Size > limit {
			return tooLarge(limit)
		}
		blob, err := remote.Layer(repository.Digest(layer.Digest.String()), options...)
		if err != nil {
			return err
		}
		content, err := blob.Compressed()
		if err != nil {
			return err
		}
		defer content.Close()
		data, err = readUpTo(content, limit)
		return err
	})
	return data, err
}
