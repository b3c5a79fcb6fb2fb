package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/olm"
)

// extraKinds are the kinds that a bundle may hold besides CRDs and its ClusterServiceVersion,
// each with whether it is namespaced.
var extraKinds = map[schema.GroupKind]bool{
	{Kind: "ConfigMap"}:      true,
	{Kind: "Secret"}:         true,
	{Kind: "Service"}:        true,
	{Kind: "ServiceAccount"}: true,

	{Group: rbacv1.GroupName, Kind: "Role"}:               true,
	{Group: rbacv1.GroupName, Kind: "RoleBinding"}:        true,
	{Group: rbacv1.GroupName, Kind: "ClusterRole"}:        false,
	{Group: rbacv1.GroupName, Kind: "ClusterRoleBinding"}: false,

	{Group: "policy", Kind: "PodDisruptionBudget"}:               true,
	{Group: "networking.k8s.io", Kind: "NetworkPolicy"}:          true,
	{Group: "scheduling.k8s.io", Kind: "PriorityClass"}:          false,
	{Group: "autoscaling.k8s.io", Kind: "VerticalPodAutoscaler"}: true,

	{Group: "monitoring.coreos.com", Kind: "PrometheusRule"}: true,
	{Group: "monitoring.coreos.com", Kind: "ServiceMonitor"}: true,
	{Group: "monitoring.coreos.com", Kind: "PodMonitor"}:     true,

	{Group: "console.openshift.io", Kind: "ConsoleYAMLSample"}:  false,
	{Group: "console.openshift.io", Kind: "ConsoleQuickStart"}:  false,
	{Group: "console.openshift.io", Kind: "ConsoleCLIDownload"}: false,
	{Group: "console.openshift.io", Kind: "ConsoleLink"}:        false,
	{Group: "console.openshift.io", Kind: "ConsolePlugin"}:      false,
}

// ClusterKinds returns the cluster-scoped kinds among those that a bundle may hold, CRDs aside, in no order.
func ClusterKinds() []schema.GroupKind { return kindsOfScope(false) }

// NamespacedKinds returns the namespaced kinds that a bundle may hold besides its ClusterServiceVersion, in no order.
func NamespacedKinds() []schema.GroupKind { return kindsOfScope(true) }

