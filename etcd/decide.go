package etcd

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	// maxAttempts is how many starts in a row may fail before a member is given up.
	maxAttempts = 3
	// longRun is how long a member must stay up for its next restart to be prompt again.
	longRun = time.Minute
	// joinTimeout is how long a learner may run without answering. It doubles with each one that is given up,
	// since a learner is silent while it copies the data, and there may be much.
	joinTimeout = time.Minute

	maxRestartPause = 30 * time.Second
	maxJoinPause    = 5 * time.Minute
	maxJoinTimeout  = time.Hour
)

// A decision is what one pass does: save the record if it has changed, then take the steps.
// The steps do not depend on each other, and at most one of them changes the membership.
type decision struct {
	record *record
	steps  []step
	status Status
}

// decide does no I/O, reads no clock, and leaves its arguments as they are.
func decide(spec Spec, seen observation) decision {
	if seen.record == nil {
		if len(seen.instances) > 0 {
			return decision{status: recordLost(seen.instances)}
		}
		if err := spec.TLS.fault(); err != nil {
			return decision{status: stalled("CertificateRefused", "The cluster is not started, because %v. Supply others.", err).status()}
		}
		first := bootstrapping()
		if spec.Adopt != nil {
			first = progressing("TakingOver", "Looking at the cluster to take over.")
		}
		return decision{steps: []step{{verb: initialize, name: spec.Name}}, status: first.status()}
	}

	v := newView(spec, seen)
	d := decision{record: v.record, steps: v.next(), status: v.status()}
	for i, s := range d.steps {
		switch {
		case s.verb == bootstrap || s.verb == join || s.verb == restart:
			v.noteStart(v.members.first(func(m *member) bool { return m.Name == s.name }))
		case s.verb == stop || s.verb == defragment || s.verb == reclaim || s.verb == discard && !d.record.bootstrapped():
			d.record.Disturbances++
		case s.verb == create && s.name == "":
			d.steps[i].name = d.record.enlist()
		}
	}
	return d
}

// noteStart chooses what a member is started with, and records the attempt.
func (v *view) noteStart(m *member) {
	m.relaunch(v.nextLaunch(m))
	if m.Role == Voter {
		m.Change = cmp.Or(v.outdatedInstance(m), m.Change)
	}
	m.Address = m.instance.Addresses[clientPort].Advertise
	m.noteStart(v.now)
}

// next returns what to do now. Renewing and cleaning up come on top of the rest,
// so that an instance on which they fail holds up no repair.
func (v *view) next() []step {
	for _, exceptional := range []func() ([]step, bool){v.recover, v.adopt} {
		if steps, alone := exceptional(); alone {
			return steps
		} else if len(steps) > 0 {
			return slices.Concat(steps, v.routine())
		}
	}
	return v.routine()
}

func (v *view) routine() []step {
	switch {
	case len(v.strangers()) > 0:
		return slices.Concat(v.renew(), v.restart())
	case !v.record.bootstrapped():
		return slices.Concat(v.renew(), firstOf(v.found, v.rollUnhealthy))
	case !v.available() || len(v.soundVoters()) < quorum(len(v.voters())):
		// Only a quorum that is healthy and has its disks may change the membership or let data go.
		return slices.Concat(v.renew(), firstOf(v.restart, v.rollUnhealthy, v.unstick))
	}
	steps := firstOf(v.restart, v.expelUnstarted, v.expelBrokenVoter, v.disarm, v.expelLearner, v.rollUnhealthy, v.unstick)
	// While some member's data is wrong, nothing is copied, dropped or rewritten.
	if len(steps) == 0 && !v.raised(pb.AlarmType_CORRUPT) {
		steps = firstOf(v.cancelDowngrade, v.shrink, v.grow)
		// There may be no room for a new instance for a long time.
		if len(steps) == 0 || steps[0].verb == create {
			steps = append(steps, firstOf(v.reclaim, v.openGate, v.roll, v.defragment)...)
		}
	}
	if len(steps) > 0 && steps[0].verb == create {
		// The newcomer can then have the ports, or the host, of the member that it replaces.
		return slices.Concat(v.renew(), v.discard(), steps)
	}
	return slices.Concat(v.renew(), steps, v.discard())
}

// firstOf returns the steps of the first rule that has any.
func firstOf(rules ...func() []step) []step {
	for _, rule := range rules {
		if steps := rule(); len(steps) > 0 {
			return steps
		}
	}
	return nil
}

