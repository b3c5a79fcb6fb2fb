package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/pause"
)

// Each caller measures these on its own clock, so clocks need not agree on the time, only roughly on its pace.
const (
	// renewLeaseEvery is how often the holder shows that it is alive.
	renewLeaseEvery = 3 * time.Second
	// leaseUse is how long the holder may act, from the moment that it begins a save which succeeds.
	leaseUse = 10 * time.Second
	// leaseTerm is how long another caller must see the lease stand still before it takes over.
	// What it has over leaseUse is for a call that was on its way when the holder's time ran out.
	leaseTerm = 15 * time.Second
)

var errLeaseLapsed = errors.New("the lease on the cluster ran out during the pass")

// A lease says who acts. It holds no time.
type lease struct {
	Holder string `json:"holder,omitempty"`
	// Beat rises with each save by a holder.
	Beat uint64 `json:"beat"`
}

// A leaseWatch is a caller's memory of the lease, and of when it first saw it so.
type leaseWatch struct {
	lease lease
	since time.Time
}

// stopwatch is like now, but keeps the monotonic reading.
func (c *Cluster) stopwatch() time.Time {
	if c.clock != nil {
		return c.clock()
	}
	return time.Now()
}

// claim reports whether the caller may act, and if so names it in the record. That counts once the record is saved.
func (p *pass) claim() bool {
	held, now := &p.record.Custody.Lease, p.stopwatch()
	switch {
	case held.Holder == p.Holder:
		return true
	case held.Holder == "":
	case p.watched.lease != *held:
		p.watched = leaseWatch{*held, now}
		return false
	case now.Sub(p.watched.since) < leaseTerm:
		return false
	}
	held.Holder = p.Holder
	p.record.Custody.resetPermits()
	return true
}

// underLease is advance for a caller with a name. Each effect follows a save, which fails if another has taken over,
// and is cut off if the lease cannot be renewed while it lasts.
func (p *pass) underLease(ctx context.Context, store Store) (Status, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	t := &tenure{Store: store, caller: p.Cluster, given: p.revision, revision: p.revision, turn: make(chan struct{}, 1)}
	t.lapse = time.AfterFunc(leaseUse, func() { cancel(errLeaseLapsed) })
	var heartbeat sync.WaitGroup
	defer func() {
		t.lapse.Stop()
		cancel(nil)
		heartbeat.Wait()
	}()

	p.saveThrough(t)
	if p.record != nil {
		t.record = p.record.clone()
		if p.watched.lease != p.record.Custody.Lease || p.stopwatch().Sub(p.watched.since) >= renewLeaseEvery {
			if err := t.renew(ctx); err != nil {
				return Status{}, err
			}
		}
	}
	heartbeat.Go(func() {
		for pause.For(ctx, renewLeaseEvery) {
			// If it goes on failing, the lease lapses.
			_ = t.renew(ctx)
		}
	})
	status, err := p.advance(effect.WithInterceptor(ctx, t.fence(ctx)))
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errLeaseLapsed) {
		err = cause
	}
	if status.State != "" {
		status.Holder = p.Holder
	}
	return status, err
}

// A tenure is the Store as one pass of the holder sees it: each save renews the lease, and renewals in between
// do not outdate the revision that the pass has.
type tenure struct {
	Store
	caller *Cluster
	// lapse ends the pass.
	lapse *time.Timer

	// turn guards the rest. Waiting for a mutex would stop the clock of a test under testing/synctest.
	turn chan struct{}
	// record is the latest, at revision. It differs by its lease alone from the one that the pass knows as given.
	record          *record
	revision, given string
}

func (t *tenure) lock() (unlock func()) {
	t.turn <- struct{}{}
	return func() { <-t.turn }
}

func (t *tenure) Save(ctx context.Context, data []byte, revision string) (string, error) {
	r, err := decodeRecord(data)
	if err != nil {
		return "", err
	}
	defer t.lock()()
	if revision == t.given {
		revision = t.revision
	}
	if err := t.write(ctx, r, revision); err != nil {
		return "", err
	}
	t.given = t.revision
	return t.given, nil
}

func (t *tenure) write(ctx context.Context, r *record, revision string) error {
	held, me := &r.Custody.Lease, t.caller.Holder
	if held.Holder != me && held.Holder != "" {
		return fmt.Errorf("%s has taken over: %w", held.Holder, ErrConflict)
	}
	*held = lease{Holder: me, Beat: max(held.Beat, t.caller.watched.lease.Beat) + 1}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	began := t.caller.stopwatch()
	if revision, err = t.Store.Save(ctx, data, revision); err != nil {
		return err
	}
	t.record, t.revision, t.caller.watched = r, revision, leaseWatch{*held, began}
	t.lapse.Reset(t.left())
	return nil
}

// left is how much longer the holder may act. The wall clock counts too: the other stands still while a host sleeps.
func (t *tenure) left() time.Duration {
	now, since := t.caller.stopwatch(), t.caller.watched.since
	return leaseUse - max(now.Sub(since), now.Round(0).Sub(since.Round(0)))
}

func (t *tenure) renew(ctx context.Context) error {
	return effect.Do(ctx, effect.Effect{Verb: "save", Target: "the lease of " + t.caller.Holder}, func(ctx context.Context) error {
		defer t.lock()()
		if t.record == nil {
			return nil
		}
		if err := t.write(ctx, t.record.clone(), t.revision); err != nil {
			return fmt.Errorf("renew the lease on the cluster: %w", err)
		}
		return nil
	})
}

// fence returns the interceptor of a pass's effects. Its own saves are made under unfenced.
func (t *tenure) fence(unfenced context.Context) effect.Interceptor {
	return func(ctx context.Context, e effect.Effect, do func(context.Context) error) error {
		if e.Verb == "save" {
			return do(ctx)
		}
		if err := t.renew(unfenced); err != nil {
			return err
		}
		unlock := t.lock()
		left := t.left()
		unlock()
		if left <= 0 {
			return errLeaseLapsed
		}
		return do(ctx)
	}
}

// release gives up the lease, so that another caller need not wait for it to run out.
func (c *Cluster) release(ctx context.Context) error {
	return c.amend(ctx, func(p *pass) error {
		if p.record != nil && p.record.Custody.Lease.Holder == c.Holder {
			p.record.Custody.Lease.Holder = ""
		}
		return nil
	})
}
