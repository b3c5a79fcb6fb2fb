package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Annotations on a child. Each takes effect with the value "true".
const (
	// IgnoreAnnotation is how a user has the operator neither update nor prune a child.
	// Its health still counts, and it is still deleted with its parent.
	IgnoreAnnotation = domain + "ignore"
	// KeepAnnotation has a child neither pruned nor deleted with its parent, as does Helm's helm.sh/resource-policy: keep.
	// A later parent of the same name takes it up again.
	KeepAnnotation = domain + "keep"
	// RecreateAnnotation, in what is applied, has a child deleted and made again if it cannot be changed in place.
	// It has no effect on claims, volumes, Namespaces and CRDs, nor on what is kept or shared.
	RecreateAnnotation = domain + "recreate"
)

func isIgnored(child client.Object) bool { return annotated(child, IgnoreAnnotation) }

func isKept(child client.Object) bool {
	return annotated(child, KeepAnnotation) || strings.EqualFold(strings.TrimSpace(child.GetAnnotations()["helm.sh/resource-policy"]), "keep")
}

// checkRecreation judges an update that was refused as invalid, and returns the fields at fault if the child is to be made again.
// What tells an immutable field from a mistake is that the API server would take desired as a new object.
func (p *pass) checkRecreation(ctx context.Context, ref reference, desired *unstructured.Unstructured, current client.Object, refusal error) (fields string, _ error) {
	if fields = refusedFields(refusal); fields == "" {
		return "", refusal // It is a policy's, and not the kind's own.
	}
	live, err := ref.kind.toUnstructured(current)
	if err != nil {
		return "", err
	}
	desired.SetUID("")
	desired.SetResourceVersion("")
	if err := p.client.Create(ctx, desired.DeepCopy(), client.DryRunAll); err != nil && !clashesOnlyWithItself(err, live) {
		return "", fmt.Errorf("apply %s: %w", ref, p.explain(ctx, ref, err, "create"))
	}
	// The server's own words may quote all of a Pod template, with the values of its variables.
	switch {
	case holdsData.Has(ref.kind.GroupKind()) || isKept(current) || p.shared.Has(ref):
		return "", Stall(reasonImmutableField, "%s cannot be changed in %s; take the change back, or save its data and delete it to have it made again", ref, fields)
	case !annotated(desired, RecreateAnnotation):
		return "", Stall(reasonImmutableField, "%s cannot be changed in %s; take the change back, or delete it to have it made again", ref, fields)
	default:
		return fields, nil
	}
}

// recreate makes the child again within the pass, unless a finalizer holds it.
func (p *pass) recreate(ctx context.Context, ref reference, desired *unstructured.Unstructured, current client.Object, refusal error) (client.Object, error) {
	fields, err := p.checkRecreation(ctx, ref, desired, current, refusal)
	if err != nil {
		return nil, err
	}
	if err := p.delete(ctx, ref, current); err != nil {
		return nil, err
	}
	p.emit(ctx, corev1.EventTypeNormal, "Recreating", fmt.Sprintf("%s was deleted, since it cannot be changed in %s.", ref, fields))
	if left, err := p.liveObject(ctx, ref); err != nil {
		return nil, err
	} else if left != nil {
		return nil, beingDeleted(ref)
	}
	return p.create(ctx, ref, desired)
}

func causesOf(err error) []metav1.StatusCause {
	if status, is := errors.AsType[*apierrors.StatusError](err); is && apierrors.IsInvalid(err) && status.ErrStatus.Details != nil {
		return status.ErrStatus.Details.Causes
	}
	return nil
}

func refusedFields(err error) string {
	var fields []string
	for _, cause := range causesOf(err) {
		if cause.Field != "" && !slices.Contains(fields, cause.Field) {
			fields = append(fields, cause.Field)
		}
	}
	return strings.Join(fields, ", ")
}

// clashesOnlyWithItself reports whether the trial of a create failed just because the object exists: it has its name,
// and a Service has its node ports.
func clashesOnlyWithItself(err error, current *unstructured.Unstructured) bool {
	ports, _, _ := unstructured.NestedSlice(current.Object, "spec", "ports")
	causes := causesOf(err)
	return apierrors.IsAlreadyExists(err) || len(causes) == 1 && slices.ContainsFunc(ports, func(port any) bool {
		fields, _ := port.(map[string]any)
		return strings.Contains(causes[0].Message, fmt.Sprintf(": %v: provided port is already allocated", fields["nodePort"]))
	})
}
