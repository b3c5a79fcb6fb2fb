package etcd_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/etcd/internal/model"
	"github.com/operon-dev/operon/internal/pause"
)

const (
	grace = 4 * time.Minute
	month = 30 * 24 * time.Hour
)

func (s *simulation) rotate(*model.Node) {
	if s.spec.Adopt != nil {
		return
	}
	s.spec.TLS = etcd.TLS{Grace: grace, Rotation: pick(s, "x", "y", "z")}
	s.logf("spec", "TLS under authorities %s", s.spec.TLS.Rotation)
}

func (s *simulation) switchTLS(*model.Node) {
	if s.spec.Adopt != nil {
		return
	}
	s.spec.TLS = etcd.TLS{Grace: grace, PlaintextClients: s.chance(0.5), PlaintextPeers: s.chance(0.5)}
	s.logf("spec", "plaintext for clients: %t, and for peers: %t", s.spec.TLS.PlaintextClients, s.spec.TLS.PlaintextPeers)
}

// neglect sometimes keeps the operators away until certificates are due or have ended, and returns for how long.
func (s *simulation) neglect() time.Duration {
	if s.spec.TLS.PlaintextPeers || !s.chance(0.2) {
		return 0
	}
	months := pick[time.Duration](s, 9, 13)
	s.logf("fault", "no operator runs for %d months", months)
	s.absentUntil, s.plan.handshakes = time.Now().Add(months*month), true
	for _, o := range s.operators {
		o.kill()
	}
	return months * month
}

// A client is what a Status has told one.
type client struct {
	*model.Client
	credentials etcd.Credentials
	endpoints   []string
	// toldAt is the last time that a Status said so.
	toldAt time.Time
}

// checkClients sees to it that a client which is late, but well within its grace, gets in wherever it was told to.
func (s *simulation) checkClients(p *simPass, status etcd.Status) {
	if told := status.Credentials; told != nil {
		i := slices.IndexFunc(s.clients, func(c client) bool {
			return bytes.Equal(c.credentials.CA, told.CA) && bytes.Equal(c.credentials.Cert, told.Cert) && slices.Equal(c.endpoints, status.Endpoints)
		})
		if i < 0 {
			i, s.clients = len(s.clients), append(s.clients, client{Client: model.NewClient(told.CA, told.Cert), credentials: *told, endpoints: status.Endpoints})
		}
		s.clients[i].toldAt, s.latestClient = p.began, s.clients[i].Client
	}
	s.clients = slices.DeleteFunc(s.clients, func(c client) bool { return time.Since(c.toldAt) > grace/2 })
	if expired := s.absentUntil.Sub(s.began) > 12*month; expired && (status.State != etcd.Settled || p.changes > 0 || len(status.Actions) > 0) {
		s.clients = nil
	}
	for _, c := range s.clients {
		for _, endpoint := range c.endpoints {
			if !s.fencing && c.toldAt.After(s.switchedAt) && s.world.Refuses(c.Client, endpoint) {
				s.failf("%s refuses a client with the credentials of %v ago", endpoint, time.Since(c.toldAt).Round(time.Second))
			}
		}
	}
}

// inherit starts a cluster as someone else would, and has the spec take it over. Its owner restarts its members.
func (s *simulation) inherit() {
	names := []string{"old-a", "old-b", "old-c"}[:pick(s, 1, 3, 3)]
	var peers []string
	for _, name := range names {
		peers = append(peers, fmt.Sprintf("%s=http://%[1]s.invalid:2380", name))
	}
	s.spec.TLS = etcd.TLS{PlaintextClients: true, PlaintextPeers: true}
	s.spec.Adopt = &etcd.Adoption{Endpoints: []string{"http://old-a.invalid:2379"}}
	s.logf("plan", "take over %v", names)
	command := s.spec.Server.Command
	keep := func() {
		names = slices.DeleteFunc(names, func(name string) bool { return s.founded && s.agreed.Member(s.world.Node(name).Disk.ID) == nil })
		for _, name := range names {
			client, peer := "http://"+name+".invalid:2379", "http://"+name+".invalid:2380"
			if err := s.world.RunForeign(name, append(slices.Clone(command), "--name="+name, "--initial-cluster="+strings.Join(peers, ","),
				"--listen-client-urls="+client, "--advertise-client-urls="+client, "--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer)); err != nil {
				s.failf("%v", err)
			}
		}
	}
	s.world.Do(keep)
	time.Sleep(time.Minute)
	s.world.Do(func() { s.founded, s.offered = true, slices.Clone(names) })
	s.tasks.Go(func() {
		for len(names) > 0 && pause.For(s.ctx, 40*time.Second+s.latency("owner", time.Second)) {
			s.world.Do(keep)
		}
	})
}

func (s *simulation) retire(retire bool) {
	if a := s.spec.Adopt; a != nil && a.Retire != retire {
		s.logf("spec", "retire the old members: %t", retire)
		s.spec.Adopt = &etcd.Adoption{Endpoints: a.Endpoints, Retire: retire}
	}
}
