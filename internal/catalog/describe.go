package catalog

import (
	"cmp"
	"context"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/manifest"
)

// About is how a package presents itself. It is too bulky for the index.
type About struct {
	Description string `json:"description,omitempty"`
	Icon        *Icon  `json:"icon,omitempty"`
}

// An Icon is a picture of a package.
type Icon struct {
	Base64Data string `json:"base64data"`
	MediaType  string `json:"mediatype"`
}

// About reads a package's description and icon: those of its olm.package if it has one,
// and otherwise those of the head of its default channel.
func (c *Catalog) About(p *Package) (About, error) { return c.Abouts([]*Package{p})[p]() }

// Abouts is [Catalog.About] for many packages. It parses each file of a file-based catalog once.
func (c *Catalog) Abouts(packages []*Package) map[*Package]func() (About, error) {
	abouts := map[*Package]func() (About, error){}
	byFile := map[string]map[string]*Package{}
	for _, p := range packages {
		if p.file == "" {
			abouts[p] = func() (About, error) { return c.aboutRelease(p.Default().Head().Release) }
			continue
		}
		if byFile[p.file] == nil {
			byFile[p.file] = map[string]*Package{}
		}
		byFile[p.file][p.Name] = p
	}
	for file, left := range byFile {
		var fault error
		for document, err := range declarationsIn(c.fsys, file) {
			fault = err
			if p := left[document.Field("name").Text()]; p != nil && schemaOf(document) == packageSchema {
				var about About
				err := document.Decode(&about)
				abouts[p] = func() (About, error) { return about, err }
				if delete(left, p.Name); len(left) == 0 {
					break
				}
			}
		}
		for name, p := range left {
			abouts[p] = func() (About, error) {
				return About{}, cmp.Or(fault, fmt.Errorf("%s no longer declares package %s", file, name))
			}
		}
	}
	return abouts
}

func (c *Catalog) aboutRelease(release *Release) (About, error) {
	csv, err := c.Describe(release)
	if err != nil {
		return About{}, err
	}
	about := About{Description: csv.Spec.Description}
	if icons := csv.Spec.Icon; len(icons) > 0 && icons[0].Data != "" {
		about.Icon = &Icon{icons[0].Data, icons[0].MediaType}
	}
	return about, nil
}

// Describe reads as much of a release's ClusterServiceVersion as the catalog holds, and pulls no image.
// From olm.csv.metadata that is all but the install strategy, the webhooks and the icon; at the least it is
// the name and the version. It reads a file on each call, so keep what you need of the result.
func (c *Catalog) Describe(release *Release) (*v1alpha1.ClusterServiceVersion, error) {
	var b *bundle.Bundle
	var err error
	switch release.layout {
	case inTemplate:
		return release.described.DeepCopy(), nil
	case inDocument:
		return c.describeDeclared(release)
	case inCSVFile:
		b, err = skimLoose(c.fsys, release)
	case inRendered:
		b, err = c.render(context.Background(), release.Path)
	case inFolder:
		b, err = bundle.Skim(c.fsys, release.Path)
	}
	if err != nil {
		return nil, err
	}
	return b.CSV, nil
}

func (c *Catalog) describeDeclared(release *Release) (*v1alpha1.ClusterServiceVersion, error) {
	d, err := findDeclared(c.fsys, release)
	if err != nil {
		return nil, err
	}
	_, values, err := d.properties()
	if err != nil {
		return nil, err
	}
	embedded, err := d.embeddedCSV(values)
	if err != nil {
		return nil, err
	}
	if !embedded.Empty() {
		b, err := bundle.SkimCSV(embedded)
		return b.CSV, err
	}
	csv := &v1alpha1.ClusterServiceVersion{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: v1alpha1.ClusterServiceVersionKind},
	}
	if described := values[CSVMetadataProperty]; len(described) > 0 {
		if err := decodeCSVMetadata(described[0], csv); err != nil {
			return nil, err
		}
	}
	csv.Name, csv.Spec.Version.Version = release.Name, release.Version
	return csv, d.document.Field("relatedImages").Decode(&csv.Spec.RelatedImages)
}

// csvMetadata is the value of an olm.csv.metadata property, which is a CSV's spec but for a few fields.
type csvMetadata struct {
	v1alpha1.ClusterServiceVersionSpec
	CRDs v1alpha1.CustomResourceDefinitions `json:"crdDescriptions"`
}

func decodeCSVMetadata(value manifest.Document, csv *v1alpha1.ClusterServiceVersion) error {
	var described csvMetadata
	if err := value.Decode(&described); err != nil {
		return err
	}
	csv.Spec = described.ClusterServiceVersionSpec
	csv.Spec.CustomResourceDefinitions = described.CRDs
	csv.Annotations, csv.Spec.Annotations = csv.Spec.Annotations, nil
	csv.Labels, csv.Spec.Labels = csv.Spec.Labels, nil
	return nil
}
