// Package nocode is the operator of a project that has no Go: the engine, for a kind that operon.yaml names.
package nocode

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/declarative"
)

// Operator returns the operator of a no-code project. It needs only the project's settings and releases.
func Operator(p *project.Project) (operator.Operator, error) {
	if !p.NoCode() {
		return operator.Operator{}, fmt.Errorf("%s has no declarative.api, so it is not that of a no-code operator", p.Path(project.SettingsFile))
	}
	options := declarative.Options{Releases: p.Releases(), Source: p.Declarative.Source, Allow: p.Declarative.Allow}
	return operator.Operator{
		Name:        p.Name,
		AddToScheme: AddToScheme(p.Declarative.Kind()),
		Setup: func(mgr manager.Manager) error {
			engine, err := declarative.New(mgr, options)
			if err != nil {
				return err
			}
			return operator.Add(mgr, controller{engine}, engine.Updates())
		},
	}, nil
}

// Rules returns what the operator needs whatever its releases hold, but for its lease.
func Rules(kind schema.GroupVersionKind, plural string) []declared.Rule {
	own := declared.Controller{Kind: declared.Kind{GroupVersionKind: kind, Resource: plural, Namespaced: true}, HasFinalize: true, HasDynamic: true}
	return append(own.Rules(), revision.Rule(), declared.Rule{
		PolicyRule: rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"get"}},
		Reason:     "See whether a claim that a value or a patch names is offered to the instance.",
	})
}

type controller struct{ Engine declarative.Engine }

func (c controller) Reconcile(ctx context.Context, o *Object) error {
	return c.Engine.Reconcile(ctx, instanceOf(o))
}

func (c controller) Finalize(ctx context.Context, o *Object) error {
	return c.Engine.Finalize(ctx, instanceOf(o))
}

func instanceOf(o *Object) declarative.Instance {
	return declarative.Instance{
		Object: o, Spec: o.Spec.Spec, Status: &o.Status,
		Configure: func(context.Context, declarative.Release) (config declarative.Config, err error) {
			if values := o.Spec.Values; values != nil && len(values.Raw) > 0 && utiljson.Unmarshal(values.Raw, &config.Values) != nil {
				err = operator.Stall("InvalidValues", "spec.values must be a mapping")
			}
			return config, err
		},
	}
}
