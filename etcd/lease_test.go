package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/pause"
)

// A commons is what rivals share: a record, and one instance that ends as soon as it starts, so there is always work.
type commons struct {
	mutex     sync.Mutex
	record    []byte
	revision  int
	instances []instance.Instance
	// acts names the rival behind each change to the instance.
	acts []string
}

func (c *commons) actors() []string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Compact(slices.Clone(c.acts))
}

// A rival is one caller, with its own way to the commons. Like a call that is on its way, it heeds no context.
type rival struct {
	instance.Runtime
	*commons
	cluster *Cluster
	// beforeSave and duringStart may block or fail.
	beforeSave, duringStart func(context.Context) error
}

var rivalSpec = Spec{Name: "m", Size: 1, Server: Server{Command: []string{"etcd"}}}

// rivals returns two callers whose clocks are ten years apart.
func rivals(t *testing.T) (a, b *rival) {
	shared := &commons{}
	rivalOf := func(name string, skew time.Duration) *rival {
		proceed := func(context.Context) error { return nil }
		r := &rival{commons: shared, beforeSave: proceed, duringStart: proceed}
		r.cluster = &Cluster{
			Runtime: r, Store: r, Holder: name, clock: func() time.Time { return time.Now().Add(skew) },
			dial: func(string, *tls.Config) (connection, error) { return nil, errors.New("nobody listens") },
		}
		return r
	}
	a, b = rivalOf("a", 0), rivalOf("b", 10*year)
	if err := a.cluster.SetSpec(t.Context(), rivalSpec); err != nil {
		t.Fatal(err)
	}
	return a, b
}

func (r *rival) Load(context.Context) ([]byte, string, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.record == nil {
		return nil, "", nil
	}
	return r.record, strconv.Itoa(r.revision), nil
}

func (r *rival) Save(ctx context.Context, record []byte, revision string) (string, error) {
	if err := r.beforeSave(ctx); err != nil {
		return "", err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if given, _ := strconv.Atoi(revision); given != r.revision {
		return "", ErrConflict
	}
	r.record = record
	r.revision++
	return strconv.Itoa(r.revision), nil
}

func (r *rival) List(context.Context) ([]instance.Instance, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.Clone(r.instances), nil
}

func (r *rival) Create(ctx context.Context, name string, ports []instance.Port) (instance.Instance, error) {
	inst := instance.Instance{Name: name, State: instance.Stopped, Empty: true, Addresses: map[string]instance.Address{}}
	for _, port := range ports {
		address := fmt.Sprint("127.0.0.1:", port.Number)
		inst.Addresses[port.Name] = instance.Address{Listen: address, Advertise: address}
	}
	return inst, effect.Do(ctx, effect.Effect{Verb: "create", Target: name}, func(context.Context) error {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.instances, r.acts = []instance.Instance{inst}, append(r.acts, r.cluster.Holder)
		return nil
	})
}

func (r *rival) Start(ctx context.Context, name string, _ instance.Program) error {
	return effect.Do(ctx, effect.Effect{Verb: "start", Target: name}, func(ctx context.Context) error {
		err := r.duringStart(ctx)
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.acts = append(r.acts, r.cluster.Holder)
		return err
	})
}

// takeOver reconciles each second until the rival has acted or the time is up, and returns how long that took.
func (r *rival) takeOver(t *testing.T, limit time.Duration) (took time.Duration, ok bool) {
	for ; took <= limit; took += time.Second {
		status, err := r.cluster.Reconcile(t.Context(), rivalSpec)
		if err != nil {
			t.Errorf("%s: %v", r.cluster.Holder, err)
		}
		if len(status.Actions) > 0 {
			return took, true
		}
		time.Sleep(time.Second)
	}
	return took, false
}

func TestLeaseIsTimedByEachCallersOwnClock(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a, b := rivals(t)
		// The first to wait has a clock that is ahead, and the second one that is behind.
		for _, turn := range [][2]*rival{{a, b}, {b, a}} {
			holder, standby := turn[0], turn[1]
			for range 60 {
				for _, r := range turn {
					status, err := r.cluster.Reconcile(t.Context(), rivalSpec)
					if err != nil || status.Holder != holder.cluster.Holder {
						t.Fatalf("%s finds holder %q, want %s: %v", r.cluster.Holder, status.Holder, holder.cluster.Holder, err)
					}
				}
				time.Sleep(time.Second)
			}
			if took, ok := standby.takeOver(t, leaseTerm); !ok || took < leaseTerm-renewLeaseEvery {
				t.Fatalf("%s took over: %t, after %v", standby.cluster.Holder, ok, took)
			}
		}
		if got := a.actors(); !slices.Equal(got, []string{"a", "b", "a"}) {
			t.Errorf("the actors were %q", got)
		}
	})
}

