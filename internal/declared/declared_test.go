package declared_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/declared"
)

func FuzzParseTag(f *testing.F) {
	for _, value := range []string{"", "optional", "anyNamespace, optional", "anynamespace", "optional,,"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		tag, err := declared.ParseTag(`json:"optional" operator:` + strconv.Quote(value))
		words := strings.Fields(strings.ReplaceAll(value, ",", " "))
		unknown := slices.ContainsFunc(words, func(word string) bool { return word != "anyNamespace" && word != "optional" })
		want := declared.Tag{AnyNamespace: slices.Contains(words, "anyNamespace"), Optional: slices.Contains(words, "optional")}
		if err == nil && (unknown || tag != want) || err != nil && !unknown && len(words) < 2 {
			t.Errorf("%q gives %+v, %v", value, tag, err)
		}
	})
}
