package takeover

import (
	"maps"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
)

// rebuild puts an operator's bundle together from the cluster. Its catalog may be gone, or have other contents by now,
// and a plan holds manifests only for some catalogs.
func (p *planner) rebuild(in *installed, pkg string) *bundle.Bundle {
	csv := &v1alpha1.ClusterServiceVersion{
		TypeMeta:   in.csv.TypeMeta,
		ObjectMeta: metav1.ObjectMeta{Name: in.csv.Name, Labels: unmarked(in.csv.Labels), Annotations: unmarked(in.csv.Annotations)},
		Spec:       in.csv.Spec,
	}
	b := &bundle.Bundle{Metadata: bundle.Metadata{Package: pkg, Properties: propertiesOf(in.csv)}, CSV: csv}
	var parts []*unstructured.Unstructured
	for _, owned := range csv.Spec.CustomResourceDefinitions.Owned {
		if crd := p.objects[key{bundle.CRDKind, "", owned.Name}]; crd != nil && !slices.Contains(parts, crd) {
			parts = append(parts, crd)
		}
	}
	for _, live := range append(parts, p.extrasOf(in)...) {
		b.Objects = append(b.Objects, manifestOf(live))
	}
	return b
}

// extrasOf returns the objects that came in an operator's bundle, besides its CRDs.
func (p *planner) extrasOf(in *installed) []*unstructured.Unstructured {
	var extras []*unstructured.Unstructured
	allowed := slices.Concat(render.NamespacedKinds(), render.ClusterKinds())
	for _, object := range p.held[in] {
		kind, namespace := object.GroupVersionKind().GroupKind(), object.GetNamespace()
		if slices.Contains(allowed, kind) && !isUnowned(object) && olm.FromOLMPlan(object) && (namespace == "" || namespace == in.csv.Namespace) {
			extras = append(extras, object)
		}
	}
	// OLM ties a bundle's own RBAC to nothing, so only a plan tells whose it is. What several operators have is none's.
	var shared []key
	for _, other := range p.installed {
		if !in.isKin(other) {
			shared = append(shared, p.plannedFor(other)...)
		}
	}
	for _, k := range p.plannedFor(in) {
		object := p.objects[k]
		if object == nil || !isUnowned(object) || !olm.FromOLMPlan(object) || slices.Contains(shared, k) || slices.Contains(extras, object) {
			continue
		}
		// OLM puts olm.owner alone on a bundle's role when it updates one, and all three labels on those that it makes up.
		generated := object.GetLabels()[olm.OwnerKindLabel] != "" && (olm.PackageOf(object) == "" || object.GetLabels()[olm.OwnerNamespaceLabel] != in.csv.Namespace)
		if !generated && (k.kind != rbacv1.ServiceAccountKind || !slices.Contains(append(render.Accounts(in.csv), "default"), k.name)) {
			extras = append(extras, object)
		}
	}
	slices.SortFunc(extras, func(a, b *unstructured.Unstructured) int { return keyOf(a).compare(keyOf(b)) })
	return extras
}

// isUnowned reports whether OLM gives no owner to an object of that kind which comes in a bundle.
func isUnowned(object *unstructured.Unstructured) bool {
	return object.GroupVersionKind().Group == rbacv1.GroupName || object.GetKind() == rbacv1.ServiceAccountKind
}

// plannedFor returns what OLM's plans say that they have written for an operator.
func (p *planner) plannedFor(in *installed) []key {
	var keys []key
	for _, plan := range p.plans {
		for _, s := range plan.Status.Plan {
			if plan.Namespace != in.csv.Namespace || s == nil || s.Resolving != in.csv.Name || s.Status != v1alpha1.StepStatusCreated && s.Status != v1alpha1.StepStatusPresent {
				continue
			}
			k := key{s.Resource.Kind, plan.Namespace, s.Resource.Name}
			if k.kind == "ClusterRole" || k.kind == "ClusterRoleBinding" {
				k.namespace = ""
			}
			keys = append(keys, k)
		}
	}
	return keys
}

// manifestOf returns an object without what the cluster, OLM and the takeover have added.
func manifestOf(live *unstructured.Unstructured) *unstructured.Unstructured {
	object := live.DeepCopy()
	delete(object.Object, "status")
	delete(object.Object, "metadata")
	object.SetName(live.GetName())
	object.SetLabels(unmarked(live.GetLabels()))
	object.SetAnnotations(unmarked(live.GetAnnotations()))
	switch spec, _ := object.Object["spec"].(map[string]any); object.GetKind() {
	case "Service":
		if spec["clusterIP"] != corev1.ClusterIPNone {
			delete(spec, "clusterIP")
		}
		delete(spec, "clusterIPs")
	case rbacv1.ServiceAccountKind:
		delete(object.Object, "secrets")
	case "Secret", "ConfigMap":
		object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{render.ShippedAnnotation: render.NothingShipped}))
	}
	return object
}

// unmarked returns labels or annotations without those that an install adds, or nil if no other is left.
func unmarked(entries map[string]string) map[string]string {
	entries = maps.Clone(entries)
	maps.DeleteFunc(entries, func(name, _ string) bool {
		isMarked := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		return slices.ContainsFunc([]string{"operon.dev/", v1alpha1.GroupName + "/", olm.InstalledAlongsidePrefix, olm.OwnerLabel, "olm.api."}, isMarked) ||
			slices.Contains([]string{
				olm.ManagedLabel, corev1.LastAppliedConfigAnnotation,
				operatorsv1.OperatorGroupAnnotationKey, operatorsv1.OperatorGroupNamespaceAnnotationKey, operatorsv1.OperatorGroupTargetsAnnotationKey,
			}, name)
	})
	if len(entries) == 0 {
		return nil
	}
	return entries
}
