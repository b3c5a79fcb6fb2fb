package declarative

import (
	"context"
	"io/fs"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An Instance is one installation of a release: the object of a pass, and what its controller has to say about it.
// The functions are optional.
type Instance struct {
	// Object is the one that Reconcile was given. Its kind is namespaced. A chart sees its name and namespace as the release's.
	Object client.Object
	// Spec and Status are those that the object embeds.
	Spec   Spec
	Status *Status

	// Configure says what to make of the release that the spec resolves to. It is called on each pass, and any
	// difference in its answer makes a new revision, so it must return nothing random.
	//
	// An error refuses the change: it shows on the object, and the last revision is still served and repaired.
	// Return an [operator.Stall] for a fault of the spec.
	Configure func(ctx context.Context, release Release) (Config, error)

	// Transform edits or checks the objects of a revision, its hooks and CRDs included, after the patches. An error refuses
	// them as one from Configure does. It is called before a revision is stored, and again on each pass that
	// applies it, perhaps for two revisions. Its edits are not stored, and are not held to the allowances.
	// It must not change an object's kind or name.
	Transform func(ctx context.Context, objects []*unstructured.Unstructured) error

	// Hold is asked before each of the release's objects is applied, hooks and CRDs aside. If it returns an error, such as an
	// [operator.Wait], that object is left as it is and the others are still applied. The revision is not complete until none is held.
	Hold func(ctx context.Context, wanted *unstructured.Unstructured) error

	// Adopt reports whether to take over an object that has a child's name and is not a child.
	// The controller answers for its owner's consent. Without that, the instance stalls with OwnedByAnother.
	Adopt func(live *unstructured.Unstructured) bool

	// Recreate reports whether a child must be deleted and made again in order to become what is wanted, as when a
	// field that cannot be updated differs. It is not asked about claims, volumes and Namespaces.
	Recreate func(live, wanted *unstructured.Unstructured) bool
}

// A Release is one version of the software.
type Release struct {
	Version string
	// Digest identifies its files.
	Digest string
	// Files has the chart or the manifests at its top.
	Files fs.FS
}

// A Config is a controller's input to a release. It derives from the object's spec, so like the patches
// it may give no more rights than the release has by default, unless the allowances say so.
type Config struct {
	// Values override a chart's, as a file given to "helm -f" does: nil removes a default.
	// Each must encode as JSON. Plain YAML and kustomize folders take none.
	Values map[string]any
	// Objects join the release's own: they are patched, stored, applied and pruned with them.
	// Each is an apply configuration, as for [operator.Owned.Apply].
	Objects []runtime.ApplyConfiguration
}