func kindsOfScope(namespaced bool) (kinds []schema.GroupKind) {
	for kind, is := range extraKinds {
		if is == namespaced {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// Install returns what an InstallPlan creates for a bundle in the namespace of a group, in order: CRDs, the
// ClusterServiceVersion, the bundle's other objects, service accounts and RBAC. Replaces names the installed
// ClusterServiceVersion that this one upgrades, if any. An error says why the bundle cannot be installed there.
func Install(b *bundle.Bundle, group olm.Group, replaces string) ([]*unstructured.Unstructured, error) {
	csv, err := CSV(b, group, replaces)
	if err != nil {
		return nil, err
	}
	if err := group.Admits(csv); err != nil {
		return nil, err
	}
	if err := Validate(csv); err != nil {
		return nil, fmt.Errorf("%s: %w", csv.Name, err)
	}
	o := &output{csv: csv}
	for _, object := range b.Objects {
		if object.GetKind() == bundle.CRDKind {
			o.addCRD(object)
		}
	}
	o.addLasting(csv)
	for _, object := range b.Objects {
		if object.GetKind() == bundle.CRDKind {
			continue
		}
		if err := o.addExtra(object); err != nil {
			return nil, fmt.Errorf("%s: %w", csv.Name, err)
		}
	}
	o.addAccounts()
	o.addGrants(group)
	o.addServerBindings()
	o.addCertificateReaders()
	o.addAPIRoles()
	return lastOfEach(o.objects), o.err
}

// CSV returns a bundle's ClusterServiceVersion as [Install] has it.
func CSV(b *bundle.Bundle, group olm.Group, replaces string) (*v1alpha1.ClusterServiceVersion, error) {
	summary := b.Summary()
	properties, err := json.Marshal(propertyList{Properties: summary.Properties()})
	if err != nil {
		return nil, fmt.Errorf("%s: encode properties: %w", b.CSV.Name, err)
	}
	csv := b.CSV.DeepCopy()
	csv.Namespace = group.Namespace
	csv.Finalizers = []string{olm.CleanupFinalizer}
	csv.Spec.Replaces = replaces
	csv.Annotations = merged(csv.Annotations, group.Annotations(), map[string]string{
		olm.PackageAnnotation:    b.Package,
		olm.PropertiesAnnotation: string(properties),
	})
	delete(csv.Labels, v1alpha1.CopiedLabelKey)
	return csv, nil
}

type propertyList struct {
	Properties []bundle.Property `json:"properties,omitempty"`
}

// Summary reads back from an installed ClusterServiceVersion what its bundle provides and requires.
func Summary(csv *v1alpha1.ClusterServiceVersion) bundle.Summary {
	var list propertyList
	// One that was applied by hand has no such annotation, and is described by its spec alone.
	_ = json.Unmarshal([]byte(csv.Annotations[olm.PropertiesAnnotation]), &list)
	b := bundle.Bundle{Metadata: bundle.Metadata{Package: olm.PackageOf(csv), Properties: list.Properties}, CSV: csv}
	return b.Summary()
}

// SeenFrom returns what resolution in one group counts of an operator in another: all of it if it serves that group,
// only its requirements if it is served by it, and otherwise nothing.
func SeenFrom(viewer olm.Group, csv *v1alpha1.ClusterServiceVersion, home olm.Group) (seen bundle.Summary, counts bool) {
	switch {
	case home.Serves(viewer):
		return Summary(csv), true
	case viewer.Serves(home):
		return bundle.Summary{Name: csv.Name, Requires: Summary(csv).Requires}, true
	}
	return bundle.Summary{}, false
}

func (o *output) addCRD(shipped *unstructured.Unstructured) {
	crd := authored(shipped)
	if slices.Contains(ConvertedCRDs(o.csv), crd.GetName()) {
		// Conversion is switched on with the workload, once there is a Service to call.
		unstructured.RemoveNestedField(crd.Object, "spec", "conversion")
	}
	crd.SetAnnotations(merged(crd.GetAnnotations(), map[string]string{
		olm.SchemaVersionAnnotation: o.csv.Spec.Version.String(),
		olm.InstalledAlongsidePrefix + olm.Hash(o.csv.Namespace, olm.PackageOf(o.csv)): o.csv.Namespace + "/" + o.csv.Name,
	}))
	o.addLasting(crd)
}

func (o *output) addExtra(shipped *unstructured.Unstructured) error {
	object := authored(shipped)
	kind := object.GroupVersionKind().GroupKind()
	namespaced, allowed := extraKinds[kind]
	if !allowed && o.isStraySample(kind) {
		return nil
	} else if !allowed {
		return fmt.Errorf("it holds the %s %s, and a bundle may not hold that kind", kind, object.GetName())
	}
	if namespaced {
		object.SetNamespace(o.csv.Namespace)
	}
	switch {
	case kind.Group == rbacv1.GroupName && namespaced && object.GetName() == o.csv.Name:
		return fmt.Errorf("it holds the %s %s, and that name is needed for access to its OperatorCondition", kind.Kind, object.GetName())
	case kind.Group == rbacv1.GroupName:
		// Older versions of RBAC have the same fields, and OLM installs them as v1.
		object.SetAPIVersion(rbacv1.SchemeGroupVersion.String())
		placeSubjects(object, o.csv.Namespace)
	case kind.Kind == "ServiceAccount" && object.GetName() == defaultAccount:
		return nil // Kubernetes makes it, and it is not the operator's to take away
	case kind.Kind == "Service" && slices.ContainsFunc(Servers(o.csv), func(s Server) bool { return s.Service == object.GetName() }):
		return nil // the workload has its own of that name
	case HasContent(object):
		noteContent(object, shipped)
	}
	o.add(object)
	return nil
}

// isStraySample reports whether a kind is the operator's own, and has the name of one that a bundle may hold.
// Bundle generators and OLM go by that name alone, so a sample of an operator's own "Role" or "Secret" gets into its
// bundle. It was never meant to be created.
func (o *output) isStraySample(kind schema.GroupKind) bool {
	isOwned := slices.ContainsFunc(o.csv.Spec.CustomResourceDefinitions.Owned, func(crd v1alpha1.CRDDescription) bool {
		return crd.Kind == kind.Kind && schema.ParseGroupResource(crd.Name).Group == kind.Group
	})
	for allowed := range extraKinds {
		if isOwned && allowed.Kind == kind.Kind {
			return true
		}
	}
	return false
}

// authored returns a copy of a manifest without what is the cluster's to decide.
// Bundles are often exported from a cluster, with its UIDs, versions and status.
func authored(shipped *unstructured.Unstructured) *unstructured.Unstructured {
	object := shipped.DeepCopy()
	delete(object.Object, "status")
	delete(object.Object, "metadata")
	object.SetName(shipped.GetName())
	labels := shipped.GetLabels()
	maps.DeleteFunc(labels, func(key, _ string) bool { return strings.HasPrefix(key, v1alpha1.GroupName+"/") })
	object.SetLabels(labels)
	object.SetAnnotations(shipped.GetAnnotations())
	return object
}

// placeSubjects puts the service accounts that a binding names without a namespace in the operator's.
func placeSubjects(binding *unstructured.Unstructured, namespace string) {
	subjects, _ := binding.Object["subjects"].([]any)
	for _, subject := range subjects {
		fields, _ := subject.(map[string]any)
		if given, _ := fields["namespace"].(string); given == "" && fields["kind"] == rbacv1.ServiceAccountKind {
			fields["namespace"] = namespace
		}
	}
}

// lastOfEach leaves one of the objects that a bundle holds twice: the last, which is the one that OLM ends up with.
func lastOfEach(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	var distinct []*unstructured.Unstructured
	places := map[[3]string]int{}
	for _, object := range objects {
		key := [3]string{object.GetKind(), object.GetNamespace(), object.GetName()}
		if at, seen := places[key]; seen {
			distinct[at] = object
			continue
		}
		places[key] = len(distinct)
		distinct = append(distinct, object)
	}
	return distinct
}

func (o *output) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: o.csv.Namespace}
}
