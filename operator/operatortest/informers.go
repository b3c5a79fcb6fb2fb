package operatortest

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/operon-dev/operon/internal/explore/rig"
)

// syncPoll is how often controller-runtime asks whether an informer has synced, and then whether its handler has.
// The first answer is nearly always no, so that a controller would idle for two of these at each start.
const syncPoll = 100 * time.Millisecond

// A promptInformer takes its time over such a question, and answers the moment that the answer is yes.
type promptInformer struct {
	cache.SharedIndexInformer
	// reportsErrors is true of one whose maker hears of its errors, as the SDK does for a Dynamic field.
	reportsErrors *atomic.Bool
}

type promptRegistration struct {
	cache.ResourceEventHandlerRegistration
}

// informers makes those of one life of the operator. They tell it of a list or a watch that is forbidden, which
// controller-runtime would only log for the whole process, and try again for minutes.
//
// A read of the very latest state waits for the API server's cache, which asks etcd only ten times a second. A first life
// does without: its namespace began empty, so an older state is one that an informer started earlier would also show.
func (r *running) informers(firstLife bool) rig.NewInformer {
	return func(plain cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
		source := cache.ToListerWatcherWithContext(plain)
		var begun, reportsErrors atomic.Bool
		note := func(err error) error {
			if apierrors.IsForbidden(err) && !reportsErrors.Load() {
				r.forbidden.Store(&err)
			}
			return err
		}
		return promptInformer{cache.NewSharedIndexInformer(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				list, err := source.ListWithContext(ctx, options)
				return list, note(err)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				if !begun.Swap(true) && firstLife && options.ResourceVersion == "" {
					options.ResourceVersion = "0"
				}
				changes, err := source.WatchWithContext(ctx, options)
				return changes, note(err)
			},
		}, example, resync, indexers), &reportsErrors}
	}
}

func (i promptInformer) SetWatchErrorHandlerWithContext(handler cache.WatchErrorHandlerWithContext) error {
	i.reportsErrors.Store(true)
	return i.SharedIndexInformer.SetWatchErrorHandlerWithContext(handler)
}

func (i promptInformer) HasSynced() bool {
	return i.SharedIndexInformer.HasSynced() || doneSoon(i.HasSyncedChecker())
}

func (i promptInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	registration, err := i.SharedIndexInformer.AddEventHandlerWithOptions(handler, options)
	if err != nil {
		return nil, err
	}
	return promptRegistration{registration}, nil
}

func (i promptInformer) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	if prompt, ours := registration.(promptRegistration); ours {
		registration = prompt.ResourceEventHandlerRegistration
	}
	return i.SharedIndexInformer.RemoveEventHandler(registration)
}

func (r promptRegistration) HasSynced() bool {
	return r.ResourceEventHandlerRegistration.HasSynced() || doneSoon(r.HasSyncedChecker())
}

func doneSoon(checker cache.DoneChecker) bool {
	select {
	case <-checker.Done():
		return true
	case <-time.After(syncPoll):
		return false
	}
}
