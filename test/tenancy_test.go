package test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/testbed"
)

// TestTenancy has a control plane to itself, since it counts writes and installs global operators.
func TestTenancy(t *testing.T) {
	up := testbed.Start(t, "--simulate-pods")
	t.Run("new namespaces cause no writes", func(t *testing.T) { tenancyIgnoresNamespaces(newTenancy(t, up)) })
	for name, story := range map[string]func(*tenancy){
		"every write is the account's":       tenancyBindsEveryWrite,
		"no subscribing without a bound":     tenancyNeedsABound,
		"rights in the namespace are enough": tenancyMakesDoWithPreparedCRDs,
		"install modes":                      tenancyServesEachMode,
		"one operator for several tenants":   tenancyServesTenants,
		"an edited claim blocks nobody":      tenancyIgnoresEditedClaims,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(newTenancy(t, up))
		})
	}
}

func tenancyIgnoresNamespaces(n *tenancy) {
	const namespaces = 20
	bundles := []bundletest.Bundle{{Package: "wide-a", Version: "1.0.0", Owns: []string{"WideA"}}, {Package: "wide-b", Version: "1.0.0", Owns: []string{"WideB"}}}
	n.offer(bundletest.Folders(bundles...))
	n.group("all")
	for _, b := range bundles {
		n.subscribe(b.Package)
	}
	for _, b := range bundles {
		n.awaitInstalled(b)
	}
	n.up.AwaitQuiet(n.t)
	before := n.up.Writes(n.t)
	var last string
	for range namespaces {
		last = n.up.Namespace(n.t)
	}
	n.up.AwaitQuiet(n.t)
	// Kubernetes makes one of each for a namespace, and now and then repeats one.
	kubernetes := []string{"POST namespaces", "POST serviceaccounts", "POST configmaps"}
	for write, count := range n.up.WritesSince(n.t, before) {
		if !slices.Contains(kubernetes, write) || count >= 2*namespaces {
			n.t.Errorf("%d new namespaces caused %d of %s", namespaces, count, write)
		}
	}
	n.awaitAccess("wide-a", last, true)
}

// onlyTheAccountWrites has the API server deny anyone else, the manager included, who creates an object of a package
// or changes the spec of its CRD. It returns the policy's binding.
func (n *tenancy) onlyTheAccountWrites(pkg string) client.Object {
	label := "operators.coreos.com/" + pkg + "." + n.namespace
	n.create(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {%[2]s: "", olm.managed: "true"}}
    resourceRules:
    - {operations: [CREATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}
    - {operations: [UPDATE], apiGroups: [apiextensions.k8s.io], apiVersions: ["*"], resources: ["*"]}
    excludeResourceRules: # Kubernetes copies a Service's labels to these
    - {operations: [CREATE], apiGroups: ["*"], apiVersions: ["*"], resources: [endpoints, endpointslices]}
  validations:
  - {expression: "request.dryRun || request.userInfo.username == 'system:serviceaccount:%[1]s:%[3]s'", message: not the account}`, n.namespace, label, boundAccount))
	binding := n.create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`, n.namespace))
	testbed.Eventually(n.t, "the policy to take effect", func() error {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: n.namespace, GenerateName: "probe-", Labels: map[string]string{label: "", "olm.managed": "true"}}}
		return holdsAll(fmt.Sprint(n.up.Client.Create(n.t.Context(), probe)), "not the account")
	})
	return binding
}

