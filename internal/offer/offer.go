// Package offer holds the read-only kinds from which a user of one namespace learns what can be installed there
// and what serves it already. Package packageserver computes them; none is stored.
package offer

import (
	"encoding/json"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// The resources. The first is OLM's, and the others have a group of their own so that OLM's stays as OLM defines it.
var (
	PackageManifests   = schema.GroupVersionResource{Group: "packages.operators.coreos.com", Version: "v1", Resource: "packagemanifests"}
	InstalledOperators = schema.GroupVersionResource{Group: "packages.operon.dev", Version: "v1alpha1", Resource: "installedoperators"}
	PackageIcons       = InstalledOperators.GroupVersion().WithResource("packageicons")
)

// The fields by which PackageManifests can be selected, besides name and namespace.
const (
	CatalogField          = "status.catalogSource"
	CatalogNamespaceField = "status.catalogSourceNamespace"
)

// Versions returns the group versions of the kinds.
func Versions() []schema.GroupVersion {
	return []schema.GroupVersion{PackageManifests.GroupVersion(), InstalledOperators.GroupVersion()}
}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) {
	scheme.AddKnownTypes(PackageManifests.GroupVersion(), &PackageManifest{}, &PackageManifestList{})
	scheme.AddKnownTypes(InstalledOperators.GroupVersion(), &InstalledOperator{}, &InstalledOperatorList{}, &PackageIcon{})
	for _, version := range Versions() {
		metav1.AddToGroupVersion(scheme, version)
	}
}

// deepCopy goes through JSON, which is slow. Nothing caches these kinds, so nothing copies them often.
func deepCopy[T any](object *T) *T {
	text, err := json.Marshal(object)
	utilruntime.Must(err)
	copied := new(T)
	utilruntime.Must(json.Unmarshal(text, copied))
	return copied
}

// explain returns what "kubectl explain" prints: a sentence on the type, and the doc tag of each field.
func explain[T any](about string) map[string]string {
	docs := map[string]string{"": about}
	for field := range reflect.TypeFor[T]().Fields() {
		if doc := field.Tag.Get("doc"); doc != "" {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			docs[name] = doc
		}
	}
	return docs
}
