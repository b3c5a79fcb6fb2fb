package releases

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"path"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
)

// An index that is accepted is written so that it reads the same.
func FuzzParseIndex(f *testing.F) {
	f.Add(must(Scan(folderOf("1.10", "v2.0.0+a"))).Index())
	f.Add([]byte(`{"format": 1, "channels": {"stable": "v1"}, "versions": [{"version": 1, "archive": "é/a b.tgz", "digest": "` + digestOf(nil) + `"}]}`))
	f.Add([]byte("<html>"))
	f.Fuzz(func(t *testing.T, text []byte) {
		i, err := parseIndex(text)
		if err != nil {
			return
		}
		if again, err := parseIndex(i.encode()); err != nil || !reflect.DeepEqual(again, i) {
			t.Errorf("%+v comes back as %+v, %v", i, again, err)
		}
	})
}

// An archive that is accepted stays in its folder, and keeps its digest when it is packed again.
func FuzzUnpack(f *testing.F) {
	for _, packed := range [][]byte{archiveOf("1.0.0"), must((&tree{files: map[string][]byte{"a": nil, "a/b": nil, `c\d`: nil}}).pack("app"))} {
		f.Add(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(packed))))))
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		var packed bytes.Buffer
		zipper := must(gzip.NewWriterLevel(&packed, gzip.NoCompression))
		_, err := zipper.Write(archive)
		sourcetest.Check(t, errors.Join(err, zipper.Close()))
		files, err := unpack(packed.Bytes())
		if err != nil {
			return
		}
		for name := range files.files {
			if !fs.ValidPath(name) {
				t.Errorf("it has %q", name)
			}
		}
		if again, err := unpack(must(files.pack("top"))); err != nil || again.digest() != files.digest() {
			t.Errorf("%q do not come back: %v", files.names(), err)
		}
	})
}

// To cut a chart out of a repository's index gives what reading all of it would.
func FuzzChartEntries(f *testing.F) {
	f.Add("app", "application", "A chart.")
	f.Add("b", "a", "Lines:\n  b:\n\n# and\n- more\n")
	f.Add("1.10", "true", "entries:")
	f.Fuzz(func(t *testing.T, chart, other, description string) {
		entry := func(version string) []any {
			return []any{map[string]any{"description": description, "version": version, "urls": []string{version + ".tgz"}}}
		}
		text, err := yaml.Marshal(map[string]any{"entries": map[string]any{other: entry("2.0.0"), chart: entry("1.0.0")}, "generated": "once"})
		var whole helmIndex
		if err != nil || decode(IndexFile, text, &whole, false) != nil || whole.Entries[chart] == nil {
			return
		}
		if got, err := chartEntries(text, chart); err != nil || !reflect.DeepEqual(got, whole.Entries[chart]) {
			t.Errorf("got %+v, %v from:\n%s", got, err, text)
		}
	})
}

// A source with a login is refused, and neither that refusal nor a displayed location repeats the password.
func FuzzParseSource(f *testing.F) {
	f.Add("", "example.invalid/r@"+digestOf(nil)+"#chart")
	f.Add("?a/b#c", "example.invalid/r.git#main:folder")
	f.Add("@:", "example.invalid/r?sig=1")
	f.Fuzz(func(t *testing.T, more, place string) {
		if strings.Contains(more+place, "sesame") || strings.ContainsAny(more, "@:") && strings.ContainsAny(more, "?/#") ||
			strings.Contains(more, "@sha256:") || strings.HasPrefix(place, "sha256:") {
			return // Those could as well be a host and port, or a digest.
		}
		for _, scheme := range []string{"https://", "git+https://", ociScheme} {
			text := scheme + "me:sesame" + more + "@" + place
			if err := CheckSource(text); err == nil || strings.Contains(err.Error()+displayed(text), "sesame") {
				t.Errorf("%q is displayed as %q, and gives %v", text, displayed(text), err)
			}
		}
	})
}

// A path that is followed ends inside the folder, with no link left in it.
func FuzzFollowLinks(f *testing.F) {
	f.Add("link/file", "dir", "file")
	f.Add("link/link", "dir", "../link/file")
	f.Add("dir/link", ".", "../..")
	f.Add("link", "dir/link", "../link")
	f.Add("link", "/dir", "")
	f.Fuzz(func(t *testing.T, name, outer, inner string) {
		files := fstest.MapFS{"dir/file": {}, "link": {Mode: fs.ModeSymlink, Data: []byte(outer)}, "dir/link": {Mode: fs.ModeSymlink, Data: []byte(inner)}}
		reached, info, err := followLinks(files, name)
		if err == nil && (reached != "." && reached != "dir" && reached != "dir/file" || info.IsDir() == (path.Base(reached) == "file")) {
			t.Errorf("it leads to %q, a %s", reached, info.Mode())
		}
	})
}
