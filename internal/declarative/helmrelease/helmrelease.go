// Package helmrelease reads the records that Helm 3 and 4 keep of a release, in Secrets, and hands the release over.
//
// A handover has three steps, and may stop after any. Someone who may write the newest record gives consent. The
// adopter reads the record and stores what it needs of it. The adopter then retires the records, which hides them from
// Helm and deletes nothing.
package helmrelease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ErrNotFound says that Helm has no installed release of a name: it never had, the release was uninstalled, or its
// records are retired.
var ErrNotFound = errors.New("no such Helm release")

// ErrUnreadable says that the newest record is damaged, too large or of an unknown format. Reading again will not help.
var ErrUnreadable = errors.New("cannot read Helm's record")

// Helm's labels on a record, and its annotations on what it installs.
const (
	ownerLabel    = "owner"
	nameLabel     = "name"
	revisionLabel = "version"
	helmOwner     = "helm"

	releaseNameAnnotation      = "meta.helm.sh/release-name"
	releaseNamespaceAnnotation = "meta.helm.sh/release-namespace"
)

// A Release is the newest record of a Helm release. Its values, manifest and hooks may hold secrets.
type Release struct {
	Namespace, Name string
	// Revision is Helm's count of the release's installs, upgrades and rollbacks.
	Revision int
	// Status is Helm's word for the outcome. See [Release.Settled].
	Status string
	// Chart and Version are those of Chart.yaml.
	Chart, Version string
	// Values are those that the user gave, without the chart's defaults. A whole number is an int64.
	Values map[string]any
	// Manifest is the release's objects as YAML documents, without hooks and without the chart's crds folder.
	Manifest string
	// Hooks is one YAML document for each hook, with the annotations that make it one.
	Hooks []string

	record metav1.PartialObjectMetadata
}

// Read returns the release of a name, in whatever state its last operation left it. It needs list and get on the
// namespace's Secrets, and a reader with no cache.
func Read(ctx context.Context, reader client.Reader, namespace, name string) (*Release, error) {
	records, err := list(ctx, reader, namespace, name)
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, fmt.Errorf("%w: namespace %s has no record of %q", ErrNotFound, namespace, name)
	}
	newest := records[len(records)-1]
	var secret corev1.Secret
	if err := reader.Get(ctx, client.ObjectKeyFromObject(&newest), &secret); err != nil {
		return nil, fmt.Errorf("read the record of Helm release %s: %w", name, err)
	}
	release, err := decode(&secret)
	if err != nil {
		return nil, fmt.Errorf("%w, Secret %s/%s: %w", ErrUnreadable, namespace, secret.Name, err)
	}
	if release.Status == "uninstalled" {
		return nil, fmt.Errorf("%w: %q in namespace %s was uninstalled, and only its history is left", ErrNotFound, name, namespace)
	}
	return release, nil
}

// list returns the records that Helm sees, oldest first and without their data.
func list(ctx context.Context, reader client.Reader, namespace, name string) ([]metav1.PartialObjectMetadata, error) {
	if len(validation.IsValidLabelValue(name)) > 0 {
		return nil, nil // Helm cannot have stored it
	}
	var records metav1.PartialObjectMetadataList
	records.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := reader.List(ctx, &records, client.InNamespace(namespace), client.MatchingLabels{ownerLabel: helmOwner, nameLabel: name}); err != nil {
		return nil, fmt.Errorf("list the records of Helm release %s: %w", name, err)
	}
	for i := range records.Items {
		records.Items[i].SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	}
	slices.SortFunc(records.Items, func(a, b metav1.PartialObjectMetadata) int { return cmp.Compare(revisionOf(&a), revisionOf(&b)) })
	return records.Items, nil
}

func revisionOf(record metav1.Object) int {
	n, _ := strconv.Atoi(record.GetLabels()[revisionLabel])
	return n
}

// Record is the name of the Secret that holds the release.
func (r *Release) Record() string { return r.record.Name }

// Settled returns nil if Helm's last operation succeeded, so that the record tells what is in the cluster. Otherwise
// the error says what to do.
func (r *Release) Settled() error {
	var advice string
	switch r.Status {
	case "deployed":
		return nil
	case "pending-install", "pending-upgrade", "pending-rollback":
		advice = "wait for Helm to finish or, if it was interrupted, " + r.repair()
	case "uninstalling":
		advice = fmt.Sprintf("let 'helm uninstall %s -n %s' finish, and install afresh", r.Name, r.Namespace)
	default:
		advice = "its objects may be of two revisions, so first " + r.repair()
	}
	return fmt.Errorf("revision %d of Helm release %s is %s, not deployed; %s", r.Revision, r.Name, cmp.Or(r.Status, "unknown"), advice)
}

func (r *Release) repair() string {
	if r.Revision <= 1 {
		return "install it again with Helm"
	}
	return fmt.Sprintf("run 'helm rollback %s -n %s'", r.Name, r.Namespace)
}

// Owns reports whether Helm has marked a live object as part of the release. It marks no hook, and nothing from a
// chart's crds folder.
func (r *Release) Owns(object metav1.Object) bool {
	marks := object.GetAnnotations()
	return marks[releaseNameAnnotation] == r.Name && marks[releaseNamespaceAnnotation] == r.Namespace
}
