package require

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
)

// A Binding is a RoleBinding or a ClusterRoleBinding of an install.
type Binding struct {
	// Key has no namespace if the binding is cluster-wide.
	Key      client.ObjectKey
	Role     rbacv1.RoleRef
	Subjects []rbacv1.Subject
}

// BindingsOf returns the bindings among the objects of an install.
func BindingsOf(objects []*unstructured.Unstructured) []Binding {
	var bindings []Binding
	for _, object := range objects {
		if kind := object.GetKind(); kind != "RoleBinding" && kind != "ClusterRoleBinding" {
			continue
		}
		// The API server refuses one that does not decode, and says why.
		var binding rbacv1.RoleBinding
		if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding) == nil {
			bindings = append(bindings, Binding{Key: client.ObjectKeyFromObject(object), Role: binding.RoleRef, Subjects: binding.Subjects})
		}
	}
	return bindings
}

// lostGrants returns what those of the bindings that have been deleted gave to some service accounts.
// An operator gets more from them than its ClusterServiceVersion lists: a bundle may hold bindings, and a server has three.
func (c *Checker) lostGrants(ctx context.Context, bindings []Binding, namespace string, accounts []string) ([]render.Grant, error) {
	var grants []render.Grant
	for _, binding := range bindings {
		if gone, err := c.isGone(ctx, binding); err != nil {
			return nil, fmt.Errorf("read the binding %s: %w", binding.Key.Name, err)
		} else if !gone {
			continue
		}
		rules, err := rulesOf(ctx, c.Cluster.Live, []rbacv1.RoleRef{binding.Role}, binding.Key.Namespace)
		if err != nil {
			return nil, fmt.Errorf("read %s %s: %w", binding.Role.Kind, binding.Role.Name, err)
		}
		for _, account := range accounts {
			if binds(binding.Subjects, binding.Key.Namespace, client.ObjectKey{Namespace: namespace, Name: account}) {
				grants = append(grants, render.Grant{Account: account, Namespace: binding.Key.Namespace, Rules: rules})
			}
		}
	}
	return grants, nil
}

func (c *Checker) isGone(ctx context.Context, binding Binding) (bool, error) {
	var object client.Object = &rbacv1.RoleBinding{}
	if binding.Key.Namespace == "" {
		object = &rbacv1.ClusterRoleBinding{}
	}
	for _, reader := range []client.Reader{c.Cluster, c.Cluster.Live} {
		if err := reader.Get(ctx, binding.Key, object); !apierrors.IsNotFound(err) {
			return false, err
		}
	}
	return true, nil
}
