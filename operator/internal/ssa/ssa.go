// Package ssa decides, without asking the API server, whether a server-side apply would change anything.
//
// Comparing values cannot tell: the server adds defaults and respells quantities, and webhooks rewrite fields.
// Two facts can. A digest on the object says which configuration was applied last, and managedFields says whether
// anyone has touched its fields since, because whoever changes or removes a field takes it from its owner.
//
// A Secret's values are the exception. Metadata is shown where they are not, and a digest there would let guesses at
// them be tested. So they stay out of it, and are compared with the live object.
package ssa

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

const digestAnnotation = "operon.dev/applied"

var (
	secretKind    = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
	configMapKind = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}
)

// untracked are the fields that managedFields never lists for an apply to the main resource.
var untracked = [][]string{
	{"apiVersion"}, {"kind"}, {"status"},
	{"metadata", "name"}, {"metadata", "namespace"}, {"metadata", "uid"},
	{"metadata", "resourceVersion"}, {"metadata", "creationTimestamp"},
}

// Seal finishes a configuration, so that [Holds] can later recognise an object that it was applied to.
// Preconditions (uid and resourceVersion) do not count, and may be set before or after.
func Seal(config *unstructured.Unstructured) error {
	unstructured.RemoveNestedField(config.Object, "metadata", "annotations", digestAnnotation) // A copy of a child has one.
	if err := foldStringData(config); err != nil {
		return err
	}
	fields := trackedFields(config)
	values := secretValues(config.GroupVersionKind(), fields)
	for key, value := range values {
		values[key] = value != nil // Which keys are set still counts, so that one that is dropped is removed.
	}
	encoded, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	digest := sha256.Sum256(encoded)
	return unstructured.SetNestedField(config.Object, hex.EncodeToString(digest[:12]), "metadata", "annotations", digestAnnotation)
}

// secretValues returns the data among an object's fields, not a copy of it, or nil if the object is no Secret.
func secretValues(kind schema.GroupVersionKind, fields map[string]any) map[string]any {
	if kind != secretKind {
		return nil
	}
	values, _ := fields["data"].(map[string]any)
	return values
}

// foldStringData moves a Secret's stringData into data. The server never stores the former,
// so owning it would neither show drift nor remove a key.
func foldStringData(config *unstructured.Unstructured) error {
	if config.GroupVersionKind() != secretKind {
		return nil
	}
	values := secretValues(secretKind, config.Object)
	for key, value := range values {
		// The server's answer has no line breaks, and is compared with this.
		if text, isText := value.(string); isText {
			values[key] = strings.NewReplacer("\n", "", "\r", "").Replace(text)
		}
	}
	texts, _ := config.Object["stringData"].(map[string]any)
	for key, value := range texts {
		text, isText := value.(string)
		if !isText {
			return fmt.Errorf("stringData[%s] is not a string", key)
		}
		if err := unstructured.SetNestedField(config.Object, base64.StdEncoding.EncodeToString([]byte(text)), "data", key); err != nil {
			return err
		}
	}
	delete(config.Object, "stringData")
	return nil
}

// Holds reports whether manager applied the sealed config to live, and nobody has changed those fields since.
// The managedFields are live's. In doubt it says no, which costs one request.
func Holds(config, live *unstructured.Unstructured, managedFields []metav1.ManagedFieldsEntry, manager string) bool {
	if !LastApplied(config, live) || !contains(live.Object["data"], secretValues(config.GroupVersionKind(), config.Object)) {
		return false
	}
	for _, entry := range managedFields {
		if entry.Manager != manager || entry.Operation != metav1.ManagedFieldsOperationApply || entry.Subresource != "" || entry.FieldsV1 == nil {
			continue
		}
		var owned fieldSet
		return json.NewDecoder(entry.FieldsV1.GetRawReader()).Decode(&owned) == nil &&
			owned.coversMap(trackedFields(config), live.Object)
	}
	return false
}

// LastApplied reports whether the sealed config is the last that was applied to live, whatever has happened since.
// A Secret's values do not count.
func LastApplied(config, live *unstructured.Unstructured) bool {
	return live.GetAnnotations()[digestAnnotation] == config.GetAnnotations()[digestAnnotation]
}

// WasApplied reports whether any sealed configuration has been applied to live.
func WasApplied(live metav1.Object) bool {
	return live.GetAnnotations()[digestAnnotation] != ""
}

