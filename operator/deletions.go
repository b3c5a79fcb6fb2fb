package operator

import (
	"context"
	"fmt"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// keepDistantAnnotation on a parent has its deletion release its distant children, and not delete them.
const keepDistantAnnotation = domain + "keep-distant-children"

// deletions holds what the watch has told of the objects that are being deleted.
//
// A delete that is to orphan the children says so only by a finalizer, which the garbage collector removes at once.
// A pass can miss that version of the object, and the watch does not.
type deletions struct {
	mu       sync.Mutex
	byObject map[client.ObjectKey]deletion
}

type deletion struct {
	uid           types.UID
	orphans, gone bool
}

// noting returns a predicate that tells d of every event, and passes on the updates for which needsPass is true.
func (d *deletions) noting(needsPass func(event.UpdateEvent) bool) predicate.Predicate {
	return predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool { d.note(e.Object, false); return true },
		UpdateFunc: func(e event.UpdateEvent) bool { return d.note(e.ObjectNew, false) || needsPass(e) },
		DeleteFunc: func(e event.DeleteEvent) bool { d.note(e.Object, true); return true },
	}
}

// note reports whether this is the first that was heard of the object's deletion.
func (d *deletions) note(object client.Object, gone bool) (first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := client.ObjectKeyFromObject(object)
	if object.GetDeletionTimestamp() == nil && !gone {
		delete(d.byObject, key) // It was a namesake's, if there was one.
		return false
	}
	if d.byObject == nil {
		d.byObject = map[client.ObjectKey]deletion{}
	}
	earlier := d.byObject[key]
	first = earlier.uid != object.GetUID()
	orphans := !first && earlier.orphans || slices.Contains(object.GetFinalizers(), metav1.FinalizerOrphanDependents) ||
		gone && annotated(object, keepDistantAnnotation)
	d.byObject[key] = deletion{object.GetUID(), orphans, gone}
	return first
}

func (d *deletions) of(key client.ObjectKey) deletion {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byObject[key]
}

// forget drops the record of an object, once the watch too has seen it go.
func (d *deletions) forget(key client.ObjectKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byObject[key].gone {
		delete(d.byObject, key)
	}
}

// settleOrphaning saves on a parent that is being deleted whether its distant children are to stay, so that this
// outlasts a slow Finalize and a restart. If the watch has yet to tell, known is false, and a pass starts when it has.
func (p *pass) settleOrphaning(ctx context.Context) (known bool, err error) {
	if !p.mayHaveDistantChildren() || annotated(p.parent, keepDistantAnnotation) {
		return true, nil
	}
	heard := p.deletions.of(p.key)
	if known = heard.uid == p.parent.GetUID(); !known || !heard.orphans {
		return known, nil
	}
	// It names no version, since it would race with the garbage collector.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:"true"}}}`, heard.uid, keepDistantAnnotation)
	ref := reference{p.kind, p.key}
	if err := p.patch(ctx, ref, p.parent, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return true, fmt.Errorf("save the annotation %s: %w", keepDistantAnnotation, err)
	}
	p.parent = p.seen[ref]
	return true, nil
}

func (p *pass) mayHaveDistantChildren() bool {
	return p.hasDynamic || p.kind.Namespaced && slices.ContainsFunc(p.ownedKinds(), func(k *kind) bool { return k.AnyNamespace || !k.Namespaced })
}

// keepsDistantChildren reports whether the deletion of the parent, which may be gone, is to leave them.
func (p *pass) keepsDistantChildren() bool {
	if p.parent == nil {
		return p.deletions.of(p.key).orphans
	}
	return annotated(p.parent, keepDistantAnnotation)
}
