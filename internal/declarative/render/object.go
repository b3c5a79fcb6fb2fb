package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/operon-dev/operon/internal/manifest"
)

// An object remembers where it came from, for errors.
type object struct {
	*unstructured.Unstructured
	file string
}

func (o object) kind() schema.GroupKind { return o.GroupVersionKind().GroupKind() }

func (o object) String() string { return o.GetKind() + " " + cmp.Or(o.GetName(), o.GetGenerateName()) }

// parseObjects returns the objects of a file, with the items of each List in its place.
func parseObjects(file string, text []byte) ([]object, error) {
	documents, err := manifest.Parse(file, text)
	if err != nil {
		return nil, withoutAnchor(err)
	}
	return objectsOf(file, documents)
}

var anchorName = regexp.MustCompile(`anchor '.*'`)

// withoutAnchor removes the one piece of a document that a syntax error quotes. An unquoted password that starts
// with * reads as an anchor's name.
func withoutAnchor(err error) error {
	if fault, ok := errors.AsType[*manifest.Error](err); ok && anchorName.MatchString(fault.Err.Error()) {
		fault.Err = errors.New(anchorName.ReplaceAllString(fault.Err.Error(), "anchor") + " (quote text that starts with *)")
	}
	return err
}

func objectsOf(file string, documents []manifest.Document) ([]object, error) {
	var objects []object
	for _, document := range documents {
		if document.Empty() {
			continue
		}
		content, err := decode(document)
		if err != nil {
			return nil, err
		}
		fields, ok := content.(map[string]any)
		if !ok {
			return nil, document.Errorf("expected an object with apiVersion and kind, found a list or bare text")
		}
		found := []object{{&unstructured.Unstructured{Object: fields}, file}}
		if items, listed := fields["items"]; found[0].GetKind() == "List" || listed && strings.HasSuffix(found[0].GetKind(), "List") {
			if _, ok := items.([]any); !ok && items != nil {
				return nil, document.Errorf("items must be a list")
			}
			parts, err := document.Field("items").Items()
			if err != nil {
				return nil, err
			}
			if found, err = objectsOf(file, parts); err != nil {
				return nil, err
			}
		} else if err := found[0].check(); err != nil {
			return nil, document.Errorf("%w", err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

// decode returns a document with whole numbers as int64, as package unstructured wants them.
func decode(document manifest.Document) (any, error) {
	data, err := document.JSON(nil)
	if err != nil {
		return nil, err
	}
	var content any
	if err := utiljson.Unmarshal(data, &content); err != nil {
		return nil, document.Errorf("a number is too large; quote it if it is text")
	}
	return content, nil
}

var kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

// check refuses what the getters of package unstructured would silently read as empty.
func (o object) check() error {
	if version, err := schema.ParseGroupVersion(o.GetAPIVersion()); err != nil || version.Version == "" || !kindName.MatchString(o.GetKind()) {
		return errors.New("an object needs a kind such as ConfigMap, and an apiVersion such as v1 or apps/v1")
	}
	metadata, _ := o.Object["metadata"].(map[string]any)
	if !isText(metadata["name"]) || !isText(metadata["namespace"]) {
		return fmt.Errorf("%s: metadata.name and metadata.namespace must be text; quote them", o.GetKind())
	}
	for _, field := range []string{"labels", "annotations"} {
		entries, ok := metadata[field].(map[string]any)
		if !ok && metadata[field] != nil {
			return fmt.Errorf("%s: metadata.%s must be a mapping", o, field)
		}
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !isText(entries[key]) {
				return fmt.Errorf("%s: metadata.%s[%s] must be text; quote it", o, field, key)
			}
		}
	}
	if o.GetName() == "" && (o.GetGenerateName() == "" || !o.isHook()) {
		return fmt.Errorf("%s: metadata.name is missing", o.GetKind())
	}
	return nil
}

func isText(value any) bool {
	_, ok := value.(string)
	return ok || value == nil
}

func (o object) isHook() bool {
	_, marked := o.GetAnnotations()[hookAnnotation]
	return marked
}

// arrange sorts the objects into the output, and refuses any that is there twice.
func (r *rendering) arrange() error {
	type identity struct {
		kind            schema.GroupKind
		namespace, name string
		event           Event
	}
	seen := map[identity]object{}
	slices.SortStableFunc(r.objects, func(a, b object) int { return compareKinds(a.GetKind(), b.GetKind()) })
	for _, o := range r.objects {
		hook, runs := ParseHook(o.Unstructured)
		if o.isHook() && !runs {
			continue // Helm, too, leaves out a hook for an event that it does not know.
		}
		isCRD, moments := o.kind() == crdKind, []Event{""}
		if runs && !isCRD {
			moments = hook.Events
		}
		var twin object
		for _, event := range moments {
			id := identity{o.kind(), o.GetNamespace(), o.GetName(), event}
			if first, taken := seen[id]; !taken {
				seen[id] = o
			} else if first != o && id.name != "" && event != Test {
				twin = first
			}
		}
		switch {
		case twin.Unstructured != nil:
			if isCRD && reflect.DeepEqual(twin.Object["spec"], o.Object["spec"]) {
				continue // A subchart that is used under two aliases brings its CRDs twice.
			}
			if err := r.tolerate(fmt.Errorf("%s: %s is also in %s; remove or rename one", o.file, o, twin.file)); err != nil {
				return err
			}
		case isCRD:
			r.out.CRDs = append(r.out.CRDs, o.Unstructured)
		case runs:
			r.out.Hooks = append(r.out.Hooks, hook)
		default:
			r.out.Objects = append(r.out.Objects, o.Unstructured)
		}
	}
	slices.SortStableFunc(r.out.Hooks, func(a, b Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Object.GetName(), b.Object.GetName()))
	})
	return nil
}

// compareKinds gives Helm's order of installation: the kinds that it lists, then the others by name.
func compareKinds(a, b string) int {
	rank := func(kind string) int {
		if i := slices.Index(releaseutil.InstallOrder, kind); i >= 0 {
			return i
		}
		return len(releaseutil.InstallOrder)
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b))
}
