package subscription

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/olm"
)

func TestOnlyAnUnhinderedInstallIgnoresItsNeighbours(t *testing.T) {
	type conditions = []v1alpha1.SubscriptionCondition
	planned := *isTrue(v1alpha1.SubscriptionInstallPlanPending, "Installing", carryingOut+"install-1")
	starting := *isTrue(olm.SubscriptionOperatorNotReady, string(v1alpha1.CSVReasonWaiting), "")
	for rule, c := range map[string]struct {
		installed  string
		conditions conditions
		want       bool
	}{
		"its plan is being carried out":       {"", conditions{planned}, true},
		"its Pods are starting":               {"", conditions{starting}, true},
		"it has yet to resolve":               {"", nil, false},
		"its plan has met an error":           {"", conditions{*isTrue(v1alpha1.SubscriptionInstallPlanPending, "Installing", "create Role: no"), starting}, false},
		"it lacks a dependency":               {"", conditions{*isTrue(olm.SubscriptionOperatorNotReady, string(v1alpha1.CSVReasonRequirementsNotMet), "")}, false},
		"it has failed, and may be replaced":  {"", conditions{planned, *isTrue(olm.SubscriptionReleaseFailed, olm.ReasonNothingToRecover, "")}, false},
		"an upgrade may go along with others": {"app.v1.0.0", conditions{starting}, false},
	} {
		if got := isOnItsWay(&v1alpha1.SubscriptionStatus{InstalledCSV: c.installed, Conditions: c.conditions}); got != c.want {
			t.Errorf("%s: got %t", rule, got)
		}
	}
}
