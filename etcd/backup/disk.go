package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/operon-dev/operon/internal/fsync"
)

const (
	writeSize = 256 << 10
	flushSize = 32 << 20
)

// writeDurably copies r to the file and syncs it. The disk works on each stretch while the next one arrives,
// which leaves little for the last sync, and spares an etcd on the same disk one long stall.
func writeDurably(ctx context.Context, file *os.File, r io.Reader) (err error) {
	due, synced := make(chan struct{}, 1), make(chan error)
	go func() {
		var failed error
		for range due {
			failed = errors.Join(failed, file.Sync())
		}
		synced <- failed
	}()
	defer func() {
		close(due)
		if err = errors.Join(err, <-synced); err == nil {
			err = file.Sync()
		}
	}()

	buffer := make([]byte, writeSize)
	for ctx.Err() == nil {
		// Hiding the file's ReadFrom has the buffer used.
		n, err := io.CopyBuffer(struct{ io.Writer }{file}, io.LimitReader(r, flushSize), buffer)
		if err != nil || n < flushSize {
			return errors.Join(err, ctx.Err())
		}
		select {
		case due <- struct{}{}:
		default:
		}
	}
	return ctx.Err()
}

// makeFolder makes a private folder and its parents, so that they survive a loss of power.
func makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsync.Path(filepath.Dir(path))
}
