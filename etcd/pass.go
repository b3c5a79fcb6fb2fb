package etcd

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/instance"
)

// A pass does the I/O of one call to Reconcile: it observes, and carries out what [decide] makes of that.
type pass struct {
	*Cluster
	spec Spec
	// record is nil if the Store has none, and then etcd cannot be used.
	record *record
	etcd   api
	// stored is the encoding of the record in the Store, at revision.
	stored   []byte
	revision string
}

// An observation is all that a decision rests on. Its parts were read in this order.
type observation struct {
	record    *record
	instances []instance.Instance
	// reports are by instance name.
	reports map[string]report
	// unlisted names the members that have no instance, and still answer.
	unlisted []string
	adoption adoptionSeen
	// hasRepository is true if there is somewhere to keep a snapshot.
	hasRepository bool
	now           time.Time
}

func (c *Cluster) begin(ctx context.Context) (*pass, error) {
	data, revision, err := c.Store.Load(ctx)
	if err != nil {
		return nil, fmt.Errorf("load the cluster's record: %w", err)
	}
	p := &pass{Cluster: c, revision: revision}
	if len(data) == 0 {
		return p, nil
	}
	if p.record, err = decodeRecord(data); err != nil {
		return nil, err
	}
	if p.stored, err = json.Marshal(p.record); err != nil {
		return nil, err
	}
	config, err := p.record.Keys.adminTLS()
	if err != nil {
		return nil, fmt.Errorf("the cluster's record is damaged; restore it from a backup: %w", err)
	}
	p.etcd = api{tls: config, dial: c.dialer()}
	return p, nil
}

func (p *pass) observe(ctx context.Context) (observation, error) {
	instances, err := p.Runtime.List(ctx)
	if err != nil {
		return observation{}, listError{err}
	}
	seen, err := p.observeAmong(ctx, instances)
	if err != nil {
		return observation{}, err
	}
	seen.unlisted = p.findUnlisted(ctx, instances)
	return seen, ctx.Err()
}

func (p *pass) observeAmong(ctx context.Context, instances []instance.Instance) (observation, error) {
	if p.record != nil {
		instances = append(instances, p.record.foreignInstances()...)
	}
	reports := inParallel(instances, func(inst instance.Instance) report {
		if p.record == nil || !p.record.serves(inst.Name) || inst.State == instance.Stopped || p.record.clientURL(inst) == "" {
			return report{}
		}
		return p.etcd.probe(ctx, p.record.clientURL(inst))
	})

	seen := observation{record: p.record, instances: instances, reports: map[string]report{}, hasRepository: p.Backups != nil, now: p.now()}
	for i, inst := range instances {
		seen.reports[inst.Name] = reports[i]
	}
	if err := p.observeAdoption(ctx, &seen.adoption); err != nil {
		return observation{}, err
	}
	// Probes that were cancelled say nothing about the members.
	return seen, ctx.Err()
}

// carryOut saves the decision's record and then takes its steps.
// A decision to start a member always changes the record, so one that rests on an old record fails before it acts.
func (p *pass) carryOut(ctx context.Context, d decision) (Status, error) {
	p.record = d.record
	status := d.status
	if err := p.save(ctx); err != nil {
		// What the status says may rest on that record: above all, that clients may write.
		return Status{}, err
	}
	var failed error
	for _, s := range d.steps {
		switch err := s.verb.handling().take(p, ctx, s); {
		case err == nil:
			status.Actions = append(status.Actions, s.action())
			status.RetryAfter = afterStep
		case !errors.Is(err, errNotNow):
			failed = errors.Join(failed, err)
		case status.State == Progressing:
			status.Message += fmt.Sprintf(" For now, %v.", err)
		}
	}
	return status, failed
}

// create counts refusals, so that a lasting one is reported.
func (p *pass) create(ctx context.Context, s step) error {
	m := p.record.member(s.name)
	_, err := p.Runtime.Create(ctx, s.name, ports)
	switch {
	case m == nil:
	case err == nil:
		m.StartError, m.Streak = "", 0
	default:
		m.StartError, m.Streak = err.Error(), min(m.Streak+1, maxAttempts)
	}
	return errors.Join(err, p.save(ctx))
}

func (p *pass) stop(ctx context.Context, s step) error    { return p.Runtime.Stop(ctx, s.name) }
func (p *pass) discard(ctx context.Context, s step) error { return p.Runtime.Remove(ctx, s.name) }

// tell takes a step that is all in the record which the decision saves.
func (*pass) tell(context.Context, step) error { return nil }

func (p *pass) initialize(ctx context.Context, _ step) error {
	created, err := newRecord(p.spec, p.now())
	if err != nil {
		return err
	}
	p.record = created
	return p.save(ctx)
}

func newRecord(spec Spec, now time.Time) (*record, error) {
	keys, err := newKeys(spec, now)
	return &record{Version: recordVersion, Name: spec.Name, Token: rand.Text(), Keys: keys}, err
}

// start gives a member new certificates, and runs it if it is stopped.
// An attempt is counted only once it was made: a start that never happened says nothing against the member's data.
func (p *pass) start(ctx context.Context, s step) error {
	prog, trust, err := program(p.spec, p.record, s.instance, origin{bootstrap: s.verb == bootstrap, peers: s.peers}, p.now())
	if err != nil {
		return err
	}
	m := p.record.member(s.name)
	if err := p.Runtime.Start(ctx, s.name, prog); err != nil {
		m.StartError = err.Error()
		return errors.Join(err, p.save(ctx))
	}
	m.Trust, m.StartError = trust, ""
	if s.verb != renewMember {
		m.Attempts++
	}
	return p.save(ctx)
}

// reconfigure changes etcd's membership or its leader.
func (p *pass) reconfigure(ctx context.Context, s step) error {
	return p.ask(ctx, s, "member", func(ctx context.Context, via string) error {
		switch s.verb {
		case add:
			return p.etcd.addLearner(ctx, via, p.record.peerURL(s.instance))
		case promote:
			return p.etcd.promote(ctx, via, s.id)
		case expel:
			return p.etcd.remove(ctx, via, s.id)
		case handOver:
			return p.etcd.moveLeader(ctx, via, s.id)
		default:
			return errors.New("no such step")
		}
	})
}

// ask takes a step on etcd as an effect. kind is what the step's name is the name of.
func (p *pass) ask(ctx context.Context, s step, kind string, do func(ctx context.Context, via string) error) error {
	e := effect.Effect{Verb: string(s.verb), Target: kind + " " + s.name}
	err := effect.Do(ctx, e, func(ctx context.Context) error { return do(ctx, p.record.clientURL(s.via)) })
	if err != nil && !errors.Is(err, errNotNow) {
		return fmt.Errorf("%s: %w", e, err)
	}
	return err
}

// save stores the record if it has changed.
func (p *pass) save(ctx context.Context) error {
	if p.record == nil {
		return nil
	}
	data, err := json.Marshal(p.record)
	if err != nil || bytes.Equal(data, p.stored) {
		return err
	}
	err = effect.Do(ctx, effect.Effect{Verb: "save", Target: "the record of cluster " + p.record.Name}, func(ctx context.Context) error {
		revision, err := p.Store.Save(ctx, data, p.revision)
		if err == nil {
			p.stored, p.revision = data, revision
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("save the cluster's record: %w", err)
	}
	return nil
}
