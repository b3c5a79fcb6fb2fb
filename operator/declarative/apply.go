package declarative

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/operator"
)

// A CRD is shared by all instances. These say which release it is from, and for which instance that was rendered.
const (
	releaseAnnotation    = "operon.dev/release"
	appliedForAnnotation = "operon.dev/applied-for"
)

// applyCRDs returns nil once the release's kinds are served.
func (p *pass) applyCRDs(ctx context.Context, plan *plan) error {
	instance := p.namespace + "/" + p.name
	// A newer release wins. Within one release, only the instance that wrote a CRD changes it, or two would take turns.
	replaces := func(live *unstructured.Unstructured) bool {
		marks := live.GetAnnotations()
		theirs, err := semver.NewVersion(marks[releaseAnnotation])
		if err != nil {
			return p.wasHelms(plan, live) // Otherwise someone else installed it, and goes on upgrading it.
		}
		ours, err := semver.NewVersion(plan.Version)
		return err == nil && (ours.GreaterThan(theirs) || ours.Equal(theirs) && marks[appliedForAnnotation] == instance)
	}
	var shared []*unstructured.Unstructured
	for _, crd := range plan.CRDs {
		annotate(crd, releaseAnnotation, plan.Version)
		annotate(crd, appliedForAnnotation, instance)
		live, err := p.children.Share(ctx, crd, replaces)
		if err != nil {
			return stallIfMalformed(err)
		}
		shared = append(shared, live)
	}
	return p.health(shared)
}

// applyObjects applies them in order, and stops at the first that fails, since later ones may count on it.
func (p *pass) applyObjects(ctx context.Context, plan *plan) (children []*unstructured.Unstructured, _ error) {
	var held error
	for _, object := range plan.Objects {
		if p.Hold != nil {
			if err := p.Hold(ctx, object); err != nil {
				held = errors.Join(held, err)
				continue
			}
		}
		child, err := p.applyObject(ctx, plan, object)
		if err != nil {
			return nil, errors.Join(stallIfMalformed(err), held)
		}
		children = append(children, child)
	}
	return children, held
}

func (p *pass) applyObject(ctx context.Context, plan *plan, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if plan.Adopted == 0 && p.Adopt == nil && p.Recreate == nil {
		return p.children.Apply(ctx, object)
	}
	live, adoptable, err := p.find(ctx, plan, object)
	switch {
	case err != nil:
		return nil, err
	case adoptable:
		return p.adopt(ctx, object, live)
	case p.recreates(live, object):
		if err := p.children.Delete(ctx, object); err != nil {
			return nil, err
		}
	}
	return p.children.Apply(ctx, object)
}

// find returns what has an object's name: a child, something that may be adopted, or nil. Anything else is an error.
func (p *pass) find(ctx context.Context, plan *plan, object *unstructured.Unstructured) (live *unstructured.Unstructured, adoptable bool, _ error) {
	child, clash := p.children.Get(ctx, object)
	if clash == nil || apierrors.IsNotFound(clash) {
		return child, false, nil
	}
	if plan.Adopted == 0 && p.Adopt == nil {
		return nil, false, clash
	}
	live, err := p.children.Read(ctx, object)
	if err != nil {
		return nil, false, clash
	}
	// Helm does not mark hooks as a release's. Those that it lists are taken at the adoption, and no others.
	if p.wasHelms(plan, live) || plan.isHelmsHook(live) || p.Adopt != nil && p.Adopt(live) {
		return live, true, nil
	}
	return nil, false, clash
}

// adopt takes the fields of all who have written the object but its controllers, so that those which are not wanted go.
func (p *pass) adopt(ctx context.Context, object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	managers := []string{"helm", "helm-controller"}
	if p.Adopt != nil && p.Adopt(live) {
		for _, entry := range live.GetManagedFields() {
			if entry.Subresource == "" && entry.Manager != "kube-controller-manager" {
				managers = append(managers, entry.Manager)
			}
		}
	}
	return p.children.Adopt(ctx, object, managers...)
}

func (p *pass) recreates(live, wanted *unstructured.Unstructured) bool {
	return live != nil && p.Recreate != nil && !holdsData(live) && !isIgnored(live) && p.Recreate(live, wanted)
}

func isIgnored(live *unstructured.Unstructured) bool {
	return live.GetAnnotations()[operator.IgnoreAnnotation] == "true"
}

// health joins what is wrong with the first few children that are not healthy.
func (p *pass) health(children []*unstructured.Unstructured) error {
	var faults []error
	for _, child := range children {
		faults = append(faults, p.children.Health(child))
	}
	const shown = 5
	faults = slices.DeleteFunc(faults, func(err error) bool { return err == nil })
	return errors.Join(faults[:min(len(faults), shown)]...)
}

// deleteObjects is for a release with hooks that run once its objects are gone. Otherwise they go with the instance.
func (p *pass) deleteObjects(ctx context.Context, plan *plan) error {
	hooks := hookObjects(plan.Hooks, render.PostDelete)
	var going error
	for _, object := range slices.Backward(plan.Objects) {
		live, err := p.children.Get(ctx, object)
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		marks := live.GetAnnotations()
		kept := marks[operator.KeepAnnotation] == "true" || strings.EqualFold(strings.TrimSpace(marks["helm.sh/resource-policy"]), "keep")
		if kept || isIgnored(live) || holdsData(live) || holds(hooks, live) {
			continue
		}
		if err := p.children.Delete(ctx, object); err != nil {
			return err
		}
		going = operator.Wait(reasonDeleting, "%s is being deleted, after which the hooks run", describe(live))
	}
	return going
}
