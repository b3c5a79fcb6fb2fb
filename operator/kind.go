package operator

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/operon-dev/operon/internal/declared"
)

var errNotServed = errors.New("install its CustomResourceDefinition")

// A kind ties a Go struct type to what the cluster serves, for one controller. The controller's own kind has no Role.
type kind struct {
	declared.Use
	goType    reflect.Type
	hasStatus bool
	cache     cache.Cache
	// unusable says why an optional kind cannot be used at present.
	// Until it is first nil, the cache, resource and scope are not yet set.
	unusable atomic.Pointer[error]

	// A dynamic kind has a watch in the place of a cache, in one namespace or with none in all.
	watch     atomic.Pointer[watch]
	namespace string
	starting  sync.Mutex
}

func newDynamicKind(served declared.Kind) *kind {
	use := declared.Use{Kind: served, Role: declared.Dynamic, Tag: declared.Tag{AnyNamespace: true}}
	return &kind{Use: use, goType: reflect.TypeFor[unstructured.Unstructured](), hasStatus: true}
}

func (k *kind) isDynamic() bool { return k.Role == declared.Dynamic }

// cached returns the kind's cache. A dynamic kind has one once it has been watched.
func (k *kind) cached() client.Reader {
	if k.isDynamic() {
		return k.watch.Load().cache
	}
	return k.cache
}

func newKind(scheme *runtime.Scheme, goType reflect.Type) (*kind, error) {
	example, isObject := reflect.TypeAssert[client.Object](reflect.New(goType))
	if !isObject {
		return nil, fmt.Errorf("%s is not the struct type of a Kubernetes object", goType)
	}
	gvk, err := apiutil.GVKForObject(example, scheme)
	if err != nil {
		return nil, fmt.Errorf("add %s to the operator's scheme: %w", goType, err)
	}
	k := &kind{goType: goType, hasStatus: slices.ContainsFunc(reflect.VisibleFields(goType), isStatus)}
	k.GroupVersionKind = gvk
	return k, nil
}

func isStatus(field reflect.StructField) bool {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name == "status"
}

// locate asks the cluster for the kind's resource and scope.
func (k *kind) locate(mapper meta.RESTMapper) error {
	mapping, err := mapper.RESTMapping(k.GroupKind(), k.Version)
	if meta.IsNoMatchError(err) {
		return k.notServed()
	} else if err != nil {
		return fmt.Errorf("look up kind %s: %w", k.name(), err)
	}
	k.Resource, k.Namespaced = mapping.Resource.Resource, mapping.Scope.Name() == meta.RESTScopeNameNamespace
	return nil
}

func (k *kind) notServed() error {
	return fmt.Errorf("the cluster does not serve %s in %s; %w", k.name(), k.GroupVersion(), errNotServed)
}

// usable returns a Wait for an optional kind that cannot be used at present.
func (k *kind) usable() error {
	if cause := k.unusable.Load(); cause != nil {
		return Wait(reasonKindUnavailable, "%w", *cause)
	}
	return nil
}

func (k *kind) name() string { return k.GroupVersionKind.Kind }

func (k *kind) newObject() client.Object {
	object := reflect.New(k.goType).Interface().(client.Object)
	if k.isDynamic() {
		object.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	}
	return object
}

func (k *kind) newList(scheme *runtime.Scheme) (client.ObjectList, error) {
	listKind := k.GroupVersion().WithKind(k.name() + "List")
	if k.isDynamic() {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(listKind)
		return list, nil
	}
	list, err := scheme.New(listKind)
	if err != nil {
		return nil, err
	}
	return list.(client.ObjectList), nil
}

// withoutManagedFields returns a shallow copy that lacks what is often the larger half of an object.
func (k *kind) withoutManagedFields(object client.Object) client.Object {
	lean := k.newObject()
	reflect.ValueOf(lean).Elem().Set(reflect.ValueOf(object).Elem())
	lean.SetManagedFields(nil)
	return lean
}

// copyAsUnstructured returns a copy that shares nothing with the object, and lacks managedFields.
func (k *kind) copyAsUnstructured(object client.Object) (*unstructured.Unstructured, error) {
	copied, err := k.toUnstructured(object)
	if err != nil || !k.isDynamic() {
		return copied, err
	}
	copied = copied.DeepCopy()
	copied.SetManagedFields(nil)
	return copied, nil
}

// toUnstructured is for reading only. It spares itself the conversion of managedFields.
func (k *kind) toUnstructured(object client.Object) (*unstructured.Unstructured, error) {
	if converted, already := object.(*unstructured.Unstructured); already {
		return converted, nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(k.withoutManagedFields(object))
	if err != nil {
		return nil, err
	}
	converted := &unstructured.Unstructured{Object: fields}
	converted.SetGroupVersionKind(k.GroupVersionKind)
	return converted, nil
}

// A reference names one object of a declared kind. With no name it stands for the kind's availability.
type reference struct {
	kind *kind
	client.ObjectKey
}

func (k *kind) referenceOf(object client.Object) reference {
	return reference{k, client.ObjectKeyFromObject(object)}
}

// An identity names an object whatever the version and the cache that it is seen through.
type identity struct {
	schema.GroupKind
	client.ObjectKey
}

func (r reference) identity() identity { return identity{r.kind.GroupKind(), r.ObjectKey} }

// blank returns an object that has only the reference's name.
func (r reference) blank() client.Object {
	object := r.kind.newObject()
	object.SetNamespace(r.Namespace)
	object.SetName(r.Name)
	return object
}

// String returns the words for the object in a message on its parent, such as "Secret app".
func (r reference) String() string {
	if r.kind.AnyNamespace && r.Namespace != "" {
		return r.kind.name() + " " + r.ObjectKey.String()
	}
	return r.kind.name() + " " + r.Name
}