func tenancyBindsEveryWrite(n *tenancy) {
	d := newDraft(bundletest.Bundle{Package: "fenced", Version: "1.0.0", Owns: []string{"Fence"}}).withServers().withClusterPermission("list", "nodes").with("service", metricsService)
	policy := n.onlyTheAccountWrites("fenced")
	n.offer(d.files)
	n.boundGroup()
	n.subscribe("fenced")
	n.awaitSubscription("fenced", "InstallPlanFailed", "service account installer, which does not exist")
	n.await("own", &operatorsv1.OperatorGroup{}, `"type":"OperatorGroupServiceAccount"`, `"reason":"ServiceAccountNotFound"`)

	admin := n.empowerAccount()
	n.awaitSubscription("fenced", "needs rights that service account installer lacks", "create customresourcedefinitions.apiextensions.k8s.io",
		"patch customresourcedefinitions.apiextensions.k8s.io named fences.fixtures.operon.dev", "create apiservices.apiregistration.k8s.io",
		"create validatingwebhookconfigurations", "list nodes", "create tokenreviews", "in namespace kube-system", "create rolebindings")
	n.awaitCount(0, &v1alpha1.ClusterServiceVersionList{}, client.InNamespace(n.namespace))
	n.awaitCount(0, &apiextensionsv1.CustomResourceDefinitionList{}, client.HasLabels{"operators.coreos.com/fenced." + n.namespace})

	// Of the two ways to hand out a role, it gets one for each: holding the rules, and leave to bind it.
	const rights = `{apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create, get, update, patch]},
{apiGroups: [apiregistration.k8s.io, admissionregistration.k8s.io], resources: ["*"], verbs: [create]},
{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings, rolebindings], verbs: [create, update]},
{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, roles], verbs: [bind], resourceNames: ["system:auth-delegator", extension-apiserver-authentication-reader]},
{apiGroups: [fixtures.operon.dev, fenced.example.com], resources: [fences, gauges], verbs: ["*"]},
{apiGroups: [""], resources: [nodes], verbs: [list]}`
	everywhere := n.grantEverywhere(rights)
	sub := n.awaitInstalled(d.Bundle)
	var account corev1.ServiceAccount
	n.must(n.get(boundAccount, &account))
	reference := fmt.Sprintf(`{"kind":"ServiceAccount","namespace":%q,"name":"installer","uid":%q`, n.namespace, account.UID)
	n.await(sub.Status.InstallPlanRef.Name, &v1alpha1.InstallPlan{}, `"attenuatedServiceAccountRef":`+reference)
	n.await("own", &operatorsv1.OperatorGroup{}, `"serviceAccountRef":`+reference)
	n.await(bundletest.CRDName("Fence"), &apiextensionsv1.CustomResourceDefinition{}, `"strategy":"Webhook"`)
	n.await(bundletest.CRDName("Fence")+"-v1-crdview", &rbacv1.ClusterRole{})
	n.remove(policy)

	// A deleted account has no rights, though its bindings stay.
	n.remove(&account)
	n.remove(&corev1.Service{ObjectMeta: n.named("metrics")})
	n.awaitPhase(d.Name(), v1alpha1.CSVPhaseFailed, "service account installer, which does not exist")
	n.remove(admin)
	n.remove(everywhere)
	n.awaitAccess(boundAccount, n.namespace, false)
	n.must(n.up.Client.Create(n.t.Context(), &corev1.ServiceAccount{ObjectMeta: n.named(boundAccount)}))
	n.remove(&appsv1.Deployment{ObjectMeta: n.named("fenced")})
	csv := n.awaitPhase(d.Name(), v1alpha1.CSVPhaseFailed, "limits installs to the rights of service account installer", "cannot create")
	n.awaitCount(0, &appsv1.DeploymentList{}, n.owned())

	// The removal needs none of the account's rights. Installing the stored release again needs them all.
	n.remove(csv)
	n.awaitSubscription("fenced", `"installPlanGeneration":2`, "list nodes", "create deployments.apps")
	for _, list := range []client.ObjectList{&admissionv1.ValidatingWebhookConfigurationList{}, &apiregistrationv1.APIServiceList{}, &rbacv1.ClusterRoleBindingList{}} {
		n.awaitCount(0, list, n.owned())
	}
	n.await(bundletest.CRDName("Fence"), &apiextensionsv1.CustomResourceDefinition{}, `"strategy":"None"`)
	n.awaitCount(0, &v1alpha1.ClusterServiceVersionList{}, client.InNamespace(n.namespace))
}

