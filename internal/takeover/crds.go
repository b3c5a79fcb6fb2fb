package takeover

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/crds"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/olm"
)

// olmPlurals ends with the CRD whose annotation says that a takeover is over.
var olmPlurals = []string{
	"catalogsources", "installplans", "olmconfigs", "operatorconditions", "operatorgroups", "operators", "subscriptions", "clusterserviceversions",
}

// keepCRDs has the manager leave those of OLM's CRDs as they are that serve as well as its own. It replaces the others
// when it starts. An older schema than OLM's would strip objects of fields.
func (p *planner) keepCRDs() error {
	for _, plural := range olmPlurals {
		live := p.objects[key{bundle.CRDKind, "", plural + "." + v1alpha1.GroupName}]
		if live == nil || live.GetAnnotations()[olm.AppliedAnnotation] != "" {
			continue
		}
		text, err := crds.Asset(v1alpha1.GroupName + "_" + plural + ".yaml")
		var own apiextensionsv1.CustomResourceDefinition
		if err == nil {
			err = yaml.Unmarshal(text, &own)
		}
		if err != nil {
			return fmt.Errorf("read the CRD of %s: %w", plural, err)
		}
		if !suffices(as[apiextensionsv1.CustomResourceDefinition](live), &own) {
			p.Notes = append(p.Notes, fmt.Sprintf("the CRD %s lacks fields that the manager's has, and is replaced by that", live.GetName()))
			continue
		}
		p.edit(live, func(m *metav1.ObjectMeta) {
			metav1.SetMetaDataAnnotation(m, olm.AppliedAnnotation, olm.Hash(string(text)))
		})
	}
	return nil
}

// suffices reports whether a CRD has every version and field of the manager's own, or cannot be replaced by that.
func suffices(live, own *apiextensionsv1.CustomResourceDefinition) bool {
	version := func(crd *apiextensionsv1.CustomResourceDefinition, name string) *apiextensionsv1.CustomResourceDefinitionVersion {
		if at := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == name }); at >= 0 {
			return &crd.Spec.Versions[at]
		}
		return nil
	}
	if slices.ContainsFunc(live.Status.StoredVersions, func(name string) bool { return version(own, name) == nil }) {
		return true
	}
	return !slices.ContainsFunc(own.Spec.Versions, func(needed apiextensionsv1.CustomResourceDefinitionVersion) bool {
		have := version(live, needed.Name)
		return have == nil || !have.Served || have.Schema == nil || !hasFields(have.Schema.OpenAPIV3Schema, needed.Schema.OpenAPIV3Schema)
	})
}

func hasFields(have, needed *apiextensionsv1.JSONSchemaProps) bool {
	for name, field := range needed.Properties {
		if same, has := have.Properties[name]; !has || !hasFields(&same, &field) {
			return false
		}
	}
	if needed.Items == nil || needed.Items.Schema == nil {
		return true
	}
	return have.Items != nil && have.Items.Schema != nil && hasFields(have.Items.Schema, needed.Items.Schema)
}
