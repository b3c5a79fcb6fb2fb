package resolve

import (
	"fmt"
	"slices"
	"time"

	"github.com/operon-dev/operon/internal/bundle"
)

// Meets reports whether a bundle meets a requirement of any kind.
func Meets(s *bundle.Summary, requirement bundle.Requirement) bool {
	return newMatcher().meets(s, requirement)
}

// A matcher holds bundles against requirements, within one budget for CEL rules and for time.
type matcher struct {
	rules    map[string]*rule
	spent    uint64
	deadline time.Time
}

func newMatcher() *matcher {
	return &matcher{rules: map[string]*rule{}, deadline: time.Now().Add(maxTime)}
}

// exhausted reports whether the budget is spent. No constraint is met from then on.
func (m *matcher) exhausted() bool { return m.spent > maxRuleCost || time.Now().After(m.deadline) }

func (m *matcher) meets(s *bundle.Summary, requirement bundle.Requirement) bool {
	if requirement.Constraint == nil {
		return requirement.MetBy(s)
	}
	return !m.exhausted() && m.fault(requirement) == "" && m.satisfies(s, *requirement.Constraint) && !m.exhausted()
}

func (m *matcher) satisfies(s *bundle.Summary, c bundle.Constraint) bool {
	holds := func(part bundle.Constraint) bool { return m.satisfies(s, part) }
	switch c.Kind {
	case bundle.AllConstraint:
		return all(c.Of, holds)
	case bundle.AnyConstraint:
		return slices.ContainsFunc(c.Of, holds)
	case bundle.NotConstraint:
		return !slices.ContainsFunc(c.Of, holds)
	case bundle.CELConstraint:
		return m.passes(s, m.rule(c.Rule))
	default:
		return c.Simple.MetBy(s)
	}
}

func (m *matcher) passes(s *bundle.Summary, r *rule) bool {
	met, known := r.verdicts[s]
	if !known && !m.exhausted() {
		var cost uint64
		met, cost = r.evaluate(s)
		r.verdicts[s] = met
		m.spent += cost
	}
	return met
}

func (m *matcher) rule(text string) *rule {
	r := m.rules[text]
	if r == nil {
		r = &rule{verdicts: map[*bundle.Summary]bool{}}
		r.program, r.err = compileRule(text)
		m.rules[text] = r
	}
	return r
}

// fault names a requirement that cannot be evaluated, and returns "" for any other.
func (m *matcher) fault(requirement bundle.Requirement) string {
	if requirement.Constraint == nil {
		return requirement.Unsupported
	}
	return m.faultIn(*requirement.Constraint)
}

func (m *matcher) faultIn(c bundle.Constraint) string {
	if c.Kind == bundle.CELConstraint {
		if err := m.rule(c.Rule).err; err != nil {
			return fmt.Sprintf("%s (%v)", c, err)
		}
	}
	for _, part := range c.Of {
		if fault := m.faultIn(part); fault != "" {
			return fault
		}
	}
	return ""
}

// servedBy reports whether APIs that no operator provides are enough for a requirement.
func servedBy(apis map[bundle.API]bool, requirement bundle.Requirement) bool {
	if requirement.Constraint == nil {
		return apis[requirement.API]
	}
	served := func(part bundle.Constraint) bool { return servedBy(apis, bundle.Requirement{Constraint: &part}) }
	switch c := requirement.Constraint; c.Kind {
	case bundle.SimpleConstraint:
		return apis[c.Simple.API]
	case bundle.AllConstraint:
		return all(c.Of, served)
	case bundle.AnyConstraint:
		return slices.ContainsFunc(c.Of, served)
	default:
		return false // the others speak of a bundle
	}
}

func all[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}
