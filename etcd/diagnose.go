package etcd

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/operon-dev/operon/instance"
)

// When to call again.
const (
	afterStep = 10 * time.Millisecond
	inMotion  = 200 * time.Millisecond
	atRest    = time.Second
)

const (
	// patience is how long a member may be silent before the cluster counts as stalled.
	// Such a member is left alone for longer: it may be loading its data.
	patience = 30 * time.Second
	// relapse is how long after a start the previous failure is still expected, which keeps a crash loop's status steady.
	relapse = 10 * time.Second
)

// A finding is a State with its cause.
type finding struct {
	state           State
	reason, message string
}

func stalled(reason, format string, args ...any) *finding {
	return &finding{Stalled, reason, fmt.Sprintf(format, args...)}
}

func progressing(reason, format string, args ...any) *finding {
	return &finding{Progressing, reason, fmt.Sprintf(format, args...)}
}

func (f *finding) status() Status {
	s := Status{State: f.state, Reason: f.reason, Message: f.message, RetryAfter: atRest}
	if f.state == Progressing {
		s.RetryAfter = inMotion
	}
	return s
}

func (v *view) status() Status { return v.statusOf(v.diagnose()) }

func (v *view) statusOf(f *finding) Status {
	s := f.status()
	s.Available, s.Version = v.available(), string(v.oldestVersion())
	for _, m := range v.members {
		s.Members = append(s.Members, Member{
			Name: m.Name, Role: m.Role, Leader: m.leads(), Healthy: m.healthy() && !m.lost && !m.corrupt,
			Handle: m.instance.Handle, Storage: m.instance.Storage, Host: m.instance.Host,
			Version: string(m.Version), Size: m.report.size, SizeInUse: m.report.sizeInUse,
		})
		if m.Role == Voter && !m.corrupt && v.offered(m) && v.record.clientURL(m.instance) != "" {
			s.Endpoints = append(s.Endpoints, v.record.clientURL(m.instance))
		}
	}
	s.Credentials, s.Restored, s.Backups = v.record.credentials(), v.record.restoration(), v.record.Backups
	return s
}

// diagnose returns the gravest finding.
func (v *view) diagnose() *finding {
	for _, check := range []func() *finding{
		v.checkStrangers, v.checkRecovery, v.checkAdoption, v.checkCertificates, v.checkDisks, v.checkCorruption,
		v.checkTrial, v.checkCrashes, v.checkDefragmenting, v.checkSilence, v.checkAbsence, v.checkQuorum, v.checkJoins,
		v.checkSpace, v.checkMembers, v.checkGate, v.checkRollout, v.checkFragments, v.checkTrust,
	} {
		if f := check(); f != nil {
			return f
		}
	}
	return &finding{Settled, "Healthy", fmt.Sprintf("%d of %d members are healthy.", v.size, v.size)}
}

func bootstrapping() *finding { return progressing("Bootstrapping", "Starting the first member.") }

func recordLost(instances []instance.Instance) Status {
	s := stalled("RecordLost", "The cluster has instances, but the record with its keys is gone. Nothing will be started, stopped or deleted. "+
		"Restore the record from a backup, or delete the cluster with its data and create it again.").status()
	for _, inst := range instances {
		s.Members = append(s.Members, Member{Name: inst.Name, Handle: inst.Handle, Storage: inst.Storage})
	}
	return s
}

func (v *view) checkStrangers() *finding {
	if names := v.strangers(); len(names) > 0 {
		return stalled("UnknownMember", "The cluster's record does not know %s, so the membership will not be changed. "+
			"Restore the latest record, or remove what does not belong.", list(names))
	}
	return nil
}

func (v *view) checkDisks() *finding {
	voters := v.voters()
	lost := voters.where(v.wiped)
	if len(lost) == 0 || len(voters)-len(lost) >= quorum(len(voters)) {
		return nil
	}
	advice := v.recoveryAdvice()
	if v.available() {
		advice = "A quorum still answers, from files that are held open: take a backup now, and restore that. Once it is too late: " + advice
	}
	if len(lost) == len(voters) {
		return stalled("DataLost", "The data of every member (%s) is gone, and the cluster will not be started empty. %s", list(lost.names()), advice)
	}
	rest := voters.where(func(m *member) bool { return !v.wiped(m) })
	return stalled("QuorumDataLost", "The data of %s is gone. What is left, on %s, is no quorum and may lack recent writes; it is kept, so copy it first. %s",
		list(lost.names()), list(rest.names()), advice)
}

// checkCrashes finds a member that keeps exiting and is not about to be replaced.
func (v *view) checkCrashes() *finding {
	for _, m := range v.members {
		cause := v.failure(m)
		switch {
		case m.Role == Leaving:
		case (m.stopped() || !m.exists() && !m.lost) && m.StartError != "" && m.Streak >= maxAttempts:
			return stalled("StartFailed", "%s cannot be started (%s). Remove the cause, and it will be tried again.%s", m.Name, m.StartError, v.heldBack(m))
		case cause == "" || m.lost || m.Role != Voter && v.record.bootstrapped():
		case cause.portTaken():
			return stalled("PortInUse", "%s cannot start because another program has its port (%s). End that program, and the member will be restarted.", m.Name, cause)
		case m.Attempts >= maxAttempts && !v.canSpare(m):
			return stalled("MemberCrashing", "%s keeps exiting (%s), and there is no quorum to replace it from. Its data in %s is kept: "+
				"read its log and remove the cause, and it will be restarted.%s", m.Name, cause, m.instance.Storage, v.heldBack(m))
		}
	}
	return nil
}

