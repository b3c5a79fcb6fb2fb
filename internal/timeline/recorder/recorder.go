// Package recorder watches a cluster and writes its timeline.
//
// It holds no object in memory: what it last saw of each is in the store. An entry, the state that it leads to and the
// watch's position are one transaction, so a restart repeats nothing. When the store cannot keep up, the watches wait.
package recorder

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/timeline/notice"
	"github.com/operon-dev/operon/internal/timeline/store"
)

const (
	// batchSize is the most that one transaction takes, and batchTime how long a report waits for others to join it.
	batchSize = 500
	batchTime = 50 * time.Millisecond
	// heartbeat is how often an idle recorder notes that it runs. A gap after a crash may begin that much too early.
	heartbeat = 10 * time.Second
	// A recorder that has not run for longestPause was suspended, or its machine was.
	longestPause = 3 * heartbeat
	// catchUpTime is how long after a gap a change is taken to have happened in it, if it says so.
	catchUpTime = time.Minute
	retryTime   = time.Second
)

// A report is what a feed passes on. It has one of sight, present and missed, or just a position.
type report struct {
	resource string
	// position is where to watch on from, once this is stored.
	position string
	at       time.Time

	uid   string
	sight *notice.Sight
	gone  bool
	// present has the UIDs of all the resource's objects. With dropped, the resource is no longer followed, and
	// the others may still exist.
	present sets.Set[string]
	dropped bool
	// missed is the start of a gap that ends now.
	missed time.Time
}

// A Recorder writes to one store.
type Recorder struct {
	store   *store.Store
	log     logr.Logger
	reports chan report
	trouble atomic.Pointer[string]

	clock notice.Clock
	// watched is the last time that is accounted for, and gapEnded the end of the latest gap.
	watched, gapEnded time.Time
}

// New returns a recorder that has yet to run.
func New(s *store.Store, log logr.Logger) *Recorder {
	return &Recorder{store: s, log: log, reports: make(chan report, 2*batchSize)}
}

// Trouble says what keeps the recorder from its work, or is empty. It names nothing that is not everybody's to know.
func (r *Recorder) Trouble() string {
	if trouble := r.trouble.Load(); trouble != nil {
		return *trouble
	}
	return ""
}

// Run records the cluster of a config until ctx ends, or the store turns out to be damaged.
func (r *Recorder) Run(ctx context.Context, config *rest.Config) error {
	history, err := r.store.History(ctx)
	if err != nil {
		return err
	}
	positions, err := r.store.Positions(ctx)
	if err != nil {
		return err
	}
	r.clock.Began, r.watched = history.Made, history.Watched
	if len(positions) > 0 {
		if err := r.miss(ctx, time.Now(), "the recorder was not running"); err != nil {
			return err
		}
	}
	feeds, err := newFeeds(config, r.log, positions, r.reports)
	if err != nil {
		return err
	}
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { feeds.run(ctx); return nil })
	parts.Go(func() error { return r.write(ctx) })
	return parts.Wait()
}

func (r *Recorder) write(ctx context.Context) error {
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		var batch []report
		select {
		case <-ctx.Done():
		case <-r.store.Damaged():
			return store.ErrDamaged
		case <-beat.C:
		case first := <-r.reports:
			batch = append(batch, first)
		}
		batch = r.fill(ctx, batch)
		// The monotonic clock stands still while a machine sleeps.
		if now := time.Now().Round(0); now.Sub(r.watched) > longestPause {
			if err := r.miss(ctx, now, "the recorder was suspended"); err != nil {
				return err
			}
		}
		if err := r.persist(ctx, func(tx *store.Tx) { r.record(tx, batch) }); err != nil {
			return err
		} else if ctx.Err() != nil && len(batch) < batchSize {
			return nil
		}
	}
}

// fill adds the reports that come in a moment or, at a stop, those that are waiting.
func (r *Recorder) fill(ctx context.Context, batch []report) []report {
	gathering, cancel := context.WithTimeout(ctx, batchTime)
	defer cancel()
	for len(batch) < batchSize && (gathering.Err() == nil || len(r.reports) > 0) {
		select {
		case next := <-r.reports:
			batch = append(batch, next)
		case <-gathering.Done():
		}
	}
	return batch
}

// miss stores the gap from the time that is accounted for.
func (r *Recorder) miss(ctx context.Context, until time.Time, why string) error {
	since := r.watched
	return r.persist(ctx, func(tx *store.Tx) { r.noteGap(tx, since, until, why) })
}

