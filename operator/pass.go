package operator

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/explore/rig"
)

const (
	pausedAnnotation = domain + "paused"
	orphanAnnotation = domain + "orphan"
)

// A pass is one call of Reconcile or Finalize, with all that is done around it.
type pass struct {
	*controller
	memory *memory
	key    client.ObjectKey
	// parent is the object as the API server has it, or nil if it is gone. The author's code gets a copy.
	parent client.Object

	// mu is held by the exported functions, which the author may call from several goroutines.
	mu sync.Mutex
	// seen fixes each child as this pass first read it or last wrote it; nil means absent.
	seen map[reference]client.Object
	// applied holds the children that an apply wrote, and consulted the kinds that the author read by Get or List.
	applied   map[reference]client.Object
	consulted sets.Set[*kind]
	// wanted holds the children that were applied or kept, in that order.
	wanted []reference
	// spared holds those that were kept with no regard to their health.
	spared []reference
	// shared holds the wanted objects that are nobody's children, and kindsInUse what the parent's note must have.
	shared       sets.Set[reference]
	kindsInUse   sets.Set[string]
	subscribed   sets.Set[reference]
	requeueAfter time.Duration
	// saved is set once this pass has saved a status or a note of kinds. It is the parent with those.
	saved client.Object
	// hold is set if this pass called HoldUpgrade.
	hold *outcome
}

type passKey struct{}

func passOf(ctx context.Context) *pass {
	p, inPass := ctx.Value(passKey{}).(*pass)
	if !inPass {
		panic("operator: the context is not the one given to Reconcile or Finalize")
	}
	return p
}

// lockPass returns the context's pass, locked.
func lockPass(ctx context.Context) *pass {
	p := passOf(ctx)
	p.mu.Lock()
	return p
}

// RequeueAfter asks for another pass within d even if nothing changes in Kubernetes, in order to poll or check
// something outside it. The soonest request of a pass counts. An ordinary error's back-off overrides it.
func RequeueAfter(ctx context.Context, d time.Duration) {
	p := lockPass(ctx)
	defer p.mu.Unlock()
	p.requeueWithin(d)
}

func (p *pass) requeueWithin(d time.Duration) {
	d = max(d, time.Nanosecond) // Zero would mean never.
	if p.requeueAfter == 0 || d < p.requeueAfter {
		p.requeueAfter = d
	}
}

// Reconcile implements controller-runtime's Reconciler.
func (c *controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	key := request.NamespacedName
	p := &pass{
		controller: c, key: key, memory: c.memories.of(key),
		seen: map[reference]client.Object{}, applied: map[reference]client.Object{},
		consulted: sets.New[*kind](), subscribed: sets.New[reference](),
		shared: sets.New[reference](), kindsInUse: sets.New[string](),
	}
	p.memory.echoes.beginPass()
	defer p.memory.echoes.endPass()
	var err error
	if p.parent, err = p.readParent(ctx); err != nil {
		return reconcile.Result{}, err
	}
	err = p.run(context.WithValue(ctx, passKey{}, p))
	c.subscriptions.remove(key, p.memory.subscribed.Difference(p.subscribed))
	p.memory.subscribed = p.subscribed
	if _, cacheLags := p.memory.floors[reference{c.kind, key}]; p.parent == nil && err == nil && !cacheLags {
		c.memories.forget(key)
	}
	switch {
	case errors.Is(err, errStale):
		return reconcile.Result{RequeueAfter: firstRetry}, nil
	case err != nil:
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: p.requeueAfter}, nil
	}
}

// read returns an object, or nil if there is none, from the cache unless that is known to be behind.
func (p *pass) read(ctx context.Context, ref reference) (client.Object, error) {
	cached, err := get(ctx, ref.kind.cached(), ref)
	if err != nil || p.memory.trusts(ref, cached) {
		return cached, err
	}
	live, err := p.getLive(ctx, ref)
	if err == nil && live == nil && cached == nil {
		delete(p.memory.floors, ref)
	}
	return live, err
}

func (p *pass) getLive(ctx context.Context, ref reference) (client.Object, error) {
	object, err := get(ctx, p.live, ref)
	return object, p.explain(ctx, ref, err, "get")
}

func get(ctx context.Context, from client.Reader, ref reference) (object client.Object, err error) {
	object = ref.kind.newObject()
	if err := from.Get(ctx, ref.ObjectKey, object); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	return object, nil
}

