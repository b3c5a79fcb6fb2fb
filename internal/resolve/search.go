package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/catalog"
)

// maxTries bounds the releases that one resolution tries. The problem is NP-complete, so a catalog can be made that
// takes longer than anyone would wait.
const maxTries = 100_000

// maxTime bounds what neither the tries nor the cost of rules count, such as looking through a huge catalog for each of
// many requirements. Those two end most searches much sooner, and at the same point on any machine.
const maxTime = time.Minute

// A search is one resolution, with what its attempts share.
type search struct {
	*matcher
	State
	// ranked has all the catalogs in order of preference, those that cannot be read too.
	ranked []Source
	// awaited is what installed operators lack, and an answer to the request could give them.
	awaited []need
	choices map[need]choice
	tries   int
	// undecided is set once the answer depends on a catalog that cannot be read.
	undecided bool
}

// A need is a requirement and who has it.
type need struct {
	bundle.Requirement
	by   string
	home *catalog.Catalog
}

// A choice holds the releases that meet a need, best first.
type choice struct {
	steps []Step
	// unread is the catalog whose releases would come next, if that cannot be read.
	unread *Source
}

func newSearch(state State) *search {
	byPreference := func(a, b Source) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority),
			compareBools(b.Namespace == state.Namespace, a.Namespace == state.Namespace),
			strings.Compare(a.Name, b.Name), strings.Compare(a.Namespace, b.Namespace))
	}
	ranked := slices.SortedFunc(slices.Values(state.Sources), byPreference)
	state.Sources = slices.DeleteFunc(slices.Clone(ranked), func(s Source) bool { return s.Catalog == nil })
	return &search{matcher: newMatcher(), State: state, ranked: ranked, choices: map[need]choice{}}
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// current returns the installed release of a package, or nil.
func (s *search) current(pkg string) *bundle.Summary {
	if at := slices.IndexFunc(s.Installed, func(installed bundle.Summary) bool { return installed.Package == pkg }); at >= 0 {
		return &s.Installed[at]
	}
	return nil
}

// noteAwaited finds the operators that have gone ahead of an upgrade, so that it ends where they expect it.
func (s *search) noteAwaited(upgrades []Step) {
	now := s.newSolver(nil)
	for _, other := range now.installed {
		for _, requirement := range other.Requires {
			gives := func(step Step) bool { return other.Name != step.Replaces && s.meets(&step.Summary, requirement) }
			if !now.met(requirement) && slices.ContainsFunc(upgrades, gives) {
				s.awaited = append(s.awaited, need{Requirement: requirement, by: other.Name})
			}
		}
	}
}

// limit returns an error if the search for a package has taken too long.
func (s *search) limit(pkg string) error {
	switch {
	case s.tries > maxTries:
		return fmt.Errorf("gave up on %s after trying %d releases of its dependencies; pin a version, or install some of them first", pkg, maxTries)
	case s.spent > maxRuleCost:
		return fmt.Errorf("gave up on %s, since the CEL rules that it depends on cost more than %d; their author must simplify them", pkg, maxRuleCost)
	case s.exhausted():
		return fmt.Errorf("gave up on %s after %.0f seconds of looking for its dependencies; pin a version, or install some of them first", pkg, maxTime.Seconds())
	}
	return nil
}

func (s *search) ended() bool { return s.undecided || s.tries > maxTries || s.exhausted() }

// attempt solves for the first of the roots. An upgrade that an installed operator stands in the way of is tried
// together with that operator's own upgrades, which become further roots. A failure is that of the roots as given.
func (s *search) attempt(roots []Step) (Result, *failure) {
	steps, failed := s.newSolver(roots).solve()
	if failed == nil {
		return Result{Steps: steps, Along: roots[1:]}, nil
	}
	if roots[0].Replaces == "" {
		return Result{}, failed
	}
	for _, request := range s.Upgrading {
		rival := s.current(request.Package)
		if rival == nil || !failed.culprits[rival.Name] || slices.ContainsFunc(roots, func(root Step) bool { return root.Package == rival.Package }) {
			continue
		}
		upgrades, _, _ := rootCandidates(request, s.Sources, rival) // that operator's own resolution reports the error
		for _, upgrade := range upgrades {
			if s.tries++; s.ended() {
				return Result{}, failed
			}
			if _, stuck := s.newSolver([]Step{upgrade}).solve(); stuck == nil {
				return Result{}, failed // it can go first, and it is safer to wait for that
			}
			if result, stuck := s.attempt(append(slices.Clip(roots), upgrade)); stuck == nil {
				return result, nil
			}
		}
	}
	return Result{}, failed
}

// choiceFor orders the providers of a need: the dependent's own catalog before the others,
// and within a catalog default channels before the rest, then by package, channel and nearness to the head.
func (s *search) choiceFor(n need) choice {
	n.by = ""
	c, known := s.choices[n]
	if known {
		return c
	}
	isHome := func(source Source) bool { return n.home != nil && source.Catalog == n.home }
	sources := slices.SortedStableFunc(slices.Values(s.ranked), func(a, b Source) int { return compareBools(isHome(b), isHome(a)) })
	seen := map[*catalog.Release]bool{}
	for _, source := range sources {
		if source.Catalog == nil {
			c.unread = &source
			break
		}
		for _, o := range offersIn(source, n.Package) {
			for _, e := range o.channel.Entries {
				if !e.Bypassed && !seen[e.Release] && s.meets(&e.Summary, n.Requirement) {
					seen[e.Release] = true
					c.steps = append(c.steps, o.step(e))
				}
			}
		}
	}
	s.choices[n] = c
	return c
}

// offersIn returns the channels of a package, or of all packages if it is "", with the default channels first.
func offersIn(source Source, pkg string) []offer {
	var defaults, others []offer
	for _, p := range source.Catalog.Packages() {
		if pkg == "" || pkg == p.Name {
			defaults = append(defaults, offer{source, p.Default()})
			for _, channel := range p.Channels[1:] {
				others = append(others, offer{source, channel})
			}
		}
	}
	return append(defaults, others...)
}
