package release

import (
	"cmp"
	"context"
	"slices"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
)

// HistoryLimit is how many revisions of a package a namespace keeps.
const HistoryLimit = 10

// A Revision is one change of the release that a package runs in a namespace.
type Revision struct {
	Number int `json:"revision"`
	// ID is that of the stored release, for [Load].
	ID      string  `json:"release"`
	CSV     string  `json:"csv"`
	Version string  `json:"version"`
	Source  Source  `json:"source"`
	Content string  `json:"content"`
	Cause   Cause   `json:"cause"`
	Why     string  `json:"why"`
	Outcome Outcome `json:"outcome"`
	// Message says why it did not succeed.
	Message  string      `json:"message,omitempty"`
	Started  metav1.Time `json:"started"`
	Finished metav1.Time `json:"finished,omitzero"`
	// Repaired is when it was last installed again, or its permissions granted again.
	Repaired metav1.Time `json:"repaired,omitzero"`
	// Current is set on the latest that was installed in full.
	Current bool `json:"current,omitempty"`
}

// History returns the revisions of a package in a namespace, oldest first. A plan that has written nothing is none yet.
// It lists the metadata of Secrets in namespace olm.
func History(ctx context.Context, reader client.Reader, namespace, pkg string) ([]Revision, error) {
	entries, err := List(ctx, reader, namespace)
	return HistoryOf(entries, pkg), err
}

// HistoryOf is [History] for the entries of one namespace.
func HistoryOf(entries []Entry, pkg string) []Revision {
	line := LineOf(entries, pkg)
	var history []Revision
	for _, entry := range line.Kept() {
		revision := Revision{
			Number: entry.Revision, ID: entry.ID, CSV: entry.CSV, Version: entry.Version.String(), Source: entry.Source, Content: entry.Content,
			Cause: entry.Cause, Why: entry.Why, Outcome: cmp.Or(entry.Outcome, Progressing), Message: entry.Message,
			Started: entry.Started(), Finished: entry.Finished, Current: entry == line.Current(),
		}
		if entry.Outcome == "" && entry != line.Head() {
			revision.Outcome = Abandoned
		}
		if repair := LastRepair(entries, entry); repair != nil {
			revision.Repaired = repair.Started()
		}
		history = append(history, revision)
	}
	return history
}

// HasBegun reports whether the release's plan may have written anything.
func (e *Entry) HasBegun() bool { return e.Receipt != nil || e.Progress != Progress{} }

// MayHold reports whether the revision's operator has a say in its own replacement. One that was to take the place of
// a good release, and has not succeeded, may never lift a hold. A nil entry stands for an operator with no revision.
func (e *Entry) MayHold() bool {
	return e == nil || e.Outcome == Succeeded || e.Cause != Upgrade && e.Cause != Rollback
}

// Started returns when the revision began.
func (e *Entry) Started() metav1.Time {
	switch {
	case !e.Begun.IsZero():
		return e.Begun
	case e.Receipt != nil && !e.Receipt.At.IsZero():
		return e.Receipt.At
	}
	return e.stored
}

// Find returns the entry of a release's first part, or nil.
func Find(entries []Entry, id string) *Entry {
	for i := range entries {
		if entries[i].ID == id && !entries[i].continues {
			return &entries[i]
		}
	}
	return nil
}

// Original returns the entry that holds the progress of another's revision: for a repair the one that it repeats.
func Original(entries []Entry, entry *Entry) *Entry {
	if entry == nil || entry.Cause != Repair {
		return entry
	}
	return cmp.Or(Find(entries, entry.Previous), entry)
}

// RevisionOf returns the revision that a ClusterServiceVersion stands for, or whose plan is still making it.
// It is nil for one that belongs to no package.
func RevisionOf(entries []Entry, csv metav1.Object) *Entry {
	entry := Installed(entries, csv)
	if entry == nil {
		if entry = Find(entries, csv.GetAnnotations()[olm.ReleaseAnnotation]); entry != nil && (entry.Receipt != nil || entry.CSV != csv.GetName()) {
			return nil
		}
	}
	if entry == nil || entry.Package == "" {
		return nil
	}
	return Original(entries, entry)
}

