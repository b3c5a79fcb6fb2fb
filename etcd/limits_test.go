package etcd

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestLimits(t *testing.T) {
	t.Parallel()
	flags := map[string]string{}
	for i := range maxFlags + 1 {
		flags[fmt.Sprint("flag-", i)] = ""
	}
	for want, err := range map[string]error{
		"65 extra flags are too many":    Settings{Flags: flags}.validate(""),
		"one line of at most 4096 bytes": Settings{Flags: map[string]string{"a": strings.Repeat("a", maxFlagLength+1)}}.validate(""),
		"tls.names has 101 entries":      TLS{Names: slices.Repeat([]string{"a"}, maxServerNames+1)}.validate(),
		"adopt.endpoints has 17 entries": (&Adoption{Endpoints: slices.Repeat([]string{"http://a:1"}, maxForeign+1)}).validate(),
		"an ID of 1 to 128 bytes":        RestoreRequest{ID: strings.Repeat("a", maxRestoreID+1)}.validate(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