func (r *Recorder) noteGap(tx *store.Tx, since, until time.Time, why string) {
	if !since.Before(until) {
		return // the clock was set back
	}
	tx.Miss(since, until, why)
	if until.Sub(r.gapEnded) > catchUpTime || since.Before(r.clock.Missed) {
		r.clock.Missed = since
	}
	r.gapEnded = until
}

// persist makes a change, however often it must try, and then keeps the store within its limits.
// The time for which that fails is a gap.
func (r *Recorder) persist(ctx context.Context, change func(*store.Tx)) error {
	for failed := false; ; failed = true {
		now := time.Now().Round(0)
		err := r.store.Write(ctx, func(tx *store.Tx) error {
			if failed && now.Sub(r.watched) > 2*retryTime {
				r.noteGap(tx, r.watched, now, "the timeline could not be written")
			}
			change(tx)
			tx.Watch(now)
			return nil
		})
		cramped, pruneErr := r.store.Prune(ctx, now)
		r.tell(errors.Join(err, pruneErr), cramped)
		switch {
		case errors.Is(errors.Join(err, pruneErr), store.ErrDamaged):
			return errors.Join(err, pruneErr)
		case err == nil:
			r.watched = time.Now().Round(0)
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("write the timeline: %w", err)
		case <-time.After(retryTime):
		}
	}
}

// tell sets the trouble, and logs it when it is new.
func (r *Recorder) tell(err error, cramped bool) {
	var trouble string
	switch {
	case err != nil:
		trouble = "the timeline cannot be written, most likely because its disk is full; the recorder's log has the cause"
	case cramped:
		trouble = "the timeline has room for its newest entries only; give it a larger size, or its disk more room"
	}
	if trouble != r.Trouble() && trouble != "" {
		r.log.Error(err, "The timeline is in trouble", "trouble", trouble)
	}
	r.trouble.Store(&trouble)
}

func (r *Recorder) record(tx *store.Tx, batch []report) {
	positions := map[string]string{}
	for _, next := range batch {
		switch {
		case next.sight != nil:
			r.recordSight(tx, next)
		case next.present != nil:
			for _, uid := range tx.Kept(next.resource) {
				if !next.present.Has(uid) {
					end(tx, next, uid, decodeState(tx.State(next.resource, uid)))
				}
			}
		case !next.missed.IsZero():
			r.noteGap(tx, next.missed, next.at, "the recorder lost its watch of the API server")
		}
		if next.position != "" || next.present != nil {
			positions[next.resource] = next.position
		}
	}
	for resource, position := range positions {
		tx.Advance(resource, position)
	}
}

func (r *Recorder) recordSight(tx *store.Tx, seen report) {
	clock := r.clock
	if clock.Now = seen.at; seen.at.Sub(r.gapEnded) > catchUpTime {
		clock.Missed = time.Time{}
	}
	sight, kept := seen.sight, tx.State(seen.resource, seen.uid)
	before := decodeState(kept)
	if seen.gone {
		if kept != nil {
			end(tx, seen, seen.uid, &sight.State)
		}
		return
	}
	if listed := seen.position == ""; listed && before == nil && sight.Spec != nil && tx.Knows(sight.Object, sight.Guard.Born) {
		before = &sight.State // its kind was left out for a while
	}
	for _, entry := range sight.Since(before, clock) {
		tx.Append(entry, seen.at, sight.Guard)
	}
	if state, _ := json.Marshal(&sight.State); !bytes.Equal(state, kept) { // it has no type that can fail
		tx.Keep(seen.resource, seen.uid, sight.Object, state)
	}
	for _, owner := range sight.Owners {
		tx.Own(owner, sight.Object)
	}
}

// end records that an object is gone, as a report has shown, and forgets it.
func end(tx *store.Tx, shown report, uid string, last *notice.State) {
	if last != nil && !shown.dropped {
		for _, entry := range last.Gone(shown.at, !shown.gone) {
			tx.Append(entry, shown.at, last.Guard)
		}
	}
	tx.Forget(shown.resource, uid)
}

// decodeState returns nil for a state that is missing or cannot be read.
func decodeState(kept []byte) *notice.State {
	state := new(notice.State)
	if json.Unmarshal(kept, state) != nil {
		return nil
	}
	return state
}
