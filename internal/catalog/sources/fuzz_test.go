package sources

import (
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/olm"
)

func FuzzParseRemote(f *testing.F) {
	for _, text := range []string{"a.test/b:v1", "docker://busybox", "docker://Host/b", "grpc://a.test:50051", "https://a.test/b.git#main:c", "git@a.test:b", "./a.test/b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		location, remote, err := parseRemote(text)
		if !remote || err != nil || location.CheckStorable() != nil {
			return
		}
		if again, _, err := parseRemote(location.String()); err != nil || again.Kind != location.Kind || again.Address != location.Address {
			t.Errorf("%s is read again as %s: %v", location, again, err)
		}
		if name := location.Name(); name == "" || name != strings.ToLower(name) || olm.ValidName(name) == "" {
			t.Errorf("%s has the name %q", location, name)
		}
	})
}

// FuzzReadMirrors checks that a mirror which is accepted takes the images under its source.
func FuzzReadMirrors(f *testing.F) {
	f.Add("- {source: quay.io/team, mirrors: ['mirror.test:5000/quay']}")
	f.Add("\ufeff- source: docker.io\r\n  mirrors: [a.test, b.test]\r\n  rewrite: ['*']\r\n")
	f.Add("- {source: team, mirrors: [b.test]}")
	f.Fuzz(func(t *testing.T, text string) {
		var access fetch.Access
		if readSetting(&access, MirrorsKey, []byte(text)) != nil {
			return
		}
		for _, mirror := range access.Mirrors {
			if got := fetch.Redirect([]fetch.Mirror{mirror}, mirror.Source+"/any/name"); got != mirror.Mirrors[0]+"/any/name" {
				t.Errorf("%+v redirects to %s", mirror, got)
			}
		}
	})
}
