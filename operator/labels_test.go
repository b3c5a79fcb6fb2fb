package operator

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

// These are in selectors, which cannot change.
func TestTheLabelOfANameIsStable(t *testing.T) {
	for name, want := range map[string]string{
		"web.example":           "web.example",
		strings.Repeat("a", 64): strings.Repeat("a", 52) + "-ffe054fe7a",
		"system:basic-user":     "systemxbasic-user-2be2d04732",
	} {
		if got := labelValue(name); got != want {
			t.Errorf("%s has the label %s, want %s", name, got, want)
		}
	}
}

func FuzzLabelValue(f *testing.F) {
	f.Add("system:a", "systemxa")
	f.Add("-é-", ".")
	f.Add(strings.Repeat("a", 64), strings.Repeat("a", 65))
	f.Fuzz(func(t *testing.T, name, other string) {
		label := labelValue(name)
		if faults := validation.IsValidLabelValue(label); len(faults) > 0 {
			t.Errorf("%q has the label %q: %v", name, label, faults)
		}
		if other != name && other != label && labelValue(other) != name && labelValue(other) == label {
			t.Errorf("%q and %q share the label %q", name, other, label)
		}
	})
}
