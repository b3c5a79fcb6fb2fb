package fetch

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func FuzzParseRepository(f *testing.F) {
	for _, text := range []string{"https://me:secret@a.test/b.git#main:../c", "git@a.test:b.git#:c/d", "file:///srv/a.git", "ssh://git:secret@a.test:22/b", "https://token@a.test"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseRepository(text)
		if err != nil {
			return
		}
		if !filepath.IsLocal(r.folder) {
			t.Errorf("the folder %q leads out of the repository", r.folder)
		}
		if again, err := ParseRepository(r.String()); err == nil && again.HasLogin() {
			t.Errorf("%q still holds a login", r)
		}
		if !r.HasLogin() && r.String() != text {
			t.Errorf("it is written as %q", r)
		}
	})
}

// FuzzUnpack reads a layer with an entry in each line: a file's name, or NAME>TARGET for a link.
func FuzzUnpack(f *testing.F) {
	f.Add("configs/a\nconfigs/b/c>../a\nconfigs/.wh.a")
	f.Add("configs/up>..\nconfigs/up/a\nconfigs/b>up/../..\nconfigs/c>/outside")
	f.Add("configs/a/b>..\nconfigs/a/b/c>../..\n../d")
	f.Fuzz(func(t *testing.T, listing string) {
		var archive bytes.Buffer
		writer := tar.NewWriter(&archive)
		for line := range strings.SplitSeq(listing, "\n") {
			header := tar.Header{Typeflag: tar.TypeReg}
			if header.Name, header.Linkname, _ = strings.Cut(line, ">"); header.Linkname != "" {
				header.Typeflag = tar.TypeSymlink
			}
			if writer.WriteHeader(&header) != nil {
				return
			}
		}
		check(t, writer.Close())
		parent, err := filepath.EvalSymlinks(t.TempDir())
		check(t, err)
		dir, layers := filepath.Join(parent, "files"), []registryv1.Layer{static.NewLayer(archive.Bytes(), types.OCIUncompressedLayer)}
		_ = writeTree(dir, "configs", budget{bytes: 1 << 20, entries: 50}, func(into *tree) error { // a refusal too must leave nothing outside
			return flatten(t.Context(), layers, into, func(string) bool { return true })
		})
		if entries, err := os.ReadDir(parent); len(entries) != 1 {
			t.Errorf("beside the folder are %v: %v", entries, err)
		}
		check(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
			if target, dangles := filepath.EvalSymlinks(name); dangles == nil && !strings.HasPrefix(target+"/", dir+"/") {
				t.Errorf("%s leads to %s", name, target)
			}
			return err
		}))
	})
}

func FuzzDeltaHeader(f *testing.F) {
	f.Add(uint64(1), uint64(10), []byte("instructions"), uint8(0))
	f.Add(uint64(math.MaxUint64), uint64(1<<40), []byte{0xff}, uint8(6))
	f.Fuzz(func(t *testing.T, base, result uint64, rest []byte, step uint8) {
		sizes := binary.AppendUvarint(binary.AppendUvarint(nil, base), result)
		var header deltaHeader
		for chunk := range slices.Chunk(slices.Concat(sizes, rest), int(step)+1) {
			_, _ = header.Write(chunk)
		}
		if got := header.resultSize(); got != result || len(header) > 2*binary.MaxVarintLen64 {
			t.Errorf("got %d from %d bytes, want %d", got, len(header), result)
		}
		if cut := deltaHeader(sizes[:len(sizes)-1]); cut.resultSize() != math.MaxUint64 {
			t.Errorf("a header that is cut short gives %d", cut.resultSize())
		}
	})
}
