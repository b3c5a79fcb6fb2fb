package notice

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// dateWrites notes when each field manager last wrote.
func (s *Sight) dateWrites() {
	if s.Spec == nil {
		return
	}
	s.Spec.Written = map[string]int64{}
	for _, writer := range s.writers {
		s.Spec.Written[writer.Manager] = max(s.Spec.Written[writer.Manager], writer.Time.Unix())
	}
}

// authorOf returns the field manager that made a change, and when, or nothing if managedFields do not tell.
// Their dates are in whole seconds, so it goes first by who owns a field that changed.
// A write that only removes fields leaves no trace of its author, who is then not guessed at.
func (s *Sight) authorOf(was *specState, old, fresh map[string]any, now time.Time) (string, time.Time) {
	const justNow = 2 * time.Second
	latestFirst := slices.Clone(s.writers)
	slices.SortStableFunc(latestFirst, func(a, b metav1.ManagedFieldsEntry) int { return b.Time.Compare(a.Time.Time) })
	for _, fits := range []func(metav1.ManagedFieldsEntry) bool{
		func(w metav1.ManagedFieldsEntry) bool { return ownsChange(fieldsOf(w), old, fresh) },
		func(w metav1.ManagedFieldsEntry) bool { return w.Time.Unix() > was.Written[w.Manager] },
		func(w metav1.ManagedFieldsEntry) bool {
			unhidden := decode(bytes.ReplaceAll(s.Spec.Fields, []byte(hidden), nil))
			return reflect.DeepEqual(old, fresh) && now.Sub(w.Time.Time) < justNow && ownsChange(fieldsOf(w), unhidden, fresh)
		},
	} {
		if at := slices.IndexFunc(latestFirst, fits); at >= 0 {
			return latestFirst[at].Manager, latestFirst[at].Time.Time
		}
	}
	return "", time.Time{}
}

func fieldsOf(writer metav1.ManagedFieldsEntry) map[string]any {
	if writer.FieldsV1 == nil {
		return map[string]any{".": nil}
	}
	return decode(writer.FieldsV1.GetRawBytes())
}

// ownsChange reports whether a set of fields, in the form of FieldsV1, has one that is new or has another value.
func ownsChange(owned map[string]any, old, fresh any) bool {
	if fresh == nil || reflect.DeepEqual(old, fresh) {
		return false
	} else if len(owned) == 0 {
		return true
	}
	for step, inner := range owned {
		if within, _ := inner.(map[string]any); step != "." && ownsChange(within, follow(old, step), follow(fresh, step)) {
			return true
		}
	}
	return false
}

// follow takes one step of FieldsV1: "f:NAME" to a field, "k:KEYS" to an item by its keys, or "v:VALUE" to one of a set.
func follow(value any, step string) any {
	form, what, _ := strings.Cut(step, ":")
	if fields, isMap := value.(map[string]any); isMap && form == "f" {
		return fields[what]
	}
	items, _ := value.([]any)
	keys := decode(json.RawMessage(what))
	for _, item := range items {
		fields, _ := item.(map[string]any)
		matches := form == "k"
		for key, wanted := range keys {
			matches = matches && reflect.DeepEqual(fields[key], wanted)
		}
		if text, _ := json.Marshal(item); matches || form == "v" && string(text) == what { // it was decoded from JSON
			return item
		}
	}
	return nil
}
