package release

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	secretType = "operon.dev/release"
	dataKey    = "part"

	namespaceLabel     = "operon.dev/release-namespace"
	formatAnnotation   = "operon.dev/release-format"
	partsAnnotation    = "operon.dev/release-parts"
	originAnnotation   = "operon.dev/release-origin"
	receiptAnnotation  = "operon.dev/release-receipt"
	headingAnnotation  = "operon.dev/release-heading"
	progressAnnotation = "operon.dev/release-progress"
)

// ErrNotStored is wrapped by the error for an ID that no release has.
var ErrNotStored = errors.New("no such release is stored")

var idPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

func partKey(id string, index int) client.ObjectKey {
	return client.ObjectKey{Namespace: olm.Namespace, Name: fmt.Sprintf("release-%s-%d", id[:32], index)}
}

// Save stores a release and returns its ID. Saving it again completes what an interruption left.
func Save(ctx context.Context, writer client.Writer, r *Release) (string, error) {
	id, parts, err := pack(r)
	if err != nil {
		return "", err
	}
	origin, err := json.Marshal(r.Origin)
	if err != nil {
		return "", err
	}
	heading, err := json.Marshal(r.Heading())
	if err != nil {
		return "", err
	}
	// The first part is written last: once it exists, all do.
	for index, part := range slices.Backward(parts) {
		key := partKey(id, index)
		err := writer.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: key.Namespace, Name: key.Name,
				Labels: map[string]string{olm.ManagedLabel: "true", namespaceLabel: r.Namespace},
				Annotations: map[string]string{
					olm.ReleaseAnnotation: id,
					formatAnnotation:      strconv.Itoa(format),
					partsAnnotation:       strconv.Itoa(len(parts)),
					originAnnotation:      string(origin),
					headingAnnotation:     string(heading),
				},
			},
			Type:      secretType,
			Immutable: new(true),
			Data:      map[string][]byte{dataKey: part},
		})
		if client.IgnoreAlreadyExists(err) != nil {
			return "", fmt.Errorf("store release %s: %w", r.Bundle.CSV.Name, err)
		}
	}
	return id, nil
}

// Load reads a release and checks it against its ID. The reader should be the API server, and not a cache.
func Load(ctx context.Context, reader client.Reader, id string) (*Release, error) {
	if !idPattern.MatchString(id) {
		return nil, fmt.Errorf("%w: %q is no release's ID", ErrNotStored, id)
	}
	var compressed bytes.Buffer
	for index, parts := 0, 1; index < parts; index++ {
		var secret corev1.Secret
		key := partKey(id, index)
		if err := reader.Get(ctx, key, &secret); apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("%w: the Secret %s is missing", ErrNotStored, key)
		} else if err != nil {
			return nil, fmt.Errorf("read stored release: %w", err)
		}
		if found := secret.Annotations[formatAnnotation]; found != strconv.Itoa(format) {
			return nil, fmt.Errorf("the Secret %s has format %q, and this version of Operon reads format %d: use a newer one", key, found, format)
		}
		parts, _ = strconv.Atoi(secret.Annotations[partsAnnotation]) // a wrong count fails the digest
		compressed.Write(secret.Data[dataKey])
	}
	r, err := unpack(id, &compressed)
	if err != nil {
		return nil, fmt.Errorf("the release stored in the Secret %s is damaged: %w", partKey(id, 0), err)
	}
	return r, nil
}

// A Receipt records that an InstallPlan has created all of a release.
type Receipt struct {
	// CSV is the ClusterServiceVersion that it made. No other has a claim to the release.
	CSV types.UID `json:"csv"`
	// Targets are the namespaces that the operator was given its permissions for.
	Targets []string `json:"targets"`
	// Claims is what [Claims] returned for the ClusterServiceVersion as it was installed.
	Claims string `json:"claims,omitempty"`
	// Unserved are the kinds of the objects that are still to be created, since the cluster did not serve them.
	Unserved []bundle.API `json:"unserved,omitempty"`
	// At is when the plan was complete. [Acknowledge] fills it in.
	At metav1.Time `json:"at,omitzero"`
}

