package operator

import (
	"cmp"
	"context"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
)

// Owned is a field that declares that a controller's objects have children of the kind whose struct type is T.
// A change to a child starts a pass of its parent, unless it is the Apply of a pass that left the parent Ready
// and called neither Get nor List for that kind. Children are deleted with their parent.
// An object that belongs to someone else is never changed: meeting one returns a [Stall] that names its owner.
//
// Children are in their parent's namespace, unless their kind is cluster-scoped. The field's tag can say more:
//
//	`operator:"anyNamespace"`  they may be in any namespace, which needs permissions in all
//	`operator:"optional"`      the cluster need not serve the kind: see [Owned.Available]
type Owned[T any] struct {
	_         [0]func() // not comparable, so that it may gain any field
	namespace string
}

func (Owned[T]) declares() (declared.Role, reflect.Type) { return declared.Owned, reflect.TypeFor[T]() }

// In returns the field as it is for children in another namespace. If the parent's author chooses that namespace,
// check that they may: the operator acts there with its own rights.
func (Owned[T]) In(namespace string) Owned[T] { return Owned[T]{namespace: namespace} }

// Available reports whether the cluster serves an optional kind. A pass starts when that changes.
// While it does not, the other methods return a [Wait].
func (o Owned[T]) Available(ctx context.Context) bool {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	_, err := p.kindOf(o)
	return err == nil
}

// Apply makes a child match config by server-side apply, and returns the child as it then is.
// It sends nothing if the child matches already. Fields that config leaves out are left to others,
// and removed if an earlier config set them.
//
// The config is one of client-go's apply configurations, or for other kinds what controller-runtime's
// client.ApplyConfigurationFromUnstructured returns. If it has a resource version, the child is changed only
// at that version, and otherwise the pass starts over.
//
// When Reconcile returns nil, children that it neither applied nor kept are deleted.
// The exceptions hold data: claims, volumes, Namespaces and CRDs. [Owned.Delete] removes those, and so does the
// deletion of their parent, unless they are outside its namespace.
func (o Owned[T]) Apply(ctx context.Context, config runtime.ApplyConfiguration) (*T, error) {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	k, err := p.kindOf(o)
	if err != nil {
		return nil, err
	}
	desired, err := decodeConfig(k, config)
	if err != nil {
		return nil, err
	}
	ref, err := p.resolve(o, cmp.Or(desired.GetNamespace(), o.namespace), desired.GetName())
	if err != nil {
		return nil, err
	}
	child, err := p.apply(ctx, ref, desired)
	if err != nil {
		return nil, err
	}
	return copyAs[T](child), nil
}

// Get returns a child. If there is none, the error satisfies apimachinery's errors.IsNotFound,
// and that answer comes from the API server and not from a cache.
func (o Owned[T]) Get(ctx context.Context, name string) (*T, error) {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	ref, err := p.resolve(o, o.namespace, name)
	if err != nil {
		return nil, err
	}
	p.consulted.Insert(ref.kind)
	child, err := p.child(ctx, ref)
	if err != nil {
		return nil, err
	}
	if child == nil {
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: ref.kind.Group, Resource: ref.kind.Resource}, name)
	}
	return copyAs[T](child), nil
}

// List returns the parent's children of this kind, in all namespaces, sorted by namespace and name.
// Those that are being deleted are among them.
func (o Owned[T]) List(ctx context.Context) ([]*T, error) {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	k, err := p.kindOf(o)
	if err != nil {
		return nil, err
	}
	p.consulted.Insert(k)
	var children []*T
	err = p.eachChild(ctx, func(ref reference) bool { return ref.kind == k }, func(_ reference, child client.Object) error {
		children = append(children, copyAs[T](child))
		return nil
	})
	return children, err
}

// Keep spares a child from this pass's pruning without changing it. If it exists, its health counts toward
// the parent's as that of an applied child does.
func (o Owned[T]) Keep(ctx context.Context, name string) {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	// A name that cannot be resolved is that of no child.
	if ref, err := p.resolve(o, o.namespace, name); err == nil {
		p.wanted = append(p.wanted, ref)
	}
}

// Delete removes a child now. It is not an error if there is none. For one with [IgnoreAnnotation] it returns a [Stall].
func (o Owned[T]) Delete(ctx context.Context, name string) error {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	ref, err := p.resolve(o, o.namespace, name)
	if err != nil {
		return err
	}
	return p.deleteOnRequest(ctx, ref)
}

func copyAs[T any](object client.Object) *T { return any(object.DeepCopyObject()).(*T) }
