package registry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
)

// A spool keeps manifests out of memory, in a file. One goroutine writes it, and after that any may read it.
type spool struct {
	file *os.File
	size int64
	// keptAs is where it outlives the process, once it is saved. If that is empty the file has no name.
	keptAs string
	// sharers counts the snapshots that have it, beyond the first.
	sharers atomic.Int32
}

// An extent is where one record lies in a spool.
type extent struct {
	Offset int64
	Length int
	Digest [sha256.Size]byte
}

// newSpool does without keptAs if that is empty or cannot be written.
func newSpool(keptAs string) (*spool, error) {
	if keptAs != "" {
		if file, err := os.CreateTemp(filepath.Dir(keptAs), filepath.Base(keptAs)+".*"); err == nil {
			return &spool{file: file, keptAs: keptAs}, nil
		}
	}
	file, err := os.CreateTemp("", "operon-serve-")
	if err != nil {
		return nil, spoolError(err)
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, spoolError(errors.Join(err, file.Close()))
	}
	return &spool{file: file}, nil
}

func (s *spool) write(record []byte, digest [sha256.Size]byte) (extent, error) {
	at := extent{s.size, len(record), digest}
	if _, err := s.file.WriteAt(record, at.Offset); err != nil {
		return extent{}, spoolError(err)
	}
	s.size += int64(len(record))
	return at, nil
}

// read checks what it returns, since a spool is saved without a sync.
func (s *spool) read(at extent) ([]byte, error) {
	record := make([]byte, at.Length)
	if _, err := s.file.ReadAt(record, at.Offset); err != nil {
		return nil, spoolError(err)
	} else if sha256.Sum256(record) != at.Digest {
		return nil, errors.Join(errors.New("the cache of the manifests is damaged, and is made anew at the next start"), os.RemoveAll(s.keptAs))
	}
	return record, nil
}

func (s *spool) close() {
	if s.sharers.Add(-1) >= 0 {
		return
	}
	_ = s.file.Close() // nothing in it is wanted any more
	if s.keptAs != "" && s.file.Name() != s.keptAs {
		_ = os.Remove(s.file.Name()) // it has another name if it was saved
	}
}

func spoolError(err error) error {
	return fmt.Errorf("cannot keep the manifests in a file: %w", err)
}
