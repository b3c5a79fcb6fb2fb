package console

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func TestAnEditRemovesOnlyWhatWasSeen(t *testing.T) {
	object := func(spec string) (u *unstructured.Unstructured) {
		if err := yaml.Unmarshal([]byte("{kind: Kiln, spec: "+spec+"}"), &u); err != nil {
			t.Fatal(err)
		}
		return u
	}
	for live, want := range map[string]string{
		"{a: {b: {c: 1}, d: 1}}":       `{"spec":{"a":null}}`,
		"{a: {b: {c: 1}, d: 1, e: 1}}": `{"spec":{"a":{"b":null,"d":null}}}`,
		"{a: {b: {c: 1, e: 1}, d: 1}}": `{"spec":{"a":{"b":{"c":null},"d":null}}}`,
	} {
		original, edited := object("{a: {b: {c: 1}, d: 1}}"), object("{}")
		spareUnseen(original.Object, edited.Object, object(live).Object)
		if patch, err := client.MergeFrom(original).Data(edited); err != nil || string(patch) != want {
			t.Errorf("on %s the patch is %s, %v; want %s", live, patch, err, want)
		}
	}
}
