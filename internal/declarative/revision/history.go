package revision

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
)

const (
	// SecretType is the type of a revision's Secret.
	SecretType corev1.SecretType = "operon.dev/revision"

	ownerLabel         = "operon.dev/revision-of"
	numberLabel        = "operon.dev/revision"
	formatAnnotation   = "operon.dev/format"
	progressAnnotation = "operon.dev/progress"
	contentKey         = "revision"
)

// ErrChanged says that the history is not as it was read. Read it again.
var ErrChanged = errors.New("the revisions changed in the meantime")

// Rule is the permission that keeping revisions needs. It covers the adoption of a Helm release too.
func Rule() declared.Rule {
	return declared.Rule{
		PolicyRule: rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "create", "patch", "delete"}},
		Scope:      declared.ServedNamespaces,
		Reason:     "Keep each object's revisions, and take over the records of a Helm release that is handed to it.",
	}
}

// An Entry is a revision without its content.
type Entry struct {
	Number  int64
	Created time.Time
	Progress

	record *metav1.PartialObjectMetadata
}

// Secret returns the name of the Secret that holds the revision.
func (e *Entry) Secret() string { return e.record.Name }

// UID tells the revision from any other, even one of the same number that was deleted.
func (e *Entry) UID() types.UID { return e.record.UID }

// A History is the revisions of one object, as they were read and since written.
type History struct {
	// Entries are in order, oldest first.
	Entries []*Entry

	// strays are Secrets that are labelled for the object's name and do not belong to it, as those of an earlier namesake.
	strays    []metav1.PartialObjectMetadata
	reader    client.Reader
	namespace string
	owner     metav1.OwnerReference
	// label stands for the object's kind and name.
	label string
}

// Open lists the revisions of an object of a kind. The reader must have no cache.
// An error that is [ErrDamaged] or [ErrNewerFormat] names the Secret.
func Open(ctx context.Context, reader client.Reader, kind schema.GroupVersionKind, object metav1.Object) (*History, error) {
	h := &History{
		reader: reader, namespace: object.GetNamespace(), label: labelOf(kind.GroupKind(), object.GetName()),
		owner: metav1.OwnerReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: object.GetName(), UID: object.GetUID()},
	}
	var records metav1.PartialObjectMetadataList
	records.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := reader.List(ctx, &records, client.InNamespace(h.namespace), client.MatchingLabels{ownerLabel: h.label}); err != nil {
		return nil, fmt.Errorf("list the revisions: %w", err)
	}
	for _, record := range records.Items {
		if !slices.ContainsFunc(record.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == h.owner.UID }) {
			h.strays = append(h.strays, record)
			continue
		}
		entry, err := h.entryOf(record.ObjectMeta)
		if err != nil {
			return nil, err
		}
		h.Entries = append(h.Entries, entry)
	}
	slices.SortFunc(h.Entries, func(a, b *Entry) int { return cmp.Compare(a.Number, b.Number) })
	return h, nil
}

// labelOf is readable, and its digest keeps apart the kinds of different groups and the names that it cuts short.
func labelOf(kind schema.GroupKind, name string) string {
	readable := strings.ToLower(kind.Kind) + "." + name
	readable = strings.TrimRight(readable[:min(len(readable), 52)], ".-")
	digest := sha256.Sum256([]byte(kind.String() + "/" + name))
	return fmt.Sprintf("%s.%x", readable, digest[:5])
}

func (h *History) secretName(number int64) string {
	return fmt.Sprintf("operon.%s.v%d", h.label, number)
}

func (h *History) entryOf(record metav1.ObjectMeta) (*Entry, error) {
	entry := &Entry{Created: record.CreationTimestamp.Time, record: &metav1.PartialObjectMetadata{ObjectMeta: record}}
	entry.record.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	entry.Number, _ = strconv.ParseInt(record.Labels[numberLabel], 10, 32)
	written, _ := strconv.Atoi(record.Annotations[formatAnnotation])
	switch {
	case written > format:
		return nil, entry.unreadable(fmt.Errorf("%w, in format %d where this one knows %d", ErrNewerFormat, written, format))
	case written != format || entry.Number < 1 || record.Name != h.secretName(entry.Number):
		return nil, entry.unreadable(fmt.Errorf("%w: its format or number is wrong", ErrDamaged))
	case json.Unmarshal([]byte(record.Annotations[progressAnnotation]), &entry.Progress) != nil ||
		!slices.Contains(stages, entry.Stage) || entry.Succeeded < 0:
		return nil, entry.unreadable(fmt.Errorf("%w: its annotation %s is wrong", ErrDamaged, progressAnnotation))
	}
	return entry, nil
}

func (e *Entry) unreadable(cause error) error {
	return fmt.Errorf("read the revision in Secret %s: %w", e.Secret(), cause)
}

