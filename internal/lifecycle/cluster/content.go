package cluster

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/bundle/render"
)

// shipped returns what [render.ShippedAnnotation] says, and whether there is one.
func shipped(object *unstructured.Unstructured) (digests map[string]string, known bool) {
	err := json.Unmarshal([]byte(object.GetAnnotations()[render.ShippedAnnotation]), &digests)
	return digests, err == nil
}

// HoldsData reports whether an object is a Secret or a ConfigMap with something in it that its bundle could not bring back.
func HoldsData(live *unstructured.Unstructured) bool {
	if !render.HasContent(live) || render.IsIssued(live) {
		return false
	}
	written, _ := shipped(live)
	for key, digest := range render.Digests(live) {
		if written[key] != digest {
			return true
		}
	}
	return false
}

// LostEdits returns the keys of a live object, which may be nil, whose values are not the bundle's and that a write would replace.
func LostEdits(live, desired *unstructured.Unstructured) (keys []string) {
	if live == nil || !render.HasContent(desired) {
		return nil
	}
	written, _ := shipped(live)
	after := render.Digests(overlay(live, desired))
	for key, digest := range render.Digests(live) {
		if digest != written[key] && digest != after[key] {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// MergeContent gives result, for each key, the live value unless the bundle has changed that key since it last wrote it.
// A value that is not the bundle's stays even then if it is in a Secret, or if the bundle no longer has the key.
func MergeContent(result, live, desired *unstructured.Unstructured) {
	wanted, fromBundle := shipped(desired)
	if !fromBundle || !render.HasContent(desired) {
		return
	}
	written, _ := shipped(live)
	present := render.Digests(live)
	merged := map[string]map[string]any{}
	for _, field := range render.ContentFields {
		merged[field] = map[string]any{}
		values, _ := desired.Object[field].(map[string]any)
		maps.Copy(merged[field], values)
	}
	for _, field := range render.ContentFields {
		values, _ := live.Object[field].(map[string]any)
		for key, value := range values {
			digest, has := wanted[key]
			unchanged, theirs := has && digest == written[key], present[key] != written[key]
			if unchanged || theirs && (!has || live.GetKind() == SecretKind.Kind) {
				for _, other := range merged {
					delete(other, key)
				}
				merged[field][key] = value
			}
		}
	}
	for field, values := range merged {
		if result.Object[field] = values; len(values) == 0 {
			delete(result.Object, field)
		}
	}
}
