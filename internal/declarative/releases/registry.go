package releases

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

const (
	ociScheme = "oci://"
	latestTag = "latest"

	// Our artifact has a layer for each file that [Publish] writes to a folder, with its name as the title.
	artifactType    = "application/vnd.operon.releases.config.v1+json"
	indexType       = "application/vnd.operon.releases.index.v1+yaml"
	archiveType     = "application/vnd.operon.releases.content.v1.tar+gzip"
	titleAnnotation = "org.opencontainers.image.title"

	chartConfigType = "application/vnd.cncf.helm.config.v1+json"
	chartType       = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	// oldChartType is what Helm wrote before 3.7.
	oldChartType = "application/tar+gzip"
)

// A registrySource is our artifact, one chart, or all the versions of a chart.
type registrySource struct {
	image fetch.Image
	// bare says that no tag and no digest was given.
	bare bool
}

func parseRegistry(text string) (*registrySource, error) {
	name := strings.TrimRight(strings.TrimPrefix(text, ociScheme), "/")
	host, _, _ := strings.Cut(name, "/")
	// A tag cannot hold a plus, so Helm writes it as an underscore.
	image, err := fetch.ParseImage(strings.ReplaceAll(name, "+", "_"))
	if err != nil || host == name || !strings.ContainsAny(host, ".:") {
		return nil, errors.New("the reference cannot be read; write it like oci://registry.example.com/team/name, with no login, and perhaps with :TAG or @sha256:DIGEST")
	}
	return &registrySource{image: image, bare: !strings.ContainsAny(path.Base(name), ":@")}, nil
}

func (r *registrySource) String() string {
	if r.bare {
		return ociScheme + r.image.Repository()
	}
	return ociScheme + r.image.String()
}

func (r *registrySource) host() string {
	host, _, _ := strings.Cut(r.image.Repository(), "/")
	return host
}

func (r *registrySource) list(ctx context.Context, access *fetch.Access) (*listing, error) {
	var tags []string
	if r.bare {
		var err error
		if tags, err = access.Tags(ctx, r.image, 10*maxVersions); err != nil {
			return nil, err
		} else if !slices.Contains(tags, latestTag) {
			return r.listTags(access, tags)
		}
	}
	artifact, err := access.Manifest(ctx, r.image)
	switch {
	case err != nil:
		return nil, err
	case artifact.Config.MediaType == artifactType:
		return listArtifact(ctx, access, r.image, artifact)
	case r.bare:
		return r.listTags(access, tags)
	}
	packed, err := chartIn(ctx, access, r.image, artifact)
	if err != nil {
		return nil, err
	}
	return listOneChart(packed)
}

func (r *registrySource) listTags(access *fetch.Access, tags []string) (*listing, error) {
	l := &listing{offers: map[key]offer{}}
	for _, tag := range tags {
		version := strings.ReplaceAll(tag, "_", "+")
		// A tag such as 1 or 1.2 moves, and so is no release.
		image, err := fetch.ParseImage(r.image.Repository() + ":" + tag)
		if err != nil || checkVersion(version) != nil || strings.Count(version, ".") < 2 {
			continue
		}
		l.offers[keyOf(version)] = offer{
			version: version,
			stamp:   func(ctx context.Context) (string, error) { return access.ResolveImage(ctx, image) },
			download: func(ctx context.Context) (*tree, error) {
				packed, err := pullChart(ctx, access, image)
				if err != nil {
					return nil, err
				}
				return unpackChart(packed)
			},
		}
	}
	return l, l.checkCount()
}

func listOneChart(packed []byte) (*listing, error) {
	t, err := unpack(packed)
	if err != nil {
		return nil, err
	}
	chart, err := t.chart()
	if err != nil {
		return nil, err
	}
	return &listing{offers: map[key]offer{keyOf(chart.Version): {
		version: chart.Version, stamp: fixedStamp(digestOf(packed)),
		download: func(context.Context) (*tree, error) { return unpack(packed) },
	}}}, nil
}

func listArtifact(ctx context.Context, access *fetch.Access, image fetch.Image, artifact *registryv1.Manifest) (*listing, error) {
	file := func(ctx context.Context, name string, limit int64) ([]byte, error) {
		at := slices.IndexFunc(artifact.Layers, func(layer registryv1.Descriptor) bool { return layer.Annotations[titleAnnotation] == name })
		if at < 0 {
			return nil, fmt.Errorf("the artifact has no file %.200q", name)
		}
		return access.Blob(ctx, image, artifact.Layers[at], limit)
	}
	text, err := file(ctx, IndexFile, maxIndexSize)
	if err != nil {
		return nil, err
	}
	i, err := parseIndex(text)
	if err != nil {
		return nil, err
	}
	return i.listing(func(ctx context.Context, entry indexEntry) (*tree, error) {
		packed, err := file(ctx, entry.Archive, maxArchiveSize)
		if err != nil {
			return nil, err
		}
		return unpack(packed)
	}), nil
}

func pullChart(ctx context.Context, access *fetch.Access, image fetch.Image) ([]byte, error) {
	artifact, err := access.Manifest(ctx, image)
	if err != nil {
		return nil, err
	}
	return chartIn(ctx, access, image, artifact)
}

func chartIn(ctx context.Context, access *fetch.Access, image fetch.Image, artifact *registryv1.Manifest) ([]byte, error) {
	at := slices.IndexFunc(artifact.Layers, func(layer registryv1.Descriptor) bool {
		return layer.MediaType == chartType || layer.MediaType == oldChartType
	})
	if artifact.Config.MediaType != chartConfigType || at < 0 {
		return nil, fmt.Errorf("%s is neither a Helm chart nor what 'operon package --format releases' pushes", image)
	}
	return access.Blob(ctx, image, artifact.Layers[at], maxArchiveSize)
}
