package operatortest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
	"sigs.k8s.io/yaml"
)

// The SDK's marks: the digests of a child's configuration and of RollOn, and the parent of a child that can
// have no owner reference.
const (
	appliedAnnotation = "operon.dev/applied"
	inputsAnnotation  = "operon.dev/inputs"
	ownerAnnotation   = "operon.dev/owner"
	ownerKindLabel    = "operon.dev/owner-kind"
)

var (
	uidPattern     = regexp.MustCompile(`\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b`)
	timePattern    = regexp.MustCompile(`\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`)
	addressPattern = regexp.MustCompile(`\b\d+(\.\d+){3}\b`)
)

// snapshot returns the parent's children as YAML that is the same in every run.
func (e *Env) snapshot(parent client.Object, varying []string) (string, error) {
	objects, err := e.everything(e.t.Context())
	if err != nil {
		return "", err
	}
	steady := e.steadier(objects, varying)
	var documents []string
	for _, child := range objects {
		if !e.isChild(&child, parent) {
			continue
		}
		fields, err := operatorsFields(&child)
		if err != nil {
			return "", fmt.Errorf("read the managedFields of %s %s: %w", child.GetKind(), child.GetName(), err)
		}
		hideData(child.GetKind(), fields)
		text, err := yaml.Marshal(mapTexts(fields, steady.field))
		if err != nil {
			return "", err
		}
		documents = append(documents, fmt.Sprintf("# %s %s\n%s", child.GetKind(), steady.text(child.GetName()), text))
	}
	slices.Sort(documents)
	return cmp.Or(strings.Join(documents, "---\n"), "# There are no children.\n"), nil
}

func (e *Env) isChild(object *unstructured.Unstructured, parent client.Object) bool {
	kind, _ := e.Client.GroupVersionKindFor(parent) // The object has been placed, so its kind is known.
	return slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == parent.GetUID() }) ||
		object.GetAnnotations()[ownerAnnotation] == client.ObjectKeyFromObject(parent).String() &&
			object.GetLabels()[ownerKindLabel] == strings.ToLower(kind.GroupKind().String())
}

// operatorsFields returns the part of a child that its operator wrote. The operator's field managers are those that
// marked the child as one, and the one that the API server names after this program when a write names none.
func operatorsFields(child *unstructured.Unstructured) (map[string]any, error) {
	program, _, _ := strings.Cut(rest.DefaultKubernetesUserAgent(), "/")
	managers, written := sets.New(program), map[string]*fieldpath.Set{}
	for _, entry := range child.GetManagedFields() {
		if entry.Subresource == "status" || entry.FieldsV1 == nil {
			continue
		}
		set := fieldpath.NewSet()
		if err := set.FromJSON(entry.FieldsV1.GetRawReader()); err != nil {
			return nil, err
		}
		written[entry.Manager] = set.Union(cmp.Or(written[entry.Manager], fieldpath.NewSet()))
		metadata := set.WithPrefix(fieldpath.FieldNameElement("metadata"))
		if !metadata.WithPrefix(fieldpath.FieldNameElement("ownerReferences")).Empty() || metadata.Has(fieldpath.MakePathOrDie("annotations", ownerAnnotation)) {
			managers.Insert(entry.Manager)
		}
	}
	all := fieldpath.NewSet(fieldpath.MakePathOrDie("apiVersion"), fieldpath.MakePathOrDie("kind"), fieldpath.MakePathOrDie("metadata", "name"))
	for manager := range managers {
		all = all.Union(cmp.Or(written[manager], fieldpath.NewSet()))
	}
	fields := pick(child.DeepCopy().Object, all).(map[string]any)
	delete(fields, "status")
	unstructured.RemoveNestedField(fields, "metadata", "ownerReferences")
	unstructured.RemoveNestedField(fields, "metadata", "annotations", appliedAnnotation)
	if annotations, _, _ := unstructured.NestedMap(fields, "metadata", "annotations"); len(annotations) == 0 {
		unstructured.RemoveNestedField(fields, "metadata", "annotations")
	}
	return fields, nil
}

