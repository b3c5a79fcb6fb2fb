package declarative

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/operator"
)

// usableByAnnotation on a Secret or a claim names the instances of its namespace that may use it, or is *.
const usableByAnnotation = "operon.dev/usable-by"

type baselineKey struct{ digest, namespace, name string }

func (p *pass) baselineKey(release releases.Release) baselineKey {
	return baselineKey{release.Digest, p.namespace, p.name}
}

func (p *pass) guardFor(ctx context.Context, release releases.Release) (guard.Guard, error) {
	baseline, err := remember(p.baselines, p.baselineKey(release), func() (guard.Baseline, error) { return p.baseline(ctx, release) })
	return guard.Guard{Namespace: p.namespace, Allowed: p.allowed, Baseline: baseline}, err
}

// baseline renders a release with nothing of the author's, as an install and as an upgrade.
func (p *pass) baseline(ctx context.Context, release releases.Release) (baseline guard.Baseline, _ error) {
	loaded, err := p.load(release)
	if err != nil {
		return baseline, err
	}
	in, err := p.input()
	if err != nil {
		return baseline, err
	}
	var lookedUp []guard.Ref
	in.Lenient = true
	in.Lookup = func(_ context.Context, _, kind, namespace, name string) (map[string]any, error) {
		lookedUp = append(lookedUp, guard.Ref{Kind: kind, Namespace: namespace, Name: name})
		return nil, nil
	}
	for _, in.IsUpgrade = range []bool{false, true} {
		lookedUp = nil
		out, err := loaded.Render(ctx, in)
		if err != nil {
			operator.RequeueAfter(ctx, renderRetry)
			return baseline, operator.Stall(reasonInvalidRelease, "release %s does not render with its defaults: %w", release.Version, err)
		}
		content := p.contentOf(out)
		baseline.Include(slices.Concat(content.Objects, content.Hooks), lookedUp)
	}
	return baseline, nil
}

// judgeOf returns the release that a revision is held to: its own or, once that is withdrawn, the one that new instances get.
func (p *pass) judgeOf(ctx context.Context, version string) (releases.Release, error) {
	release, err := p.store.Resolve(ctx, version, "")
	if err != nil {
		release, err = p.store.Resolve(ctx, "", "")
	}
	if err != nil {
		operator.RequeueAfter(ctx, recheck)
		return release, operator.Wait(reasonSourceUnavailable, "%w", err)
	}
	return release, nil
}

// checkRights refuses a plan that needs an allowance, or another's consent, and lacks it.
func (p *pass) checkRights(ctx context.Context, plan *plan) error {
	release, err := p.judgeOf(ctx, plan.Version)
	if err != nil {
		return err
	}
	judge, err := p.guardFor(ctx, release)
	if err != nil {
		return err
	}
	objects := plan.All()
	for _, object := range objects {
		// A stored object may claim a namespace that its kind does not have.
		namespaced, known := render.BuiltIn(object.GroupVersionKind().GroupKind())
		if !known {
			namespaced, known = p.namespaced(object.GroupVersionKind())
		}
		if known && !namespaced {
			object.SetNamespace("")
		}
	}
	if err := p.meet(ctx, judge.Check(objects)); err != nil {
		return err
	}
	for _, object := range objects {
		if guard.CountsOn(object) {
			if _, _, err := p.find(ctx, plan, object); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkClaims refuses a StatefulSet that would mount, and perhaps delete, claims which are there before it. Live may be nil.
func (p *pass) checkClaims(ctx context.Context, set, live *unstructured.Unstructured) error {
	if templates, _, _ := unstructured.NestedSlice(set.Object, "spec", "volumeClaimTemplates"); len(templates) == 0 || p.allowed.Has(guard.Secrets, p.namespace) {
		return nil
	}
	var claims metav1.PartialObjectMetadataList
	claims.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaimList"))
	if err := p.client.List(ctx, &claims, client.InNamespace(set.GetNamespace())); apierrors.IsForbidden(err) {
		return missingPermission(ctx, "list", corev1.Resource("persistentvolumeclaims"), set.GetNamespace())
	} else if err != nil {
		return err
	}
	var names []string
	for _, claim := range claims.Items {
		names = append(names, claim.Name)
	}
	return p.meet(ctx, guard.Guard{Namespace: p.namespace}.CheckClaims(set, live, names))
}

// meet returns nil if each need is for something that is offered to the instance, or is its own.
func (p *pass) meet(ctx context.Context, needs []guard.Need) error {
	var lacking []guard.Need
	for _, need := range needs {
		if need.Malformed {
			return operator.Stall(reasonInvalidChild, "%s", need.Why)
		}
		if ref := need.Borrows; ref != nil {
			live, err := p.children.Read(ctx, named("v1", ref.Kind, ref.Namespace, ref.Name))
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
			// A claim that an earlier revision made, and a Secret that an earlier hook did, are still the instance's.
			if err == nil && (p.isOffered(live) || p.isChild(ctx, live)) {
				continue
			}
		}
		lacking = append(lacking, need)
	}
	if len(lacking) > 0 {
		return p.notAllowed(ctx, lacking)
	}
	return nil
}

func (p *pass) isOffered(object *unstructured.Unstructured) bool {
	users := strings.Fields(strings.ReplaceAll(object.GetAnnotations()[usableByAnnotation], ",", " "))
	return object.GetNamespace() == p.namespace && (slices.Contains(users, p.name) || slices.Contains(users, "*"))
}

// notAllowed gives a few of the causes, and every way out.
func (p *pass) notAllowed(ctx context.Context, needs []guard.Need) error {
	const shown = 3
	var causes, words []string
	offer := ""
	for _, need := range needs {
		word := fmt.Sprintf("%s=%s", need.Word, p.namespace)
		if isNew := !slices.Contains(words, word); isNew || len(causes) < shown {
			causes = append(causes, need.Why)
			if isNew {
				words = append(words, word)
			}
		}
		if need.Borrows != nil {
			operator.RequeueAfter(ctx, recheck)
			offer = fmt.Sprintf("its owner can annotate it with %s=%s, or ", usableByAnnotation, p.name)
		}
	}
	if more := len(needs) - len(causes); more > 0 {
		causes = append(causes, fmt.Sprintf("and %d more", more))
	}
	return operator.Stall(reasonNotAllowed, "%s; %sthe operator's administrator can add %s to its variable %s",
		strings.Join(causes, "; "), offer, strings.Join(words, ","), project.AllowVariable)
}
