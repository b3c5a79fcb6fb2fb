package driver

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/operon-dev/operon/internal/fsync"
)

// Limits of an archive. They bound the memory that checking one takes.
const (
	maxEntries    = 100_000
	maxPathLength = 1024
)

// endMarker is the number of zero bytes that close a tar archive.
const endMarker = 2 * 512

var errTruncated = errors.New("the archive is truncated")

// Unpack writes the archive of [instance.Runtime.Fill] into dir, which is empty, and flushes it to the disk.
// After an error dir may hold a part of it, so unpack beside the storage and rename.
func Unpack(ctx context.Context, dir string, archive io.Reader) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = walk(ctx, archive, func(entry *tar.Header, content io.Reader) error {
		if entry.Typeflag == tar.TypeDir {
			return root.MkdirAll(entry.Name, 0o700)
		}
		if err := root.MkdirAll(path.Dir(entry.Name), 0o700); err != nil {
			return err
		}
		file, err := root.OpenFile(entry.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(entry.Mode))
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return fsync.Path(path)
	})
}

// CopyArchive writes the archive of [instance.Runtime.Fill] to w, in a form that is safe to give to any tar.
// The copy gets its end marker only if the whole archive is sound.
func CopyArchive(ctx context.Context, w io.Writer, archive io.Reader) error {
	out := tar.NewWriter(w)
	err := walk(ctx, archive, func(entry *tar.Header, content io.Reader) error {
		if err := out.WriteHeader(entry); err != nil {
			return err
		}
		_, err := io.Copy(out, content)
		return err
	})
	if err != nil {
		return err
	}
	return out.Close()
}

// walk visits each entry, with a clean local name, a private mode and no owner. visit must read all of the content.
func walk(ctx context.Context, archive io.Reader, visit func(entry *tar.Header, content io.Reader) error) error {
	in := &source{ctx: ctx, reader: archive}
	entries, files := tar.NewReader(in), map[string]bool{}
	for range maxEntries + 1 {
		in.zeros = 0
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return in.finish()
		} else if err != nil {
			return explain(err)
		}
		entry, err := sanitize(header)
		switch {
		case err != nil:
			return err
		case entry == nil:
			continue
		case files[entry.Name]:
			return fmt.Errorf("the archive holds %q twice", entry.Name)
		}
		files[entry.Name] = entry.Typeflag == tar.TypeReg
		if err := visit(entry, entries); err != nil {
			return explain(err)
		}
	}
	return fmt.Errorf("the archive has more than %d entries", maxEntries)
}

// sanitize returns nil for an entry that adds nothing.
func sanitize(header *tar.Header) (*tar.Header, error) {
	entry := &tar.Header{Typeflag: header.Typeflag, Name: path.Clean(header.Name), Mode: 0o700}
	switch {
	case header.Typeflag == tar.TypeXGlobalHeader, header.Typeflag == tar.TypeDir && entry.Name == ".":
		return nil, nil
	case len(header.Name) > maxPathLength:
		return nil, fmt.Errorf("the archive holds a path of more than %d bytes", maxPathLength)
	case !filepath.IsLocal(entry.Name) || entry.Name == ".":
		return nil, fmt.Errorf("the archive holds %q, which is not inside the storage", header.Name)
	case header.Typeflag == tar.TypeReg:
		entry.Size, entry.Mode = header.Size, 0o600|header.Mode&0o100
	case header.Typeflag != tar.TypeDir:
		return nil, fmt.Errorf("the archive holds %q, which is neither a folder nor a regular file", header.Name)
	}
	return entry, nil
}

func explain(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errTruncated
	}
	return fmt.Errorf("unpack the archive: %w", err)
}

// A source counts the zero bytes that it read last, because package tar takes an archive that is cut between two
// entries for a whole one.
type source struct {
	ctx    context.Context
	reader io.Reader
	zeros  int
}

func (s *source) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.reader.Read(p)
	rest := len(bytes.TrimRight(p[:n], "\x00"))
	if rest > 0 {
		s.zeros = 0
	}
	s.zeros += n - rest
	return n, err
}

// finish reads on past the end marker: whoever writes the archive may report a failure only then.
func (s *source) finish() error {
	if s.zeros < endMarker {
		return errTruncated
	}
	if _, err := io.Copy(io.Discard, s); err != nil {
		return explain(err)
	}
	return nil
}
