package etcd_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/internal/pause"
)

// maxPasses ends a run that would go on for ever.
const maxPasses = 3000

// An operator is a process that calls Reconcile again and again.
type operator struct {
	*simulation
	name string
	// helps is true for the one that backs up, restores and recovers, beside those that reconcile.
	helps bool
	// skew is how far its clock is off.
	skew time.Duration
	// kill ends its present life, and nudge cuts short a wait between passes.
	kill  context.CancelFunc
	nudge chan struct{}
	// said is its last status or error in the trace.
	said string
}

// A simPass is one call of Reconcile. It travels in the context.
type simPass struct {
	*operator
	began time.Time
	// changes counts the calls that were meant to change something.
	changes int
}

type (
	passKey   struct{}
	effectKey struct{}
	lateKey   struct{}
)

func passOf(ctx context.Context) *simPass { return ctx.Value(passKey{}).(*simPass) }

func newOperator(s *simulation, name string) *operator {
	o := &operator{simulation: s, name: name, kill: func() {}, nudge: make(chan struct{}, 1)}
	if name != "A" {
		o.skew = pick(s, 0, time.Second, -time.Second, 20*time.Second, -20*time.Second)
	}
	return o
}

func (o *operator) run() {
	for o.ctx.Err() == nil {
		life, kill := context.WithCancel(o.ctx)
		var down time.Duration
		o.world.Look(func() { o.kill = kill })
		o.live(life)
		kill()
		pause.For(o.ctx, o.latency(o.name, time.Millisecond))
		o.world.Look(func() { down = max(time.Until(o.absentUntil), 0) + o.between(10*time.Millisecond, time.Minute) })
		pause.For(o.ctx, down)
	}
}

func (o *operator) crash() {
	o.logf("fault", "operator %s dies", o.name)
	o.kill()
}

// live reconciles until the operator dies, which it remembers nothing of.
func (o *operator) live(life context.Context) {
	cluster := &etcd.Cluster{Runtime: simRuntime{o.world.Runtime()}, Store: &o.store, Backups: &o.backups}
	if o.plan.leased {
		cluster.Holder = o.name
	}
	etcd.Simulate(cluster, func() time.Time { return time.Now().UTC().Add(o.skew) }, func(endpoint string, config *tls.Config) (etcd.Connection, error) {
		if !o.plan.handshakes {
			config = nil
		}
		return simConn{o.world.Dial(endpoint, config), endpoint}, nil
	})
	life = effect.WithInterceptor(life, func(ctx context.Context, e effect.Effect, do func(context.Context) error) error {
		return do(context.WithValue(ctx, effectKey{}, e))
	})
	if o.helps {
		o.help(life, cluster)
		return
	}
	for idle := 0; life.Err() == nil; idle++ {
		p := &simPass{operator: o, began: time.Now()}
		var spec etcd.Spec
		o.world.Look(func() { spec = o.spec })
		status, err := cluster.Reconcile(context.WithValue(life, passKey{}, p), spec)
		// One event may end the passes of two operators.
		if !pause.For(life, o.latency(o.name, time.Millisecond)) {
			return
		}
		if len(status.Actions) > 0 && status.State != etcd.Stalled {
			idle = 0
		}
		// Passes that find nothing to do are most of the cost, so they come ever more seldom.
		wait := min(max(status.RetryAfter, 10*time.Millisecond)<<min(2*idle, 16), 3*time.Minute)
		o.world.Do(func() {
			if o.allPasses++; o.allPasses > maxPasses {
				o.failf("the run does not end")
			}
			o.tell(status, err)
			o.notePass(p, status, err)
			o.write()
			wait = o.between(wait/2, wait)
		})
		timer := time.NewTimer(wait)
		select {
		case <-life.Done():
		case <-timer.C:
		case <-o.nudge:
			idle = 0
			pause.For(life, o.latency(o.name, 2*time.Second))
		}
		timer.Stop()
	}
}

func (o *operator) tell(status etcd.Status, err error) {
	said := fmt.Sprintf("%s %s: %s", status.State, status.Reason, status.Message)
	if status.State == "" {
		said = ""
	} else {
		o.seen["was "+status.Reason] = true
	}
	if err != nil {
		said += fmt.Sprintf(" (error: %v)", err)
	}
	if said != o.said {
		o.said = said
		o.logf(o.name, "= %s", said)
	}
	for _, a := range status.Actions {
		o.seen["did "+a.Reason] = true
		o.logf(o.name, "  %s", a.Message)
	}
}
