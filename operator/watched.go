package operator

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/declared"
)

// Watched is a field that declares that a controller's objects refer to others' objects of the kind whose struct
// type is T. Only the names and versions of that kind are kept in memory, however large its objects are.
//
// A namespaced object is looked for in the parent's own namespace, so a reference reaches no other tenant's data.
// The field takes the same tags as [Owned].
type Watched[T any] struct {
	_         [0]func() // not comparable, so that it may gain any field
	namespace string
}

func (Watched[T]) declares() (declared.Role, reflect.Type) {
	return declared.Watched, reflect.TypeFor[T]()
}

// In returns the field as it is for objects in another namespace. If the parent's author chooses that namespace,
// check that they may: the operator reads there with its own rights.
func (Watched[T]) In(namespace string) Watched[T] { return Watched[T]{namespace: namespace} }

// Available is [Owned.Available] for a watched kind.
func (w Watched[T]) Available(ctx context.Context) bool {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	_, err := p.kindOf(w)
	return err == nil
}

// Get reads an object from the API server and subscribes to it: when it appears, changes or goes, a pass starts.
// The subscription ends with the first pass that does not read it.
//
// If the object is absent, the error is a [Wait] that also satisfies apimachinery's errors.IsNotFound.
func (w Watched[T]) Get(ctx context.Context, name string) (*T, error) {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	ref, err := p.resolve(w, w.namespace, name)
	if err != nil {
		return nil, err
	}
	p.subscribe(ref) // First, or a change just after the read would be missed.
	object := ref.kind.newObject()
	if err := p.live.Get(ctx, ref.ObjectKey, object); apierrors.IsNotFound(err) {
		return nil, Wait(reasonNotFound, "waiting for %s: %w", ref, err)
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	return any(object).(*T), nil
}

func (p *pass) subscribe(ref reference) {
	p.subscribed.Insert(ref)
	p.subscriptions.add(p.key, ref)
}

// subscriptions maps each watched object to the parents that have read it.
type subscriptions struct {
	mu      sync.RWMutex
	readers map[reference]sets.Set[client.ObjectKey]
}

func (s *subscriptions) add(reader client.ObjectKey, ref reference) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readers == nil {
		s.readers = map[reference]sets.Set[client.ObjectKey]{}
	}
	if s.readers[ref] == nil {
		s.readers[ref] = sets.New[client.ObjectKey]()
	}
	s.readers[ref].Insert(reader)
}

func (s *subscriptions) remove(reader client.ObjectKey, refs sets.Set[reference]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ref := range refs {
		if s.readers[ref].Delete(reader).Len() == 0 {
			delete(s.readers, ref)
		}
	}
}

func (s *subscriptions) readersOf(ref reference) []reconcile.Request {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var requests []reconcile.Request
	for reader := range s.readers[ref] {
		requests = append(requests, reconcile.Request{NamespacedName: reader})
	}
	return requests
}
