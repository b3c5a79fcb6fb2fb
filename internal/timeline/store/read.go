package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/operon-dev/operon/internal/timeline"
)

const mostGaps = 200

// ErrBadToken is the error of a query whose Continue or After did not come from a page.
var ErrBadToken = errors.New("continue and after take only what an earlier answer gave")

func pair(a, b int64) string { return fmt.Sprintf("%d.%d", a, b) }

func parsePair(token string) (a, b int64, err error) {
	if _, err := fmt.Sscanf(token, "%d.%d", &a, &b); err != nil {
		return 0, 0, ErrBadToken
	}
	return a, b, nil
}

func query[T any](ctx context.Context, s *Store, columns func(*T) []any, text string, args ...any) ([]T, error) {
	rows, err := s.db.QueryContext(ctx, text, args...)
	all, err := collect(rows, err, columns)
	return all, s.judge(err)
}

// Resources returns those that guard an entry, or have done.
func (s *Store) Resources(ctx context.Context) ([]string, error) {
	return query(ctx, s, whole[string], `SELECT name FROM resources WHERE guards`)
}

// ResourceOf returns an object's own resource, or "" if it has no entries but Events.
func (s *Store) ResourceOf(ctx context.Context, object timeline.Object) (string, error) {
	names, err := query(ctx, s, whole[string], `SELECT r.name FROM objects o CROSS JOIN entries e ON e.object = o.id CROSS JOIN resources r ON r.id = e.resource
		WHERE (o.namespace, o.name, o.kind, o.api_group) = (?, ?, ?, ?) AND r.name != 'events' LIMIT 1`, keyOf(object)...)
	if len(names) == 0 {
		return "", err
	}
	return names[0], nil
}

// page begins the answer to a query.
func (s *Store) page(ctx context.Context, q timeline.Query, rights Rights) (*timeline.Page, History, error) {
	history, err := s.History(ctx)
	if err != nil {
		return nil, history, err
	}
	page := &timeline.Page{Begins: slices.MaxFunc([]time.Time{history.Begins, rights.Since}, time.Time.Compare), Latest: pair(history.Made.UnixMicro(), history.Latest)}
	until := int64(math.MaxInt64)
	if !q.Until.IsZero() {
		until = q.Until.UnixMicro()
	}
	page.Gaps, err = query(ctx, s, gapColumns, `SELECT since, until, why FROM gaps WHERE until >= max(?, ?) AND since < ? ORDER BY since DESC LIMIT ?`,
		q.Since.UnixMicro(), rights.Since.UnixMicro(), until, mostGaps)
	slices.Reverse(page.Gaps)
	return page, history, err
}

// Entries answers a query that [timeline.ParseQuery] has checked.
func (s *Store) Entries(ctx context.Context, q timeline.Query, rights Rights) (*timeline.Page, error) {
	page, history, err := s.page(ctx, q, rights)
	if err != nil {
		return nil, err
	}
	// The index is named, since the planner has no statistics and would sort a million rows.
	var where clause
	const thenObject = ` CROSS JOIN objects o ON o.id = e.object`
	from, order := `entries e INDEXED BY entries_by_time`+thenObject, `e.at DESC, e.id DESC`
	where.add(`+e.id <= ?`, history.Latest)
	switch {
	case q.Object.Name != "": // all of a family is in the namespace of its root, if that has one
		from = `objects o CROSS JOIN entries e INDEXED BY entries_by_object ON e.object = o.id`
		q.Object.Namespace = q.Namespace
		where.add(`o.id IN (`+family+`)`, keyOf(q.Object)...)
	case q.Namespace != "":
		from = `entries e INDEXED BY entries_by_namespace` + thenObject
		where.add(`e.namespace = ?`, q.Namespace)
	}
	switch {
	case q.After != "":
		made, after, err := parsePair(q.After)
		if err != nil {
			return nil, err
		} else if made != history.Made.UnixMicro() {
			after = 0 // that was another file
		}
		from, order = `entries e NOT INDEXED`+thenObject, `e.id`
		where.add(`e.id > ?`, after)
	case q.Continue != "":
		at, id, err := parsePair(q.Continue)
		if err != nil {
			return nil, err
		}
		q.Until = time.UnixMicro(at + 1)
		where.add(`(e.at < ? OR e.id < ?)`, at, id)
	}
	where = where.with(ofKind(q)).with(ofEntry(q, rights))
	page.Entries, err = query(ctx, s, func(e *timeline.Entry) []any {
		return append(objectColumns(&e.Object), &e.ID, moment{&e.Time}, &e.Type, &e.Warning, &e.Reason, &e.Message, &e.By, &e.Diff, &e.Count, &e.Unseen)
	}, fmt.Sprintf(`SELECT o.namespace, o.name, o.kind, o.api_group, e.id, e.at, e.type, e.tone = %d, e.reason, e.message, e.author, e.diff, e.count, e.unseen
		FROM %s WHERE %s ORDER BY %s LIMIT ?`, timeline.Alarming, from, where, order), append(where.args, q.Limit+1)...)
	if len(page.Entries) > q.Limit {
		page.Entries = page.Entries[:q.Limit]
		last := page.Entries[q.Limit-1]
		if page.Continue = pair(last.Time.UnixMicro(), last.ID); q.After != "" {
			page.Latest = pair(history.Made.UnixMicro(), last.ID)
		}
	}
	return page, err
}

func objectColumns(o *timeline.Object) []any { return []any{&o.Namespace, &o.Name, &o.Kind, &o.Group} }
