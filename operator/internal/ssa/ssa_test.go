package ssa_test

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/operon-dev/operon/operator/internal/ssa"
)

func TestAnotherOwnsCondition(t *testing.T) {
	for _, test := range []struct {
		name, manager, status string
		want                  bool
	}{
		{"its item of a keyed list", "them", `{"f:conditions":{"k:{\"type\":\"example.com/Seen\"}":{".":{},"f:status":{}}}}`, true},
		{"a different item", "them", `{"f:conditions":{".":{},"k:{\"type\":\"Other\"}":{".":{}}}}`, false},
		{"an atomic list", "them", `{"f:conditions":{}}`, true},
		{"a different field", "them", `{"f:text":{}}`, false},
		{"our own list", "us", `{"f:conditions":{}}`, false},
	} {
		var entries []metav1.ManagedFieldsEntry
		if err := json.Unmarshal([]byte(`[{"manager":"`+test.manager+`","fieldsV1":{"f:status":`+test.status+`}}]`), &entries); err != nil {
			t.Fatal(err)
		}
		if got := ssa.AnotherOwnsCondition(entries, "us", "example.com/Seen"); got != test.want {
			t.Errorf("with %s the answer is %t, want %t", test.name, got, test.want)
		}
	}
}

// The reference is the library with which the API server writes managedFields.
func FuzzHoldsReadsTheKeysOfAList(f *testing.F) {
	f.Add("web", "web")
	f.Add("web", "other")
	f.Add(`k:{"a":"<é>"}`, `k:{"a":"<é>"}`)
	f.Fuzz(func(t *testing.T, applied, owned string) {
		if !utf8.ValidString(applied) || !utf8.ValidString(owned) {
			return // JSON has no such text.
		}
		config := &unstructured.Unstructured{Object: map[string]any{"items": []any{map[string]any{"name": applied}}}}
		if err := ssa.Seal(config); err != nil {
			t.Fatal(err)
		}
		fields, err := fieldpath.NewSet(
			fieldpath.MakePathOrDie("metadata", "annotations", "operon.dev/applied"),
			fieldpath.MakePathOrDie("items", fieldpath.KeyByFields("name", owned), "name"),
		).ToJSON()
		if err != nil {
			t.Fatal(err)
		}
		entry := metav1.ManagedFieldsEntry{Manager: "us", Operation: metav1.ManagedFieldsOperationApply, FieldsV1: &metav1.FieldsV1{}}
		if err := entry.FieldsV1.UnmarshalJSON(fields); err != nil {
			t.Fatal(err)
		}
		if got := ssa.Holds(config, config, []metav1.ManagedFieldsEntry{entry}, "us"); got != (applied == owned) {
			t.Errorf("with the item %q and the fields %s, the answer is %t", applied, fields, got)
		}
	})
}
