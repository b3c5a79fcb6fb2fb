package notice

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/timeline"
)

var noon = time.Date(2026, 12, 31, 12, 0, 0, 0, time.UTC)

func see(t *testing.T, kind, fields string) Sight {
	t.Helper()
	named := schema.ParseGroupKind(kind)
	object := new(unstructured.Unstructured)
	if err := yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, %s}", named.WithVersion("v1").GroupVersion(), named.Kind, fields), object); err != nil {
		t.Fatal(err)
	}
	object.SetName("x")
	return See(schema.GroupResource{Group: named.Group, Resource: strings.ToLower(named.Kind) + "s"}, object)
}

// stored is a sight as the next one meets it.
func stored(t *testing.T, s Sight) *State {
	t.Helper()
	state := new(State)
	if text, err := json.Marshal(&s.State); err != nil || json.Unmarshal(text, state) != nil {
		t.Fatalf("%s, %v", text, err)
	}
	return state
}

func describe(entries []timeline.Entry) string {
	var lines []string
	for _, e := range entries {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(map[bool]string{true: "!"}[e.Warning], e.Reason, " ", e.Message, " ", strings.Join(e.Notes(), ", "))), " "))
	}
	return strings.Join(lines, "; ")
}

func TestWhatEachVersionTells(t *testing.T) {
	condition := func(fields string) string { return "status: {conditions: [{" + fields + "}]}" }
	container := func(fields string) string { return "status: {containerStatuses: [{name: c, " + fields + "}]}" }
	const killed = "{terminated: {exitCode: 137, reason: OOMKilled, message: its last words}}"
	written := func(manager, second, field string) string {
		return fmt.Sprintf(`{manager: %s, time: "2026-12-31T11:00:%sZ", fieldsV1: {"f:spec": {"f:%s": {}}}}`, manager, second, field)
	}
	// Each story is a first version, and then pairs of a version and what it tells.
	for kind, stories := range map[string][][]string{
		"Node": {{
			condition(`type: Ready, status: "True", lastHeartbeatTime: a`), condition(`type: Ready, status: "True", lastHeartbeatTime: b`), "",
			condition(`type: Ready, status: Unknown, reason: NodeStatusUnknown`), "!Died NodeStatusUnknown",
			condition(`type: Ready, status: "True"`), "Ready=True",
		}},
		"Pod": {{
			container("state: {running: {}}"), container("state: " + killed), "!Crashed container c exited with status 137 (OOMKilled)",
			container("state: {waiting: {}}, lastState: " + killed), "",
			container("restartCount: 1, state: {running: {}}, lastState: " + killed), "Restarted container c",
			container("restartCount: 4, state: {running: {}}, lastState: " + killed),
			"!Crashed container c exited with status 137 (OOMKilled); Restarted container c 4 times so far, 2 unseen since the last entry",
		}, {
			container("state: {running: {}}"), `metadata: {deletionTimestamp: "2026-12-31T12:00:00Z"}, ` + container("state: "+killed), "Deleting",
		}},
		"Kiln.example.com": {{
			"spec: {}", condition(`type: Ready, status: "False", reason: Cold`), "Ready=False Cold",
			condition(`type: Ready, status: "False", reason: Cold, message: 20 degrees`), "",
			condition(`type: Degraded, status: "True"`), "!Degraded=True",
			"status: {conditions: {odd: shape}, phase: 3}", "Degraded cleared",
			"status: {phase: Failed}", "!Failed",
		}, {
			"spec: {heat: 1, glaze: [a]}", "spec: {heat: 9007199254740993, glaze: [a, b], door: ''}", `Changed spec.door: (none) → "", spec.glaze, spec.heat: 1 → 9007199254740993`,
		}, {
			"spec: {a: 1, b: 1}",
			"spec: {a: 2, b: 1}, metadata: {managedFields: [" + written("ann", "01", "a") + ", " + written("bob", "01", "b") + "]}", "Changed spec.a: 1 → 2 by ann",
			"spec: {a: 2, b: 2}, metadata: {managedFields: [" + written("ann", "01", "a") + ", " + written("bob", "01", "b") + "]}", "Changed spec.b: 1 → 2 by bob",
			"spec: {a: 2}, metadata: {managedFields: [" + written("ann", "01", "a") + "]}", "Changed spec.b: 2 → (none)",
		}, {
			"spec: {password: first-value}, metadata: {generation: 1}", "spec: {password: first-value}, metadata: {generation: 1, labels: {a: b}}", "",
			"spec: {password: other-value}, metadata: {generation: 2}", "Changed a value that looks secret and is not recorded, or else the metadata",
		}},
		"ConfigMap": {{
			`data: {password: first-value}, metadata: {resourceVersion: "1"}`,
			`data: {password: other-value}, metadata: {resourceVersion: "2", labels: {a: b}}`, "Changed a value that looks secret and is not recorded, or else the metadata",
		}},
	} {
		for _, story := range stories {
			before := stored(t, see(t, kind, story[0]))
			for step := range slices.Chunk(story[1:], 2) {
				sight := see(t, kind, step[0])
				if got := describe(sight.Since(before, Clock{Now: noon})); got != step[1] {
					t.Errorf("%s %s\ntells %q\nwant  %q", kind, step[0], got, step[1])
				}
				before = stored(t, sight)
				if again := see(t, kind, step[0]); len(again.Since(before, Clock{Now: noon})) > 0 {
					t.Errorf("%s %s tells something when it is seen again", kind, step[0])
				}
			}
		}
	}
}

