// Package derive works out from releases what their operator needs: the schema of spec.values, and its permissions.
// The same releases always give the same result.
package derive

import (
	"context"
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/operon-dev/operon/internal/declarative/render"
)

// Schema returns a structural schema for spec.values that accepts, and keeps, whatever one of the releases accepts.
// It sets no defaults. Give the releases oldest first: the last one's descriptions win.
func Schema(releases ...*render.Release) (apiextensionsv1.JSONSchemaProps, error) {
	return apiextensionsv1.JSONSchemaProps{}, errors.ErrUnsupported
}

// A Scope says where a rule must hold.
type Scope string

// The scopes.
const (
	// Namespace is the namespace of each instance.
	Namespace Scope = "namespace"
	// Cluster is the whole cluster: the resource has no namespace, or the release reaches into other namespaces.
	Cluster Scope = "cluster"
)

// A Rule is a permission that the operator needs for a release's sake.
type Rule struct {
	rbacv1.PolicyRule
	Scope Scope
	// Comment is one line that says what needs the rule.
	Comment string
}

// Rights is what releases ask of their operator. What the engine itself needs (its own kind, revisions, Events) is not in it.
type Rights struct {
	Rules []Rule
	// Allow lists the allowances without which an instance with default values is refused: "cluster", or "cluster=NAMESPACE".
	Allow []string
	// Unknown has a sentence for each thing that may need more than Rules, such as a value that holds whole objects.
	Unknown []string
}

// Rules returns the permissions for all that the releases can render or look up, optional parts and hooks included.
func Rules(ctx context.Context, releases ...*render.Release) (Rights, error) {
	return Rights{}, errors.ErrUnsupported
}
