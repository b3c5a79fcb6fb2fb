package explore

import (
	"slices"
	"strings"
	"testing"
)

func TestARangeOfSeedsIsBounded(t *testing.T) {
	if _, err := ParseSeeds("0-100000"); err == nil || !strings.Contains(err.Error(), "at most 100000 seeds") {
		t.Errorf("the error is %v", err)
	}
}

func FuzzParseSeeds(f *testing.F) {
	for _, text := range []string{"", "7", "7.12", "1-100", "9-1", "1-999999999999999999", "1.2-3"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		seeds, err := ParseSeeds(text)
		if err != nil {
			return
		}
		if len(seeds) == 0 || len(seeds) > maxSeeds {
			t.Fatalf("%q gives %d seeds", text, len(seeds))
		}
		last := seeds[len(seeds)-1:]
		if replayed, err := ParseSeeds(last[0].String()); err != nil || !slices.Equal(replayed, last) {
			t.Errorf("%s is replayed as %v, %v", last[0], replayed, err)
		}
	})
}
