// Package devrun is "operon run": it keeps a project's operator running on this machine against a cluster,
// and replaces it whenever the source changes.
package devrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/outside"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/tether"
)

// undoTimeout bounds the clean-up, for a cluster that has gone away.
const undoTimeout = 30 * time.Second

// Options say what to run, and where.
type Options struct {
	// Project needs only its settings. Generate brings its files up to date and returns it with its manifests.
	Project  *project.Project
	Generate func() (*project.Project, error)
	// Cluster has the user's rights, which the operator does not get.
	Cluster *rest.Config
	// Site is as for [outside.Open], without Owner and Dir.
	Site outside.Options
	// Args follow those of the project's Deployment.
	Args []string
	// Stdout and Stderr take the operator's output. Stderr also takes progress and the compiler's messages.
	Stdout, Stderr io.Writer
}

// A session is one call of [Run].
type session struct {
	Options
	client client.Client
	site   *outside.Site
	// scratch holds the builds, and stands for the root of the operator's Pod.
	scratch string
	// current is the last good build, and process is nil unless that is running.
	current *build
	process *tether.Process
}

// Run returns when ctx ends, having stopped the operator and undone what would block the cluster. It returns earlier
// only if the cluster cannot be used at all: a project that does not compile, or that crashes, waits for the next save.
func Run(ctx context.Context, options Options) (err error) {
	s := &session{Options: options}
	if s.client, err = client.New(s.Cluster, client.Options{Scheme: olm.NewScheme()}); err != nil {
		return err
	}
	if err := s.client.Get(ctx, client.ObjectKey{Name: s.Site.Namespace}, &corev1.Namespace{}); err != nil {
		return fmt.Errorf("%w; name an existing namespace with -n", err)
	}
	if s.scratch, err = os.MkdirTemp("", "operon-run-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.scratch)) }()
	s.Site.Owner, s.Site.Dir = s.Project.Name, s.scratch
	if s.Project.Kubebuilder && !s.Site.NoCalls {
		s.Site.DefaultPort = declared.ServingPort // Such a main cannot be told of another.
	}
	if s.site, err = outside.Open(s.Cluster, s.Site); err != nil {
		return err
	}
	held, release, err := s.claim(ctx)
	if err != nil {
		return unlessEnded(ctx, err)
	}
	err = unlessEnded(held, s.follow(held))
	s.stop()
	if cause := context.Cause(held); errors.Is(cause, errDisplaced) {
		return cause // What is in the cluster is the other run's now.
	}
	return errors.Join(err, s.undo(ctx, release))
}

// unlessEnded drops the error of work that was interrupted.
func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// undo follows a refusal too, since an earlier run may have been killed.
func (s *session) undo(ctx context.Context, release func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if err := errors.Join(s.site.Close(ctx), release(ctx)); err != nil {
		return fmt.Errorf("clean up: %w\nWhat is left has the label %s. The next 'operon run' takes it over", err, labels.Set{outside.OwnerLabel: s.Site.Owner})
	}
	if s.current != nil {
		s.say("Stopped. The CRDs and their objects stay.")
	}
	return nil
}

// follow builds and runs the project, and again after each save.
func (s *session) follow(ctx context.Context) error {
	if err := s.checkNotInstalled(ctx); err != nil {
		return err
	}
	source, err := watch(s.Project.Dir)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := source.addReleases(s.Project); err != nil { // before the first build, during which they may be saved
		return err
	}
	for {
		if err := s.reload(ctx); err != nil {
			return err
		}
		if err := source.follow(ctx, s.Project); err != nil {
			return err
		}
		if err := s.awaitSave(ctx, source); err != nil {
			return err
		}
	}
}

func (s *session) awaitSave(ctx context.Context, source *watcher) error {
	for {
		var ended <-chan struct{}
		if s.process != nil {
			ended = s.process.Ended()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-source.saved:
			return nil
		case <-ended:
			s.say("The operator has ended (%v). Save a file to start it again.", cmp.Or(s.process.Wait(), errors.New("exit status 0")))
			s.process = nil
		}
	}
}

// reload reports what a save can mend, and returns what it cannot.
func (s *session) reload(ctx context.Context) error {
	s.say("Building %s", s.Project.Name)
	next, err := s.build(ctx)
	if err == nil {
		// The API server's verdict on a manifest is about the source, as the compiler's is.
		if err = s.ready(ctx, next.project); err != nil && s.current == nil && !apierrors.IsInvalid(err) {
			return err
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && s.isRunning():
		s.say("%v\nThe last good build keeps running.", err)
	case err != nil:
		s.say("%v\nSave a file to try again.", err)
	case s.isRunning() && next.equal(s.current):
		s.say("Nothing has changed; the operator keeps running.")
	default:
		s.stop()
		return s.start(next)
	}
	return nil
}

// ready prepares the cluster for a build.
func (s *session) ready(ctx context.Context, p *project.Project) error {
	if err := s.checkAPIsAreFree(ctx, p.Config); err != nil {
		return err
	}
	for _, crd := range p.CRDs {
		// This lets an install of the project's package take the CRD over, with its objects.
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, olm.PackageAnnotation, p.Name)
	}
	err := s.site.Apply(ctx, p.Config)
	if errors.Is(err, outside.ErrUnreachable) {
		return fmt.Errorf("%w, and must call the operator for its webhooks, conversion or aggregated APIs. "+
			"Pass --webhook-address with an address that it can reach, or --no-webhooks to run without them", err)
	}
	return err
}

func (s *session) say(format string, args ...any) { fmt.Fprintf(s.Stderr, format+"\n", args...) }
