package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"
)

var readyLine = regexp.MustCompile(`(?m)^ready.*\n.*\n`)

// An Up is a temporary folder with the "operon up" that runs in it, if one does.
type Up struct {
	// Target gets a new Config and Client at each start.
	Target
	// Dir is the folder. It does not exist before the first start, until which it may be changed to another path in Home.
	Dir string

	run *run
}

// A run is one process of "up".
type run struct {
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
}

// New prepares a folder and starts nothing. When the test ends, all that runs in it is stopped, and it is removed.
func New(t testing.TB) *Up {
	t.Helper()
	u, err := prepare()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		u.ReportFailure(t)
		if err := u.Close(); err != nil {
			t.Error(err)
		}
	})
	return u
}

// Start is [New] and then [Up.Start].
func Start(t testing.TB, flags ...string) *Up {
	t.Helper()
	u := New(t)
	u.Start(t, flags...)
	return u
}

// Launch is [Start] for a TestMain, which must call [Up.Close].
func Launch(flags ...string) (*Up, error) {
	u, err := prepare()
	if err != nil {
		return nil, err
	}
	if err := u.start(flags); err != nil {
		return nil, errors.Join(fmt.Errorf("%w\n%s", err, u.Logs()), u.Close())
	}
	return u, nil
}

func prepare() (*Up, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	home, err := os.MkdirTemp("", "operon-test-")
	if err != nil {
		return nil, err
	}
	u := &Up{Dir: filepath.Join(home, "up")}
	u.Target = Target{Home: home, Binary: binary, selector: func() string { return "OPERON_DIR=" + u.Dir }}
	return u, nil
}

// Start runs "up" with these flags, and none from an earlier start, and waits for its ready line.
func (u *Up) Start(t testing.TB, flags ...string) {
	t.Helper()
	if err := u.start(flags); err != nil {
		t.Fatal(err)
	}
}

func (u *Up) start(flags []string) error {
	if u.running() {
		return errors.New("up is running already")
	}
	heedSignals()
	r := &run{cmd: u.Command(context.Background(), append([]string{"up"}, flags...)...), ended: make(chan struct{})}
	r.cmd.Stdout, r.cmd.Stderr, r.cmd.SysProcAttr = &r.stdout, &r.stderr, foregroundJob()
	if err := r.cmd.Start(); err != nil {
		return err
	}
	u.run = r
	go func() {
		_ = r.cmd.Wait() // the status is read from ProcessState
		close(r.ended)
	}()
	for deadline := time.Now().Add(Patience); !readyLine.MatchString(u.Stdout()); time.Sleep(5 * time.Millisecond) {
		if !u.running() || time.Now().After(deadline) {
			return fmt.Errorf("up did not become ready:\n%s", u.Stderr())
		}
	}
	return u.connect(u.Kubeconfig())
}

// Stop interrupts the process group of "up", as Ctrl-C does. It fails the test unless "up" then exits
// with status 0 and leaves no process.
func (u *Up) Stop(t testing.TB) {
	t.Helper()
	u.StopWith(t, syscall.SIGINT)
}

// StopWith is [Up.Stop] with another signal.
func (u *Up) StopWith(t testing.TB, signal syscall.Signal) {
	t.Helper()
	if err := u.stop(signal); err != nil {
		t.Fatal(err)
	}
}

func (u *Up) stop(signal syscall.Signal) error {
	if err := u.signal(signal); err != nil {
		return err
	}
	if state := u.run.cmd.ProcessState; !state.Success() {
		return fmt.Errorf("up ended with %s:\n%s", state, u.Stderr())
	}
	left, err := u.processes()
	if len(left) > 0 {
		return fmt.Errorf("up left processes behind: %v", left)
	}
	return err
}

// Kill ends "up" as kill -9 does. What it started lives on.
func (u *Up) Kill(t testing.TB) {
	t.Helper()
	if err := u.signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

// AwaitEnd waits for "up" to end by itself, and returns its exit status.
func (u *Up) AwaitEnd(t testing.TB) int {
	t.Helper()
	select {
	case <-u.run.ended:
	case <-time.After(Patience):
		t.Fatalf("up still runs after %s", Patience)
	}
	return u.run.cmd.ProcessState.ExitCode()
}

// signal sends a signal to the process group of "up", and waits for "up" to end.
func (u *Up) signal(signal syscall.Signal) error {
	if !u.running() {
		return fmt.Errorf("up is not running:\n%s", u.Stderr())
	}
	if err := syscall.Kill(-u.PID(), signal); err != nil {
		return err
	}
	select {
	case <-u.run.ended:
		return nil
	case <-time.After(Patience):
		return errors.Join(fmt.Errorf("up outlived the signal %q by %s", signal, Patience), u.run.cmd.Process.Kill())
	}
}

// Close stops "up" as [Up.Stop] does if it is running, ends what a killed one left, and removes the folder.
func (u *Up) Close() error {
	var stopErr error
	if u.running() {
		stopErr = u.stop(syscall.SIGINT)
	}
	return errors.Join(stopErr, u.killProcesses(), os.RemoveAll(u.Home))
}

func (u *Up) running() bool {
	if u.run == nil {
		return false
	}
	select {
	case <-u.run.ended:
		return false
	default:
		return true
	}
}

// PID returns the process ID of the last "up".
func (u *Up) PID() int { return u.run.cmd.Process.Pid }

// Kubeconfig returns the path of the administrator's kubeconfig.
func (u *Up) Kubeconfig() string { return filepath.Join(u.Dir, "kubeconfig") }

// Stdout returns what the last "up" has printed there so far.
func (u *Up) Stdout() string {
	if u.run == nil {
		return ""
	}
	return u.run.stdout.String()
}

// Stderr returns what the last "up" has printed there so far.
func (u *Up) Stderr() string {
	if u.run == nil {
		return ""
	}
	return u.run.stderr.String()
}

// output is a buffer that can be read while a process writes to it.
type output struct {
	mu   sync.Mutex
	data []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.data = append(o.data, p...)
	return len(p), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.data)
}
