package etcd

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/operon-dev/operon/instance"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// A sketch is one member as a test describes it.
type sketch struct {
	record     memberRecord
	instance   instance.Instance
	seat       seat
	unrecorded bool
	unseated   bool
	silent     bool
	leads      bool
	// report has the details of what it says if it answers. Its alarms are repeated by all.
	report report
}

func (s *sketch) stop(output string) {
	s.instance.State, s.instance.Exit, s.silent = instance.Stopped, &instance.Exit{Code: 1, Output: output}, true
}

// traits are the ways in which a member can differ from a healthy follower.
var traits = map[string]func(*sketch){
	"ok":          func(*sketch) {},
	"leader":      func(s *sketch) { s.leads = true },
	"silent":      func(s *sketch) { s.silent = true },
	"long":        func(s *sketch) { s.record.SilentSince = noon.Add(-joinTimeout) },
	"stopped":     func(s *sketch) { s.stop("") },
	"crashing":    func(s *sketch) { s.stop("panic: bad page"); s.record.Attempts = maxAttempts },
	"blocked":     func(s *sketch) { s.stop("bind: address already in use"); s.record.Attempts = maxAttempts },
	"hot":         func(s *sketch) { s.record.Streak, s.record.StartedAt = maxAttempts+1, noon.Add(-time.Second) },
	"restarted":   func(s *sketch) { s.record.Streak = 2 },
	"empty":       func(s *sketch) { s.instance.Empty = true },
	"gone":        func(s *sketch) { s.instance, s.silent = instance.Instance{}, true },
	"unreachable": func(s *sketch) { s.instance.State, s.silent = instance.Unreachable, true },
	"old":         func(s *sketch) { s.record.Trust.IssuedAt = noon.Add(-renewAfter) },
	"learner":     func(s *sketch) { s.record.Role, s.seat.learner = Learner, true },
	"joining":     func(s *sketch) { s.record.Role, s.seat.learner, s.seat.name, s.silent = Joining, true, "", true },
	"announced":   func(s *sketch) { s.seat.name = s.record.Name },
	"unseated":    func(s *sketch) { s.unseated = true },
	"unrecorded":  func(s *sketch) { s.unrecorded = true },
	"fresh": func(s *sketch) {
		s.record.StartedAt, s.record.Streak = time.Time{}, 0
		s.instance.State, s.instance.Empty = instance.Stopped, true
	},
}

// observed builds what would be seen of members m-1, m-2 and so on, each given as traits joined by "+".
func observed(members string) observation { return observedWith(members, traits, func(*sketch) {}) }

// observedWith is observed with other traits, for members that each have a first one.
func observedWith(members string, traits map[string]func(*sketch), first func(*sketch)) observation {
	seen := observation{now: noon, reports: map[string]report{}}
	seen.record = &record{Version: recordVersion, Name: "m", ClusterID: 7, Keys: keys{ClientIssuedAt: noon}}
	var sketches []*sketch
	var seats []seat
	var alarms []alarm
	var leader uint64
	voters, answering := 0, 0
	for description := range strings.FieldsSeq(members) {
		seen.record.Named++
		name := fmt.Sprint("m-", seen.record.Named)
		s := &sketch{
			record:   memberRecord{Name: name, Role: Voter, StartedAt: noon.Add(-time.Hour), Trust: memberTrust{IssuedAt: noon}, Streak: 1},
			instance: instance.Instance{Name: name, State: instance.Running, Addresses: map[string]instance.Address{clientPort: {Advertise: name + ":1"}, peerPort: {Advertise: name + ":2"}}},
			seat:     seat{id: uint64(seen.record.Named), name: name, peerURLs: []string{"https://" + name + ":2"}},
		}
		first(s)
		for trait := range strings.SplitSeq(description, "+") {
			traits[trait](s)
		}
		sketches, alarms = append(sketches, s), append(alarms, s.report.alarms...)
		if !s.unrecorded {
			seen.record.Members = append(seen.record.Members, s.record)
		}
		if s.instance.Name != "" {
			seen.instances = append(seen.instances, s.instance)
		}
		if s.unseated {
			continue
		}
		seats = append(seats, s.seat)
		if s.leads || leader == 0 && !s.silent {
			leader = s.seat.id
		}
		if !s.seat.learner {
			voters++
			if !s.silent {
				answering++
			}
		}
	}
	for _, s := range sketches {
		if !s.silent && !s.unseated && answering >= quorum(voters) {
			r := s.report
			r.clusterID, r.id, r.leaderID, r.learner, r.alarms = 7, s.seat.id, leader, s.seat.learner, alarms
			if !r.learner {
				r.seats = seats
			}
			seen.reports[s.record.Name] = r
		}
	}
	return seen
}

