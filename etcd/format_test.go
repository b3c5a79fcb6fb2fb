package etcd

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/operon-dev/operon/etcd/backup"
	"github.com/operon-dev/operon/internal/pki"
)

const format1 = "testdata/format-1"

func readSample(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(format1, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// format1Record is what the sample holds. It sets every field, so it is no state that a cluster is ever in.
// Words stand in for the keys, which are not parsed until a member is called.
func format1Record(root string) (record, Spec) {
	at := func(day int) time.Time { return time.Date(2030, 1, day, 3, 4, 5, 0, time.UTC) }
	pair := func(of string) pki.KeyPair { return pki.KeyPair{Cert: []byte(of + " cert"), Key: []byte(of + " key")} }
	given := func(of string) *Credentials {
		return &Credentials{CA: []byte(of + " ca"), Cert: []byte(of + " cert"), Key: []byte(of + " key")}
	}
	on := func(v version) launch {
		return launch{Build: build{Version: v, Command: []string{"etcd"}, Image: "etcd:" + string(v)}, Flags: []string{"--log-level=info"}, Gates: "A=true", Quota: 1 << 30, Metrics: true}
	}
	own := source{Rotation: "first", Authority: pair("authority"), Roots: []string{root}, Admits: []string{"admitted"}}
	supplied := source{
		Supplied: "digest", Field: "tls.server", Server: pair("server"), Caller: pair("caller"),
		Term: term{Starts: at(1), Ends: at(2), WarnAt: at(3), First: "ends first", Last: "starts last"},
	}
	r := record{
		Version: 1, Name: "db", Token: "TOKEN", ClusterID: 1<<64 - 1, Disturbances: 2, Named: 5,
		Keys: keys{
			Active: sources{{Plaintext: true}, own}, Next: &sources{own, supplied}, Former: []sources{{supplied, {Plaintext: true}}},
			Names: []string{"db.example"}, Epoch: 3, Serial: 4, Floor: 1, ReadyAt: at(4), Unasked: true, Lagging: []string{"db-1"},
			Client: pair("client"), ClientIssuedAt: at(5),
		},
		Custody:  custody{Lease: lease{Holder: "a", Beat: 9}, Permits: []permit{{Host: "b", Since: at(6)}}},
		Adoption: adoptionRecord{At: at(7), Retiring: true},
		Recovery: recoveryRecord{
			Awaited: true, LostSince: at(8), Recovering: true, Failure: Failure{Count: 1, At: at(9), Cause: "no survivor"},
			Staging: staging{
				Instance: "db-r5", Began: at(10), ID: "third", File: "c.db", Survivor: "db-2", Revision: 3e9, DataRevision: 30,
				Skipped: []string{"d.db"}, Launch: on("3.6.11"), ClusterID: 7,
			},
			Fencing: true, Old: []retiree{{Name: "db-2", Role: Voter, Survivor: true, Build: on("3.5.32").Build, Fenced: true}}, Reached: 31,
			Latest: Restoration{ID: "second", File: "b.db", Survivor: "db-3", At: at(11), Revision: 2e9, Loss: "some", Kept: []string{"db-4"}},
			Base:   "a.db", BaseRevision: 10, BaseAt: at(12), Done: []string{"first", "second"},
		},
		Backups: BackupStatus{
			Latest:  Backup{File: "e.db", Size: 20512, Taken: at(13), Revision: 29, Label: "scheduled"},
			Failure: Failure{Count: 2, At: at(14), Cause: "disk full"},
		},
		Upgrade:     upgradeRecord{Floor: 6, Downgrade: 5, Snapshot: priorSnapshot{At: at(15), File: "f.db", Error: "refused"}},
		Reclamation: reclamation{Revision: 28, Round: 2, At: at(16), Done: []string{"db-1"}, Error: "no room"},
		FailedJoins: failedJoins{Count: 3, LastAt: at(17), LastCause: "silent"},
		Members: []memberRecord{
			{
				Name: "db-1", Role: Voter, Trust: memberTrust{IssuedAt: at(18), Serial: 4, Epoch: 3, PlaintextPeer: true},
				StartedAt: at(19), Address: "192.0.2.1:2379", Streak: 2, StartError: "denied", Launch: on("3.7.4"), Version: "3.6.11", DefragmentedAt: at(20),
				Attempts: 1, SilentSince: at(21), Failure: "panic", AbsentSince: at(22), Former: on("3.6.11"), Change: "moved", Defragmenting: true,
			},
			{Name: "old.a", Role: Leaving, Foreign: foreignMember{ID: 10, Address: "192.0.2.2:2379"}},
			{Name: "db-3", Role: Learner},
			{Name: "db-4", Role: Joining},
		},
	}
	return r, Spec{
		Name: "db", Size: 3, Server: Server{Version: "3.7.4", Command: []string{"etcd"}, Image: "etcd:3.7.4"},
		Settings: Settings{
			Quota: 1 << 30, CompactAfter: time.Hour, DefragmentAt: -1, Heartbeat: time.Second, ElectionTimeout: 10 * time.Second,
			LogLevel: "warn", Metrics: true, Flags: map[string]string{"max-txn-ops": "256"},
		},
		TLS: TLS{
			Names: []string{"db.example"}, Rotation: "second", Grace: time.Minute, PlaintextClients: true, PlaintextPeers: true,
			ClientAuthority: given("clients"), PeerAuthority: given("peers"), Server: given("server"), Client: given("client"), Peer: given("peer"),
		},
		Backups: BackupPolicy{Schedule: "@daily", Keep: 7, MaxAge: 720 * time.Hour},
		Recovery: Recovery{
			ReplaceAfter: 2 * time.Minute, FromSurvivor: true, FromBackup: true, After: 3 * time.Minute,
			AssumeStopped: []string{"db-2"}, AwaitRestore: true, DiscardReplaced: true,
		},
		Adopt: &Adoption{Endpoints: []string{"https://192.0.2.2:2379"}, Retire: true},
	}
}

func TestOpensFormat1Record(t *testing.T) {
	t.Parallel()
	p, err := (&Cluster{Store: FileStore(filepath.Join(format1, "record.json"))}).resume(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	want, spec := format1Record(readSample(t, "root.crt"))
	if p.record.Custody.Spec = nil; !reflect.DeepEqual(*p.record, want) || p.revision != "FGBONKADFXO4UD2LAEPWBBF7MY" {
		t.Errorf("at revision %s, got\n%+v; want\n%+v", p.revision, *p.record, want)
	}
	if !reflect.DeepEqual(p.spec, spec) {
		t.Errorf("got the spec\n%+v; want\n%+v", p.spec, spec)
	}
}

// The backups are of the cluster in record.json. The key in backups.key guards nothing else.
func TestOpensFormat1Backups(t *testing.T) {
	t.Parallel()
	must := (&harness{TB: t}).must
	repository, err := backup.Encrypt(backup.Folder(filepath.Join(format1, "backups")), readSample(t, "backups.key"))
	must(err)
	listed, err := (&Cluster{Store: FileStore(filepath.Join(format1, "record.json")), Backups: repository}).ListBackups(t.Context())
	must(err)
	want := []Backup{
		{File: "db_f98103e9217f_20300102T030405.678Z_r2_scheduled.db", Size: 20512, Taken: time.Date(2030, 1, 2, 3, 4, 5, 678e6, time.UTC), Revision: 2, Label: "scheduled"},
		{File: "db_f98103e9217f_20300103T000000.000Z_r2_before-3.7.4.db.age", Size: 20712, Taken: time.Date(2030, 1, 3, 0, 0, 0, 0, time.UTC), Revision: 2, Label: "before-3.7.4"},
	}
	if !reflect.DeepEqual(listed, want) {
		t.Fatalf("listed %+v", listed)
	}
	for _, b := range listed {
		w, err := lockWorkshop(t.TempDir(), defaultQuota)
		must(err)
		t.Cleanup(w.close)
		held, taken, err := w.fetch(t.Context(), repository, b.File, "")
		must(err)
		if held != (contents{revision: 2, lastWrite: 2, minor: 7}) || !taken.Equal(b.Taken) {
			t.Errorf("%s holds %+v, of %v", b.File, held, taken)
		}
		_, err = w.build(held, "db-r1", "https://192.0.2.1:2380", 3)
		must(err)
		db, err := bbolt.Open(filepath.Join(w.dataDir(), "member", "snap", "db"), 0, &bbolt.Options{ReadOnly: true})
		must(err)
		must(db.View(func(tx *bbolt.Tx) error {
			// This is the key "kept" with the value "value", as etcd encodes them.
			if _, first := tx.Bucket(schema.Key.Name()).Cursor().First(); string(first) != "\n\x04kept\x10\x02\x18\x02 \x01*\x05value" {
				t.Errorf("%s is restored with %q", b.File, first)
			}
			return nil
		}))
		must(db.Close())
	}
}
