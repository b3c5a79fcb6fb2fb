package recorder

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/operon-dev/operon/internal/timeline/notice"
)

const (
	listPage = 200
	// briefBreak is one after which the watch catches up soon enough for its times to hold.
	briefBreak = 10 * time.Second
)

// A feed follows one resource. Unlike an informer it can go on from a stored position, and it keeps no objects.
type feed struct {
	resource string
	source   cache.ListerWatcherWithContext
	see      func(runtime.Object) notice.Sight
	custom   bool
	send     func(context.Context, report)
	log      logr.Logger

	// position is empty while the resource has to be listed.
	position string
	// heard is when a watch last told anything, or zero. broke is when the last one ended, or the feed began.
	heard, broke time.Time
}

func (f *feed) run(ctx context.Context) {
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: 15 * time.Second}
	var logged string
	f.broke = time.Now()
	for pause := backoff; ctx.Err() == nil; {
		var err error
		if f.position == "" {
			err = f.list(ctx)
		}
		began := time.Now()
		if err == nil {
			err = f.watch(ctx)
		}
		if time.Since(began) > time.Second && f.heard.After(began) {
			pause, logged = backoff, ""
		}
		switch {
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			f.position = ""
		// A kind is not served for a moment after it is defined, and before that is undone.
		case err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && err.Error() != logged:
			logged = err.Error()
			f.log.Info("Cannot watch for the timeline, and will try again", "resource", f.resource, "cause", logged)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause.Step()):
		}
	}
}

func (f *feed) list(ctx context.Context) error {
	present := sets.New[string]()
	for options := (metav1.ListOptions{Limit: listPage}); ; {
		list, err := f.source.ListWithContext(ctx, options)
		if err != nil {
			return err
		}
		// The watch of a custom kind expires with each change of its definition. That of another has fallen behind.
		if options.Continue == "" {
			f.resume(ctx, !f.custom && !f.heard.IsZero())
		}
		if err := meta.EachListItem(list, func(object runtime.Object) error {
			seen := f.reportOf(object)
			present.Insert(seen.uid)
			f.send(ctx, seen)
			return ctx.Err()
		}); err != nil {
			return err
		}
		listed := list.(metav1.ListInterface)
		if options.Continue = listed.GetContinue(); options.Continue == "" {
			f.position, f.broke = listed.GetResourceVersion(), time.Now()
			f.send(ctx, report{resource: f.resource, position: f.position, at: time.Now(), present: present})
			return nil
		}
	}
}

// resume reports a gap if versions were lost, or the break was long.
func (f *feed) resume(ctx context.Context, lost bool) {
	if lost || time.Since(f.broke) > briefBreak {
		f.send(ctx, report{resource: f.resource, at: time.Now(), missed: cmp.Or(f.heard, f.broke)})
	}
}

func (f *feed) reportOf(object runtime.Object) report {
	return report{resource: f.resource, at: time.Now(), uid: string(object.(metav1.Object).GetUID()), sight: new(f.see(object))}
}

func (f *feed) watch(ctx context.Context) error {
	watcher, err := f.source.WatchWithContext(ctx, metav1.ListOptions{ResourceVersion: f.position, AllowWatchBookmarks: true})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	f.resume(ctx, false)
	began := time.Now()
	for event := range watcher.ResultChan() {
		object, isObject := event.Object.(metav1.Object)
		if event.Type == watch.Error || !isObject {
			return fmt.Errorf("the watch failed: %w", apierrors.FromObject(event.Object))
		}
		seen := report{resource: f.resource}
		if event.Type != watch.Bookmark {
			seen = f.reportOf(event.Object)
		}
		f.position = object.GetResourceVersion()
		seen.position, seen.gone = f.position, event.Type == watch.Deleted
		f.heard, f.broke = time.Now(), time.Now()
		f.send(ctx, seen)
	}
	// A watch that ends at once may never have reached the server: the client hides that.
	if time.Since(began) > time.Second {
		f.heard, f.broke = slices.MaxFunc([]time.Time{f.heard, began}, time.Time.Compare), time.Now()
	}
	return nil
}
