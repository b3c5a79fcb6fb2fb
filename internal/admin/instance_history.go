package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/conceal"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/yamldiff"
)

// InstanceHistory is the revisions of an object whose operator uses the declarative engine. It holds no secret.
type InstanceHistory struct {
	Object Ref `json:"object"`
	// Revisions are in order, oldest first.
	Revisions   []InstanceRevision `json:"revisions"`
	Comparisons []Comparison       `json:"comparisons"`
	// Message says why the object is not Ready, if it is not. A change that was refused has no revision.
	Message string `json:"message,omitempty"`
}

// An InstanceRevision is one render of an object.
type InstanceRevision struct {
	Number  int64          `json:"number"`
	Current bool           `json:"current,omitempty"`
	Started time.Time      `json:"started"`
	Version string         `json:"version"`
	Digest  string         `json:"digest,omitempty"`
	Cause   revision.Cause `json:"cause"`
	// Restores is the revision that a rollback went to.
	Restores int64           `json:"restores,omitempty"`
	Outcome  release.Outcome `json:"outcome"`
	// Message says how a hook failed, or why the revision cannot be read.
	Message string `json:"message,omitempty"`
}

// A Comparison is what differs between two revisions. The object's own spec comes first.
type Comparison struct {
	From        int64        `json:"from"`
	To          int64        `json:"to"`
	Differences []Difference `json:"differences"`
}

// InstanceHistory compares each revision with the one before. Given from or to, it compares just those two:
// to is by default the newest, and from the one before to.
func (a *Admin) InstanceHistory(ctx context.Context, named Ref, from, to int64) (InstanceHistory, error) {
	in, err := a.instanceWithHistory(ctx, named)
	if err != nil {
		return InstanceHistory{}, err
	}
	h := InstanceHistory{Object: refOf(in), Comparisons: []Comparison{}}
	if seen := in.look(); !seen.done {
		h.Message = seen.state
	}
	revisions, err := a.readRevisions(ctx, in)
	if err != nil {
		return h, err
	}
	for i, r := range revisions {
		row := InstanceRevision{Number: r.Number, Current: r.Number == in.status.Revision, Started: r.Created, Outcome: release.Failed, Message: r.Failure}
		switch {
		case r.Stage.Reached(revision.Ready):
			row.Outcome = release.Succeeded
		case i == len(revisions)-1 && r.Failure == "":
			row.Outcome = release.Progressing
		case r.Failure == "":
			row.Outcome = superseded
		}
		if r.fault != nil {
			row.Message = r.fault.Error()
		} else {
			row.Version, row.Digest, row.Cause, row.Restores = r.Version, r.Digest, r.Cause, r.From
		}
		h.Revisions = append(h.Revisions, row)
	}
	pairs, err := pairsOf(revisions, from, to)
	if err != nil {
		return h, fmt.Errorf("%s: %w", h.Object, err)
	}
	secrets := secretsOf(revisions, nil)
	for _, pair := range pairs {
		differences := slices.Concat(specDifference(secrets, h.Object, pair[0].spec(), pair[1].spec()), renderDifferences(secrets, pair[0].Content, pair[1].Content))
		h.Comparisons = append(h.Comparisons, Comparison{From: pair[0].Number, To: pair[1].Number, Differences: append([]Difference{}, differences...)})
	}
	return h, nil
}

// superseded is the outcome of a revision that another followed before it was healthy.
const superseded release.Outcome = "Superseded"

// A storedRevision has either its content or the fault that makes that unreadable.
type storedRevision struct {
	*revision.Entry
	*revision.Content
	fault error
}

func (r storedRevision) spec() (fields map[string]any) {
	_ = json.Unmarshal(r.Spec, &fields) // It was decoded as JSON once. What is no object counts as empty.
	return fields
}

func (a *Admin) readRevisions(ctx context.Context, in *instance) (revisions []storedRevision, err error) {
	for _, entry := range in.history.Entries {
		content, err := in.history.Read(ctx, entry)
		if err != nil && !errors.Is(err, revision.ErrDamaged) && !errors.Is(err, revision.ErrChanged) {
			return nil, err
		}
		revisions = append(revisions, storedRevision{entry, content, err})
	}
	return revisions, nil
}

// revisionAt returns the place of a revision that can be read.
func revisionAt(revisions []storedRevision, number int64) (int, error) {
	at := slices.IndexFunc(revisions, func(r storedRevision) bool { return r.Number == number })
	if at < 0 {
		return 0, fmt.Errorf("it has no revision %d; the oldest that is kept is %d, and the newest %d", number, revisions[0].Number, revisions[len(revisions)-1].Number)
	}
	return at, revisions[at].fault
}

