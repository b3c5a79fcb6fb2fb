package release

import (
	"encoding/json"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/olm"
)

// Claims returns digests of all that a ClusterServiceVersion says which counts against operators in other namespaces.
func Claims(csv *v1alpha1.ClusterServiceVersion) string {
	claims := []string{csv.Spec.Version.String(), csv.Annotations[olm.PropertiesAnnotation]}
	for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
		claims = append(claims, "CRD", crd.Name, crd.Version, crd.Kind)
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		claims = append(claims, "APIService", api.Group, api.Version, api.Kind)
	}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		claims = append(append(claims, string(webhook.Type)), webhook.ConversionCRDs...)
	}
	// An edited package could pass for another's dependency, and an edited need could hold back another's upgrade.
	needs := []string{olm.PackageOf(csv)}
	for _, crd := range csv.Spec.CustomResourceDefinitions.Required {
		needs = append(needs, "CRD", crd.Name, crd.Version, crd.Kind)
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Required {
		needs = append(needs, "APIService", api.Group, api.Version, api.Kind)
	}
	return digestOfTexts(claims) + digestOfTexts(needs)
}

func digestOfTexts(texts []string) string {
	text, _ := json.Marshal(texts) // it is only text
	return digest(text)
}

// Vouches reports whether a ClusterServiceVersion still claims what was installed.
func (r *Receipt) Vouches(csv *v1alpha1.ClusterServiceVersion) bool {
	return Claims(csv) == r.Claims
}