// LastRepair returns the latest complete repair of a revision, or nil.
func LastRepair(entries []Entry, revision *Entry) *Entry {
	var last *Entry
	for i := range entries {
		if e := &entries[i]; e.Cause == Repair && e.Previous == revision.ID && e.Receipt != nil && (last == nil || byRevision(e, last) > 0) {
			last = e
		}
	}
	return last
}

func byRevision(a, b *Entry) int {
	return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.stored.Compare(b.stored.Time), cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.ID, b.ID))
}

// A Line holds the revisions of a package in a namespace, oldest first.
type Line []*Entry

// LineOf picks a package's revisions from the entries of one namespace, and points into them.
func LineOf(entries []Entry, pkg string) Line {
	var line Line
	for i := range entries {
		if e := &entries[i]; e.Package == pkg && e.Revision > 0 && !e.continues && e.HasBegun() && Original(entries, e) == e {
			line = append(line, e)
		}
	}
	slices.SortFunc(line, byRevision)
	return line
}

func (l Line) last(fits func(*Entry) bool) *Entry {
	for _, entry := range slices.Backward(l) {
		if fits(entry) {
			return entry
		}
	}
	return nil
}

// Head returns the latest revision, or nil.
func (l Line) Head() *Entry { return l.last(func(*Entry) bool { return true }) }

// Current returns the latest revision that was installed in full, or nil.
func (l Line) Current() *Entry { return l.last(func(e *Entry) bool { return e.Receipt != nil }) }

// LastGood returns the latest revision that succeeded, or nil. It looks no further back than the latest install:
// what came before that was uninstalled.
func (l Line) LastGood() *Entry {
	good := l.last(func(e *Entry) bool { return e.Outcome == Succeeded || e.Cause == Install })
	if good == nil || good.Outcome != Succeeded {
		return nil
	}
	return good
}

// Pinned returns the latest revision of a version that succeeded, or the one of that number if it is not 0, or nil.
func (l Line) Pinned(allows func(semver.Version) bool, number int) *Entry {
	return l.last(func(e *Entry) bool {
		return e.Outcome == Succeeded && allows(e.Version) && (number == 0 || number == e.Revision)
	})
}

// Kept returns the latest revisions, up to the limit. The last good one is among them however old it is, and so is the
// last good one of another release, which a rollback would go to.
func (l Line) Kept() Line {
	good := l.LastGood()
	before := l.last(func(e *Entry) bool { return e.Outcome == Succeeded && (good == nil || e.Content != good.Content) })
	kept := slices.Clone(l)
	for len(kept) > HistoryLimit {
		at := slices.IndexFunc(kept, func(e *Entry) bool { return e != good && e != before })
		kept = slices.Delete(kept, at, at+1)
	}
	return kept
}

// Failures returns the releases that have failed, and have not succeeded since.
func (l Line) Failures() []Failure {
	head := l.Head()
	if head == nil {
		return nil
	}
	// Two builds of one name that both fail must both be barred, or each would be tried in place of the other for ever.
	others := slices.DeleteFunc(slices.Clone(head.Failures), func(f Failure) bool {
		return f.CSV == head.CSV && (head.Outcome == Succeeded || f.Content == head.Content)
	})
	switch {
	case head.Cause == Recovery: // which may have the name of the failed release, with other content
		return head.Failures
	case head.Outcome == Succeeded:
		return others
	case head.Outcome != Failed:
		return head.Failures
	}
	failure := Failure{CSV: head.CSV, Version: head.Version, Content: head.Content, Retry: head.Retry}
	if good := l.LastGood(); good != nil {
		failure.From = good.CSV
	}
	return append(others, failure)
}

// Standing returns the failures that a Subscription with this value of operon.dev/retry does not try again.
func (l Line) Standing(retry string) []Failure {
	return slices.DeleteFunc(slices.Clone(l.Failures()), func(f Failure) bool { return retry != "" && retry != f.Retry })
}

// Next returns the lineage of the revision that would follow.
func (l Line) Next(cause Cause, why string) Lineage {
	next := Lineage{Revision: 1, Cause: cause, Why: why}
	if head := l.Head(); head != nil {
		next.Revision = head.Revision + 1
		if cause != Install {
			next.Previous, next.Failures = head.ID, l.Failures()
		}
	}
	return next
}
