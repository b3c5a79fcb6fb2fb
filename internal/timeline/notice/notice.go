// Package notice decides what is worth an entry, from an object as it is and what was kept of it as it was.
// It does no I/O, and what it gives to be kept holds no value of a Secret.
package notice

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/timeline"
)

// longestMessage is in bytes. Kubernetes bounds the text of some Events only by the size of a request.
const longestMessage = 4 << 10

var (
	podKind  = schema.GroupKind{Kind: "Pod"}
	nodeKind = schema.GroupKind{Kind: "Node"}
)

// A State is what is kept of an object between two sights of it. Its JSON is part of the stored format.
type State struct {
	// Object is what the entries are about. For an Event that is not the Event itself.
	Object timeline.Object `json:"object"`
	Guard  timeline.Guard  `json:"guard"`

	Event    *eventState    `json:"event,omitempty"`
	Revision *revisionState `json:"revision,omitempty"`

	Deleting   bool             `json:"deleting,omitempty"`
	Spec       *specState       `json:"spec,omitempty"`
	Conditions []conditionState `json:"conditions,omitempty"`
	Containers []containerState `json:"containers,omitempty"`
}

// A Sight is an object as it was just seen.
type Sight struct {
	State
	// Owners have no namespace: each is in that of the object, or in none.
	Owners []timeline.Object

	writers []metav1.ManagedFieldsEntry
	// told is the entry of an Event.
	told timeline.Entry
}

// A Clock places what was seen in time.
type Clock struct {
	// Now is when the object was seen.
	Now time.Time
	// Began is when the history does. What was made before is taken as it is found.
	Began time.Time
	// Missed, if a gap has just ended, is when that began.
	Missed time.Time
}

// at returns the time of a change that an object dates itself. That date is coarse and often stale,
// so it counts only if it falls in a gap.
func (c Clock) at(own time.Time) time.Time {
	if !c.Missed.IsZero() && !own.Before(c.Missed.Truncate(time.Second)) {
		return c.own(own)
	}
	return c.Now
}

// own returns a date that is trusted, refined by the present if it is the same second. It is never in the future.
func (c Clock) own(date time.Time) time.Time {
	if date.IsZero() || date.After(c.Now) || date.Equal(c.Now.Truncate(time.Second)) {
		return c.Now
	}
	return date
}

// See takes in an object of any kind but Event and Secret.
func See(resource schema.GroupResource, object *unstructured.Unstructured) Sight {
	s := sightOf(resource, object.GroupVersionKind().Kind, object)
	s.Spec, s.Conditions = specOf(object), conditionsOf(object)
	if s.Object.GroupKind() == podKind {
		s.Containers = containersOf(object)
	}
	s.dateWrites()
	return s
}

func sightOf(resource schema.GroupResource, kind string, object metav1.Object) Sight {
	s := Sight{State: State{
		Object:   timeline.Object{Group: resource.Group, Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()},
		Guard:    timeline.Guard{Resource: resource.String(), Namespace: object.GetNamespace(), Born: object.GetCreationTimestamp().Time},
		Deleting: object.GetDeletionTimestamp() != nil,
	}}
	for _, owner := range object.GetOwnerReferences() {
		s.Owners = append(s.Owners, timeline.Object{Group: groupOf(owner.APIVersion), Kind: owner.Kind, Name: owner.Name})
	}
	if labels := object.GetLabels(); labels[olm.OwnerLabel] != "" && labels[olm.OwnerKindLabel] == csvKind && labels[olm.OwnerNamespaceLabel] == object.GetNamespace() {
		s.Owners = append(s.Owners, timeline.Object{Group: csvResource.Group, Kind: csvKind, Name: labels[olm.OwnerLabel]})
	}
	for _, writer := range object.GetManagedFields() {
		if writer.Subresource != "status" && writer.Time != nil {
			s.writers = append(s.writers, writer)
		}
	}
	return s
}

func groupOf(apiVersion string) string {
	return schema.FromAPIVersionAndKind(apiVersion, "").Group
}

// Since returns the entries for what has happened since a state was kept. That is nil at the first sight.
func (s *Sight) Since(before *State, clock Clock) (entries []timeline.Entry) {
	switch {
	case s.Event != nil:
		entries = s.eventSince(before, clock)
	case s.Revision != nil:
		entries = s.revisionSince(before, clock)
	case before == nil && s.Guard.Born.Before(clock.Began.Truncate(time.Second)):
	case before == nil:
		entries = append([]timeline.Entry{s.birth(clock)}, s.statusSince(&State{}, clock)...)
	default:
		entries = append(s.changeSince(before, clock), s.statusSince(before, clock)...)
	}
	for i := range entries {
		entries[i].Object, entries[i].Reason, entries[i].Message = s.Object, clip(entries[i].Reason, longestWord), clip(entries[i].Message, longestMessage)
	}
	return entries
}

func (s *Sight) birth(clock Clock) timeline.Entry {
	const promptly = 2 * time.Second
	entry := timeline.Entry{Time: clock.Now, Type: timeline.Lifecycle, Reason: "Created"}
	if clock.Now.Sub(s.Guard.Born) > promptly {
		entry.Time = s.Guard.Born
	}
	if s.Object.GroupKind() == nodeKind {
		entry.Reason = "Joined"
	}
	if len(s.writers) == 1 {
		entry.By = s.writers[0].Manager
	}
	return entry
}

func (s *Sight) statusSince(before *State, clock Clock) (entries []timeline.Entry) {
	if s.Deleting && !before.Deleting {
		entries = append(entries, timeline.Entry{Time: clock.Now, Type: timeline.Lifecycle, Reason: "Deleting"})
	}
	return append(append(entries, s.containersSince(before, clock)...), s.conditionsSince(before, clock)...)
}

// Gone returns the entries for the end of an object. It is unseen if it was only found to be missing.
func (s *State) Gone(now time.Time, unseen bool) []timeline.Entry {
	if s.Event != nil || s.Revision != nil {
		return nil // their end is housekeeping
	}
	entry := timeline.Entry{Time: now, Type: timeline.Lifecycle, Object: s.Object, Reason: "Deleted"}
	if s.Object.GroupKind() == nodeKind {
		entry.Reason = "Left"
	}
	if unseen {
		entry.Message = "at some time in the gap before"
	}
	return []timeline.Entry{entry}
}

// longestWord bounds names and reasons that Kubernetes does not.
const longestWord = 320

func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
