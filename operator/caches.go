package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/operon-dev/operon/internal/declared"
)

const (
	ownerIndex = "owner"

	// optionalPoll is how often discovery is asked about an optional kind. Watching CRDs would need a permission.
	optionalPoll = 3 * time.Second
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// prepareCache gives a kind its cache, and returns the source of the passes that its changes call for.
// Of an owned kind only this controller's children are cached, and of a watched kind only names and versions,
// so that memory does not grow with what others keep in the cluster.
func (c *controller) prepareCache(k *kind) (_ source.SyncingSource, err error) {
	options := cacheOptions(c.mgr)
	if k.Namespaced && !k.AnyNamespace {
		options.DefaultNamespaces = cacheNamespaces(c.namespaces)
	}
	if k.Role == declared.Owned {
		options.DefaultLabelSelector = c.childSelector()
	} else {
		options.DefaultTransform = keepIdentity
	}
	if k.cache, err = cache.New(c.mgr.GetConfig(), options); err != nil {
		return nil, err
	}
	if k.Role == declared.Watched {
		identity := &metav1.PartialObjectMetadata{}
		identity.SetGroupVersionKind(k.GroupVersionKind)
		return source.Kind[client.Object](k.cache, identity, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
			return c.subscriptions.readersOf(k.referenceOf(object))
		})), nil
	}
	changes, err := c.followChildren(k, k.cache)
	return source.Kind(k.cache, k.newObject(), changes), err
}

func (c *controller) childSelector() labels.Selector {
	return labels.SelectorFromSet(labels.Set{kindLabel: c.name})
}

// followChildren indexes a cache by parent, and returns the handler that starts the passes which its changes call for.
func (c *controller) followChildren(k *kind, children cache.Cache) (handler.EventHandler, error) {
	err := children.IndexField(context.Background(), k.newObject(), ownerIndex, func(child client.Object) []string {
		if parent, has := c.parentOf(child); has {
			return []string{parent.String()}
		}
		return nil
	})
	toParent := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, child client.Object) []reconcile.Request {
		if parent, has := c.parentOf(child); has && c.serves(parent.Namespace) {
			return []reconcile.Request{{NamespacedName: parent}}
		}
		return c.subscriptions.readersOf(k.referenceOf(child)) // It may be shared.
	})
	return withoutEchoes{toParent, c, k}, err
}

// keepIdentity drops the rest of an object's metadata, where an annotation may repeat its whole content.
func keepIdentity(cached any) (any, error) {
	if object, isMetadata := cached.(*metav1.PartialObjectMetadata); isMetadata {
		object.ObjectMeta = metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name, ResourceVersion: object.ResourceVersion}
	}
	return cached, nil
}

// optionalSource follows an optional kind as it comes and goes, and starts passes of the objects that asked about it.
// It takes its first look before any pass runs, so that a kind which is there is never taken for absent.
func (c *controller) optionalSource(k *kind) source.Source {
	return source.Func(func(ctx context.Context, passes queue) error {
		served, err := discovery.NewDiscoveryClientForConfigAndClient(c.mgr.GetConfig(), c.mgr.GetHTTPClient())
		if err != nil {
			return err
		}
		look := func() error {
			err := checkServed(served, k)
			if err == nil && k.cache == nil {
				err = c.startOptional(ctx, k, passes)
			}
			if err != nil && !errors.Is(err, errNotServed) {
				return fmt.Errorf("use the optional kind %s: %w", k.name(), err)
			}
			var cause *error
			if err != nil {
				cause = &err
			}
			if was := k.unusable.Swap(cause); (was == nil) != (cause == nil) {
				for _, request := range c.subscriptions.readersOf(reference{kind: k}) {
					passes.Add(request)
				}
			}
			return nil
		}
		if err := look(); err != nil {
			return err
		}
		go func() {
			for ticks := time.Tick(optionalPoll); ; {
				select {
				case <-ctx.Done():
					return
				case <-ticks:
					if err := look(); err != nil {
						log.FromContext(ctx).Error(err, "Will try again")
					}
				}
			}
		}()
		return nil
	})
}

func checkServed(served discovery.ServerResourcesInterface, k *kind) error {
	resources, err := served.ServerResourcesForGroupVersion(k.GroupVersion().String())
	if apierrors.IsNotFound(err) || err == nil && !slices.ContainsFunc(resources.APIResources, func(r metav1.APIResource) bool { return r.Kind == k.name() }) {
		return k.notServed()
	}
	return err
}

func (c *controller) startOptional(ctx context.Context, k *kind, passes queue) error {
	if err := k.locate(c.mgr.GetRESTMapper()); err != nil {
		return err
	}
	if err := checkRules(ctx, c.client, []declared.Rule{c.summary().RuleFor(k.Use)}, c.namespaces); err != nil {
		return err
	}
	changes, err := c.prepareCache(k)
	if err != nil {
		k.cache = nil
		return err
	}
	go func() { _ = k.cache.Start(ctx) }() // It fails only if it is started twice.
	if err := changes.Start(ctx, passes); err != nil {
		return err
	}
	return changes.WaitForSync(ctx)
}
