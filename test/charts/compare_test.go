package charts

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A listing has objects by kind, namespace and name, each as its leaves by their paths.
type listing map[string]map[string]string

// add lists an object as the API server reads it: a null or an empty caBundle is an absent field, and stringData is data.
func (l listing) add(object *unstructured.Unstructured) {
	object = object.DeepCopy()
	if texts, _ := object.Object["stringData"].(map[string]any); object.GetKind() == "Secret" {
		data, _ := object.Object["data"].(map[string]any)
		for key, text := range texts {
			if data == nil {
				data = map[string]any{}
			}
			data[key] = base64.StdEncoding.EncodeToString(fmt.Append(nil, text))
		}
		if delete(object.Object, "stringData"); data != nil {
			object.Object["data"] = data
		}
	}
	leaves := map[string]string{}
	flatten("", object.Object, leaves)
	// Labels and annotations are never seen empty, since ours are among them.
	delete(leaves, ".metadata.labels")
	delete(leaves, ".metadata.annotations")
	maps.DeleteFunc(leaves, func(path, value string) bool { return strings.HasSuffix(path, ".caBundle") && value == `""` })
	l[nameOf(object)] = leaves
}

func nameOf(object *unstructured.Unstructured) string {
	return object.GroupVersionKind().GroupKind().String() + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}

func flatten(path string, value any, leaves map[string]string) {
	before := len(leaves)
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, field := range value {
			flatten(path+"."+key, field, leaves)
		}
		if len(leaves) == before {
			leaves[path] = "{}"
		}
	case []any:
		for i, item := range value {
			flatten(fmt.Sprintf("%s[%d]", path, i), item, leaves)
		}
		if len(leaves) == before {
			leaves[path] = "[]"
		}
	default:
		leaves[path] = string(must(json.Marshal(value)))
	}
}

// isOurs is true of what the operator adds to the object's own metadata: its marks, the owner, and preconditions.
func isOurs(path string) bool {
	return slices.Contains([]string{".metadata.resourceVersion", ".metadata.uid"}, path) ||
		slices.ContainsFunc([]string{".metadata.labels.operon.dev/", ".metadata.annotations.operon.dev/", ".metadata.ownerReferences[0]."},
			func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// A comparison is how the applied objects differ from Helm's.
type comparison struct {
	faults []string
	// equal counts fields. Those that are random differ between two runs of Helm, and need only be present.
	equal  int
	random []string
}

func compare(helm, helmAgain, applied listing) comparison {
	var c comparison
	fault := func(format string, args ...any) { c.faults = append(c.faults, fmt.Sprintf(format, args...)) }
	for name := range applied {
		if helm[name] == nil {
			fault("%s is extra", name)
		}
	}
	for name, wanted := range helm {
		if applied[name] == nil {
			fault("%s is missing", name)
			continue
		}
		for path, want := range wanted {
			again, repeated := helmAgain[name][path]
			switch got, present := applied[name][path]; {
			case !present:
				fault("%s lacks %s", name, path)
			case got == want:
				c.equal++
			case repeated && again != want:
				c.random = append(c.random, name+" "+path)
			default:
				fault("%s has %s = %.200s, and Helm has %.200s", name, path, got, want)
			}
		}
		for path := range applied[name] {
			if _, isWanted := wanted[path]; !isWanted && !isOurs(path) {
				fault("%s has the extra field %s", name, path)
			}
		}
	}
	slices.Sort(c.faults)
	slices.Sort(c.random)
	return c
}

func TestTheComparisonFindsEachKindOfDifference(t *testing.T) {
	list := func(objects ...string) listing {
		l := listing{}
		for _, text := range objects {
			object := &unstructured.Unstructured{}
			if err := object.UnmarshalJSON([]byte(`{"apiVersion": "v1", "kind": "Secret", ` + text + "}")); err != nil {
				t.Fatal(err)
			}
			l.add(object)
		}
		return l
	}
	const a, b = `"metadata": {"name": "a"}, `, `"metadata": {"name": "b"}`
	helm, again := list(a+`"type": "x", "stringData": {"key": "1"}`), list(a+`"type": "x", "stringData": {"key": "2"}`)
	for want, applied := range map[string]listing{
		"":                         list(`"metadata": {"name": "a", "labels": {"operon.dev/owner-name": "a"}}, "type": "x", "data": {"key": "Mw=="}, "immutable": null`),
		"Secret a is missing":      list(),
		"Secret b is extra":        list(a+`"type": "x", "data": {"key": "Mw=="}`, b),
		"Secret a lacks .data.key": list(a + `"type": "x"`),
		`Secret a has .type = "y", and Helm has "x"`:       list(a + `"type": "y", "data": {"key": "Mw=="}`),
		"Secret a has the extra field .metadata.labels.it": list(`"metadata": {"name": "a", "labels": {"it": ""}}, "type": "x", "data": {"key": "Mw=="}`),
	} {
		if got := strings.Join(compare(helm, again, applied).faults, "; "); got != want {
			t.Errorf("%v: got %q, want %q", slices.Collect(maps.Values(applied)), got, want)
		}
	}
}