// heldBack is a sentence for a member that fails on a server which the spec no longer names.
func (v *view) heldBack(m *member) string {
	if m.Launch.known() && !v.gate.open && !v.dueLaunch(m).runs(v.goal.Build) {
		return " It runs its former server, and must do so until the cluster is ready for the new one."
	}
	return ""
}

// failure is why a member last failed to start, unless it seems to have got over that.
func (v *view) failure(m *member) failure {
	if m.stopped() || m.running() && !v.passed(relapse, m.StartedAt) {
		return m.Failure
	}
	return ""
}

func (v *view) checkSilence() *finding {
	for _, m := range v.members.with(Joining, Learner, Voter) {
		switch {
		case !m.running() || !v.silentFor(m, patience) || m.Defragmenting || v.replaceable(m):
		case m.instance.Waiting != "":
			return stalled("MemberWaiting", "%s has yet to begin (%s). Remove the cause, or change what it asks for.", m.Name, m.instance.Waiting)
		case m.foreign() && v.available():
			return stalled("MemberUnresponsive", "%s, which someone else started, does not answer. Bring it back, or it is replaced after %v.", m.Name, v.replaceAfter())
		case m.Role == Voter && v.available() || !v.record.bootstrapped():
			return stalled("MemberUnresponsive", "%s is running (%s) but does not answer. Read its log. If it stays silent, or if you end it, it is restarted on its data.",
				m.Name, m.instance.Handle)
		}
	}
	return nil
}

func (v *view) checkQuorum() *finding {
	voters := v.voters()
	running, needed := voters.where((*member).running), quorum(len(voters))
	absent := voters.where(func(m *member) bool { return m.unreachable() && !m.answers() })
	gone := voters.where(func(m *member) bool { return m.lost || slices.Contains(absent, m) })
	// A member does not answer at all from its start until it has seen a leader.
	hopeful := voters.where(func(m *member) bool { return m.answers() || m.running() && m.Attempts > 0 })
	switch {
	case v.available():
		return nil
	case !v.record.bootstrapped():
		return bootstrapping().noting(v.members)
	case len(absent) > 0 && len(voters)-len(gone) < needed:
		return stalled("QuorumLost", "There is no quorum without %s. %s does not answer, and %s. It may still have its data: bring it back. If that cannot be done: %s",
			list(gone.names()), absent[0].Name, absent[0].absence(), v.recoveryAdvice())
	case len(running) < needed:
		return progressing("QuorumLost", "Only %d of %d members are running, which is no quorum. The others are restarted on their data.", len(running), len(voters))
	case running.first(func(m *member) bool { return !v.silentFor(m, patience) }) == nil:
		return stalled("QuorumLost", "Enough members are running, but no quorum answers. Read their logs and check that they can reach each other. "+
			"One that stays silent, or that you end, is restarted on its data.")
	case len(hopeful) < needed:
		return progressing("QuorumLost", "Only %d of %d members answer, which is no quorum.", len(voters.where((*member).answers)), len(voters))
	}
	return progressing("NoLeader", "Waiting for the members to elect a leader.").noting(voters)
}

// noting adds why the first of the members that has yet to begin is waiting.
func (f *finding) noting(ms members) *finding {
	if m := ms.first(func(m *member) bool { return m.instance.Waiting != "" }); m != nil {
		f.message += fmt.Sprintf(" %s has yet to begin (%s).", m.Name, m.instance.Waiting)
	}
	return f
}

func (v *view) checkJoins() *finding {
	if failed := v.record.FailedJoins; failed.Count > 1 {
		return stalled("JoinFailing", "New members keep failing to join (%s). They never counted towards quorum. Remove the cause; another will be tried.", failed.LastCause)
	}
	return nil
}

func (v *view) checkMembers() *finding {
	voters := v.voters()
	if m := voters.first(func(m *member) bool { return m.lost || v.replaceable(m) }); m != nil {
		return progressing("ReplacingMember", "Replacing %s: %s.", m.Name, m.fault())
	}
	unhealthy, retiring := voters.where(func(m *member) bool { return !m.healthy() }), voters.where((*member).retiring)
	leftover := v.members.first(func(m *member) bool { return m.Role == Joining || m.Role == Learner || m.discardable() })
	switch {
	case len(unhealthy) == 1 && v.available() && (unhealthy[0].onTrial() || unhealthy[0].stopped() && v.isOutdated(unhealthy[0])):
		return progressing("RollingOut", "Restarting members one at a time. Waiting for %s to answer.", unhealthy[0].Name).noting(unhealthy)
	case len(unhealthy) > 0:
		return progressing("MemberDown", "Waiting for %s to answer.", list(unhealthy.names())).noting(unhealthy)
	case len(retiring) > 0 && retiring[0].foreign():
		return v.checkForeign().noting(v.members)
	case len(retiring) > 0 && v.record.Upgrade.Downgrade == 0:
		return progressing("ReplacingMember", "Replacing %s, one at a time: a successor joins before each goes.", list(retiring.names())).noting(v.members)
	case len(voters) < v.size:
		return progressing("Growing", "%d of %d members are voters; the next joins as a learner.", len(voters), v.size).noting(v.members)
	case len(voters) > v.size:
		return progressing("Shrinking", "Removing members one at a time, from %d to %d.", len(voters), v.size)
	case leftover != nil || len(v.straySeats) > 0 || len(v.latecomers) > 0:
		return progressing("CleaningUp", "Removing what is left of members that are not needed.")
	}
	return nil
}

func list(names []string) string { return strings.Join(names, ", ") }
