package recorder

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/notice"
	"github.com/operon-dev/operon/internal/timeline/store"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// sign is a version of a ConfigMap that Deployment web owns, seen some minutes after noon.
func sign(t *testing.T, word string, minutes time.Duration) report {
	object := new(unstructured.Unstructured)
	if err := yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: v1, kind: ConfigMap, data: {word: %s},
		metadata: {name: sign, namespace: shop, creationTimestamp: "2026-01-01T12:00:00Z", ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web}]}}`, word), object); err != nil {
		t.Fatal(err)
	}
	return report{resource: "configmaps", position: word, at: noon.Add(minutes * time.Minute), uid: "u", sight: new(notice.See(corev1.Resource("configmaps"), object))}
}

func TestOpensFormat1Timeline(t *testing.T) {
	dir := t.TempDir()
	errCopy := os.CopyFS(dir, os.DirFS("testdata/format-1"))
	s, err := store.Open(t.Context(), dir, store.DefaultLimits)
	if err := errors.Join(errCopy, err); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	positions, errPositions := s.Positions(t.Context())
	errWrite := s.Write(t.Context(), func(tx *store.Tx) error {
		new(Recorder).record(tx, []report{sign(t, "closed", 8), sign(t, "sold", 9)})
		return nil
	})
	page, err := s.Entries(t.Context(), timeline.Query{Namespace: "shop", Object: timeline.Object{Group: "apps", Kind: "Deployment", Name: "web"}, Limit: 10},
		store.Rights{Resources: []string{"configmaps", "events"}, Since: noon})
	if err := errors.Join(errPositions, errWrite, err); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range timeline.WithGaps(page.Entries, page.Gaps) {
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(e.Time.Format("15:04"), e.Object, e.Type, e.Warning, e.Reason, e.Message, e.Notes(), e.Diff)), " "))
	}
	want := []string{
		"12:00 ConfigMap/sign Lifecycle false Created []",
		"12:01 ConfigMap/sign Change false Changed data.word: open → closed [] @@ -1,2 +1,2 @@ data data: - word: open + word: closed",
		"12:02 Deployment/web Event true Knock who is there [3 times so far 2 unseen since the last entry by door]",
		"12:03 / Gap false Unseen the recorder was not running [for 1m]",
		"12:09 ConfigMap/sign Change false Changed data.word: closed → sold [] @@ -1,2 +1,2 @@ data data: - word: closed + word: sold",
	}
	if !slices.Equal(got, want) || positions["configmaps"] != "closed" {
		t.Errorf("at %v it has:\n%s", positions, strings.Join(got, "\n"))
	}
}