// found starts the first member. No client has credentials yet, so doing it twice can lose nothing.
func (v *view) found() []step {
	if len(v.members) == 0 {
		return []step{{verb: create}}
	}
	switch first := v.members[0]; {
	case !first.exists():
		return []step{first.step(create)}
	case first.stopped() && v.goal.Build.Version != "" && v.goal.Build.Version.minor() < first.Launch.Build.Version.minor():
		// The older minor could not read what it may have written.
		return []step{first.step(discard)}
	case v.mayStart(first):
		return []step{first.step(bootstrap)}
	}
	return nil
}

// restart starts the stopped members that have data. It needs no quorum, being how one is regained.
func (v *view) restart() []step {
	var steps []step
	for _, m := range v.members.with(Learner, Voter) {
		if v.mayStart(m) && !m.lost && !v.replaceable(m) {
			steps = append(steps, m.step(restart).because(string(m.Failure)))
		}
	}
	return steps
}

// mayStart paces the starts of a member that keeps ending. One with another launch need not wait.
func (v *view) mayStart(m *member) bool {
	return m.stopped() && (v.passed(backoff(m.Streak, maxRestartPause), m.StartedAt) || m.Launch.known() && !m.Launch.is(v.nextLaunch(m)))
}

// expelUnstarted undoes an add that no instance will follow: one that committed late, or was made by hand.
func (v *view) expelUnstarted() []step {
	if len(v.straySeats) == 0 {
		return nil
	}
	s := v.straySeats[0]
	return []step{{verb: expel, name: fmt.Sprintf("%x", s.id), id: s.id, via: v.soundVoters()[0].instance, why: "it has no instance"}}
}

// expelLearner frees the one learner's seat of a member that will not become a voter.
func (v *view) expelLearner() []step {
	timeout := doubled(joinTimeout, v.record.FailedJoins.Count, maxJoinTimeout)
	for _, m := range v.members.with(Joining, Learner, Leaving) {
		switch {
		case m.seat == nil:
		case m.Role == Leaving || len(v.voters()) >= v.size:
			return v.expel(m, "it is no longer needed")
		case v.replaceable(m):
			return v.expel(m, m.fault())
		case m.running() && v.silentFor(m, timeout):
			return v.expel(m, fmt.Sprintf("it did not answer within %v", timeout))
		}
	}
	return nil
}

// grow takes one newcomer at a time from a name to a vote. It is also the second half of a replacement.
func (v *view) grow() []step {
	if len(v.voters()) >= v.size {
		return nil
	}
	newcomers := v.members.with(Joining, Learner)
	if len(newcomers) == 0 {
		if failed := v.record.FailedJoins; !v.passed(backoff(failed.Count+1, maxJoinPause), failed.LastAt) {
			return nil
		}
		return []step{{verb: create}}
	}
	switch m := newcomers[0]; {
	case m.seat == nil && !m.exists():
		return []step{m.step(create)}
	case m.seat == nil && m.stopped() && v.certifiable(m):
		return []step{m.step(add).through(v.soundVoters()[0])}
	case m.seat != nil && m.Role == Joining && v.mayStart(m):
		s := m.step(join)
		s.peers = v.peersOf(m)
		return []step{s}
	case m.Role == Learner && m.sound():
		return []step{m.step(promote).through(v.soundVoters()[0])}
	case m.Role == Learner && m.asked && m.running() && m.Streak == 1 && m.Launch.Build.Image == "":
		// A newcomer serves once it applies its own announcement. If that arrives inside the first snapshot instead,
		// etcd waits 7 s before it announces again. One restart is much quicker, unless it is of a container.
		return []step{m.step(stop).because("it has joined but does not answer yet, and a restart is quicker than waiting")}
	}
	return nil
}

// expel takes a member out of the membership, or first has it hand over if it leads.
// The oldest voter is asked: etcd judges a change by the links of the member that answers, which must be 5 s old.
func (v *view) expel(m *member, why string) []step {
	if m.leads() {
		return v.handOver(m, "removed")
	}
	return []step{m.step(expel).through(v.soundVoters().without(m)[0]).because(why)}
}

// peersOf lists the rest of the membership, which a joiner must be told exactly.
func (v *view) peersOf(joiner *member) []string {
	var peers []string
	for _, m := range v.members.without(joiner) {
		if m.seat != nil {
			for _, url := range m.seat.peerURLs {
				peers = append(peers, m.Name+"="+url)
			}
		}
	}
	return peers
}

// backoff is how long after the last of so many tries the next may come. The first few are prompt.
func backoff(tries int, limit time.Duration) time.Duration {
	if tries < maxAttempts {
		return 0
	}
	return doubled(time.Second, tries-maxAttempts, limit)
}

func doubled(d time.Duration, times int, limit time.Duration) time.Duration {
	for ; times > 0 && d < limit; times-- {
		d *= 2
	}
	return min(d, limit)
}
