package mirror

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
)

func FuzzParseDestination(f *testing.F) {
	for _, text := range []string{"./archive", "a.test/mirror/", "docker://localhost:5000", "me:secret@a.test", "a.test/b:v1", "archive.tar"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDestination(text)
		if err != nil {
			return
		}
		if (d.Folder == "") == (d.Prefix == "") || strings.Contains(d.Prefix, "@") {
			t.Fatalf("got %+v", d)
		}
		// A prefix may be too long for any more than a short name.
		if image, err := parseImage(d.Prefix + "/a/b"); d.Prefix != "" && (err != nil || image.Repository() != d.Prefix+"/a/b") {
			t.Errorf("no image lies under %s: %v", d.Prefix, err)
		}
	})
}

func FuzzPlaceIn(f *testing.F) {
	f.Add("a.test:5000/x", "a.test/5000/x")
	f.Add("[::1]:5000/x", "[::1:5000]/x")
	f.Add("A.test/x", "a.test/x")
	f.Fuzz(func(t *testing.T, one, other string) {
		a, aErr := parseImage(one)
		b, bErr := parseImage(other)
		if aErr != nil || bErr != nil {
			return
		}
		place := placeIn("m.test", a.Repository())
		if (place == placeIn("m.test", b.Repository())) != strings.EqualFold(a.Repository(), b.Repository()) || strings.HasPrefix(place, "m.test/"+catalogsFolder+"/") {
			t.Errorf("%s goes to %s, and %s to %s", a, place, b, placeIn("m.test", b.Repository()))
		}
	})
}

func FuzzParseManifest(f *testing.F) {
	digest := `{"digest": "sha256:` + strings.Repeat("0", 64) + `"}`
	for _, text := range []string{`{"config": ` + digest + `, "layers": [` + digest + `]}`, `{"manifests": [` + digest + `, {}]}`, `{"schemaVersion": 1}`, `null`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		m, err := parseManifest(raw)
		if err != nil {
			return
		}
		if digest, size, _ := registryv1.SHA256(bytes.NewReader(raw)); m.Digest != digest || m.Size != size {
			t.Errorf("got %+v", m.Descriptor)
		}
		for _, part := range slices.Concat(m.children, m.blobs) {
			if file := blobFile(part.Digest.String()); filepath.Dir(file) != blobFolder {
				t.Errorf("a part is kept in %s", file)
			}
		}
	})
}

// FuzzVerifier checks that a blob is passed on whole only if it is right.
func FuzzVerifier(f *testing.F) {
	for _, sent := range []string{"layer", "lay", "layers", "later"} {
		f.Add([]byte("layer"), []byte(sent))
	}
	f.Fuzz(func(t *testing.T, right, sent []byte) {
		digest, size, _ := registryv1.SHA256(bytes.NewReader(right))
		content := io.NopCloser(iotest.HalfReader(bytes.NewReader(sent)))
		got, err := io.ReadAll(verify(content, registryv1.Descriptor{Digest: digest, Size: size}, func(err error) error { return err }))
		if (err == nil) != bytes.Equal(sent, right) || len(got) >= len(right) && !bytes.Equal(got, right) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func FuzzReadRecord(f *testing.F) {
	text, err := os.ReadFile(filepath.Join(format1, "since", RecordFile))
	check(f, err)
	f.Add(text)
	f.Add(newRecord("team").Encode())
	f.Fuzz(func(t *testing.T, text []byte) {
		read := func(text []byte) (*Record, error) {
			path := filepath.Join(t.TempDir(), RecordFile)
			check(t, os.WriteFile(path, text, 0o600))
			return ReadRecord(path)
		}
		if record, err := read(text); err == nil {
			if again, err := read(record.Encode()); err != nil || again.Checksum != record.Checksum {
				t.Errorf("%+v is read again as %+v: %v", record, again, err)
			}
		}
	})
}