func tenancyNeedsABound(n *tenancy) {
	ctx := n.t.Context()
	modest := bundletest.Bundle{Package: "modest", Version: "1.0.0"}
	greedy := newDraft(bundletest.Bundle{Package: "greedy", Version: "1.0.0"}).withClusterPermission("get", "secrets")
	maps.Copy(greedy.files, bundletest.Folders(modest))
	n.offer(greedy.files)
	group := n.group("own", n.namespace)
	owner, viewer := n.tenant("owner", "admin"), n.tenant("viewer", "view")
	n.bind(owner.subject, "Role", "operon-subscriber")
	for plural := range strings.FieldsSeq("catalogsources clusterserviceversions installplans operatorconditions operatorgroups subscriptions") {
		owner.awaitVerbs(plural+".operators.coreos.com", "list")
		viewer.awaitVerbs(plural+".operators.coreos.com", "list")
	}
	owner.expectForbidden("subscribe with no bound", owner.Create(ctx, owner.subscription("greedy")))

	admin := n.empowerAccount()
	n.patch(group, `{"spec": {"serviceAccountName": "installer"}}`)
	for _, pkg := range []string{"modest", "greedy"} {
		owner.awaitAllowed("subscribe", func() error { return owner.Create(ctx, owner.subscription(pkg)) })
	}
	viewer.expectForbidden("subscribe", viewer.Create(ctx, viewer.subscription("other")))
	n.awaitInstalled(modest)
	n.awaitSubscription("greedy", "InstallPlanFailed", "cluster-wide: ", "get secrets")
	owner.awaitVerbs("operatorgroups.operators.coreos.com", "list")

	// A repair restores a revoked permission only while the account holds it.
	n.remove(admin)
	n.awaitAccess(boundAccount, n.namespace, false)
	n.must(n.up.Client.DeleteAllOf(ctx, &rbacv1.RoleBinding{}, client.InNamespace(n.namespace), client.MatchingLabels{"olm.owner": modest.Name()}))
	n.awaitAccess("modest", n.namespace, false)
	owner.must(owner.edit(owner.subscription("modest"), fmt.Sprintf(`{"metadata": {"annotations": {%q: "now"}}}`, olm.RepairAnnotation)))
	n.awaitSubscription("modest", "InstallPlanFailed", "get configmaps")
	if n.mayReadConfigMaps("modest", n.namespace) {
		n.t.Error("a repair granted what the account lacks")
	}
	n.bind(n.subjectFor(boundAccount), "ClusterRole", "admin")
	n.awaitAccess("modest", n.namespace, true)
	n.awaitInstalled(modest)

	// The tenant approves an upgrade, for which the account's rights are enough too.
	owner.must(owner.edit(owner.subscription("modest"), `{"spec": {"installPlanApproval": "Manual"}}`))
	upgrade := bundletest.Bundle{Package: "modest", Version: "1.1.0", Replaces: "1.0.0"}
	n.offer(bundletest.Folders(upgrade))
	waiting := &v1alpha1.InstallPlan{ObjectMeta: n.named(n.awaitSubscription("modest", "RequiresApproval").Status.InstallPlanRef.Name)}
	owner.must(owner.edit(waiting, `{"spec": {"approved": true}}`))
	n.awaitInstalled(upgrade)

	// What the tenant has left behind must not be installed merely because the bound is gone.
	n.patch(group, `{"spec": {"serviceAccountName": null}}`)
	owner.awaitVerbs("subscriptions.operators.coreos.com", "list")
	n.await("own", &operatorsv1.OperatorGroup{}, `"reason":"BoundRemoved"`)
	command := "kubectl delete secret bound-" + n.namespace + " -n olm"
	plan := n.awaitSubscription("greedy", "ResolutionFailed", command).Status.InstallPlanRef.Name
	n.await(plan, &v1alpha1.InstallPlan{}, `"phase":"Failed"`, command)
	n.awaitCount(0, &rbacv1.ClusterRoleBindingList{}, n.owned())

	n.up.MustRun(n.t, strings.Fields(command)...)
	n.awaitInstalled(greedy.Bundle)
}

