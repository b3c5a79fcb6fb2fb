package images

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"path/filepath"
	"runtime"

	"github.com/distribution/reference"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/updir"
	"github.com/operon-dev/operon/internal/version"
)

// Folder returns where the node of an "up" keeps programs.
func Folder(up updir.Dir) string { return up.Cache("images") }

// CheckLoad says why an image of this name cannot be loaded.
func CheckLoad(name string) error {
	named, err := reference.ParseDockerRef(name)
	switch {
	case err != nil:
		return fmt.Errorf("%q is no image name: %w", name, err)
	case named.Name() == version.ImageRepository:
		return fmt.Errorf("%s is the name of Operon's own image, which the local node runs as itself; choose another", version.ImageRepository)
	case runtime.GOOS != "linux":
		return errLinuxAlone
	}
	return nil
}

// Load keeps the entry point of an image in a [Store]'s folder. Containers that name the image then start it, with no
// pull and no pattern: who can write to the folder needs no further permission. The store may be in use by another process.
func Load(ctx context.Context, dir, name string, image registryv1.Image) error {
	if err := CheckLoad(name); err != nil {
		return err
	}
	folder := loadedFolder(dir, name)
	return effect.Do(ctx, effect.Effect{Verb: "load", Target: "image " + name}, func(ctx context.Context) error {
		// It was built on this machine, which therefore has the libraries of a program that is not static.
		_, err := keep(ctx, image, &corev1.Container{}, folder, checkNative)
		return err
	})
}

func loadedFolder(dir, name string) string {
	if named, err := reference.ParseDockerRef(name); err == nil {
		name = named.String()
	}
	return filepath.Join(dir, "loaded", fmt.Sprintf("%x", sha256.Sum256([]byte(name))))
}

// loadedProgram returns what a container runs of a loaded image, of which only the entry point was kept.
func loadedProgram(c *corev1.Container, kept record, folder string) (Program, error) {
	own := commandOf(&corev1.Container{}, kept.Entrypoint, kept.Cmd)[0]
	if command := commandOf(c, kept.Entrypoint, kept.Cmd)[0]; path.Base(command) != path.Base(own) {
		return Program{}, fmt.Errorf("image %s was loaded with %s alone, not %s", c.Image, own, command)
	}
	return kept.program(c, folder), nil
}
