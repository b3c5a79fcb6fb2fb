package admin

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Ref names an object.
type Ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String returns "Kind namespace/name", or "Kind name" at cluster scope.
func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

func refOf(object client.Object) Ref {
	kind := object.GetObjectKind().GroupVersionKind().Kind
	if kind == "" {
		kind = reflect.TypeOf(object).Elem().Name() // a typed object leaves its kind to its type
	}
	return Ref{kind, object.GetNamespace(), object.GetName()}
}

// The verbs of a [Change].
const (
	create  = "create"
	update  = "update"
	remove  = "delete"
	approve = "approve"
)

// A Change is one write that a plan makes itself. The manager does the rest.
type Change struct {
	Verb   string `json:"verb"`
	Object Ref    `json:"object"`

	object, before client.Object
}

func changeOf(verb string, object client.Object) Change {
	return Change{Verb: verb, Object: refOf(object), object: object}
}

func updateOf(before, after client.Object) Change {
	return Change{Verb: update, Object: refOf(after), object: after, before: before}
}

// An operation is one step of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// annotationPath is the JSON pointer to an annotation, whose name can hold no tilde.
func annotationPath(name string) string {
	return "/metadata/annotations/" + strings.ReplaceAll(name, "/", "~1")
}

// write makes the change. One that turns out to have been made already counts as done.
func (c Change) write(ctx context.Context, writer client.Writer) error {
	object := c.object.DeepCopyObject().(client.Object)
	var err error
	switch c.Verb {
	case create:
		err = client.IgnoreAlreadyExists(writer.Create(ctx, object))
	case update:
		err = writer.Patch(ctx, object, client.MergeFrom(c.before))
	case approve:
		err = writeApproval(ctx, writer, object)
	case remove:
		err = client.IgnoreNotFound(writer.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
	if err != nil {
		return fmt.Errorf("cannot %s %s: %w", c.Verb, c.Object, err)
	}
	return nil
}

func (a *Admin) carryOut(ctx context.Context, changes []Change, progress Progress) error {
	for _, c := range changes {
		if err := c.write(ctx, a.client); err != nil {
			return err
		}
		progress(c.Verb + "d " + c.Object.String())
	}
	return nil
}
