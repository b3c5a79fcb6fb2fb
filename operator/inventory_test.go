package operator

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
)

func passWithAnnotations(annotations map[string]string) *pass {
	return &pass{key: client.ObjectKey{Namespace: "own"}, parent: &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}}
}

func TestOpensFormat1NoteOfKinds(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1/annotations.json")
	if err != nil {
		t.Fatal(err)
	}
	var annotations map[string]string
	if err := json.Unmarshal(text, &annotations); err != nil {
		t.Fatal(err)
	}
	p := passWithAnnotations(annotations)
	entry := func(group, kind, namespace string) string {
		k := newDynamicKind(declared.Kind{GroupVersionKind: schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind}})
		return p.entryFor(reference{k, client.ObjectKey{Namespace: namespace, Name: "child"}})
	}
	want := []string{entry("rbac.authorization.k8s.io", "ClusterRole", ""), entry("", "ConfigMap", "own"), entry("apps", "Deployment", "other")}
	if noted, err := p.notedKinds(); err != nil || !slices.Equal(sets.List(noted), want) {
		t.Errorf("the note has %q, %v; want %q", sets.List(noted), err, want)
	}
}

func TestANoteThatCannotBeUsedStalls(t *testing.T) {
	for note, want := range map[string]string{
		`{"format":2,"kinds":{}}`: "has format 2",
		`["ConfigMap"]`:           "not as the operator wrote it",
		`{"format":1,"kinds":[` + strings.Repeat(`"A",`, maxNotedKinds) + `"A"]}`: "not as the operator wrote it",
	} {
		_, err := passWithAnnotations(map[string]string{kindsAnnotation: note}).notedKinds()
		if got := outcomeOf(err); got.state != stalled || !strings.Contains(got.message, want) {
			t.Errorf("%.40s gives %+v, want a stall with %q", note, got, want)
		}
	}
	kinds := sets.New[string]()
	for i := range maxNotedKinds + 1 {
		kinds.Insert("ConfigMap/n" + strconv.Itoa(i))
	}
	if got := outcomeOf(passWithAnnotations(nil).saveNote(t.Context(), kinds)); got.state != stalled || !strings.Contains(got.message, "more than 500 kinds") {
		t.Errorf("saving too many kinds gives %+v", got)
	}
}

func FuzzNoteOfKinds(f *testing.F) {
	for _, note := range []string{`{"format":1,"kinds":["Job.batch/a"]}`, `{"format":2}`, `null`, `{"format":1,"kinds":7}`} {
		f.Add(note)
	}
	f.Fuzz(func(t *testing.T, note string) {
		noted, err := passWithAnnotations(map[string]string{kindsAnnotation: note}).notedKinds()
		if got := outcomeOf(err); err != nil && (got.state != stalled || got.reason != reasonInvalidAnnotation) || len(noted) > maxNotedKinds {
			t.Errorf("%q gives %d kinds and %+v", note, len(noted), got)
		}
	})
}
