package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/conceal"
	"github.com/operon-dev/operon/internal/declarative/helmrelease"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/resolve"
	"github.com/operon-dev/operon/internal/yamldiff"
	"github.com/operon-dev/operon/operator"
)

// An AdoptionRequest asks that an object take over the Helm release of its name and namespace.
type AdoptionRequest struct {
	// Object has its kind as the user wrote it.
	Object Ref
	// AllowRestart lets edits that were made behind Helm's back be undone, though that replaces or stops Pods.
	AllowRestart bool
}

// An Adoption is the plan for an [AdoptionRequest]. It holds no secret.
type Adoption struct {
	Object Ref `json:"object"`
	// Chart and Version are the release's. They are empty if an earlier run has taken it from Helm already.
	Chart   string `json:"chart,omitempty"`
	Version string `json:"version,omitempty"`
	// Differences has the object, if it is to be created, and then each of the release's.
	Differences []Difference `json:"differences"`
	// Restarts are the workloads that would lose Pods.
	Restarts []Ref `json:"restarts"`
	// Refusal, unless it is empty, says why the plan will not be carried out.
	Refusal  string   `json:"refusal,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	release *helmrelease.Release
	// object has a UID if it exists.
	object *unstructured.Unstructured
}

// PlanAdoption reads a Helm release, and has the API server try each write that its adoption leads to, with the caller's rights.
// The operator starts from the manifest that Helm has stored, so only what differs from that can change.
func (a *Admin) PlanAdoption(ctx context.Context, request AdoptionRequest) (Adoption, error) {
	key := client.ObjectKey{Namespace: request.Object.Namespace, Name: request.Object.Name}
	kind, err := a.kindNamed(request.Object.Kind)
	if err != nil {
		return Adoption{}, err
	}
	plan := Adoption{Object: Ref{kind.Kind, key.Namespace, key.Name}, Differences: []Difference{}, Restarts: []Ref{}}
	existing, err := a.readInstance(ctx, kind, key)
	if client.IgnoreNotFound(err) != nil {
		return plan, err
	}
	plan.release, err = helmrelease.Read(ctx, a.client, key.Namespace, key.Name)
	switch {
	case errors.Is(err, helmrelease.ErrNotFound) && existing != nil && wasAdopted(ctx, existing):
		plan.object = existing.Unstructured
		return plan, nil
	case errors.Is(err, helmrelease.ErrNotFound):
		return plan, fmt.Errorf("%w; 'helm list -A' shows each release's namespace, and only those that Helm keeps in Secrets can be adopted", err)
	case err != nil:
		return plan, err
	}
	if err := plan.release.Settled(); err != nil {
		return plan, err
	}
	plan.Chart, plan.Version = plan.release.Chart, strings.TrimPrefix(plan.release.Version, "v")
	plan.object = &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"version": plan.Version}}}
	plan.object.SetGroupVersionKind(kind)
	plan.object.SetNamespace(key.Namespace)
	plan.object.SetName(key.Name)
	if len(plan.release.Values) > 0 {
		specOf(plan.object)["values"] = plan.release.Values
	}
	if err := a.tryObject(ctx, &plan, existing); err != nil {
		return plan, err
	}
	err = a.tryChildren(ctx, &plan)
	if len(plan.Restarts) > 0 && !request.AllowRestart && plan.Refusal == "" {
		var names []string
		for _, workload := range plan.Restarts {
			names = append(names, workload.String())
		}
		plan.Refusal = fmt.Sprintf("it would replace or stop Pods of %s, to undo edits that Helm does not know of; put those into the release's values with 'helm upgrade', or give --allow-restart", resolve.List(names))
	}
	return plan, err
}

func wasAdopted(ctx context.Context, in *instance) bool {
	if len(in.history.Entries) == 0 {
		return false
	}
	first, err := in.history.Read(ctx, in.history.Entries[0])
	return err == nil && first.Cause == revision.Adoption
}

// tryObject checks that the kind takes the release's version and values as they are, or that the existing object has them.
func (a *Admin) tryObject(ctx context.Context, plan *Adoption, existing *instance) error {
	wanted := specOf(plan.object)
	holds := func(object *unstructured.Unstructured) bool {
		spec := specOf(object)
		values, _ := spec["values"].(map[string]any)
		return spec["version"] == wanted["version"] && spec["patches"] == nil && equality.Semantic.DeepEqual(values, plan.release.Values)
	}
	if existing != nil {
		if !holds(existing.Unstructured) {
			return fmt.Errorf("%s exists, with another version or other values than the Helm release; give it the release's, or delete it if it has no revision yet", plan.Object)
		}
		plan.object = existing.Unstructured
		return nil
	}
	tried := plan.object.DeepCopy()
	if err := a.client.Create(ctx, tried, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict)); apierrors.IsForbidden(err) {
		return err
	} else if err != nil {
		return fmt.Errorf("a %s does not take the version and values of chart %s; is it that chart's kind? %w", plan.Object.Kind, plan.Chart, err)
	}
	if !holds(tried) {
		return fmt.Errorf("the API server would not store the release's version and values unchanged in a %s; is it the kind of chart %s?", plan.Object.Kind, plan.Chart)
	}
	return nil
}

// tryChildren compares each object of Helm's manifest with what applying it would leave.
func (a *Admin) tryChildren(ctx context.Context, plan *Adoption) error {
	stored, err := storedObjects(plan.release)
	if err != nil {
		return err
	}
	var seen []*unstructured.Unstructured
	var pairs [][2]*unstructured.Unstructured
	for _, wanted := range stored {
		live, applied, err := a.tryChild(ctx, plan, wanted)
		if err != nil {
			return fmt.Errorf("cannot tell what would become of %s: %w", refOf(wanted), err)
		}
		if pairs, seen = append(pairs, [2]*unstructured.Unstructured{live, applied}), append(seen, applied); live != nil {
			seen = append(seen, live)
		}
	}
	secrets := conceal.Learn(seen, specOf(plan.object))
	if plan.object.GetUID() == "" {
		spec := yamldiff.Lines(map[string]any{"spec": secrets.Spec(specOf(plan.object))})
		plan.Differences = append(plan.Differences, Difference{Action: installplan.Create, Object: plan.Object, Diff: yamldiff.Unified(nil, spec)})
	}
	for _, pair := range pairs {
		d := objectDifference(secrets, pair[0], pair[1])
		if pair[0] != nil && losesPods(pair[0], pair[1]) {
			plan.Restarts, d.Why = append(plan.Restarts, d.Object), "this replaces or stops Pods"
		}
		plan.Differences = append(plan.Differences, d)
	}
	return nil
}

// storedObjects quotes nothing of the manifest in its errors.
func storedObjects(release *helmrelease.Release) (objects []*unstructured.Unstructured, err error) {
	unreadable := fmt.Errorf("%w: the manifest in Secret %s does not hold Kubernetes objects", helmrelease.ErrUnreadable, release.Record())
	documents, err := manifest.Parse("manifest", []byte(release.Manifest))
	if err != nil {
		return nil, unreadable
	}
	for _, document := range documents {
		object := &unstructured.Unstructured{}
		if data, err := document.JSON(nil); err != nil || object.UnmarshalJSON(data) != nil {
			return nil, unreadable
		}
		if !object.IsList() {
			objects = append(objects, object)
		} else if list, err := object.ToList(); err != nil {
			return nil, unreadable
		} else {
			for i := range list.Items {
				objects = append(objects, &list.Items[i])
			}
		}
	}
	return objects, nil
}

// tryChild returns an object as it is, or nil, and as it would be. Both lack what the cluster itself keeps on it.
func (a *Admin) tryChild(ctx context.Context, plan *Adoption, wanted *unstructured.Unstructured) (live, applied *unstructured.Unstructured, err error) {
	namespaced, err := a.client.IsObjectNamespaced(wanted)
	if err != nil {
		return nil, nil, err
	}
	if !namespaced {
		wanted.SetNamespace(metav1.NamespaceNone)
	} else if wanted.GetNamespace() == "" {
		wanted.SetNamespace(plan.Object.Namespace)
	}
	live, applied = wanted.DeepCopy(), wanted.DeepCopy()
	if err := a.client.Get(ctx, client.ObjectKeyFromObject(wanted), live); apierrors.IsNotFound(err) {
		return nil, wanted, nil
	} else if err != nil {
		return nil, nil, err
	}
	if flux := live.GetLabels()["helm.toolkit.fluxcd.io/name"]; flux != "" {
		plan.Warnings = []string{fmt.Sprintf("Flux's HelmRelease %s made this release, and will try to install it again unless it is suspended", flux)}
	}
	if !plan.release.Owns(live) && live.GetKind() != bundle.CRDKind && plan.object.GetUID() == "" {
		plan.Refusal = fmt.Sprintf("%s is in Helm's manifest, but lacks Helm's annotations for this release, so it may be someone else's; run 'helm upgrade' first", refOf(live))
	}
	if live.GetAnnotations()[operator.IgnoreAnnotation] == "true" {
		applied = live.DeepCopy()
	} else if err := a.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.DryRunAll, client.FieldOwner("operon"), client.ForceOwnership); err != nil {
		return nil, nil, err
	}
	for _, object := range []*unstructured.Unstructured{live, applied} {
		delete(object.Object, "status")
		for _, field := range []string{"managedFields", "resourceVersion", "generation"} {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "deployment.kubernetes.io/revision")
	}
	return live, applied, nil
}

// losesPods reports whether a change to an object replaces any of its Pods, or lowers their number.
func losesPods(live, applied *unstructured.Unstructured) bool {
	before, after := specOf(live), specOf(applied)
	if live.GetKind() == "Pod" {
		return !equality.Semantic.DeepEqual(before, after)
	}
	had, _ := before["replicas"].(int64)
	has, _ := after["replicas"].(int64)
	return has < had || !equality.Semantic.DeepEqual(before["template"], after["template"])
}

// Adopt carries out a plan, and returns once the object is Ready and Helm no longer has the release.
// If it fails after its writes they stay, and the operator goes on trying.
func (a *Admin) Adopt(ctx context.Context, plan Adoption, progress Progress) (Served, error) {
	if plan.Refusal != "" {
		return Served{}, errors.New(plan.Refusal)
	}
	object := plan.object.DeepCopy()
	// Consent comes first, so that the operator never sees the object without it.
	if plan.release != nil {
		if err := plan.release.Consent(ctx, a.client, object.GroupVersionKind().GroupKind()); err != nil {
			return Served{}, err
		}
	}
	if object.GetUID() == "" {
		if err := a.client.Create(ctx, object); err != nil {
			return Served{}, errors.Join(fmt.Errorf("create %s: %w", plan.Object, err), plan.release.Withdraw(ctx, a.client))
		}
		progress("created " + plan.Object.String())
	}
	served, err := a.awaitInstance(ctx, object, progress, func(in *instance) (look, error) {
		_, err := helmrelease.Read(ctx, a.client, in.GetNamespace(), in.GetName())
		if errors.Is(err, helmrelease.ErrNotFound) {
			return look{done: true}, nil
		}
		return look{state: refOf(in).String() + " is Ready, but its operator has not taken the release from Helm", patience: patience}, err
	})
	if err != nil {
		return served, fmt.Errorf("%w. %s stays, and its operator goes on trying. Once it has a revision, deleting it deletes the release's objects too", err, plan.Object)
	}
	return served, nil
}
