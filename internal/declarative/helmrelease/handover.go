package helmrelease

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ConsentAnnotation on the newest record lets an object of the release's name and namespace adopt it. The value is the
// object's KIND.GROUP. Helm drops it at its next operation, so it covers the one revision that was looked at.
const ConsentAnnotation = "operon.dev/adopted-by"

// retiredOwner replaces "helm" in a retired record's owner label, by which Helm finds its records.
const retiredOwner = "operon"

// ErrMoved says that Helm has made a revision since the one that was adopted.
var ErrMoved = errors.New("the Helm release has changed since it was adopted")

// Consents reports whether an object of a kind may adopt the release.
func (r *Release) Consents(kind schema.GroupKind) bool {
	return strings.EqualFold(strings.TrimSpace(r.record.Annotations[ConsentAnnotation]), kind.String())
}

// HowToConsent is a sentence for an object that found the release without consent.
func (r *Release) HowToConsent(kind schema.GroupKind) string {
	return fmt.Sprintf("to hand Helm release %s over, run: kubectl annotate secret %s -n %s --overwrite %s=%s",
		r.Name, r.Record(), r.Namespace, ConsentAnnotation, kind)
}

// Consent lets an object of a kind adopt the release. It fails with a conflict if the record has changed since Read.
func (r *Release) Consent(ctx context.Context, writer client.Writer, kind schema.GroupKind) error {
	err := edit(ctx, writer, &r.record, func(record *metav1.ObjectMeta) {
		metav1.SetMetaDataAnnotation(record, ConsentAnnotation, kind.String())
	})
	if err != nil {
		return fmt.Errorf("annotate the record of Helm release %s: %w", r.Name, err)
	}
	return nil
}

// Withdraw takes consent back.
func (r *Release) Withdraw(ctx context.Context, writer client.Writer) error {
	if err := edit(ctx, writer, &r.record, func(record *metav1.ObjectMeta) { delete(record.Annotations, ConsentAnnotation) }); err != nil {
		return fmt.Errorf("take the consent off the record of Helm release %s: %w", r.Name, err)
	}
	return nil
}

// Retire hides a release's records from Helm, which can then neither upgrade nor uninstall it, and spends the consent.
// Read finds nothing afterwards, so the adopter first stores what it needs, the revision included. With nothing left
// to retire it makes no write. It needs list and patch on the namespace's Secrets, and a reader with no cache.
//
// Only labels change, and the records become the adopter's, to be deleted with it: left behind, their names would
// refuse a later "helm install". To give them back to Helm, set their label owner=operon to owner=helm again.
//
// It returns ErrMoved if the newest record is not of the adopted revision.
func Retire(ctx context.Context, reader client.Reader, writer client.Writer, namespace, name string, revision int, adopter metav1.OwnerReference) error {
	records, err := list(ctx, reader, namespace, name)
	if err != nil || len(records) == 0 {
		return err
	}
	if newest := revisionOf(&records[len(records)-1]); newest != revision {
		return fmt.Errorf("%w: %s is at revision %d, not %d", ErrMoved, name, newest, revision)
	}
	adopter.Controller, adopter.BlockOwnerDeletion = nil, nil
	// The newest goes last, so that Helm never takes an older revision for the present one.
	for i := range records {
		err := edit(ctx, writer, &records[i], func(record *metav1.ObjectMeta) {
			record.Labels[ownerLabel] = retiredOwner
			delete(record.Annotations, ConsentAnnotation)
			record.OwnerReferences = []metav1.OwnerReference{adopter}
		})
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("retire record %s of Helm release %s: %w", records[i].Name, name, err)
		}
	}
	return nil
}

// edit changes a record's metadata, unless someone else has changed the record first.
func edit(ctx context.Context, writer client.Writer, record *metav1.PartialObjectMetadata, change func(*metav1.ObjectMeta)) error {
	changed := record.DeepCopy()
	change(&changed.ObjectMeta)
	if err := writer.Patch(ctx, changed, client.MergeFromWithOptions(record, client.MergeFromWithOptimisticLock{})); err != nil {
		return err
	}
	record.ObjectMeta = changed.ObjectMeta
	return nil
}
