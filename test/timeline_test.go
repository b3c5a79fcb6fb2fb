package test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/version"
)

// history waits until "operon timeline" shows each of some phrases, in their order, and returns all that it shows.
func (s shopper) history(t *testing.T, args string, phrases ...string) (entries []timeline.Entry, text string) {
	t.Helper()
	testbed.Eventually(t, "timeline "+args, func() error {
		result := s.up.Run(t, append(strings.Fields("timeline -o json "+args), "--kubeconfig", s.kubeconfig)...)
		if entries, text = nil, ""; json.Unmarshal([]byte(result.Stdout), &entries) != nil {
			return errors.New(result.String())
		}
		for _, e := range entries {
			text += strings.Join(strings.Fields(fmt.Sprintln(e.Object, e.Reason, e.Message, strings.Join(e.Notes(), " "))), " ") + "\n"
		}
		rest, found := text, false
		for _, phrase := range phrases {
			if _, rest, found = strings.Cut(rest, phrase); !found {
				return fmt.Errorf("no %q at its place in:\n%s", phrase, text)
			}
		}
		return nil
	})
	return entries, text
}

func mustLack(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			t.Errorf("%q is in:\n%s", phrase, text)
		}
	}
}

// A chronicle is an "up" of its own, which gets nodes, and is stopped, killed and damaged.
type chronicle struct{ shopper }

func (c chronicle) kubectl(t *testing.T, line string, more ...string) {
	t.Helper()
	c.up.MustRun(t, append(strings.Fields("kubectl "+line), more...)...)
}

func TestTimeline(t *testing.T) {
	t.Parallel()
	up := testbed.Start(t, "--simulate-pods")
	c := chronicle{shopper{up, up.Kubeconfig()}}
	t.Run("every version of an Event", c.testEvents)
	t.Run("changes, and deleted children", c.testFamily)
	t.Run("nodes and crashes", c.testFailures)
	t.Run("secrets", c.testSecrets)
	t.Run("tenants", c.testTenants)
	t.Run("a kind that is left out for a while", c.testOptOut)
	t.Run("mistakes", c.testMistakes)
	t.Run("restarts", c.testRestarts)
	t.Run("damage", c.testDamage)
}