// pick returns the parts of a value that are in the set. A part with nothing listed beneath it is taken whole.
func pick(from any, set *fieldpath.Set) any {
	part := func(at fieldpath.PathElement, whole any) (any, bool) {
		if beneath, has := set.Children.Get(at); has {
			return pick(whole, beneath), true
		}
		return whole, set.Members.Has(at)
	}
	switch from := from.(type) {
	case map[string]any:
		picked := map[string]any{}
		for name, field := range from {
			if field, has := part(fieldpath.FieldNameElement(name), field); has {
				picked[name] = field
			}
		}
		return picked
	case []any:
		picked, listed := []any{}, slices.Concat(slices.Collect(set.Children.All()), slices.Collect(set.Members.All()))
		for _, item := range from {
			if at := slices.IndexFunc(listed, func(at fieldpath.PathElement) bool { return identifies(at, item) }); at >= 0 {
				item, _ = part(listed[at], item)
				picked = append(picked, item)
			}
		}
		return picked
	default:
		return from
	}
}

// identifies reports whether a step of a path leads to this item of a list.
func identifies(at fieldpath.PathElement, item any) bool {
	if at.Value != nil {
		return value.Equals(*at.Value, value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any)
	return at.Key != nil && !slices.ContainsFunc(*at.Key, func(key value.Field) bool {
		return !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
	})
}

// A steadier puts stand-ins in the place of what differs from run to run.
type steadier struct {
	names     *strings.Replacer
	addresses sets.Set[string]
	varying   []string
}

func (e *Env) steadier(objects []unstructured.Unstructured, varying []string) steadier {
	standIns, addresses := map[string]string{}, sets.New[string]()
	for _, object := range objects {
		// A StatefulSet's Pods have a generateName too, and names that are not random.
		const randomLength = 5
		if prefix := object.GetGenerateName(); prefix != "" && object.GetNamespace() != "" && len(object.GetName()) >= min(len(prefix), 58)+randomLength {
			standIns[object.GetName()] = prefix + "(random)"
		}
		for _, path := range [][]string{{"spec", "clusterIP"}, {"status", "podIP"}} {
			address, _, _ := unstructured.NestedString(object.Object, path...)
			addresses.Insert(address)
		}
	}
	for _, secret := range formsOf(e.secrets()) {
		standIns[secret] = hidden
	}
	standIns[e.Namespace] = "(namespace)"
	var pairs []string
	for _, text := range slices.SortedFunc(maps.Keys(standIns), longestFirst) {
		pairs = append(pairs, text, standIns[text])
	}
	return steadier{strings.NewReplacer(pairs...), addresses, varying}
}

func (s steadier) text(text string) string {
	text = timePattern.ReplaceAllString(uidPattern.ReplaceAllString(s.names.Replace(text), "(uid)"), "(time)")
	return addressPattern.ReplaceAllStringFunc(text, func(address string) string {
		if s.addresses.Has(address) {
			return "(address)"
		}
		return address
	})
}

// field returns the stand-in of a text, which is the value of a field of that name.
func (s steadier) field(name, text string) string {
	switch {
	case name == inputsAnnotation:
		return "(digest)"
	case slices.Contains(s.varying, name):
		return "(varies)"
	default:
		return s.text(text)
	}
}

// mapTexts returns a copy of decoded JSON, with each text as replace has it.
func mapTexts(from any, replace func(name, text string) string) any {
	var visit func(name string, from any) any
	visit = func(name string, from any) any {
		switch from := from.(type) {
		case string:
			return replace(name, from)
		case []any:
			items := make([]any, len(from))
			for i, item := range from {
				items[i] = visit(name, item)
			}
			return items
		case map[string]any:
			fields := map[string]any{}
			for key, field := range from {
				name := key
				if named, _ := from["name"].(string); key == "value" && named != "" { // As in a container's env.
					name = named
				}
				// A Secret may well hold a word such as "password" or "replicas", so keys lose only what is never a field's name.
				fields[uidPattern.ReplaceAllString(key, "(uid)")] = visit(name, field)
			}
			return fields
		default:
			return from
		}
	}
	return visit("", from)
}
