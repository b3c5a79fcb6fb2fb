package etcd

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const defaultRecoverAfter = 5 * time.Minute

// Recovery says what may be done once members are gone for good.
type Recovery struct {
	// ReplaceAfter is how long a member may be both out of the Runtime's sight and silent before the others, if they are
	// a sound quorum, replace it. Zero means five minutes.
	ReplaceAfter time.Duration

	// FromSurvivor lets a cluster whose quorum is gone for good go on from the most advanced voter that has its data.
	// Writes that had not reached that member are lost. It needs calls to [Cluster.RecoverIfDue].
	FromSurvivor bool
	// FromBackup lets such a cluster go on from its latest good backup; with FromSurvivor, only if no survivor will do.
	// Writes since that backup are lost. It needs calls to [Cluster.RecoverIfDue].
	FromBackup bool
	// After is how long the quorum must have been gone before either. Zero means five minutes.
	After time.Duration
	// AssumeStopped names members that the Runtime cannot reach, and that a person knows to be off for good.
	// A restore or a recovery waits as long as other such members could form a quorum of their own.
	AssumeStopped []string

	// AwaitRestore keeps a new cluster from starting empty: it waits for [Cluster.Restore].
	// It means nothing to a cluster that has started.
	AwaitRestore bool
	// DiscardReplaced deletes the members that a restore or a recovery has replaced, with their data,
	// once all the new ones are healthy. Otherwise they are kept, stopped.
	DiscardReplaced bool
}

func (r Recovery) validate() error {
	switch {
	case r.ReplaceAfter < 0:
		return fmt.Errorf("recovery.replaceAfter is %v: use a positive time, or 0 for the default", r.ReplaceAfter)
	case r.After < 0:
		return fmt.Errorf("recovery.after is %v: use a positive time, or 0 for the default", r.After)
	}
	return nil
}

// noteLoss keeps the time since which the quorum has been gone, and ends a recovery that has touched nothing yet
// once it is no longer needed or allowed.
func (v *view) noteLoss() {
	r := &v.record.Recovery
	switch {
	case r.Fencing:
		return
	case len(v.goneVoters()) == 0:
		r.LostSince = time.Time{}
	case r.LostSince.IsZero() || r.LostSince.After(v.now):
		r.LostSince = v.now
	}
	if r.Recovering = v.recoveryDue() && v.fenceObstacle() == ""; !r.Recovering {
		r.Failure = Failure{}
	}
}

// goneVoters returns the voters that no restart will bring back, if the others are no quorum.
//
// Silence alone is no such sign: the fault could be on the way from here. Nor is crashing, if all that are left do it:
// a bad program would end them all, and good data is not to be replaced for that.
func (v *view) goneVoters() members {
	voters := v.voters()
	missing := func(m *member) bool { return v.wiped(m) || m.unreachable() && !m.answers() }
	gone := voters.where(func(m *member) bool {
		return missing(m) || m.Attempts >= maxAttempts && v.failure(m) != "" && !m.Failure.portTaken() && !m.onTrial()
	})
	if len(gone) == len(voters) {
		gone = voters.where(missing)
	}
	if v.available() || len(voters)-len(gone) >= quorum(len(voters)) {
		return nil
	}
	return gone
}

func (v *view) wiped(m *member) bool { return m.lost || v.failure(m).foundNoData() }

// survivors are the voters whose data can be had.
func (v *view) survivors() members {
	return v.voters().where(func(m *member) bool { return !v.wiped(m) && !m.unreachable() })
}

func (v *view) fromSurvivor() bool { return v.spec.Recovery.FromSurvivor && len(v.survivors()) > 0 }

// recoveryAllowed reports whether the quorum is gone, and the policy offers a way on.
func (v *view) recoveryAllowed() bool {
	return !v.record.Recovery.LostSince.IsZero() && (v.fromSurvivor() || v.spec.Recovery.FromBackup)
}

func (v *view) recoverAt() time.Time {
	return v.record.Recovery.LostSince.Add(cmp.Or(v.spec.Recovery.After, defaultRecoverAfter))
}

func (v *view) recoveryDue() bool { return v.recoveryAllowed() && !v.now.Before(v.recoverAt()) }

