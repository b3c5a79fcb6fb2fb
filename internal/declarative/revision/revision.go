// Package revision keeps what was rendered for an object, in Secrets beside it.
//
// A revision is stored before any of it is applied. Its content never changes; how far it has come is an annotation.
// Whoever may write the namespace's Secrets can forge one, so check what is read before acting on it.
package revision

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// Kept is how many revisions an object has at most.
	Kept = 10

	format = 1
	// maxPacked is what a Secret can hold.
	maxPacked   = 1 << 20
	maxUnpacked = 32 << 20
)

var (
	// ErrTooLarge says that a render cannot be stored.
	ErrTooLarge = errors.New("it is too large to keep as a revision")
	// ErrDamaged says that a Secret does not hold the revision that its name and labels promise.
	ErrDamaged = errors.New("it is damaged")
	// ErrNewerFormat says that a later release of Operon wrote a revision.
	ErrNewerFormat = errors.New("a newer release of Operon wrote it")
)

// A Cause is why a revision was made.
type Cause string

// The causes. Each revision is an Install until the hooks of one have run.
const (
	Install  Cause = "Install"
	Upgrade  Cause = "Upgrade"
	Rollback Cause = "Rollback"
	Adoption Cause = "Adoption"
)

// Content is the part of a revision that never changes. Its spec, objects and notes may hold secrets.
type Content struct {
	Cause Cause `json:"cause"`
	// From is the revision whose render a Rollback reuses.
	From int64 `json:"from,omitempty"`
	// Request is the value that [RollbackAnnotation] had when the revision was made, and which is therefore spent.
	Request string `json:"request,omitempty"`

	// Renewal is the value that the annotation which asks for a new render had then.
	Renewal string `json:"renewal,omitempty"`
	// Adopted is Helm's number of the revision that was taken over, by this revision or an earlier one.
	Adopted int `json:"adopted,omitempty"`

	// Version and Digest are the release's.
	Version string `json:"version"`
	Digest  string `json:"digest,omitempty"`
	// Spec is the object's whole spec.
	Spec json.RawMessage `json:"spec"`
	// Inputs is a digest of the release, values and patches. While it stays the same, nothing is rendered.
	Inputs string `json:"inputs,omitempty"`

	// CRDs and Objects are in the order in which they are applied, and Hooks in that in which they run.
	CRDs    []*unstructured.Unstructured `json:"crds,omitempty"`
	Objects []*unstructured.Unstructured `json:"objects,omitempty"`
	Hooks   []*unstructured.Unstructured `json:"hooks,omitempty"`
	// Leftovers name what the hooks of earlier revisions made and this one lacks, such as a Secret for a first install.
	Leftovers []*unstructured.Unstructured `json:"leftovers,omitempty"`
	// Notes is a chart's NOTES.txt.
	Notes string `json:"notes,omitempty"`
}

// All returns the CRDs, the objects and the hooks, and not copies of them.
func (c *Content) All() []*unstructured.Unstructured {
	return slices.Concat(c.CRDs, c.Objects, c.Hooks)
}

// A Stage is how far a revision has come.
type Stage string

// The stages, in order. The last three are those of the revision that was applied when its object was deleted.
const (
	PreHooks   Stage = "PreHooks"   // None of its objects has been applied.
	Applying   Stage = "Applying"   // Some may have been.
	PostHooks  Stage = "PostHooks"  // All have been.
	Applied    Stage = "Applied"    // Its hooks have run, and it has not been healthy yet.
	Ready      Stage = "Ready"      // It has been healthy.
	PreDelete  Stage = "PreDelete"  // Its objects are still there.
	PostDelete Stage = "PostDelete" // They are being deleted, or have been.
	Deleted    Stage = "Deleted"    // Nothing is left to do.
)

var stages = []Stage{PreHooks, Applying, PostHooks, Applied, Ready, PreDelete, PostDelete, Deleted}

// Reached reports whether s is another stage or comes after it.
func (s Stage) Reached(other Stage) bool {
	return slices.Index(stages, s) >= slices.Index(stages, other)
}

// Progress is the part of a revision that changes. It holds no secret.
type Progress struct {
	Stage Stage `json:"stage"`
	// Succeeded counts the hooks of this stage that have.
	Succeeded int `json:"succeeded,omitempty"`
	// Retries counts the times that the next one was tried again.
	Retries int `json:"retries,omitempty"`
	// Failure says how that one failed, if it did.
	Failure string `json:"failure,omitempty"`
	// Retry is the value that the annotation which asks for a retry had at the failure.
	Retry string `json:"retry,omitempty"`
}

func pack(content *Content) ([]byte, error) {
	encoded, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	if len(encoded) > maxUnpacked {
		return nil, fmt.Errorf("%w: it is more than %d MiB of JSON", ErrTooLarge, maxUnpacked>>20)
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err = zipper.Write(encoded)
	if err := errors.Join(err, zipper.Close()); err != nil {
		return nil, err
	}
	if packed.Len() > maxPacked {
		return nil, fmt.Errorf("%w: it compresses to %d KiB, and a Secret holds %d", ErrTooLarge, packed.Len()>>10, maxPacked>>10)
	}
	return packed.Bytes(), nil
}

// unpack quotes nothing of the content in its errors, as a decoder's own would.
func unpack(packed []byte) (*Content, error) {
	var encoded []byte
	unzipper, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		encoded, err = io.ReadAll(io.LimitReader(unzipper, maxUnpacked+1))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if len(encoded) > maxUnpacked {
		return nil, fmt.Errorf("%w: it unpacks to more than %d MiB", ErrDamaged, maxUnpacked>>20)
	}
	var content Content
	if json.Unmarshal(encoded, &content) != nil || slices.Contains(content.All(), nil) || slices.Contains(content.Leftovers, nil) ||
		!slices.Contains([]Cause{Install, Upgrade, Rollback, Adoption}, content.Cause) {
		return nil, fmt.Errorf("%w: it does not hold a revision as JSON", ErrDamaged)
	}
	return &content, nil
}
