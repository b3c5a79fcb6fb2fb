package packageserver

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/offer"
)

// platformDefaults holds what OLM assumes of an operator that has no label with the prefix.
var platformDefaults = map[string]string{"operatorframework.io/os": "linux", "operatorframework.io/arch": "amd64"}

// described is the part of a PackageManifest that the catalog alone decides.
type described struct {
	labels labels.Set
	status offer.PackageStatus
	// whole is unset if a file could not be read, so that the index had to stand in for it.
	whole bool
}

func describe(c *catalog.Catalog, p *catalog.Package) described {
	d := described{whole: true, status: offer.PackageStatus{
		PackageName: p.Name, DefaultChannel: p.Default().Name, Deprecation: offer.Deprecated(p.Deprecation),
	}}
	heads := map[*catalog.Release]offer.Description{}
	for _, channel := range p.Channels {
		head := channel.Head().Release
		if _, read := heads[head]; !read {
			csv, err := c.Describe(head)
			if err != nil {
				csv, d.whole = fromIndex(head), false
			} else if csv.Spec.Description == "" {
				about, _ := c.About(p) // it is only a substitute
				csv.Spec.Description = about.Description
			}
			heads[head] = descriptionOf(csv, head)
			if channel == p.Default() {
				d.labels, d.status.Provider = csv.Labels, csv.Spec.Provider
			}
		}
		d.status.Channels = append(d.status.Channels, offer.Channel{
			Name: channel.Name, CurrentCSV: head.Name, CurrentCSVDesc: heads[head],
			Entries: entriesOf(channel), Deprecation: offer.Deprecated(channel.Deprecation),
		})
	}
	slices.SortFunc(d.status.Channels, func(a, b offer.Channel) int { return cmp.Compare(a.Name, b.Name) })
	return d
}

// fromIndex returns the little that the index holds of a ClusterServiceVersion.
func fromIndex(release *catalog.Release) *v1alpha1.ClusterServiceVersion {
	csv := &v1alpha1.ClusterServiceVersion{Spec: v1alpha1.ClusterServiceVersionSpec{
		DisplayName: release.DisplayName, Description: release.Description, Keywords: release.Keywords,
		Provider: v1alpha1.AppLink{Name: release.Provider},
	}}
	for _, mode := range release.InstallModes {
		csv.Spec.InstallModes = append(csv.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: true})
	}
	return csv
}

func entriesOf(channel *catalog.Channel) []offer.Entry {
	var entries []offer.Entry
	for _, e := range slices.SortedStableFunc(slices.Values(channel.Entries), func(a, b catalog.Entry) int { return b.Version.Compare(a.Version) }) {
		entries = append(entries, offer.Entry{Name: e.Name, Version: e.Version.String(), Deprecation: offer.Deprecated(e.Deprecation)})
	}
	return entries
}

// descriptionOf leaves out what OLM does: the icon, and the descriptors of each kind.
func descriptionOf(csv *v1alpha1.ClusterServiceVersion, release *catalog.Release) offer.Description {
	spec := &csv.Spec
	return offer.Description{
		DisplayName: spec.DisplayName, Version: release.Version.String(), Description: spec.Description,
		Provider: spec.Provider, Maintainers: spec.Maintainers, Maturity: spec.Maturity, Keywords: spec.Keywords, Links: spec.Links,
		Annotations: csv.Annotations, InstallModes: spec.InstallModes, NativeAPIs: spec.NativeAPIs, MinKubeVersion: spec.MinKubeVersion,
		CRDs: v1alpha1.CustomResourceDefinitions{
			Owned: briefCRDs(spec.CustomResourceDefinitions.Owned), Required: briefCRDs(spec.CustomResourceDefinitions.Required),
		},
		APIServices: v1alpha1.APIServiceDefinitions{
			Owned: briefAPIs(spec.APIServiceDefinitions.Owned), Required: briefAPIs(spec.APIServiceDefinitions.Required),
		},
		RelatedImages: imagesOf(spec),
	}
}

func briefCRDs(crds []v1alpha1.CRDDescription) (brief []v1alpha1.CRDDescription) {
	for _, crd := range crds {
		brief = append(brief, v1alpha1.CRDDescription{
			Name: crd.Name, Version: crd.Version, Kind: crd.Kind, DisplayName: crd.DisplayName, Description: crd.Description,
		})
	}
	return brief
}

func briefAPIs(apis []v1alpha1.APIServiceDescription) (brief []v1alpha1.APIServiceDescription) {
	for _, api := range apis {
		brief = append(brief, v1alpha1.APIServiceDescription{
			Name: api.Name, Group: api.Group, Version: api.Version, Kind: api.Kind, DisplayName: api.DisplayName, Description: api.Description,
		})
	}
	return brief
}

func imagesOf(spec *v1alpha1.ClusterServiceVersionSpec) []string {
	images := sets.New[string]()
	for _, related := range spec.RelatedImages {
		images.Insert(related.Image)
	}
	for _, deployment := range spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		for _, container := range slices.Concat(deployment.Spec.Template.Spec.InitContainers, deployment.Spec.Template.Spec.Containers) {
			images.Insert(container.Image)
		}
	}
	return sets.List(images.Delete(""))
}

// manifestOf shows a package in the namespace that asks, or in that of its catalog if none does.
func manifestOf(d described, source *v1alpha1.CatalogSource, namespace string) offer.PackageManifest {
	status := d.status
	status.CatalogSource, status.CatalogSourceNamespace = source.Name, source.Namespace
	status.CatalogSourceDisplayName, status.CatalogSourcePublisher = source.Spec.DisplayName, source.Spec.Publisher

	// The manager's labels come last, so that a bundle cannot claim to be from another catalog.
	tags := labels.Merge(labels.Merge(source.Labels, d.labels), labels.Set{
		"catalog": source.Name, "catalog-namespace": source.Namespace, "provider": status.Provider.Name, "provider-url": status.Provider.URL,
	})
	for prefix, assumed := range platformDefaults {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(tags)), func(key string) bool { return strings.HasPrefix(key, prefix) }) {
			tags[prefix+"."+assumed] = "supported"
		}
	}
	manifest := offer.PackageManifest{ObjectMeta: metaOf(status.PackageName, source, namespace), Status: status}
	manifest.Labels = tags
	return manifest
}

func metaOf(pkg string, source *v1alpha1.CatalogSource, namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: pkg, Namespace: cmp.Or(namespace, source.Namespace), UID: source.UID + "." + types.UID(pkg), CreationTimestamp: source.CreationTimestamp,
	}
}
