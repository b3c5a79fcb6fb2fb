package packageserver

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/operon-dev/operon/internal/catalog"
)

// A memory keeps the packages that have been asked for, since describing one parses its files.
// It is empty until then, so a manager that nobody asks pays nothing.
type memory struct {
	mu    sync.Mutex
	slots map[slotKey]*slot
	// abouts gives, for each catalog, the means to read its packages' icons.
	abouts map[*catalog.Catalog]func() abouts
}

type abouts = map[*catalog.Package]func() (catalog.About, error)

type slotKey struct {
	catalog *catalog.Catalog
	pkg     string
}

// A slot is locked while its package is read, so that requests which come together read it once.
type slot struct {
	sync.Mutex
	described
}

// recall returns what callers share, and so must not change. What could be read only in part is tried again.
func (m *memory) recall(c *catalog.Catalog, p *catalog.Package) described {
	s := m.slot(slotKey{c, p.Name})
	s.Lock()
	defer s.Unlock()
	if !s.whole {
		s.described = describe(c, p)
	}
	return s.described
}

func (m *memory) slot(key slotKey) *slot {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.slots == nil {
		m.slots = map[slotKey]*slot{}
	}
	if m.slots[key] == nil {
		m.slots[key] = &slot{}
	}
	return m.slots[key]
}

// about reads the icons of a file-based catalog all at once, since one file may hold them all.
func (m *memory) about(c *catalog.Catalog, p *catalog.Package) (catalog.About, error) {
	m.mu.Lock()
	if m.abouts == nil {
		m.abouts = map[*catalog.Catalog]func() abouts{}
	}
	if m.abouts[c] == nil {
		m.abouts[c] = sync.OnceValue(func() abouts { return c.Abouts(c.Packages()) })
	}
	all := m.abouts[c]
	m.mu.Unlock()
	return all()[p]()
}

func (m *memory) keepOnly(current sets.Set[*catalog.Catalog]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.slots, func(key slotKey, _ *slot) bool { return !current.Has(key.catalog) })
	maps.DeleteFunc(m.abouts, func(c *catalog.Catalog, _ func() abouts) bool { return !current.Has(c) })
}
