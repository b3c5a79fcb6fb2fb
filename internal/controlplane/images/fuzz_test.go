package images

import (
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/distribution/reference"
)

func FuzzPatterns(f *testing.F) {
	f.Add("r.example/*", "r.example/a/b:1")
	f.Add("busybox", "r.example/busybox")
	f.Add("[::1]:5000/*:v*", "[::1]:5000/a:v1")
	f.Fuzz(func(t *testing.T, pattern, image string) {
		var patterns Patterns
		named, err := reference.ParseDockerRef(image)
		if err != nil || patterns.Set(pattern) != nil {
			return
		}
		plain := strings.NewReplacer("/", " ", "[", "(", "]", ")").Replace // to which path.Match gives no meaning
		want := slices.ContainsFunc([]string{named.String(), named.Name(), reference.FamiliarString(named), reference.FamiliarName(named)}, func(name string) bool {
			matches, _ := path.Match(plain(pattern), plain(name))
			return matches
		})
		if got := patterns.allow(named); got != want {
			t.Errorf("%s allows %s: got %t, want %t", pattern, image, got, want)
		}
	})
}

// FuzzTreeOpen checks that a link at the root ends, and means what its target does.
func FuzzTreeOpen(f *testing.F) {
	f.Add("usr/bin", "../../../usr/bin/real")
	f.Add("/link", "bin/real")
	f.Add("bin", "/bin/../link")
	f.Fuzz(func(t *testing.T, folder, target string) {
		content := io.NewSectionReader(strings.NewReader(""), 0, 0)
		files := tree{"/usr/bin/real": {content: content}, "/bin": {link: folder}, "/link": {link: target}}
		if got := files.open("/link"); got != nil && got != files.open(target) {
			t.Errorf("the link opens a file, and its target %q does not", target)
		}
		plain := tree{"/usr/bin/real": {content: content}}
		if got, want := plain.open(target) != nil, path.Join("/", target) == "/usr/bin/real"; got != want {
			t.Errorf("with no links %q opens: %t, want %t", target, got, want)
		}
	})
}
