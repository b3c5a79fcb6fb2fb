package etcd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/operon-dev/operon/internal/fsync"
)

const fileStoreVersion = 1

// FileStore returns a Store that keeps the record in one file, which only its owner can read. A save is atomic, and is
// on disk when it returns. Processes may share the file, and so may hosts if their file system has working locks.
// The first save makes the folder, and a lock file beside the record.
func FileStore(path string) Store { return fileStore(path) }

type fileStore string

type storedFile struct {
	Version int `json:"version"`
	// Revision is random, so that none comes twice even after an old copy of the file is put back.
	Revision string `json:"revision"`
	Record   []byte `json:"record"`
}

func (f fileStore) Load(context.Context) ([]byte, string, error) {
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	var stored storedFile
	err = json.Unmarshal(data, &stored)
	switch {
	case stored.Version > fileStoreVersion:
		return nil, "", fmt.Errorf("%s has format %d, from a newer version of Operon: use that version", f, stored.Version)
	case err != nil || stored.Version != fileStoreVersion || stored.Revision == "" || len(stored.Record) == 0:
		return nil, "", fmt.Errorf("%s is damaged, or is not a cluster's record: put back a copy of it", f)
	}
	return stored.Record, stored.Revision, nil
}

func (f fileStore) Save(ctx context.Context, record []byte, revision string) (string, error) {
	dir := filepath.Dir(string(f))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(string(f)+".lock", flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer func() { _ = lock.Close() }()

	if _, current, err := f.Load(ctx); err != nil {
		return "", err
	} else if current != revision {
		return "", ErrConflict
	}
	stored := storedFile{Version: fileStoreVersion, Revision: rand.Text(), Record: record}
	next, err := renameio.NewPendingFile(string(f), renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return "", err
	}
	defer func() { _ = next.Cleanup() }()
	if err := json.NewEncoder(next).Encode(stored); err != nil {
		return "", err
	}
	if err := next.CloseAtomicallyReplace(); err != nil {
		return "", err
	}
	// A rename lasts only once its folder is on disk, and a new folder once its parent is.
	if err = fsync.Path(dir); err == nil && revision == "" {
		if err = fsync.Path(filepath.Dir(dir)); errors.Is(err, fs.ErrPermission) {
			err = nil // Then the folder is not of our making.
		}
	}
	return stored.Revision, err
}
