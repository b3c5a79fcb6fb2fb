package admin

import (
	"regexp"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/yamldiff"
)

// A Difference is what becomes of one object.
type Difference struct {
	Action installplan.Action `json:"action"`
	Object Ref                `json:"object"`
	// Was is the name of the object that it takes over from, if each is named after its release.
	Was string `json:"was,omitempty"`
	// Why explains why it is kept, or names the dependency that brings it.
	Why string `json:"why,omitempty"`
	// Diff holds the hunks of a unified diff of the object as YAML. It has no value of a Secret.
	Diff string `json:"diff,omitempty"`
}

// differencesOf returns what is worth reading of a plan's changes. An object that differs in nothing but prose,
// defaults, the manager's marks or the name of its release is [installplan.Unchanged].
func differencesOf(changes []installplan.Change) []Difference {
	t := newTidier(changes)
	var differences []Difference
	for _, change := range changes {
		d := Difference{Action: change.Action, Object: Ref(change.Object), Why: change.Why}
		switch former := t.formerOf(change); {
		case change.Action == installplan.Remove && t.renamed[change.Object.Name] != "":
			continue
		case former != nil:
			d.Action, d.Was, change.Live = installplan.Update, former.GetName(), former
		}
		if change.Desired != nil && d.Action != installplan.Unchanged {
			before, after := t.tidy(change.Live, change.Desired)
			if d.Diff = yamldiff.Unified(yamldiff.Lines(before), yamldiff.Lines(after)); d.Diff == "" && d.Action == installplan.Update {
				d.Action = installplan.Unchanged
			}
		}
		differences = append(differences, d)
	}
	return differences
}

// A tidier knows the two releases of a plan.
type tidier struct {
	from, to *unstructured.Unstructured
	// leaving has the objects that are named after the former release, by their roles.
	leaving map[Ref]*unstructured.Unstructured
	// renamed leads from the names of those that have a counterpart to its name.
	renamed map[string]string
}

func newTidier(changes []installplan.Change) *tidier {
	t := &tidier{from: &unstructured.Unstructured{}, to: &unstructured.Unstructured{}, leaving: map[Ref]*unstructured.Unstructured{}, renamed: map[string]string{}}
	for _, change := range changes {
		if change.Object.Kind == v1alpha1.ClusterServiceVersionKind && change.Desired != nil {
			t.to = change.Desired
		} else if change.Object.Kind == v1alpha1.ClusterServiceVersionKind && change.Live != nil {
			t.from = change.Live
		}
	}
	for _, change := range changes {
		if role, named := roleOf(Ref(change.Object), t.from.GetName()); named && change.Action == installplan.Remove {
			t.leaving[role] = change.Live
		}
	}
	for _, change := range changes {
		if former := t.formerOf(change); former != nil {
			t.renamed[former.GetName()] = change.Object.Name
		}
	}
	return t
}

var nameHash = regexp.MustCompile(`-[0-9a-f]{10}$`)

// roleOf returns what stays the same from release to release of an object that is named after one.
func roleOf(object Ref, csv string) (role Ref, named bool) {
	rest, named := strings.CutPrefix(object.Name, csv)
	object.Name = nameHash.ReplaceAllString(rest, "")
	return object, named && csv != ""
}

// formerOf returns the object of the former release that a new one takes over from, or nil.
func (t *tidier) formerOf(change installplan.Change) *unstructured.Unstructured {
	if role, named := roleOf(Ref(change.Object), t.to.GetName()); named && change.Action == installplan.Create {
		return t.leaving[role]
	}
	return nil
}
