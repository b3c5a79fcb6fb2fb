package devrun

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/localpod"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/tether"
)

// A build is the project at one moment. Its program, or its copy of the releases, is at [session.output] until it is started.
type build struct {
	project *project.Project
	digest  [sha256.Size]byte
}

func (b *build) equal(other *build) bool {
	return b.digest == other.digest && reflect.DeepEqual(b.project.Config, other.project.Config)
}

func (s *session) output() string { return filepath.Join(s.scratch, "next") }

func (s *session) build(ctx context.Context) (*build, error) {
	p, err := s.Generate()
	if err != nil {
		return nil, err
	}
	if p.Name != s.Project.Name {
		return nil, fmt.Errorf("the project is now named %s; stop this run and start another", p.Name)
	}
	s.Project = p
	if p.NoCode() {
		return s.snapshot(p)
	}
	return s.compile(ctx, p)
}

// compile uses the go command's default flags, so that it shares compiled packages with "go test".
func (s *session) compile(ctx context.Context, p *project.Project) (*build, error) {
	// -buildmode=exe refuses a package that is not main. The tether, and not the context, stops the compilers too.
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "go", "build", "-buildmode=exe", "-buildvcs=false", "-o", s.output(), p.Main)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, s.Stderr, s.Stderr
	cmd.Env = append(cmd.Environ(), "GOTMPDIR="+s.scratch)
	compiler, err := tether.Start(cmd, s.scratch)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = compiler.Stop() })()
	if err := compiler.Wait(); err != nil {
		return nil, fmt.Errorf("the project does not compile (%w)", err)
	}
	program, err := os.Open(s.output())
	if err != nil {
		return nil, err
	}
	defer program.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, program)
	return &build{p, [sha256.Size]byte(digest.Sum(nil))}, err
}

// place moves a build to where it runs, and returns its program.
func (s *session) place(b *build) (program string, err error) {
	// The program has the name that it has in its image, which is also its default field manager.
	program = filepath.Join(s.scratch, "bin", b.project.Name)
	for _, dir := range []string{filepath.Dir(program), s.home()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", err
		}
	}
	if b.project.NoCode() {
		return s.placeSnapshot()
	}
	return program, os.Rename(s.output(), program)
}

// start runs a build as the local node would run its Pod.
func (s *session) start(b *build) error {
	program, err := s.place(b)
	if err != nil {
		return err
	}
	container := b.project.Deployment.Spec.Template.Spec.Containers[0]
	args := slices.Concat(container.Command[min(1, len(container.Command)):], slices.DeleteFunc(slices.Clone(container.Args), asksForElection), s.Args)
	if b.project.NoCode() && len(container.Command) == 0 {
		args = append([]string{"serve", "declarative"}, args...) // as the image's entrypoint has it
	}
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = b.project.Dir, s.environment(container), s.Stdout, s.Stderr

	scope := "all namespaces"
	if s.Site.Confined {
		scope = "namespace " + s.Site.Namespace
	}
	if s.Site.NoCalls && b.project.Serves() {
		s.say("Warning: there is no admission and no aggregated API, and a kind that needs conversion has its storage version alone.")
	}
	s.say("Running %s in %s. Save a file to rebuild, or press Ctrl-C to stop.", b.project.Name, scope)
	process, err := tether.Start(cmd, s.scratch)
	if err != nil {
		return fmt.Errorf("start the operator: %w", err)
	}
	s.current, s.process = b, process
	return nil
}

// asksForElection matches the flags with which a kubebuilder main refuses to start outside a Pod, where it finds no
// namespace for its lease. A run has no rival to be elected over, and the SDK's main elects a leader unasked.
func asksForElection(arg string) bool {
	name := strings.TrimSuffix(strings.TrimLeft(arg, "-"), "=true")
	return strings.HasPrefix(arg, "-") && (name == "leader-elect" || name == "enable-leader-election")
}

func (s *session) home() string { return filepath.Join(s.scratch, "home") }

// environment is the user's, then the container's, then what the Pod would be told. Nothing in it leads to the user's cluster
// credentials. It goes by variables rather than flags, which a main that is not the SDK's may lack.
func (s *session) environment(container corev1.Container) []string {
	watched := ""
	if s.Site.Confined {
		watched = s.Site.Namespace
	}
	pod := map[string]string{
		"KUBECONFIG":               s.site.Kubeconfig(),
		"HOME":                     s.home(),
		"TMPDIR":                   filepath.Join(s.scratch, "tmp"),
		"POD_NAMESPACE":            s.Site.Namespace,
		project.NamespacesVariable: watched,
		// Under one identity, a build takes up the leader lease of one that crashed without waiting for it to expire.
		"POD_UID": "operon-run",

		localpod.MountRootVariable:                  s.scratch,
		localpod.PortVariable(declared.ServingPort): s.site.ListenAddress(),
	}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "KUBERNETES_") || strings.HasPrefix(entry, "XDG_") || strings.HasPrefix(entry, "OPERON_DIR=")
	})
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			env = append(env, variable.Name+"="+variable.Value)
		} else if _, told := pod[variable.Name]; !told && os.Getenv(variable.Name) == "" {
			s.say("Warning: the Deployment takes $%s from the cluster. If the operator needs it here, export it.", variable.Name)
		}
	}
	// TMPDIR stands in for a volume at /tmp.
	if len(container.EnvFrom) > 0 || slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath != "/tmp" }) {
		s.say("Warning: the Deployment's envFrom and volumes have no effect here.")
	}
	for name, value := range pod {
		env = append(env, name+"="+value)
	}
	return env
}

func (s *session) isRunning() bool {
	if s.process == nil {
		return false
	}
	select {
	case <-s.process.Ended():
		return false
	default:
		return true
	}
}

func (s *session) stop() {
	if s.process != nil {
		_ = s.process.Stop() // How a build ends no longer matters, and it has said so itself.
		s.process = nil
	}
}
