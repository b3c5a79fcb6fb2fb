package updir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// lockPatience outlasts the moment for which [Dir.State] holds the lock.
const lockPatience = time.Second

// A Claim is one process's exclusive use of a folder. It ends with the process at the latest.
type Claim struct {
	Dir
	lock   *flock.Flock
	record record
}

// Claim creates the folder if need be, makes it private and locks it. It refuses, leaving it as it was,
// a folder that is in use, is not writable, holds someone else's files or has a newer format.
func (d Dir) Claim(ctx context.Context) (*Claim, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	if err := create(string(d)); err != nil {
		return nil, d.unwritable(err)
	}
	claim := &Claim{Dir: d, lock: flock.New(d.lockFile())}
	if err := claim.acquire(ctx); err != nil {
		return nil, err
	}
	if err := claim.markRunning(); err != nil {
		return nil, errors.Join(err, claim.Release())
	}
	return claim, nil
}

// Port returns the API server's last port, or zero.
func (c *Claim) Port() int { return c.record.Port }

// SetPort records the API server's port for the next start.
func (c *Claim) SetPort(port int) error {
	c.record.Port = port
	return c.write(c.record)
}

// MarkStopped records that "up" was asked to stop and did. A folder that is released without it has [Died].
func (c *Claim) MarkStopped() error {
	c.record.PID = 0
	return c.write(c.record)
}

// Release unlocks the folder.
func (c *Claim) Release() error { return c.lock.Close() }

func (c *Claim) acquire(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	_, err := c.lock.TryLockContext(ctx, lockPatience/20)
	switch {
	case err == nil:
		return nil
	case ctx.Err() == nil:
		return c.unwritable(err)
	}
	var holder string
	if last, err := c.read(); err == nil && last.PID != 0 {
		holder = fmt.Sprintf(" (PID %d)", last.PID)
	}
	return fmt.Errorf("operon up is already running in %s%s; stop it, or choose another folder with --dir", c.Dir, holder)
}

func (c *Claim) markRunning() (err error) {
	if c.record, err = c.read(); err != nil {
		return err
	}
	if err := os.Chmod(string(c.Dir), 0o700); err != nil { //nolint:gosec // a folder needs its search bit
		return fmt.Errorf("cannot make %s private: %w; choose a folder of your own with --dir", c.Dir, cause(err))
	}
	c.record.PID = os.Getpid()
	return c.write(c.record)
}

// check refuses what can be refused without writing.
func (d Dir) check() error {
	info, err := os.Stat(string(d))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return d.unwritable(err)
	case !info.IsDir():
		return d.unwritable(errors.New("it is not a folder"))
	case info.Mode()&0o200 == 0:
		// Root could write here, and the owner could once the folder was made private. Neither was meant to.
		return d.unwritable(errors.New("it is read-only"))
	}
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return d.unwritable(err)
	}
	if last, err := d.read(); err != nil || last.Format != 0 {
		return err
	}
	if i := slices.IndexFunc(entries, foreign); i >= 0 {
		return fmt.Errorf("%s holds files that are not Operon's, such as %q; choose an empty or new folder with --dir", d, entries[i].Name())
	}
	return nil
}

// foreign is false for what a first claim that was cut off leaves, and for what a new file system holds.
func foreign(entry fs.DirEntry) bool {
	name := entry.Name()
	return name != lockName && name != "lost+found" && !isDraft(name, recordName)
}

// create makes a folder and its parents, or none of them.
func create(path string) error {
	var missing []string
	for p := path; p != filepath.Dir(p); p = filepath.Dir(p) {
		if _, err := os.Lstat(p); err == nil {
			break
		}
		missing = append(missing, p)
	}
	err := os.MkdirAll(path, 0o700)
	if err != nil {
		for _, p := range missing {
			_ = os.Remove(p)
		}
	}
	return err
}

func (d Dir) unwritable(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("cannot write to %s: %w; %s", d, cause(err), spaceAdvice)
	}
	return fmt.Errorf("cannot write to %s: %w; choose another folder with --dir", d, cause(err))
}

// cause strips the operation and path from an error of the file system.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
