package etcd_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/etcd/internal/model"
	"github.com/operon-dev/operon/internal/pause"
)

// A simulation is one run: a cluster is made, suffers some faults, and is then left in peace.
//
// All of it happens in a bubble of testing/synctest, and its fields are guarded by the world's lock. It repeats because
// no two things happen in the same nanosecond: each goroutine sleeps for a time that the seed gives before it acts.
type simulation struct {
	t     *testing.T
	seed  uint64
	rand  *rand.Rand
	began time.Time
	// ctx ends with the run, which waits for its tasks.
	ctx   context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup

	world     *model.World
	store     simStore
	backups   simRepository
	spec      etcd.Spec
	operators []*operator
	plan      plan

	// stormy is true while faults happen. mends undo those that last, and lateCalls are still on their way.
	stormy    bool
	mends     []func()
	lateCalls int
	// absentUntil is when operators may run again.
	absentUntil time.Time
	// gone are the nodes whose hosts never come back.
	gone []*model.Node
	// passed is signalled after each pass.
	passed    chan struct{}
	allPasses int

	ledger
	rescue
	trace []string
	// seen is what the run came to, for the summary.
	seen      map[string]bool
	violation string
}

// A plan is what kind of run it is. Each has only some kinds of fault, so that those meet each other often.
type plan struct {
	faults []fault
	// mishaps is the share of calls that go wrong, and ambushes the share of changes that a fault just precedes.
	mishaps, ambushes float64
	// reckless lets faults destroy a quorum's data.
	reckless bool
	// rivals is true with two operators, and leased if they use the engine's lease.
	rivals, leased bool
	// handshakes is true if the operators' own certificates are checked, which is slow.
	handshakes bool
	// recovers is true if the data may be replaced, on request or by policy.
	recovers bool
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 1)), began: time.Now(), seen: map[string]bool{}, passed: make(chan struct{}, 1)}
	s.ctx, s.end = context.WithCancel(t.Context())
	s.world = model.New(seed, model.Hooks{
		Logf: func(format string, args ...any) { s.logf("etcd", format, args...) },
		Step: s.checkStep, Founded: s.checkFounding, Changed: s.checkData, Pack: s.pack,
	})
	s.plan = plan{mishaps: pick(s, 0, 0, 0.03, 0.15), ambushes: pick(s, 0, 0.05, 0.2), reckless: s.chance(0.15), rivals: s.chance(0.2)}
	s.plan.leased = s.plan.rivals && s.chance(0.7)
	for len(s.plan.faults) == 0 {
		for _, f := range faults {
			if s.chance(f.share) {
				s.plan.faults = append(s.plan.faults, f)
			}
		}
	}
	s.spec, s.plan.handshakes = s.firstSpec(), s.chance(0.03)
	s.operators = []*operator{newOperator(s, "A")}
	if s.plan.rivals {
		s.operators = append(s.operators, newOperator(s, "B"))
	}
	if s.chance(recoveryShare) {
		s.planRecovery()
	}
	s.logf("plan", "size %d, operators: %d, lease: %t", s.spec.Size, len(s.operators), s.plan.leased)
	return s
}

func (s *simulation) run() {
	defer func() {
		s.end()
		s.world.Close()
		s.tasks.Wait()
	}()
	early := s.chance(0.25)
	if !s.plan.recovers && s.chance(0.06) {
		s.inherit()
	}
	for _, o := range s.operators {
		s.tasks.Go(o.run)
	}
	if !early {
		s.comeToRest()
		var absence time.Duration
		s.world.Look(func() { absence = s.neglect() })
		pause.For(s.ctx, absence)
	}
	var count int
	s.world.Look(func() { s.stormy, count = true, 1+s.rand.IntN(8) })
	for range count {
		var gap time.Duration
		s.world.Look(func() { gap = s.between(20*time.Millisecond, time.Minute) })
		if !pause.For(s.ctx, gap) {
			return
		}
		s.world.Do(s.strike)
	}
	var tail time.Duration
	s.world.Look(func() { tail = s.between(time.Second, 10*time.Minute) })
	pause.For(s.ctx, tail)
	s.world.Do(s.calm)
	s.comeToRest()
	s.world.Look(func() { s.seen["end "+s.verdict()] = true })
}

func (s *simulation) calm() {
	s.logf("plan", "the faults end")
	s.stormy = false
	s.retire(true)
	for _, mend := range s.mends {
		mend()
	}
	s.disturb()
}

// later calls f after d, or when the faults end if that is sooner.
func (s *simulation) later(d time.Duration, f func()) {
	once := sync.OnceFunc(func() { f(); s.disturb() })
	s.mends = append(s.mends, once)
	time.AfterFunc(d, func() { s.world.Do(once) })
}

func (s *simulation) logf(who, format string, args ...any) {
	if s.ctx.Err() == nil {
		s.trace = append(s.trace, fmt.Sprintf("%9.3f %-5s %s", time.Since(s.began).Seconds(), who, fmt.Sprintf(format, args...)))
	}
}

// failf ends the run.
func (s *simulation) failf(format string, args ...any) {
	if s.ctx.Err() == nil {
		s.violation = fmt.Sprintf(format, args...)
		s.logf("WRONG", "%s", s.violation)
		s.end()
	}
}

func (s *simulation) chance(p float64) bool { return s.rand.Float64() < p }

// between is as likely to give each order of magnitude.
func (s *simulation) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), s.rand.Float64()))
}

func pick[T any](s *simulation, from ...T) T { return from[s.rand.IntN(len(from))] }
