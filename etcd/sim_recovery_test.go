package etcd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/etcd/internal/model"
	"github.com/operon-dev/operon/internal/pause"
)

// recoveryShare is small because etcd's own restore runs, on real files.
const recoveryShare = 0.04

// A rescue is what the simulation knows of replacing the cluster's data.
type rescue struct {
	// wantsBackup and wanted are what the cluster's owner has asked for. backedUp is the latest file.
	wantsBackup bool
	wanted      *etcd.RestoreRequest
	requests    int
	backedUp    string

	// snapshots are by the number in their files, and staged by the ID of the cluster that each would begin.
	snapshots []*model.Entry
	staged    map[uint64]*model.Entry

	// fencing and switchedAt follow the record.
	fencing    bool
	switchedAt time.Time
	// replaced are the nodes of earlier clusters. escaped are those that the Runtime could not stop.
	replaced, escaped map[*model.Node]bool
}

func (s *simulation) planRecovery() {
	s.plan.recovers, s.plan.reckless = true, true
	s.staged, s.replaced, s.escaped = map[uint64]*model.Entry{}, map[*model.Node]bool{}, map[*model.Node]bool{}
	policy := &s.spec.Recovery
	policy.FromSurvivor, policy.FromBackup, policy.DiscardReplaced, policy.After = s.chance(0.6), s.chance(0.5), s.chance(0.5), pick(s, 0, 10*time.Second)
	s.logf("plan", "recovery %+v", *policy)
	for range 1 + len(s.plan.faults)/4 {
		s.plan.faults = append(s.plan.faults, fault{strike: (*simulation).loseMost}, fault{strike: (*simulation).askRestore},
			fault{strike: pick(s, (*simulation).loseAhead, (*simulation).hideMost)})
	}
	s.spec.Size = pick(s, 3, 3, 5)
	helper := newOperator(s, "R")
	helper.helps, s.wantsBackup = true, true
	s.operators = append(s.operators, helper)
}

func (s *simulation) loseMost(spared *model.Node) {
	for _, n := range s.world.Nodes() {
		if n != spared {
			pick(s, s.loseDisk, s.loseDisk, s.damageDisk, s.loseHost, s.hideHost)(n)
		}
	}
}

// loseAhead leaves two survivors, of which one is behind.
func (s *simulation) loseAhead(behind *model.Node) {
	s.crash(behind)
	if leader := s.leader(); leader != nil {
		leader.Put(100)
		for _, n := range s.world.Nodes() {
			if s.crash(n); n != behind && n != leader {
				s.loseDisk(n)
			}
		}
	}
}

// hideMost leaves a quorum that works, where no operator can see it.
func (s *simulation) hideMost(spared *model.Node) {
	for _, n := range s.world.Nodes() {
		if n != spared {
			s.lasting("is out of every operator's reach", n, func(on bool) { n.Hidden, n.Deaf = on, on })
		}
	}
	s.partition(spared)
}

func (s *simulation) askRestore(*model.Node) {
	if s.wantsBackup = s.backedUp == "" || s.chance(0.3); !s.wantsBackup && s.wanted == nil {
		s.requests++
		s.wanted = &etcd.RestoreRequest{ID: strconv.Itoa(s.requests), File: s.backedUp}
		s.logf("spec", "restore %s", s.backedUp)
	}
}

// help does the long work that Reconcile leaves to its caller.
func (o *operator) help(life context.Context, cluster *etcd.Cluster) {
	for wait := time.Second; pause.For(life, wait+o.latency(o.name, wait)); wait = min(wait*3/2, time.Minute) {
		ctx := context.WithValue(life, passKey{}, &simPass{operator: o, began: time.Now()})
		var asked rescue
		var spec etcd.Spec
		o.world.Look(func() { asked, spec = o.rescue, o.spec })
		err := cluster.RecoverIfDue(ctx, spec)
		if asked.wantsBackup {
			if b, err := cluster.Backup(ctx, "sim"); err == nil {
				o.world.Look(func() { o.wantsBackup, o.backedUp = false, b.File })
			}
		}
		if asked.wanted != nil {
			switched, restoreErr := cluster.Restore(ctx, spec, *asked.wanted)
			o.world.Look(func() {
				if switched || errors.Is(restoreErr, etcd.ErrBadSnapshot) {
					o.wanted = nil
				}
			})
			err = errors.Join(err, restoreErr)
		}
		o.world.Look(func() {
			if said := fmt.Sprint(err); said != o.said && life.Err() == nil {
				o.said = said
				o.logf(o.name, "= error: %s", said)
			}
		})
		select {
		case <-o.nudge:
			wait = time.Second
		default:
		}
	}
}

var recordedCluster = regexp.MustCompile(`"clusterID":"(\d+)","keys"`)

// noteRecord follows the two moments of a restore that only the record shows: the point of no return, and the switch.
func (s *simulation) noteRecord(record []byte) {
	if !s.plan.recovers {
		return
	}
	fencing := bytes.Contains(record, []byte(`"fencing":true`))
	if policy := s.spec.Recovery; fencing && !s.fencing && s.requests == 0 && !policy.FromSurvivor && !policy.FromBackup {
		s.failf("the members are retired, with no request and no policy")
	}
	s.fencing = fencing
	var id uint64
	if match := recordedCluster.FindSubmatch(record); match != nil {
		id, _ = strconv.ParseUint(string(match[1]), 10, 64)
	}
	first := s.staged[id]
	if first == nil || id == s.clusterID {
		return
	}
	s.logf("sim", "the record switches to the new data")
	for _, n := range s.world.Nodes() {
		if n.Disk == nil || n.Disk.ClusterID != id {
			s.replaced[n], s.escaped[n] = true, n.Running()
		}
	}
	s.clusterID, s.agreed, s.acknowledged, s.switchedAt, s.offered, s.founded = id, first, first.Written, time.Now(), nil, true
}

// isolated reports whether a node runs as a cluster of its own, out of its clients' reach.
func (s *simulation) isolated(n *model.Node) bool {
	address := n.Name + ".invalid:2379"
	return n.Flag("force-new-cluster") != "" && s.latestClient != nil &&
		(n.Serving() == nil || s.world.Refuses(s.latestClient, "http://"+address) && s.world.Refuses(s.latestClient, "https://"+address))
}

// outlives reports whether a node is left over from before a restore, and has no quorum to serve more than stale reads.
func (s *simulation) outlives(n *model.Node) bool { return s.escaped[n] && !n.Leads() }

func (s *simulation) checkDiscard(p *simPass, n *model.Node) {
	if s.replaced[n] && s.staged[n.Disk.ClusterID] == nil && !s.spec.Recovery.DiscardReplaced {
		s.failf("%s deletes %s, which a restore replaced, unasked", p.name, n.Name)
	}
}

// checkRestored sees to it that the Status owns up to a replacement of the data.
func (s *simulation) checkRestored(p *simPass, status etcd.Status) {
	switch told := status.Restored != nil && status.Restored.Loss != ""; {
	case told && s.switchedAt.IsZero():
		s.failf("the status tells of a restore that never was")
	case !told && !s.switchedAt.IsZero() && p.began.After(s.switchedAt) && status.State != "":
		s.failf("the data was replaced, and the status does not say so")
	}
}
