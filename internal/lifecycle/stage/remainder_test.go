package stage

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOpensFormat1Rest(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1/staged.json")
	if err != nil {
		t.Fatal(err)
	}
	read := func(text string) *Rest {
		return RestOf(&metav1.ObjectMeta{Annotations: map[string]string{"operon.dev/staged": text}})
	}
	want := &Rest{Format: 1, For: "home/kiln.v2.0.0", Storage: "v2", Unserve: []string{"v1"}, Drop: []string{"v1alpha1"}}
	if diff := cmp.Diff(want, read(string(text))); diff != "" {
		t.Error(diff)
	}
	if got := read(strings.Replace(string(text), `"format":1`, `"format":999`, 1)); got != nil {
		t.Errorf("a later format is read as %+v", got)
	}
}
