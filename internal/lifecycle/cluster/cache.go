package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/explore/rig"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// The kinds of which the cache holds metadata alone.
var (
	ConfigKind         = operatorsv1.SchemeGroupVersion.WithKind("OLMConfig")
	ConfigMapKind      = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	CRDKind            = apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")
	NamespaceKind      = corev1.SchemeGroupVersion.WithKind("Namespace")
	SecretKind         = corev1.SchemeGroupVersion.WithKind("Secret")
	ServiceAccountKind = corev1.SchemeGroupVersion.WithKind("ServiceAccount")
)

// cachedKinds lists all that the manager caches. Reading anything else from the cache is an error.
func cachedKinds() map[client.Object]cache.ByObject {
	all := cache.ByObject{}
	ours := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{olm.ManagedLabel: "true"})}
	return map[client.Object]cache.ByObject{
		&v1alpha1.CatalogSource{}:         {Transform: decode[v1alpha1.CatalogSource]},
		&v1alpha1.ClusterServiceVersion{}: {Transform: decode[v1alpha1.ClusterServiceVersion]},
		&v1alpha1.Subscription{}:          all,
		&v1alpha1.InstallPlan{}:           all,
		&operatorsv1.OperatorGroup{}:      all,
		&operatorsv1.Operator{}:           all,
		Metadata(olm.ConditionKind):       all,
		Metadata(ConfigKind):              all,
		Metadata(CRDKind):                 all,
		Metadata(NamespaceKind):           {Transform: slimNamespace},

		Metadata(ConfigMapKind): ours,

		Metadata(SecretKind):                          ours,
		Metadata(ServiceAccountKind):                  ours,
		&corev1.Service{}:                             ours,
		&appsv1.Deployment{}:                          ours,
		&rbacv1.Role{}:                                ours,
		&rbacv1.RoleBinding{}:                         ours,
		&rbacv1.ClusterRole{}:                         ours,
		&rbacv1.ClusterRoleBinding{}:                  ours,
		&admissionv1.MutatingWebhookConfiguration{}:   ours,
		&admissionv1.ValidatingWebhookConfiguration{}: ours,
		&apiregistrationv1.APIService{}:               ours,
	}
}

// NewManager returns a manager with no controllers yet, and the cluster as seen through it.
// OLM's kinds must be served already.
func NewManager(ctx context.Context, config *rest.Config, logger logr.Logger) (manager.Manager, *Cluster, error) {
	open, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:      olm.NewScheme(),
		Logger:      logger,
		BaseContext: func() context.Context { return context.WithoutCancel(ctx) },
		Metrics:     metricsserver.Options{BindAddress: "0"},
		Cache: cache.Options{
			ByObject:                    cachedKinds(),
			DefaultTransform:            slim,
			NewInformer:                 lenientInformers(open, rig.From(ctx).NewInformer),
			ReaderFailOnMissingInformer: true,
		},
	})
	if err != nil {
		return nil, nil, err
	}
	for object := range cachedKinds() {
		if _, err := mgr.GetCache().GetInformer(ctx, object); err != nil {
			return nil, nil, fmt.Errorf("watch %T: %w", object, err)
		}
	}
	discoverer, err := discovery.NewDiscoveryClientForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, nil, err
	}
	return mgr, &Cluster{
		Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Discovery: discoverer, NewInformer: rig.From(ctx).NewInformer,
		installs: keymutex.NewHashed(256), receipts: &release.Receipts{}, newClient: clientsOf(mgr),
	}, nil
}

// slim drops the metadata that is large and that no controller reads.
func slim(cached any) (any, error) {
	if object, is := cached.(metav1.Object); is {
		object.SetManagedFields(nil)
		annotations := object.GetAnnotations()
		if _, has := annotations[corev1.LastAppliedConfigAnnotation]; has {
			delete(annotations, corev1.LastAppliedConfigAnnotation)
			object.SetAnnotations(annotations)
		}
	}
	return cached, nil
}

// slimNamespace keeps only what says whether a namespace is a target, since a cluster may have thousands. It drops the
// label that repeats the name, which is most namespaces' only one: see [selectedTargets].
func slimNamespace(cached any) (any, error) {
	if namespace, is := cached.(*metav1.PartialObjectMetadata); is {
		kept := metav1.ObjectMeta{Name: namespace.Name, ResourceVersion: namespace.ResourceVersion, DeletionTimestamp: namespace.DeletionTimestamp}
		for key, value := range namespace.Labels {
			if key != corev1.LabelMetadataName {
				metav1.SetMetaDataLabel(&kept, key, value)
			}
		}
		return &metav1.PartialObjectMetadata{TypeMeta: namespace.TypeMeta, ObjectMeta: kept}, nil
	}
	return cached, nil
}

// lenientInformers watches two kinds undecoded, and leaves decoding to their transforms. Otherwise one object that
// does not fit its Go type, in any namespace, would keep the manager from seeing all the others.
func lenientInformers(open dynamic.Interface, newInformer rig.NewInformer) rig.NewInformer {
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	return func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		var kind, plural string
		switch example.(type) {
		case *v1alpha1.ClusterServiceVersion:
			kind, plural = v1alpha1.ClusterServiceVersionKind, "clusterserviceversions"
		case *v1alpha1.CatalogSource:
			kind, plural = v1alpha1.CatalogSourceKind, "catalogsources"
		default:
			return newInformer(source, example, resync, indexers)
		}
		resource := open.Resource(v1alpha1.SchemeGroupVersion.WithResource(plural))
		undecoded := &unstructured.Unstructured{}
		undecoded.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(kind))
		return newInformer(&toolscache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return resource.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return resource.Watch(ctx, options)
			},
		}, undecoded, resync, indexers)
	}
}

func decode[T any](cached any) (any, error) {
	object, undecoded := cached.(*unstructured.Unstructured)
	if !undecoded {
		return cached, nil
	}
	typed, err := olm.Decode[T](object)
	if err != nil {
		return nil, err
	}
	return slim(typed)
}

// EnqueueAll returns a handler that answers an event with the cached objects of a list's kind for which concerns is true.
func (c *Cluster) EnqueueAll(kind client.ObjectList, concerns func(changed, candidate client.Object) bool) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, changed client.Object) []reconcile.Request {
		var requests []reconcile.Request
		list, _ := kind.DeepCopyObject().(client.ObjectList)
		err := c.List(ctx, list, client.UnsafeDisableDeepCopy)
		if err == nil {
			err = meta.EachListItem(list, func(item runtime.Object) error {
				if candidate, is := item.(client.Object); is && concerns(changed, candidate) {
					requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(candidate)})
				}
				return nil
			})
		}
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot tell which objects an event concerns")
		}
		return requests
	})
}

// SameNamespace is for [Cluster.EnqueueAll].
func SameNamespace(changed, candidate client.Object) bool {
	return changed.GetNamespace() == candidate.GetNamespace()
}