// AnotherOwnsCondition reports whether someone other than manager wrote a condition of an object's status.
// Where the schema makes the list atomic, whoever changed it last wrote them all.
func AnotherOwnsCondition(managedFields []metav1.ManagedFieldsEntry, manager, conditionType string) bool {
	return slices.ContainsFunc(managedFields, func(entry metav1.ManagedFieldsEntry) bool {
		var owned fieldSet
		if entry.Manager == manager || entry.FieldsV1 == nil || json.NewDecoder(entry.FieldsV1.GetRawReader()).Decode(&owned) != nil {
			return false
		}
		conditions, ownsSome := owned["f:status"]["f:conditions"]
		_, ownsThis := conditions[fmt.Sprintf(`k:{"type":%q}`, conditionType)]
		return ownsThis || ownsSome && len(conditions) == 0
	})
}

func trackedFields(config *unstructured.Unstructured) map[string]any {
	fields := config.DeepCopy().Object
	for _, path := range untracked {
		unstructured.RemoveNestedField(fields, path...)
	}
	return fields
}

// A fieldSet is the FieldsV1 tree. A key is "f:" and a field's name, "k:" and the keys of a list's item,
// "v:" and a member of a set, or "." for the node itself. A node with no children is owned whole.
type fieldSet map[string]fieldSet

func (owned fieldSet) covers(want, live any) bool {
	switch want := want.(type) {
	case map[string]any:
		if len(owned) == 0 {
			// An atomic map looks the same as one whose every field was taken, so only the values can tell.
			return contains(live, want)
		}
		liveMap, _ := live.(map[string]any)
		return owned.coversMap(want, liveMap)
	case []any:
		liveList, _ := live.([]any)
		if len(owned) == 0 {
			return len(liveList) >= len(want)
		}
		return !slices.ContainsFunc(want, func(item any) bool { return !owned.coversItem(item, liveList) })
	default:
		return true
	}
}

func (owned fieldSet) coversMap(want, live map[string]any) bool {
	for name, value := range want {
		if value == nil {
			continue
		}
		field, isOwned := owned["f:"+name]
		if isOwned && !field.covers(value, live[name]) || !isOwned && !metWithoutOwning(value, live[name]) {
			return false
		}
	}
	return true
}

// metWithoutOwning reports whether want sets nothing that live lacks. An apply does not come to own an empty list
// with keys, and loses an empty map to whoever first fills it.
func metWithoutOwning(want, live any) bool {
	switch want := want.(type) {
	case []any:
		liveList, _ := live.([]any)
		return len(want) == 0 && len(liveList) == 0
	case map[string]any:
		liveMap, exists := live.(map[string]any)
		for name, value := range want {
			if value != nil && !metWithoutOwning(value, liveMap[name]) {
				return false
			}
		}
		return exists || len(want) > 0
	default:
		return false
	}
}

func (owned fieldSet) coversItem(want any, live []any) bool {
	for key, item := range owned {
		kind, encoded, _ := strings.Cut(key, ":")
		var identity any
		if utiljson.Unmarshal([]byte(encoded), &identity) != nil {
			continue
		}
		if kind == "v" && reflect.DeepEqual(identity, want) {
			return true
		}
		if kind == "k" && agree(want, identity) {
			at := slices.IndexFunc(live, func(candidate any) bool { return contains(candidate, identity) })
			if at >= 0 && item.covers(want, live[at]) {
				return true
			}
		}
	}
	return false
}

// agree reports whether an item could have the given keys. It may leave one to its default, as a port does its protocol.
func agree(item, keys any) bool {
	fields, _ := item.(map[string]any)
	keyFields, _ := keys.(map[string]any)
	for name, key := range keyFields {
		if value, set := fields[name]; set && !reflect.DeepEqual(value, key) {
			return false
		}
	}
	return true
}

// contains reports whether live has all that want has. The server adds defaults, and omits some zero values.
func contains(live, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		liveMap, _ := live.(map[string]any)
		for name, value := range want {
			// A divisor is the one quantity in an atomic map of Kubernetes' own, and is respelled like any other.
			if name == "divisor" && want["resource"] != nil {
				continue
			}
			if !contains(liveMap[name], value) {
				return false
			}
		}
		return true
	case []any:
		liveList, _ := live.([]any)
		return slices.EqualFunc(liveList, want, contains)
	case nil:
		return true
	default:
		return live == want || live == nil && reflect.ValueOf(want).IsZero()
	}
}
