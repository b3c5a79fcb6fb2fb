package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/operator-framework/api/crds"
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/packageserver"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	fieldOwner = client.FieldOwner("operon")

	servedPollInterval = 10 * time.Millisecond
	servedTimeout      = time.Minute
)

var (
	catalogSourceKind = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.CatalogSourceKind)
	operatorGroupKind = operatorsv1.SchemeGroupVersion.WithKind(operatorsv1.OperatorGroupKind)

	// servedKinds are OLM's, by their plurals.
	servedKinds = map[string]schema.GroupVersionKind{
		"catalogsources":         catalogSourceKind,
		"operatorgroups":         operatorGroupKind,
		"operatorconditions":     olm.ConditionKind,
		"subscriptions":          v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.SubscriptionKind),
		"installplans":           v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.InstallPlanKind),
		"clusterserviceversions": v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind),
		"operators":              operatorsv1.SchemeGroupVersion.WithKind("Operator"),
		"olmconfigs":             cluster.ConfigKind,
	}
)

// prepare makes those of OLM's CRDs that are missing. A manager needs that much even to stand by, and may write no more.
func prepare(ctx context.Context, c client.Client) error {
	var kinds errgroup.Group
	for plural, kind := range servedKinds {
		kinds.Go(func() error {
			err := c.Get(ctx, client.ObjectKey{Name: plural + "." + v1alpha1.GroupName}, cluster.Metadata(cluster.CRDKind))
			if apierrors.IsNotFound(err) {
				err = ensureCRD(ctx, c, plural)
			}
			if err != nil {
				return err
			}
			return awaitServed(ctx, c, plural, kind)
		})
	}
	return kinds.Wait()
}

// setUp makes OLM's CRDs and the stock objects. It writes nothing that is right already.
func setUp(ctx context.Context, c client.Client, folders []string) error {
	var kinds errgroup.Group
	for plural, kind := range servedKinds {
		kinds.Go(func() error { return serveKind(ctx, c, plural, kind) })
	}
	for _, name := range []string{olm.Namespace, olm.OperatorsNamespace} {
		kinds.Go(func() error { return ensureNamespace(ctx, c, name) })
	}
	kinds.Go(func() error { return ensureRole(ctx, c, packageserver.ViewRole()) })
	if err := kinds.Wait(); err != nil {
		return err
	}

	var stock errgroup.Group
	stock.Go(func() error { return ensureGroup(ctx, c, olm.OperatorsNamespace, olm.GlobalGroup) })
	stock.Go(func() error { return ensureGroup(ctx, c, olm.Namespace, olm.NamespaceGroup, olm.Namespace) })
	stock.Go(func() error { return ensureSource(ctx, c, olm.BuiltinCatalog, olm.BuiltinSource) })
	stock.Go(func() error { return ensureConfig(ctx, c) })
	for _, folder := range folders {
		stock.Go(func() error { return ensureSource(ctx, c, sourceName(folder), folder) })
	}
	return stock.Wait()
}

func serveKind(ctx context.Context, c client.Client, plural string, kind schema.GroupVersionKind) error {
	// The API server writes to a new CRD too.
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return ensureCRD(ctx, c, plural) }); err != nil {
		return err
	}
	return awaitServed(ctx, c, plural, kind)
}

