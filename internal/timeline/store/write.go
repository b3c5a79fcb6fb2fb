package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/timeline"
)

// A Tx is a transaction. After its first failure its methods do nothing, and [Store.Write] returns that failure.
type Tx struct {
	store *Store
	ctx   context.Context //nolint:containedctx // it lives for one call of Write
	err   error

	objects   map[timeline.Object]int64
	resources map[string]int64
	// active holds the time of each object's latest new entry, and guarding the resources of the new entries.
	active   map[int64]time.Time
	guarding map[int64]bool
}

// Write makes all of a change or none. It is not interrupted when ctx ends.
func (s *Store) Write(ctx context.Context, change func(*Tx) error) error {
	return s.judge(effect.Do(context.WithoutCancel(ctx), effect.Effect{Verb: "write", Target: s.path(fileName)}, func(ctx context.Context) error {
		tx := &Tx{store: s, ctx: ctx, objects: map[timeline.Object]int64{}, resources: map[string]int64{}, active: map[int64]time.Time{}, guarding: map[int64]bool{}}
		if tx.exec(`BEGIN IMMEDIATE`); tx.err == nil {
			err := change(tx)
			tx.err = errors.Join(tx.err, err)
		}
		for object, at := range tx.active {
			tx.exec(`UPDATE objects SET active = ?1 WHERE id = ?2 AND active < ?1`, at.Truncate(time.Minute).Add(time.Minute).UnixMicro(), object)
		}
		for resource := range tx.guarding {
			tx.exec(`UPDATE resources SET guards = 1 WHERE id = ? AND NOT guards`, resource)
		}
		if tx.exec(`COMMIT`); tx.err != nil {
			_, _ = s.writer.ExecContext(ctx, `ROLLBACK`) // it fails if SQLite has done so itself
		}
		return tx.err
	}))
}

func isOfSchema(err error) bool { return strings.Contains(err.Error(), "no such ") }

// statement returns nil after a failure.
func (tx *Tx) statement(text string) *sql.Stmt {
	if tx.err == nil && tx.store.statements[text] == nil {
		var prepared *sql.Stmt
		if prepared, tx.err = tx.store.writer.PrepareContext(tx.ctx, text); tx.err == nil { //nolint:sqlclosecheck // Close does
			tx.store.statements[text] = prepared
		}
	}
	if tx.err != nil {
		return nil
	}
	return tx.store.statements[text]
}

func (tx *Tx) exec(text string, args ...any) {
	if statement := tx.statement(text); statement != nil {
		_, tx.err = statement.ExecContext(tx.ctx, args...)
	}
}

// rowsOf is [collect] within a transaction.
func rowsOf[T any](tx *Tx, columns func(*T) []any, text string, args ...any) (all []T) {
	if statement := tx.statement(text); statement != nil {
		rows, err := statement.QueryContext(tx.ctx, args...)
		all, tx.err = collect(rows, err, columns)
	}
	return all
}

// idOf finds a row, or else inserts it. Both statements take the same arguments and give the id.
func (tx *Tx) idOf(find, insert string, args ...any) int64 {
	for _, text := range []string{find, insert} {
		if ids := rowsOf(tx, whole[int64], text, args...); len(ids) > 0 {
			return ids[0]
		}
	}
	return 0
}

func (tx *Tx) object(o timeline.Object) int64 {
	if tx.objects[o] == 0 {
		tx.objects[o] = tx.idOf(`SELECT id FROM objects WHERE namespace = ? AND name = ? AND kind = ? AND api_group = ?`,
			`INSERT INTO objects (namespace, name, kind, api_group) VALUES (?, ?, ?, ?) RETURNING id`, o.Namespace, o.Name, o.Kind, o.Group)
	}
	return tx.objects[o]
}

func (tx *Tx) resource(name string) int64 {
	if tx.resources[name] == 0 {
		tx.resources[name] = tx.idOf(`SELECT id FROM resources WHERE name = ?`, `INSERT INTO resources (name) VALUES (?) RETURNING id`, name)
	}
	return tx.resources[name]
}

