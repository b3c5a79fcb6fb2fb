package packageserver

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/offer"
)

// icons is the API of PackageIcons.
type icons struct{ packages *manifests }

// List returns the icons of the packages that a namespace can install, or those of every catalog.
func (i icons) List(ctx context.Context, namespace string) (all []offer.PackageIcon, _ error) {
	sources, err := i.packages.readable(ctx, namespace)
	for _, s := range sources {
		for _, p := range s.Catalog.Packages() {
			if icon := i.iconOf(s, p, namespace); ctx.Err() != nil {
				return nil, ctx.Err()
			} else if icon != nil {
				all = append(all, *icon)
			}
		}
	}
	return all, err
}

// Get returns a package's icon from the first catalog that has one.
func (i icons) Get(ctx context.Context, namespace, name string) (*offer.PackageIcon, error) {
	sources, err := i.packages.readable(ctx, namespace)
	for _, s := range sources {
		if p := s.Catalog.Package(name); p != nil {
			if icon := i.iconOf(s, p, namespace); icon != nil {
				return icon, nil
			}
		}
	}
	return nil, err
}

// Watch does nothing, since icons change too rarely to be looked at more than once a minute.
func (icons) Watch(context.Context, func()) error { return nil }

// iconOf returns nil if the package has none that can be read.
func (i icons) iconOf(s source, p *catalog.Package, namespace string) *offer.PackageIcon {
	about, err := i.packages.memory.about(s.Catalog, p)
	if err != nil || about.Icon == nil {
		return nil
	}
	// Bundles fold it over lines, and some leave out the padding.
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(about.Icon.Base64Data), ""), "="))
	if err != nil || len(data) == 0 {
		return nil
	}
	return &offer.PackageIcon{ObjectMeta: metaOf(p.Name, s.CatalogSource, namespace), MediaType: about.Icon.MediaType, Data: data}
}
