package standalone

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"
)

// A duration is never negative, which the engine would take for "never", and means what it does to Go if it means anything there.
func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"500ms", "1h30m", "1.5d", "106752d", "1h2d", "-1d", "100", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		quoted, _ := json.Marshal(text)
		var got duration
		err := json.Unmarshal(quoted, &got)
		want, notGo := time.ParseDuration(text)
		if got < 0 || notGo == nil && want >= 0 && (err != nil || time.Duration(got) != want) {
			t.Errorf("got %v, %v", time.Duration(got), err)
		}
	})
}

// The same holds for a number of bytes.
func FuzzByteCount(f *testing.F) {
	for _, seed := range []string{"512MiB", "1.5 GB", "1,5GiB", "8EiB", "1000000", "-1", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		quoted, _ := json.Marshal(text)
		var got byteCount
		err := json.Unmarshal(quoted, &got)
		want, notPlain := strconv.ParseUint(text, 10, 53)
		if got < 0 || notPlain == nil && (err != nil || uint64(got) != want) {
			t.Errorf("got %d, %v", got, err)
		}
	})
}
