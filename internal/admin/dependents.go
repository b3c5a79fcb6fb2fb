package admin

import (
	"fmt"
	"slices"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/resolve"
)

// checkDependents refuses if an operator that stays has a requirement that only those that go can meet.
func checkDependents(going, all []*record) error {
	staying := slices.DeleteFunc(slices.Clone(all), func(r *record) bool { return slices.Contains(going, r) })
	for _, dependent := range staying {
		var requirements []bundle.Requirement
		for _, csv := range dependent.csvs { // in the middle of an upgrade, either may be the one that stays
			requirements = append(requirements, render.Summary(csv).Requires...)
		}
		for _, requirement := range requirements {
			meets := func(r *record) bool { return r.serves(dependent, requirement) }
			if at := slices.IndexFunc(going, meets); at >= 0 && !slices.ContainsFunc(staying, meets) {
				return fmt.Errorf("%s in namespace %s needs %s, which %s provides; uninstall %[1]s first, or name both in one command",
					dependent.pkg, dependent.namespace, requirement, going[at].pkg)
			}
		}
	}
	return nil
}

// serves reports whether the operator meets a requirement of another, as resolution sees it:
// from the same namespace, or by watching all that the other does.
func (r *record) serves(dependent *record, requirement bundle.Requirement) bool {
	if r.csv() == nil {
		return false
	}
	ours, joined := groupOf(r.csv())
	theirs, alsoJoined := groupOf(dependent.csv())
	summary := render.Summary(r.csv())
	return resolve.Meets(&summary, requirement) && (r.namespace == dependent.namespace || joined && alsoJoined && ours.Serves(theirs))
}

// dependencies returns those of some operators that meet a requirement of this one.
func (r *record) dependencies(among []*record) []*record {
	if r.csv() == nil {
		return nil
	}
	requirements := render.Summary(r.csv()).Requires
	return slices.DeleteFunc(slices.Clone(among), func(other *record) bool {
		return other == r || !slices.ContainsFunc(requirements, func(need bundle.Requirement) bool { return other.serves(r, need) })
	})
}

// withDependencies returns some operators and all that they need of others, each after what it needs as far as cycles allow.
func withDependencies(records, among []*record) []*record {
	var ordered []*record
	seen := map[*record]bool{}
	var visit func([]*record)
	visit = func(records []*record) {
		for _, r := range records {
			if !seen[r] {
				seen[r] = true
				visit(r.dependencies(among))
				ordered = append(ordered, r)
			}
		}
	}
	visit(records)
	return ordered
}

func dependenciesFirst(records []*record) []*record { return withDependencies(records, records) }
