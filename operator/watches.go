package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/operon-dev/operon/internal/declared"
)

// fillPatience is how long a pass waits for a new watch's first list.
const fillPatience = 15 * time.Second

// A place is a kind in one namespace, or with none in the whole cluster.
type place struct {
	schema.GroupVersionKind
	namespace string
}

// dynamicKinds holds the kinds that a controller has come to use at run time.
// There is one for each place: for the cluster if all namespaces are served, and otherwise for each namespace in use.
type dynamicKinds struct {
	// ctx and passes are the running controller's. They are set before any pass.
	ctx    context.Context
	passes queue

	mu      sync.Mutex
	byPlace map[place]*kind
}

// Start implements controller-runtime's Source.
func (d *dynamicKinds) Start(ctx context.Context, passes queue) error {
	d.ctx, d.passes, d.byPlace = ctx, passes, map[place]*kind{}
	return nil
}

// at returns the same kind for the same place every time, since references are compared by it.
func (d *dynamicKinds) at(served declared.Kind, namespace string) *kind {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := place{served.GroupVersionKind, namespace}
	if d.byPlace[key] == nil {
		d.byPlace[key] = newDynamicKind(served)
		d.byPlace[key].namespace = namespace
	}
	return d.byPlace[key]
}

// watched returns the kinds whose caches are current and may hold a child, in an order that is the same each time.
func (d *dynamicKinds) watched() []*kind {
	d.mu.Lock()
	kinds := slices.Collect(maps.Values(d.byPlace))
	d.mu.Unlock()
	kinds = slices.DeleteFunc(kinds, func(k *kind) bool { return !k.watch.Load().current() })
	slices.SortFunc(kinds, func(a, b *kind) int {
		return cmp.Or(cmp.Compare(a.name(), b.name()), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version), cmp.Compare(a.namespace, b.namespace))
	})
	return kinds
}

// A watch keeps the cache of a dynamic kind. It ends if it cannot be filled, if it is forbidden, or if the kind goes.
type watch struct {
	cache  cache.Cache
	filled <-chan struct{}
	// ctx has the cause of the end.
	ctx context.Context
}

func (w *watch) running() bool { return w != nil && w.ctx.Err() == nil }

func (w *watch) current() bool {
	if !w.running() {
		return false
	}
	select {
	case <-w.filled:
		return true
	default:
		return false
	}
}

// referenceTo names the object that a manifest describes. Its kind may not be watched yet.
func (p *pass) referenceTo(object *unstructured.Unstructured) (reference, error) {
	gvk, name := object.GroupVersionKind(), object.GetName()
	switch {
	case gvk.Kind == "" || gvk.Version == "":
		return reference{}, Stall(reasonInvalidChild, "the object %q needs an apiVersion and a kind", name)
	case name == "":
		return reference{}, Stall(reasonInvalidName, "the name of a %s is empty", gvk.Kind)
	}
	k, namespace, err := p.kindAt(place{gvk, object.GetNamespace()})
	return reference{k, client.ObjectKey{Namespace: namespace, Name: name}}, err
}

// kindAt returns the kind for a place, and the namespace that its objects are really in.
// An Owned field's kind serves if its cache covers the place, so that the two never disagree about a child.
func (p *pass) kindAt(at place) (_ *kind, namespace string, _ error) {
	located := newDynamicKind(declared.Kind{GroupVersionKind: at.GroupVersionKind})
	if err := located.locate(p.mgr.GetRESTMapper()); err != nil {
		return nil, "", err
	}
	if located.Namespaced {
		if namespace = cmp.Or(at.namespace, p.key.Namespace); namespace == "" {
			return nil, "", Stall(reasonInvalidName, "a %s needs a namespace, since a %s has none", at.Kind, p.kind.name())
		}
	}
	for _, k := range p.ownedKinds() {
		if k.GroupVersionKind == at.GroupVersionKind && (k.AnyNamespace || p.serves(namespace)) {
			return k, namespace, nil
		}
	}
	if len(p.namespaces) == 0 {
		return p.dynamic.at(located.Kind, ""), namespace, nil
	}
	return p.dynamic.at(located.Kind, namespace), namespace, nil
}

