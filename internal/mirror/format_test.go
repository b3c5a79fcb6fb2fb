package mirror

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/blang/semver/v4"
	"github.com/google/go-cmp/cmp"

	"github.com/operon-dev/operon/internal/mirror/choice"
)

// format1 has an archive of one release, and one that was made since that for the next.
const format1 = "testdata/format-1"

func TestOpensFormat1Archives(t *testing.T) {
	const (
		first   = "registry.example.com/app@sha256:dfa89f60dbc61491a1e25f21f416288d1b40c396cfdb82be3a153981473dfccf"
		second  = "registry.example.com/app@sha256:200116fe950eade33a0a27710c4fc8dd9096da085713483d710b564c1ab949e6"
		operand = "registry.example.com/operand:latest"
	)
	w := newWorld(t)
	var want []Release
	for _, c := range []struct{ archive, version, image, offer string }{{"whole", "1.0.0", first, "stable: 1"}, {"since", "2.0.0", second, "stable: 2 1"}} {
		dir := filepath.Join(format1, c.archive)
		report, err := Verify(t.Context(), dir, nil)
		if err != nil || len(report.Failures) > 0 {
			t.Fatalf("%s: got the error %v and the failures %v", dir, err, report.Failures)
		}
		if text, err := os.ReadFile(filepath.Join(dir, RecordFile)); !bytes.Equal(text, report.Record.Encode()) {
			t.Errorf("%s is read as %+v: %v", dir, report.Record, err)
		}
		held := choice.Held{Package: "app", Name: "app.v" + c.version, Version: semver.MustParse(c.version), Channels: []string{"stable"}}
		want = append(want, Release{held, []string{c.image, operand}})
		pushed := w.run(Job{Archive: dir, To: w.mirror()}).Record
		if diff := cmp.Diff(want, pushed.Releases); diff != "" {
			t.Error(diff)
		}
		w.expectOffer(c.offer)
		for name, digest := range pushed.Images {
			image, err := parseImage(name)
			check(t, err)
			check(t, w.site.Validate(t, placeIn("m", image.Repository())+"@"+digest))
		}
	}
}

func TestARecordMayHaveNullForNoImages(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(filepath.Join(format1, "whole"))))
	record, err := ReadRecord(dir)
	check(t, err)
	record.Images = nil
	var fields map[string]any
	check(t, json.Unmarshal(record.Encode(), &fields))
	fields["images"] = nil
	text, err := json.Marshal(fields)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, RecordFile), text, 0o600))
	_, err = Verify(t.Context(), dir, nil)
	check(t, err)
}

func TestAManifestIsBounded(t *testing.T) {
	_, err := parseManifest(make([]byte, maxManifestSize+1))
	wantError(t, err, "larger than the limit of 4 MiB")
}
