package render

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

var crdKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

// clusterKinds lists the built-in kinds that have no namespace, by group. A test compares it with the API server.
var clusterKinds = map[string][]string{
	"": {"ComponentStatus", "Namespace", "Node", "PersistentVolume"},
	"admissionregistration.k8s.io": {
		"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "MutatingWebhookConfiguration",
		"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration",
	},
	"apiextensions.k8s.io":         {"CustomResourceDefinition"},
	"apiregistration.k8s.io":       {"APIService"},
	"authentication.k8s.io":        {"SelfSubjectReview", "TokenReview"},
	"authorization.k8s.io":         {"SelfSubjectAccessReview", "SelfSubjectRulesReview", "SubjectAccessReview"},
	"certificates.k8s.io":          {"CertificateSigningRequest", "ClusterTrustBundle"},
	"flowcontrol.apiserver.k8s.io": {"FlowSchema", "PriorityLevelConfiguration"},
	"internal.apiserver.k8s.io":    {"StorageVersion"},
	"networking.k8s.io":            {"IPAddress", "IngressClass", "ServiceCIDR"},
	"node.k8s.io":                  {"RuntimeClass"},
	"policy":                       {"PodSecurityPolicy"},
	"rbac.authorization.k8s.io":    {"ClusterRole", "ClusterRoleBinding"},
	"resource.k8s.io":              {"DeviceClass", "DeviceTaintRule", "ResourcePoolStatusRequest", "ResourceSlice"},
	"scheduling.k8s.io":            {"PriorityClass"},
	"storage.k8s.io":               {"CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"},
	"storagemigration.k8s.io":      {"StorageVersionMigration"},
}

// BuiltIn reports whether Kubernetes itself defines a kind, and if so whether the kind is namespaced.
func BuiltIn(kind schema.GroupKind) (namespaced, known bool) {
	if slices.Contains(clusterKinds[kind.Group], kind.Kind) {
		return false, true
	}
	known = slices.ContainsFunc(scheme.Scheme.PrioritizedVersionsForGroup(kind.Group), func(version schema.GroupVersion) bool {
		return scheme.Scheme.Recognizes(version.WithKind(kind.Kind))
	})
	return known, known
}

// A Definition is what a CRD says of its kind.
type Definition struct {
	Kind       schema.GroupKind
	Plural     string
	Namespaced bool
}

// DefinitionOf reads a CustomResourceDefinition.
func DefinitionOf(crd *unstructured.Unstructured) Definition {
	return Definition{
		Kind:       schema.GroupKind{Group: textAt(crd.Object, "spec", "group"), Kind: textAt(crd.Object, "spec", "names", "kind")},
		Plural:     textAt(crd.Object, "spec", "names", "plural"),
		Namespaced: textAt(crd.Object, "spec", "scope") != "Cluster",
	}
}

// place gives each object of a namespaced kind a namespace, and takes it from the others, as the API server would.
func (r *rendering) place() {
	defined := map[schema.GroupKind]bool{}
	for _, o := range r.objects {
		if o.kind() == crdKind {
			definition := DefinitionOf(o.Unstructured)
			defined[definition.Kind] = definition.Namespaced
		}
	}
	for _, o := range r.objects {
		namespaced, known := BuiltIn(o.kind())
		// The server goes before the release: a kind's scope cannot change, whatever a patched CRD claims.
		if !known && r.Namespaced != nil {
			namespaced, known = r.Namespaced(o.GroupVersionKind())
		}
		if !known {
			namespaced, known = defined[o.kind()]
		}
		if namespaced || !known {
			o.SetNamespace(cmp.Or(o.GetNamespace(), r.Namespace))
		} else {
			o.SetNamespace("")
		}
	}
}

// textAt returns the text at a path, or "".
func textAt(fields map[string]any, path ...string) string {
	text, _, _ := unstructured.NestedString(fields, path...)
	return text
}

// mapsAt returns the mappings at a path, without copying them. A list on the way stands for each of its items.
func mapsAt(value any, path ...string) []map[string]any {
	switch value := value.(type) {
	case []any:
		var found []map[string]any
		for _, item := range value {
			found = append(found, mapsAt(item, path...)...)
		}
		return found
	case map[string]any:
		if len(path) == 0 {
			return []map[string]any{value}
		}
		return mapsAt(value[path[0]], path[1:]...)
	}
	return nil
}
