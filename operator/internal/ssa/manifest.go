package ssa

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// serverSet are the fields of an object's metadata that an exported manifest has, and that are not its author's.
var serverSet = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}

// builtIn knows Kubernetes' own kinds. Programs add theirs to client-go's scheme.
var builtIn = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	_ = clientgoscheme.AddToScheme(scheme) // It fails only for a kind that is there already.
	return scheme
})

// FromManifest returns the configuration that has the effect which a manifest has when it is created.
//
// Templates leave behind what a create passes over and an apply does not. A null or a placeholder would claim
// its field, and take it back from whoever fills it in. A repeated key in a list would be refused.
// An error names a field, and never its value.
func FromManifest(manifest *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	// Unlike a deep copy, this takes any Go type, and gives each number the one that the API server's answers have.
	config := &unstructured.Unstructured{}
	if encoded, err := json.Marshal(manifest.Object); err != nil || config.UnmarshalJSON(encoded) != nil {
		return nil, errors.New("it cannot be written as JSON")
	}
	delete(config.Object, "status")
	for _, name := range serverSet {
		unstructured.RemoveNestedField(config.Object, "metadata", name)
	}
	texts := [][]string{{"metadata", "labels"}, {"metadata", "annotations"}}
	if kind := config.GroupVersionKind(); kind == secretKind || kind == configMapKind {
		texts = append(texts, []string{"data"}, []string{"stringData"}, []string{"binaryData"})
	}
	for _, path := range texts {
		if err := fillTexts(config.Object, path); err != nil {
			return nil, err
		}
	}
	return config, tidier{builtIn().Recognizes(config.GroupVersionKind())}.tidy("", config.Object)
}

// fillTexts checks a map of strings, in which a null stands for the empty one.
func fillTexts(object map[string]any, path []string) error {
	field, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	texts, isMap := field.(map[string]any)
	if field != nil && !isMap {
		return fmt.Errorf("%s is not a map", strings.Join(path, "."))
	}
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		switch texts[key].(type) {
		case string:
		case nil:
			texts[key] = ""
		default:
			return fmt.Errorf("%s[%s] is not a string; put it in quotes", strings.Join(path, "."), key)
		}
	}
	return nil
}

type tidier struct {
	// builtIn is true of Kubernetes' own kinds, to which an empty list and none are the same.
	builtIn bool
}

// tidy edits a value in place. Its name is that of the field which holds it, or holds its list.
func (t tidier) tidy(name string, value any) error {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if err := t.tidy(name, item); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if value[key] == nil && t.builtIn && slices.Contains([]string{"labels", "annotations", "matchLabels", "nodeSelector"}, name) {
				value[key] = ""
			}
			if t.isUnset(name, key, value[key]) {
				delete(value, key)
			} else if err := t.tidy(key, value[key]); err != nil {
				return err
			}
		}
		if t.builtIn {
			return mergeRepeats(name, value)
		}
	}
	return nil
}

func (t tidier) isUnset(parent, name string, value any) bool {
	switch value := value.(type) {
	case nil:
		return true
	case []any:
		return t.builtIn && len(value) == 0
	case string:
		// Cg== is a line break, which older clusters needed as a placeholder.
		injected := name == "caBundle" && (parent == "clientConfig" || parent == "spec") && (value == "" || value == "Cg==")
		return injected || t.builtIn && value == "" && (parent == "roleRef" || parent == "fieldRef")
	default:
		return false
	}
}

// mergeRepeats leaves one item for each key in the lists of a Pod or a container that may repeat one.
func mergeRepeats(name string, fields map[string]any) (err error) {
	merge := func(list string, key func(item) any, join func(earlier, later item) (stays bool)) {
		if items, isList := fields[list].([]any); isList {
			fields[list] = withoutRepeats(items, key, join)
		}
	}
	byName := func(i item) any { return i["name"] }
	switch name {
	case "spec":
		merge("imagePullSecrets", byName, func(_, _ item) bool { return true })
		merge("hostAliases", func(i item) any { return i["ip"] }, func(earlier, later item) bool {
			first, _ := earlier["hostnames"].([]any)
			second, _ := later["hostnames"].([]any)
			earlier["hostnames"] = append(first, second...)
			return true
		})
	case "containers", "initContainers":
		// The last value counts. It takes the first's place, for the variables between that refer to it, unless it may refer to those.
		merge("env", byName, func(earlier, later item) bool {
			clear(earlier)
			maps.Copy(earlier, later)
			value, _ := later["value"].(string)
			return !strings.Contains(value, "$(")
		})
		merge("ports", func(i item) any { return fmt.Sprintf("%v/%v", i["containerPort"], cmp.Or(i["protocol"], "TCP")) }, func(earlier, later item) bool {
			for _, field := range slices.Sorted(maps.Keys(later)) {
				if old, set := earlier[field]; set && !reflect.DeepEqual(old, later[field]) {
					err = fmt.Errorf("container %v has port %v twice, each with its own %s, and a server-side apply can hold only one; give them different numbers",
						fields["name"], later["containerPort"], field)
				}
			}
			maps.Copy(earlier, later)
			return true
		})
	}
	return err
}

type item = map[string]any

// withoutRepeats has join fold each item into the earlier one with its key, which stays or takes the later one's place.
func withoutRepeats(items []any, key func(item) any, join func(earlier, later item) (stays bool)) []any {
	var kept []any
	for _, next := range items {
		later, isMap := next.(item)
		at := slices.IndexFunc(kept, func(candidate any) bool {
			earlier, isMapToo := candidate.(item)
			return isMap && isMapToo && reflect.DeepEqual(key(earlier), key(later))
		})
		if at < 0 {
			kept = append(kept, next)
		} else if earlier := kept[at].(item); !join(earlier, later) {
			kept = append(slices.Delete(kept, at, at+1), earlier)
		}
	}
	return kept
}
