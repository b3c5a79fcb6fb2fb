// Package promises holds Operon to what its releases have exported. Each list in testdata only ever grows.
package promises

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

var record = flag.Bool("record", false, "add what is new to the lists")

// hold compares what there is with a list, in which each line is one thing that a user can rely on.
func hold(t *testing.T, list string, lines []string) {
	t.Helper()
	path := filepath.Join("testdata", list)
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	promised, present := sets.New(slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" })...), sets.New(lines...)
	if broken := sets.List(promised.Difference(present)); len(broken) > 0 {
		t.Errorf("these are in %s, and have been removed or changed, which breaks users' programs:\n%s", path, strings.Join(broken, "\n"))
	}
	if *record {
		if err := os.WriteFile(path, []byte(strings.Join(sets.List(promised.Union(present)), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if added := sets.List(present.Difference(promised)); len(added) > 0 {
		t.Errorf("these are new; if they are to be kept for good, run 'make promises':\n%s", strings.Join(added, "\n"))
	}
}
