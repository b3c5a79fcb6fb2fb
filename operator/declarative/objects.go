package declarative

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/lru"
)

func kindOf(object *unstructured.Unstructured) string {
	return object.GroupVersionKind().GroupKind().String()
}

func describe(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + object.GetName()
}

// holds reports whether one of the objects has the kind, namespace and name of another.
func holds(objects []*unstructured.Unstructured, sought *unstructured.Unstructured) bool {
	return slices.ContainsFunc(objects, func(object *unstructured.Unstructured) bool {
		return object.GetName() == sought.GetName() && object.GetNamespace() == sought.GetNamespace() && kindOf(object) == kindOf(sought)
	})
}

// holdsData is true of the kinds that are deleted only on request.
func holdsData(object *unstructured.Unstructured) bool {
	return slices.Contains([]string{"PersistentVolumeClaim", "PersistentVolume", "Namespace"}, kindOf(object))
}

// named returns an object that has nothing but its kind and name.
func named(apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func copies(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	copied := make([]*unstructured.Unstructured, len(objects))
	for i, object := range objects {
		copied[i] = object.DeepCopy()
	}
	return copied
}

func annotate(object *unstructured.Unstructured, key, value string) {
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{key: value}))
}

// remember returns what a cache has under a key, or else computes it and keeps it there.
func remember[T any](cache *lru.Cache, key lru.Key, compute func() (T, error)) (T, error) {
	if value, found := cache.Get(key); found {
		return value.(T), nil
	}
	value, err := compute()
	if err == nil {
		cache.Add(key, value)
	}
	return value, err
}
