package etcd

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/operon-dev/operon/internal/pause"
)

// releaseTimeout bounds the giving up of the lease. If that fails, the lease runs out.
const releaseTimeout = 3 * time.Second

// Run reconciles towards the spec that [Cluster.SetSpec] stored, with the scheduled backups and any recovery beside
// that, until ctx ends. It then gives up the lease and leaves the members running. While another [Cluster.Holder] acts,
// it stands by. The Cluster's other methods may be called meanwhile, except for Reconcile.
//
// It calls report, one call at a time, when the Status has changed or has Actions, and when there is a new error,
// which comes with the latest Status. Errors do not end it. Nothing is repaired while report runs.
func (c *Cluster) Run(ctx context.Context, report func(Status, error)) {
	own, r := *c, &runner{cluster: c, report: report}
	var backups, recovery chore
	for ctx.Err() == nil {
		status, err := own.step(ctx)
		if ctx.Err() != nil {
			err = nil
		}
		r.passed(status, err)
		if status.State != "" {
			acting := status.Holder == c.Holder
			backups.keep(ctx, acting, r.backUp)
			recovery.keep(ctx, acting, r.recover)
		}
		switch {
		case errors.Is(err, ErrConflict):
			pause.For(ctx, afterStep)
		case err != nil:
			pause.For(ctx, atRest)
		default:
			pause.For(ctx, cmp.Or(status.RetryAfter, atRest))
		}
	}
	backups.stop()
	recovery.stop()
	if c.Holder != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		r.passed(Status{}, c.release(ctx))
	}
}

// step is Reconcile towards the stored spec.
func (c *Cluster) step(ctx context.Context) (Status, error) {
	p, err := c.resume(ctx)
	if err != nil {
		return Status{}, err
	}
	if !p.hasSpec() {
		return p.look(ctx)
	}
	if err := p.spec.Validate(); err != nil {
		return Status{}, err
	}
	return p.inCustody(ctx)
}

// A runner does the long work of Run, and tells its caller what is new.
type runner struct {
	cluster *Cluster
	report  func(Status, error)
	// lastBackup is the file that backUp last told of.
	lastBackup string

	mutex  sync.Mutex
	latest Status
	// These are the last errors of each kind, as text.
	passError, backupError, recoveryError string
}

func (r *runner) passed(status Status, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if errors.Is(err, ErrConflict) {
		// Another caller saved first, as it may. The next pass starts from there.
		err = nil
	}
	if status.State == "" {
		status = r.latest
	}
	changed := !reflect.DeepEqual(essence(r.latest), essence(status))
	r.latest = status
	r.latest.Actions = nil
	if err = ifNew(err, &r.passError); err != nil || changed || len(status.Actions) > 0 {
		r.report(status, err)
	}
}

// essence leaves out what differs from pass to pass with nothing having happened to the cluster.
func essence(s Status) Status {
	s.Actions, s.RetryAfter, s.Members = nil, 0, slices.Clone(s.Members)
	for i := range s.Members {
		s.Members[i].Size, s.Members[i].SizeInUse = 0, 0
	}
	return s
}

func (r *runner) backUp(ctx context.Context) {
	r.beside(ctx, &r.backupError, func(spec Spec) ([]Action, error) {
		if spec.Backups.Schedule == "" || !r.available() {
			return nil, nil
		}
		// A backup's time is kept to the second.
		began := r.cluster.now().Truncate(time.Second)
		latest, _, err := r.cluster.BackUpIfDue(ctx, spec.Backups)
		if latest.Taken.Before(began) || latest.File == r.lastBackup {
			return nil, err
		}
		r.lastBackup = latest.File
		return []Action{{"BackupTaken", "Took the scheduled backup " + latest.File + "."}}, err
	})
}

func (r *runner) recover(ctx context.Context) {
	r.beside(ctx, &r.recoveryError, func(spec Spec) ([]Action, error) {
		if r.available() {
			return nil, nil
		}
		return nil, r.cluster.RecoverIfDue(ctx, spec)
	})
}

func (r *runner) available() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.latest.Available
}

// beside does long work towards the stored spec, and reports what came of it.
func (r *runner) beside(ctx context.Context, lastError *string, work func(Spec) ([]Action, error)) {
	p, err := r.cluster.resume(ctx)
	if err != nil || !p.hasSpec() {
		// The passes report that.
		return
	}
	actions, err := work(p.spec)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err = ifNew(err, lastError); ctx.Err() == nil && (err != nil || len(actions) > 0) {
		status := r.latest
		status.Actions = actions
		r.report(status, err)
	}
}

// ifNew returns err unless it reads like the last, and remembers it.
func ifNew(err error, last *string) error {
	previous := *last
	if *last = ""; err != nil {
		*last = err.Error()
	}
	if *last == previous {
		return nil
	}
	return err
}

// A chore is work that is repeated in a goroutine of its own for as long as it is wanted.
type chore struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (c *chore) keep(ctx context.Context, wanted bool, work func(context.Context)) {
	if !wanted {
		c.stop()
	} else if c.cancel == nil {
		ctx, c.cancel = context.WithCancel(ctx)
		c.running.Go(func() {
			for pause.For(ctx, atRest) {
				work(ctx)
			}
		})
	}
}

func (c *chore) stop() {
	if c.cancel != nil {
		c.cancel()
		c.running.Wait()
		c.cancel = nil
	}
}