func TestWhatIsFoundAtTheStartIsNotNews(t *testing.T) {
	sight := see(t, "Node", `metadata: {creationTimestamp: "2026-12-31T11:00:00Z"}`)
	if got := sight.Since(nil, Clock{Now: noon, Began: noon}); len(got) > 0 {
		t.Errorf("got %s", describe(got))
	}
	if got := sight.Since(nil, Clock{Now: noon, Began: noon.Add(-2 * time.Hour)}); describe(got) != "Joined" || !got[0].Time.Equal(noon.Add(-time.Hour)) {
		t.Errorf("one that joined unseen tells %v", got)
	}
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	many := func(letter string) (fields string) {
		for i := range 30 {
			fields += fmt.Sprintf("k%d: %s, ", i, strings.Repeat(letter, 30<<10))
		}
		return "data: {" + fields + "}"
	}
	for name, versions := range map[string]func(letter string) string{
		"a long value": func(letter string) string { return "data: {k: " + strings.Repeat(letter, 1<<20) + "}" },
		"many values":  many,
		"deep nesting": func(letter string) string {
			return strings.Repeat("a: {", 2000) + "b: " + letter + strings.Repeat("}", 2000)
		},
		"scattered": func(letter string) string {
			return `data: {k: "` + strings.Repeat(`1\n2\n3\n`+letter+`\n`, 4000) + `"}`
		},
		"many lines": func(letter string) string { return `data: {k: "` + strings.Repeat(letter+`\n`, 15_000) + `"}` },
	} {
		before, sight := stored(t, see(t, "ConfigMap", versions("p"))), see(t, "ConfigMap", versions("q"))
		entries := sight.Since(before, Clock{Now: noon})
		if len(entries) != 1 || len(entries[0].Diff) > longestDiff+len("…") || len(sight.Spec.Fields) > longestSpec {
			t.Errorf("%s: %d bytes are kept, and it tells %.200s", name, len(sight.Spec.Fields), describe(entries))
		}
	}
}

func TestEvents(t *testing.T) {
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: "mine", Name: "e", ResourceVersion: "1"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "theirs", Name: "web"},
		Message:        strings.Repeat("é", longestMessage), LastTimestamp: metav1.NewTime(noon.Add(time.Hour)),
	}
	first := SeeEvent(event)
	entry := first.Since(nil, Clock{Now: noon})[0]
	if entry.Object.Namespace != "mine" || first.Guard.Namespace != "mine" {
		t.Errorf("an Event of one namespace is filed under %v, for %v", entry.Object, first.Guard)
	}
	if !entry.Time.Equal(noon) || len(entry.Message) > longestMessage+len("…") {
		t.Errorf("it is dated %s, with %d bytes", entry.Time, len(entry.Message))
	}
	if again := SeeEvent(event); len(again.Since(stored(t, first), Clock{Now: noon})) > 0 {
		t.Error("one version is recorded twice")
	}
}
