package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
)

const (
	// ConvertedByAnnotation on a CRD names, as NAMESPACE/NAME, the ClusterServiceVersion that set its spec.conversion.
	ConvertedByAnnotation = "operon.dev/converted-by"
	// ConversionAnnotation on a CRD is a hash of the spec.conversion that was set, so that its metadata tells whether
	// that is up to date.
	ConversionAnnotation = "operon.dev/conversion"
)

// Fetch returns what the API server has under the name of an object, or nil.
func (c *Cluster) Fetch(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(like.GroupVersionKind())
	if err := c.Live.Get(ctx, client.ObjectKeyFromObject(like), live); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", Describe(like), err)
	}
	return live, nil
}

// UpToDate reports whether the last thing that the manager wrote to an object is the desired one.
// Edits that others have made since then do not count, and so they stay.
func UpToDate(live metav1.Object, desired *unstructured.Unstructured) bool {
	return live.GetAnnotations()[olm.AppliedAnnotation] == Applied(desired) && live.GetLabels()[olm.ManagedLabel] == "true" &&
		live.GetDeletionTimestamp() == nil
}

// Applied returns the value of [olm.AppliedAnnotation] with which an object counts as [UpToDate].
func Applied(desired *unstructured.Unstructured) string {
	text, _ := desired.MarshalJSON() // it holds nothing but JSON's own types
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// Write makes the desired object, given what [Cluster.Fetch] returned for it, and returns the result.
// The caller has made sure that it may take that over. An operator's objects need a Cluster from [Cluster.For].
//
// It creates and updates, and does not apply: a create cannot take an object that has just appeared,
// and server-side apply rejects untidiness, such as a repeated variable, that published bundles have.
func (c *Cluster) Write(ctx context.Context, live, desired *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if err := c.checkOnBehalf(desired); err != nil {
		return nil, err
	}
	return write(ctx, c.Client, live, desired)
}

// Verbs returns the requests that a [Cluster.Write] would make.
func Verbs(live, desired *unstructured.Unstructured) []string {
	switch {
	case live == nil || live.GetDeletionTimestamp() != nil:
		return []string{"create"}
	case UpToDate(live, desired):
		return nil
	case MustRecreate(live, desired):
		return []string{"delete", "create"}
	}
	return []string{"update"}
}

// Rehearse has the API server judge a [Cluster.Write] without carrying it out.
func (c *Cluster) Rehearse(ctx context.Context, live, desired *unstructured.Unstructured) error {
	if err := c.checkOnBehalf(desired); err != nil {
		return err
	}
	desired = desired.DeepCopy()
	desired.SetOwnerReferences(nil) // the owners may not exist yet
	recreated := live != nil && MustRecreate(live, desired)
	if recreated {
		live = nil
	}
	_, err := write(ctx, client.NewDryRunClient(c.Client), live, desired)
	if _, isBinding := desired.Object["roleRef"]; isBinding && c.bound != nil && apierrors.IsNotFound(err) {
		// The server compares the account's rights with a role that is yet to be made. It can still judge the binding's form.
		_, err = write(ctx, client.NewDryRunClient(c.unbound.Client), live, desired)
	}
	if recreated {
		return client.IgnoreAlreadyExists(err) // the server judges an object before it looks for another of that name
	}
	return err
}

func write(ctx context.Context, writer client.Writer, live, desired *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	stamped := desired.DeepCopy()
	stamped.SetAnnotations(labels.Merge(desired.GetAnnotations(), labels.Set{olm.AppliedAnnotation: Applied(desired)}))
	switch {
	case live == nil:
		return stamped, failed("create", desired, writer.Create(ctx, stamped))
	case live.GetDeletionTimestamp() != nil:
		return nil, fmt.Errorf("waiting for %s, which is being deleted, to be gone", Describe(live))
	case UpToDate(live, desired):
		return live, nil
	case MustRecreate(live, desired):
		if err := writer.Delete(ctx, live, client.Preconditions{UID: new(live.GetUID())}); err != nil {
			return nil, failed("replace", desired, err)
		}
		return write(ctx, writer, nil, desired)
	}
	updated := overlay(live, stamped)
	return updated, failed("update", desired, writer.Update(ctx, updated))
}

func failed(verb string, object *unstructured.Unstructured, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, Describe(object), err)
}

// MustRecreate reports a change to a field that is immutable, in a kind that holds no data.
func MustRecreate(live, desired *unstructured.Unstructured) bool {
	differs := func(path ...string) bool {
		have, _, _ := unstructured.NestedFieldNoCopy(live.Object, path...)
		want, _, _ := unstructured.NestedFieldNoCopy(desired.Object, path...)
		return !equality.Semantic.DeepEqual(have, want)
	}
	switch desired.GetKind() {
	case "Deployment":
		return differs("spec", "selector")
	case "RoleBinding", "ClusterRoleBinding":
		return differs("roleRef", "kind") || differs("roleRef", "name")
	}
	return false
}

// overlay returns live with the top-level fields of desired. Metadata that others have added stays.
func overlay(live, desired *unstructured.Unstructured) *unstructured.Unstructured {
	result := live.DeepCopy()
	for field, value := range desired.Object {
		if field != "metadata" {
			result.Object[field] = value
		}
	}
	MergeContent(result, live, desired)
	if live.GetAnnotations()[ConvertedByAnnotation] != "" {
		conversion, _, _ := unstructured.NestedFieldNoCopy(live.Object, "spec", "conversion")
		_ = unstructured.SetNestedField(result.Object, conversion, "spec", "conversion") // with no spec, the API server refuses it
	}
	if live.GroupVersionKind() == olm.ConditionKind {
		for _, theirs := range []string{"conditions", "overrides"} { // the operator's and the administrator's
			if value, has, _ := unstructured.NestedFieldNoCopy(live.Object, "spec", theirs); has {
				_ = unstructured.SetNestedField(result.Object, value, "spec", theirs) // desired has a spec
			}
		}
	}
	result.SetLabels(labels.Merge(live.GetLabels(), desired.GetLabels()))
	result.SetAnnotations(labels.Merge(live.GetAnnotations(), desired.GetAnnotations()))
	others := slices.DeleteFunc(live.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return owner.Kind == v1alpha1.ClusterServiceVersionKind || owner.Kind == CRDKind.Kind
	})
	result.SetOwnerReferences(append(others, desired.GetOwnerReferences()...))
	return result
}

// Describe names an object for a message.
func Describe(object client.Object) string {
	kind := object.GetObjectKind().GroupVersionKind().Kind
	if object.GetNamespace() == "" {
		return kind + " " + object.GetName()
	}
	return kind + " " + object.GetNamespace() + "/" + object.GetName()
}

// Taken returns the [Refusal] for an object that exists and is somebody else's.
func Taken(live client.Object) error {
	advice := "delete it, or install in another namespace"
	switch {
	case live.GetObjectKind().GroupVersionKind().Kind == CRDKind.Kind:
		advice = fmt.Sprintf("to hand it over with its data, set its annotation %s to the name of this package", olm.PackageAnnotation)
	case live.GetNamespace() == "":
		advice = "remove that first"
	}
	return Refuse(v1alpha1.CSVReasonOwnerConflict, "%s exists already and belongs to %s: %s", Describe(live), olm.OwnerOf(live), advice)
}
