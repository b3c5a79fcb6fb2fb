package installplan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/phrase"
)

// An omission is a step that an install goes without.
type omission struct {
	*step
	// rejection is the API server's answer to an optional object. It is nil if the kind is not served.
	rejection error
}

func (s *step) api() bundle.API { return bundle.API(s.desired.GroupVersionKind()) }

func (in *install) isOptional(s *step) bool { return render.Optional(in.release.Bundle, s.desired) }

// omitUnserved sets aside the objects that the operator can do without and whose kinds the cluster lacks.
func (in *install) omitUnserved(ctx context.Context) error {
	served := map[bundle.API]bool{}
	for _, s := range slices.Clone(in.steps) {
		kind := s.desired.GroupVersionKind()
		if !render.AddOnGroup(kind.Group) && !in.isOptional(s) || in.brings(kind) {
			continue
		}
		if _, known := served[s.api()]; !known {
			var err error
			if served[s.api()], err = serves(ctx, in.cluster, s.api()); err != nil {
				return err
			}
		}
		if !served[s.api()] {
			in.omit(s, nil)
		}
	}
	return nil
}

func (in *install) omit(s *step, rejection error) {
	s.status = v1alpha1.StepStatusNotCreated
	in.omitted = append(in.omitted, omission{s, rejection})
	in.steps = slices.DeleteFunc(in.steps, func(other *step) bool { return other == s })
}

// serves asks discovery, since a RESTMapper never forgets a kind whose CRD has been deleted.
func serves(ctx context.Context, c *cluster.Cluster, api bundle.API) (bool, error) {
	list, err := c.Discovery.ServerResourcesForGroupVersionWithContext(ctx, api.Group+"/"+api.Version)
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("look up %s: %w", api, err)
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == api.Kind }), nil
}

// unserved returns the kinds of the objects that are to be created once the cluster serves them.
func (in *install) unserved() []bundle.API {
	var kinds []bundle.API
	for _, o := range in.omitted {
		if o.rejection == nil && !slices.Contains(kinds, o.api()) {
			kinds = append(kinds, o.api())
		}
	}
	return kinds
}

// rejectionStem starts each sentence on an optional object that the API server has rejected.
func (in *install) rejectionStem() string { return in.csv.Name + " goes without its optional " }

// omissions says, in a sentence for each cause, what the install goes without.
func (in *install) omissions() []string {
	const shown = 3
	var sentences []string
	for _, api := range in.unserved() {
		var names []string
		for _, o := range in.omitted {
			if o.api() == api {
				names = append(names, o.desired.GetName())
			}
		}
		names = phrase.Few(names, shown)
		sentences = append(sentences, fmt.Sprintf("%s goes without its %s %s until this cluster serves that kind of %s/%s",
			in.csv.Name, api.Kind, strings.Join(names, ", "), api.Group, api.Version))
	}
	for _, o := range in.omitted {
		if o.rejection != nil {
			sentences = append(sentences, fmt.Sprintf("%s%s %s: %v", in.rejectionStem(), o.desired.GetKind(), o.desired.GetName(), o.rejection))
		}
	}
	return sentences
}
