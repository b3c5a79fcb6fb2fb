package ownimage

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/version"
)

// maxUnpacked bounds what is read of a base. Operon's image is a fifth of it.
const maxUnpacked = 1 << 30

// programIn returns the operon that Operon's own image, in a registry, has for a platform.
func programIn(ctx context.Context, base string, platform image.Platform) ([]byte, error) {
	named, err := fetch.ParseImage(base)
	if err != nil {
		return nil, err
	}
	var program []byte
	err = (&fetch.Access{Own: true, LoginAdvice: "sign in with 'docker login'"}).WithImage(ctx, named, platform, func(found registryv1.Image) (err error) {
		program, err = ownProgram(found, platform)
		return err
	})
	return program, err
}

// ownProgram insists on this release, since the operator must read what this one has generated.
func ownProgram(found registryv1.Image, platform image.Platform) ([]byte, error) {
	config, err := found.ConfigFile()
	if err != nil {
		return nil, err
	}
	switch labels := config.Config.Labels; {
	case labels[titleLabel] != "operon":
		return nil, errors.New("it is not Operon's own image, which 'operon images push' makes")
	case labels[versionLabel] != version.Operon:
		return nil, fmt.Errorf("it holds Operon %.40s, and this is %s", labels[versionLabel], version.Operon)
	case config.Architecture != platform.Architecture || config.Variant != platform.Variant:
		return nil, fmt.Errorf("it is for %s, and not for %s; choose with --platform", config.Platform(), platform)
	}
	files := mutate.Extract(found)
	defer files.Close()
	return readProgram(files, maxUnpacked)
}

func readProgram(files io.Reader, limit int64) (program []byte, err error) {
	content := &io.LimitedReader{R: files, N: limit + 1}
	defer func() {
		if content.N == 0 {
			program, err = nil, fmt.Errorf("it unpacks to more than the limit of %d MiB", limit>>20)
		}
	}()
	for archive := tar.NewReader(content); ; {
		header, err := archive.Next()
		if err != nil {
			return nil, fmt.Errorf("look for %s: %w", entrypoint, err)
		} else if path.Join("/", header.Name) != entrypoint {
			continue
		}
		program, err := io.ReadAll(archive)
		if err == nil {
			_, err = io.Copy(io.Discard, content) // A layer's digest is checked at its end.
		}
		return program, err
	}
}
