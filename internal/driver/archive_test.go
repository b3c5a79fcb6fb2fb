package driver

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// archive gives each file zeros for content, which is what looks most like an end marker.
func archive(t testing.TB, headers ...tar.Header) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, header := range headers {
		if err := w.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write(make([]byte, header.Size))
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func TestEveryTruncationIsRefused(t *testing.T) {
	whole := archive(t, tar.Header{Name: "zeros", Size: 2048}, tar.Header{Name: strings.Repeat("long", 50), Size: 1}, tar.Header{Name: "dir/"})
	for length := range len(whole) {
		if err := CopyArchive(t.Context(), io.Discard, bytes.NewReader(whole[:length])); !errors.Is(err, errTruncated) {
			t.Fatalf("with %d of %d bytes, got %v", length, len(whole), err)
		}
	}
	if err := CopyArchive(t.Context(), io.Discard, bytes.NewReader(whole)); err != nil {
		t.Error(err)
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct {
		header tar.Header
		want   string
	}{
		{tar.Header{Name: "/absolute"}, "not inside"},
		{tar.Header{Name: "a/../../up"}, "not inside"},
		{tar.Header{Name: "."}, "not inside"},
		{tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "first"}, "neither"},
		{tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "first"}, "neither"},
		{tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}, "neither"},
		{tar.Header{Name: "./first"}, "twice"},
		{tar.Header{Name: strings.Repeat("a/", maxPathLength)}, "more than 1024 bytes"},
	} {
		bad := archive(t, tar.Header{Name: "first"}, test.header)
		var copied bytes.Buffer
		for _, err := range []error{Unpack(t.Context(), t.TempDir(), bytes.NewReader(bad)), CopyArchive(t.Context(), &copied, bytes.NewReader(bad))} {
			if err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("%.20s: got %v, want %q", test.header.Name, err, test.want)
			}
		}
		if err := CopyArchive(t.Context(), io.Discard, &copied); !errors.Is(err, errTruncated) {
			t.Errorf("%.20s: reading the copy gives %v, want it seen as truncated", test.header.Name, err)
		}
	}
}

func TestTooManyEntries(t *testing.T) {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		w := tar.NewWriter(writer)
		for i := 0; w.WriteHeader(&tar.Header{Name: strconv.Itoa(i)}) == nil; {
			i++
		}
	}()
	if err := walk(t.Context(), reader, func(*tar.Header, io.Reader) error { return nil }); err == nil || !strings.Contains(err.Error(), "entries") {
		t.Errorf("got %v", err)
	}
}

func TestModesArePrivate(t *testing.T) {
	dir := t.TempDir()
	content := archive(t, tar.Header{Name: "dir/", Mode: 0o555}, tar.Header{Name: "dir/plain", Mode: 0o444}, tar.Header{Name: "tool", Mode: 0o4777})
	if err := Unpack(t.Context(), dir, bytes.NewReader(content)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]fs.FileMode{"dir": fs.ModeDir | 0o700, "dir/plain": 0o600, "tool": 0o700} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode() != want {
			t.Errorf("%s: got %v, %v; want mode %v", name, info, err, want)
		}
	}
}

func TestCancelledUnpackEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Unpack(ctx, t.TempDir(), bytes.NewReader(archive(t))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
