package catalog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/manifest"
)

// A declaredBundle is an olm.bundle document.
type declaredBundle struct {
	fsys     fs.FS
	file     string
	document manifest.Document
}

func (d declaredBundle) name() string { return d.document.Field("name").Text() }

func (d declaredBundle) image() string { return d.document.Field("image").Text() }

// refers reports whether any of the bundle's manifests is in another file.
func (d declaredBundle) refers() bool {
	items, _ := d.document.Field("properties").Items()
	return slices.ContainsFunc(items, func(item manifest.Document) bool { return !item.Field("value").Field("ref").Empty() })
}

// properties returns the bundle's metadata, and the values of the bulky properties, by type, which are kept out of it.
func (d declaredBundle) properties() (bundle.Metadata, map[string][]manifest.Document, error) {
	metadata := bundle.Metadata{Package: d.document.Field("package").Text()}
	values := map[string][]manifest.Document{}
	items, err := d.document.Field("properties").Items()
	for _, item := range items {
		kind := item.Field("type").Text()
		values[kind] = append(values[kind], item.Field("value"))
		if kind != ObjectProperty && kind != CSVMetadataProperty {
			property, err := bundle.ReadProperty(item)
			if err != nil {
				return metadata, nil, err
			}
			metadata.Properties = append(metadata.Properties, property)
		}
	}
	return metadata, values, err
}

func (d declaredBundle) release() (*Release, error) {
	metadata, values, err := d.properties()
	if err != nil {
		return nil, err
	}
	if n := len(values[bundle.PackageProperty]); n != 1 {
		return nil, d.document.Errorf("bundle %s needs one %s property, and has %d", d.name(), bundle.PackageProperty, n)
	}
	csv, err := d.describe(values)
	if err != nil {
		return nil, err
	}
	csv.Name = d.name()
	version := values[bundle.PackageProperty][0].Field("version")
	if version.Empty() {
		return nil, d.document.Errorf("the %s property of bundle %s has no version", bundle.PackageProperty, d.name())
	}
	if err := version.Decode(&csv.Spec.Version); err != nil {
		return nil, err
	}
	if rebuild := values[bundle.PackageProperty][0].Field("release"); rebuild.Text() != "" {
		if err := rebuild.Decode(&csv.Spec.Release); err != nil {
			return nil, err
		}
	}
	release := &Release{Summary: (&bundle.Bundle{Metadata: metadata, CSV: csv}).Summary(), Path: d.file}
	if release.Embedded = len(values[ObjectProperty]) > 0; !release.Embedded {
		release.Image = d.image()
	}
	return release, nil
}

// describe returns as much of the ClusterServiceVersion as a summary needs beyond the properties.
func (d declaredBundle) describe(values map[string][]manifest.Document) (*v1alpha1.ClusterServiceVersion, error) {
	var spec, annotations manifest.Document
	if described := values[CSVMetadataProperty]; len(described) > 0 {
		spec, annotations = described[0], described[0].Field("annotations")
	} else {
		object, err := d.embeddedCSV(values)
		if err != nil {
			return nil, err
		}
		spec, annotations = object.Field("spec"), object.Field("metadata").Field("annotations")
	}
	csv := &v1alpha1.ClusterServiceVersion{}
	csv.Annotations = map[string]string{"description": annotations.Field("description").Text()}
	csv.Spec.DisplayName = spec.Field("displayName").Text()
	csv.Spec.Description = spec.Field("description").Text()
	csv.Spec.Provider.Name = spec.Field("provider").Field("name").Text()
	// A fault here does not keep a bundle out of opm's catalog. Validate reports it, and so does Load if it matters.
	_ = spec.Field("keywords").Salvage(&csv.Spec.Keywords)
	_ = spec.Field("installModes").Salvage(&csv.Spec.InstallModes)
	return csv, nil
}

// embeddedCSV returns the first ClusterServiceVersion among the objects, or an empty document.
func (d declaredBundle) embeddedCSV(values map[string][]manifest.Document) (none manifest.Document, err error) {
	objects, err := d.objects(values[ObjectProperty], v1alpha1.ClusterServiceVersionKind)
	if at := slices.IndexFunc(objects, isCSV); at >= 0 {
		return objects[at], nil
	}
	return none, err
}

func isCSV(document manifest.Document) bool {
	return document.Field("kind").Text() == v1alpha1.ClusterServiceVersionKind
}

// objects parses the values of olm.bundle.object properties, passing over those whose text lacks mention.
func (d declaredBundle) objects(values []manifest.Document, mention string) ([]manifest.Document, error) {
	var objects []manifest.Document
	for i, value := range values {
		data, err := d.object(value)
		if err != nil {
			return nil, err
		}
		if bytes.Contains(data, []byte(mention)) {
			documents, err := d.parseObject(i, data)
			if err != nil {
				return nil, err
			}
			objects = append(objects, documents...)
		}
	}
	return objects, nil
}

// object returns the text in the value of an olm.bundle.object property.
func (d declaredBundle) object(value manifest.Document) ([]byte, error) {
	if ref := value.Field("ref").Text(); ref != "" {
		return manifest.ReadText(d.fsys, path.Join(path.Dir(d.file), ref))
	}
	return value.Field("data").Bytes()
}

func (d declaredBundle) parseObject(i int, data []byte) ([]manifest.Document, error) {
	return manifest.Parse(fmt.Sprintf("%s (object %d of %s)", d.file, i+1, d.name()), data)
}

// load returns the bundle that the document embeds, unless that cannot be installed.
func (d declaredBundle) load() (*bundle.Bundle, error) {
	metadata, values, err := d.properties()
	if err != nil {
		return nil, err
	}
	objects, err := d.objects(values[ObjectProperty], "")
	if err != nil {
		return nil, err
	}
	b, err := bundle.New(metadata, objects)
	if err == nil {
		err = b.Defect()
	}
	return b, locate(d.document, err)
}

// locate puts at a document an error that does not yet name a file.
func locate(document manifest.Document, err error) error {
	if _, located := errors.AsType[*manifest.Error](err); err != nil && !located {
		return document.Errorf("%w", err)
	}
	return err
}

// readEmbedded falls back on the image, since beside one a catalog may embed just enough to describe the bundle.
func (c *Catalog) readEmbedded(ctx context.Context, release *Release) (*bundle.Bundle, error) {
	d, err := findDeclared(c.fsys, release)
	if err != nil {
		return nil, err
	}
	b, err := d.load()
	if err != nil && d.image() != "" && c.puller != nil {
		return c.pullFor(ctx, release, d.image())
	}
	return b, err
}

func findDeclared(fsys fs.FS, release *Release) (declaredBundle, error) {
	for document, err := range manifest.Stream(fsys, release.Path) {
		if err != nil {
			return declaredBundle{}, err
		}
		d := declaredBundle{fsys, release.Path, document}
		if d.isOf(release.Package) && d.name() == release.Name {
			return d, nil
		}
	}
	return declaredBundle{}, errGone(release)
}

// isOf reports whether the document is an olm.bundle, and of that package.
func (d declaredBundle) isOf(pkg string) bool {
	return schemaOf(d.document) == bundleSchema && d.document.Field("package").Text() == pkg
}

func errGone(release *Release) error {
	return fmt.Errorf("%s no longer declares %s", release.Path, release.Name)
}
