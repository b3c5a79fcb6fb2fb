package operator

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/operator/internal/ssa"
)

// Dynamic is a field that declares that a controller's objects have children whose kinds are known only at run time,
// such as those of a chart. They are applied, pruned, judged and deleted as those of an [Owned] field are,
// and a controller may have both. Its objects get a finalizer.
//
// The methods never alter the objects that they are given. One with no namespace is in the parent's, and the namespace
// of a cluster-scoped one is disregarded. Any kind and namespace is within reach, so if the parent's author chooses
// those, check that they may: the operator acts with its own rights.
//
// A kind needs the permissions get, list, watch, create, patch and delete, which are not derived from the field.
// While one is lacking, the methods return a [Stall] with the reason PermissionMissing, and while the cluster does not
// serve the kind, a [Wait] with the reason KindUnavailable. Both are looked at again within seconds.
type Dynamic struct {
	_ [0]func() // not comparable, so that it may gain any field
}

func (Dynamic) declares() (declared.Role, reflect.Type) { return declared.Dynamic, nil }

// Prepare readies the kinds of objects that are about to be applied. Calling it is optional. It names all the missing
// permissions at once, before any child is written, and notes the kinds on the parent with one write.
// A kind that is not served is passed over, since its CRD may be among the objects.
func (Dynamic) Prepare(ctx context.Context, objects ...*unstructured.Unstructured) error {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	var refs []reference
	var missing []permission
	refused := map[place]bool{}
	for _, object := range objects {
		at := place{object.GroupVersionKind(), object.GetNamespace()}
		if refused[at] {
			continue
		}
		ref, err := p.watchedReference(ctx, object)
		refused[at] = err != nil
		if lack, forbidden := errors.AsType[missingPermissions](err); forbidden {
			missing = append(missing, lack...)
		} else if err == nil {
			refs = append(refs, ref)
		} else if !errors.Is(err, errNotServed) {
			return err
		}
	}
	if len(missing) > 0 {
		return p.stallForPermissions(missingPermissions(missing))
	}
	return p.noteKinds(ctx, refs...)
}

// Apply is [Owned.Apply] for a manifest. It returns the child as it then is, for [Dynamic.Health].
//
// What a template leaves behind counts as not set: nulls, an empty caBundle, and in Kubernetes' own kinds empty lists.
// If a field that cannot be changed is to change, the error is a [Stall] with the reason ImmutableField, unless
// the object has [RecreateAnnotation].
func (Dynamic) Apply(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return writeDynamic(ctx, object, (*pass).apply)
}

