package declarative_test

import (
	"context"
	"os"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	v1 "github.com/operon-dev/operon/examples/wiki/api/v1"
	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/declarative"
)

// controller installs a chart for each Wiki, whose spec embeds declarative.Spec, and its status declarative.Status.
type controller struct{ Engine declarative.Engine }

func (c controller) Reconcile(ctx context.Context, wiki *v1.Wiki) error {
	return c.Engine.Reconcile(ctx, instanceOf(wiki))
}

func (c controller) Finalize(ctx context.Context, wiki *v1.Wiki) error {
	return c.Engine.Finalize(ctx, instanceOf(wiki))
}

func instanceOf(wiki *v1.Wiki) declarative.Instance {
	return declarative.Instance{
		Object: wiki, Spec: wiki.Spec.Spec, Status: &wiki.Status.Status,
		Configure: func(context.Context, declarative.Release) (declarative.Config, error) {
			return declarative.Config{Values: map[string]any{"title": wiki.Spec.Title}}, nil
		},
	}
}

// This is the main function of an operator whose chart is in releases/1.0.0. One that ships as an image embeds that folder.
func Example() {
	operator.Operator{
		Name:        "wiki",
		AddToScheme: v1.AddToScheme,
		Setup: func(mgr manager.Manager) error {
			engine, err := declarative.New(mgr, declarative.Options{Releases: os.DirFS("releases")})
			if err != nil {
				return err
			}
			return operator.Add(mgr, controller{Engine: engine}, engine.Updates())
		},
	}.Main()
}
