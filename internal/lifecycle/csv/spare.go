package csv

import (
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/migrate"
	"github.com/operon-dev/operon/internal/olm"
)

const sparePage = 500

var claimKind = corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim")

// spareData keeps the garbage collector from taking data with the ClusterServiceVersion or with what goes with that:
// claims, custom objects and, if another release carries on, Secrets and ConfigMaps that a bundle could not bring back.
func (p *pass) spareData(ctx context.Context, replaced bool) error {
	kinds, err := p.customKinds(ctx)
	if err != nil {
		return err
	}
	if kinds = append(kinds, claimKind); replaced {
		if err := p.spareContent(ctx); err != nil {
			return err
		}
		kinds = append(kinds, cluster.SecretKind, cluster.ConfigMapKind)
	}
	doomed := sets.New(p.csv.UID)
	for _, kind := range []schema.GroupVersionKind{
		appsv1.SchemeGroupVersion.WithKind("Deployment"), corev1.SchemeGroupVersion.WithKind("Service"), cluster.ServiceAccountKind, cluster.SecretKind, cluster.ConfigMapKind,
	} {
		owned, err := cluster.ListMetadata(ctx, p.cluster.Live, kind, client.InNamespace(p.csv.Namespace), client.MatchingLabels(olm.OwnerLabels(p.csv)))
		if err != nil {
			return err
		}
		for _, object := range owned {
			doomed.Insert(object.UID)
		}
	}
	for _, kind := range kinds {
		// What cannot be read for want of a webhook must not keep a failed release in place.
		if err := p.disown(ctx, kind, doomed); migrate.ConversionFailed(err) {
			log.FromContext(ctx).Info("Cannot tell whether objects would go with the operator", "kind", kind.Kind)
		} else if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// spareContent lets go of the bundle's own Secrets and ConfigMaps that have been changed.
// They stay the package's, so that a release which ships them again takes them back.
func (p *pass) spareContent(ctx context.Context) error {
	for _, kind := range []schema.GroupVersionKind{cluster.SecretKind, cluster.ConfigMapKind} {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := p.cluster.Live.List(ctx, &list, client.InNamespace(p.csv.Namespace), client.MatchingLabels(olm.OwnerLabels(p.csv))); err != nil {
			return fmt.Errorf("list %s objects: %w", kind.Kind, err)
		}
		for _, object := range list.Items {
			if !cluster.HoldsData(&object) {
				continue
			}
			err := p.cluster.EditMetadata(ctx, &object, func(m *metav1.ObjectMeta) {
				m.OwnerReferences = slices.DeleteFunc(m.OwnerReferences, isCSV)
				delete(m.Labels, olm.OwnerLabel)
				delete(m.Annotations, olm.AppliedAnnotation)
			})
			if client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// customKinds returns the namespaced kinds that the operator lists or may create, but for those that only describe it.
func (p *pass) customKinds(ctx context.Context) ([]schema.GroupVersionKind, error) {
	crds, err := cluster.ListMetadata(ctx, p.cluster, cluster.CRDKind, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, err
	}
	var rules []rbacv1.PolicyRule
	for _, grant := range render.Grants(p.csv, olm.Group{Namespace: p.csv.Namespace}) {
		rules = append(rules, grant.Rules...)
	}
	var kinds []schema.GroupVersionKind
	for i := range crds {
		resource := schema.ParseGroupResource(crds[i].Name)
		creates, _ := validation.Covers(rules, []rbacv1.PolicyRule{{Verbs: []string{"create"}, APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}}})
		if !usesCRD(&crds[i], p.csv) && (!creates || render.AddOnGroup(resource.Group) || resource.Group == v1alpha1.GroupName) {
			continue
		}
		definition, err := p.requirements.Definition(ctx, &crds[i])
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if kind, readable := definition.NamespacedKind(); readable {
			kinds = append(kinds, kind)
		}
	}
	return kinds, nil
}

// disown takes the references to doomed owners off the objects of a kind.
func (p *pass) disown(ctx context.Context, kind schema.GroupVersionKind, doomed sets.Set[types.UID]) error {
	for next := ""; ; {
		var page metav1.PartialObjectMetadataList
		page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := p.cluster.Live.List(ctx, &page, client.InNamespace(p.csv.Namespace), client.Limit(sparePage), client.Continue(next)); meta.IsNoMatchError(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("list %s objects: %w", kind.Kind, err)
		}
		for _, object := range page.Items {
			if object.SetGroupVersionKind(kind); doomed.Has(object.UID) {
				continue
			}
			err := p.cluster.EditMetadata(ctx, &object, func(m *metav1.ObjectMeta) {
				m.OwnerReferences = slices.DeleteFunc(m.OwnerReferences, func(owner metav1.OwnerReference) bool { return doomed.Has(owner.UID) })
			})
			if client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("keep its data from being deleted with it: %w", err)
			}
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}
