package revision

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// RollbackAnnotation asks that the render of an earlier revision be used again. Its value is that revision's number, then
// "/" and anything that tells this request from the last. It counts once, and only together with that revision's spec.
const RollbackAnnotation = "operon.dev/rollback-to"

// RollBack edits an object so that saving it returns it to a revision of this history, whose content is given.
// The spec becomes that revision's, with its version pinned.
//
// The operator answers with a revision whose Cause is Rollback, and whose Request is the annotation's value.
func (h *History) RollBack(object *unstructured.Unstructured, to *Entry, content *Content) error {
	spec, err := pinned(content.Spec, content.Version)
	if err != nil {
		return to.unreadable(err)
	}
	object.Object["spec"] = spec
	request := fmt.Sprintf("%d/%d", to.Number, h.Latest(PreHooks).Number)
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), map[string]string{RollbackAnnotation: request}))
	return nil
}

// Requested returns the number in a value of [RollbackAnnotation], or 0 if it has none.
func Requested(request string) int64 {
	number, _, _ := strings.Cut(request, "/")
	n, _ := strconv.ParseInt(number, 10, 32)
	return n
}

// Restores reports whether a spec is the one that [History.RollBack] writes for this revision.
func (c *Content) Restores(spec json.RawMessage) bool {
	want, wantErr := pinned(c.Spec, c.Version)
	var got map[string]any
	if wantErr != nil || utiljson.Unmarshal(spec, &got) != nil {
		return false
	}
	// What was decoded from JSON encodes, with its keys in order.
	first, _ := json.Marshal(want)
	second, _ := json.Marshal(got)
	return bytes.Equal(first, second)
}

func pinned(spec json.RawMessage, version string) (map[string]any, error) {
	var fields map[string]any
	if utiljson.Unmarshal(spec, &fields) != nil || fields == nil {
		return nil, fmt.Errorf("%w: its spec is no object", ErrDamaged)
	}
	fields["version"] = version
	return fields, nil
}
