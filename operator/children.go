package operator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// holdsData lists the kinds that are deleted only on request.
var holdsData = sets.New(
	schema.GroupKind{Kind: "PersistentVolumeClaim"},
	schema.GroupKind{Kind: "PersistentVolume"},
	schema.GroupKind{Kind: "Namespace"},
	schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"},
)

// knownObject returns what has a child's name, as far as this process knows. It is nil if it knows of none.
func (p *pass) knownObject(ctx context.Context, ref reference) (client.Object, error) {
	if object, seen := p.seen[ref]; seen {
		return object, nil
	}
	object, err := p.read(ctx, ref)
	if object != nil {
		p.seen[ref] = object
	}
	return object, err
}

// anyObject returns whatever has a child's name, or nil if the API server confirms that nothing has.
func (p *pass) anyObject(ctx context.Context, ref reference) (client.Object, error) {
	object, err := p.knownObject(ctx, ref)
	if _, seen := p.seen[ref]; !seen && err == nil {
		return p.liveObject(ctx, ref)
	}
	return object, err
}

// child returns a child, or nil if the API server confirms that nothing has its name.
func (p *pass) child(ctx context.Context, ref reference) (client.Object, error) {
	object, err := p.anyObject(ctx, ref)
	if object == nil {
		return nil, err
	}
	return object, p.checkOwner(ref, object)
}

func (p *pass) liveObject(ctx context.Context, ref reference) (client.Object, error) {
	object, err := p.getLive(ctx, ref)
	if err != nil {
		return nil, err
	}
	p.seen[ref] = object
	if object != nil {
		p.memory.wrote(ref, object)
	}
	return object, nil
}

// eachChild visits, by kind and then by name, the children that match.
func (p *pass) eachChild(ctx context.Context, match func(reference) bool, visit func(reference, client.Object) error) error {
	visited := sets.New[identity]() // A kind may be watched in two versions.
	for _, k := range append(p.ownedKinds(), p.dynamic.watched()...) {
		candidates, err := p.possibleChildren(ctx, k)
		if err != nil {
			return err
		}
		for _, ref := range candidates {
			if !match(ref) || visited.Has(ref.identity()) {
				continue
			}
			object, err := p.knownObject(ctx, ref)
			switch {
			case err != nil:
				return err
			case object == nil:
			case !p.owns(ref, object):
				delete(p.memory.floors, ref) // The cache will never have it.
			default:
				visited.Insert(ref.identity())
				if err := visit(ref, object); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// possibleChildren names the children of one kind that the cache has, and those that it may not have yet.
func (p *pass) possibleChildren(ctx context.Context, k *kind) ([]reference, error) {
	list, err := k.newList(p.client.Scheme())
	if err != nil {
		return nil, err
	}
	if err := k.cached().List(ctx, list, client.MatchingFields{ownerIndex: p.key.String()}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list children of kind %s: %w", k.name(), err)
	}
	found := sets.New[reference]()
	for ref := range p.memory.floors {
		if ref.kind == k {
			found.Insert(ref)
		}
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		found.Insert(k.referenceOf(item.(client.Object)))
		return nil
	})
	return slices.SortedFunc(maps.Keys(found), func(a, b reference) int {
		return strings.Compare(a.ObjectKey.String(), b.ObjectKey.String())
	}), err
}

// prune deletes the children that this pass neither applied nor kept.
func (p *pass) prune(ctx context.Context) error {
	if p.hasDynamic {
		if err := p.watchNotedKinds(ctx); err != nil {
			return err
		}
	}
	wanted := make(sets.Set[identity], len(p.wanted))
	for _, ref := range slices.Concat(p.wanted, p.spared) {
		wanted.Insert(ref.identity())
	}
	unwanted := func(ref reference) bool { return !wanted.Has(ref.identity()) && !holdsData.Has(ref.kind.GroupKind()) }
	err := p.eachChild(ctx, unwanted, func(ref reference, child client.Object) error {
		if isIgnored(child) || isKept(child) {
			return nil
		}
		return p.delete(ctx, ref, child)
	})
	if err != nil || !p.hasDynamic {
		return err
	}
	return p.settleNote(ctx)
}

// deleteOnRequest deletes a child that the author has named, if there is one.
func (p *pass) deleteOnRequest(ctx context.Context, ref reference) error {
	child, err := p.child(ctx, ref)
	if err != nil || child == nil {
		return err
	}
	if isIgnored(child) {
		return Stall(reasonChildIgnored, "%s is to be deleted, but has the annotation %s; remove that, or delete it yourself", ref, IgnoreAnnotation)
	}
	return p.delete(ctx, ref, child)
}

func (p *pass) delete(ctx context.Context, ref reference, child client.Object) error {
	if child.GetDeletionTimestamp() != nil {
		return nil
	}
	p.memory.outdated(ref, child)
	delete(p.seen, ref)
	// The version guards against a namesake, and against a child that was just given to another owner.
	unchanged := client.Preconditions{UID: new(child.GetUID()), ResourceVersion: new(child.GetResourceVersion())}
	// Some kinds, such as Job, would by default leave their own children behind.
	err := p.client.Delete(ctx, ref.blank(), unchanged, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if apierrors.IsConflict(err) {
		err = errStale
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s: %w", ref, p.explain(ctx, ref, err, "delete"))
	}
	return nil
}

// patch changes an object by a patch that holds its version, and notes the result as seen.
func (p *pass) patch(ctx context.Context, ref reference, object client.Object, patch client.Patch) error {
	// Whether the patch works, conflicts or times out, the version in hand is no longer to be trusted.
	p.memory.outdated(ref, object)
	patched := ref.blank()
	err := p.client.Patch(ctx, patched, patch, client.FieldOwner(p.fieldManager))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errStale
	} else if err != nil {
		return p.explain(ctx, ref, err, "patch")
	}
	p.seen[ref] = patched
	return nil
}