// Append adds an entry.
func (tx *Tx) Append(e timeline.Entry, recorded time.Time, guard timeline.Guard) {
	object, resource := tx.object(e.Object), tx.resource(guard.Resource)
	tx.exec(`INSERT INTO entries (at, recorded, object, resource, namespace, born, tone, type, count, unseen, reason, author, message, diff) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		e.Time.UnixMicro(), recorded.UnixMicro(), object, resource, guard.Namespace, guard.Born.UnixMicro(), int64(e.Tone()), string(e.Type), e.Count, e.Unseen, e.Reason, e.By, e.Message, e.Diff)
	if tx.guarding[resource] = true; e.Time.After(tx.active[object]) {
		tx.active[object] = e.Time
	}
}

// Knows reports whether the making of an object at some time is on record, and its end is not.
func (tx *Tx) Knows(o timeline.Object, born time.Time) bool {
	latest := rowsOf(tx, whole[bool], `SELECT born = ? AND reason NOT IN ('Deleted', 'Left') FROM entries INDEXED BY entries_by_object
		WHERE object = ? AND type = ? ORDER BY at DESC, id DESC LIMIT 1`, born.UnixMicro(), tx.object(o), string(timeline.Lifecycle))
	return len(latest) > 0 && latest[0]
}

// Own notes that an object has an owner, which is in its namespace or in none. That holds for as long as it has a history.
func (tx *Tx) Own(owner, child timeline.Object) {
	tx.exec(`INSERT OR IGNORE INTO owners VALUES (?, ?, ?, ?, ?)`, owner.Name, owner.Kind, owner.Group, child.Namespace, tx.object(child))
}

// State returns what [Tx.Keep] was last given for one of a resource's objects, or nil.
func (tx *Tx) State(resource, uid string) []byte {
	if states := rowsOf(tx, whole[[]byte], `SELECT state FROM states WHERE resource = ? AND uid = ?`, tx.resource(resource), uid); len(states) > 0 {
		return states[0]
	}
	return nil
}

// Keep stores the state of one of a resource's objects, whose entries are about some object.
func (tx *Tx) Keep(resource, uid string, about timeline.Object, state []byte) {
	tx.exec(`INSERT INTO states VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET object = ?3, state = ?4`, tx.resource(resource), uid, tx.object(about), state)
}

// Forget undoes [Tx.Keep].
func (tx *Tx) Forget(resource, uid string) {
	for _, object := range rowsOf(tx, whole[int64], `DELETE FROM states WHERE resource = ? AND uid = ? RETURNING object`, tx.resource(resource), uid) {
		tx.dropIfUnused(object)
	}
}

func (tx *Tx) dropIfUnused(object int64) {
	if dropped := rowsOf(tx, whole[int64], `DELETE FROM objects WHERE id = ?1
		AND NOT EXISTS (SELECT 1 FROM entries WHERE object = ?1) AND NOT EXISTS (SELECT 1 FROM states WHERE object = ?1) RETURNING id`, object); len(dropped) > 0 {
		clear(tx.objects)
	}
}

// Kept returns the UIDs of a resource that have a state.
func (tx *Tx) Kept(resource string) []string {
	return rowsOf(tx, whole[string], `SELECT uid FROM states WHERE resource = ?`, tx.resource(resource))
}

// Advance stores how far a resource has been followed. An empty position means that it no longer is.
func (tx *Tx) Advance(resource, position string) {
	tx.exec(`UPDATE resources SET position = ? WHERE id = ?`, position, tx.resource(resource))
}

// Positions returns those that are not empty, by resource.
func (s *Store) Positions(ctx context.Context) (map[string]string, error) {
	rows, err := s.db.QueryContext(ctx, `SELECT name, position FROM resources WHERE position != ''`)
	pairs, err := collect(rows, err, func(pair *[2]string) []any { return []any{&pair[0], &pair[1]} })
	positions := map[string]string{}
	for _, pair := range pairs {
		positions[pair[0]] = pair[1]
	}
	return positions, s.judge(err)
}

// Watch notes that the recorder ran at some time.
func (tx *Tx) Watch(at time.Time) { tx.exec(`UPDATE history SET watched = ?`, at.UnixMicro()) }

// Miss adds a gap. Those that it meets become part of it, and the earliest gives the reason.
func (tx *Tx) Miss(since, until time.Time, why string) {
	for _, met := range rowsOf(tx, gapColumns, `DELETE FROM gaps WHERE until >= ? AND since <= ? RETURNING since, until, why`, since.UnixMicro(), until.UnixMicro()) {
		if !met.Time.After(since) {
			since, why = met.Time, met.Message
		}
		if met.Until.After(until) {
			until = met.Until
		}
	}
	tx.exec(`INSERT OR REPLACE INTO gaps VALUES (?, ?, ?)`, since.UnixMicro(), until.UnixMicro(), why)
}

func gapColumns(gap *timeline.Entry) []any {
	gap.Type, gap.Reason = timeline.Gap, "Unseen"
	return []any{moment{&gap.Time}, moment{&gap.Until}, &gap.Message}
}
