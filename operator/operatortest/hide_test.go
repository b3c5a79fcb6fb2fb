package operatortest

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

func FuzzHide(f *testing.F) {
	f.Add("dial user:", "s3cr3t&\"word\"\n")
	f.Add("aaa", "aaaaaa")
	f.Fuzz(func(t *testing.T, around, secret string) {
		value := strings.TrimSpace(secret)
		if len(value) < minHiddenLength || strings.ContainsAny(value, "()") || strings.Contains(hidden, value) {
			return // It is not hidden, or it is like what takes its place.
		}
		encoded := base64.StdEncoding.EncodeToString([]byte(secret))
		shown := hide(fmt.Sprintf("%s%s %q %s%s", around, secret, secret, encoded, around), [][]byte{[]byte(secret)})
		if strings.Contains(shown, value) || strings.Contains(shown, encoded) {
			t.Errorf("%q is still in %q", secret, shown)
		}
	})
}
