package takeover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

const (
	mutatingKind   = "MutatingWebhookConfiguration"
	validatingKind = "ValidatingWebhookConfiguration"
	delegatorRole  = "system:auth-delegator"
)

// judge decides whether an operator is adopted, and of which package it is.
//
// A stored release is granted again by a repair, and has its webhooks written with the manager's rights. So it takes two
// proofs, neither of which is in the ClusterServiceVersion's own namespace if that reaches any further: that a plan of
// OLM's installed it, and that it asks for nothing but what OLM has given it.
func (p *planner) judge(in *installed) {
	pkg := p.claimedPackage(in)
	if !in.done {
		in.obstacle = p.obstacleTo(in, pkg)
	}
	sub := p.subscriptionTo(pkg, in.csv.Namespace)
	// With a package and no stored release, it is granted nothing, and its Subscription installs it from the catalog.
	if !in.adopted() && (sub == nil || !names(sub, in)) {
		return
	}
	// The manager lets only a release of the same package take over from another.
	for _, kin := range in.line() {
		if kin.pkg == "" {
			kin.pkg, kin.sub = pkg, sub
		}
	}
}

func (p *planner) obstacleTo(in *installed, pkg string) string {
	switch {
	case in.unreadable != nil:
		return fmt.Sprintf("its spec cannot be read: %v", in.unreadable)
	case !p.wasPlanned(in):
		return "nothing shows that an InstallPlan made it"
	case pkg == "":
		return "nothing names its package"
	case p.groupFaults[in.csv.Namespace] != "":
		return p.groupFaults[in.csv.Namespace]
	}
	rebuilt := p.rebuild(in, pkg)
	_, unfit := render.Install(rebuilt, in.group, in.csv.Spec.Replaces)
	if err := cmp.Or(unfit, release.CheckSize(rebuilt)); err != nil {
		return err.Error()
	}
	return cmp.Or(p.unprovenCRD(in), p.unprovenPermission(in), p.unprovenServer(in))
}

// wasPlanned looks for what OLM writes for a plan, and not for a ClusterServiceVersion that is applied by hand.
func (p *planner) wasPlanned(in *installed) bool {
	isGrant := func(object *unstructured.Unstructured) bool {
		return object.GetKind() == "ClusterRoleBinding" && p.isClusterGrant(in, as[rbacv1.RoleBinding](object))
	}
	// A plan's status lies in the namespace, so it vouches only for an operator that registers nothing outside.
	return slices.ContainsFunc(in.csv.Spec.CustomResourceDefinitions.Owned, func(crd v1alpha1.CRDDescription) bool { return p.cameWith(crd.Name, in) }) ||
		slices.ContainsFunc(p.held[in], isGrant) ||
		!in.csv.HasCAResources() && slices.Contains(p.plannedFor(in), keyOf(in.object))
}

// isClusterGrant reports whether a binding is one that a plan made for an operator's clusterPermissions.
// OLM also makes one for any server, and one of the same name for each RoleBinding in a global OperatorGroup.
func (p *planner) isClusterGrant(in *installed, binding *rbacv1.RoleBinding) bool {
	return p.holds(key{"ClusterRoleBinding", binding.Namespace, binding.Name}, in) && binding.RoleRef.Name != delegatorRole &&
		p.objects[key{"RoleBinding", in.csv.Namespace, binding.Name}] == nil
}

// cameWith reports whether OLM has noted on a CRD that it installed it with an operator.
func (p *planner) cameWith(name string, in *installed) bool {
	crd := p.objects[key{bundle.CRDKind, "", name}]
	if crd == nil {
		return false
	}
	for note, csv := range crd.GetAnnotations() {
		// The manager's own notes end in a shorter hash, and outlast an uninstall.
		hash, is := strings.CutPrefix(note, olm.InstalledAlongsidePrefix)
		if is && len(hash) != len(olm.Hash()) && csv == in.csv.Namespace+"/"+in.csv.Name {
			return true
		}
	}
	return false
}

func (p *planner) unprovenCRD(in *installed) string {
	for _, owned := range in.csv.Spec.CustomResourceDefinitions.Owned {
		if !p.cameWith(owned.Name, in) {
			return fmt.Sprintf("it owns the CRD %s, which OLM has not installed with it", owned.Name)
		}
	}
	return ""
}

