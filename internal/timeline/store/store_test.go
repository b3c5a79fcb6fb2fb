package store

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operon-dev/operon/internal/timeline"
)

var (
	noon = time.Date(2026, 12, 31, 12, 0, 0, 0, time.UTC)
	all  = Rights{All: true}
	web  = timeline.Object{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "web"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, limits Limits) *Store {
	t.Helper()
	s, err := Open(t.Context(), dir, limits)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() }) // the test may have closed it
	return s
}

func write(t *testing.T, s *Store, change func(*Tx)) {
	t.Helper()
	must(t, s.Write(t.Context(), func(tx *Tx) error { change(tx); return nil }))
}

func pod(namespace, name string) timeline.Object {
	return timeline.Object{Kind: "Pod", Namespace: namespace, Name: name}
}

// flood writes entries of a kilobyte, each about an object of its own, and prunes as the recorder does.
func flood(t *testing.T, s *Store, at time.Time, count int) {
	t.Helper()
	for range count / 500 {
		write(t, s, func(tx *Tx) {
			for i := range 500 {
				tx.Append(timeline.Entry{Time: at, Object: pod("shop", fmt.Sprint(time.Now().UnixNano(), i)), Message: strings.Repeat("x", 1<<10)}, at, timeline.Guard{Resource: "pods", Namespace: "shop"})
			}
		})
		_, err := s.Prune(t.Context(), at)
		must(t, err)
	}
}

func sizeOf(t *testing.T, dir string) (total int64) {
	t.Helper()
	files, err := os.ReadDir(dir)
	must(t, err)
	for _, file := range files {
		info, err := file.Info()
		must(t, err)
		total += info.Size()
	}
	return total
}

