package require

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// SoleProvider refuses an operator that would act on the same objects as one of the others.
// Other releases of its package in its own namespace are no rivals: they are what it replaces.
func SoleProvider(csv *v1alpha1.ClusterServiceVersion, group olm.Group, others []cluster.Operator) error {
	for _, other := range others {
		rival := other.CSV
		if rival.Namespace == csv.Namespace && olm.PackageOf(rival) == olm.PackageOf(csv) {
			continue
		}
		converted := slices.Concat(render.ConvertedCRDs(csv), render.ConvertedCRDs(rival))
		for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
			switch {
			case !rival.OwnsCRD(crd.Name):
			case group.Overlaps(other.Group):
				return conflict(csv, rival, crd.Name, "their OperatorGroups overlap")
			case slices.Contains(converted, crd.Name):
				return conflict(csv, rival, crd.Name, "a CRD can have only one conversion webhook")
			}
		}
		for _, api := range csv.Spec.APIServiceDefinitions.Owned {
			if rival.OwnsAPIService(api.GetName()) {
				return conflict(csv, rival, api.GetName(), "an APIService can have only one server")
			}
		}
	}
	return nil
}

func conflict(csv, rival *v1alpha1.ClusterServiceVersion, api, why string) error {
	reason := v1alpha1.CSVReasonInterOperatorGroupOwnerConflict
	if rival.Namespace == csv.Namespace {
		reason = v1alpha1.CSVReasonOwnerConflict
	}
	return cluster.Refuse(reason, "%s is provided already by %s in namespace %s, and %s: use that one, or uninstall it first", api, rival.Name, rival.Namespace, why)
}
