package etcd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/operon-dev/operon/instance"
)

// stagingTimeout is when an instance that is still being filled is taken for the remains of a crash.
const stagingTimeout = 6 * time.Hour

// recover returns the steps of a restore or a recovery, and whether they stand in for all others.
//
// Data is replaced in three moves: the members are retired in the record, they are stopped, and the staged instance
// becomes the only member of a cluster with a new ID. A snapshot is staged before the first, and a survivor after the second.
func (v *view) recover() (steps []step, alone bool) {
	if v.unrecordedSuccessor() != "" {
		return nil, true
	}
	r := &v.record.Recovery
	v.noteLoss()
	v.noteReplaced()
	if why := v.stagingFault(); why != "" {
		// Nothing is left waiting, to replace the data at some later time when nobody expects it.
		abandoned := r.Staging.Instance
		r.Staging = staging{}
		if v.instanceNamed(abandoned).State == instance.Stopped {
			return []step{{verb: discardStaged, name: abandoned, why: why}}, true
		}
	}
	whole := step{name: v.record.Name}
	switch {
	case r.Fencing || r.Staging.ready() && len(v.members) == 0:
		if steps = v.fence(); len(steps) == 0 && r.Staging.ready() && v.fenceObstacle() == "" {
			whole.verb = switchOver
			return []step{whole.because("it goes on from " + r.Staging.source())}, true
		}
		return slices.Concat(steps, v.tidy()), true
	case r.Staging.ready() || r.Recovering && v.fromSurvivor() && !r.Staging.requested():
		v.retire()
		whole.verb = retireAll
		return []step{whole}, true
	}
	return v.tidy(), v.awaitsRestore()
}

// unrecordedSuccessor names a restored member that has run and is not in the record, which must then be from before
// that restore. Its members have been replaced, and restarting them would make a second cluster.
func (v *view) unrecordedSuccessor() string {
	for _, inst := range v.seen.instances {
		later := strings.HasPrefix(inst.Name, v.record.stagingPrefix()) && !v.record.wasStaging(inst.Name)
		if hasRun(inst) && (later || inst.Name == v.record.Recovery.Staging.Instance) {
			return inst.Name
		}
	}
	return ""
}

func hasRun(inst instance.Instance) bool { return inst.State == instance.Running || inst.Exit != nil }

func (v *view) awaitsRestore() bool {
	r := v.record.Recovery
	return !v.record.bootstrapped() && (v.spec.Recovery.AwaitRestore || r.Awaited || r.Staging.Instance != "")
}

// instanceNamed returns the zero Instance for one that is gone.
func (v *view) instanceNamed(name string) instance.Instance {
	if i := slices.IndexFunc(v.seen.instances, func(inst instance.Instance) bool { return inst.Name == name }); i >= 0 {
		return v.seen.instances[i]
	}
	return instance.Instance{}
}

// reached is the highest revision that the cluster is known to have had.
func (v *view) reached() int64 {
	revision := max(v.record.Recovery.Reached, v.record.Recovery.Latest.Revision, v.record.Backups.Latest.Revision)
	for _, m := range v.members {
		revision = max(revision, m.report.revision)
	}
	return revision
}

// stagingFault says why the staged instance will not be used, if there is one and it will not.
func (v *view) stagingFault() string {
	r := v.record.Recovery
	switch s, inst := r.Staging, v.instanceNamed(r.Staging.Instance); {
	case s.Instance == "":
		return ""
	case !s.requested() && !r.Recovering:
		return "the recovery is no longer called for"
	case !s.requested() && !r.Fencing && v.fromSurvivor():
		return "a survivor has turned up"
	case !s.ready():
		if v.now.Sub(s.Began) > stagingTimeout {
			return "it was never filled"
		}
		return ""
	case inst.State != instance.Stopped || inst.Empty:
		return "its data is gone or out of reach"
	case v.reached() > s.Revision-revisionMargin/2:
		return "the cluster has come too near to its revision"
	case !r.Fencing:
		return v.fenceObstacle()
	}
	return ""
}

// retirees are those to be fenced, whether or not they have been retired yet.
func (v *view) retirees() []retiree {
	if v.record.Recovery.Fencing {
		return v.record.Recovery.Old
	}
	var old []retiree
	for _, m := range v.members {
		launches := []launch{m.Former, m.Launch, v.goal}
		served := launches[slices.IndexFunc(launches, func(l launch) bool { return l.known() && !v.tooOld(l) || l.is(v.goal) })]
		old = append(old, retiree{Name: m.Name, Role: m.Role, Survivor: slices.Contains(v.survivors(), m), Build: served.Build})
	}
	return old
}