// Try returns the error that [Dynamic.Apply] would, as far as a dry run can tell, and changes nothing.
// It returns nil for an object whose kind or namespace does not exist yet.
func (Dynamic) Try(ctx context.Context, object *unstructured.Unstructured) error {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	ref, desired, err := p.readManifest(ctx, object)
	if err == nil {
		err = p.try(ctx, ref, desired)
	}
	if errors.Is(err, errNotServed) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Adopt is [Dynamic.Apply] that also takes over an object which exists and is nobody's child. It is changed in place,
// so a workload whose template stays the same does not restart. The fields of the named managers, such as "helm",
// become this controller's, so that those which the manifest leaves out are removed.
//
// Call it only with the consent of someone who may change that object.
func (Dynamic) Adopt(ctx context.Context, object *unstructured.Unstructured, managers ...string) (*unstructured.Unstructured, error) {
	return writeDynamic(ctx, object, func(p *pass, ctx context.Context, ref reference, desired *unstructured.Unstructured) (client.Object, error) {
		return p.adopt(ctx, ref, desired, managers)
	})
}

// Share applies an object that several parents need, such as a CRD. It belongs to none of them, and is never deleted.
// Its drift is repaired and its health counts. One that is a child, or that another controller shares, is left as it is.
//
// If the object exists and was last written from another manifest, it is changed only if replaces returns true for it.
// Let that hold one way only, as for a higher version, or two parents would undo each other's work for ever.
// replaces must not use the context of the pass.
func (Dynamic) Share(ctx context.Context, object *unstructured.Unstructured, replaces func(live *unstructured.Unstructured) bool) (*unstructured.Unstructured, error) {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	ref, desired, err := p.readManifest(ctx, object)
	if err != nil {
		return nil, err
	}
	live, err := p.share(ctx, ref, desired, replaces)
	if err != nil {
		return nil, err
	}
	return ref.kind.copyAsUnstructured(live)
}

// Get is [Owned.Get] for the child that has the object's kind, namespace and name.
// A kind that the cluster does not serve has no objects.
func (Dynamic) Get(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	ref, err := p.watchedReference(ctx, object)
	if err != nil {
		return found(object, ref, nil, err)
	}
	p.consulted.Insert(ref.kind)
	child, err := p.child(ctx, ref)
	return found(object, ref, child, err)
}

// Read is [Dynamic.Get] for anyone's object. It asks the API server, and needs only the permission to get.
// A change to the object starts no pass.
func (Dynamic) Read(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	ref, err := p.referenceTo(object)
	if err != nil {
		return found(object, ref, nil, err)
	}
	live, err := p.getLive(ctx, ref)
	return found(object, ref, live, err)
}

// Keep spares from this pass's pruning the children that have the objects' kinds, namespaces and names.
// Unlike with [Owned.Keep], their health does not count, so that work which is over may stay for its logs.
func (Dynamic) Keep(ctx context.Context, objects ...*unstructured.Unstructured) error {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	for _, object := range objects {
		if ref, err := p.watchedReference(ctx, object); err == nil {
			p.spared = append(p.spared, ref)
		} else if !errors.Is(err, errNotServed) {
			return err
		}
	}
	return nil
}

// Delete is [Owned.Delete] for the child that has the object's kind, namespace and name.
func (Dynamic) Delete(ctx context.Context, object *unstructured.Unstructured) error {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	ref, err := p.watchedReference(ctx, object)
	if errors.Is(err, errNotServed) {
		return nil
	} else if err != nil {
		return err
	}
	return p.deleteOnRequest(ctx, ref)
}

// Health judges a child as the end of a pass would, for a controller that applies its children in stages.
// It returns nil, a [Wait] with the reason ChildNotReady, or a [Stall] with the reason ChildFailed.
func (Dynamic) Health(child *unstructured.Unstructured) error {
	return checkHealth(newDynamicKind(declared.Kind{GroupVersionKind: child.GroupVersionKind()}).referenceOf(child), child)
}

func lockDynamicPass(ctx context.Context) *pass {
	if p := passOf(ctx); !p.hasDynamic {
		panic(fmt.Sprintf("the controller of %s has no field of type operator.Dynamic", p.kind.name()))
	}
	return lockPass(ctx)
}

// writeDynamic makes a child of a manifest by means of write, once its kind is watched and noted.
func writeDynamic(ctx context.Context, object *unstructured.Unstructured,
	write func(*pass, context.Context, reference, *unstructured.Unstructured) (client.Object, error),
) (*unstructured.Unstructured, error) {
	p := lockDynamicPass(ctx)
	defer p.mu.Unlock()
	ref, desired, err := p.readManifest(ctx, object)
	if err == nil {
		err = p.noteKinds(ctx, ref)
	}
	if err != nil {
		return nil, err
	}
	child, err := write(p, ctx, ref, desired)
	if err != nil {
		return nil, err
	}
	return ref.kind.copyAsUnstructured(child)
}

// readManifest returns a manifest's reference, whose kind is watched, and the configuration to apply.
func (p *pass) readManifest(ctx context.Context, object *unstructured.Unstructured) (reference, *unstructured.Unstructured, error) {
	ref, err := p.watchedReference(ctx, object)
	if errors.Is(err, errNotServed) {
		p.requeueWithin(optionalPoll)
		return ref, nil, Wait(reasonKindUnavailable, "%w", err)
	} else if err != nil {
		return ref, nil, err
	}
	desired, err := ssa.FromManifest(object)
	if err != nil {
		return ref, nil, Stall(reasonInvalidChild, "%s cannot be applied: %w", ref, err)
	}
	unmark(desired)
	return ref, desired, nil
}

// found turns the result of looking for an object into that of Get.
func found(sought *unstructured.Unstructured, ref reference, object client.Object, err error) (*unstructured.Unstructured, error) {
	switch {
	case err != nil && !errors.Is(err, errNotServed):
		return nil, err
	case object == nil:
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: sought.GroupVersionKind().Group, Resource: sought.GetKind()}, sought.GetName())
	default:
		return ref.kind.copyAsUnstructured(object)
	}
}
