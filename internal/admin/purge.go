package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/phrase"
)

const (
	objectsNamed = 5
	objectsPage  = 500

	finalizerAdvice = "A finalizer is never removed by force. Have its operator finish, or remove it yourself and give up the clean-up; then run this again"
)

// A Purge is the deletion of the objects of one kind that one install serves.
type Purge struct {
	CRD  string `json:"crd"`
	Kind string `json:"kind"`
	// Count is how many there were when it was planned, and Objects names the first few.
	Count   int   `json:"count"`
	Objects []Ref `json:"objects,omitempty"`

	pkg        string
	kind       schema.GroupVersionKind
	namespaced bool
	// watched is where the install acts, and spared where the others of the kind do.
	watched olm.Group
	spared  []olm.Group
	// attended is set while there is an operator to complete finalizers.
	attended bool
}

// String says which objects it deletes.
func (p Purge) String() string {
	var names []string
	for _, object := range p.Objects {
		names = append(names, strings.TrimPrefix(object.String(), p.Kind+" "))
	}
	return fmt.Sprintf("%s of kind %s: %s", phrase.Count(p.Count, "object"), p.Kind, andMore(names, p.Count, ", "))
}

// andMore joins the first few of a number of things.
func andMore(few []string, total int, separator string) string {
	if total > len(few) {
		return fmt.Sprintf("%s%sand %d more", strings.Join(few, separator), separator, total-len(few))
	}
	return strings.Join(few, separator)
}

// covers reports whether the objects of a namespace are deleted. Those in none are served by every install.
func (p Purge) covers(namespace string) bool {
	actsThere := func(g olm.Group) bool {
		return namespace == "" || g.Global() || slices.Contains(g.Namespaces(), namespace)
	}
	return actsThere(p.watched) && !slices.ContainsFunc(p.spared, actsThere)
}

func (a *Admin) eachCovered(ctx context.Context, p Purge, visit func(*metav1.PartialObjectMetadata)) error {
	namespaces := []string{metav1.NamespaceAll}
	if p.namespaced && !p.watched.Global() {
		namespaces = p.watched.Namespaces()
	}
	for _, namespace := range namespaces {
		err := a.eachObject(ctx, p.kind, namespace, func(object *metav1.PartialObjectMetadata) {
			if p.covers(object.Namespace) {
				visit(object)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachObject visits the metadata of a kind's objects. A kind that is no longer served has none.
func (a *Admin) eachObject(ctx context.Context, kind schema.GroupVersionKind, namespace string, visit func(*metav1.PartialObjectMetadata)) error {
	for next := ""; ; {
		var page metav1.PartialObjectMetadataList
		page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := a.client.List(ctx, &page, client.InNamespace(namespace), client.Limit(objectsPage), client.Continue(next)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("cannot list the objects of kind %s: %w", kind.Kind, err)
		}
		for _, object := range page.Items {
			object.SetGroupVersionKind(kind)
			object.Annotations, object.ManagedFields = nil, nil // they may be as large as the object
			visit(&object)
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}

// takeStock counts a purge's objects, and has the server judge the deletion of one in each namespace.
func (a *Admin) takeStock(ctx context.Context, p *Purge) error {
	var samples []Change
	err := a.eachCovered(ctx, *p, func(object *metav1.PartialObjectMetadata) {
		if p.Count++; p.Count <= objectsNamed {
			p.Objects = append(p.Objects, refOf(object))
		}
		if len(samples) == 0 || samples[len(samples)-1].Object.Namespace != object.Namespace {
			samples = append(samples, changeOf(remove, object))
		}
	})
	if err != nil {
		return err
	}
	return a.rehearse(ctx, samples)
}

// A purging is the course of some purges.
type purging struct {
	purges []Purge
	// deleted tells an object that its operator has made again from the one that was there.
	deleted map[Ref]types.UID
}

// purge deletes objects and waits until they are gone. Those of an operator go before those of its dependencies.
func (a *Admin) purge(ctx context.Context, purges []Purge, progress Progress) error {
	course := purging{deleted: map[Ref]types.UID{}}
	for len(purges) > 0 {
		ofOne := 1
		for ofOne < len(purges) && purges[ofOne].pkg == purges[0].pkg {
			ofOne++
		}
		course.purges, purges = purges[:ofOne], purges[ofOne:]
		if err := await(ctx, progress, func() (look, error) { return a.advance(ctx, course) }); err != nil {
			return err
		}
	}
	return nil
}

// advance deletes the objects whose turn it is, and says what is left.
func (a *Admin) advance(ctx context.Context, course purging) (look, error) {
	var left []*metav1.PartialObjectMetadata
	for _, p := range course.purges {
		err := a.eachCovered(ctx, p, func(object *metav1.PartialObjectMetadata) {
			// To chase one that the operator keeps making again would never end. It goes once the operator has.
			if uid, was := course.deleted[refOf(object)]; !was || uid == object.UID || !p.attended {
				left = append(left, object)
			}
		})
		if err != nil {
			return look{}, err
		}
	}
	due := dueOf(left)
	for _, object := range due {
		if err := changeOf(remove, object).write(ctx, a.client); err != nil {
			return look{}, err
		}
		course.deleted[refOf(object)] = object.UID
	}
	if len(due) > 0 {
		return look{state: "deleted " + phrase.Count(len(due), "object")}, nil
	}
	return lookAtLeft(left, course.purges[0].attended), nil
}

// dueOf returns the objects to delete now. One whose owner is still there waits: the owner may need it to clean up.
func dueOf(left []*metav1.PartialObjectMetadata) []*metav1.PartialObjectMetadata {
	present := map[types.UID]bool{}
	for _, object := range left {
		present[object.UID] = true
	}
	untouched := slices.DeleteFunc(slices.Clone(left), func(object *metav1.PartialObjectMetadata) bool { return object.DeletionTimestamp != nil })
	due := slices.DeleteFunc(slices.Clone(untouched), func(object *metav1.PartialObjectMetadata) bool {
		return slices.ContainsFunc(object.OwnerReferences, func(owner metav1.OwnerReference) bool { return present[owner.UID] })
	})
	if len(due) == 0 && len(untouched) == len(left) {
		return untouched // they own each other
	}
	return due
}

// lookAtLeft names the objects that finalizers hold. With no operator to complete those, waiting is of little use.
func lookAtLeft(left []*metav1.PartialObjectMetadata, attended bool) look {
	var held []string
	for _, object := range left {
		if object.DeletionTimestamp != nil && len(held) < objectsNamed {
			held = append(held, fmt.Sprintf("%s (finalizer %s)", refOf(object), strings.Join(object.Finalizers, ", ")))
		}
	}
	seen := look{done: len(left) == 0, state: "waiting for " + andMore(held, len(left), ", ")}
	if !attended {
		seen.state, seen.patience = seen.state+", and the operator is not installed", patience
	}
	return seen
}
