package require

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/phrase"
)

// maxMissingRules bounds what a status lists for one account: one rule of a bundle can stand for thousands.
const maxMissingRules = 10

// permissions reports on each service account. It reads RBAC itself, since an access review for each verb and
// resource would be thousands of requests. The cache has the manager's own grants, which are nearly always enough.
func (c *Checker) permissions(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, group olm.Group, bindings []Binding, report *Report) error {
	accounts := render.Accounts(csv)
	// What was granted in a namespace that is no longer a target is not missed.
	places := append(group.Namespaces(), metav1.NamespaceAll, metav1.NamespaceSystem)
	bindings = slices.DeleteFunc(slices.Clone(bindings), func(b Binding) bool { return !slices.Contains(places, b.Key.Namespace) })
	lost, err := c.lostGrants(ctx, bindings, csv.Namespace, accounts)
	if err != nil {
		return err
	}
	grants := append(render.Grants(csv, group), lost...)
	for _, name := range accounts {
		account := client.ObjectKey{Namespace: csv.Namespace, Name: name}
		status, err := accountStatus(ctx, c.Cluster, account, grants)
		if err == nil && status.Status != v1alpha1.RequirementStatusReasonPresent {
			report.Unwatched = true
			status, err = accountStatus(ctx, c.Cluster.Live, account, grants)
		}
		if err != nil {
			return fmt.Errorf("check the permissions of service account %s: %w", name, err)
		}
		report.Statuses = append(report.Statuses, status)
		report.Restorable = report.Restorable || status.Status != v1alpha1.RequirementStatusReasonPresent
	}
	return nil
}

func accountStatus(ctx context.Context, reader client.Reader, account client.ObjectKey, grants []render.Grant) (v1alpha1.RequirementStatus, error) {
	status := v1alpha1.RequirementStatus{Version: "v1", Kind: rbacv1.ServiceAccountKind, Name: account.Name, Status: v1alpha1.RequirementStatusReasonPresent}
	if err := reader.Get(ctx, account, cluster.Metadata(cluster.ServiceAccountKind)); apierrors.IsNotFound(err) {
		status.Status, status.Message = v1alpha1.RequirementStatusReasonNotPresent, fmt.Sprintf("the service account %s is missing", account.Name)
		return status, nil
	} else if err != nil {
		return status, err
	}
	missing, err := missingRules(ctx, reader, account, grants)
	if err != nil || len(missing) == 0 {
		return status, err
	}
	status.Status = v1alpha1.RequirementStatusReasonPresentNotSatisfied
	status.Message = fmt.Sprintf("the service account %s may not %s", account.Name, missing[0])
	if len(missing) > 1 {
		status.Message += ", and lacks " + phrase.Count(len(missing)-1, "more permission")
	}
	for _, rule := range missing[:min(len(missing), maxMissingRules)] {
		status.Dependents = append(status.Dependents, v1alpha1.DependentStatus{
			Group: rbacv1.GroupName, Version: "v1", Kind: "PolicyRule", Status: v1alpha1.DependentStatusReasonNotSatisfied, Message: rule,
		})
	}
	return status, nil
}

// missingRules returns, as phrases, what an account should be allowed and is not.
func missingRules(ctx context.Context, reader client.Reader, account client.ObjectKey, grants []render.Grant) ([]string, error) {
	everywhere, err := clusterRules(ctx, reader, account)
	if err != nil {
		return nil, err
	}
	var missing []string
	seen := map[string]bool{}
	for _, grant := range grants {
		if grant.Account != account.Name {
			continue
		}
		held, where := everywhere, "cluster-wide"
		if grant.Namespace != "" {
			here, err := namespaceRules(ctx, reader, account, grant.Namespace)
			if err != nil {
				return nil, err
			}
			held, where = slices.Concat(everywhere, here), "in namespace "+grant.Namespace
		}
		_, uncovered := validation.Covers(held, grant.Rules)
		for _, rule := range uncovered {
			if text := inWords(rule) + " " + where; !seen[text] {
				missing, seen[text] = append(missing, text), true
			}
		}
	}
	return missing, nil
}

// inWords describes a rule of one verb and one resource.
func inWords(rule rbacv1.PolicyRule) string {
	what := strings.Trim(strings.Join(slices.Concat(rule.Resources, rule.APIGroups, rule.NonResourceURLs), "."), ".")
	return strings.Join(slices.Concat(rule.Verbs, []string{what}, rule.ResourceNames), " ")
}

func clusterRules(ctx context.Context, reader client.Reader, account client.ObjectKey) ([]rbacv1.PolicyRule, error) {
	var bindings rbacv1.ClusterRoleBindingList
	if err := reader.List(ctx, &bindings, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	var roles []rbacv1.RoleRef
	for _, binding := range bindings.Items {
		if binds(binding.Subjects, "", account) {
			roles = append(roles, binding.RoleRef)
		}
	}
	return rulesOf(ctx, reader, roles, "")
}

func namespaceRules(ctx context.Context, reader client.Reader, account client.ObjectKey, namespace string) ([]rbacv1.PolicyRule, error) {
	var bindings rbacv1.RoleBindingList
	if err := reader.List(ctx, &bindings, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	var roles []rbacv1.RoleRef
	for _, binding := range bindings.Items {
		if binds(binding.Subjects, namespace, account) {
			roles = append(roles, binding.RoleRef)
		}
	}
	return rulesOf(ctx, reader, roles, namespace)
}

// binds reports whether the subjects of a binding in a namespace take in a service account.
func binds(subjects []rbacv1.Subject, namespace string, account client.ObjectKey) bool {
	return slices.ContainsFunc(subjects, func(subject rbacv1.Subject) bool {
		switch subject.Kind {
		case rbacv1.ServiceAccountKind:
			return subject.Name == account.Name && cmp.Or(subject.Namespace, namespace) == account.Namespace
		case rbacv1.UserKind:
			return serviceaccount.MatchesUsername(account.Namespace, account.Name, subject.Name)
		}
		return subject.Name == user.AllAuthenticated || slices.Contains(serviceaccount.MakeGroupNames(account.Namespace), subject.Name)
	})
}

func rulesOf(ctx context.Context, reader client.Reader, refs []rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	var rules []rbacv1.PolicyRule
	for _, ref := range refs {
		var role rbacv1.Role
		var clusterRole rbacv1.ClusterRole
		var err error
		if ref.Kind == "Role" {
			err = reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, &role)
		} else {
			err = reader.Get(ctx, client.ObjectKey{Name: ref.Name}, &clusterRole)
		}
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		rules = slices.Concat(rules, role.Rules, clusterRole.Rules)
	}
	return rules, nil
}