func count(t *testing.T, s *Store, from string) (n int) {
	t.Helper()
	must(t, s.db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func TestTheOldestGoPastTheSize(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "a folder? with 100% #ödd signs")
	s := open(t, dir, Limits{Age: time.Hour, Bytes: 2 * MinBytes})
	for range 6 {
		if flood(t, s, noon, 4000); sizeOf(t, dir) > 2*MinBytes {
			t.Fatalf("the folder has %d bytes", sizeOf(t, dir))
		}
	}
	kept := count(t, s, "entries")
	if kept < 8000 || kept >= 24_000 || count(t, s, fmt.Sprint("entries WHERE id > ", 24_000-kept)) != kept || count(t, s, "objects") != kept {
		t.Errorf("%d entries are kept, of %d objects; want the newest, and as many as there is room for", kept, count(t, s, "objects"))
	}

	must(t, s.Close())
	s = open(t, dir, Limits{Age: time.Hour, Bytes: MinBytes})
	if flood(t, s, noon, 1000); sizeOf(t, dir) > MinBytes {
		t.Errorf("with a lower limit the folder has %d bytes", sizeOf(t, dir))
	}
}

func TestTheOldestGoPastTheAge(t *testing.T) {
	t.Parallel()
	s, start := open(t, t.TempDir(), Limits{Age: time.Hour, Bytes: 1 << 30}), time.Now().Add(time.Minute).Truncate(time.Second)
	write(t, s, func(tx *Tx) { tx.Miss(start, start.Add(time.Second), "old") })
	flood(t, s, start, 1500)
	flood(t, s, start.Add(59*time.Minute), 500)
	if kept := count(t, s, "entries"); kept != 2000 {
		t.Errorf("%d entries are kept before any is too old", kept)
	}
	flood(t, s, start.Add(61*time.Minute), 500)
	page, err := s.Entries(t.Context(), timeline.Query{Limit: 1}, all)
	if must(t, err); count(t, s, "entries") != 1000 || len(page.Gaps) > 0 || !page.Begins.Equal(start) {
		t.Errorf("%d entries are kept, with the gaps %v, since %s", count(t, s, "entries"), page.Gaps, page.Begins)
	}
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	t.Parallel()
	s, failure := open(t, t.TempDir(), DefaultLimits), errors.New("no")
	err := s.Write(t.Context(), func(tx *Tx) error {
		tx.Append(timeline.Entry{Time: noon, Object: web}, noon, timeline.Guard{Resource: "events", Namespace: "shop"})
		tx.Advance("events", "7")
		return failure
	})
	if positions, _ := s.Positions(t.Context()); !errors.Is(err, failure) || len(positions)+count(t, s, "entries") > 0 {
		t.Errorf("got %v, at %v", err, positions)
	}
}

func TestGapsThatMeetAreOne(t *testing.T) {
	t.Parallel()
	s := open(t, t.TempDir(), DefaultLimits)
	write(t, s, func(tx *Tx) {
		for _, gap := range [][2]time.Duration{{3, 5}, {8, 9}, {1, 2}, {2, 4}} {
			tx.Miss(noon.Add(gap[0]*time.Minute), noon.Add(gap[1]*time.Minute), fmt.Sprint("from ", int(gap[0])))
		}
	})
	page, err := s.Entries(t.Context(), timeline.Query{Grep: "no filter hides a gap", Limit: 1}, Rights{})
	must(t, err)
	var got []string
	for _, gap := range page.Gaps {
		got = append(got, gap.Message+" "+gap.Notes()[0])
	}
	if !slices.Equal(got, []string{"from 1 for 4m", "from 8 for 1m"}) {
		t.Errorf("got %q", got)
	}
}

func alter(t *testing.T, path, statements string) {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	must(t, err)
	_, err = db.ExecContext(t.Context(), statements)
	must(t, errors.Join(err, db.Close()))
}

func TestDamageIsToldFromOtherFailures(t *testing.T) {
	t.Parallel()
	overwrite := func(from, to int) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			content, err := os.ReadFile(path)
			must(t, err)
			copy(content[from:], bytes.Repeat([]byte("damage"), (to-from)/6))
			must(t, os.WriteFile(path, content, 0o600))
		}
	}
	for name, harm := range map[string]func(*testing.T, string){
		"its header":       overwrite(0, 100),
		"its middle":       overwrite(100<<10, 400<<10),
		"cut short":        func(t *testing.T, path string) { must(t, os.Truncate(path, 50_000)) },
		"a table is gone":  func(t *testing.T, path string) { alter(t, path, "DROP TABLE entries") },
		"another database": func(t *testing.T, path string) { alter(t, path, "PRAGMA application_id = 1") },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := open(t, dir, DefaultLimits)
			flood(t, s, noon, 500)
			must(t, s.Close())
			harm(t, filepath.Join(dir, fileName))
			s, err := Open(t.Context(), dir, DefaultLimits)
			if err == nil {
				_, err = s.Entries(t.Context(), timeline.Query{Limit: 1000}, all)
				must(t, s.Close())
			}
			if !errors.Is(err, ErrDamaged) {
				t.Fatalf("got %v", err)
			}
			aside, err := SetAside(dir)
			if _, errStat := os.Stat(aside); err != nil || errStat != nil {
				t.Fatal(err, errStat)
			}
			flood(t, open(t, dir, DefaultLimits), noon, 500)
		})
	}
}

func TestAFileThatIsNotOursToUseIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := open(t, dir, DefaultLimits)
	refused := func(want string) {
		t.Helper()
		if _, err := Open(t.Context(), dir, DefaultLimits); errors.Is(err, ErrDamaged) || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused("another recorder has it open")
	must(t, s.Close())
	alter(t, s.path(fileName), "PRAGMA user_version = 2")
	before, _ := os.ReadFile(s.path(fileName))
	refused("format 2, from a later Operon")
	if after, err := os.ReadFile(s.path(fileName)); err != nil || !bytes.Equal(before, after) {
		t.Errorf("the file has changed: %v", err)
	}
}
