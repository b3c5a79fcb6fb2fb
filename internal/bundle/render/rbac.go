package render

import (
	"cmp"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/olm"
)

const defaultAccount = "default"

var readVerbs = []string{"get", "list", "watch"}

// A Grant is all that one of an operator's service accounts may do in one place.
type Grant struct {
	Account string
	// Namespace is where the rules hold. It is empty for the whole cluster.
	Namespace string
	Rules     []rbacv1.PolicyRule
}

// Grants returns the permissions that an operator needs as a member of a group. Its namespaced permissions hold
// in its own namespace and in each target, or cluster-wide if the group is global.
func Grants(csv *v1alpha1.ClusterServiceVersion, group olm.Group) []Grant {
	var grants []Grant
	add := func(account, namespace string, rules []rbacv1.PolicyRule) {
		account = cmp.Or(account, defaultAccount)
		if at := slices.IndexFunc(grants, func(g Grant) bool { return g.Account == account && g.Namespace == namespace }); at >= 0 {
			grants[at].Rules = slices.Concat(grants[at].Rules, rules)
		} else if len(rules) > 0 {
			grants = append(grants, Grant{Account: account, Namespace: namespace, Rules: rules})
		}
	}
	strategy := &csv.Spec.InstallStrategy.StrategySpec
	for _, permission := range strategy.ClusterPermissions {
		add(permission.ServiceAccountName, metav1.NamespaceAll, permission.Rules)
	}
	for _, permission := range strategy.Permissions {
		if group.Global() {
			add(permission.ServiceAccountName, metav1.NamespaceAll, permission.Rules)
			continue
		}
		for _, namespace := range group.Namespaces() {
			add(permission.ServiceAccountName, namespace, permission.Rules)
		}
	}
	return grants
}

// CountPermissions returns how many pairs of a verb and a resource some rules stand for. The product may overflow an int.
func CountPermissions(rules []rbacv1.PolicyRule) (count float64) {
	for _, rule := range rules {
		subjects := float64(len(rule.APIGroups))*float64(len(rule.Resources))*float64(max(len(rule.ResourceNames), 1)) + float64(len(rule.NonResourceURLs))
		count += subjects * float64(len(rule.Verbs))
	}
	return count
}

// Accounts returns the service accounts that a ClusterServiceVersion gives permissions to or runs Pods as, in order.
func Accounts(csv *v1alpha1.ClusterServiceVersion) []string {
	strategy := &csv.Spec.InstallStrategy.StrategySpec
	var accounts []string
	for _, permission := range slices.Concat(strategy.Permissions, strategy.ClusterPermissions) {
		accounts = append(accounts, cmp.Or(permission.ServiceAccountName, defaultAccount))
	}
	for _, deployment := range strategy.DeploymentSpecs {
		accounts = append(accounts, accountOf(&deployment.Spec.Template.Spec))
	}
	slices.Sort(accounts)
	return slices.Compact(accounts)
}

func accountOf(pod *corev1.PodSpec) string {
	return cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, defaultAccount)
}

func (o *output) addAccounts() {
	for _, name := range Accounts(o.csv) {
		if name != defaultAccount && o.find("ServiceAccount", name) == nil {
			o.add(&corev1.ServiceAccount{ObjectMeta: o.named(name)})
		}
	}
}

func (o *output) find(kind, name string) *unstructured.Unstructured {
	for _, object := range o.objects {
		if object.GetKind() == kind && object.GetName() == name {
			return object
		}
	}
	return nil
}

func (o *output) addGrants(group olm.Group) {
	for _, grant := range Grants(o.csv, group) {
		meta := metav1.ObjectMeta{Name: o.uniqueName(o.csv.Name + "-" + grant.Account), Namespace: grant.Namespace}
		if grant.Namespace != metav1.NamespaceAll && grant.Namespace != group.Namespace && group.Account == "" {
			// A target's administrators could bind themselves to the name of a Role before it is written, and so gain its rules.
			// A bound account has to do with Roles: to write a ClusterRole, it would need these rights everywhere.
			shared := metav1.ObjectMeta{Name: o.uniqueName(o.csv.Name + "-" + grant.Account + "-targets")}
			if o.find("ClusterRole", shared.Name) == nil {
				o.add(&rbacv1.ClusterRole{ObjectMeta: shared, Rules: grant.Rules})
			}
			o.bind(meta, "ClusterRole", shared.Name, grant.Account)
			continue
		}
		if grant.Namespace != metav1.NamespaceAll {
			o.add(&rbacv1.Role{ObjectMeta: meta, Rules: grant.Rules})
			o.bind(meta, "Role", meta.Name, grant.Account)
			continue
		}
		if group.Global() && o.hasNamespacedPermissions(grant.Account) {
			seeNamespaces := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: readVerbs}
			grant.Rules = append(slices.Clip(grant.Rules), seeNamespaces)
		}
		o.add(&rbacv1.ClusterRole{ObjectMeta: meta, Rules: grant.Rules})
		o.bind(meta, "ClusterRole", meta.Name, grant.Account)
	}
}

func (o *output) hasNamespacedPermissions(account string) bool {
	return slices.ContainsFunc(o.csv.Spec.InstallStrategy.StrategySpec.Permissions, func(p v1alpha1.StrategyDeploymentPermissions) bool {
		return cmp.Or(p.ServiceAccountName, defaultAccount) == account
	})
}

// addServerBindings lets each server authenticate and authorize its callers, as Kubernetes' server library does.
func (o *output) addServerBindings() {
	for _, server := range Servers(o.csv) {
		delegator := metav1.ObjectMeta{Name: o.uniqueName(server.Service + "-system:auth-delegator")}
		o.bind(delegator, "ClusterRole", "system:auth-delegator", server.account)
		reader := metav1.ObjectMeta{Name: o.uniqueName(server.Service + "-auth-reader"), Namespace: metav1.NamespaceSystem}
		o.bind(reader, "Role", "extension-apiserver-authentication-reader", server.account)
	}
}

// bind adds a RoleBinding, or a ClusterRoleBinding if meta has no namespace.
func (o *output) bind(meta metav1.ObjectMeta, roleKind, role string, accounts ...string) {
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: roleKind, Name: role}
	var subjects []rbacv1.Subject
	for _, account := range accounts {
		subjects = append(subjects, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: account, Namespace: o.csv.Namespace})
	}
	if meta.Namespace == metav1.NamespaceAll {
		o.add(&rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects})
	} else {
		o.add(&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects})
	}
}

// uniqueName makes a name that differs for each package and namespace, and stays the same from release to release.
func (o *output) uniqueName(stem string) string {
	return olm.Shorten(stem+"-"+olm.Hash(o.csv.Namespace, olm.PackageOf(o.csv), stem), validation.DNS1123SubdomainMaxLength)
}
