package deploy

import (
	"net/url"
	"strings"
	"testing"

	"github.com/distribution/reference"
)

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"10.0.0.1:6443", "[fd00::1]:443", "API.example.com:+443", "https://host:1", "host:0", ":1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var address, again Address
		if address.Set(text) != nil {
			return
		}
		if err := again.Set(address.String()); err != nil || again != address {
			t.Errorf("%+v comes back as %+v: %v", address, again, err)
		}
		if parsed, err := url.Parse("https://" + address.String()); err != nil || (Address{parsed.Hostname(), parsed.Port()}) != address {
			t.Errorf("%+v makes the URL %v: %v", address, parsed, err)
		}
	})
}

func FuzzRepositoryOf(f *testing.F) {
	for _, seed := range []string{"operon", "host:5000/operon", "host:5000/a/operon:v1", "[::1]:5000/operon:v1@sha256:" + strings.Repeat("a", 64)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, image string) {
		got := repositoryOf(image)
		parsed, _ := reference.Parse(image)
		if named, is := parsed.(reference.Named); is && got != named.Name() {
			t.Errorf("got %q, want %q", got, named.Name())
		}
	})
}
