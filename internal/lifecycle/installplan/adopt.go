package installplan

import (
	"fmt"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// An Adoption is a CRD that an install takes from its owner.
type Adoption struct {
	CRD string `json:"crd"`
	// From names the owner, as a phrase.
	From string `json:"from"`
}

// Answers reports whether a message is the refusal that a plan meets without the adoption.
func (a Adoption) Answers(message string) bool { return strings.HasPrefix(message, a.conflict()) }

func (a Adoption) conflict() string {
	return fmt.Sprintf("%s %s exists already and belongs to %s", bundle.CRDKind, a.CRD, a.From)
}

// adoptions returns those that check has allowed. Such a CRD has its former owner noted, and no package yet.
func (in *install) adoptions() []Adoption {
	var adoptions []Adoption
	for _, s := range in.steps {
		if s.live != nil && olm.PackageOf(s.live) == "" && s.live.GetAnnotations()[olm.AdoptedFromAnnotation] != "" {
			adoptions = append(adoptions, Adoption{CRD: s.live.GetName(), From: s.live.GetAnnotations()[olm.AdoptedFromAnnotation]})
		}
	}
	return adoptions
}

// adopt refuses a step whose CRD is somebody else's, unless the Subscription asks for it. Then it takes the owner's
// marks off what the step will write over, so that the CRD changes hands in one write.
func (in *install) adopt(s *step) error {
	name, owner := s.live.GetName(), olm.OwnerOf(s.live)
	taken := Adoption{CRD: name, From: owner.String()}.conflict()
	if owner.Type == olm.OwnerManager {
		return cluster.Refuse(v1alpha1.CSVReasonOwnerConflict, "%s, so no package may install it", taken)
	}
	if olm.MayAdopt(in.sub, name) {
		olm.Disown(s.live)
		return nil
	}
	advice := fmt.Sprintf("put its name in the annotation %s of the Subscription to %s", olm.AdoptAnnotation, in.release.Bundle.Package)
	if in.release.Replaces == "" {
		advice = fmt.Sprintf("run 'operon install %s -n %s --adopt', or %s", in.release.Bundle.Package, in.csv.Namespace, advice)
	}
	return cluster.Refuse(v1alpha1.CSVReasonOwnerConflict, "%s: to take it over with its objects, %s", taken, advice)
}