// watchedReference is [pass.referenceTo] for an object that is to be read from the cache.
func (p *pass) watchedReference(ctx context.Context, object *unstructured.Unstructured) (reference, error) {
	ref, err := p.referenceTo(object)
	if err != nil {
		return ref, err
	}
	return ref, p.awaitWatch(ctx, ref.kind)
}

// awaitWatch returns nil once a kind's cache is current. If its watch ends, the parent gets a pass.
func (p *pass) awaitWatch(ctx context.Context, k *kind) error {
	if !k.isDynamic() {
		return nil
	}
	p.subscribe(reference{kind: k})
	if k.watch.Load().current() {
		return nil
	}
	w, err := p.runningWatch(ctx, k)
	if err != nil {
		return err
	}
	select {
	case <-w.filled:
		w.cache.WaitForCacheSync(w.ctx) // It refuses reads until it knows that it has been started.
	case <-w.ctx.Done():
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(fillPatience):
		p.requeueWithin(optionalPoll)
		return Wait(reasonKindUnavailable, "the API server has yet to list the objects of kind %s", k.name())
	}
	switch err := context.Cause(w.ctx); {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err):
		return k.notServed() // The mapper remembers a kind whose CRD has gone.
	default:
		return fmt.Errorf("watch the objects of kind %s: %w", k.name(), err)
	}
}

func (p *pass) runningWatch(ctx context.Context, k *kind) (*watch, error) {
	k.starting.Lock()
	defer k.starting.Unlock()
	if w := k.watch.Load(); w.running() {
		return w, nil
	}
	// All verbs are checked, so that nothing is made which could not be deleted.
	missing, err := missingAmong(ctx, p.client, k.permissions(k.namespace, declared.OwnedVerbs()...))
	if err != nil {
		return nil, err
	} else if len(missing) > 0 {
		return nil, p.stallForPermissions(missing)
	}
	w, err := p.startWatch(k)
	if err != nil {
		return nil, fmt.Errorf("watch the objects of kind %s: %w", k.name(), err)
	}
	k.watch.Store(w)
	return w, nil
}

func (c *controller) startWatch(k *kind) (_ *watch, err error) {
	ctx, end := context.WithCancelCause(c.dynamic.ctx)
	defer func() {
		if err != nil {
			end(err)
		}
	}()
	w := &watch{ctx: ctx}
	options := cacheOptions(c.mgr)
	options.DefaultLabelSelector = c.childSelector()
	if k.namespace != "" {
		// The cache lists in that namespace alone, as with DefaultNamespaces, but leaves no goroutine if it is never filled.
		options.DefaultFieldSelector = fields.OneTermEqualSelector("metadata.namespace", k.namespace)
	}
	options.DefaultWatchErrorHandler = func(ctx context.Context, reflector *toolscache.Reflector, err error) {
		switch {
		case !w.current():
			end(err) // The pass that waits for it will tell.
		case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
			end(err)
			for _, request := range c.subscriptions.readersOf(reference{kind: k}) {
				c.dynamic.passes.Add(request)
			}
		default:
			toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	}
	if w.cache, err = cache.New(c.mgr.GetConfig(), options); err != nil {
		return nil, err
	}
	changes, indexErr := c.followChildren(k, w.cache)
	informer, err := w.cache.GetInformer(ctx, k.newObject())
	if err := errors.Join(indexErr, err); err != nil {
		return nil, err
	}
	if err := (&source.Informer{Informer: informer, Handler: changes}).Start(ctx, c.dynamic.passes); err != nil {
		return nil, err
	}
	w.filled = informer.HasSyncedChecker().Done()
	go func() { _ = w.cache.Start(ctx) }() // It fails only if it is started twice.
	return w, nil
}
