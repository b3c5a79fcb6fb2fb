package etcd_test

import (
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"path"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/etcd/internal/model"
	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/pause"
)

var errTimedOut = status.Error(codes.DeadlineExceeded, "timed out")

// luck depends on the seed, the time and the key alone, so goroutines may draw it in any order.
func (s *simulation) luck(key string) uint64 {
	h := fnv.New64a()
	_, _ = io.WriteString(h, key) // It never fails.
	var source rand.PCG
	source.Seed(s.seed^h.Sum64(), uint64(time.Since(s.began)))
	return source.Uint64()
}

func (s *simulation) latency(key string, most time.Duration) time.Duration {
	return 1 + time.Duration(s.luck(key)%uint64(most))
}

const maxLatency = 20 * time.Millisecond

// read makes a call that changes nothing.
func read(ctx context.Context, what string, do func() error) error {
	p := passOf(ctx)
	if !pause.For(ctx, p.latency(p.name+what, maxLatency)) {
		return status.FromContextError(ctx.Err()).Err()
	}
	fails := false
	p.world.Look(func() { fails = p.stormy && float64(p.luck(what)%1000) < p.plan.mishaps*250 })
	if fails {
		return errTimedOut
	}
	return do()
}

// A mishap is what goes wrong with a change.
type mishap string

const (
	none       mishap = ""
	dropped    mishap = "times out, and has no effect"
	unanswered mishap = "times out, but takes effect"
	late       mishap = "times out, and takes effect later"
	frozen     mishap = "is held up, with its operator"
	diesBefore mishap = "is not sent, for the operator dies"
	diesAfter  mishap = "is the operator's last"
)

// change makes a call that changes something, perhaps with a mishap.
func change(ctx context.Context, what string, do func(context.Context) error) error {
	p := passOf(ctx)
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	p.world.Look(func() { p.checkCall(ctx, what) })
	if !pause.For(ctx, p.latency(p.name+what, maxLatency)) {
		return status.FromContextError(ctx.Err()).Err()
	}
	fate, delay := none, time.Duration(0)
	p.world.Do(func() {
		if p.stormy && p.chance(p.plan.ambushes) {
			p.plan.ambushes *= 0.7
			p.strike()
		}
		if p.stormy && p.chance(p.plan.mishaps) {
			fate, delay = pick(p.simulation, dropped, unanswered, late, frozen, diesBefore, diesAfter), p.between(50*time.Millisecond, time.Minute)
			p.logf("fault", "%s's call to %s %s", p.name, what, fate)
		}
		if fate == late || fate == frozen {
			p.lateCalls++
		}
	})
	switch fate {
	case none:
		return do(ctx)
	case unanswered, diesAfter:
		_ = do(ctx) // The answer is lost.
	case late:
		p.tasks.Go(func() { _ = p.deliver(delay, what, do) })
	case frozen:
		return p.deliver(delay, what, do)
	}
	if fate == diesBefore || fate == diesAfter {
		p.world.Look(p.crash)
	}
	return errTimedOut
}

// deliver makes a call after a delay, whatever has become of its caller.
func (p *simPass) deliver(delay time.Duration, what string, do func(context.Context) error) error {
	if !pause.For(p.ctx, delay) {
		return errTimedOut
	}
	ctx, cancel := context.WithTimeout(context.WithValue(context.WithValue(p.ctx, passKey{}, p), lateKey{}, true), 7*time.Second)
	defer cancel()
	p.world.Look(func() { p.logf("fault", "%s's call to %s arrives", p.name, what); p.disturb() })
	defer p.world.Look(func() { p.lateCalls--; p.disturb() })
	return do(ctx)
}

// A simStore is shared by the operators.
type simStore struct {
	record   []byte
	revision string
	saves    int
	// savedBy and savedAt are of the last save by an operator that reconciles.
	savedBy *operator
	savedAt time.Time
}

func (s *simStore) Load(ctx context.Context) (record []byte, revision string, err error) {
	err = read(ctx, "load", func() error {
		passOf(ctx).world.Look(func() { record, revision = s.record, s.revision })
		return nil
	})
	return record, revision, err
}

const saving = "save the record"

func (s *simStore) Save(ctx context.Context, record []byte, revision string) (string, error) {
	p, saved := passOf(ctx), make(chan string, 1)
	if err := change(ctx, saving, func(context.Context) (err error) {
		p.world.Look(func() {
			if revision != s.revision {
				err = etcd.ErrConflict
				return
			}
			s.saves++
			s.record, s.revision = record, strconv.Itoa(s.saves)
			if !p.helps {
				p.checkTenure()
				s.savedBy, s.savedAt = p.operator, time.Now()
			}
			p.noteRecord(record)
			saved <- s.revision
		})
		return err
	}); err != nil {
		return "", err
	}
	return <-saved, nil
}

// A simRuntime is the model's, at a distance.
type simRuntime struct{ model model.Runtime }

func (r simRuntime) List(ctx context.Context) (instances []instance.Instance, err error) {
	err = read(ctx, "list", func() error {
		instances, err = r.model.List(ctx)
		return err
	})
	return instances, err
}

func onInstance(ctx context.Context, verb, name string, do func(context.Context) error) error {
	return effect.Do(ctx, effect.Effect{Verb: verb, Target: "instance " + name}, func(ctx context.Context) error { return change(ctx, verb+" "+name, do) })
}

func (r simRuntime) Create(ctx context.Context, name string, ports []instance.Port) (instance.Instance, error) {
	created := make(chan instance.Instance, 1)
	if err := onInstance(ctx, "create", name, func(ctx context.Context) error {
		inst, err := r.model.Create(ctx, name, ports)
		created <- inst
		return err
	}); err != nil {
		return instance.Instance{}, err
	}
	return <-created, nil
}

func (r simRuntime) Fill(ctx context.Context, name string, archive io.Reader) error {
	disk, err := passOf(ctx).unpack(archive)
	if err != nil {
		return err
	}
	return onInstance(ctx, "fill", name, func(context.Context) error { return r.model.Place(name, disk) })
}

func (r simRuntime) Start(ctx context.Context, name string, program instance.Program) error {
	return onInstance(ctx, "start", name, func(ctx context.Context) error { return r.model.Start(ctx, name, program) })
}

func (r simRuntime) Stop(ctx context.Context, name string) error {
	return onInstance(ctx, "stop", name, func(ctx context.Context) error { return r.model.Stop(ctx, name) })
}

func (r simRuntime) Remove(ctx context.Context, name string) error {
	return onInstance(ctx, "remove", name, func(ctx context.Context) error { return r.model.Remove(ctx, name) })
}

// A simConn is the model's, at a distance.
type simConn struct {
	model.Conn
	endpoint string
}

func (c simConn) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	do := func(ctx context.Context) error { return c.Conn.Invoke(ctx, method, request, response) }
	if changesEtcd(request) {
		return change(ctx, fmt.Sprintf("%s at %s", path.Base(method), c.endpoint), do)
	}
	return read(ctx, c.endpoint, func() error { return do(ctx) })
}

func changesEtcd(request any) bool {
	switch r := request.(type) {
	case *pb.StatusRequest, *pb.MemberListRequest, *pb.RangeRequest, *pb.AuthRoleListRequest:
		return false
	case *pb.AlarmRequest:
		return r.Action != pb.AlarmRequest_GET
	case *pb.DowngradeRequest:
		return r.Action != pb.DowngradeRequest_VALIDATE
	}
	return true
}
