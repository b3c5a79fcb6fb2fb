// Package store keeps a timeline in a SQLite file, within limits of age and size.
package store

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"
)

const (
	// format is the file's user_version, and applicationID tells it from any other database.
	format        = 1
	applicationID = 0x4f50544c

	fileName    = "timeline.db"
	damagedName = "damaged.db"
	readers     = 4
)

//go:embed schema.sql
var schemaSQL string

// ErrDamaged is in the error of a file that cannot be used any more. [Store.Close] it, and [SetAside] makes way for another.
var ErrDamaged = errors.New("the file is damaged")

// A Store is one open file. One goroutine may write to it, and any may read.
type Store struct {
	dir    string
	limits Limits
	lock   *flock.Flock
	db     *sql.DB
	// writer is the one connection that writes, with its statements.
	writer     *sql.Conn
	statements map[string]*sql.Stmt

	damaged    chan struct{}
	markDamage func()
}

// Open opens the timeline in a folder, or begins one. It leaves a file of a later format as it is.
func Open(ctx context.Context, dir string, limits Limits) (*Store, error) {
	s := &Store{dir: dir, limits: limits, lock: flock.New(filepath.Join(dir, "lock")), statements: map[string]*sql.Stmt{}, damaged: make(chan struct{})}
	s.markDamage = sync.OnceFunc(func() { close(s.damaged) })
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", s.path(fileName), s.judge(err)), s.Close())
	}
	return s, nil
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Store) open(ctx context.Context) (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if locked, err := s.lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return errors.New("another recorder has it open")
	}
	// SQLite gives its other files the mode of this one.
	file, err := os.OpenFile(s.path(fileName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	source := url.URL{Scheme: "file", Path: s.path(fileName), OmitHost: true, RawQuery: url.Values{"_pragma": {"busy_timeout(5000)", "temp_store(memory)"}}.Encode()}
	if s.db, err = sql.Open("sqlite", source.String()); err != nil {
		return err
	}
	s.db.SetMaxOpenConns(readers + 1)
	s.db.SetConnMaxIdleTime(time.Minute)
	if s.writer, err = s.db.Conn(ctx); err != nil {
		return err
	}
	return s.prepare(ctx)
}

func (s *Store) prepare(ctx context.Context) error {
	var application, version, tables int
	if err := s.writer.QueryRowContext(ctx, `SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version`).
		Scan(&application, &version, &tables); err != nil {
		return err
	}
	switch {
	case tables > 0 && application != applicationID:
		return fmt.Errorf("%w: it is no timeline", ErrDamaged)
	case version > format:
		return fmt.Errorf("it has format %d, from a later Operon, and this one reads format %d; use that Operon, or move the file away", version, format)
	}
	// A commit is not synced. A power cut may take the last ones, and leaves the rest whole.
	if _, err := s.writer.ExecContext(ctx, fmt.Sprintf(`PRAGMA auto_vacuum = incremental; PRAGMA journal_mode = wal; PRAGMA synchronous = normal;
		PRAGMA foreign_keys = on; PRAGMA wal_autocheckpoint = %d; PRAGMA journal_size_limit = %d`, journalBytes/3/pageBytes, journalBytes)); err != nil {
		return err
	}
	if tables > 0 {
		_, err := s.History(ctx)
		return err
	}
	return s.Write(ctx, func(*Tx) error {
		now := time.Now().UnixMicro()
		_, err := s.writer.ExecContext(ctx, fmt.Sprintf(`%s PRAGMA application_id = %d; PRAGMA user_version = %d; INSERT INTO history VALUES (%d, %[4]d, %[4]d)`,
			schemaSQL, applicationID, format, now))
		return err
	})
}

// judge tells damage and a full disk from other failures, and does what each calls for.
func (s *Store) judge(err error) error {
	var code int
	if failure, is := errors.AsType[*sqlite.Error](err); is {
		code = failure.Code() & 0xff
	}
	switch {
	// The statements are fixed, so one that fails for itself has met a table that is not as it was made.
	case code == sqlitelib.SQLITE_CORRUPT, code == sqlitelib.SQLITE_NOTADB, code == sqlitelib.SQLITE_ERROR && isOfSchema(err):
		s.markDamage()
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	case code == sqlitelib.SQLITE_FULL, code == sqlitelib.SQLITE_IOERR:
		s.dropBallast()
	}
	return err
}

// Damaged is closed once a read or a write has met damage.
func (s *Store) Damaged() <-chan struct{} { return s.damaged }

// Close waits for the reads that are under way.
func (s *Store) Close() (err error) {
	for _, statement := range s.statements {
		err = errors.Join(err, statement.Close())
	}
	if s.writer != nil {
		err = errors.Join(err, s.writer.Close())
	}
	if s.db != nil {
		err = errors.Join(err, s.db.Close())
	}
	return errors.Join(err, s.lock.Close())
}

// SetAside renames a damaged file, in place of any earlier one, and returns its new path.
func SetAside(dir string) (string, error) {
	// The file itself goes last: a journal that was left behind would be applied to its successor.
	for _, suffix := range []string{"-shm", "-wal", ""} {
		to := filepath.Join(dir, damagedName+suffix)
		if err := errors.Join(ignoreAbsent(os.Remove(to)), ignoreAbsent(os.Rename(filepath.Join(dir, fileName+suffix), to))); err != nil {
			return "", err
		}
	}
	aside := filepath.Join(dir, damagedName)
	return aside, os.Chtimes(aside, time.Now(), time.Now())
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// A History is what is known of a timeline as a whole.
type History struct {
	// Made is when the file was, and Begins when the entries that it still has do.
	Made, Begins time.Time
	// Watched is the time of the latest [Tx.Watch].
	Watched time.Time
	// Latest is the highest ID that has been given.
	Latest int64
}

// History reads the facts.
func (s *Store) History(ctx context.Context) (h History, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT made, begins, watched, coalesce((SELECT seq FROM sqlite_sequence), 0) FROM history`).
		Scan(moment{&h.Made}, moment{&h.Begins}, moment{&h.Watched}, &h.Latest)
	if errors.Is(err, sql.ErrNoRows) {
		s.markDamage()
		return h, fmt.Errorf("%w: its table of facts is empty", ErrDamaged)
	}
	return h, s.judge(err)
}

// A moment scans a stored time.
type moment struct{ into *time.Time }

func (m moment) Scan(value any) error {
	micros, is := value.(int64)
	if !is {
		return fmt.Errorf("a time is stored as %T", value)
	}
	*m.into = time.UnixMicro(micros).UTC()
	return nil
}

// collect returns a value for each row. The function gives the places in it that the columns go to.
func collect[T any](rows *sql.Rows, err error, columns func(*T) []any) ([]T, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var one T
		if err := rows.Scan(columns(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func whole[T any](value *T) []any { return []any{value} }