func awaitServed(ctx context.Context, c client.Client, plural string, kind schema.GroupVersionKind) error {
	err := wait.PollUntilContextTimeout(ctx, servedPollInterval, servedTimeout, true, func(context.Context) (bool, error) {
		_, err := c.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		if meta.IsNoMatchError(err) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("wait for the API server to serve %s: %w", plural, err)
	}
	return nil
}

func ensureCRD(ctx context.Context, c client.Client, plural string) error {
	text, err := crds.Asset(v1alpha1.GroupName + "_" + plural + ".yaml")
	if err != nil {
		return err
	}
	// The hash spares a restart the parsing of a megabyte of YAML.
	hash := olm.Hash(string(text))
	live := cluster.Metadata(cluster.CRDKind)
	err = c.Get(ctx, client.ObjectKey{Name: plural + "." + v1alpha1.GroupName}, live)
	if client.IgnoreNotFound(err) != nil || live.Annotations[olm.AppliedAnnotation] == hash {
		return err
	}
	crd := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(text, crd); err != nil {
		return fmt.Errorf("read the CRD of %s: %w", plural, err)
	}
	crd.SetAnnotations(labels.Merge(crd.GetAnnotations(), labels.Set{olm.AppliedAnnotation: hash}))
	if live.UID != "" {
		crd.SetResourceVersion(live.ResourceVersion)
		return c.Update(ctx, crd)
	}
	return client.IgnoreAlreadyExists(c.Create(ctx, crd)) // another replica may be as far
}

func ensureNamespace(ctx context.Context, c client.Client, name string) error {
	if err := c.Get(ctx, client.ObjectKey{Name: name}, cluster.Metadata(cluster.NamespaceKind)); !apierrors.IsNotFound(err) {
		return err
	}
	return c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

// ensureRole leaves an administrator's edits alone until there is another version of the role to write.
func ensureRole(ctx context.Context, c client.Client, desired *rbacv1.ClusterRole) error {
	hash := olm.Hash(desired.String())
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: desired.Name}}
	if _, err := controllerutil.CreateOrUpdate(ctx, c, role, func() error {
		if role.Annotations[olm.AppliedAnnotation] != hash {
			role.Labels, role.Rules = labels.Merge(role.Labels, desired.Labels), desired.Rules
			metav1.SetMetaDataAnnotation(&role.ObjectMeta, olm.AppliedAnnotation, hash)
		}
		return nil
	}); err != nil {
		return fmt.Errorf("write ClusterRole %s: %w", role.Name, err)
	}
	return nil
}

// ensureGroup makes a stock OperatorGroup, unless the namespace has one already: a second would stop its operators.
func ensureGroup(ctx context.Context, c client.Client, namespace, name string, targets ...any) error {
	if groups, err := cluster.ListMetadata(ctx, c, operatorGroupKind, client.InNamespace(namespace)); err != nil || len(groups) > 0 {
		return err
	}
	spec := map[string]any{}
	if len(targets) > 0 {
		spec["targetNamespaces"] = targets
	}
	return apply(ctx, c, operatorGroupKind, map[string]any{"namespace": namespace, "name": name}, spec)
}

// ensureConfig makes the OLMConfig that scripts expect to patch. Only its annotations are read.
func ensureConfig(ctx context.Context, c client.Client) error {
	if err := c.Get(ctx, client.ObjectKey{Name: olm.ClusterConfig}, cluster.Metadata(cluster.ConfigKind)); !apierrors.IsNotFound(err) {
		return err
	}
	return apply(ctx, c, cluster.ConfigKind, map[string]any{"name": olm.ClusterConfig}, map[string]any{})
}

func ensureSource(ctx context.Context, c client.Client, name, location string) error {
	live := cluster.Metadata(catalogSourceKind)
	err := c.Get(ctx, client.ObjectKey{Namespace: olm.Namespace, Name: name}, live)
	if client.IgnoreNotFound(err) != nil || live.Annotations[olm.SourceAnnotation] == location {
		return err
	}
	return apply(ctx, c, catalogSourceKind,
		map[string]any{"namespace": olm.Namespace, "name": name, "annotations": map[string]any{olm.SourceAnnotation: location}},
		map[string]any{"sourceType": string(v1alpha1.SourceTypeGrpc), "displayName": name})
}

// apply uses server-side apply, since the API server holds up a create for two seconds while its CRD is new.
func apply(ctx context.Context, c client.Client, kind schema.GroupVersionKind, metadata, spec map[string]any) error {
	object := &unstructured.Unstructured{Object: map[string]any{"metadata": metadata, "spec": spec}}
	object.SetGroupVersionKind(kind)
	err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), fieldOwner, client.ForceOwnership)
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil // failing here would stop the very controllers that finish the deletion; the next start makes both anew
	} else if err != nil {
		return fmt.Errorf("write %s: %w", cluster.Describe(object), err)
	}
	return nil
}
