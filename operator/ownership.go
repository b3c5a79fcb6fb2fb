package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// ownerAnnotation holds the NAMESPACE/NAME of the parent of a distant child: one that is outside its parent's
	// namespace, where an owner reference would be invalid. A child that is to outlast its parent has it too.
	ownerAnnotation = domain + "owner"

	// clashRecheck is how often to look at someone else's object that is in the way, since no watch covers it.
	clashRecheck = 10 * time.Second
)

func (p *pass) isDistant(ref reference) bool {
	return p.kind.Namespaced && ref.Namespace != p.key.Namespace
}

// mark adds the marks of ownership to a child's configuration.
func (p *pass) mark(ref reference, child *unstructured.Unstructured) {
	child.SetLabels(labels.Merge(child.GetLabels(), p.labels()))
	if p.isDistant(ref) || isKept(child) {
		child.SetAnnotations(labels.Merge(child.GetAnnotations(), map[string]string{ownerAnnotation: p.key.String()}))
		return
	}
	owner := metav1.NewControllerRef(p.parent, p.kind.GroupVersionKind)
	if p.foreign {
		owner.BlockOwnerDeletion = nil
	}
	child.SetOwnerReferences(append(child.GetOwnerReferences(), *owner))
}

// unmark takes from a manifest the marks that would give it to another parent, or give it one though it is shared.
func unmark(manifest *unstructured.Unstructured) {
	unstructured.RemoveNestedField(manifest.Object, "metadata", "annotations", ownerAnnotation)
}

// parentOf returns the name of the object that a child with this controller's label says it belongs to.
func (c *controller) parentOf(child client.Object) (parent client.ObjectKey, has bool) {
	if owner := metav1.GetControllerOfNoCopy(child); owner != nil {
		if c.kind.Namespaced {
			parent.Namespace = child.GetNamespace()
		}
		parent.Name = owner.Name
		return parent, schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == c.kind.GroupKind()
	}
	parent.Namespace, parent.Name, has = strings.Cut(child.GetAnnotations()[ownerAnnotation], "/")
	return parent, has && c.kind.Namespaced == (parent.Namespace != "") && parent.Name != ""
}

// owns reports whether an object is a child of this pass's parent. One that has an owner reference needs no label,
// which is how the children of a predecessor are adopted.
func (p *pass) owns(ref reference, object client.Object) bool {
	label, labelled := object.GetLabels()[kindLabel]
	if p.isDistant(ref) || metav1.GetControllerOfNoCopy(object) == nil {
		parent, has := p.parentOf(object)
		return has && parent == p.key && label == p.name
	}
	return p.parent != nil && metav1.IsControlledBy(object, p.parent) && (label == p.name || !labelled && !p.foreign)
}

// checkOwner returns an outcome that names the owner of an object which is not this parent's child.
func (p *pass) checkOwner(ref reference, object client.Object) error {
	if p.owns(ref, object) {
		return nil
	}
	p.requeueWithin(clashRecheck)
	owner, annotations := metav1.GetControllerOfNoCopy(object), object.GetAnnotations()
	var other string
	switch {
	case owner != nil && owner.Kind == p.kind.name() && owner.Name == p.key.Name && owner.UID != p.parent.GetUID():
		return Wait(reasonOwnedByAnother, "%s belongs to an earlier %s of this name, and has yet to be removed", ref, p.kind.name())
	case owner != nil && owner.UID == p.parent.GetUID():
		other = "another controller of this " + owner.Kind
	case owner != nil:
		other = owner.Kind + " " + owner.Name
	case annotations[ownerAnnotation] != "":
		other = strings.TrimSpace(object.GetLabels()[kindLabel] + " " + annotations[ownerAnnotation])
	case annotations["meta.helm.sh/release-name"] != "":
		other = "the Helm release " + annotations["meta.helm.sh/release-name"]
	default:
		maker := "someone else"
		if managers := object.GetManagedFields(); len(managers) > 0 {
			maker = managers[0].Manager
		}
		return Stall(reasonOwnedByAnother, "%s was made by %s, and not for this %s; delete it, or choose another name", ref, maker, p.kind.name())
	}
	return Stall(reasonOwnedByAnother, "%s belongs to %s; choose another name", ref, other)
}

// dismissDistantChildren does for distant children what the garbage collector does for the rest, once their parent
// is being deleted or is gone. It releases those that hold data, and all if the deletion is to keep them.
func (p *pass) dismissDistantChildren(ctx context.Context) error {
	orphaning := p.keepsDistantChildren()
	confirmed := p.parent != nil
	var unseen error // A kind that cannot be watched does not hold up the others.
	if p.hasDynamic && p.parent != nil {
		unseen = p.watchNotedKinds(ctx)
	}
	err := p.eachChild(ctx, func(ref reference) bool { return p.isDistant(ref) || p.hasDynamic }, func(ref reference, child client.Object) error {
		switch referenced := metav1.GetControllerOfNoCopy(child) != nil; {
		case isKept(child) && referenced:
			return p.detach(ctx, ref, child) // The annotation is a user's, and was not in what was applied.
		case isKept(child) || referenced:
			return nil
		}
		if !confirmed {
			// The parents' cache may lag behind the children's.
			if live, err := get(ctx, p.live, reference{p.kind, p.key}); err != nil {
				return err
			} else if live != nil {
				return errStale
			}
			confirmed = true
		}
		if !orphaning && !holdsData.Has(ref.kind.GroupKind()) {
			return p.delete(ctx, ref, child)
		}
		release := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:null},"labels":{%q:null,%q:null,%q:null}}}`,
			child.GetResourceVersion(), ownerAnnotation, kindLabel, nameLabel, namespaceLabel)
		return p.patch(ctx, ref, child, client.RawPatch(types.MergePatchType, release))
	})
	return errors.Join(unseen, err)
}

// detach puts the owner annotation in the place of a child's owner reference, so that the garbage collector spares it.
func (p *pass) detach(ctx context.Context, ref reference, child client.Object) error {
	detached := child.DeepCopyObject().(client.Object)
	detached.SetOwnerReferences(slices.DeleteFunc(detached.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Controller != nil && *owner.Controller }))
	detached.SetAnnotations(labels.Merge(detached.GetAnnotations(), map[string]string{ownerAnnotation: p.key.String()}))
	patch, err := client.MergeFromWithOptions(child, client.MergeFromWithOptimisticLock{}).Data(detached)
	if err != nil {
		return err
	}
	return p.patch(ctx, ref, child, client.RawPatch(types.MergePatchType, patch))
}
