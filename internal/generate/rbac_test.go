package generate

import (
	"slices"
	"testing"
	"unicode/utf8"

	"sigs.k8s.io/yaml"
)

func FuzzARuleIsReadAsItWasWritten(f *testing.F) {
	for _, word := range []string{"pods/log", "", "on", "*", "1.10", "a\x7f\u0085b"} {
		f.Add(word, "one\n- two\u2028three")
	}
	f.Fuzz(func(t *testing.T, word, reason string) {
		if !utf8.ValidString(word) {
			return // It comes from YAML or from Go source.
		}
		text := "# " + oneLine(reason) + "\n" + list("verbs", []string{word, "get"})[0]
		var rule struct{ Verbs []string }
		if err := yaml.UnmarshalStrict([]byte(text), &rule); err != nil || !slices.Equal(rule.Verbs, []string{word, "get"}) {
			t.Errorf("%q is read as %q, %v", text, rule.Verbs, err)
		}
	})
}
