// Wiki shows a controller whose children come from a chart, and that adds logic of its own.
package main

import (
	"context"
	"embed"
	"io/fs"

	corev1 "k8s.io/api/core/v1"
	coreac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	v1 "github.com/operon-dev/operon/examples/wiki/api/v1"
	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/declarative"
)

//go:embed all:releases
var files embed.FS

var op = operator.Operator{Name: "wiki", AddToScheme: v1.AddToScheme, Setup: setup}

func main() { op.Main() }

func setup(mgr manager.Manager) error {
	releases, err := fs.Sub(files, "releases")
	if err != nil {
		return err
	}
	engine, err := declarative.New(mgr, declarative.Options{Releases: releases})
	if err != nil {
		return err
	}
	return operator.Add(mgr, controller{Engine: engine}, engine.Updates())
}

type controller struct {
	Engine   declarative.Engine
	Services operator.Owned[corev1.Service]
}

func (c controller) Reconcile(ctx context.Context, wiki *v1.Wiki) error {
	if err := c.Engine.Reconcile(ctx, instanceOf(wiki)); err != nil {
		return err
	}
	// The wiki gets its address only once it is healthy.
	service, err := c.Services.Apply(ctx, coreac.Service(wiki.Name, wiki.Namespace).WithSpec(coreac.ServiceSpec().
		WithSelector(map[string]string{"wiki": wiki.Name}).WithPorts(coreac.ServicePort().WithPort(80))))
	if err == nil {
		wiki.Status.Address = "http://" + service.Name
	}
	return err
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
