package updir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/fstest"
)

func TestOpensFormat1Record(t *testing.T) {
	dir := Dir(t.TempDir())
	if err := os.CopyFS(string(dir), os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	if got, err := dir.read(); err != nil || got != (record{Format: 1, PID: 4242, Port: 39225}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := dir.State(); err != nil || got != Died {
		t.Errorf("got the state %v, %v", got, err)
	}
	claim, err := dir.Claim(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := claim.Release(); err != nil || claim.Port() != 39225 {
		t.Errorf("got the port %d, %v", claim.Port(), err)
	}
}

func TestAFirstClaimThatWasKilledLeavesNothingInTheWay(t *testing.T) {
	dir := Dir(t.TempDir())
	if err := os.CopyFS(string(dir), fstest.MapFS{lockName: {}, ".operon.json8731": {Data: []byte(`{"for`)}}); err != nil {
		t.Fatal(err)
	}
	claim, err := dir.Claim(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := claim.Release(); err != nil {
		t.Fatal(err)
	}
	if got, _ := fs.Glob(os.DirFS(string(dir)), "*"); !slices.Equal(got, []string{recordName, lockName}) {
		t.Errorf("the folder holds %v", got)
	}
}

func TestWriteFileRemovesOnlyItsOwnDrafts(t *testing.T) {
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{".a": {}, ".a.bak": {}, ".a12": {}, ".b12": {}, "a12": {}})
	if err := errors.Join(err, WriteFile(filepath.Join(dir, "a"), nil)); err != nil {
		t.Fatal(err)
	}
	if got, _ := fs.Glob(os.DirFS(dir), "*"); !slices.Equal(got, []string{".a", ".a.bak", ".b12", "a", "a12"}) {
		t.Errorf("the folder holds %v", got)
	}
}

func TestAFullDiskIsNamed(t *testing.T) {
	dir, failure := Dir("/up"), errors.New("etcd cannot go on")
	for want, got := range map[string]error{
		"cannot write to /up: no space left on device; " + spaceAdvice:                dir.unwritable(&fs.PathError{Op: "write", Path: "draft", Err: syscall.ENOSPC}),
		"etcd cannot go on; the disk of /up is full, with 3 MiB left: " + spaceAdvice: dir.withSpace(failure, 3<<20),
		"etcd cannot go on": dir.withSpace(failure, leastSpace),
	} {
		if got.Error() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