func (c chronicle) testEvents(t *testing.T) {
	start := time.Now().Add(-time.Hour).Truncate(time.Second)
	for i, count := range []int{1, 2, 9} {
		c.up.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: knock}, involvedObject: {apiVersion: v1, kind: Service, namespace: default, name: door},
			type: Warning, reason: Knock, message: "try %d \e[2J", count: %d, lastTimestamp: %q}`, i, count, start.Add(time.Duration(i)*10*time.Minute).UTC().Format(time.RFC3339)))
	}
	c.kubectl(t, "delete event knock")
	entries, _ := c.history(t, "svc/door", "try 0", "try 1", "try 2", "9 times so far 6 unseen")
	for i, entry := range entries {
		if want := start.Add(time.Duration(i) * 10 * time.Minute); len(entries) != 3 || !entry.Time.Equal(want) {
			t.Errorf("version %d of %d is dated %s, want %s", i, len(entries), entry.Time, want)
		}
	}
	if entries, text := c.history(t, "--since 55m --until 45m", "try 1"); len(entries) != 1 {
		t.Errorf("those ten minutes have:\n%s", text)
	}
	mustLack(t, c.run(t, "timeline --grep TRY.[02]"), "\x1b", "try 1")
	c.expectPhrases(t, "timeline --warnings --limit 1", "Service/door Event! Knock try 2")
}

func (c chronicle) testFamily(t *testing.T) {
	c.kubectl(t, "create deployment neighbour --image images.invalid/web:1")
	c.kubectl(t, "create deployment web --image images.invalid/web:1")
	c.history(t, "deploy/web", "Deployment/web Available=True")
	c.kubectl(t, "set image deployment/web web=images.invalid/web:2 --field-manager ann")
	c.kubectl(t, "rollout status deployment/web")
	c.kubectl(t, "delete deployment web --cascade=foreground")
	_, text := c.history(t, "deployment/web", "Deployment/web Created", "ReplicaSet/web-", "Pod/web-",
		"containers[0].image: images.invalid/web:1 → images.invalid/web:2 by ann", "Deployment/web Deleted")
	if mustLack(t, text, "neighbour"); strings.Count(text, " Deleted\n") != 5 {
		t.Errorf("want the ends of the Deployment, two ReplicaSets and two Pods in:\n%s", text)
	}

	c.kubectl(t, "create configmap settings", "--from-literal=file=a\nb\nc\n")
	c.kubectl(t, "label configmap settings is=no-change")
	c.kubectl(t, "patch configmap settings --field-manager bob -p", `{"data": {"file": "a\nB\nc\n"}}`)
	if entries, _ := c.history(t, "cm/settings", "Changed data.file by bob"); len(entries) != 2 || !strings.Contains(strings.Join(strings.Fields(entries[1].Diff), " "), "a - b + B c") {
		t.Errorf("got %+v", entries)
	}
}

func (c chronicle) testFailures(t *testing.T) {
	c.up.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: far}}")
	for _, status := range []string{"True", "Unknown"} {
		c.kubectl(t, "patch node far --subresource status -p", `{"status": {"conditions": [{"type": "Ready", "status": "`+status+`"}]}}`)
	}
	c.kubectl(t, "delete node far")
	c.history(t, "node/far", "Joined", "Ready=True", "Died", "Left")

	c.kubectl(t, "run frail --image "+version.Image+" -- no-such-command")
	c.history(t, "pod/frail", "Crashed container frail exited with status 2", "Restarted container frail", "Crashed")
	c.kubectl(t, "delete pod frail")
}

func (c chronicle) testSecrets(t *testing.T) {
	values := []string{"first-hush-hush", "second-hush-hush", "third-hush-hush"}
	for _, value := range values {
		// kubectl repeats all of it in an annotation.
		c.up.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: login, annotations: {copy: %[1]s}, labels: {copy: %[1]s}}, stringData: {pin: %[1]s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: careless}, data: {db_password: %[1]s}}`, value))
	}
	c.kubectl(t, "delete secret/login configmap/careless")
	c.history(t, "secret/login", "Created", "Changed", "Changed", "Deleted")
	c.history(t, "configmap/careless", "Changed a value that looks secret", "Deleted")
	files, _ := filepath.Glob(filepath.Join(c.up.Dir, "timeline", "timeline.db*"))
	var stored []byte
	for _, file := range files {
		content, _ := os.ReadFile(file)
		stored = append(stored, content...)
	}
	for _, value := range values {
		if bytes.Contains(stored, []byte(value)) || bytes.Contains(stored, base64.StdEncoding.AppendEncode(nil, []byte(value))) || !bytes.Contains(stored, []byte("db_password")) {
			t.Errorf("%s have %s, or are not the timeline's", files, value)
		}
	}
}

func (c chronicle) testTenants(t *testing.T) {
	c.kubectl(t, "create namespace shop")
	c.kubectl(t, "create configmap of-the-last-tenant -n shop")
	c.kubectl(t, "delete namespace shop")
	viewer := newShopper(t, c.up, "shop", "view")
	c.kubectl(t, "create secret generic key -n shop")
	c.kubectl(t, "create configmap sign -n shop")
	c.history(t, "-n shop", "of-the-last-tenant Created", "Secret/key", "ConfigMap/sign")
	_, text := viewer.history(t, "", "ConfigMap/sign Created")
	mustLack(t, text, "Secret/key", "of-the-last-tenant Created")
	viewer.expectPhrases(t, "timeline secret/key", "Nothing that you may see")
	for _, line := range []string{"timeline -A", "timeline -n default", "timeline -n olm", "timeline node/far"} {
		viewer.expectPhrases(t, line, "forbidden")
	}

	c.kubectl(t, "create secret generic other -n shop")
	c.kubectl(t, "create role one -n shop --verb get --resource secrets --resource-name key")
	holder := shopper{c.up, c.up.Account(t, "shop", "holder", "view").Kubeconfig}
	c.kubectl(t, "create rolebinding one -n shop --role one --serviceaccount shop:holder")
	holder.history(t, "secret/key", "Secret/key Created")
	holder.expectPhrases(t, "timeline secret/other", "Nothing that you may see")
}