func describe(d decision) string {
	var steps []string
	for _, s := range d.steps {
		text := fmt.Sprint(s.verb, " ", s.name)
		if s.via.Name != "" {
			text += " via " + s.via.Name
		}
		steps = append(steps, strings.Join(append([]string{text}, s.peers...), " "))
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s: %s", d.status.State, d.status.Reason, strings.Join(steps, ", ")))
}

func TestDecide(t *testing.T) {
	for _, c := range []struct {
		rule    string
		size    int
		members string
		want    string
	}{
		{"a healthy cluster is left alone", 3, "ok ok ok", "Settled Healthy:"},
		{"certificates are renewed even without quorum", 3, "silent+old silent ok", "Progressing QuorumLost: renew m-1"},

		{"growth begins with a new name", 3, "ok", "Progressing Growing: create m-2"},
		{"a name without an instance gets one", 3, "ok joining+fresh+unseated+gone", "Progressing Growing: create m-2"},
		{"an instance joins as a learner", 3, "ok leader joining+fresh+unseated", "Progressing Growing: add m-3 via m-1"},
		{"E2, E4: a nameless member is started, knowing its peers", 3, "ok joining+fresh", "Progressing Growing: join m-2 m-1=https://m-1:2"},
		{"E2: a nameless member with no instance is removed", 1, "ok joining+gone+unrecorded", "Progressing CleaningUp: expel 2 via m-1"},
		{"a newcomer's empty storage is not lost data", 3, "ok joining+announced+empty", "Progressing Growing:"},
		{"a learner that answers is promoted", 3, "ok learner", "Progressing Growing: promote m-2 via m-1"},
		{"a learner that missed its own announcement is restarted", 3, "ok learner+silent", "Progressing Growing: stop m-2"},
		{"but only once", 3, "ok learner+silent+restarted", "Progressing Growing:"},
		{"E3: a learner that never answers is given up", 3, "ok joining+long", "Progressing Growing: expel m-2 via m-1"},
		{"E3: so is one that keeps exiting", 3, "ok joining+crashing", "Progressing Growing: expel m-2 via m-1"},
		{"a learner without its data is never promoted", 3, "ok learner+empty", "Progressing Growing: expel m-2 via m-1"},
		{"a join is undone when the size goes back", 1, "ok learner", "Progressing CleaningUp: expel m-2 via m-1"},
		{"so is one that had not reached etcd", 1, "ok joining+fresh+unseated", "Progressing CleaningUp: discard m-2"},

		{"the newest voter goes first", 1, "ok ok ok", "Progressing Shrinking: expel m-3 via m-1"},
		{"an unhealthy one goes before that", 1, "silent ok ok", "Progressing MemberDown: expel m-1 via m-2"},
		{"a leader hands over first", 1, "ok ok leader", "Progressing Shrinking: hand over to m-1 via m-3"},
		{"E4: a removed member's instance is deleted, not restarted", 1, "ok stopped+unseated", "Progressing CleaningUp: discard m-2"},
		{"cleaning up holds up no repair", 3, "stopped+unseated ok ok", "Progressing Growing: discard m-1, create m-4"},

		{"a stopped member is restarted", 3, "ok stopped ok", "Progressing MemberDown: restart m-2"},
		{"E1: without quorum, all are restarted at once", 3, "stopped stopped ok", "Progressing QuorumLost: restart m-1, restart m-2"},
		{"a crash loop is slowed down", 3, "ok stopped+hot ok", "Progressing MemberDown:"},
		{"a silent member is left running", 3, "ok silent+long ok", "Stalled MemberUnresponsive:"},
		{"a lasting silence of all is reported", 3, "silent+long silent+long silent+long", "Stalled QuorumLost:"},
		{"a member waits for its port", 3, "ok blocked ok", "Stalled PortInUse: restart m-2"},

		{"a member without data is removed before another is added", 3, "stopped+empty ok ok", "Progressing ReplacingMember: expel m-1 via m-2"},
		{"so is one without an instance", 3, "ok gone ok", "Progressing ReplacingMember: expel m-2 via m-1"},
		{"and one that runs on without data", 3, "ok empty ok", "Progressing ReplacingMember: expel m-2 via m-1"},
		{"and one that keeps exiting", 3, "ok crashing ok", "Progressing ReplacingMember: expel m-2 via m-1"},
		{"two of five are replaced in turn", 5, "ok gone gone ok ok", "Progressing ReplacingMember: expel m-2 via m-1"},
		{"an unreachable member is not gone", 3, "ok unreachable+long ok", "Progressing MemberUnreachable:"},
		{"it is the first to go in a shrink", 1, "ok unreachable ok", "Progressing MemberUnreachable: expel m-2 via m-1"},
		{"E1: its data does not count as lost, but the quorum does", 3, "gone unreachable ok", "Stalled QuorumLost:"},

		{"the last copy is kept however it fails", 1, "crashing", "Stalled MemberCrashing: restart m-1"},
		{"so is a copy that a diskless quorum would need", 3, "empty ok crashing", "Stalled MemberCrashing: restart m-3"},
		{"a lost member waits for quorum", 3, "stopped+empty stopped ok", "Progressing QuorumLost: restart m-2"},
		{"a removed member's data is kept while there is no quorum", 1, "silent stopped+hot+unseated", "Progressing QuorumLost:"},
		{"with quorum's disks lost, nothing is replaced", 3, "empty empty ok", "Stalled QuorumDataLost:"},
		{"with every disk lost, nothing starts", 3, "gone stopped+empty gone", "Stalled DataLost:"},
		{"an instance that was created too late is deleted", 1, "ok fresh+unseated+unrecorded", "Progressing CleaningUp: discard m-2"},
		{"an instance that the record lacks stops all changes", 3, "ok stopped+unseated+unrecorded", "Stalled UnknownMember:"},
	} {
		if got := describe(decide(Spec{Name: "m", Size: c.size}, observed(c.members))); got != c.want {
			t.Errorf("%s: size %d with %q\n got %s\nwant %s", c.rule, c.size, c.members, got, c.want)
		}
	}
}

func TestAnotherClusterIsNotOurs(t *testing.T) {
	seen := observed("ok")
	seen.record.ClusterID++
	if d := decide(Spec{Name: "m", Size: 3}, seen); d.status.Available || len(d.steps) > 0 || d.record.ClusterID != seen.record.ClusterID {
		t.Errorf("got %s", describe(d))
	}
}

// TestDecisionsAreSafe checks what must hold however the members' troubles combine.
func TestDecisionsAreSafe(t *testing.T) {
	voters := []string{"ok", "ok", "ok", "ok", "leader", "empty", "silent", "stopped", "stopped+empty", "crashing", "blocked", "gone", "unreachable"}
	extras := []string{"", "learner", "learner+empty", "learner+stopped", "joining+fresh", "joining+fresh+unseated", "stopped+unseated"}
	rapid.Check(t, func(t *rapid.T) {
		members := rapid.SliceOfN(rapid.SampledFrom(voters), 1, 6).Draw(t, "voters")
		text := strings.Join(members, " ") + " " + rapid.SampledFrom(extras).Draw(t, "extra")
		spec := Spec{Name: "m", Size: rapid.SampledFrom([]int{1, 3, 5}).Draw(t, "size")}
		seen := observed(text)
		d := decide(spec, seen)
		if !reflect.DeepEqual(seen, observed(text)) || !reflect.DeepEqual(d, decide(spec, seen)) {
			t.Fatal("decide is not pure")
		}
		sound := func(members []string) int {
			return len(slices.DeleteFunc(slices.Clone(members), func(m string) bool { return m != "ok" && m != "leader" }))
		}
		for _, s := range d.steps {
			var safe bool
			switch i := int(s.id) - 1; {
			case s.instance.State == instance.Unreachable && s.verb != expel || s.verb == bootstrap:
			case s.verb == restart:
				safe = !s.instance.Empty
			case s.verb == discard:
				safe = s.id == 0 && sound(members) >= quorum(len(members))
			case s.verb == expel && i < len(members):
				rest := slices.Delete(slices.Clone(members), i, i+1)
				safe = sound(rest) >= quorum(len(rest))
			default:
				safe = sound(members) >= quorum(len(members))
			}
			if !safe {
				t.Fatalf("unsafe: %s", describe(d))
			}
		}
	})
}

func TestBadInput(t *testing.T) {
	otherKeys, err := newKeys(Spec{Name: "other"}, noon)
	if err != nil {
		t.Fatal(err)
	}
	other, err := json.Marshal(record{Version: recordVersion, Name: "other", Keys: otherKeys})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		spec         Spec
		record, want string
	}{
		{Spec{Name: "m", Size: 4}, "", "size 4 is even, and survives no more failures than 3: use 3 or 5"},
		{Spec{Name: "m", Size: 0}, "", "size 0 is out of range"},
		{Spec{Name: "m", Size: -1}, "", "size -1 is out of range"},
		{Spec{Name: "m", Size: 11}, "", "size 11 is out of range"},
		{Spec{Name: "a.b", Size: 1}, "", `name "a.b"`},
		{Spec{Name: strings.Repeat("a", 53), Size: 1}, "", "at most 52"},
		{Spec{Name: "m", Size: 1}, `{"version": 2, "name": []}`, "newer version"},
		{Spec{Name: "m", Size: 1}, `{"version": 1`, "damaged"},
		{Spec{Name: "m", Size: 1}, string(other), "cannot be renamed"},
	} {
		// With no Runtime, going on to look or act would panic.
		cluster := Cluster{Store: &memoryStore{record: []byte(c.record)}}
		c.spec.Server.Command = []string{"etcd"}
		if _, err := cluster.Reconcile(t.Context(), c.spec); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v with record %q: got %v, want %q", c.spec, c.record, err, c.want)
		}
	}
}

func TestFailureOf(t *testing.T) {
	for want, exit := range map[failure]instance.Exit{
		"open: denied":                {Code: 1, Output: `{"level":"fatal","ts":"1","msg":"discovery failed","error":"open: denied"}` + "\n" + `{"level":"info","msg":"bye"}`},
		"panic: bad page":             {Code: 2, Output: "panic: bad page\n\ngoroutine 1 [running]:\nmain.f({0x1})\n\t/f.go:1 +0x2\ncreated by main.g"},
		"it ended with status 137":    {Code: 137, Output: `{"level":"warn","msg":"slow"}`},
		"it ended without saying why": {Code: -1},
		"it ended with status 1":      {Code: 1, Output: "\xff\xfe"},
		"no such flag: -x":            {Code: 2, Output: "no such flag: -x\nUsage:\n\n  etcd [flags]\n  etcd grpc-proxy\n    Run it."},
	} {
		if got := failureOf(exit); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
