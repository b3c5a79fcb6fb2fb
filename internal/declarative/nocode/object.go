package nocode

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/operator/declarative"
)

// An Object is one of a no-code operator's, whatever its kind is called.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec               `json:"spec"`
	Status declarative.Status `json:"status,omitzero"`
}

// Spec is what an Object's author asks for.
type Spec struct {
	declarative.Spec `json:",inline"`
	// Values stay JSON, so that no null is lost and no integer rounded.
	Values *apiextensionsv1.JSON `json:"values,omitempty"`
}

// A List is Objects of one kind.
type List struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Object `json:"items"`
}

// AddToScheme returns a function that registers [Object] as a kind. A scheme can have it for only one.
func AddToScheme(kind schema.GroupVersionKind) func(*runtime.Scheme) error {
	return func(scheme *runtime.Scheme) error {
		scheme.AddKnownTypeWithName(kind, &Object{})
		scheme.AddKnownTypeWithName(kind.GroupVersion().WithKind(kind.Kind+"List"), &List{})
		metav1.AddToGroupVersion(scheme, kind.GroupVersion())
		return nil
	}
}

// DeepCopyObject implements [runtime.Object].
func (o *Object) DeepCopyObject() runtime.Object {
	out := &Object{TypeMeta: o.TypeMeta, ObjectMeta: *o.DeepCopy(), Spec: Spec{Values: o.Spec.Values.DeepCopy()}}
	o.Spec.DeepCopyInto(&out.Spec.Spec)
	o.Status.DeepCopyInto(&out.Status)
	return out
}

// DeepCopyObject implements [runtime.Object].
func (l *List) DeepCopyObject() runtime.Object {
	out := &List{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopyObject().(*Object)
	}
	return out
}
