package takeover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

const (
	csvKind  = v1alpha1.ClusterServiceVersionKind
	pageSize = 200
)

var (
	csvCRD = key{bundle.CRDKind, "", "clusterserviceversions." + v1alpha1.GroupName}
	// editRole lets whoever has edit or admin in a namespace subscribe there, and so install anything with any rights.
	editRole  = key{"ClusterRole", "", "aggregate-olm-edit"}
	recordKey = key{"ConfigMap", olm.Namespace, olm.TakeoverRecord}
)

// A key names an object. No two of the kinds that are observed have the same name.
type key struct{ kind, namespace, name string }

func keyOf(object *unstructured.Unstructured) key {
	return key{object.GetKind(), object.GetNamespace(), object.GetName()}
}

// as gives its Go type to an object that the API server has decoded into the same.
func as[T any](object *unstructured.Unstructured) *T {
	typed := new(T)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed) // what does not fit stays empty, and proves nothing
	return typed
}

// An observation is all that a plan is decided from.
type observation struct {
	now         time.Time
	controllers Controllers
	// objects has only the metadata of copied ClusterServiceVersions, and of Secrets and ConfigMaps that came with no bundle.
	objects  map[key]*unstructured.Unstructured
	releases []release.Entry
	// groups has the OperatorGroup of each namespace with an operator, and groupFaults says why one has none.
	groups      map[string]olm.Group
	groupFaults map[string]string
}

// due reports whether OLM has run since the last takeover. It goes by what only an administrator can write,
// so that nothing which a tenant writes under the manager is ever taken for OLM's.
func (o *observation) due() bool {
	crd := o.objects[csvCRD]
	if crd == nil {
		return false
	}
	var known []string
	if record := o.objects[recordKey]; record != nil {
		known = strings.Split(record.GetAnnotations()[controllersAnnotation], ",")
	}
	return crd.GetAnnotations()[olm.AppliedAnnotation] == "" || o.objects[editRole] != nil ||
		slices.ContainsFunc(o.controllers.revisions(), func(revision string) bool { return !slices.Contains(known, revision) })
}

// all returns the objects of some kinds, in order.
func (o *observation) all(kinds ...string) []*unstructured.Unstructured {
	var found []*unstructured.Unstructured
	for k, object := range o.objects {
		if slices.Contains(kinds, k.kind) {
			found = append(found, object)
		}
	}
	slices.SortFunc(found, func(a, b *unstructured.Unstructured) int {
		return strings.Compare(cluster.Describe(a), cluster.Describe(b))
	})
	return found
}

type observer struct {
	*observation
	client client.Client
}

func observe(ctx context.Context, c client.Client) (_ *observation, err error) {
	o := observer{client: c, observation: &observation{
		now: time.Now(), objects: map[key]*unstructured.Unstructured{}, groups: map[string]olm.Group{}, groupFaults: map[string]string{},
	}}
	if o.controllers, err = findControllers(ctx, c); err != nil {
		return nil, err
	}
	err = errors.Join(
		o.get(ctx, cluster.Metadata(cluster.CRDKind), csvCRD),
		o.get(ctx, cluster.Metadata(rbacv1.SchemeGroupVersion.WithKind(editRole.kind)), editRole),
		o.get(ctx, cluster.Metadata(cluster.ConfigMapKind), recordKey))
	if err != nil || !o.due() {
		return o.observation, err
	}
	for _, stage := range []func(context.Context) error{o.observeCluster, o.observeOperators, o.observeHomes} {
		if err := stage(ctx); err != nil {
			return nil, err
		}
	}
	o.releases, err = release.List(ctx, c, metav1.NamespaceAll)
	return o.observation, err
}

func (o observer) observeCluster(ctx context.Context) error {
	whole := append(render.ClusterKinds(),
		schema.GroupKind{Group: rbacv1.GroupName, Kind: "Role"}, schema.GroupKind{Group: rbacv1.GroupName, Kind: "RoleBinding"},
		schema.GroupKind{Group: admissionv1.GroupName, Kind: mutatingKind}, schema.GroupKind{Group: admissionv1.GroupName, Kind: validatingKind},
		schema.GroupKind{Group: apiregistrationv1.GroupName, Kind: "APIService"},
		schema.GroupKind{Group: v1alpha1.GroupName, Kind: v1alpha1.SubscriptionKind},
		schema.GroupKind{Group: v1alpha1.GroupName, Kind: v1alpha1.InstallPlanKind},
		schema.GroupKind{Group: v1alpha1.GroupName, Kind: v1alpha1.CatalogSourceKind})
	for _, kind := range whole {
		if err := o.list(ctx, kind, false, metav1.NamespaceAll); err != nil {
			return err
		}
	}
	for _, kind := range []schema.GroupKind{cluster.NamespaceKind.GroupKind(), {Group: v1alpha1.GroupName, Kind: csvKind}, {Group: operatorsv1.GroupVersion.Group, Kind: "Operator"}} {
		if err := o.list(ctx, kind, true, metav1.NamespaceAll); err != nil {
			return err
		}
	}
	for _, plural := range olmPlurals {
		if err := o.getWhole(ctx, cluster.CRDKind, key{bundle.CRDKind, "", plural + "." + v1alpha1.GroupName}); err != nil {
			return err
		}
	}
	return nil
}

