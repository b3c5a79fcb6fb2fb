// Package cluster is how the manager's controllers read and change the cluster: what is cached, how an object is
// written without taking it from its owner, and the few questions that several of them ask.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/explore/rig"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// RetryInterval is the longest that a controller waits after an error, and how often it looks again at
// an obstacle that it does not watch.
const RetryInterval = 10 * time.Second

const workers = 8

// PollInterval is how soon to look again at something unwatched that has been awaited since the given time.
// It starts short, since what is applied together with an object comes moments after it.
func PollInterval(since time.Time) time.Duration {
	return min(max(time.Second, time.Since(since)/4), RetryInterval)
}

// A Cluster is the API server with the manager's cache.
type Cluster struct {
	// Client reads the cache, which holds only what [NewManager] lists, and reads unstructured objects live.
	client.Client
	// Live reads the API server.
	Live      client.Reader
	Discovery discovery.DiscoveryInterfaceWithContext
	// NewInformer is for any further cache. It is nil but under the test of crashes.
	NewInformer rig.NewInformer

	installs  keymutex.KeyMutex
	receipts  *release.Receipts
	newClient clientMaker
	// unbound is set on what [Cluster.For] returns, and bound too if writes are made as a service account.
	unbound *Cluster
	bound   *olm.Group
}

// Lock keeps apart the installs and removals of the ClusterServiceVersions of one package in one namespace,
// so that no two plans write at once, and nothing is created for one after its clean-up has looked.
func (c *Cluster) Lock(csv client.Object) (unlock func()) {
	key := csv.GetNamespace() + "/" + cmp.Or(olm.PackageOf(csv), csv.GetName())
	c.installs.LockKey(key)
	return func() { _ = c.installs.UnlockKey(key) } // it has no way to fail
}

// WriteStatus replaces the status of an object, unless that has changed since it was read.
// It sends and decodes no spec, which may be large, or one that the Go type cannot hold.
func (c *Cluster) WriteStatus(ctx context.Context, object client.Object, status any) error {
	kind, err := c.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(status)
	if err != nil {
		return err
	}
	update := &unstructured.Unstructured{Object: map[string]any{"status": fields}}
	update.SetGroupVersionKind(kind)
	update.SetNamespace(object.GetNamespace())
	update.SetName(object.GetName())
	update.SetResourceVersion(object.GetResourceVersion())
	if err := c.Status().Update(ctx, update); err != nil {
		return client.IgnoreNotFound(fmt.Errorf("write status: %w", err))
	}
	object.SetResourceVersion(update.GetResourceVersion())
	return nil
}

// EditMetadata changes the metadata of an object, in the cluster and in memory, unless the object has changed since
// it was read. It writes nothing if edit changes nothing.
func (c *Cluster) EditMetadata(ctx context.Context, object client.Object, edit func(*metav1.ObjectMeta)) error {
	kind, err := c.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	before := Metadata(kind)
	before.ObjectMeta = metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), ResourceVersion: object.GetResourceVersion(),
		Labels: object.GetLabels(), Annotations: object.GetAnnotations(), Finalizers: object.GetFinalizers(),
		OwnerReferences: object.GetOwnerReferences(),
	}
	after := before.DeepCopy()
	edit(&after.ObjectMeta)
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	if err := c.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("update %s %s: %w", kind.Kind, object.GetName(), err)
	}
	object.SetLabels(after.Labels)
	object.SetAnnotations(after.Annotations)
	object.SetFinalizers(after.Finalizers)
	object.SetOwnerReferences(after.OwnerReferences)
	object.SetResourceVersion(after.ResourceVersion)
	return nil
}

// Metadata returns an empty object that stands for the metadata of a kind.
func Metadata(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	return object
}

// ListMetadata lists the metadata of a kind.
func ListMetadata(ctx context.Context, reader client.Reader, kind schema.GroupVersionKind, options ...client.ListOption) ([]metav1.PartialObjectMetadata, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := reader.List(ctx, &list, options...); err != nil {
		return nil, fmt.Errorf("list %s objects: %w", kind.Kind, err)
	}
	for i := range list.Items {
		list.Items[i].SetGroupVersionKind(kind)
	}
	return list.Items, nil
}

// A Refusal is an error that trying again does not cure: somebody must change something. Its message says what.
type Refusal struct {
	Reason  v1alpha1.ConditionReason
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a [Refusal].
func Refuse(reason v1alpha1.ConditionReason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Refused reports whether an error is a [Refusal].
func Refused(err error) bool {
	var refusal *Refusal
	return errors.As(err, &refusal)
}

// Clip bounds a message for a status: the API server's verdict on a large object can be as large.
func Clip(message string) string {
	const limit = 2000
	if len(message) <= limit {
		return message
	}
	return strings.ToValidUTF8(message[:limit], "") + "..."
}

// ControllerOptions returns the options of every controller.
func ControllerOptions() controller.Options {
	return controller.Options{
		SkipNameValidation:      new(true), // a manager starts its controllers again after it has stood down for OLM
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, RetryInterval),
	}
}

// Retry returns the result of a reconcile that ended with err, and otherwise wants to run again after the delay,
// if that is not zero. Losing a race with another writer is routine, and not logged as an error.
func Retry(after time.Duration, err error) (reconcile.Result, error) {
	switch {
	case apierrors.IsConflict(err):
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	case err != nil:
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: after}, nil
}
