package tree

import (
	"cmp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// A State is an object's health in a word.
type State string

// The states. An object that has nothing to report, such as a ConfigMap, has none.
const (
	Failed      State = "Failed"
	Progressing State = "Progressing"
	Deleting    State = "Deleting"
	Unknown     State = "Unknown"
	Healthy     State = "Healthy"
)

// worstFirst orders the states.
var worstFirst = []State{Failed, Progressing, Deleting, Unknown, Healthy, ""}

// Health is how an object is doing, and why.
type Health struct {
	State   State
	Message string
}

// healthOf reads an object as kstatus does, but calls none healthy that has yet to report.
func healthOf(object *unstructured.Unstructured) Health {
	reported, _ := object.Object["status"].(map[string]any)
	builtIn := clientgoscheme.Scheme.IsGroupRegistered(object.GroupVersionKind().Group)
	result, err := status.Compute(object)
	switch {
	case err != nil:
		return Health{Unknown, "its status has an unusual shape"}
	case result.Status == status.TerminatingStatus:
		return Health{Deleting, result.Message}
	case len(reported) == 0 && !builtIn:
		return Health{Unknown, "its operator has reported nothing yet"}
	case object.GetKind() == "Pod" && reported["phase"] == "Failed": // kstatus takes it for done
		return Health{Failed, "it has ended with a failure"}
	}
	health := Health{cmp.Or(map[status.Status]State{status.CurrentStatus: Healthy, status.FailedStatus: Failed}[result.Status], Progressing), result.Message}
	if health.State == Healthy && !builtIn {
		health.Message = ""
		conditions, _ := reported["conditions"].([]any)
		for _, item := range conditions {
			if condition, _ := item.(map[string]any); condition["type"] == "Ready" {
				health.Message, _ = condition["message"].(string)
			}
		}
	}
	return health
}
