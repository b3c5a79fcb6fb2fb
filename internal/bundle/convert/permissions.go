package convert

import (
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// takePermissions moves the cluster-wide rights of the operator's own accounts to the ClusterServiceVersion.
//
// Roles and their bindings stay objects. As its "permissions" they would hold in every namespace that the operator serves,
// and a right to the Secrets of its own namespace would become one to all.
func (c *conversion) takePermissions() {
	roles := map[string]*rbacv1.ClusterRole{}
	for _, object := range c.all(clusterRoleKind) {
		if role := new(rbacv1.ClusterRole); c.decode(object, role) {
			roles[role.Name] = role
		}
	}
	rules, moved := map[string][]rbacv1.PolicyRule{}, map[string]bool{}
	for _, object := range c.all(clusterRoleBindingKind) {
		var binding rbacv1.ClusterRoleBinding
		if !c.decode(object, &binding) {
			continue
		}
		role := roles[binding.RoleRef.Name]
		isOther := func(s rbacv1.Subject) bool { return s.Kind != rbacv1.ServiceAccountKind || s.Namespace != c.home() }
		if role == nil || role.AggregationRule != nil || len(role.Rules) == 0 || len(binding.Subjects) == 0 || slices.ContainsFunc(binding.Subjects, isOther) {
			continue
		}
		for _, subject := range binding.Subjects {
			rules[subject.Name] = append(rules[subject.Name], role.Rules...)
		}
		moved[role.Name] = true
		c.drop(object)
	}
	strategy := &c.csv.Spec.InstallStrategy.StrategySpec
	for _, account := range slices.Sorted(maps.Keys(rules)) {
		strategy.ClusterPermissions = append(strategy.ClusterPermissions, v1alpha1.StrategyDeploymentPermissions{ServiceAccountName: account, Rules: rules[account]})
	}
	for name := range moved {
		if !c.isBound(name) && !isUsedByRoles(roles[name], roles) {
			c.drop(c.find(clusterRoleKind, name))
		}
	}
}

func (c *conversion) isBound(clusterRole string) bool {
	return slices.ContainsFunc(c.all(roleBindingKind, clusterRoleBindingKind), func(binding *unstructured.Unstructured) bool {
		ref, _, _ := unstructured.NestedStringMap(binding.Object, "roleRef")
		return ref["kind"] == clusterRoleKind.Kind && ref["name"] == clusterRole
	})
}

// isUsedByRoles reports whether a role is aggregated into another, or is one that the operator may bind by name.
func isUsedByRoles(role *rbacv1.ClusterRole, all map[string]*rbacv1.ClusterRole) bool {
	for key := range role.Labels {
		if strings.Contains(key, "aggregate") {
			return true
		}
	}
	for _, other := range all {
		if slices.ContainsFunc(other.Rules, func(rule rbacv1.PolicyRule) bool {
			return slices.Contains(rule.Resources, "clusterroles") && slices.Contains(rule.ResourceNames, role.Name)
		}) {
			return true
		}
		if other.AggregationRule != nil && slices.ContainsFunc(other.AggregationRule.ClusterRoleSelectors, func(s metav1.LabelSelector) bool {
			selector, err := metav1.LabelSelectorAsSelector(&s)
			return err != nil || selector.Matches(labels.Set(role.Labels))
		}) {
			return true
		}
	}
	return false
}
