package operator

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/operator/internal/ssa"
)

// isChild reports whether an object belongs to any parent at all.
func isChild(object client.Object) bool {
	return metav1.GetControllerOfNoCopy(object) != nil || object.GetAnnotations()[ownerAnnotation] != ""
}

// adopt takes the fields first and the object second, so that one which has been marked needs nothing more.
func (p *pass) adopt(ctx context.Context, ref reference, desired *unstructured.Unstructured, managers []string) (client.Object, error) {
	current, err := p.anyObject(ctx, ref)
	switch {
	case err != nil:
		return nil, err
	case current == nil || isChild(current) || current.GetLabels()[kindLabel] != "":
		return p.apply(ctx, ref, desired)
	case current.GetDeletionTimestamp() != nil:
		p.requeueWithin(clashRecheck)
		return nil, beingDeleted(ref)
	case isIgnored(current):
		return current, nil
	}
	if err := p.want(ref, desired); err != nil {
		return nil, err
	}
	if err := p.adoptFields(ctx, ref, current, managers...); err != nil {
		return nil, err
	}
	current = p.seen[ref]
	desired.SetResourceVersion(current.GetResourceVersion()) // Someone else may be adopting it too.
	return p.change(ctx, ref, desired, current)
}

// adoptFields turns the fields that some managers have set into this controller's applied ones, so that the next apply
// removes those which it leaves out.
func (p *pass) adoptFields(ctx context.Context, ref reference, child client.Object, managers ...string) error {
	names, entries := sets.New(managers...), slices.Clone(child.GetManagedFields())
	for i, entry := range entries {
		// csaupgrade takes over only updates, and only one for each name.
		if slices.Contains(managers, entry.Manager) && entry.Manager != p.fieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == "" {
			entries[i].Manager, entries[i].Operation = entry.Manager+" by apply", metav1.ManagedFieldsOperationUpdate
			names.Insert(entries[i].Manager)
		}
	}
	former := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: child.GetResourceVersion(), ManagedFields: entries}}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(former, names, p.fieldManager)
	if err != nil || patch == nil {
		return err
	}
	if err := p.patch(ctx, ref, child, client.RawPatch(types.JSONPatchType, patch)); err != nil {
		return fmt.Errorf("adopt %s: %w", ref, err)
	}
	return nil
}

// share gives an object only the controller's label, which brings it into the cache and makes it nobody's child.
func (p *pass) share(ctx context.Context, ref reference, desired *unstructured.Unstructured, replaces func(*unstructured.Unstructured) bool) (client.Object, error) {
	p.wanted = append(p.wanted, ref)
	p.shared.Insert(ref)
	p.subscribe(ref)
	desired.SetNamespace(ref.Namespace)
	desired.SetLabels(labels.Merge(desired.GetLabels(), labels.Set{kindLabel: p.name}))
	if err := ssa.Seal(desired); err != nil {
		return nil, fmt.Errorf("apply %s: %w", ref, err)
	}
	defer delete(p.applied, ref) // No echo of it is held back.
	current, err := p.anyObject(ctx, ref)
	if err != nil {
		return nil, err
	} else if current == nil {
		return p.create(ctx, ref, desired)
	}
	label := current.GetLabels()[kindLabel]
	if label != p.name {
		p.requeueWithin(slowestRetry) // No watch covers it.
	}
	if current.GetDeletionTimestamp() != nil {
		return nil, beingDeleted(ref)
	}
	if isChild(current) || isIgnored(current) || label != "" && label != p.name {
		return current, nil
	}
	live, err := ref.kind.copyAsUnstructured(current)
	if err != nil {
		return nil, err
	}
	if ssa.Holds(desired, live, current.GetManagedFields(), p.fieldManager) || !ssa.LastApplied(desired, live) && !replaces(live) {
		return current, nil
	}
	desired.SetResourceVersion(current.GetResourceVersion()) // The passes of other parents run at the same time.
	return p.change(ctx, ref, desired, current)
}