func tenancyMakesDoWithPreparedCRDs(n *tenancy) {
	footing := bundletest.Bundle{Package: "ground", Version: "1.0.0"}
	d := newDraft(bundletest.Bundle{Package: "lodger", Version: "1.0.0", Owns: []string{"Lodger"}, Needs: []string{"ground >=1.0.0"}}).
		with("Lodger", twoVersionCRD("Lodger", "the bundle's")).
		with("monitor", `{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {name: lodger}}`)
	maps.Copy(d.files, bundletest.Folders(footing))
	n.offer(d.files)
	crd := n.create(twoVersionCRD("Lodger", "another"))
	n.patch(crd, `{"metadata": {"annotations": {"operon.dev/package": "lodger"}}}`)
	n.empowerAccount()
	n.boundGroup()
	n.subscribe("lodger")
	n.awaitSubscription("lodger", "cluster-wide: update customresourcedefinitions.apiextensions.k8s.io named lodgers.fixtures.operon.dev")
	n.awaitCount(1, &v1alpha1.SubscriptionList{}, client.InNamespace(n.namespace))

	n.up.Apply(n.t, twoVersionCRD("Lodger", "the bundle's"))
	plan := n.awaitInstalled(d.Bundle).Status.InstallPlanRef.Name
	n.awaitPhase(footing.Name(), v1alpha1.CSVPhaseSucceeded)
	n.await(plan, &v1alpha1.InstallPlan{}, "ClusterRole lodgers.fixtures.operon.dev-v1-admin: the OperatorGroup's service account may not create it")

	n.create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: podmonitors.monitoring.coreos.com},
spec: {group: monitoring.coreos.com, scope: Namespaced, names: {kind: PodMonitor, plural: podmonitors},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	n.await(plan, &v1alpha1.InstallPlan{}, "in namespace "+n.namespace+": create podmonitors.monitoring.coreos.com")
	n.grantEverywhere(`{apiGroups: [monitoring.coreos.com], resources: [podmonitors], verbs: [create]}`)
	monitors := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "monitoring.coreos.com/v1", "kind": "PodMonitorList"}}
	n.awaitCount(1, monitors, n.owned())
}

func tenancyServesEachMode(n *tenancy) {
	a, b := n.up.Namespace(n.t), n.up.Namespace(n.t)
	modes := []string{"OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"}
	var bundles []bundletest.Bundle
	for _, mode := range modes {
		bundles = append(bundles, bundletest.Bundle{Package: strings.ToLower(mode), Version: "1.0.0", Modes: []string{mode}})
	}
	n.offer(bundletest.Folders(bundles...))
	fromCatalog := func(spec *v1alpha1.SubscriptionSpec) { spec.CatalogSource = n.namespace }
	for i, fitting := range bundles {
		home := newTenancy(n.t, n.up)
		targets := [][]string{{home.namespace}, {a}, {a, b}, nil}[i]
		misfit := bundles[(i+1)%len(bundles)]
		home.group("group", targets...)
		home.subscribe(fitting.Package, fromCatalog)
		home.subscribe(misfit.Package, fromCatalog)
		home.awaitInstalled(fitting)
		home.awaitSubscription(misfit.Package, "install mode "+modes[i])
		home.await(fitting.Package, &appsv1.Deployment{}, fmt.Sprintf(`"olm.targetNamespaces":%q`, strings.Join(slices.Sorted(slices.Values(targets)), ",")))
		for _, namespace := range []string{home.namespace, a, b} {
			home.awaitAccess(fitting.Package, namespace, targets == nil || namespace == home.namespace || slices.Contains(targets, namespace))
		}
	}
}