func (p *planner) unprovenPermission(in *installed) string {
	lacks := func(account, namespace string, rules []rbacv1.PolicyRule, counts func(*rbacv1.RoleBinding) bool) string {
		account = cmp.Or(account, "default")
		covered, missing := validation.Covers(p.rights.rulesOf(client.ObjectKey{Namespace: in.csv.Namespace, Name: account}, namespace, counts), rules)
		if covered {
			return ""
		}
		where := "cluster-wide"
		if namespace != metav1.NamespaceAll {
			where = "in namespace " + namespace
		}
		what := strings.Trim(strings.Join(slices.Concat(missing[0].Resources, missing[0].APIGroups, missing[0].NonResourceURLs), "."), ".")
		return fmt.Sprintf("it asks that service account %s may %s %s %s, which OLM has not granted", account, strings.Join(missing[0].Verbs, ","), what, where)
	}
	var faults []string
	strategy := &in.csv.Spec.InstallStrategy.StrategySpec
	for _, asked := range strategy.ClusterPermissions {
		faults = append(faults, lacks(asked.ServiceAccountName, metav1.NamespaceAll, asked.Rules, func(b *rbacv1.RoleBinding) bool { return p.isClusterGrant(in, b) }))
	}
	for _, asked := range strategy.Permissions {
		faults = append(faults, lacks(asked.ServiceAccountName, in.csv.Namespace, asked.Rules, func(b *rbacv1.RoleBinding) bool { return p.holds(key{b.Kind, b.Namespace, b.Name}, in) }))
	}
	// OLM extends those to the targets only where the account lacks them.
	for _, grant := range render.Grants(in.csv, in.group) {
		faults = append(faults, lacks(grant.Account, grant.Namespace, grant.Rules, anyBinding))
	}
	return cmp.Or(faults...)
}

// unprovenServer accepts what is registered for another release of the operator, since an upgrade hands those on.
func (p *planner) unprovenServer(in *installed) string {
	kin := slices.DeleteFunc(slices.Clone(p.installed), func(other *installed) bool { return !in.isKin(other) })
	for _, api := range in.csv.Spec.APIServiceDefinitions.Owned {
		if !p.holds(key{"APIService", "", api.GetName()}, kin...) {
			return fmt.Sprintf("it owns the APIService %s, which OLM has not registered for it", api.GetName())
		}
	}
	for _, name := range render.ConvertedCRDs(in.csv) {
		if !p.converts(in, name) {
			return fmt.Sprintf("it converts the CRD %s, and OLM has not set that up", name)
		}
	}
	for _, webhook := range in.csv.Spec.WebhookDefinitions {
		registered := slices.ContainsFunc(kin, func(other *installed) bool {
			return slices.ContainsFunc(p.held[other], func(object *unstructured.Unstructured) bool { return registers(object, webhook) })
		})
		if webhook.Type != v1alpha1.ConversionWebhook && !registered {
			return fmt.Sprintf("it has the webhook %s, which OLM has not registered with those rules", webhook.GenerateName)
		}
	}
	return ""
}

// converts reports whether a CRD's conversion calls one of an operator's servers.
func (p *planner) converts(in *installed, name string) bool {
	crd := p.objects[key{bundle.CRDKind, "", name}]
	if crd == nil {
		return false
	}
	service, _, _ := unstructured.NestedMap(crd.Object, "spec", "conversion", "webhook", "clientConfig", "service")
	return service["namespace"] == in.csv.Namespace && slices.ContainsFunc(render.Servers(in.csv), func(s render.Server) bool { return service["name"] == s.Service })
}

func registers(object *unstructured.Unstructured, webhook v1alpha1.WebhookDescription) bool {
	kind := validatingKind
	if webhook.Type == v1alpha1.MutatingAdmissionWebhook {
		kind = mutatingKind
	}
	if object.GetKind() != kind || object.GetLabels()[olm.WebhookNameLabel] != webhook.GenerateName {
		return false
	}
	asked := slices.Clone(webhook.Rules)
	for i := range asked {
		asked[i].Scope = cmp.Or(asked[i].Scope, new(admissionv1.AllScopes)) // as the API server fills it in
	}
	return slices.ContainsFunc(as[admissionv1.ValidatingWebhookConfiguration](object).Webhooks, func(live admissionv1.ValidatingWebhook) bool {
		return equality.Semantic.DeepEqual(live.Rules, asked)
	})
}
