package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/operon-dev/operon/internal/pause"
)

// withdrawTimeout allows for etcd's rule that links be 5 s old before a voter is removed, several times over.
const withdrawTimeout = 30 * time.Second

// withdraw takes our members out of the membership before they end, lest foreign ones lose their quorum.
// That gives the cluster back to those. Once they are retiring the cluster is ours, and a mere stop is of all of it.
func (p *pass) withdraw(ctx context.Context, seen observation, forGood bool) error {
	r := p.record
	if r == nil || !r.hasForeign() || r.Adoption.Retiring && !forGood || !slices.ContainsFunc(r.Members, func(m memberRecord) bool { return !m.foreign() }) {
		return nil
	}
	for deadline := p.now().Add(withdrawTimeout); ; {
		s, err := nextWithdrawal(seen)
		if err == nil && s == nil {
			return nil
		} else if err == nil {
			err = s.verb.handling().take(p, ctx, *s)
		}
		if err != nil && !errors.Is(err, errNotNow) || p.now().After(deadline) {
			return fmt.Errorf("give the cluster back to the members that someone else started: %w", cmp.Or(err, context.DeadlineExceeded))
		}
		if !pause.For(ctx, inMotion) {
			return ctx.Err()
		}
		if seen, err = p.observe(ctx); err != nil {
			return err
		}
	}
}

// nextWithdrawal returns the next step that takes a member of ours out of the membership, or nil if there is none in it.
func nextWithdrawal(seen observation) (*step, error) {
	v := newView(Spec{}, seen)
	heir := v.soundVoters().first((*member).foreign)
	if heir == nil {
		return nil, fmt.Errorf("%w (none of them answers, and without ours they may never form a quorum again: "+
			"bring them back, or delete the cluster's record to go on regardless)", errNotNow)
	}
	ours := v.members.where(func(m *member) bool { return !m.foreign() && m.seat != nil })
	if len(ours) == 0 {
		return nil, nil
	}
	if leader := ours.first((*member).leads); leader != nil {
		return new(heir.step(handOver).through(leader)), nil
	}
	m := ours.first(func(m *member) bool { return !m.sound() })
	if m == nil {
		m = ours[len(ours)-1]
	}
	if m.Role == Voter && !v.canSpare(m) {
		return nil, fmt.Errorf("%w (too few of them answer to form a quorum without %s)", errNotNow, m.Name)
	}
	return new(m.step(expel).through(heir)), nil
}
