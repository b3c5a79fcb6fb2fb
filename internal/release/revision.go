package release

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
)

// A Cause is why a release is installed.
type Cause string

const (
	// Install is the first release of a package in a namespace.
	Install Cause = "Install"
	// Upgrade follows the catalog's graph, or a pin to a later release that was installed before.
	Upgrade Cause = "Upgrade"
	// Rollback follows a pin to an earlier release.
	Rollback Cause = "Rollback"
	// Recovery brings back the last good release after one that did not succeed.
	Recovery Cause = "Recovery"
	// Repair installs the current revision again, and is no revision of its own.
	Repair Cause = "Repair"
	// Adoption records what OLM had installed.
	Adoption Cause = "Adoption"
)

// A Lineage is a release's place among those of its package in its namespace.
type Lineage struct {
	// Revision counts from 1. A repair has the number of the revision that it repeats.
	Revision int   `json:"revision,omitempty"`
	Cause    Cause `json:"cause,omitempty"`
	// Why is a sentence that names nothing but releases and versions, so anybody who sees the operator may read it.
	Why string `json:"why,omitempty"`
	// Previous is the ID of the release that this one replaces, which may be installed only in part, or that it repairs.
	Previous string `json:"previous,omitempty"`
	// Repeats is, for a repair, the cause of the revision that it repeats.
	Repeats Cause `json:"repeats,omitempty"`
	// Failures are those of all earlier revisions. Each revision hands them on, so that they outlast the history's bound.
	Failures []Failure `json:"failures,omitempty"`
	// PassesOver names the releases that would have come first, and that the checks refuse.
	PassesOver []string `json:"passesOver,omitempty"`
}

// GoesBack reports whether the release returns to an earlier one, or repairs such a return.
// The cluster may then have later CRDs than it does.
func (l Lineage) GoesBack() bool {
	back := []Cause{Rollback, Recovery}
	return slices.Contains(back, l.Cause) || slices.Contains(back, l.Repeats)
}

// A Failure is a release that is not to be tried again unasked.
type Failure struct {
	CSV     string         `json:"csv"`
	Version semver.Version `json:"version"`
	Content string         `json:"content"`
	// From names the ClusterServiceVersion that was the last good one then.
	From string `json:"from,omitempty"`
	// Retry is the value that the Subscription's annotation operon.dev/retry had then.
	Retry string `json:"retry,omitempty"`
}

// A Heading is what the metadata of a stored release says of it, so that a history needs no bundle.
type Heading struct {
	Lineage
	Package string         `json:"package"`
	CSV     string         `json:"csv"`
	Version semver.Version `json:"version"`
	Source  Source         `json:"source"`
	// Content is what [Content] returns for the bundle.
	Content string `json:"content"`
}

// Heading returns the release's heading.
func (r *Release) Heading() Heading {
	return Heading{
		Lineage: r.Lineage, Package: r.Bundle.Package, CSV: r.Bundle.CSV.Name, Version: r.Bundle.CSV.Spec.Version.Version,
		Source: r.Source, Content: Content(r.Bundle),
	}
}

// Content returns a digest of a bundle's manifests. It does not change with the bundle's place in a catalog.
func Content(b *bundle.Bundle) string {
	text, _ := json.Marshal([]any{b.CSV, b.Objects}) // they were read from JSON
	return digest(text)[:32]
}

// An Outcome is what has become of a revision.
type Outcome string

const (
	// Progressing is that of one which has begun, and has no other outcome yet.
	Progressing Outcome = "Progressing"
	// Succeeded is that of one which was healthy for as long as the soak. It stays, whatever happens later.
	Succeeded Outcome = "Succeeded"
	// Failed is that of one which missed its deadline. It can still succeed while nothing has taken its place.
	Failed Outcome = "Failed"
	// Abandoned is that of one which was given up before its deadline, and may be tried again.
	Abandoned Outcome = "Abandoned"
)

// Progress is the part of a revision that changes.
type Progress struct {
	// Begun is when its plan was about to make the first write. A first install mostly has only its receipt's time.
	Begun metav1.Time `json:"begun,omitzero"`
	// Spent is how much of its deadline is known to be used up.
	Spent    metav1.Duration `json:"spent,omitzero"`
	Outcome  Outcome         `json:"outcome,omitempty"`
	Finished metav1.Time     `json:"finished,omitzero"`
	// Message says why it did not succeed. It may name Pods and other objects of the operator's namespace.
	Message string `json:"message,omitempty"`
	// Retry is for [Failure.Retry].
	Retry string `json:"retry,omitempty"`
}

// ErrSuperseded is the error of [Begin] for a release that must write no more.
var ErrSuperseded = errors.New("another revision has taken the place of this one")

// Begin is called before a plan's first write, on each attempt. From then on the release is a revision, its deadline
// runs, and what it has written is undone if it does not succeed. The reader should be the API server.
// A first install has nothing to undo, and is spared the write.
func Begin(ctx context.Context, reader client.Reader, writer client.Writer, r *Release, id string) error {
	if r.Previous == "" {
		return nil
	}
	entries, err := List(ctx, reader, r.Namespace)
	if err != nil {
		return err
	}
	if !LineOf(entries, r.Bundle.Package).admits(r.Lineage, id) {
		return ErrSuperseded
	}
	entry := Find(entries, id)
	if entry == nil {
		return fmt.Errorf("%w: %s", ErrNotStored, id)
	} else if entry.HasBegun() || r.Cause == Repair {
		return nil
	}
	return Record(ctx, writer, entry, Progress{Begun: metav1.Now()})
}

// admits reports whether a release is the latest revision, or may follow that. One that has succeeded after all is not
// recovered from: it may have migrated objects since, which a recovery would not take back.
func (l Line) admits(next Lineage, id string) bool {
	head := l.Head()
	return head == nil || head.ID == id || head.ID == next.Previous && (next.Cause != Recovery || head.Outcome != Succeeded)
}

// Record replaces the progress of a revision, in the cluster and in the entry, unless that has changed since it was read.
func Record(ctx context.Context, writer client.Writer, entry *Entry, progress Progress) error {
	if err := annotate(ctx, writer, entry, progressAnnotation, progress); err != nil {
		return err
	}
	entry.Progress = progress
	return nil
}

// Conclude records the outcome of a revision, as [Record] does.
func Conclude(ctx context.Context, writer client.Writer, entry *Entry, outcome Outcome, message, retry string) error {
	return Record(ctx, writer, entry, Progress{Begun: entry.Begun, Outcome: outcome, Finished: metav1.Now(), Message: message, Retry: retry})
}

// annotate fails with a conflict if the entry was read from the cluster, and its Secret has changed since.
func annotate(ctx context.Context, writer client.Writer, entry *Entry, name string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// Metadata alone, so that the answer does not carry the release.
	key := partKey(entry.ID, 0)
	before := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	before.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	after := before.DeepCopy()
	after.ResourceVersion, after.Annotations = entry.resourceVersion, map[string]string{name: string(text)}
	if err := writer.Patch(ctx, after, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("set %s on the Secret %s: %w", name, key, err)
	}
	entry.resourceVersion = after.ResourceVersion
	return nil
}