func TestHolderPausedMidPassDoesNotActAgain(t *testing.T) {
	t.Parallel()
	// The two passes that create and start the instance have at least this many effects, each with a before and an after.
	const moments = 2 * 7
	for pauseAt := range moments {
		synctest.Test(t, func(t *testing.T) {
			a, b := rivals(t)
			paused, resumed := make(chan struct{}), make(chan struct{})
			a.beforeSave = func(context.Context) error {
				select {
				case <-paused:
					<-resumed
				default:
				}
				return nil
			}
			var moment atomic.Int64
			var where string
			reach := func(place string) {
				if moment.Add(1) == int64(pauseAt+1) {
					where = place
					close(paused)
					if _, ok := b.takeOver(t, time.Minute); !ok {
						t.Errorf("with a paused %s, b never took over", place)
					}
					close(resumed)
				}
			}
			ctx := effect.WithInterceptor(t.Context(), func(ctx context.Context, e effect.Effect, do func(context.Context) error) error {
				reach("before " + e.String())
				defer reach("after " + e.String())
				return do(ctx)
			})
			for range 2 {
				_, _ = a.cluster.Reconcile(ctx, rivalSpec)
			}
			status, err := a.cluster.Reconcile(t.Context(), rivalSpec)
			if actors := a.actors(); where == "" || len(actors) > 2 || actors[len(actors)-1] != "b" || status.Holder != "b" || err != nil {
				t.Errorf("with a paused at moment %d (%s), the actors were %q, and a then finds holder %q: %v", pauseAt, where, actors, status.Holder, err)
			}
		})
	}
}

func TestLongStepLastsOnlyWhileTheLeaseIsRenewed(t *testing.T) {
	t.Parallel()
	for _, cutOff := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			a, b := rivals(t)
			a.takeOver(t, 0)
			var begun atomic.Bool
			a.beforeSave = func(context.Context) error {
				if cutOff && begun.Load() {
					return errors.New("the store cannot be reached")
				}
				return nil
			}
			a.duringStart = func(ctx context.Context) error {
				begun.Store(true)
				pause.For(ctx, time.Minute)
				return ctx.Err()
			}
			var standby sync.WaitGroup
			standby.Go(func() {
				synctest.Wait()
				b.takeOver(t, 59*time.Second)
			})
			_, err := a.cluster.Reconcile(t.Context(), rivalSpec)
			standby.Wait()
			wantActors, wantErr := []string{"a"}, error(nil)
			if cutOff {
				wantActors, wantErr = []string{"a", "b"}, errLeaseLapsed
			}
			if got := a.actors(); !slices.Equal(got, wantActors) || !errors.Is(err, wantErr) {
				t.Errorf("cut off from the store: %t. The actors were %q, want %q; the error is %v, want %v", cutOff, got, wantActors, err, wantErr)
			}
		})
	}
}

func TestRunReportsAnErrorOnceAndHandsOverAtItsEnd(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a, b := rivals(t)
		var broken atomic.Bool
		a.beforeSave = func(context.Context) error {
			if broken.Load() {
				return errors.New("the disk is full")
			}
			return nil
		}
		ctx, cancel := context.WithCancel(t.Context())
		var errs []error
		var running sync.WaitGroup
		running.Go(func() {
			a.cluster.Run(ctx, func(_ Status, err error) {
				if err != nil {
					errs = append(errs, err)
				}
			})
		})
		time.Sleep(leaseTerm)
		broken.Store(true)
		time.Sleep(leaseTerm)
		broken.Store(false)
		time.Sleep(leaseTerm)
		cancel()
		running.Wait()
		// The save that fails is first a renewal's or a step's, and from then on always a renewal's.
		if len(errs) == 0 || len(errs) > 2 {
			t.Errorf("one lasting fault was reported as %q", errs)
		}
		if took, _ := b.takeOver(t, time.Minute); took != 0 {
			t.Errorf("b waited %v for a lease that was given up", took)
		}
	})
}

func TestLongStepOutlastsScheduledBackups(t *testing.T) {
	t.Parallel()
	for _, holder := range []string{"a", ""} {
		for what, change := range map[string]func(*record){
			"backups": func(r *record) { r.Backups.Latest.Revision++ },
			"more":    func(r *record) { r.Backups.Latest.Revision++; r.Disturbances++ },
		} {
			synctest.Test(t, func(t *testing.T) {
				a, b := rivals(t)
				const times = 5
				a.cluster.Holder = holder
				a.duringStart = func(ctx context.Context) error {
					for range times {
						if err := b.cluster.amend(t.Context(), func(p *pass) error { change(p.record); return nil }); err != nil {
							t.Error(err)
						}
						time.Sleep(leaseUse + time.Millisecond)
					}
					return ctx.Err()
				}
				_, err := a.cluster.Reconcile(t.Context(), rivalSpec)
				if err == nil {
					_, err = a.cluster.Reconcile(t.Context(), rivalSpec)
				}
				r, _ := decodeRecord(a.record)
				if done := err == nil && r.Members[0].Attempts == 1; done != (what == "backups") || r.Backups.Latest.Revision != times {
					t.Errorf("holder %q, beside saves of %s: %v; %+v; %+v", holder, what, err, r.Members, r.Backups)
				}
			})
		}
	}
}
