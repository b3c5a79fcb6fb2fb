// Package olm is the vocabulary that the manager and the commands share: OLM's kinds, the well-known names,
// labels and annotations on them, and the small rules that read those. It does no I/O.
package olm

import (
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// The stock objects, named as OLM names them.
const (
	// Namespace holds the catalogs that every namespace sees, and the stored releases.
	Namespace = "olm"
	// NamespaceGroup is the OperatorGroup of [Namespace].
	NamespaceGroup = "olm-operators"
	// OperatorsNamespace is the home of operators that watch all namespaces.
	OperatorsNamespace = "operators"
	// GlobalGroup is the OperatorGroup of [OperatorsNamespace].
	GlobalGroup = "global-operators"
	// BuiltinCatalog is the CatalogSource, in [Namespace], of the operators that ship with Operon.
	BuiltinCatalog = "operon"
)

// Operon's own annotations. OLM ignores them, so a manifest that has them stays valid there.
const (
	// SourceAnnotation on a CatalogSource is the absolute path of a folder, or [BuiltinSource].
	SourceAnnotation = "operon.dev/source"
	// BuiltinSource is the value of [SourceAnnotation] for the bundles in Operon's binary.
	BuiltinSource = "builtin"
	// VersionAnnotation on a Subscription pins it to a version or a range.
	VersionAnnotation = "operon.dev/version"
	// PackageAnnotation names the package that an installed object belongs to.
	PackageAnnotation = "operon.dev/package"
	// RequiredNamespaceAnnotation on a ClusterServiceVersion names the only namespace that it works in.
	RequiredNamespaceAnnotation = "operon.dev/required-namespace"
	// SchemaVersionAnnotation on a CRD is the version of the release that wrote it. It outlives an uninstall.
	SchemaVersionAnnotation = "operon.dev/schema-version"
	// WithheldAnnotation on a CRD names, with commas, the versions that are to be served once its conversion begins.
	WithheldAnnotation = "operon.dev/withheld-versions"
	// ReleaseAnnotation on an InstallPlan or a ClusterServiceVersion is the ID of its stored release.
	ReleaseAnnotation = "operon.dev/release"
	// ConfigAnnotation on a ClusterServiceVersion keeps the spec.config of its Subscription, which may be deleted.
	ConfigAnnotation = "operon.dev/config"
	// AppliedAnnotation is a digest of what the manager last wrote to an object.
	AppliedAnnotation = "operon.dev/applied"
)

// OLM's labels and annotations that its API module has no constant for.
const (
	// ManagedLabel is "true" on every object that the manager makes. Its caches select by it.
	ManagedLabel = "olm.managed"
	// OwnerLabel, OwnerKindLabel and OwnerNamespaceLabel name the ClusterServiceVersion that an object goes with,
	// also where an owner reference cannot: across namespaces and at cluster scope.
	OwnerLabel          = "olm.owner"
	OwnerKindLabel      = "olm.owner.kind"
	OwnerNamespaceLabel = "olm.owner.namespace"
	// WebhookNameLabel on a webhook configuration holds the generateName that it was made for.
	WebhookNameLabel = "olm.webhook-description-generate-name"
	// GeneratedByAnnotation on a dependency's Subscription names the InstallPlan that made it.
	GeneratedByAnnotation = "olm.generated-by"
	// PropertiesAnnotation on a ClusterServiceVersion holds its bundle's properties, as JSON.
	PropertiesAnnotation = "operatorframework.io/properties"
	// ExcludeGlobalCatalogsAnnotation on an OperatorGroup, when "true", hides the catalogs of [Namespace].
	ExcludeGlobalCatalogsAnnotation = "olm.operatorframework.io/exclude-global-namespace-resolution"
	// CleanupFinalizer holds a ClusterServiceVersion until what it has outside its namespace is removed.
	CleanupFinalizer = "operators.coreos.com/csv-cleanup"
)

// The values of a CatalogSource's status.connectionState.lastObservedState.
const (
	CatalogReady  = "READY"
	CatalogFailed = "TRANSIENT_FAILURE"
)

// NewScheme returns a scheme of Kubernetes' own kinds, CRDs, APIServices and OLM's kinds.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		clientgoscheme.AddToScheme,
		apiextensionsv1.AddToScheme,
		apiregistrationv1.AddToScheme,
		v1alpha1.AddToScheme,
		operatorsv1.AddToScheme,
		operatorsv2.AddToScheme,
	)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}
