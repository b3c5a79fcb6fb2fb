package release

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/olm"
)

func TestReceiptsVouchForNoEditThatReachesOthers(t *testing.T) {
	type csv = v1alpha1.ClusterServiceVersion
	crds, apis := []v1alpha1.CRDDescription{{Name: "plots.example.com"}}, []v1alpha1.APIServiceDescription{{Group: "example.com"}}
	receipt := Receipt{Claims: Claims(&csv{})}
	for edited, edit := range map[string]func(*csv){
		"version":             func(c *csv) { c.Spec.Version.Major = 9 },
		"properties":          func(c *csv) { c.Annotations = map[string]string{olm.PropertiesAnnotation: "{}"} },
		"package":             func(c *csv) { c.Annotations = map[string]string{olm.PackageAnnotation: "another"} },
		"owned CRD":           func(c *csv) { c.Spec.CustomResourceDefinitions.Owned = crds },
		"required CRD":        func(c *csv) { c.Spec.CustomResourceDefinitions.Required = crds },
		"owned APIService":    func(c *csv) { c.Spec.APIServiceDefinitions.Owned = apis },
		"required APIService": func(c *csv) { c.Spec.APIServiceDefinitions.Required = apis },
	} {
		var c csv
		if edit(&c); receipt.Vouches(&c) {
			t.Errorf("it vouches for an edited %s", edited)
		}
	}
	if described := (&csv{Spec: v1alpha1.ClusterServiceVersionSpec{Description: "edited"}}); !receipt.Vouches(described) {
		t.Error("it does not vouch for a harmless edit")
	}
}
