package resolve

import (
	"testing"

	"github.com/blang/semver/v4"
)

func FuzzPin(f *testing.F) {
	for _, seed := range []string{"", "1.2.3", " =v1.2.3-rc.1+build\n", "1.2.x", ">=1.2 <2", "1.10", "latest"} {
		f.Add(seed, "1.2.3")
	}
	f.Fuzz(func(t *testing.T, text, version string) {
		parsed, err := parsePin(text)
		if exact := parsed.exact; exact != nil {
			if again, _ := parsePin(exact.String()); err != nil || !parsed.allows(*exact) || again.exact == nil || again.exact.String() != exact.String() {
				t.Errorf("%q is %s, which comes back as %v: %v", text, exact, again.exact, err)
			}
		}
		if v, err := semver.Parse(version); err == nil && parsed.allows(v) && parsed.exact != nil && !v.Equals(*parsed.exact) {
			t.Errorf("%q allows %s", text, v)
		}
	})
}