func pairsOf(revisions []storedRevision, from, to int64) (pairs [][2]storedRevision, err error) {
	if from == 0 && to == 0 {
		readable := slices.DeleteFunc(slices.Clone(revisions), func(r storedRevision) bool { return r.fault != nil })
		for i := 1; i < len(readable); i++ {
			pairs = append(pairs, [2]storedRevision{readable[i-1], readable[i]})
		}
		return pairs, nil
	}
	if to == 0 {
		to = revisions[len(revisions)-1].Number
	}
	last, err := revisionAt(revisions, to)
	if err != nil {
		return nil, err
	}
	if from == 0 && last == 0 {
		return nil, fmt.Errorf("no revision before %d is kept; name one with --from", to)
	} else if from == 0 {
		from = revisions[last-1].Number
	}
	first, err := revisionAt(revisions, from)
	return [][2]storedRevision{{revisions[first], revisions[last]}}, err
}

// secretsOf learns from every revision, since what is a Secret's value in one may lie elsewhere in another.
func secretsOf(revisions []storedRevision, spec map[string]any) *conceal.Secrets {
	var objects []*unstructured.Unstructured
	specs := []map[string]any{spec}
	for _, r := range revisions {
		if r.fault == nil {
			objects, specs = slices.Concat(objects, r.Objects, r.Hooks), append(specs, r.spec())
		}
	}
	return conceal.Learn(objects, specs...)
}

// specDifference returns one difference, or none.
func specDifference(secrets *conceal.Secrets, object Ref, before, after map[string]any) []Difference {
	lines := func(spec map[string]any) []string { return yamldiff.Lines(map[string]any{"spec": secrets.Spec(spec)}) }
	if diff := yamldiff.Unified(lines(before), lines(after)); diff != "" {
		return []Difference{{Action: installplan.Update, Object: object, Diff: diff}}
	}
	return nil
}

// objectDifference compares two forms of an object. Before is nil for a new one.
func objectDifference(secrets *conceal.Secrets, before, after *unstructured.Unstructured) Difference {
	d := Difference{Action: installplan.Update, Object: refOf(after)}
	if before == nil {
		d.Action, before = installplan.Create, &unstructured.Unstructured{}
	}
	old, next := before.DeepCopy().Object, after.DeepCopy().Object
	if after.GetKind() == bundle.CRDKind {
		everywhere([]any{old, next}, withoutTexts("description"))
		foldSchemas(old, next)
		foldSchemas(next, old)
	} else {
		old, next = secrets.Object(before), secrets.Object(after)
	}
	if d.Diff = yamldiff.Unified(yamldiff.Lines(old), yamldiff.Lines(next)); d.Diff == "" {
		d.Action = installplan.Unchanged
	}
	return d
}

// renderDifferences returns what changes from one render to another, hooks included.
func renderDifferences(secrets *conceal.Secrets, before, after *revision.Content) (differences []Difference) {
	left := before.All()
	for _, object := range after.All() {
		var former *unstructured.Unstructured
		if at := slices.IndexFunc(left, func(o *unstructured.Unstructured) bool {
			return refOf(o) == refOf(object) && o.GetGenerateName() == object.GetGenerateName() && o.GroupVersionKind().Group == object.GroupVersionKind().Group
		}); at >= 0 {
			former = left[at]
			left = slices.Delete(left, at, at+1)
		}
		if d := objectDifference(secrets, former, object); d.Action != installplan.Unchanged {
			if slices.Contains(after.Hooks, object) {
				d.Why = "a hook"
			} else if slices.Contains(after.CRDs, object) {
				d.Why = "a CRD is never taken back to an earlier release's"
			}
			differences = append(differences, d)
		}
	}
	for _, object := range left {
		d := Difference{Action: installplan.Remove, Object: refOf(object)}
		switch {
		case slices.Contains([]string{bundle.CRDKind, "PersistentVolumeClaim", "PersistentVolume", "Namespace"}, object.GetKind()):
			d.Action, d.Why = installplan.Keep, "it is no longer rendered, and may hold data"
		case object.GetAnnotations()["helm.sh/resource-policy"] == "keep":
			d.Action, d.Why = installplan.Keep, "it is no longer rendered, and its resource policy says so"
		case slices.Contains(before.Hooks, object):
			d.Why = "a hook"
		}
		differences = append(differences, d)
	}
	return differences
}