// checkRecovery comes before every other finding but strangers.
func (v *view) checkRecovery() *finding {
	r := v.record.Recovery
	switch obstacle := v.fenceObstacle(); {
	case v.unrecordedSuccessor() != "":
		return stalled("UnknownMember", "The cluster's record is from before the restore that started %s, so nothing will be started or stopped. "+
			"Restore the latest record, or remove what does not belong.", v.unrecordedSuccessor())
	case obstacle != "" && (r.Fencing || v.recoveryDue()):
		return stalled("FenceNeeded", "The cluster has no quorum, and its data cannot be replaced: %s.", obstacle)
	case r.Staging.ready() && len(v.members)+len(r.Old) == 0:
		return progressing("Restoring", "Going on from %s.", r.Staging.source())
	case r.Staging.ready():
		return progressing("Restoring", "Stopping the old members, to go on from %s. %s", r.Staging.source(), r.Staging.loss(v.reached()))
	case r.Staging.Instance != "" && (r.Fencing || r.Recovering || v.awaitsRestore()):
		return progressing("Restoring", "Copying the data of %s to %s.", r.Staging.source(), r.Staging.Instance)
	case r.Recovering && r.Failure.Count > 0:
		return stalled("RecoveryFailing", "The quorum is gone, and recovery has failed (%s). Remove the cause and it will be tried again, or restore a backup.", r.Failure.Cause)
	case r.Recovering:
		return progressing("Recovering", "The quorum is gone. Seeking the latest data to go on from, as the recovery policy allows.")
	case r.Fencing:
		return stalled("RestoreInterrupted", "The old members were stopped for a restore, whose data has since been lost. Their own data is kept. Repeat the restore.")
	case v.startsRestored():
		return progressing("Restoring", "Starting %s on the data of %s.", v.members[0].Name, cmp.Or(r.Latest.File, r.Latest.Survivor)).noting(v.members)
	case v.awaitsRestore():
		return progressing("AwaitingRestore", "The cluster will not start empty: it waits for a snapshot to be restored.")
	case v.recoveryAllowed():
		source := "the latest good backup, and writes since then will be lost"
		if v.fromSurvivor() {
			source = fmt.Sprintf("its most advanced survivor (%s), and writes that had not reached it will be lost", list(v.survivors().names()))
		}
		return progressing("QuorumLost", "There is no quorum without %s. Unless that is mended by %s, the cluster goes on from %s.",
			list(v.goneVoters().names()), moment(v.recoverAt()), source)
	}
	return nil
}

// startsRestored reports whether the only member has restored data, has yet to serve it, and shows no sign of trouble.
func (v *view) startsRestored() bool {
	if len(v.members) != 1 || !v.record.wasStaging(v.members[0].Name) {
		return false
	}
	m := v.members[0]
	return m.Version == "" && !m.healthy() && !m.lost && !m.unreachable() && m.Failure == "" && m.StartError == "" && !v.silentFor(m, patience)
}

// recoveryAdvice ends the message of a cluster that has lost its quorum for good.
func (v *view) recoveryAdvice() string {
	advice := "Bring back what is missing, which loses nothing; or restore a backup, which loses the writes since"
	if survivors := v.survivors(); len(survivors) > 0 {
		advice += fmt.Sprintf("; or set recovery.fromSurvivor to go on from %s, which loses the writes that had not got there", list(survivors.names()))
	}
	return advice + "."
}

// A Restoration is the latest time that the cluster's data was replaced.
type Restoration struct {
	// ID is that of the [RestoreRequest]. It is empty for a recovery under [Spec.Recovery].
	ID string `json:"id,omitempty"`
	// File is the snapshot that the data came from, or else Survivor is the member.
	File     string `json:"file,omitempty"`
	Survivor string `json:"survivor,omitempty"`
	// At is when the switch was made.
	At time.Time `json:"at"`
	// Revision is where the cluster went on: past any that it had reached, with all before it compacted.
	Revision int64 `json:"revision"`
	// Loss tells a person which writes may be lost.
	Loss string `json:"loss"`
	// Kept names the members that this or an earlier one replaced, whose instances and data are still there.
	Kept []string `json:"kept,omitempty"`
}

func (r *record) restoration() *Restoration {
	latest := r.Recovery.Latest
	if latest.At.IsZero() {
		return nil
	}
	latest.Kept = slices.Clone(latest.Kept)
	return &latest
}