// observeOperators reads each ClusterServiceVersion but the copies, which may be thousands, with its CRDs and its group.
func (o observer) observeOperators(ctx context.Context) error {
	for _, csv := range o.all(csvKind) {
		if v1alpha1.IsCopied(csv) {
			continue
		}
		if err := o.getWhole(ctx, csv.GroupVersionKind(), keyOf(csv)); err != nil {
			return err
		}
		for _, owned := range as[v1alpha1.ClusterServiceVersion](o.objects[keyOf(csv)]).Spec.CustomResourceDefinitions.Owned {
			if owned.Name == "" || strings.ContainsAny(owned.Name, "/%") || strings.HasPrefix(owned.Name, ".") {
				continue // the client would refuse to ask
			}
			if err := o.getWhole(ctx, cluster.CRDKind, key{bundle.CRDKind, "", owned.Name}); err != nil {
				return err
			}
		}
		group, err := cluster.GroupIn(ctx, o.client, csv.GetNamespace())
		if cluster.Refused(err) {
			o.groupFaults[csv.GetNamespace()] = err.Error()
		} else if err != nil {
			return err
		}
		o.groups[csv.GetNamespace()] = group.Group
	}
	return nil
}

// observeHomes reads the namespaces that have an operator or a catalog.
func (o observer) observeHomes(ctx context.Context) error {
	homes := slices.Collect(maps.Keys(o.groups))
	for _, source := range o.all(v1alpha1.CatalogSourceKind) {
		homes = append(homes, source.GetNamespace())
	}
	homes = slices.Compact(slices.Sorted(slices.Values(homes)))
	slim := []schema.GroupKind{{Kind: "Pod"}, {Kind: "Secret"}, {Kind: "ConfigMap"}, {Group: batchv1.GroupName, Kind: "Job"}, olm.ConditionKind.GroupKind()}
	for _, kind := range slim {
		if err := o.list(ctx, kind, true, homes...); err != nil {
			return err
		}
	}
	for _, kind := range append(render.NamespacedKinds(), schema.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}) {
		if kind.Group != rbacv1.GroupName && !slices.Contains(slim, kind) {
			if err := o.list(ctx, kind, false, homes...); err != nil {
				return err
			}
		}
	}
	for _, object := range o.all("Secret", "ConfigMap") {
		if olm.FromOLMPlan(object) && len(ownersOf(object, csvKind)) > 0 {
			if err := o.getWhole(ctx, object.GroupVersionKind(), keyOf(object)); err != nil {
				return err
			}
		}
	}
	return nil
}

// list takes in the objects of a kind, if the cluster serves it, or their metadata.
func (o observer) list(ctx context.Context, kind schema.GroupKind, metadataOnly bool, namespaces ...string) error {
	mapping, err := o.client.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("look up %s: %w", kind, err)
	}
	for _, namespace := range namespaces {
		var page client.ObjectList = &unstructured.UnstructuredList{}
		if metadataOnly {
			page = &metav1.PartialObjectMetadataList{}
		}
		objects, err := listInto(ctx, o.client, mapping.GroupVersionKind, page, client.InNamespace(namespace))
		if err != nil {
			return err
		}
		for _, object := range objects {
			o.objects[keyOf(object)] = object
		}
	}
	return nil
}

func list(ctx context.Context, reader client.Reader, kind schema.GroupVersionKind) ([]*unstructured.Unstructured, error) {
	return listInto(ctx, reader, kind, &unstructured.UnstructuredList{}, client.InNamespace(metav1.NamespaceAll))
}

func listInto(ctx context.Context, reader client.Reader, kind schema.GroupVersionKind, empty client.ObjectList, where client.ListOption) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for next := ""; ; {
		page, _ := empty.DeepCopyObject().(client.ObjectList)
		page.GetObjectKind().SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		err := reader.List(ctx, page, where, client.Limit(pageSize), client.Continue(next))
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error {
				object, err := opened(item, kind)
				objects = append(objects, object)
				return err
			})
		}
		if err != nil {
			return nil, fmt.Errorf("list %s objects: %w", kind.Kind, err)
		}
		if next = page.GetContinue(); next == "" {
			return objects, nil
		}
	}
}

func (o observer) getWhole(ctx context.Context, kind schema.GroupVersionKind, k key) error {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return o.get(ctx, object, k)
}

// get takes in an object, if it exists.
func (o observer) get(ctx context.Context, into client.Object, k key) (err error) {
	kind := into.GetObjectKind().GroupVersionKind()
	if err := o.client.Get(ctx, client.ObjectKey{Namespace: k.namespace, Name: k.name}, into); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read %s %s: %w", k.kind, k.name, err)
	}
	o.objects[k], err = opened(into, kind)
	return err
}

func opened(object runtime.Object, kind schema.GroupVersionKind) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	open := &unstructured.Unstructured{Object: fields}
	open.SetGroupVersionKind(kind)
	return open, err
}

// ownersOf returns an object's owner references of one kind. OLM writes some kinds in lower case.
func ownersOf(object metav1.Object, kind string) []metav1.OwnerReference {
	return slices.DeleteFunc(slices.Clone(object.GetOwnerReferences()), func(owner metav1.OwnerReference) bool { return !strings.EqualFold(owner.Kind, kind) })
}
