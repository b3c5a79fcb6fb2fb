package declarative

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/operator"
)

// try refuses a revision that could be applied only in part, as far as a dry run can tell.
func (p *pass) try(ctx context.Context, plan *plan) error {
	if err := p.children.Prepare(ctx, plan.All()...); err != nil {
		return err
	}
	defined := map[string]bool{}
	for _, crd := range plan.CRDs {
		defined[render.DefinitionOf(crd).Kind.String()] = true
	}
	for i, object := range slices.Concat(plan.Objects, plan.Hooks) {
		live, adoptable, err := p.find(ctx, plan, object)
		if err == nil && kindOf(object) == "StatefulSet.apps" {
			err = p.checkClaims(ctx, object, live)
		}
		if err != nil {
			return err
		}
		// A hook is made anew, and the schema of a kind that the release defines may be about to change.
		if i >= len(plan.Objects) || adoptable || defined[kindOf(object)] || p.recreates(live, object) {
			continue
		}
		if _, served := p.namespaced(object.GroupVersionKind()); !served {
			operator.RequeueAfter(ctx, recheck)
			return operator.Wait(reasonKindUnavailable, "%s is of %s, which the cluster does not serve; install that API, or change the object by values or patches",
				describe(object), object.GetAPIVersion())
		}
		if err := judgeTrial(p.children.Try(ctx, object)); err != nil {
			return err
		}
	}
	return nil
}

// judgeTrial passes over the refusals that the release's other objects may lift, as of a Pod whose account is not there yet.
func judgeTrial(err error) error {
	if !isMalformed(err) && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsInternalError(err) || apierrors.IsBadRequest(err)) {
		return nil
	}
	return stallIfMalformed(err)
}

// isMalformed is true of a refusal that is about the object alone. The API server calls one that it cannot decode its own error.
func isMalformed(err error) bool {
	status, refused := errors.AsType[*apierrors.StatusError](err)
	return refused && (apierrors.IsInvalid(status) && !strings.Contains(status.Error(), "already allocated") || undecodable.MatchString(status.Error()))
}

var (
	undecodable = regexp.MustCompile(`failed to (create typed patch object|convert new object)`)
	// quotedValue matches the API server's quotation of text, or of a whole structure.
	quotedValue = regexp.MustCompile(`( value): (?:"(?:\\.|[^"\\])*"|\{.*\})|, got &.*`)
)

// stallIfMalformed spares the API server the retries of an object that it will never take. Values may be secret, and are left out.
func stallIfMalformed(err error) error {
	if isMalformed(err) {
		return operator.Stall(reasonInvalidChild, "%s", quotedValue.ReplaceAllString(err.Error(), "$1"))
	}
	return err
}
