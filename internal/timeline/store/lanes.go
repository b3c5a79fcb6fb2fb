package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/operon-dev/operon/internal/timeline"
)

const (
	// lanesPerKind is how many of an object's children of one kind are shown, unless the query is for that kind.
	lanesPerKind = 8
	// fewEntries in a query's time are quicker to go through than the objects are.
	fewEntries = 5000
)

type laneRow struct {
	id int64
	timeline.Object
	// total counts the objects of its kind.
	total int
}

// Lanes answers a query that has Since and Until. The lanes are those of the objects that were active last.
// For one object they are its own and a few for each kind of its children, and the limit applies only once a kind is chosen.
func (s *Store) Lanes(ctx context.Context, q timeline.Query, rights Rights) (*timeline.Page, error) {
	page, _, err := s.page(ctx, q, rights)
	if err != nil {
		return nil, err
	}
	offset, err := strconv.Atoi(cmp.Or(q.Continue, "0"))
	if err != nil || offset < 0 {
		return nil, ErrBadToken
	}
	rows, err := s.laneRows(ctx, q, rights, offset)
	if err != nil {
		return nil, err
	}
	if paged := q.Object.Name == "" || q.Kind.Kind != ""; paged && len(rows) > q.Limit {
		rows, page.Continue = rows[:q.Limit], strconv.Itoa(offset+q.Limit)
	}
	// They are shown by name, so that a lane keeps its place from one answer to the next.
	rank := func(row laneRow) int {
		if strings.EqualFold(row.Kind, q.Object.Kind) {
			return 0
		}
		return 1
	}
	slices.SortFunc(rows, func(a, b laneRow) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for i, row := range rows {
		if i == 0 || row.GroupKind() != rows[i-1].GroupKind() {
			page.Groups = append(page.Groups, timeline.Group{Group: row.Group, Kind: row.Kind, Total: row.total})
		}
		marks, err := s.marks(ctx, q, rights, row.id)
		if err != nil {
			return nil, err
		}
		group := &page.Groups[len(page.Groups)-1]
		group.Lanes = append(group.Lanes, timeline.Lane{Object: row.Object, Marks: marks})
	}
	return page, nil
}

func (s *Store) laneRows(ctx context.Context, q timeline.Query, rights Rights, offset int) ([]laneRow, error) {
	where, entry := ofKind(q), ofEntry(q, rights)
	if q.Namespace != "" {
		where.add(`o.namespace = ?`, q.Namespace)
	}
	where.add(`o.active >= ?`, q.Since.UnixMicro())
	where.add(`EXISTS (SELECT 1 FROM entries e INDEXED BY entries_by_object WHERE e.object = o.id AND `+entry.String()+`)`, entry.args...)
	columns := func(row *laneRow) []any { return append(objectColumns(&row.Object), &row.id, &row.total) }
	const fields, recentFirst = `o.namespace, o.name, o.kind, o.api_group, o.id`, `o.active DESC, o.id DESC`
	if q.Object.Name != "" {
		first, last := 1, lanesPerKind
		if q.Kind.Kind != "" {
			first, last = offset+1, offset+q.Limit+1
		}
		return query(ctx, s, columns, fmt.Sprintf(`SELECT %s, total FROM (
			SELECT o.*, count(*) OVER kind AS total, row_number() OVER (kind ORDER BY %s) AS place
			FROM (%s) f CROSS JOIN objects o ON o.id = f.id WHERE %s WINDOW kind AS (PARTITION BY o.kind, o.api_group)
		) o WHERE place BETWEEN ? AND ? ORDER BY place LIMIT ?`, fields, recentFirst, family, where),
			slices.Concat(keyOf(q.Object), where.args, []any{first, last, timeline.MaxLimit + 1})...)
	}
	const during = `FROM entries INDEXED BY entries_by_time WHERE at >= ? AND at < ?`
	from, times := `objects o`, []any{q.Since.UnixMicro(), q.Until.UnixMicro()}
	counted, err := query(ctx, s, whole[int], `SELECT count(*) FROM (SELECT 1 `+during+` LIMIT ?)`, append(times, fewEntries)...)
	if err != nil {
		return nil, err
	} else if counted[0] < fewEntries {
		from, where.args = `(SELECT DISTINCT object `+during+`) f CROSS JOIN objects o ON o.id = f.object`, slices.Concat(times, where.args)
	}
	return query(ctx, s, columns, fmt.Sprintf(`SELECT %s, 0 FROM %s WHERE %s ORDER BY %s LIMIT ? OFFSET ?`, fields, from, where, recentFirst), append(where.args, q.Limit+1, offset)...)
}

func (s *Store) marks(ctx context.Context, q timeline.Query, rights Rights, object int64) ([]timeline.Mark, error) {
	where := ofEntry(q, rights)
	return query(ctx, s, func(m *timeline.Mark) []any { return []any{&m.Slot, &m.Count, &m.Tone} }, fmt.Sprintf(`
		SELECT (e.at - ?) / ? AS slot, count(*), max(e.tone) FROM objects o CROSS JOIN entries e INDEXED BY entries_by_object ON e.object = o.id
		WHERE o.id = ? AND %s GROUP BY slot`, where), append([]any{q.Since.UnixMicro(), q.SlotLength().Microseconds(), object}, where.args...)...)
}
