package process

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/fsync"
)

const (
	formatVersion = 1
	recordName    = "instance.json"
)

var errNewerFormat = errors.New("it was written by a newer version of Operon; use that version")

// A folder is the path of all that belongs to one instance.
type folder string

func (f folder) record() string      { return filepath.Join(string(f), recordName) }
func (f folder) data() string        { return filepath.Join(string(f), "data") }
func (f folder) filling() string     { return filepath.Join(string(f), "filling") }
func (f folder) files() string       { return filepath.Join(string(f), "files") }
func (f folder) log() string         { return filepath.Join(string(f), "output.log") }
func (f folder) previousLog() string { return filepath.Join(string(f), "previous.log") }
func (f folder) exitCode() string    { return filepath.Join(string(f), "exit-code") }

// A record is what makes a folder an instance. It is replaced atomically, so reading it takes no lock.
type record struct {
	Version int `json:"version"`
	// Address is the IP address of the ports, or empty for 127.0.0.1.
	Address string         `json:"address,omitempty"`
	Ports   map[string]int `json:"ports,omitempty"`
	// Run is the latest run, if there was one.
	Run *run `json:"run,omitempty"`
}

// A run is recorded before its process is started, and again once the process is known.
type run struct {
	Process     identity      `json:"process,omitzero"`
	GracePeriod time.Duration `json:"gracePeriod"`
	// Folder is where the instance was when the run began.
	Folder string `json:"folder"`
}

// isCopy reports whether a run began in another folder that is still there, and so is not this one's.
// A folder that was moved keeps its run.
func (f folder) isCopy(r *run) bool {
	original, originalErr := os.Stat(r.Folder)
	own, ownErr := os.Stat(string(f))
	return originalErr == nil && ownErr == nil && !os.SameFile(original, own)
}

// read returns the record, or [instance.ErrNotFound] if there is neither a record nor data.
func (f folder) read() (record, error) {
	// Data is looked at first, because it is made after the record and deleted before it.
	hadData := !isEmpty(f.data())
	content, err := os.ReadFile(f.record())
	if errors.Is(err, fs.ErrNotExist) && (!hadData || isEmpty(f.data())) {
		return record{}, instance.ErrNotFound
	}
	var rec record
	if err == nil {
		err = json.Unmarshal(content, &rec)
	}
	if rec.Version > formatVersion {
		return record{}, fmt.Errorf("%s has format %d: %w", f.record(), rec.Version, errNewerFormat)
	}
	if err == nil && rec.Version != formatVersion {
		err = errors.New("it has no format version")
	}
	if err != nil {
		return record{}, fmt.Errorf("cannot read %s; restore it, or end the program and delete its folder: %w", f.record(), err)
	}
	return rec, nil
}

func (f folder) write(rec record) error {
	rec.Version = formatVersion
	content, err := json.MarshalIndent(rec, "", "  ")
	if err != nil {
		return err
	}
	if err := f.replace(f.record(), append(content, '\n')); err != nil {
		return err
	}
	return fsync.Path(string(f))
}

// replace writes a private file atomically. Its temporary copy never leaves the instance's folder.
func (f folder) replace(path string, content []byte) error {
	return renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(string(f)), renameio.WithStaticPermissions(0o600))
}

// locked calls do while no other Runtime can change the instance.
func (f folder) locked(ctx context.Context, do func() error) error {
	lock := flock.New(string(f), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, pollInterval); errors.Is(err, fs.ErrNotExist) {
		return instance.ErrNotFound
	} else if err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()

	held, err := lock.Stat()
	if err != nil {
		return err
	}
	if current, err := os.Stat(string(f)); err != nil || !os.SameFile(held, current) {
		// The folder was removed between opening and locking it.
		return f.locked(ctx, do)
	}
	return do()
}

// describe returns what is known of the instance without its record.
func (f folder) describe(state instance.State) instance.Instance {
	host, _ := os.Hostname() // Without one, the instance is on no machine that a person could name.
	return instance.Instance{
		Host:     host,
		Name:     filepath.Base(string(f)),
		State:    state,
		Storage:  f.data(),
		DataDir:  f.data(),
		FilesDir: f.files(),
	}
}

func (f folder) observe() (instance.Instance, error) {
	rec, err := f.read()
	if err != nil {
		return instance.Instance{}, err
	}
	process, running, err := f.find(rec.Run)
	if err != nil {
		return instance.Instance{}, err
	}
	observed := f.describe(instance.Stopped)
	observed.Empty = isEmpty(f.data())
	observed.Addresses = make(map[string]instance.Address, len(rec.Ports))
	for name, port := range rec.Ports {
		observed.Addresses[name] = instance.Address{Listen: hostPort(rec.Address, port), Advertise: hostPort(rec.Address, port)}
	}
	if running {
		observed.State, observed.Handle = instance.Running, strconv.Itoa(process.PID)
	} else if rec.Run != nil {
		observed.Exit = new(f.exit())
	}
	return observed, nil
}

// isEmpty reports whether dir is known to hold nothing.
func isEmpty(dir string) bool {
	d, err := os.Open(dir)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer func() { _ = d.Close() }()
	_, err = d.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// placeFiles makes the files folder hold exactly the given files, each replaced atomically.
func (f folder) placeFiles(files map[string][]byte) error {
	if err := os.MkdirAll(f.files(), 0o700); err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(f.files(), name)
		if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, content) {
			continue
		}
		if err := f.replace(path, content); err != nil {
			return err
		}
	}
	return removeExcept(f.files(), func(name string) bool { _, wanted := files[name]; return wanted })
}

// remove deletes a stopped instance. If it is cut off, the instance is listed with all of its data or none.
func (f folder) remove() error {
	discarded := filepath.Join(string(f), "discarded")
	if err := os.RemoveAll(discarded); err != nil {
		return err
	}
	if err := os.Rename(f.data(), discarded); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := removeExcept(string(f), func(name string) bool { return name == recordName }); err != nil {
		return err
	}
	return os.RemoveAll(string(f))
}

func removeExcept(dir string, keep func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !keep(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
