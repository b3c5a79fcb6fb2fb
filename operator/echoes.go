package operator

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// echoes tells, for one object and its children, the watch events that are news from those that only repeat what
// a pass wrote. Versions that are not integers are always news.
type echoes struct {
	mu sync.Mutex
	// expected holds the version that a pass wrote, until the watch has reached it.
	expected map[reference]uint64
	// An echo can overtake the answer to its write, so during a pass the last event of each object waits in held.
	// That delays nothing, since the next pass could not start sooner.
	inPass bool
	held   map[reference]change
}

// A change is a watch event that calls for a pass unless it is an echo.
type change struct {
	version uint64
	enqueue func()
}

// expect notes that a pass has no need to hear of this version of the object, or of earlier ones.
func (e *echoes) expect(ref reference, written client.Object) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.expected == nil {
		e.expected = map[reference]uint64{}
	}
	e.expected[ref] = versionOf(written)
}

// hear calls enqueue, now or when the pass ends, unless the object is an echo.
func (e *echoes) hear(ref reference, object client.Object, enqueue func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	heard := change{versionOf(object), enqueue}
	if !e.inPass {
		e.judge(ref, heard)
		return
	}
	if e.held == nil {
		e.held = map[reference]change{}
	}
	e.held[ref] = heard
}

func (e *echoes) judge(ref reference, heard change) {
	expected := e.expected[ref]
	if heard.version >= expected {
		delete(e.expected, ref)
	}
	if heard.version == 0 || heard.version > expected {
		heard.enqueue()
	}
}

func (e *echoes) beginPass() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.inPass = true
}

func (e *echoes) endPass() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for ref, heard := range e.held {
		e.judge(ref, heard)
	}
	e.inPass, e.held = false, nil
	if len(e.expected) == 0 {
		e.expected = nil
	}
}

// expectEchoes spares a pass that left everything ready from being repeated for its own applies. One that read
// children of a kind may have decided on what they were before, so it does hear of its writes to those.
func (p *pass) expectEchoes() {
	for ref, child := range p.applied {
		if !p.consulted.Has(ref.kind) {
			p.memory.echoes.expect(ref, child)
		}
	}
}

// withoutEchoes passes on the events of an owned kind, other than echoes.
type withoutEchoes struct {
	handler.EventHandler
	controller *controller
	kind       *kind
}

func (h withoutEchoes) Create(ctx context.Context, e event.CreateEvent, passes queue) {
	h.hear(e.Object, func() { h.EventHandler.Create(ctx, e, passes) })
}

func (h withoutEchoes) Update(ctx context.Context, e event.UpdateEvent, passes queue) {
	enqueue := func() { h.EventHandler.Update(ctx, e, passes) }
	former, _ := h.controller.parentOf(e.ObjectOld)
	if present, _ := h.controller.parentOf(e.ObjectNew); former != present {
		enqueue() // It is news to the former parent.
		return
	}
	h.hear(e.ObjectNew, enqueue)
}

func (h withoutEchoes) hear(child client.Object, enqueue func()) {
	if parent, has := h.controller.parentOf(child); has && h.controller.serves(parent.Namespace) {
		h.controller.memories.of(parent).echoes.hear(h.kind.referenceOf(child), child, enqueue)
	} else if !has {
		enqueue()
	}
}
