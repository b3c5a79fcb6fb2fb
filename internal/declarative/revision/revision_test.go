package revision

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/testbed"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func zipped(t *testing.T, text string) []byte {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err := zipper.Write([]byte(text))
	check(t, errors.Join(err, zipper.Close()))
	return packed.Bytes()
}

func TestHistory(t *testing.T) {
	up := testbed.Start(t)
	kind := corev1.SchemeGroupVersion.WithKind("ConfigMap")
	newOwner := func(t *testing.T) *corev1.ConfigMap {
		owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: up.Namespace(t), Name: "web"}}
		check(t, up.Client.Create(t.Context(), owner))
		return owner
	}

	t.Run("the bound spares the revision that serves and the last good one", func(t *testing.T) {
		owner := newOwner(t)
		h, err := Open(t.Context(), up.Client, kind, owner)
		check(t, err)
		for number := int64(1); number <= 14; number++ {
			entry, err := h.Add(t.Context(), up.Client, number, &Content{Cause: Upgrade})
			check(t, err)
			if stage := map[int64]Stage{1: Ready, 2: Ready, 3: Applied}[number]; stage != "" {
				check(t, entry.Record(t.Context(), up.Client, Progress{Stage: stage}))
			}
		}
		again, err := Open(t.Context(), up.Client, kind, owner)
		check(t, err)
		var numbers []int64
		for _, entry := range again.Entries {
			numbers = append(numbers, entry.Number)
		}
		if got, want := fmt.Sprint(numbers), "[2 3 7 8 9 10 11 12 13 14]"; got != want {
			t.Errorf("it keeps %s, want %s", got, want)
		}

		check(t, h.Find(14).Record(t.Context(), up.Client, Progress{Stage: PreHooks, Succeeded: 1}))
		if err := again.Find(14).Record(t.Context(), up.Client, Progress{Stage: Ready}); !errors.Is(err, ErrChanged) {
			t.Errorf("a stale write gives %v", err)
		}
		noise := make([]byte, 2<<20)
		_, _ = rand.Read(noise)
		if _, err := h.Add(t.Context(), up.Client, 15, &Content{Notes: fmt.Sprintf("%x", noise)}); !errors.Is(err, ErrTooLarge) || h.Find(7) == nil {
			t.Errorf("a render that is too large gives %v, or has cost a revision", err)
		}
	})

	for name, c := range map[string]struct {
		format, progress, content string
		want                      error
	}{
		"content past the limit":    {"1", `{"stage": "Ready"}`, `{"cause": "Install"}` + strings.Repeat(" ", maxUnpacked), ErrDamaged},
		"a newer format is refused": {"2", `{}`, "", ErrNewerFormat},
		"a stage that is unknown":   {"1", `{"stage": "Lost"}`, `{"cause": "Install"}`, ErrDamaged},
		"content that is cut short": {"1", `{"stage": "Ready"}`, `{"cause": "Install", "notes": "sesame`, ErrDamaged},
		"an object that is null":    {"1", `{"stage": "Ready"}`, `{"cause": "Install", "hooks": [null]}`, ErrDamaged},
	} {
		t.Run(name, func(t *testing.T) {
			owner := newOwner(t)
			const label = "configmap.web.fa0b956c13"
			check(t, up.Client.Create(t.Context(), &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: owner.Namespace, Name: "operon." + label + ".v3", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, kind)},
					Labels:      map[string]string{"operon.dev/revision-of": label, "operon.dev/revision": "3"},
					Annotations: map[string]string{"operon.dev/format": c.format, "operon.dev/progress": c.progress},
				},
				Type: "operon.dev/revision", Data: map[string][]byte{"revision": zipped(t, c.content)},
			}))
			h, err := Open(t.Context(), up.Client, kind, owner)
			if err == nil {
				_, err = h.Read(t.Context(), h.Latest(Ready))
			}
			if !errors.Is(err, c.want) || strings.Contains(fmt.Sprint(err), "sesame") {
				t.Fatalf("got %v, want %v", err, c.want)
			}
		})
	}
}