func (c chronicle) testOptOut(t *testing.T) {
	const crd = "crd/operatorgroups.operators.coreos.com"
	c.up.Apply(t, "{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {name: early, namespace: shop}}")
	c.history(t, "og/early -n shop", "Created")
	c.kubectl(t, "label "+crd+" operon.dev/timeline=false")
	c.kubectl(t, "label "+crd+" operon.dev/timeline-")
	c.up.Apply(t, "{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {name: late, namespace: shop}}")
	if _, text := c.history(t, "-n shop --grep operatorgroup/", "late Created"); strings.Count(text, "early Created") != 1 {
		t.Errorf("got:\n%s", text)
	}
}

func (c chronicle) testMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"timeline web": "KIND/NAME", "timeline --since soon": `--since: cannot read "soon"`, "timeline --since 1h --until 2h": "not before --until",
		"timeline pot/web": `no kind "pot"`, "timeline -A pod/web": "in one namespace", "up --timeline-size 1Mi": "at least 16Mi", "up --timeline-age 30": "length of time",
	} {
		if result := c.up.Run(t, strings.Fields(line)...); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: %s", line, result)
		}
	}
}

// testRestarts follows the timeline throughout.
func (c chronicle) testRestarts(t *testing.T) {
	c.kubectl(t, "create namespace still")
	c.kubectl(t, "create configmap tally -n still --from-literal=n=0")
	c.up.Apply(t, "{apiVersion: v1, kind: Event, metadata: {name: once, namespace: still}, involvedObject: {kind: ConfigMap, namespace: still, name: tally}, reason: Once}")
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	follower := c.up.Command(t.Context(), "timeline", "-n", "still", "--follow")
	follower.Stdout = output
	if err := errors.Join(err, follower.Start(), output.Close()); err != nil {
		t.Fatal(err)
	}
	var followed []byte
	awaitFollower := func(phrase string) {
		testbed.Eventually(t, "the follower", func() error {
			followed, _ = os.ReadFile(output.Name())
			return holdsAll(string(followed), phrase)
		})
	}
	awaitFollower("Once")
	for i, end := range []func(testing.TB){c.up.Stop, c.up.Kill} {
		end(t)
		c.up.Start(t, "--simulate-pods")
		c.kubectl(t, "patch configmap tally -n still -p", fmt.Sprintf(`{"data": {"n": "%d"}}`, i+1))
		awaitFollower(fmt.Sprint("→ ", i+1))
	}
	if err := errors.Join(follower.Process.Signal(os.Interrupt), follower.Wait()); err != nil {
		t.Error(err)
	}
	const gap = "the recorder was not running"
	entries, text := c.history(t, "-n still", "Created", gap, "0 → 1", gap, "1 → 2")
	if len(entries) != 6 || bytes.Count(followed, []byte("ConfigMap/tally")) != 4 || bytes.Count(followed, []byte(gap)) != 2 {
		t.Errorf("the timeline has:\n%s\nand its follower:\n%s", text, followed)
	}
	if all, _ := c.history(t, "-A --grep knock|joined"); len(slices.DeleteFunc(all, func(e timeline.Entry) bool { return e.Object.Name != "door" && e.Object.Name != "far" })) != 4 {
		t.Errorf("after the restarts: %+v", all)
	}
}

func (c chronicle) testDamage(t *testing.T) {
	c.up.Stop(t)
	if err := os.WriteFile(filepath.Join(c.up.Dir, "timeline", "timeline.db"), bytes.Repeat([]byte("noise"), 10_000), 0o600); err != nil {
		t.Fatal(err)
	}
	c.up.Start(t, "--simulate-pods")
	c.kubectl(t, "create configmap anew")
	c.history(t, "", "the file was damaged", "ConfigMap/anew Created")
	if _, err := os.Stat(filepath.Join(c.up.Dir, "timeline", "damaged.db")); err != nil {
		t.Error(err)
	}
}
