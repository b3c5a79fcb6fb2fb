package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pageBytes    = 4 << 10
	journalBytes = 6 << 20
	// The ballast is a file that is given up when the disk is full, since even deleting takes room.
	ballastName  = "ballast"
	ballastBytes = journalBytes
	// reserveBytes of a disk are left to others. A file of leastBytes is never cut for the sake of the disk.
	reserveBytes = 2 * ballastBytes
	leastBytes   = 1 << 20

	// MinBytes is the smallest limit of size that leaves room for entries.
	MinBytes = 16 << 20

	pruneBatch = 500
	// leastEntries are kept even if the states of a cluster's objects alone are over the limit.
	leastEntries = 100
)

// Limits bound a timeline. Past either, the entries that were recorded first go.
type Limits struct {
	Age time.Duration
	// Bytes is for the file, its journal and its ballast together.
	Bytes int64
}

// DefaultLimits are those of a timeline for which none were chosen.
var DefaultLimits = Limits{Age: 30 * 24 * time.Hour, Bytes: 1 << 30}

// Prune drops what is too old, and then the oldest until the file is within its limit, or within the size that it has
// if the disk is nearly full. The room is used again. It reports whether the limit is too small for any history.
func (s *Store) Prune(ctx context.Context, now time.Time) (cramped bool, err error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(s.dir, &disk); err != nil {
		return false, fmt.Errorf("measure the disk of %s: %w", s.dir, err)
	}
	free := int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // its type depends on the system
	s.tidyFolder(free, now)
	for more := true; more && err == nil && ctx.Err() == nil; {
		err = s.Write(ctx, func(tx *Tx) error {
			size, used := tx.size()
			limit := s.limits.Bytes - journalBytes - ballastBytes
			room := min(limit, max(size+free-reserveBytes, size, leastBytes))
			if over := used > room-room/8; over { // the eighth is for the next write
				more = tx.dropOldest(math.MaxInt64, leastEntries) > 0
				cramped = !more
			} else {
				more = tx.dropOldest(now.Add(-s.limits.Age).UnixMicro(), 0) == pruneBatch
			}
			if surplus := min(size-limit, size-used); surplus > 0 {
				rowsOf(tx, func(*struct{}) []any { return nil }, fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, pruneBatch))
				more = true
			}
			tx.exec(`DELETE FROM gaps WHERE until < max(?, (SELECT begins FROM history WHERE begins > made UNION ALL SELECT 0))`, now.Add(-s.limits.Age).UnixMicro())
			return nil
		})
	}
	return cramped, err
}

// size returns that of the file, and how much of it is in use.
func (tx *Tx) size() (size, used int64) {
	for _, pages := range rowsOf(tx, func(pages *[2]int64) []any { return []any{&pages[0], &pages[1]} },
		`SELECT page_count, freelist_count FROM pragma_page_count, pragma_freelist_count`) {
		size, used = pages[0]*pageBytes, (pages[0]-pages[1])*pageBytes
	}
	return size, used
}

// dropOldest deletes a batch of entries that were recorded before some time and are not among the newest few.
func (tx *Tx) dropOldest(before, spared int64) int {
	type dropped struct{ object, recorded int64 }
	if first := rowsOf(tx, whole[int64], `SELECT recorded FROM entries ORDER BY id LIMIT 1`); len(first) == 0 || first[0] >= before {
		return 0
	}
	all := rowsOf(tx, func(d *dropped) []any { return []any{&d.object, &d.recorded} }, `DELETE FROM entries
		WHERE id IN (SELECT id FROM entries ORDER BY id LIMIT ?) AND recorded < ? AND id <= (SELECT max(id) FROM entries) - ? RETURNING object, recorded`, pruneBatch, before, spared)
	objects, latest := map[int64]bool{}, int64(0)
	for _, d := range all {
		objects[d.object], latest = true, max(latest, d.recorded)
	}
	for object := range objects {
		tx.dropIfUnused(object)
	}
	tx.exec(`UPDATE history SET begins = ?1 WHERE begins < ?1`, latest)
	return len(all)
}

// tidyFolder puts the ballast in place if there is room, and deletes a damaged file once all in it is too old.
// What fails is tried again at the next call.
func (s *Store) tidyFolder(free int64, now time.Time) {
	if info, err := os.Stat(s.path(ballastName)); (err != nil || info.Size() < ballastBytes) && free > reserveBytes+ballastBytes {
		_ = writeBallast(s.path(ballastName))
	}
	if info, err := os.Stat(s.path(damagedName)); err == nil && now.Sub(info.ModTime()) > s.limits.Age {
		for _, suffix := range []string{"-shm", "-wal", ""} {
			_ = os.Remove(s.path(damagedName + suffix))
		}
	}
}

// writeBallast writes noise, which no file system can compress away.
func writeBallast(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), ballastBytes)
	return errors.Join(err, file.Close())
}

func (s *Store) dropBallast() { _ = os.Remove(s.path(ballastName)) } // it may be gone already
