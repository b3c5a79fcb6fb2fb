// Package declarative gives a controller its children from releases: Helm charts, kustomize folders or plain YAML.
package declarative

import (
	"context"
	"errors"
	"io/fs"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/operator"
)

// Options are the defaults of an operator's author. The admin's $OPERON_SOURCE and $OPERON_ALLOW replace the last two.
type Options struct {
	// Releases has a folder for each version at its top, and may have a channels.yaml.
	Releases fs.FS
	// Source is where to look for further releases: a folder, or an HTTPS, git or OCI address.
	Source string
	// Allow says how far an instance may reach, each as WORD or WORD=NAMESPACE.
	Allow []string
}

// An Engine is a field of a controller, which calls it from both Reconcile and Finalize. Make one with [New].
type Engine struct{}

// New returns an engine for a Manager that has not started.
func New(mgr manager.Manager, options Options) (Engine, error) {
	return Engine{}, errors.ErrUnsupported
}

// Updates returns the option for [operator.Add] that starts a pass of each object when the releases change.
func (e Engine) Updates() operator.Option { return nil }

// Reconcile makes the instance's children what its release and spec ask for. Return its result from the controller's
// Reconcile: it is nil once they are healthy, and only then are those of earlier revisions pruned.
func (e Engine) Reconcile(ctx context.Context, instance Instance) error { return errors.ErrUnsupported }

// Finalize runs the release's hooks for deletion. Call it from the controller's Finalize.
func (e Engine) Finalize(ctx context.Context, instance Instance) error { return errors.ErrUnsupported }

// Allows reports whether the admin gives the instances of a namespace an allowance, such as "cluster".
func (e Engine) Allows(word, namespace string) bool { return false }
