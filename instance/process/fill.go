package process

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/driver"
	"github.com/operon-dev/operon/internal/fsync"
)

// Fill implements [instance.Runtime]. Other changes of the instance wait for it.
func (r *Runtime) Fill(ctx context.Context, name string, archive io.Reader) error {
	return r.change(ctx, "fill", name, func(ctx context.Context, f folder) error {
		return f.locked(ctx, func() error { return f.fill(ctx, archive) })
	})
}

// fill unpacks beside the storage, and renames. The caller holds the lock.
func (f folder) fill(ctx context.Context, archive io.Reader) error {
	observed, err := f.observe()
	if err != nil {
		return err
	}
	if observed.State != instance.Stopped || !observed.Empty {
		return instance.ErrNotEmpty
	}
	if err := errors.Join(os.RemoveAll(f.filling()), os.Mkdir(f.filling(), 0o700)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(f.filling()) }()
	if err := driver.Unpack(ctx, f.filling(), archive); err != nil {
		return err
	}
	if err := os.Remove(f.data()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(f.filling(), f.data()); err != nil {
		return err
	}
	return fsync.Path(string(f))
}
