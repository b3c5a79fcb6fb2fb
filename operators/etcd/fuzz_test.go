package etcd

import (
	"testing"

	"github.com/distribution/reference"
)

// An allowance is judged by the repository that a node would pull from.
func FuzzRepositoryOf(f *testing.F) {
	f.Add("registry.k8s.io/etcd:3.6.4-0")
	f.Add("registry.k8s.io:5000/etcd")
	f.Add("a:1/b:c@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef")
	f.Fuzz(func(t *testing.T, image string) {
		parsed, _ := reference.Parse(image) // No node pulls one that does not parse.
		if named, ok := parsed.(reference.Named); ok && named.Name() != repositoryOf(image) {
			t.Errorf("got %q, want %q", repositoryOf(image), named.Name())
		}
	})
}

// An entry for one topic allows nothing under another, and takes away no default.
func FuzzAllowance(f *testing.F) {
	f.Add("team", "team")
	f.Add("a/*", "a/b")
	f.Add("*a*", "=")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		entries := splitList("label=" + pattern)
		allowed, err := parseAllowance(entries[0])
		if err != nil {
			return
		}
		for topic := range allowed {
			if got := allowed.allows(topic, name); topic != "label" && got != defaultAllowance().allows(topic, name) {
				t.Errorf("%s=%s is allowed: %t", topic, name, got)
			}
		}
		if own := entries[0][len("label="):]; !allowed.allows("label", own) {
			t.Errorf("label=%s is not allowed", own)
		}
	})
}
