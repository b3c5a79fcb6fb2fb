package updir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/gofrs/flock"
)

const (
	// format is the version of the folder's layout and of its record.
	format = 1

	recordName = "operon.json"
	lockName   = "operon.lock"
)

// A record marks a folder as ours, and says how its last "up" stood.
type record struct {
	Format int `json:"format"`
	// PID is set from the start of an "up" until it has been stopped. Only the lock tells whether it is alive.
	PID int `json:"pid,omitempty"`
	// Port is the API server's last port.
	Port int `json:"port,omitempty"`
}

// A State says whether a folder's "up" is running.
type State int

// The states of a folder.
const (
	// Stopped means that "up" was stopped, or has never run here.
	Stopped State = iota
	// Running means that "up" holds the folder.
	Running
	// Died means that "up" ended without being stopped.
	Died
)

// State looks at the folder, and changes nothing.
func (d Dir) State() (State, error) {
	lock := flock.New(d.lockFile(), flock.SetFlag(os.O_RDONLY))
	free, err := lock.TryRLock()
	switch {
	case absent(err):
	case err != nil:
		return Stopped, fmt.Errorf("look for operon up in %s: %w", d, err)
	case !free:
		return Running, nil
	default:
		defer lock.Close()
	}
	last, err := d.read()
	if last.PID != 0 {
		return Died, err
	}
	return Stopped, err
}

// read returns the zero record for a folder that has none.
func (d Dir) read() (record, error) {
	data, err := os.ReadFile(d.recordFile())
	if absent(err) {
		return record{}, nil
	} else if err != nil {
		return record{}, err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil || r.Format < 1 {
		return record{}, fmt.Errorf("%s is damaged, or not Operon's; restore it, or use another folder", d.recordFile())
	}
	if r.Format > format {
		return record{}, fmt.Errorf("%s has format %d, and this Operon reads format %d; use a newer Operon, or another folder", d, r.Format, format)
	}
	return r, nil
}

func (d Dir) write(r record) error {
	r.Format = format
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := WriteFile(d.recordFile(), append(data, '\n')); err != nil {
		return d.unwritable(err)
	}
	return nil
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
