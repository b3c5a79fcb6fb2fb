package notice

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/timeline"
)

const csvKind = v1alpha1.ClusterServiceVersionKind

var csvResource = schema.GroupResource{Group: v1alpha1.GroupName, Resource: "clusterserviceversions"}

// SeeSecret takes in the metadata of a Secret. Of that it keeps the name, the owners and the names of the keys:
// an annotation may hold the values. A Secret that stores a release is seen as that revision of its operator.
func SeeSecret(secret metav1.Object) Sight {
	if entry, isRelease := release.EntryOf(secret); isRelease {
		return seeRevision(&entry, secret.GetCreationTimestamp().Time)
	}
	s := sightOf(schema.GroupResource{Resource: "secrets"}, "Secret", secret)
	keys := map[string]any{}
	for _, writer := range s.writers {
		var fields struct {
			Data       map[string]struct{} `json:"f:data"`
			StringData map[string]struct{} `json:"f:stringData"`
		}
		if writer.FieldsV1 == nil || json.Unmarshal(writer.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		for _, field := range slices.AppendSeq(slices.Collect(maps.Keys(fields.Data)), maps.Keys(fields.StringData)) {
			if key, isKey := strings.CutPrefix(field, "f:"); isKey {
				keys[key] = hidden
			}
		}
	}
	s.Spec = &specState{Fields: bounded(map[string]any{"data": keys}), Version: secret.GetResourceVersion()}
	s.dateWrites()
	return s
}

type revisionState struct {
	Begun   bool            `json:"begun,omitempty"`
	Outcome release.Outcome `json:"outcome,omitempty"`

	release *release.Entry
}

// seeRevision files a revision under its ClusterServiceVersion, whose readers may know why it failed.
func seeRevision(entry *release.Entry, stored time.Time) Sight {
	s := Sight{State: State{
		Object:   timeline.Object{Group: csvResource.Group, Kind: csvKind, Namespace: entry.Namespace, Name: entry.CSV},
		Guard:    timeline.Guard{Resource: csvResource.String(), Namespace: entry.Namespace, Born: stored},
		Revision: &revisionState{Begun: entry.HasBegun(), Outcome: entry.Outcome, release: entry},
	}}
	if entry.Subscription != "" {
		s.Owners = []timeline.Object{{Group: v1alpha1.GroupName, Kind: v1alpha1.SubscriptionKind, Name: entry.Subscription}}
	}
	return s
}

func (s *Sight) revisionSince(before *State, clock Clock) (entries []timeline.Entry) {
	last, r := new(revisionState), s.Revision.release
	dated := clock.at
	if before != nil && before.Revision != nil {
		last = before.Revision
	} else {
		dated = clock.own // it may be from before the history began, and its dates are exact
	}
	cause, subject := string(cmp.Or(r.Cause, release.Install)), fmt.Sprintf("%s %s, revision %d", cmp.Or(r.Package, r.CSV), r.Version, r.Revision)
	tell := func(at metav1.Time, reason, why string) {
		entries = append(entries, timeline.Entry{
			Time: dated(at.Time), Type: timeline.Revision, Reason: reason, Message: strings.TrimSuffix(subject+": "+why, ": "),
			Warning: reason == cause+string(release.Failed),
		})
	}
	if s.Revision.Begun && !last.Begun {
		tell(r.Started(), cause, r.Why)
	}
	if r.Outcome != last.Outcome && r.Outcome != "" && r.Outcome != release.Progressing {
		tell(r.Finished, cause+string(r.Outcome), r.Message)
	}
	return entries
}