// fenceObstacle says why the old members might live on as a second cluster, if they might.
//
// Those that cannot be reached cannot be stopped. They are harmless while they are too few for a quorum, since the others
// never run again.
func (v *view) fenceObstacle() string {
	if names := v.strangers(); len(names) > 0 {
		return fmt.Sprintf("the record does not know %s, which might go on serving; remove what does not belong", list(names))
	}
	if v.members.first((*member).foreign) != nil || v.spec.Adopt != nil && !v.record.bootstrapped() {
		return "members that someone else started cannot be stopped from here; finish the takeover, or restore into a new cluster"
	}
	var voters int
	var loose []string
	for _, m := range v.retirees() {
		if m.Role == Voter {
			voters++
		}
		outOfReach := v.instanceNamed(m.Name).State == instance.Unreachable || slices.Contains(v.seen.unlisted, m.Name)
		if (m.Role == Voter || m.Role == Learner) && !m.Fenced && outOfReach && !slices.Contains(v.spec.Recovery.AssumeStopped, m.Name) {
			loose = append(loose, m.Name)
		}
	}
	if !couldGoOn(len(loose), voters) {
		return ""
	}
	return fmt.Sprintf("%s cannot be reached to be stopped, and could go on as a second cluster; "+
		"bring them back, or make sure that they are off for good and name them in recovery.assumeStopped", list(loose))
}

// couldGoOn reports whether so many members could be a quorum by themselves.
// The record may be one change behind, so a learner may have got its vote, or a voter been removed.
func couldGoOn(members, voters int) bool { return members >= quorum(max(voters-1, 0)) }

// retire takes every member out of the record. That is saved before any is stopped, so none is restarted.
func (v *view) retire() {
	r := &v.record.Recovery
	r.Old, r.Reached = v.retirees(), v.reached()
	r.Fencing, v.record.Members = true, nil
}

// fence stops the old members, but for survivors that [Cluster.RecoverIfDue] runs in isolation to read them.
func (v *view) fence() []step {
	r := &v.record.Recovery
	r.Old = slices.Clone(r.Old)
	var steps []step
	for i, m := range r.Old {
		switch inst := v.instanceNamed(m.Name); {
		case inst.State == instance.Unreachable:
		case inst.State != instance.Running:
			r.Old[i].Fenced = true
		case !m.Fenced || !r.Recovering || r.Staging.ready():
			steps = append(steps, step{verb: fence, name: m.Name})
		}
	}
	return steps
}

// noteReplaced forgets replaced members that are gone.
func (v *view) noteReplaced() {
	latest := &v.record.Recovery.Latest
	latest.Kept = slices.DeleteFunc(slices.Clone(latest.Kept), func(name string) bool { return v.instanceNamed(name).Name == "" })
}

// tidy deals with what restores have left: replaced members, one of which may turn up running, and stagings given up.
func (v *view) tidy() []step {
	r := v.record.Recovery
	var steps []step
	for _, inst := range v.seen.instances {
		switch kept := slices.Contains(r.Latest.Kept, inst.Name); {
		case kept && inst.State == instance.Running:
			steps = append(steps, step{verb: fence, name: inst.Name})
		case inst.State == instance.Unreachable && inst.Drift != instance.NeedsReplacement:
		case kept:
			if v.spec.Recovery.DiscardReplaced && v.available() && len(v.soundVoters()) >= v.size {
				steps = append(steps, step{verb: discardReplaced, name: inst.Name})
			}
		case inst.Name == r.Staging.Instance || v.record.member(inst.Name) != nil || v.record.replaced(inst.Name):
		case v.record.wasStaging(inst.Name) && !hasRun(inst):
			steps = append(steps, step{verb: discardStaged, name: inst.Name})
		}
	}
	return steps
}

const (
	retireAll       verb = "retire the members of"
	fence           verb = "fence"
	switchOver      verb = "switch over"
	discardStaged   verb = "discard staged"
	discardReplaced verb = "discard replaced"
)

var recoveryVerbs = verbs{
	retireAll:       {Action{"MembersRetired", "Retired the members of %s, whose data is to be replaced"}, (*pass).tell},
	fence:           {Action{"MemberFenced", "Stopped %s for good, and kept its data"}, (*pass).stop},
	switchOver:      {Action{"DataRestored", "Replaced the data of %s"}, (*pass).switchOver},
	discardStaged:   {Action{"InstanceRemoved", "Deleted %s, a copy for a restore that was given up"}, (*pass).discard},
	discardReplaced: {Action{"InstanceRemoved", "Deleted the instance and data of %s, which a restore replaced"}, (*pass).discard},
}

// switchOver makes the staged instance the only member. It is then a stopped voter like any other, and is started on its data.
func (p *pass) switchOver(ctx context.Context, _ step) error {
	old, s, now := p.record.Recovery, p.record.Recovery.Staging, p.now()
	next := recoveryRecord{Base: old.Base, BaseAt: old.BaseAt, BaseRevision: old.BaseRevision, Done: slices.Clone(old.Done), Latest: Restoration{
		ID: s.ID, File: s.File, Survivor: s.Survivor, At: now, Revision: s.Revision, Loss: s.loss(old.Reached), Kept: slices.Clone(old.Latest.Kept),
	}}
	for _, m := range old.Old {
		next.Latest.Kept = append(next.Latest.Kept, m.Name)
	}
	if s.File != "" {
		next.Base, next.BaseAt, next.BaseRevision = s.File, now, s.DataRevision
	}
	if s.requested() {
		next.Done = append(next.Done, s.ID)
	}
	p.record.forgetData()
	p.record.Recovery, p.record.ClusterID = next, s.ClusterID
	p.record.Members = []memberRecord{{Name: s.Instance, Role: Voter, StartedAt: now, Launch: s.Launch}}
	return p.save(ctx)
}