func tenancyServesTenants(n *tenancy) {
	ctx := n.t.Context()
	b := bundletest.Bundle{Package: "shared", Version: "1.0.0", Owns: []string{"Share"}, Modes: []string{"MultiNamespace"}}
	served := newTenancy(n.t, n.up)
	n.offer(bundletest.Folders(b))
	neighbour := n.up.Namespace(n.t)
	group := n.group("teams", served.namespace, neighbour)
	n.subscribe("shared")
	n.awaitInstalled(b)
	n.awaitAccess("shared", served.namespace, true)

	shares := bundletest.CRDName("Share")
	owner := served.tenant("owner", "admin")
	owner.awaitVerbs(shares, "list create update patch delete deletecollection")
	served.tenant("editor", "edit").awaitVerbs(shares, "list create update patch delete")
	served.tenant("viewer", "view").awaitVerbs(shares, "list")

	// Nothing of the operator's lies where a tenant could use it: no account, and no Role to put a binding in front of.
	served.awaitCount(0, &corev1.ServiceAccountList{}, client.InNamespace(served.namespace), n.owned())
	served.awaitCount(0, &rbacv1.RoleList{}, client.InNamespace(served.namespace))
	account := &corev1.ServiceAccount{ObjectMeta: n.named("shared")}
	owner.expectForbidden("get the operator's token", owner.SubResource("token").Create(ctx, account, &authenticationv1.TokenRequest{}))
	owner.expectForbidden("change the operator", owner.edit(&appsv1.Deployment{ObjectMeta: n.named("shared")}, "{}"))

	var roles rbacv1.ClusterRoleList
	ofGroup := client.MatchingLabels{"olm.owner": "teams", "olm.owner.namespace": n.namespace}
	n.awaitCount(3, &roles, ofGroup)
	n.must(holdsAll(roles.Items[1].Name, "olm.og.teams.edit-"))
	member := served.tenant("member", roles.Items[1].Name)
	member.awaitVerbs(shares, "create update patch delete")
	narrowed := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: shares + "-v1-edit"}}
	n.patch(narrowed, `{"rules": [{"apiGroups": ["*"], "resources": ["shares"], "verbs": ["patch"]}]}`)
	member.awaitVerbs(shares, "patch")

	// No plan can take a target away while the operator does not fit what is left, and it says so.
	n.patch(group, fmt.Sprintf(`{"spec": {"targetNamespaces": [%q]}}`, neighbour))
	n.awaitPhase(b.Name(), v1alpha1.CSVPhaseFailed, "needs install mode SingleNamespace", "it keeps its permissions in namespace "+served.namespace)
	n.patch(group, fmt.Sprintf(`{"spec": {"targetNamespaces": [%q, %q]}}`, neighbour, n.up.Namespace(n.t)))
	n.awaitAccess("shared", served.namespace, false)
	n.remove(group)
	n.awaitCount(0, &roles, ofGroup)
}

func tenancyIgnoresEditedClaims(n *tenancy) {
	squatter := bundletest.Bundle{Package: "squatter", Version: "1.0.0"}
	rightful := bundletest.Bundle{Package: "rightful", Version: "1.0.0", Owns: []string{"Plot"}}
	n.offer(bundletest.Folders(squatter, rightful))
	n.group("own", n.namespace)
	n.subscribe("squatter")
	n.awaitInstalled(squatter)
	n.patch(&v1alpha1.ClusterServiceVersion{ObjectMeta: n.named(squatter.Name())},
		fmt.Sprintf(`{"spec": {"customresourcedefinitions": {"owned": [{"name": %q, "version": "v1", "kind": "Plot"}]}}}`, bundletest.CRDName("Plot")))
	n.awaitPhase(squatter.Name(), v1alpha1.CSVPhasePending, bundletest.CRDName("Plot"))

	global := newTenancy(n.t, n.up)
	global.group("all")
	expectCommand(n.t, n.up, "install rightful --dry-run -n "+global.namespace, 0, "Would install rightful")
	global.subscribe("rightful", func(spec *v1alpha1.SubscriptionSpec) { spec.CatalogSource = n.namespace })
	global.awaitInstalled(rightful)
}