// Acknowledge attaches a receipt to a stored release.
func Acknowledge(ctx context.Context, writer client.Writer, id string, receipt Receipt) error {
	if receipt.At.IsZero() {
		receipt.At = metav1.Now()
	}
	return annotate(ctx, writer, &Entry{ID: id}, receiptAnnotation, receipt)
}

// An Entry is what the metadata of one part tells of its release.
type Entry struct {
	ID string
	Origin
	Heading
	// Receipt is nil until the release is installed. It and the progress are on the first part alone.
	Receipt *Receipt
	Progress

	part client.ObjectKey
	// continues is set on all parts but the first.
	continues       bool
	resourceVersion string
	stored          metav1.Time
}

// EntryOf reads the metadata of a Secret. It reports false for one that is no part of a release in a known format.
func EntryOf(secret metav1.Object) (Entry, bool) {
	annotations := secret.GetAnnotations()
	entry := Entry{ID: annotations[olm.ReleaseAnnotation], part: client.ObjectKey{Namespace: secret.GetNamespace(), Name: secret.GetName()}}
	if secret.GetNamespace() != olm.Namespace || annotations[formatAnnotation] != strconv.Itoa(format) ||
		json.Unmarshal([]byte(annotations[originAnnotation]), &entry.Origin) != nil {
		return Entry{}, false
	}
	for name, into := range map[string]any{receiptAnnotation: &entry.Receipt, headingAnnotation: &entry.Heading, progressAnnotation: &entry.Progress} {
		if text, has := annotations[name]; has && json.Unmarshal([]byte(text), into) != nil {
			return Entry{}, false
		}
	}
	entry.continues = !strings.HasSuffix(secret.GetName(), "-0")
	entry.resourceVersion, entry.stored = secret.GetResourceVersion(), secret.GetCreationTimestamp()
	return entry, true
}

// Concerns reports whether a Secret is a part of a release of a package in a namespace.
func Concerns(secret metav1.Object, namespace, pkg string) bool {
	if secret.GetLabels()[namespaceLabel] != namespace {
		return false
	}
	entry, is := EntryOf(secret)
	return is && entry.Package == pkg
}

// FollowsFailure reports whether a Secret is a part of a release in a namespace that comes after one which did not succeed.
func FollowsFailure(secret metav1.Object, namespace string) bool {
	if secret.GetLabels()[namespaceLabel] != namespace {
		return false
	}
	entry, _ := EntryOf(secret)
	return entry.Cause == Recovery || len(entry.Failures) > 0
}

// List returns an entry for each part of each release of a namespace, or of all namespaces if that is empty.
// It reads metadata alone.
func List(ctx context.Context, reader client.Reader, namespace string) ([]Entry, error) {
	secrets, err := listParts(ctx, reader, namespace)
	var entries []Entry
	for i := range secrets {
		if entry, is := EntryOf(&secrets[i]); is {
			entries = append(entries, entry)
		}
	}
	return entries, err
}

func listParts(ctx context.Context, reader client.Reader, namespace string) ([]metav1.PartialObjectMetadata, error) {
	var selector client.ListOption = client.MatchingLabels{namespaceLabel: namespace}
	if namespace == metav1.NamespaceAll {
		selector = client.HasLabels{namespaceLabel}
	}
	var secrets metav1.PartialObjectMetadataList
	secrets.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := reader.List(ctx, &secrets, client.InNamespace(olm.Namespace), selector, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list stored releases: %w", err)
	}
	return secrets.Items, nil
}

// Installed returns the entry of the release whose plan made a ClusterServiceVersion, or nil if none did.
func Installed(entries []Entry, csv metav1.Object) *Entry {
	var found *Entry
	for i, entry := range entries {
		if entry.Receipt == nil || entry.Receipt.CSV != csv.GetUID() {
			continue
		}
		// There are several after a recovery, and after a repair. Of those of one revision it names the latest.
		named := entry.ID == csv.GetAnnotations()[olm.ReleaseAnnotation]
		if found == nil || entry.Revision > found.Revision || entry.Revision == found.Revision && named {
			found = &entries[i]
		}
	}
	return found
}

// Delete removes the part that an entry stands for.
func Delete(ctx context.Context, writer client.Writer, entry Entry) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: entry.part.Namespace, Name: entry.part.Name}}
	return client.IgnoreNotFound(writer.Delete(ctx, secret))
}
