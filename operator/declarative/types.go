package declarative

import (
	"slices"

	"github.com/operon-dev/operon/operator"
)

// Spec is the part of a kind's spec that the engine reads. Embed it with `json:",inline"`.
type Spec struct {
	// Version pins a release. While it is set, channel is not followed.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Version string `json:"version,omitempty"`

	// Channel is followed to each new release that it names. The default is stable.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Channel string `json:"channel,omitempty"`

	// Patches change the release's objects, in order. One that matches nothing is an error.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=100
	Patches []Patch `json:"patches,omitempty"`
}

// A Patch changes objects of a release, as an entry of a kustomization's patches does.
// +kubebuilder:validation:XValidation:rule="has(self.target) || !self.patch.startsWith('[')",message="a JSON patch needs a target"
type Patch struct {
	// Target selects the objects. Without it, a strategic merge patch names its object by kind and metadata.name.
	// +optional
	Target *Target `json:"target,omitempty"`

	// Patch is YAML or JSON: a mapping for a strategic merge patch, or a list of operations for a JSON patch.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=262144
	Patch string `json:"patch"`
}

// A Target selects the objects that match all of its fields that are set.
type Target struct {
	// Group is the API group, such as apps.
	// +optional
	Group string `json:"group,omitempty"`
	// Version is the API version, such as v1.
	// +optional
	Version string `json:"version,omitempty"`
	// Kind is one such as Deployment.
	// +optional
	Kind string `json:"kind,omitempty"`
	// Name is a regular expression for the whole name.
	// +optional
	Name string `json:"name,omitempty"`
	// Namespace is a regular expression for the whole namespace.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// LabelSelector is written as for "kubectl -l".
	// +optional
	LabelSelector string `json:"labelSelector,omitempty"`
	// AnnotationSelector is written in the same way, and matches annotations.
	// +optional
	AnnotationSelector string `json:"annotationSelector,omitempty"`
}

// Status is the part of a kind's status that the engine and the SDK write.
// Embed it with `json:",inline"`, in place of [operator.Status].
type Status struct {
	operator.Status `json:",inline"`

	// Version is that of the release whose objects are applied. A change that was refused does not alter it.
	// +optional
	Version string `json:"version,omitempty"`

	// Digest identifies the content of that release.
	// +optional
	Digest string `json:"digest,omitempty"`

	// Revision is the number of the revision that is applied, as "operon history" lists it.
	// +optional
	Revision int64 `json:"revision,omitempty"`
}

// DeepCopyInto copies s into out, as generated code expects of a field.
func (s *Spec) DeepCopyInto(out *Spec) {
	*out = *s
	out.Patches = slices.Clone(s.Patches)
	for i, patch := range s.Patches {
		if patch.Target != nil {
			out.Patches[i].Target = new(*patch.Target)
		}
	}
}

// DeepCopyInto copies s into out, as generated code expects of a field.
func (s *Status) DeepCopyInto(out *Status) {
	*out = *s
	s.Status.DeepCopyInto(&out.Status)
}
