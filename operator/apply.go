package operator

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/operator/internal/ssa"
)

// onlyIfAbsent is a resource version that no object has. The API server ignores it when an apply creates
// the object, and reports a conflict when the name is taken.
const onlyIfAbsent = "1"

func decodeConfig(k *kind, config runtime.ApplyConfiguration) (*unstructured.Unstructured, error) {
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", k.name(), err)
	}
	desired := &unstructured.Unstructured{}
	// The decoder's own error would quote the object, which may be a Secret.
	if desired.UnmarshalJSON(encoded) != nil {
		return nil, fmt.Errorf("apply %s: the configuration needs an apiVersion and a kind", k.name())
	}
	if desired.GroupVersionKind() != k.GroupVersionKind {
		return nil, fmt.Errorf("apply %s: the configuration is for %s in %s", k.name(), desired.GetKind(), desired.GetAPIVersion())
	}
	return desired, nil
}

// want finishes a child's configuration, and spares the child from pruning.
func (p *pass) want(ref reference, desired *unstructured.Unstructured) error {
	p.wanted = append(p.wanted, ref)
	return p.finish(ref, desired)
}

func (p *pass) finish(ref reference, desired *unstructured.Unstructured) error {
	desired.SetNamespace(ref.Namespace)
	p.mark(ref, desired)
	if err := ssa.Seal(desired); err != nil {
		return fmt.Errorf("apply %s: %w", ref, err)
	}
	return nil
}

func (p *pass) apply(ctx context.Context, ref reference, desired *unstructured.Unstructured) (client.Object, error) {
	if err := p.want(ref, desired); err != nil {
		return nil, err
	}
	current, err := p.knownObject(ctx, ref)
	switch {
	case err != nil:
		return nil, err
	case current != nil:
		return p.update(ctx, ref, desired, current)
	case desired.GetResourceVersion() != "":
		return nil, fmt.Errorf("apply %s: %w", ref, errStale)
	}
	return p.create(ctx, ref, desired)
}

func (p *pass) create(ctx context.Context, ref reference, desired *unstructured.Unstructured) (client.Object, error) {
	desired.SetResourceVersion(onlyIfAbsent)
	return p.send(ctx, ref, desired, ref.blank())
}

func (p *pass) update(ctx context.Context, ref reference, desired *unstructured.Unstructured, current client.Object) (client.Object, error) {
	if err := p.checkOwner(ref, current); err != nil {
		return nil, err
	}
	if current.GetDeletionTimestamp() != nil {
		return nil, beingDeleted(ref)
	}
	if isIgnored(current) {
		return current, nil
	}
	if holds, err := p.holds(ref, desired, current); err != nil || holds {
		return current, err
	}
	if !ssa.WasApplied(current) {
		if err := p.adoptFields(ctx, ref, current, p.fieldManager); err != nil {
			return nil, err
		}
	}
	return p.change(ctx, ref, desired, p.seen[ref])
}

func beingDeleted(ref reference) error {
	return Wait(reasonChildNotReady, "%s is being deleted, and will be made again once it is gone", ref)
}

// change applies desired to an object that exists.
func (p *pass) change(ctx context.Context, ref reference, desired *unstructured.Unstructured, current client.Object) (client.Object, error) {
	desired.SetUID(current.GetUID())
	child, err := p.send(ctx, ref, desired, current)
	if apierrors.IsInvalid(err) && (p.hasDynamic || annotated(desired, RecreateAnnotation)) {
		return p.recreate(ctx, ref, desired, current, err)
	}
	return child, err
}

// try is [pass.apply] as a dry run.
func (p *pass) try(ctx context.Context, ref reference, desired *unstructured.Unstructured) error {
	if err := p.finish(ref, desired); err != nil {
		return err
	}
	current, err := p.child(ctx, ref)
	if err != nil {
		return err
	}
	if current != nil {
		if holds, err := p.holds(ref, desired, current); err != nil || holds || isIgnored(current) || current.GetDeletionTimestamp() != nil {
			return err
		}
	}
	_, err = p.request(ctx, ref, desired, client.DryRunAll)
	if current != nil && apierrors.IsInvalid(err) {
		_, err = p.checkRecreation(ctx, ref, desired, current, err)
	}
	return err
}

func (p *pass) holds(ref reference, desired *unstructured.Unstructured, current client.Object) (bool, error) {
	live, err := ref.kind.toUnstructured(current)
	return err == nil && ssa.Holds(desired, live, current.GetManagedFields(), p.fieldManager), err
}

func (p *pass) request(ctx context.Context, ref reference, desired *unstructured.Unstructured, options ...client.PatchOption) (client.Object, error) {
	patch, err := desired.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", ref, err)
	}
	// An apply refuses unknown fields regardless. Validation would parse it again, to seek keys that a map cannot repeat.
	options = append(options, client.FieldOwner(p.fieldManager), client.ForceOwnership, client.FieldValidation(metav1.FieldValidationIgnore))
	child := ref.blank()
	if err := p.client.Patch(ctx, child, client.RawPatch(types.ApplyPatchType, patch), options...); err != nil {
		return nil, fmt.Errorf("apply %s: %w", ref, p.explain(ctx, ref, err, "create", "patch"))
	}
	return child, nil
}

// send applies desired over current, which is blank for a new child.
func (p *pass) send(ctx context.Context, ref reference, desired *unstructured.Unstructured, current client.Object) (client.Object, error) {
	child, err := p.request(ctx, ref, desired)
	if err == nil {
		p.seen[ref], p.applied[ref] = child, child
		p.memory.wrote(ref, child)
		return child, nil
	}
	p.memory.outdated(ref, current) // The write may have landed all the same.
	if !apierrors.IsConflict(err) {
		return nil, err
	}
	delete(p.seen, ref)
	if _, clash := p.child(ctx, ref); clash != nil && !p.shared.Has(ref) {
		return nil, clash
	}
	// The config was decided on an older child, so it must not simply be sent again.
	return nil, fmt.Errorf("apply %s: %w", ref, errStale)
}
