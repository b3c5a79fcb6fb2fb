package releases

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/renameio/v2"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

// A publishedFile is an archive or the index.
type publishedFile struct {
	name      string
	mediaType types.MediaType
	data      []byte
}

// Publish makes the releases a source. The destination is a folder, to be put on a web server or in git, or
// oci://HOST/PATH[:TAG], which is pushed with the user's Docker credentials. It returns the digest that pins the
// source: that of the index for a folder, and that of the artifact for a registry.
//
// The index is written last, so a reader sees the old offer or the new. A version that the destination has with other
// content is refused with [ErrChanged], as operators would refuse it. Other files in a folder are left alone.
func Publish(ctx context.Context, releases *Folder, destination string) (digest string, err error) {
	i := releases.index()
	var files []publishedFile
	for at, entry := range i.Versions {
		packed, err := releases.trees[keyOf(entry.Version)].pack(entry.Version)
		if err != nil {
			return "", fmt.Errorf("release %s: %w", entry.Version, err)
		}
		// Some web servers read a plus in a path as a space.
		i.Versions[at].Archive = strings.ReplaceAll(entry.Version, "+", "_") + ".tgz"
		files = append(files, publishedFile{i.Versions[at].Archive, archiveType, packed})
	}
	files = append(files, publishedFile{IndexFile, indexType, i.encode()})
	switch {
	case strings.HasPrefix(destination, ociScheme):
		return push(ctx, releases, files, destination)
	case strings.Contains(destination, "://"):
		return "", errors.New("releases are published to a folder or to oci://HOST/PATH; for a web server or git, upload or commit the folder")
	}
	return digestOf(i.encode()), writeFolder(releases, files, destination)
}

func (f *Folder) checkAgainst(published *listing, where string) error {
	for _, release := range f.Releases {
		if err := checkUnchanged(release.Version, release.Digest, published.offers[keyOf(release.Version)].digest, "in "+where); err != nil {
			return fmt.Errorf("%w, or delete the old one there if no operator has read it", err)
		}
	}
	return nil
}

func writeFolder(releases *Folder, files []publishedFile, dir string) error {
	if text, err := readFile(os.DirFS(dir), IndexFile, maxIndexSize); err == nil {
		published, err := parseIndex(text)
		if err != nil {
			return fmt.Errorf("%s is not written to: %w", dir, err)
		} else if published.Versions[0].Archive == "" {
			return fmt.Errorf("%s is a project's own folder of releases; publish to another", dir)
		}
		if err := releases.checkAgainst(published.listing(nil), dir); err != nil {
			return err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", dir, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, file := range files {
		if err := renameio.WriteFile(filepath.Join(dir, file.name), file.data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func push(ctx context.Context, releases *Folder, files []publishedFile, destination string) (string, error) {
	to, err := parseRegistry(destination)
	if err != nil {
		return "", err
	} else if to.image.Digest() != "" {
		return "", fmt.Errorf("%s has a digest, which is known only after the push; name it by a tag", to)
	}
	artifact := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), artifactType)
	for _, file := range files {
		layer := mutate.Addendum{Layer: static.NewLayer(file.data, file.mediaType), Annotations: map[string]string{titleAnnotation: file.name}}
		if artifact, err = mutate.Append(artifact, layer); err != nil {
			return "", err
		}
	}
	if err := replaceArtifact(ctx, releases, to, artifact); err != nil {
		return "", fmt.Errorf("cannot push to %s: %w", to, err)
	}
	digest, err := artifact.Digest()
	return digest.String(), err
}

func replaceArtifact(ctx context.Context, releases *Folder, to *registrySource, artifact remote.Taggable) error {
	session, err := fetch.NewSession(0)
	if err != nil {
		return err
	}
	defer session.Close()
	repository, err := session.Repository(to.image.Repository())
	if err != nil {
		return err
	}
	tag := repository.Tag(to.image.Tag())
	if _, err := session.Puller.Get(ctx, tag); err == nil {
		if err := checkReplaceable(ctx, releases, to); err != nil {
			return err
		}
	} else if status, err := session.Explain(ctx, err); status/100 != 4 || status == http.StatusTooManyRequests {
		// Some registries answer 401 or 403 for a repository that is not there yet. If that is not why, the push says so.
		return err
	}
	err = effect.Do(ctx, effect.Effect{Verb: "push", Target: "releases " + to.String()}, func(ctx context.Context) error {
		return session.Pusher.Push(ctx, tag, artifact)
	})
	if err != nil {
		_, err = session.Explain(ctx, err)
	}
	return err
}

func checkReplaceable(ctx context.Context, releases *Folder, to *registrySource) error {
	access := &fetch.Access{Own: true}
	present, err := access.Manifest(ctx, to.image)
	if err != nil {
		return err
	} else if present.Config.MediaType != artifactType {
		return errors.New("the tag holds something else, such as an image or a chart; give the releases a repository of their own")
	}
	published, err := listArtifact(ctx, access, to.image, present)
	if err != nil {
		return err
	}
	return releases.checkAgainst(published, "the registry")
}
