package recorder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/operon-dev/operon/internal/timeline/notice"
)

// optOutLabel, with the value "false" on a CustomResourceDefinition, keeps its kind off the timeline.
const optOutLabel = "operon.dev/timeline"

// builtIn are the kinds of Kubernetes that are followed in full, by group and version.
var builtIn = map[schema.GroupVersion][]string{
	{Version: "v1"}:                             {"nodes", "pods", "configmaps", "services", "persistentvolumeclaims"},
	{Group: "apps", Version: "v1"}:              {"deployments", "statefulsets", "daemonsets", "replicasets"},
	{Group: "batch", Version: "v1"}:             {"jobs", "cronjobs"},
	{Group: "autoscaling", Version: "v2"}:       {"horizontalpodautoscalers"},
	{Group: "policy", Version: "v1"}:            {"poddisruptionbudgets"},
	{Group: "networking.k8s.io", Version: "v1"}: {"ingresses", "networkpolicies"},
}

// selectors leave out what Kubernetes puts in every namespace.
var selectors = map[string]string{"configmaps": "metadata.name!=kube-root-ca.crt"}

var definitions = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// feeds are all of a recorder's.
type feeds struct {
	core     *typedcorev1.CoreV1Client
	dynamic  dynamic.Interface
	metadata metadata.Interface
	log      logr.Logger
	reports  chan<- report
	// positions are the stored ones that no feed has taken yet.
	positions map[string]string
	running   sync.WaitGroup
	// custom has the feed of each definition, by its name, which is also that of its resource.
	custom map[string]customFeed
}

type customFeed struct {
	version string
	stop    func()
}

func newFeeds(config *rest.Config, log logr.Logger, positions map[string]string, reports chan<- report) (*feeds, error) {
	config = rest.CopyConfig(config)
	config.UserAgent, config.QPS, config.WarningHandlerWithContext = "operon-timeline", -1, rest.NoWarnings{}
	all := &feeds{log: log, reports: reports, positions: positions, custom: map[string]customFeed{}}
	var faults [3]error
	all.core, faults[0] = typedcorev1.NewForConfig(config)
	all.dynamic, faults[1] = dynamic.NewForConfig(config)
	all.metadata, faults[2] = metadata.NewForConfig(config)
	return all, errors.Join(faults[:]...)
}

func (all *feeds) send(ctx context.Context, next report) {
	if ctx.Err() != nil {
		return // nothing may follow a report that was not sent, or the position would pass it
	}
	select {
	case all.reports <- next:
	case <-ctx.Done():
	}
}

// A client is a typed, a dynamic or a metadata one, whose lists are of type L.
type client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func sourceOf[L runtime.Object](c client[L], fields string) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = fields
			return c.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fields
			return c.Watch(ctx, options)
		},
	}
}

// start returns a function that stops the feed and waits for that.
func (all *feeds) start(ctx context.Context, f *feed) (stop func()) {
	f.send, f.log, f.position = all.send, all.log, all.positions[f.resource]
	delete(all.positions, f.resource)
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	all.running.Go(func() {
		defer close(ended)
		f.run(ctx)
	})
	return func() { cancel(); <-ended }
}

func (all *feeds) feedOf(resource schema.GroupVersionResource) *feed {
	name := resource.GroupResource().String()
	return &feed{resource: name, source: sourceOf(all.dynamic.Resource(resource), selectors[name]), see: func(object runtime.Object) notice.Sight {
		return notice.See(resource.GroupResource(), object.(*unstructured.Unstructured))
	}}
}

// run returns once ctx has ended and every feed has stopped.
func (all *feeds) run(ctx context.Context) {
	defer all.running.Wait()
	all.start(ctx, &feed{resource: "events", source: sourceOf(all.core.Events(""), ""), see: func(event runtime.Object) notice.Sight {
		return notice.SeeEvent(event.(*corev1.Event))
	}})
	// Of Secrets only the metadata is asked for.
	all.start(ctx, &feed{resource: "secrets", source: sourceOf(all.metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")), ""), see: func(secret runtime.Object) notice.Sight {
		return notice.SeeSecret(secret.(metav1.Object))
	}})
	for version, resources := range builtIn {
		for _, resource := range resources {
			all.start(ctx, all.feedOf(version.WithResource(resource)))
		}
	}
	all.followDefinitions(ctx)
}

// followDefinitions keeps a feed for each custom kind, until ctx ends.
func (all *feeds) followDefinitions(ctx context.Context) {
	changed := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](retryTime, time.Minute))
	context.AfterFunc(ctx, changed.ShutDown)
	for resource := range all.positions {
		changed.Add(resource) // it may have been deleted meanwhile
	}
	note := func(definition any) {
		name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(definition) // it has metadata
		changed.Add(name)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		Logger: &all.log, ListerWatcher: sourceOf(all.metadata.Resource(definitions), ""), ObjectType: &metav1.PartialObjectMetadata{},
		Transform: func(object any) (any, error) {
			definition := object.(*metav1.PartialObjectMetadata)
			definition.Annotations, definition.ManagedFields = nil, nil // an annotation may repeat the whole schema
			return definition, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: note, DeleteFunc: note, UpdateFunc: func(old, fresh any) {
			if was, now := old.(metav1.Object), fresh.(metav1.Object); was.GetUID() != now.GetUID() || was.GetGeneration() != now.GetGeneration() ||
				was.GetLabels()[optOutLabel] != now.GetLabels()[optOutLabel] {
				note(fresh)
			}
		}},
	})
	all.running.Go(func() { informer.RunWithContext(logr.NewContext(ctx, all.log)) })
	for {
		name, ended := changed.Get()
		if ended || ctx.Err() != nil {
			return
		}
		if err := all.follow(ctx, name); err != nil && ctx.Err() == nil {
			all.log.Info("Cannot read a definition for the timeline, and will try again", "name", name, "cause", err.Error())
			changed.AddRateLimited(name)
		} else {
			changed.Forget(name)
		}
		changed.Done(name)
	}
}

// follow starts, replaces or stops the feed of one definition.
func (all *feeds) follow(ctx context.Context, name string) error {
	version, exists, err := all.versionOf(ctx, name)
	current, running := all.custom[name]
	if err != nil || running && current.version == version {
		return err
	}
	if running {
		current.stop()
		delete(all.custom, name)
	}
	if version == "" {
		delete(all.positions, name)
		all.send(ctx, report{resource: name, at: time.Now(), present: sets.New[string](), dropped: exists})
		return nil
	}
	f := all.feedOf(schema.ParseGroupResource(name).WithVersion(version))
	f.custom = true
	all.custom[name] = customFeed{version, all.start(ctx, f)}
	return nil
}

// versionOf returns the version in which to follow a custom kind, or none. The stored one needs no conversion webhook.
func (all *feeds) versionOf(ctx context.Context, name string) (version string, exists bool, err error) {
	text, err := all.core.RESTClient().Get().AbsPath("/apis", definitions.Group, definitions.Version, definitions.Resource, name).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return "", false, nil
	} else if err != nil {
		return "", false, err
	}
	// The schemas, which are most of it, are left undecoded.
	var definition struct {
		Metadata struct{ Labels map[string]string }
		Spec     struct {
			Versions []struct {
				Name            string
				Served, Storage bool
			}
		}
	}
	if err := json.Unmarshal(text, &definition); err != nil {
		return "", true, fmt.Errorf("decode it: %w", err)
	}
	for _, v := range definition.Spec.Versions {
		if v.Served && (v.Storage || version == "") && definition.Metadata.Labels[optOutLabel] != "false" {
			version = v.Name
		}
	}
	return version, true, nil
}
