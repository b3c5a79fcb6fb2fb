// Package timeline is what happened in a cluster: its entries, the queries for them, and a client that asks.
//
// Beneath it, notice decides what is worth an entry, recorder watches the cluster, store keeps the file,
// and service runs those and answers through the API server.
package timeline

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is the aggregated API. It has two objects, which are views of the same history, and no list.
var Resource = schema.GroupVersionResource{Group: "timeline.operon.dev", Version: "v1alpha1", Resource: "timelines"}

// Kind is that of both objects.
const Kind = "Timeline"

// ServiceName is that of the Service through which the API server reaches the recorder.
const ServiceName = "operon-timeline"

// The names of the objects.
const (
	EntriesView = "entries"
	LanesView   = "lanes"
)

// A Type says where an entry comes from.
type Type string

// The types of entries.
const (
	// Event is one version of an Event.
	Event Type = "Event"
	// Lifecycle is the start or the end of an object.
	Lifecycle Type = "Lifecycle"
	// Condition is a change of a condition, or of the phase.
	Condition Type = "Condition"
	// Container is a crash or a restart.
	Container Type = "Container"
	// Change is one of a spec, or of the data of a ConfigMap or a Secret.
	Change Type = "Change"
	// Revision is a step of an operator's install, upgrade or rollback.
	Revision Type = "Revision"
	// Gap is time that the recorder did not see. It concerns no object, and no filter hides it.
	Gap Type = "Gap"
)

// Types returns those that a query can ask for.
func Types() []Type { return []Type{Event, Lifecycle, Condition, Container, Change, Revision} }

// An Object is known by its name, so that its history goes on when it is deleted and made again.
type Object struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String returns "Kind/name".
func (o Object) String() string { return o.Kind + "/" + o.Name }

// GroupKind returns the object's kind.
func (o Object) GroupKind() schema.GroupKind { return schema.GroupKind{Group: o.Group, Kind: o.Kind} }

// Qualified returns "Kind.group/name", which [ParseObject] reads.
func (o Object) Qualified() string { return o.GroupKind().String() + "/" + o.Name }

// ParseObject reads "KIND/NAME" or "KIND.GROUP/NAME". It leaves the kind as it is spelled.
func ParseObject(text string) (Object, bool) {
	kind, name, _ := strings.Cut(text, "/")
	parsed := schema.ParseGroupKind(kind)
	return Object{Group: parsed.Group, Kind: parsed.Kind, Name: name}, parsed.Kind != "" && name != ""
}

// An Entry is one thing that happened.
type Entry struct {
	// ID grows in the order of recording, which is not always that of Time. A gap has none.
	ID      int64     `json:"id,omitempty"`
	Time    time.Time `json:"time"`
	Type    Type      `json:"type"`
	Object  Object    `json:"object,omitzero"`
	Warning bool      `json:"warning,omitempty"`
	Reason  string    `json:"reason"`
	Message string    `json:"message,omitempty"`
	// By is the field manager of a change, or the reporter of an Event.
	By string `json:"by,omitempty"`
	// Diff holds the hunks of a unified diff of YAML.
	Diff string `json:"diff,omitempty"`
	// Count is how often an Event had happened by this version. Unseen is how many of the occurrences since the version
	// before have no version of their own: their times and texts are lost.
	Count  int64 `json:"count,omitempty"`
	Unseen int64 `json:"unseen,omitempty"`
	// Until is the end of a gap.
	Until time.Time `json:"until,omitzero"`
}

// Notes returns, as phrases, what there is to know besides the message.
func (e Entry) Notes() (notes []string) {
	if e.Type == Gap && e.Until.After(e.Time) {
		notes = append(notes, "for "+FormatSpan(e.Until.Sub(e.Time)))
	}
	if e.Count > 1 {
		notes = append(notes, fmt.Sprintf("%d times so far", e.Count))
	}
	if e.Unseen > 0 {
		notes = append(notes, fmt.Sprintf("%d unseen since the last entry", e.Unseen))
	}
	if e.By != "" {
		notes = append(notes, "by "+e.By)
	}
	return notes
}

// DiffTellsMore reports whether the diff has a change that the message does not spell out.
func (e Entry) DiffTellsMore() bool {
	return strings.Count(e.Diff, "\n+")+strings.Count(e.Diff, "\n-") > 2*strings.Count(e.Message, " → ")
}

// A Guard says who may see an entry: those who may read a resource in a namespace. Its JSON is stored.
type Guard struct {
	// Resource is as in "deployments.apps".
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	// Born is when the entry's source was made, which tells a namespace from an earlier one of its name.
	Born time.Time `json:"born"`
}

// A Tone ranks entries, so that a stretch of time can be drawn as the most notable one in it.
type Tone int

// The tones, least notable first. They are stored.
const (
	Plain Tone = iota
	Changed
	Released
	Alarming
)

// Tone returns the entry's.
func (e Entry) Tone() Tone {
	switch {
	case e.Warning:
		return Alarming
	case e.Type == Revision:
		return Released
	case e.Type == Change:
		return Changed
	}
	return Plain
}

// A Page is the answer to a [Query]. It has Entries or Groups, by the view that was asked for.
type Page struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	// Entries are the newest first or, with [Query.After], in the order of recording.
	Entries []Entry `json:"entries,omitempty"`
	Groups  []Group `json:"groups,omitempty"`
	// Gaps are those within the query's time, oldest first.
	Gaps []Entry `json:"gaps,omitempty"`
	// Continue is set if there is more, which [Query.Continue] gets.
	Continue string `json:"continue,omitempty"`
	// Latest is for [Query.After], to get what is recorded after this answer.
	Latest string `json:"latest,omitempty"`
	// Begins is when the history does. What came before was not recorded, or has been dropped.
	Begins time.Time `json:"begins"`
	// Trouble says why nothing is being recorded, if that is so.
	Trouble string `json:"trouble,omitempty"`
}

// A Group holds lanes of one kind.
type Group struct {
	Group string `json:"group,omitempty"`
	Kind  string `json:"kind"`
	// Total is how many lanes of the kind the query has, which is counted only for the history of one object.
	Total int    `json:"total,omitempty"`
	Lanes []Lane `json:"lanes"`
}

// Slots is how many equal parts the time of a lane has.
const Slots = 120

// A Lane sums up the entries of one object.
type Lane struct {
	Object Object `json:"object"`
	Marks  []Mark `json:"marks"`
}

// A Mark stands for the entries in one of a lane's slots.
type Mark struct {
	Slot  int  `json:"slot"`
	Count int  `json:"count"`
	Tone  Tone `json:"tone"`
}
