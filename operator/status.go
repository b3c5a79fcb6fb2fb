package operator

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Status is the part of a kind's status that this package writes. Embed it with `json:",inline"`,
// or declare the same two fields.
type Status struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions say what state the object is in. Ready is always present;
	// Reconciling and Stalled are present while they are true.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DeepCopyInto copies s into out, as generated code expects of a field.
func (s *Status) DeepCopyInto(out *Status) {
	*out = *s
	out.Conditions = slices.Clone(s.Conditions)
}

const (
	conditionReady       = "Ready"
	conditionReconciling = "Reconciling"
	conditionStalled     = "Stalled"
	conditionPaused      = "Paused"
	conditionUpgradeable = "Upgradeable"

	reasonReconciled      = "Reconciled"
	reasonError           = "Error"
	reasonNotFound        = "ReferenceNotFound"
	reasonChildNotReady   = "ChildNotReady"
	reasonChildFailed     = "ChildFailed"
	reasonOwnedByAnother  = "OwnedByAnother"
	reasonInvalidName     = "InvalidName"
	reasonKindUnavailable = "KindUnavailable"
	reasonPaused          = "Paused"

	reasonChildIgnored      = "ChildIgnored"
	reasonInvalidChild      = "InvalidChild"
	reasonImmutableField    = "ImmutableField"
	reasonPermissionMissing = "PermissionMissing"
	reasonInvalidAnnotation = "InvalidAnnotation"

	// The API server refuses a condition that is past these limits, which would hide the very thing that it reports.
	maxConditionMessage = 32 << 10
)

var validReason = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]{0,127}$`)

// checkStatus reports whether [statusOf] can be used on objects of a struct type.
func checkStatus(kind reflect.Type) error {
	has := func(status reflect.Type, name string, want reflect.Type) bool {
		field, found := status.FieldByName(name)
		if !found || field.Type != want {
			return false
		}
		_, err := reflect.Zero(status).FieldByIndexErr(field.Index)
		return err == nil // Not behind an embedded pointer.
	}
	status, found := kind.FieldByName("Status")
	if !found || status.Type.Kind() != reflect.Struct ||
		!has(status.Type, "ObservedGeneration", reflect.TypeFor[int64]()) ||
		!has(status.Type, "Conditions", reflect.TypeFor[[]metav1.Condition]()) {
		return fmt.Errorf("%s needs a Status struct that embeds operator.Status; for someone else's kind, use AddForeign", kind)
	}
	return nil
}

// objectStatus points into the status of one object.
type objectStatus struct {
	whole              any
	observedGeneration *int64
	conditions         *[]metav1.Condition
}

func statusOf(object client.Object) objectStatus {
	status := reflect.ValueOf(object).Elem().FieldByName("Status")
	return objectStatus{
		whole:              status.Addr().Interface(),
		observedGeneration: status.FieldByName("ObservedGeneration").Addr().Interface().(*int64),
		conditions:         status.FieldByName("Conditions").Addr().Interface().(*[]metav1.Condition),
	}
}

func (s objectStatus) find(conditionType string) *metav1.Condition {
	return meta.FindStatusCondition(*s.conditions, conditionType)
}

// record sets the conditions as kstatus reads them, and leaves those of other types alone.
// A pause leaves what was last found, since nothing was looked at. If nothing ever was, Ready is unknown.
func (s objectStatus) record(result outcome, generation int64) {
	set := func(conditionType string, holds bool) {
		if holds || conditionType == conditionReady {
			meta.SetStatusCondition(s.conditions, result.condition(conditionType, holds, generation))
		} else {
			meta.RemoveStatusCondition(s.conditions, conditionType)
		}
	}
	set(conditionPaused, result.state == paused)
	if result.state == paused {
		if s.find(conditionReady) == nil {
			unknown := result.condition(conditionReady, false, generation)
			unknown.Status = metav1.ConditionUnknown
			meta.SetStatusCondition(s.conditions, unknown)
		}
		return
	}
	*s.observedGeneration = generation
	set(conditionReady, result.state == ready)
	set(conditionReconciling, result.state == waiting || result.state == failing)
	set(conditionStalled, result.state == stalled)
}

// lastOutcome reads back what record wrote, or is nil if it never did.
func (s objectStatus) lastOutcome() *outcome {
	for _, shown := range []struct {
		conditionType string
		state
	}{{conditionPaused, paused}, {conditionStalled, stalled}, {conditionReconciling, waiting}, {conditionReady, ready}} {
		if condition := s.find(shown.conditionType); condition != nil && condition.Status == metav1.ConditionTrue {
			return &outcome{shown.state, condition.Reason, condition.Message}
		}
	}
	return nil
}

func (o outcome) condition(conditionType string, holds bool, generation int64) metav1.Condition {
	condition := metav1.Condition{
		Type:               conditionType,
		Status:             metav1.ConditionFalse,
		Reason:             o.reason,
		Message:            truncate(o.message, maxConditionMessage),
		ObservedGeneration: generation,
	}
	if holds {
		condition.Status = metav1.ConditionTrue
	}
	return condition
}

// truncate returns valid UTF-8 of at most limit bytes.
func truncate(text string, limit int) string {
	const ellipsis = "…"
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
