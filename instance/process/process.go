// Package process runs instances as processes of this host, on Linux and macOS.
//
// Each program has a session of its own, so a terminal's Ctrl-C does not reach it and it outlives its parent.
// All that the driver knows is in one folder, which any number of Runtimes in any number of processes may share.
// The driver isolates nothing: a program has the rights of the user who started it.
package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/driver"
)

const pollInterval = 20 * time.Millisecond

// A Runtime is an [instance.Runtime] whose instances are folders inside one folder.
// It is safe for concurrent use, and holds nothing that needs closing.
type Runtime struct {
	_   [0]func() // not comparable, so that it may gain any field
	dir string
	// address and firstPort are for new instances, and zero for the defaults.
	address   string
	firstPort int
}

var _ instance.Runtime = (*Runtime)(nil)

// An Option changes the addresses that new instances get. Those that exist keep theirs.
type Option func(*Runtime)

// WithAddress has instances listen on an IP address of this host, in place of 127.0.0.1, and advertise it.
func WithAddress(ip string) Option { return func(r *Runtime) { r.address = ip } }

// WithFirstPort makes ports predictable: an instance gets the lowest free block of consecutive numbers from port up.
// Zero leaves them random.
func WithFirstPort(port int) Option { return func(r *Runtime) { r.firstPort = port } }

// Open returns the Runtime kept in dir. The folder need not exist: the first [Runtime.Create] makes it.
func Open(dir string, options ...Option) (*Runtime, error) {
	if dir == "" {
		return nil, errors.New("open instances: no folder is named")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("open instances: %w", err)
	}
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, fmt.Errorf("open instances: %w", err)
	case !info.IsDir():
		return nil, fmt.Errorf("open instances: %s is not a folder", dir)
	}
	r := &Runtime{dir: dir}
	for _, option := range options {
		option(r)
	}
	if ip, err := netip.ParseAddr(r.address); r.address != "" && (err != nil || ip.IsUnspecified()) {
		return nil, fmt.Errorf("open instances: %q is not an IP address that others can dial", r.address)
	}
	if r.firstPort < 0 || r.firstPort > math.MaxUint16 {
		return nil, fmt.Errorf("open instances: the first port is %d: use 1 to 65535", r.firstPort)
	}
	return r, nil
}

// List implements [instance.Runtime]. An instance whose record is damaged is Unreachable.
func (r *Runtime) List(context.Context) ([]instance.Instance, error) {
	entries, err := os.ReadDir(r.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list instances: %w", err)
	}
	var instances []instance.Instance
	for _, entry := range entries {
		if !entry.IsDir() || driver.CheckName(entry.Name()) != nil {
			continue
		}
		f := r.folder(entry.Name())
		observed, err := f.observe()
		switch {
		case errors.Is(err, instance.ErrNotFound):
			continue
		case errors.Is(err, errNewerFormat):
			return nil, fmt.Errorf("list instances: %w", err)
		case err != nil:
			observed = f.describe(instance.Unreachable)
			observed.Cause = err.Error()
		case observed.State == instance.Running:
			// The parent, which trims the log while it lives, may be gone.
			trimLog(f.log())
		}
		instances = append(instances, observed)
	}
	return instances, nil
}

// Create implements [instance.Runtime]. Each port gets a free number; [instance.Port.Number] is not used.
func (r *Runtime) Create(ctx context.Context, name string, ports []instance.Port) (instance.Instance, error) {
	var created instance.Instance
	err := r.change(ctx, "create", name, func(ctx context.Context, f folder) error {
		if err := os.MkdirAll(string(f), 0o700); err != nil {
			return err
		}
		return f.locked(ctx, func() (err error) {
			if _, err = f.read(); errors.Is(err, instance.ErrNotFound) {
				err = r.create(f, ports)
			}
			if err == nil {
				created, err = f.observe()
			}
			return err
		})
	})
	return created, err
}

func (r *Runtime) create(f folder, ports []instance.Port) error {
	numbers, release, err := r.reservePorts(ports)
	if err != nil {
		return err
	}
	defer release()
	if err := os.MkdirAll(f.data(), 0o700); err != nil {
		return err
	}
	return f.write(record{Address: r.address, Ports: numbers})
}

// Start implements [instance.Runtime]. The program's working directory is [instance.Instance.DataDir].
// A command without a slash is looked up in the caller's PATH. One that cannot be executed is an error, not an Exit.
func (r *Runtime) Start(ctx context.Context, name string, program instance.Program) error {
	return r.change(ctx, "start", name, func(ctx context.Context, f folder) error {
		return f.locked(ctx, func() error { return f.start(ctx, program) })
	})
}

// Stop implements [instance.Runtime]. It sends SIGTERM to the program's process group,
// and SIGKILL once the program has ended or its grace period is over.
func (r *Runtime) Stop(ctx context.Context, name string) error {
	return r.change(ctx, "stop", name, func(ctx context.Context, f folder) error {
		return driver.UnlessGone(f.locked(ctx, func() error { return f.stop(ctx) }))
	})
}

// Remove implements [instance.Runtime].
func (r *Runtime) Remove(ctx context.Context, name string) error {
	return r.change(ctx, "remove", name, func(ctx context.Context, f folder) error {
		return driver.UnlessGone(f.locked(ctx, func() error {
			if err := driver.UnlessGone(f.stop(ctx)); err != nil {
				return err
			}
			return f.remove()
		}))
	})
}

// Wait returns how the instance's run ended, once it has. The code is -1 if the program outlived the process that
// started it, since only a parent can learn it. It is an error to wait for an instance that has never run.
func (r *Runtime) Wait(ctx context.Context, name string) (instance.Exit, error) {
	if err := driver.CheckName(name); err != nil {
		return instance.Exit{}, err
	}
	exit, err := r.folder(name).wait(ctx)
	if err != nil {
		return instance.Exit{}, fmt.Errorf("wait for instance %s: %w", name, err)
	}
	return exit, nil
}

// LogPath returns the file to which the latest run's stdout and stderr are appended. Each run gets a new file.
// A log that passes 16 MiB is cut in place to its last 2 MiB, so a reader that follows it must expect it to shrink.
func (r *Runtime) LogPath(name string) string { return r.folder(name).log() }

// PreviousLogPath returns the log of the run before the latest. The file exists from the second run on.
func (r *Runtime) PreviousLogPath(name string) string { return r.folder(name).previousLog() }

func (r *Runtime) folder(name string) folder { return folder(filepath.Join(r.dir, name)) }

// change carries out one effect on the named instance.
func (r *Runtime) change(ctx context.Context, verb, name string, do func(context.Context, folder) error) error {
	return driver.Change(ctx, verb, name, func(ctx context.Context) error { return do(ctx, r.folder(name)) })
}

// poll returns once done reports true or fails, or ctx ends.
func poll(ctx context.Context, interval time.Duration, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
}