// Highest returns the highest number that is taken, which it may be by an earlier namesake's revision that was orphaned.
func (h *History) Highest() (highest int64) {
	if newest := h.Latest(PreHooks); newest != nil {
		highest = newest.Number
	}
	for _, stray := range h.strays {
		if number, _ := strconv.ParseInt(stray.Labels[numberLabel], 10, 31); len(stray.OwnerReferences) == 0 {
			highest = max(highest, number)
		}
	}
	return highest
}

// DropStrays deletes the revisions of an earlier namesake that the garbage collector has yet to, since their names are needed.
func (h *History) DropStrays(ctx context.Context, writer client.Writer) error {
	for _, stray := range h.strays {
		if len(stray.OwnerReferences) == 0 {
			continue
		}
		if err := writer.Delete(ctx, &corev1.Secret{ObjectMeta: stray.ObjectMeta}, client.Preconditions{UID: &stray.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete Secret %s, of an earlier %s: %w", stray.Name, h.owner.Kind, err)
		}
	}
	return nil
}

// Find returns the revision of a number, or nil.
func (h *History) Find(number int64) *Entry {
	return h.last(func(e *Entry) bool { return e.Number == number })
}

// Latest returns the newest revision that has reached a stage, or nil. That of Applying is the one that is served.
func (h *History) Latest(reached Stage) *Entry {
	return h.last(func(e *Entry) bool { return e.Stage.Reached(reached) })
}

func (h *History) last(match func(*Entry) bool) *Entry {
	for _, entry := range slices.Backward(h.Entries) {
		if match(entry) {
			return entry
		}
	}
	return nil
}

// Read returns the content of a revision.
func (h *History) Read(ctx context.Context, entry *Entry) (*Content, error) {
	var secret corev1.Secret
	err := h.reader.Get(ctx, client.ObjectKeyFromObject(entry.record), &secret)
	if apierrors.IsNotFound(err) || err == nil && secret.UID != entry.UID() {
		err = ErrChanged
	}
	if err != nil {
		return nil, entry.unreadable(err)
	}
	content, err := unpack(secret.Data[contentKey])
	if err != nil {
		return nil, entry.unreadable(err)
	}
	return content, nil
}

// Add stores a revision with a higher number than any other, at the stage PreHooks. To stay within [Kept] it first deletes the oldest,
// but neither the one that is served nor the last that was Ready.
func (h *History) Add(ctx context.Context, writer client.Writer, number int64, content *Content) (*Entry, error) {
	packed, err := pack(content)
	if err != nil {
		return nil, err
	}
	if err := h.makeRoom(ctx, writer); err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: h.namespace, Name: h.secretName(number), OwnerReferences: []metav1.OwnerReference{h.owner},
			Labels:      map[string]string{ownerLabel: h.label, numberLabel: strconv.FormatInt(number, 10)},
			Annotations: map[string]string{formatAnnotation: strconv.Itoa(format), progressAnnotation: Progress{Stage: PreHooks}.encode()},
		},
		Type: SecretType, Immutable: new(true), Data: map[string][]byte{contentKey: packed},
	}
	if err := writer.Create(ctx, secret); err != nil {
		return nil, fmt.Errorf("store revision %d: %w", number, err)
	}
	entry, err := h.entryOf(secret.ObjectMeta)
	if err != nil {
		return nil, err
	}
	h.Entries = append(h.Entries, entry)
	return entry, nil
}

func (h *History) makeRoom(ctx context.Context, writer client.Writer) error {
	served, good := h.Latest(Applying), h.Latest(Ready)
	for len(h.Entries) >= Kept {
		i := slices.IndexFunc(h.Entries, func(e *Entry) bool { return e != served && e != good })
		oldest := h.Entries[i]
		if err := writer.Delete(ctx, oldest.record, client.Preconditions{UID: new(oldest.UID())}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete revision %d: %w", oldest.Number, err)
		}
		h.Entries = slices.Delete(h.Entries, i, i+1)
	}
	return nil
}

// Record saves a revision's progress, unless its Secret has changed since it was read, which is [ErrChanged].
func (e *Entry) Record(ctx context.Context, writer client.Writer, progress Progress) error {
	changed := e.record.DeepCopy()
	changed.Annotations[progressAnnotation] = progress.encode()
	err := writer.Patch(ctx, changed, client.MergeFromWithOptions(e.record, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = ErrChanged
	}
	if err != nil {
		return fmt.Errorf("record the progress of revision %d: %w", e.Number, err)
	}
	e.record.ObjectMeta, e.Progress = changed.ObjectMeta, progress
	return nil
}

func (p Progress) encode() string {
	encoded, _ := json.Marshal(p) // Strings and numbers always encode.
	return string(encoded)
}
