package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/fsync"
)

const (
	partialPrefix = ".partial-"
	// abandonedAfter is how long a partial file may go unwritten before it is taken for the remains of a crash.
	abandonedAfter = time.Hour
)

// Folder returns the repository that is a folder of this machine. The first Put makes the folder if it is missing.
//
// A file is readable by its owner alone, and gets its name only once it is whole and on the disk.
// Symbolic links that lead out of the folder are not followed.
func Folder(path string) Repository { return folder(filepath.Clean(path)) }

type folder string

func (f folder) Put(ctx context.Context, name string, r io.Reader) error {
	if err := CheckName(name); err != nil {
		return err
	}
	path := filepath.Join(string(f), name)
	return effect.Do(ctx, effect.Effect{Verb: "store", Target: "backup " + name}, func(ctx context.Context) error {
		if err := f.put(ctx, path, r); err != nil {
			return fmt.Errorf("store %s: %w", path, err)
		}
		return nil
	})
}

func (f folder) put(ctx context.Context, path string, r io.Reader) error {
	if err := makeFolder(string(f)); err != nil {
		return err
	}
	f.sweep()
	partial, err := os.CreateTemp(string(f), partialPrefix+"*")
	if err != nil {
		return err
	}
	err = errors.Join(writeDurably(ctx, partial, r), partial.Close())
	if err == nil {
		err = os.Rename(partial.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(partial.Name()))
	}
	return fsync.Path(string(f))
}

// sweep deletes what crashed writers left. What it cannot delete is in nobody's way.
func (f folder) sweep() {
	entries, _ := os.ReadDir(string(f))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), partialPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(string(f), entry.Name()))
		}
	}
}

func (f folder) Open(_ context.Context, name string) (io.ReadCloser, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(string(f))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Opening a pipe would block.
	if info, err := root.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", filepath.Join(string(f), name))
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", filepath.Join(string(f), name), errors.Unwrap(err))
	}
	return file, nil
}

func (f folder) List(context.Context) ([]File, error) {
	entries, err := os.ReadDir(string(f))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var files []File
	for _, entry := range entries {
		if !entry.Type().IsRegular() || CheckName(entry.Name()) != nil {
			continue
		}
		switch info, err := entry.Info(); {
		case err == nil:
			files = append(files, File{Name: entry.Name(), Size: info.Size(), Modified: info.ModTime()})
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return files, nil
}

func (f folder) Delete(ctx context.Context, name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return effect.Do(ctx, effect.Effect{Verb: "delete", Target: "backup " + name}, func(context.Context) error {
		if err := os.Remove(filepath.Join(string(f), name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}
