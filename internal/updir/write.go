package updir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/operon-dev/operon/internal/fsync"
)

const (
	// leastSpace is what etcd reserves at once for its log. With less than that free, the disk is as good as full.
	leastSpace  = 64 << 20
	spaceAdvice = "free some space, and start 'operon up' again"
)

// WriteFile replaces a private file, whole or not at all, and removes what a killed writer of it has left.
// The caller holds the [Claim].
func WriteFile(path string, data []byte) error {
	folder := filepath.Dir(path)
	entries, _ := os.ReadDir(folder) // a draft that stays only takes room
	for _, entry := range entries {
		if isDraft(entry.Name(), filepath.Base(path)) {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(folder)); err != nil {
		return err
	}
	return fsync.Path(folder)
}

// isDraft reports whether a name is one that renameio gives a file while it writes it.
func isDraft(name, of string) bool {
	number, is := strings.CutPrefix(name, "."+of)
	return is && number != "" && strings.Trim(number, "0123456789") == ""
}

// Explain adds to a failure that the folder's disk is full, if it is. Few libraries say so, and no log can be written then.
func (d Dir) Explain(failure error) error {
	var disk syscall.Statfs_t
	if failure == nil || syscall.Statfs(string(d), &disk) != nil || disk.Blocks == 0 {
		return failure
	}
	return d.withSpace(failure, disk.Bavail*uint64(disk.Bsize))
}

func (d Dir) withSpace(failure error, free uint64) error {
	if free >= leastSpace {
		return failure
	}
	return fmt.Errorf("%w; the disk of %s is full, with %d MiB left: %s", failure, d, free>>20, spaceAdvice)
}
