package guard

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// A role or a binding of either scope is read as the type that has the fields of both.
type (
	role struct {
		ref Ref
		rbacv1.ClusterRole
	}
	binding struct {
		ref Ref
		rbacv1.RoleBinding
	}
)

// The holders that are no subject. Names do not matter to them, so that values may rename a release's objects.
const (
	ownAccounts = "the instance's service accounts"
	// anyBinding holds each role, since a binding of someone else's may name it.
	anyBinding = "whoever is bound to it"
)

// A grant is what one holder gets from one object.
type grant struct {
	by Ref
	// namespace is empty for the whole cluster.
	namespace, holder string
	rules             []rbacv1.PolicyRule
	// opaque stands for rules that are not among the objects: those of another's role, or of an aggregation.
	opaque      string
	aggregation *rbacv1.AggregationRule
}

// maxBreakdown bounds the single permissions in one grant, which are compared one by one.
const maxBreakdown = 100_000

func (s *survey) grants() (grants []grant) {
	for _, r := range s.roles {
		own := grant{by: r.ref, namespace: r.ref.Namespace, holder: anyBinding, rules: r.Rules, aggregation: r.AggregationRule}
		if r.AggregationRule != nil {
			own.opaque = "the rules of other roles"
		}
		grants = append(grants, own)
		for _, label := range slices.Sorted(maps.Keys(r.Labels)) {
			if own.holder = "the roles that select " + label; r.ref.Namespace == "" && strings.Contains(label, "aggregate") {
				grants = append(grants, own)
			}
		}
	}
	for _, b := range s.bindings {
		target := Ref{Kind: b.RoleRef.Kind, Name: b.RoleRef.Name}
		if target.Kind == "Role" {
			target.Namespace = b.ref.Namespace
		}
		given := grant{by: b.ref, namespace: b.ref.Namespace, opaque: target.String()}
		for _, r := range s.roles { // A hook may share its name with another object.
			if r.ref == target {
				given.rules, given.aggregation = append(given.rules, r.Rules...), cmp.Or(given.aggregation, r.AggregationRule)
				given.opaque = ""
			}
		}
		if given.aggregation != nil {
			given.opaque = "the rules of other roles"
		}
		for _, subject := range b.Subjects {
			given.holder = subject.Kind + " " + subject.Name
			if account := (Ref{accountKind, cmp.Or(subject.Namespace, b.ref.Namespace), subject.Name}); subject.Kind == accountKind {
				given.holder += " of namespace " + account.Namespace
				if s.own.Has(account) {
					given.holder = ownAccounts
				}
			}
			grants = append(grants, given)
		}
	}
	return grants
}

// excess says what a grant gives beyond the baseline, or nothing.
func (b Baseline) excess(wanted grant) string {
	var held []rbacv1.PolicyRule
	known := wanted.opaque == ""
	for _, g := range b.grants {
		if g.holder == wanted.holder && (g.namespace == "" || g.namespace == wanted.namespace) {
			held = append(held, g.rules...)
			known = known || g.opaque == wanted.opaque && reflect.DeepEqual(g.aggregation, wanted.aggregation)
		}
	}
	if !known {
		return wanted.opaque + " to " + wanted.holder
	}
	size := 0.0
	for _, rule := range wanted.rules {
		size += float64(len(rule.Verbs)) * (float64(len(rule.APIGroups))*float64(len(rule.Resources))*float64(max(len(rule.ResourceNames), 1)) + float64(len(rule.NonResourceURLs)))
	}
	if size > maxBreakdown {
		return fmt.Sprintf("more than %d permissions", maxBreakdown)
	}
	covered, more := validation.Covers(held, wanted.rules)
	if covered {
		return ""
	}
	// Each of these has one verb and one of everything else.
	first := more[0]
	what := strings.TrimSuffix(strings.Join(slices.Concat(first.NonResourceURLs, first.Resources, first.APIGroups), "."), ".")
	text := "the right to " + strings.Join(slices.Concat(first.Verbs, []string{what}, first.ResourceNames), " ")
	if wanted.holder != anyBinding {
		text += " to " + wanted.holder
	}
	return text
}
