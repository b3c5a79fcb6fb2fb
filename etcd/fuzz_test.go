package etcd

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/operon-dev/operon/etcd/backup"
	"github.com/operon-dev/operon/instance"
)

// A member that has ended always has a cause, which fits in a status.
func FuzzFailureOf(f *testing.F) {
	f.Add(1, `{"level":"fatal","msg":"discovery failed","error":"open: denied"}`)
	f.Add(2, "panic: bad page\n\ngoroutine 1 [running]:\nmain.f({0x1})\n\t/f.go:1 +0x2")
	f.Add(-1, "a"+strings.Repeat("é", maxFailureLength))
	f.Add(0, "\xff")
	f.Fuzz(func(t *testing.T, code int, output string) {
		if got := failureOf(instance.Exit{Code: code, Output: output}); got == "" || len(got) > maxFailureLength || !utf8.ValidString(string(got)) {
			t.Errorf("got %q", got)
		}
	})
}

// An endpoint that passes may be quoted and dialled: it is a scheme, a host and a port, with no login.
func FuzzCleanEndpoint(f *testing.F) {
	for _, seed := range []string{" HTTPS://10.0.0.1:2379/ ", "http://[::1]:1", "https://me:word@a:1", "http://a:0", "http://a:1/v3?b#c", "a:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, endpoint string) {
		clean := cleanEndpoint(endpoint)
		// Escapes in a host are undone, so such a result is not a URL again.
		if clean == "" || strings.Contains(clean, "%") {
			return
		}
		if u, err := url.Parse(clean); err != nil || u.User != nil || u.Port() == "" || cleanEndpoint(clean) != clean {
			t.Errorf("got %q, which parses as %#v, %v", clean, u, err)
		}
	})
}

// An alarm is read as etcd writes it, whatever other errors stand before it.
func FuzzAlarms(f *testing.F) {
	f.Add(uint64(0), true, "etcdserver: no leader")
	f.Add(uint64(1<<64-1), false, "memberID:99999999999999999999999 alarm:CORRUPT")
	f.Fuzz(func(t *testing.T, id uint64, corrupt bool, other string) {
		raised := &pb.AlarmMember{MemberID: id, Alarm: pb.AlarmType_NOSPACE}
		if corrupt {
			raised.Alarm = pb.AlarmType_CORRUPT
		}
		got := reportOf(&pb.StatusResponse{Errors: []string{other, raised.String()}}).alarms
		if !slices.Contains(got, alarm{raised.Alarm, id}) || len(got) > 2 {
			t.Errorf("%q gave %v", raised, got)
		}
	})
}

// A name that passes stays in its repository, and what is read from it is read again from the name that it is given.
func FuzzParseBackup(f *testing.F) {
	f.Add("db_0123456789ab_20300102T030405.678Z_r7_before-3.7.4.db.age")
	f.Add("db_0123456789ab_20301302T030405.678Z_r99999999999999999999_a.db")
	f.Add("../snapshot.db")
	f.Fuzz(func(t *testing.T, name string) {
		b, ours := parseBackup(backup.File{Name: name})
		if !ours {
			return
		}
		want := b
		want.File = fmt.Sprintf("db_0123456789ab_%s_r%d_%s.db", b.Taken.Format(takenLayout), b.Revision, b.Label)
		if again, _ := parseBackup(backup.File{Name: want.File}); again != want || b.Revision < 0 || strings.ContainsAny(name, "/\\\n") {
			t.Errorf("read %+v, and then %+v", b, again)
		}
	})
}

// A schedule that passes comes round, and means the same with other spacing.
func FuzzSchedule(f *testing.F) {
	for _, seed := range []string{"0 */6 * * *", "@daily", "@every 30m", "@every", "@every 1ms", "CRON_TZ=Europe/Paris\t0 3 * * *", "TZ=UTC", "0 0 30 2 *", " "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		schedule, err := BackupPolicy{Schedule: text}.schedule()
		if err != nil {
			return
		}
		start := time.Unix(0, 0)
		spaced, err := BackupPolicy{Schedule: " " + strings.ReplaceAll(text, " ", "\t ") + "\r\n"}.schedule()
		if next := schedule.Next(start); err != nil || !next.After(start) || !spaced.Next(start).Equal(next) {
			t.Errorf("it comes round at %v, and with other spacing gives %v", next, err)
		}
	})
}

// However it is cut into reads, a snapshot passes unchanged, and only if it is whole sectors and their checksum.
func FuzzVerified(f *testing.F) {
	f.Add(make([]byte, sector), true, uint8(0))
	f.Add(make([]byte, 2*sector), true, uint8(sha256.Size))
	f.Add(make([]byte, sector+sha256.Size), false, uint8(200))
	f.Add([]byte("short"), true, uint8(7))
	f.Fuzz(func(t *testing.T, file []byte, seal bool, step uint8) {
		if seal {
			sum := sha256.Sum256(file)
			file = slices.Concat(file, sum[:])
		}
		body := file[:max(0, len(file)-sha256.Size)]
		sum := sha256.Sum256(body)
		sound := len(body) > 0 && len(body)%sector == 0 && bytes.HasSuffix(file, sum[:])
		var parts []io.Reader
		for part := range slices.Chunk(file, int(step)+1) {
			parts = append(parts, bytes.NewReader(part))
		}
		got, err := io.ReadAll(verified(io.MultiReader(parts...)))
		if !bytes.Equal(got, file) || sound && err != nil || !sound && !errors.Is(err, errDamaged) {
			t.Errorf("%d of %d bytes passed, with %v; sound: %t", len(got), len(file), err, sound)
		}
	})
}
