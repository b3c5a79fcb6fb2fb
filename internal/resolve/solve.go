package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/catalog"
)

// withdrawnProperty forbids a release, where an olm.deprecations document only warns of one.
const withdrawnProperty = "olm.deprecated"

// A solver finds what some releases need. It searches depth first, in order of preference, so its first answer is the
// best one. On a dead end it jumps back to the latest choice that had a part in it.
type solver struct {
	*search
	roots     []Step
	served    map[bundle.API]bool
	installed []*bundle.Summary // without those that the roots replace
	kept      []need            // what the installed need of those that the roots replace
	chosen    []Step
}

// A failure is a dead end.
type failure struct {
	reason string
	// culprits holds the names of the installed and chosen releases that together cause it.
	culprits map[string]bool
}

func (s *search) newSolver(roots []Step) *solver {
	v := &solver{search: s, roots: roots, served: maps.Clone(s.Served)}
	var replaced []*bundle.Summary
	for i := range s.Installed {
		other := &s.Installed[i]
		if !slices.ContainsFunc(roots, func(root Step) bool { return root.Package == other.Package }) {
			v.installed = append(v.installed, other)
			continue
		}
		replaced = append(replaced, other)
		for _, api := range other.Provides {
			delete(v.served, api) // it is served only because of the release that is about to go
		}
	}
	for _, other := range v.installed {
		for _, requirement := range other.Requires {
			n := need{Requirement: requirement, by: other.Name}
			if slices.Contains(s.awaited, n) || s.metAmong(replaced, requirement) {
				v.kept = append(v.kept, n)
			}
		}
	}
	return v
}

func (s *search) metAmong(releases []*bundle.Summary, requirement bundle.Requirement) bool {
	return slices.ContainsFunc(releases, func(release *bundle.Summary) bool { return s.meets(release, requirement) })
}

// solve returns the first root after all that the roots need.
func (v *solver) solve() ([]Step, *failure) {
	var needs []need
	for _, root := range v.roots {
		if rival, clash := v.conflict(root); clash != "" {
			return nil, &failure{reason: root.Name + " cannot be installed: " + clash, culprits: map[string]bool{rival: true}}
		}
		v.chosen = append(v.chosen, root)
		needs = append(needs, needsOf(root)...)
	}
	if failed := v.meet(append(needs, v.kept...)); failed != nil {
		return nil, failed
	}
	return v.ordered(), nil
}

func needsOf(step Step) []need {
	needs := make([]need, len(step.Requires))
	for i, requirement := range step.Requires {
		needs[i] = need{requirement, step.Name, step.Source.Catalog}
	}
	return needs
}

// meet extends v.chosen until every need is met, or leaves it as it was and says why it cannot.
func (v *solver) meet(needs []need) *failure {
	at := slices.IndexFunc(needs, func(n need) bool { return !v.met(n.Requirement) })
	if at < 0 {
		return nil
	}
	n, rest := needs[at], needs[at+1:]
	failed := &failure{culprits: map[string]bool{n.by: true}}
	choice := v.choiceFor(n)
	for _, step := range choice.steps {
		if v.tries++; v.ended() {
			return failed
		}
		if rival, clash := v.conflict(step); clash != "" {
			failed.culprits[rival] = true
			failed.reason = cmp.Or(failed.reason, v.explainClash(n, step, rival, clash))
			continue
		}
		step.RequiredBy = n.by
		v.chosen = append(v.chosen, step)
		deeper := v.meet(slices.Concat(rest, needsOf(step)))
		if deeper == nil {
			return nil
		}
		v.chosen = v.chosen[:len(v.chosen)-1]
		if v.undecided || !deeper.culprits[step.Name] {
			return deeper // no other provider would change that
		}
		maps.Copy(failed.culprits, deeper.culprits)
		failed.reason = cmp.Or(failed.reason, fmt.Sprintf("%s, and %s", n, deeper.reason))
	}
	if choice.unread != nil && v.fault(n.Requirement) == "" && !v.has(n.Package) {
		// To go on would install what the administrator has ranked lower, and it would stay when the catalog is back.
		v.undecided = true
		failed.reason = fmt.Sprintf("%s, and catalog %s/%s, which is next in line to provide it, cannot be read: repair or delete that CatalogSource",
			n, choice.unread.Namespace, choice.unread.Name)
	}
	if failed.reason == "" && slices.Contains(v.kept, n) {
		// No catalog has a provider, so the one that it has now is the last.
		failed.reason = v.explainLoss(n)
	} else if failed.reason == "" {
		failed.reason = v.unavailable(n)
	}
	return failed
}

func (v *solver) met(requirement bundle.Requirement) bool {
	return servedBy(v.served, requirement) || v.metAmong(v.installed, requirement) ||
		slices.ContainsFunc(v.chosen, func(step Step) bool { return v.meets(&step.Summary, requirement) })
}

// has reports whether a release of a package is installed or chosen, so that no other can be.
func (v *solver) has(pkg string) bool {
	return pkg != "" && (v.current(pkg) != nil || slices.ContainsFunc(v.chosen, func(step Step) bool { return step.Package == pkg }))
}

// conflict returns the installed or chosen release that rules a step out, and how.
func (v *solver) conflict(step Step) (rival, clash string) {
	if slices.ContainsFunc(step.Declared, func(p bundle.Property) bool { return p.Type == withdrawnProperty }) {
		return "", "its catalog has withdrawn it with the property " + withdrawnProperty
	}
	for _, other := range v.installed {
		if clash := clashOf(&step.Summary, other, "is installed"); clash != "" {
			return other.Name, clash
		}
	}
	for _, other := range v.chosen {
		if clash := clashOf(&step.Summary, &other.Summary, "is needed too"); clash != "" {
			return other.Name, clash
		}
	}
	return "", ""
}

func clashOf(candidate, other *bundle.Summary, standing string) string {
	if candidate.Package == other.Package {
		return fmt.Sprintf("%s of the same package %s", other.Name, standing)
	}
	for _, api := range candidate.Provides {
		if slices.Contains(other.Provides, api) {
			return fmt.Sprintf("%s %s, and both provide the API %s", other.Name, standing, api)
		}
	}
	return ""
}

// ordered returns the chosen releases with each after those that it needs, as far as cycles allow, and the first root
// last. The other roots are left out.
func (v *solver) ordered() []Step {
	var steps []Step
	visited := map[*catalog.Release]bool{}
	for _, root := range v.roots {
		visited[root.Release] = true
	}
	var visit func(Step)
	visit = func(step Step) {
		if visited[step.Release] {
			return
		}
		visited[step.Release] = true
		for _, other := range v.chosen {
			if slices.ContainsFunc(step.Requires, func(r bundle.Requirement) bool { return v.meets(&other.Summary, r) }) {
				visit(other)
			}
		}
		steps = append(steps, step)
	}
	for _, step := range v.chosen {
		visit(step)
	}
	return append(steps, v.roots[0])
}
