package notice

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/internal/timeline"
)

type eventState struct {
	Version string `json:"version"`
	Count   int64  `json:"count"`
	// Dated is the time that the version gives itself, in microseconds.
	Dated int64 `json:"dated"`
}

// SeeEvent takes in one version of an Event.
func SeeEvent(event *corev1.Event) Sight {
	about := event.InvolvedObject
	object := timeline.Object{
		Group: clip(groupOf(about.APIVersion), longestWord), Kind: clip(about.Kind, longestWord), Name: clip(about.Name, longestWord),
	}
	// An Event can name any namespace, and would let a tenant write in another's history.
	if about.Namespace != "" {
		object.Namespace = event.Namespace
	}
	if object.Kind == "" || object.Name == "" {
		object = timeline.Object{Kind: "Event", Namespace: event.Namespace, Name: event.Name}
	}
	series := cmp.Or(event.Series, &corev1.EventSeries{})
	dated := cmp.Or(series.LastObservedTime.Time, event.LastTimestamp.Time, event.EventTime.Time, event.FirstTimestamp.Time, event.CreationTimestamp.Time)
	count := int64(max(series.Count, event.Count, 1))
	return Sight{
		State: State{
			Object: object, Guard: timeline.Guard{Resource: "events", Namespace: event.Namespace, Born: event.CreationTimestamp.Time},
			Event: &eventState{Version: event.ResourceVersion, Count: count, Dated: dated.UnixMicro()},
		},
		told: timeline.Entry{
			Time: dated, Type: timeline.Event, Warning: event.Type == corev1.EventTypeWarning, Reason: event.Reason, Message: event.Message,
			By: clip(cmp.Or(event.ReportingController, event.Source.Component), longestWord), Count: count,
		},
	}
}

func (s *Sight) eventSince(before *State, clock Clock) []timeline.Entry {
	last := new(eventState)
	if before != nil && before.Event != nil {
		last = before.Event
	}
	if last.Version == s.Event.Version {
		return nil
	}
	entry := s.told
	if last.Dated == s.Event.Dated || entry.Time.Before(time.Unix(0, 0)) {
		entry.Time = time.Time{} // this version has no date of its own
	}
	entry.Time, entry.Unseen = clock.own(entry.Time), max(s.Event.Count-last.Count-1, 0)
	return []timeline.Entry{entry}
}
