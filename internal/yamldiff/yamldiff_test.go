package yamldiff

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// Applied to the first text, a diff gives the second.
func FuzzUnified(f *testing.F) {
	f.Add("a: 1\nb:\n  c: 2\n  d: 3", "a: 1\nb:\n  c: 4\n  d: 3")
	f.Add("", "list:\n- a\n- b: 1\n  c: 2")
	f.Add("a\nb\nc\nd\ne\nf\ng\nh\ni", "b\nc\nd\ne\nf\ng\nh\n@@ -1,1")
	f.Add("properties:\n  x: {}", "")
	lines := func(text string) []string { return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }) }
	f.Fuzz(func(t *testing.T, first, second string) {
		before, after := lines(first), lines(second)
		diff := Unified(before, after)
		var patched []string
		at := 0
		for _, line := range lines(diff) {
			switch mark, text := line[0], line[1:]; {
			case mark == '@':
				var start, length int
				if _, err := fmt.Sscanf(line, "@@ -%d,%d", &start, &length); err != nil {
					t.Fatal(err)
				}
				start -= min(length, 1) // An empty range is named by the line before it.
				patched, at = append(patched, before[at:start]...), start
			case mark == '+':
				patched = append(patched, text)
			case before[at] != text:
				t.Fatalf("line %d is %q, and the diff says otherwise:\n%s", at+1, before[at], diff)
			case mark == ' ':
				patched, at = append(patched, text), at+1
			default:
				at++
			}
		}
		if patched = append(patched, before[at:]...); !slices.Equal(patched, after) || (diff == "") != slices.Equal(before, after) {
			t.Errorf("the diff gives %q, want %q:\n%s", patched, after, diff)
		}
	})
}
