package etcd_test

import (
	"slices"
	"time"

	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/etcd/internal/model"
)

// A fault is something that the world, or the cluster's owner, does. One that needs no victim ignores it.
type fault struct {
	// share is that of the runs in which it may happen.
	share  float64
	strike func(s *simulation, victim *model.Node)
}

var faults = []fault{
	{0.5, (*simulation).crash},
	{0.15, (*simulation).crashAll},
	{0.4, (*simulation).loseDisk},
	{0.15, (*simulation).damageDisk},
	{0.1, (*simulation).loseInstance},
	{0.1, (*simulation).takePort},
	{0.25, (*simulation).pause},
	{0.3, (*simulation).partition},
	{0.15, (*simulation).deafen},
	{0.2, (*simulation).hideHost},
	{0.2, (*simulation).crashOperator},
	{0.5, (*simulation).resize},
	{0.15, (*simulation).loseHost},
	{0.1, (*simulation).drift},
	{0.15, (*simulation).retune},
	{0.08, (*simulation).mistune},
	{0.2, (*simulation).changeVersion},
	{0.1, (*simulation).fragment},
	{0.1, (*simulation).fill},
	{0.1, (*simulation).corrupt},
	{0.03, (*simulation).rotate},
	{0.03, (*simulation).switchTLS},
}

func (s *simulation) firstSpec() etcd.Spec {
	// Most runs do without certificates, which cost more than all else.
	plaintext := s.chance(0.85)
	return etcd.Spec{
		Name: "m", Size: pick(s, 1, 3, 3, 3, 3, 5), Server: server(pick(s, oldPatch, "3.6.17", "3.6.17", "3.7.4", "3.7.4")),
		TLS:      etcd.TLS{Grace: grace, PlaintextClients: plaintext, PlaintextPeers: plaintext},
		Recovery: etcd.Recovery{ReplaceAfter: pick(s, 0, 30*time.Second)},
	}
}

// strike has a client write, and then lets one of the plan's faults happen.
func (s *simulation) strike() {
	nodes := s.world.Nodes()
	if len(nodes) == 0 {
		return
	}
	s.write()
	victim := pick(s, nodes...)
	switch aim := s.rand.IntN(4); {
	case aim == 0:
		victim = nodes[len(nodes)-1]
	case aim == 1 && s.leader() != nil:
		victim = s.leader()
	}
	if s.chance(0.2) {
		s.retire(s.chance(0.7))
	}
	pick(s, s.plan.faults...).strike(s, victim)
	s.disturb()
}

// lasting stages a fault that ends by itself.
func (s *simulation) lasting(what string, n *model.Node, set func(on bool)) {
	s.logf("fault", "%s %s", n.Name, what)
	set(true)
	s.later(s.between(100*time.Millisecond, 15*time.Minute), func() {
		if !slices.Contains(s.gone, n) {
			s.logf("fault", "over: %s %s", n.Name, what)
			set(false)
		}
	})
}

// mayLose reports whether the plan allows the loss of a node's data.
func (s *simulation) mayLose(n *model.Node) bool {
	disk := n.Disk
	n.Disk = nil
	defer func() { n.Disk = disk }()
	return !n.Foreign && (s.plan.reckless || !s.founded || s.revivable())
}

func (s *simulation) crash(n *model.Node) {
	s.logf("fault", "%s is killed", n.Name)
	n.Kill()
}

func (s *simulation) crashAll(*model.Node) {
	for _, n := range s.world.Nodes() {
		if s.chance(0.8) {
			s.crash(n)
		}
	}
}

func (s *simulation) loseDisk(n *model.Node) {
	if s.chance(0.7) {
		s.crash(n)
	}
	if s.mayLose(n) {
		s.logf("fault", "%s loses its data", n.Name)
		n.Wipe()
	}
}

func (s *simulation) damageDisk(n *model.Node) {
	if s.crash(n); n.Disk != nil && s.founded && s.mayLose(n) {
		s.logf("fault", "the log of %s is damaged", n.Name)
		n.Disk.Unreadable = true
	}
}

func (s *simulation) loseInstance(n *model.Node) {
	if s.mayLose(n) {
		s.logf("fault", "the instance of %s is deleted", n.Name)
		s.world.Destroy(n)
	}
}

func (s *simulation) takePort(n *model.Node) {
	s.crash(n)
	s.lasting("has its port taken", n, func(on bool) { n.PortTaken = on })
}

func (s *simulation) pause(n *model.Node) { s.lasting("is paused", n, n.Pause) }

func (s *simulation) partition(n *model.Node) {
	side := 1 + s.rand.IntN(2)
	s.lasting("is cut off from its peers", n, func(on bool) {
		if n.Side = 0; on {
			n.Side = side
		}
	})
}

func (s *simulation) deafen(n *model.Node) {
	s.lasting("is cut off from clients and operators", n, func(on bool) { n.Deaf = on })
}

func (s *simulation) hideHost(n *model.Node) {
	s.lasting("is out of the Runtime's sight", n, func(on bool) { n.Hidden = on })
	switch s.rand.IntN(3) {
	case 0:
		s.crash(n)
	case 1:
		s.partition(n)
		s.deafen(n)
	}
}

func (s *simulation) loseHost(n *model.Node) {
	if s.founded && s.mayLose(n) {
		s.logf("fault", "the host of %s is gone for good", n.Name)
		s.gone, n.Hidden = append(s.gone, n), true
		n.Kill()
		n.Wipe()
	}
}

func (s *simulation) crashOperator(*model.Node) { pick(s, s.operators...).crash() }

func (s *simulation) resize(*model.Node) {
	s.spec.Size = pick(s, 1, 3, 3, 5, 5, 7)
	s.logf("spec", "size %d", s.spec.Size)
}
