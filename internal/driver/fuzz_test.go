package driver

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"testing"
)

// A small buffer refuses what a sparse file would unpack to.
type smallBuffer struct{ content []byte }

func (b *smallBuffer) Write(p []byte) (int, error) {
	if len(b.content)+len(p) > 1<<20 {
		return 0, io.ErrShortWrite
	}
	b.content = append(b.content, p...)
	return len(p), nil
}

// A copy that is made holds only private folders and files inside the storage, and is its own copy.
func FuzzCopyArchive(f *testing.F) {
	f.Add(archive(f, tar.Header{Name: "./dir/"}, tar.Header{Name: "dir/../file", Size: 3, Mode: 0o4777}))
	f.Add(archive(f, tar.Header{Name: "../up"}))
	f.Add(archive(f, tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "/"}))
	f.Fuzz(func(t *testing.T, input []byte) {
		var first, second smallBuffer
		if CopyArchive(t.Context(), &first, bytes.NewReader(input)) != nil {
			return
		}
		if err := CopyArchive(t.Context(), &second, bytes.NewReader(first.content)); err != nil || !bytes.Equal(first.content, second.content) {
			t.Errorf("the copy of the copy differs: %v", err)
		}
		for entries := tar.NewReader(bytes.NewReader(first.content)); ; {
			entry, err := entries.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil || !filepath.IsLocal(entry.Name) || entry.Mode&^0o700 != 0 || entry.Typeflag != tar.TypeReg && entry.Typeflag != tar.TypeDir {
				t.Fatalf("the copy holds %+v, %v", entry, err)
			}
		}
	})
}
