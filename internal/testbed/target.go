package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Target is a cluster, with the means to run operon against it.
type Target struct {
	// Home is the home folder of every command.
	Home string
	// Env holds further variables for every command.
	Env []string
	// Config and Client have an administrator's rights.
	Config *rest.Config
	Client client.Client
	// Binary is the operon that commands run.
	Binary string

	// selector returns the variable by which commands choose this cluster.
	selector func() string
}

// Attach returns the cluster of a kubeconfig, with a home folder that lasts as long as the test.
func Attach(t testing.TB, kubeconfig string) *Target {
	t.Helper()
	binary, err := Binary()
	if err != nil {
		t.Fatal(err)
	}
	c := &Target{Home: t.TempDir(), Binary: binary, selector: func() string { return "KUBECONFIG=" + kubeconfig }}
	if err := c.connect(kubeconfig); err != nil {
		t.Fatal(err)
	}
	return c
}

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// String shows all of the result, for the message of a failed test.
func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout:\n%s\nstderr:\n%s", r.Code, r.Stdout, r.Stderr)
}

// Command prepares operon with the given arguments.
// Use it where [Target.Run] will not do: to add to Env, to give input, or to read output as it comes.
func (c *Target) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Binary, args...)
	cmd.Env = []string{"HOME=" + c.Home, c.selector(), "PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir()}
	cmd.Env = append(cmd.Env, c.Env...)
	return cmd
}

// Run runs operon to its end. Cluster commands find this cluster by themselves.
func (c *Target) Run(t testing.TB, args ...string) Result {
	t.Helper()
	return c.RunWith(t, func(*exec.Cmd) {}, args...)
}

// RunWith is [Target.Run] with a chance to change the command's environment, folder or input.
func (c *Target) RunWith(t testing.TB, change func(*exec.Cmd), args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := c.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	change(cmd)
	err := cmd.Run()
	result := Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
	if _, exited := errors.AsType[*exec.ExitError](err); (err != nil && !exited) || ctx.Err() != nil {
		t.Fatalf("operon %q did not run to its end: %v\n%s", args, err, result)
	}
	return result
}

// MustRun runs operon, fails the test unless it succeeds, and returns its stdout.
func (c *Target) MustRun(t testing.TB, args ...string) string {
	t.Helper()
	result := c.Run(t, args...)
	if result.Code != 0 {
		t.Fatalf("operon %q: %s", args, result)
	}
	return result.Stdout
}

// Apply gives YAML to "kubectl apply", with any further arguments, and fails the test unless it succeeds.
func (c *Target) Apply(t testing.TB, manifests string, args ...string) {
	t.Helper()
	input := func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(manifests) }
	if result := c.RunWith(t, input, append([]string{"kubectl", "apply", "-f", "-"}, args...)...); result.Code != 0 {
		t.Fatalf("kubectl apply: %s", result)
	}
}
