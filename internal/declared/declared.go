// Package declared describes a controller by the kinds that its type names, and derives its permissions from that.
//
// The SDK fills in a [Controller] by reflection and checks the rules at start. The generator fills one in from
// source and writes them down. Both get them here, so they cannot disagree.
package declared

import (
	"fmt"
	"reflect"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Kind is one version of a kind, as the cluster serves it.
type Kind struct {
	schema.GroupVersionKind
	// Resource is its lower-case plural.
	Resource   string
	Namespaced bool
}

// A Role is the part that a kind plays for a controller. Each is the name of the SDK's field type.
type Role string

// The roles.
const (
	Owned   Role = "Owned"
	Watched Role = "Watched"
	// Dynamic is that of no Use, since its field names no kind. See [Controller.HasDynamic].
	Dynamic Role = "Dynamic"
)

// A Use is one Owned or Watched field.
type Use struct {
	Kind
	Role Role
	Tag
}

// A Tag is what a field's struct tag says.
type Tag struct {
	// AnyNamespace lets the objects be outside the namespace of their parent.
	AnyNamespace bool
	// Optional lets the controller start while the cluster does not serve the kind.
	Optional bool
}

// ParseTag reads a field's whole struct tag, such as `operator:"anyNamespace,optional"`.
func ParseTag(structTag string) (Tag, error) {
	var tag Tag
	for word := range strings.SplitSeq(reflect.StructTag(structTag).Get("operator"), ",") {
		switch strings.TrimSpace(word) {
		case "":
		case "anyNamespace":
			tag.AnyNamespace = true
		case "optional":
			tag.Optional = true
		default:
			return Tag{}, fmt.Errorf("its operator tag has %q, and may have only anyNamespace and optional", word)
		}
	}
	return tag, nil
}

// A Controller is all that decides a controller's permissions.
type Controller struct {
	Kind Kind
	// Foreign is true if the kind is someone else's, whose status is not written.
	Foreign bool
	// HasFinalize is true if it has that method.
	HasFinalize bool
	// HasDynamic is true if it has children whose kinds are known only at run time. Their rules are not among its own.
	HasDynamic bool
	Uses       []Use
}

// NeedsFinalizer reports whether there is clean-up that the garbage collector cannot do.
func (c Controller) NeedsFinalizer() bool {
	for _, use := range c.Uses {
		// The scope of an optional kind is not known while it is absent.
		if use.Role == Owned && c.Kind.Namespaced && (use.AnyNamespace || !use.Namespaced && !use.Optional) {
			return true
		}
	}
	return c.HasFinalize || c.HasDynamic
}

// A Scope is where a rule must hold.
type Scope int

// The scopes.
const (
	// ServedNamespaces are those that the operator watches, which may be all.
	ServedNamespaces Scope = iota
	// Cluster is all namespaces and what is outside them.
	Cluster
	// OwnNamespace is the one that the operator runs in.
	OwnNamespace
)

// A Rule is a permission and the reason for it.
type Rule struct {
	rbacv1.PolicyRule
	Scope Scope
	// Reason is a sentence.
	Reason string
}

// Rules returns the least that the controller needs.
func (c Controller) Rules() []Rule {
	name, scope := c.Kind.Kind, ServedNamespaces
	if !c.Kind.Namespaced {
		scope = Cluster
	}
	rules := []Rule{rule(scope, c.Kind, "", "Watch each "+name+".", "get", "list", "watch")}
	if c.NeedsFinalizer() {
		rules = append(rules, rule(scope, c.Kind, "", "Add and remove the finalizer of each "+name+".", "patch"))
	}
	if !c.Foreign {
		rules = append(rules, rule(scope, c.Kind, "/status", "Report the status of each "+name+".", "update", "patch"))
	}
	owns := c.HasDynamic
	for _, use := range c.Uses {
		owns = owns || use.Role == Owned
		rules = append(rules, c.RuleFor(use))
	}
	if owns && !c.Foreign {
		rules = append(rules, rule(scope, c.Kind, "/finalizers",
			"Let the deletion of each "+name+" wait for its children. Some clusters demand this for blockOwnerDeletion.", "update"))
	}
	events := Kind{GroupVersionKind: schema.GroupVersionKind{Group: "events.k8s.io"}, Resource: "events"}
	return append(rules, rule(scope, events, "", "Record Events.", "create"))
}

// OwnedVerbs returns what a controller must be allowed to do with the kind of a child.
func OwnedVerbs() []string { return []string{"get", "list", "watch", "create", "patch", "delete"} }

// RuleFor returns the rule that one of the controller's fields needs.
func (c Controller) RuleFor(use Use) Rule {
	scope := ServedNamespaces
	if !use.Namespaced || use.AnyNamespace {
		scope = Cluster
	}
	if use.Role == Owned {
		reason := fmt.Sprintf("Keep each %s that belongs to one %s.", use.Kind.Kind, c.Kind.Kind)
		return rule(scope, use.Kind, "", reason, OwnedVerbs()...)
	}
	return rule(scope, use.Kind, "", fmt.Sprintf("Follow each %s that some %s refers to.", use.Kind.Kind, c.Kind.Kind), "get", "list", "watch")
}

// LeaseRules returns what leader election on the named lease needs.
func LeaseRules(name string) []Rule {
	leases := Kind{GroupVersionKind: schema.GroupVersionKind{Group: "coordination.k8s.io"}, Resource: "leases"}
	hold := rule(OwnNamespace, leases, "", "Hold the leader lease.", "get", "update")
	hold.ResourceNames = []string{name}
	return []Rule{rule(OwnNamespace, leases, "", "Create the leader lease. RBAC cannot limit a create to one name.", "create"), hold}
}

func rule(scope Scope, kind Kind, subresource, reason string, verbs ...string) Rule {
	return Rule{
		PolicyRule: rbacv1.PolicyRule{APIGroups: []string{kind.Group}, Resources: []string{kind.Resource + subresource}, Verbs: verbs},
		Scope:      scope,
		Reason:     reason,
	}
}
