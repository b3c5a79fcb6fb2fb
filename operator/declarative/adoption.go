package declarative

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/declarative/helmrelease"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/operator"
)

// adoption returns a first revision that is what Helm last applied, or nil if Helm has no release of the instance's name and chart.
// Nothing is rendered, so nothing restarts. The wish is nil if the spec's version is not on offer.
func (p *pass) adoption(ctx context.Context, want *wish) (*revision.Content, error) {
	helm, err := helmrelease.Read(ctx, p.client, p.namespace, p.name)
	switch {
	case errors.Is(err, helmrelease.ErrNotFound):
		return nil, nil
	case errors.Is(err, helmrelease.ErrUnreadable):
		return nil, refuseAdoption(ctx, err)
	case err != nil:
		return nil, err
	}
	version := strings.TrimPrefix(helm.Version, "v")
	release, err := p.judgeOf(ctx, version)
	if err != nil {
		return nil, err
	}
	ours, err := p.load(release)
	if err != nil {
		return nil, err
	}
	switch consents := helm.Consents(p.kind.GroupKind()); {
	case ours.Name != helm.Chart && !consents:
		return nil, nil // It only shares the name.
	case ours.Name != helm.Chart:
		return nil, refuseAdoption(ctx, errors.New("the Helm release is of chart "+helm.Chart+", which is not this operator's"))
	case !consents:
		return nil, refuseAdoption(ctx, errors.New("a Helm release has this name; choose another, or "+helm.HowToConsent(p.kind.GroupKind())))
	}
	if err := helm.Settled(); err != nil {
		return nil, refuseAdoption(ctx, err)
	}
	out, err := render.Assemble(render.Input{Name: p.name, Namespace: p.namespace, Namespaced: p.namespaced}, append([]string{helm.Manifest}, helm.Hooks...)...)
	if err != nil {
		return nil, refuseAdoption(ctx, err)
	}
	content := p.contentOf(out)
	content.Cause, content.Adopted, content.Version = revision.Adoption, helm.Revision, version
	// With other inputs than Helm had, an upgrade follows.
	if want != nil && strings.TrimPrefix(want.release.Version, "v") == version && sameValues(want.config.Values, helm.Values) && len(p.Spec.Patches)+len(want.config.Objects) == 0 {
		content.Inputs, content.Digest = want.inputs, want.release.Digest
	}
	operator.RequeueAfter(ctx, 0)
	return content, nil
}

func refuseAdoption(ctx context.Context, cause error) error {
	operator.RequeueAfter(ctx, recheck)
	return operator.Stall(reasonAdoptionRefused, "%w", cause)
}

func sameValues(a, b map[string]any) bool {
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return len(a)+len(b) == 0 || firstErr == nil && secondErr == nil && slices.Equal(first, second)
}

// takeFromHelm hides the release from Helm before any object is touched, and takes over what its hooks have left.
func (p *pass) takeFromHelm(ctx context.Context, plan *plan) error {
	err := helmrelease.Retire(ctx, p.client, p.client, p.namespace, p.name, plan.Adopted, *metav1.NewControllerRef(p.Object, p.kind))
	if errors.Is(err, helmrelease.ErrMoved) {
		return operator.Stall(reasonAdoptionRefused, "%w; nothing has been taken over, so delete this object and adopt the release again", err)
	} else if err != nil {
		return err
	}
	for _, hook := range plan.Hooks {
		live, adoptable, err := p.find(ctx, plan, hook)
		if adoptable {
			_, err = p.adopt(ctx, hook, live)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isHelmsHook reports whether a live object is one of the hooks in the record that is being adopted.
func (p *plan) isHelmsHook(live *unstructured.Unstructured) bool {
	_, isHook := render.ParseHook(live)
	return p.Cause == revision.Adoption && isHook && holds(p.Hooks, live)
}

// wasHelms reports whether Helm has marked a live object as part of the release that the instance adopted.
func (p *pass) wasHelms(plan *plan, live *unstructured.Unstructured) bool {
	return plan.Adopted > 0 && (&helmrelease.Release{Namespace: p.namespace, Name: p.name}).Owns(live)
}