func (p *pass) run(ctx context.Context) error {
	if p.parent == nil {
		return p.runGone(ctx)
	}
	deleting := p.parent.GetDeletionTimestamp() != nil
	if deleting {
		if !controllerutil.ContainsFinalizer(p.parent, p.finalizer) {
			return nil
		}
		if known, err := p.settleOrphaning(ctx); err != nil && !annotated(p.parent, orphanAnnotation) {
			return p.report(ctx, p.copyOfParent(), err)
		} else if !known {
			return nil
		}
	}
	switch {
	case deleting && annotated(p.parent, orphanAnnotation):
		return p.runOrphan(ctx)
	case annotated(p.parent, pausedAnnotation):
		return p.record(ctx, p.copyOfParent(), outcome{paused, reasonPaused,
			"The operator leaves this object alone until the annotation " + pausedAnnotation + " is removed. " +
				"That does not protect the object or its children from deletion."})
	case deleting:
		return p.runFinalize(ctx)
	default:
		return p.runReconcile(ctx)
	}
}

func annotated(object client.Object, key string) bool {
	on, _ := strconv.ParseBool(object.GetAnnotations()[key])
	return on
}

func (p *pass) runGone(ctx context.Context) error {
	err := errors.Join(p.dismissDistantChildren(ctx), p.upgrades.release(ctx, reference{p.kind, p.key}))
	if err == nil {
		p.deletions.forget(p.key)
	}
	return err
}

// runOrphan lets the object go, whatever fails. The pass that finds it gone sees to the distant children that are left.
func (p *pass) runOrphan(ctx context.Context) error {
	if p.keepsDistantChildren() || p.hasDynamic {
		// Once the object is gone, a restart would forget that they are to stay, and what their kinds are.
		if err := p.dismissDistantChildren(ctx); errors.Is(err, errStale) {
			return err
		}
	}
	return p.editFinalizers(ctx, controllerutil.RemoveFinalizer)
}

func (p *pass) runReconcile(ctx context.Context) error {
	if p.needsFinalizer {
		if err := p.editFinalizers(ctx, controllerutil.AddFinalizer); err != nil {
			return p.report(ctx, p.copyOfParent(), err)
		}
	}
	object := p.copyOfParent()
	err := call(ctx, p.reconcile, object)
	if err == nil {
		err = p.prune(ctx)
	}
	if err == nil {
		err = p.releaseUpgrade(ctx, object)
	}
	if err == nil {
		err = p.awaitChildren(ctx)
	}
	if err == nil {
		p.expectEchoes()
	}
	return p.report(ctx, object, err)
}

func (p *pass) runFinalize(ctx context.Context) (err error) {
	object := p.copyOfParent()
	if p.hasFinalize {
		err = call(ctx, p.finalize, object)
	}
	if err == nil {
		err = p.dismissDistantChildren(ctx)
	}
	if err != nil {
		return p.report(ctx, object, fmt.Errorf("%w; to delete it without cleaning up, annotate it with %s=true", err, orphanAnnotation))
	}
	return p.editFinalizers(ctx, controllerutil.RemoveFinalizer)
}

func (p *pass) copyOfParent() client.Object { return p.parent.DeepCopyObject().(client.Object) }

// call turns a panic into an error, so that it shows on the object that caused it and harms no other.
func call(ctx context.Context, method func(context.Context, client.Object) error, object client.Object) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			rig.NotePanic(ctx)
			err = fmt.Errorf("the controller panicked: %v", cause)
			log.FromContext(ctx).Error(err, "Recovered from a panic", "stack", string(debug.Stack()))
		}
	}()
	return method(ctx, object)
}

func (p *pass) editFinalizers(ctx context.Context, edit func(client.Object, string) bool) error {
	ref, edited := reference{p.kind, p.key}, p.copyOfParent()
	if !edit(edited, p.finalizer) {
		return nil
	}
	// A merge patch replaces the whole list, so it must not land on a newer version.
	patch, err := client.MergeFromWithOptions(p.parent, client.MergeFromWithOptimisticLock{}).Data(edited)
	if err == nil {
		err = p.patch(ctx, ref, p.parent, client.RawPatch(types.MergePatchType, patch))
	}
	if err != nil {
		return fmt.Errorf("save finalizers: %w", err)
	}
	p.parent = p.seen[ref]
	return nil
}
