// Package image makes container images with no Docker and no base image, and saves or pushes them.
//
// An image is a function of its [Content]: it records no time, no owner and no path of the machine that made it.
package image

import (
	"fmt"
	"strconv"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// user is the ID of the user, and of the group, that every image runs as. A kubelet can tell only from a number
// that it is not root.
const user = 65532

// Content is what an image holds for one platform, besides CA certificates, an entry for its user, and /tmp.
type Content struct {
	Platform   Platform
	Entrypoint []string
	// Env has NAME=value.
	Env   []string
	Files []File
	// Data, if there is any, is in a layer above Files, so that it changes with no new copy of the program.
	Data   []File
	Labels map[string]string
	// Packed may be nil. It follows the compressing of the files.
	Packed Progress
}

// A File belongs to root, and everybody may read it.
type File struct {
	// Path is absolute.
	Path       string
	Data       []byte
	Executable bool
}

// An Image is a manifest for one platform, or an index of several.
type Image struct {
	// Sent may be nil. It follows [Image.Push].
	Sent Progress
	// PlainHTTP lets [Image.Push] go without TLS to a registry that is not on loopback.
	PlainHTTP bool

	top      manifest
	variants []variant
}

// A manifest is what a tag leads to.
type manifest interface {
	remote.Taggable
	partial.Describable
}

type variant struct {
	registryv1.Image
	platform Platform
}

// New returns the image of the contents, of which there must be one for each platform.
func New(contents ...Content) (*Image, error) {
	base, err := baseLayer()
	if err != nil {
		return nil, err
	}
	return build(contents, func(content Content) ([]registryv1.Layer, error) {
		own, err := newLayer(content.Files, content.Packed)
		if err != nil || len(content.Data) == 0 {
			return []registryv1.Layer{base, own}, err
		}
		data, err := newLayer(content.Data, nil)
		return []registryv1.Layer{base, own, data}, err
	})
}

func build(contents []Content, layersOf func(Content) ([]registryv1.Layer, error)) (*Image, error) {
	var variants []variant
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, content := range contents {
		assembled, err := content.assemble(layersOf)
		if err != nil {
			return nil, fmt.Errorf("assemble the image for %s: %w", content.Platform, err)
		}
		variants = append(variants, variant{assembled, content.Platform})
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: assembled, Descriptor: registryv1.Descriptor{Platform: content.Platform.described()}})
	}
	if len(variants) == 1 {
		return &Image{top: variants[0].Image, variants: variants}, nil
	}
	return &Image{top: index, variants: variants}, nil
}

// Digest identifies the image, and is the same in an archive and in a registry.
func (i *Image) Digest() (registryv1.Hash, error) { return i.top.Digest() }

// Documents returns all of the image but its layers: each configuration and manifest, and last the one that a tag leads to.
func (i *Image) Documents() ([][]byte, error) {
	var readers []func() ([]byte, error)
	for _, v := range i.variants {
		readers = append(readers, v.RawConfigFile, v.RawManifest)
	}
	var documents [][]byte
	for _, read := range append(readers, i.top.RawManifest) {
		document, err := read()
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
	return documents, nil
}

// Native returns the part of the image that is for this machine's processor.
func (i *Image) Native() (image registryv1.Image, found bool) {
	for _, v := range i.variants {
		if v.platform.Native() {
			return v.Image, true
		}
	}
	return nil, false
}

func (c Content) assemble(layersOf func(Content) ([]registryv1.Layer, error)) (registryv1.Image, error) {
	layers, err := layersOf(c)
	if err != nil {
		return nil, err
	}
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	configured, err := mutate.ConfigFile(blank, &registryv1.ConfigFile{
		OS: linux, Architecture: c.Platform.Architecture, Variant: c.Platform.Variant,
		Created: registryv1.Time{Time: epoch},
		RootFS:  registryv1.RootFS{Type: "layers"},
		Config: registryv1.Config{
			Entrypoint: c.Entrypoint,
			Env:        c.Env,
			Labels:     c.Labels,
			User:       strconv.Itoa(user) + ":" + strconv.Itoa(user),
			WorkingDir: "/",
		},
	})
	if err != nil {
		return nil, err
	}
	var additions []mutate.Addendum
	for _, layer := range layers {
		additions = append(additions, mutate.Addendum{Layer: layer, History: registryv1.History{Created: registryv1.Time{Time: epoch}, CreatedBy: "operon"}})
	}
	return mutate.Append(configured, additions...)
}
