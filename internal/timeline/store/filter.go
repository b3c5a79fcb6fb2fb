package store

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/lru"
	"modernc.org/sqlite"

	"github.com/operon-dev/operon/internal/timeline"
)

// Rights are what a reader may see within the namespace of a query. The zero value allows nothing.
type Rights struct {
	// All stands for every resource.
	All       bool
	Resources []string
	// OfObject is a resource that may be read only for the query's own object.
	OfObject string
	// Since, unless it is zero, hides the entries of all that was made before.
	Since time.Time
}

// A clause is a condition of SQL with its arguments. Its text is never made from a query's.
type clause struct {
	terms []string
	args  []any
}

func (c *clause) add(term string, args ...any) {
	c.terms, c.args = append(c.terms, term), append(c.args, args...)
}

func (c clause) with(other clause) clause {
	return clause{slices.Concat(c.terms, other.terms), slices.Concat(c.args, other.args)}
}

func (c clause) String() string { return strings.Join(append([]string{"true"}, c.terms...), " AND ") }

// family selects the IDs of an object and of all that it has owned. An owner in no namespace has children in any.
const family = `WITH RECURSIVE root (namespace, name, kind, api_group) AS (VALUES (?, ?, ?, ?)),
	family (id, namespace, name, kind, api_group) AS (
		SELECT (SELECT id FROM objects x WHERE x.namespace = root.namespace AND x.name = root.name AND x.kind = root.kind AND x.api_group = root.api_group), * FROM root
		UNION
		SELECT c.id, c.namespace, c.name, c.kind, c.api_group FROM family f
		CROSS JOIN owners w ON w.name = f.name AND w.kind = f.kind AND w.api_group = f.api_group
			AND w.namespace BETWEEN f.namespace AND iif(f.namespace = '', '~', f.namespace)
		CROSS JOIN objects c ON c.id = w.child
	) SELECT id FROM family`

func keyOf(o timeline.Object) []any { return []any{o.Namespace, o.Name, o.Kind, o.Group} }

// ofKind is the part of a query that is about the object o alone.
func ofKind(q timeline.Query) (c clause) {
	if q.Kind.Kind != "" {
		c.add(`o.kind = ? AND o.api_group = ?`, q.Kind.Kind, q.Kind.Group)
	}
	return c
}

// ofEntry is the part of a query, and of the rights, that is about the entry e of the object o.
func ofEntry(q timeline.Query, rights Rights) (c clause) {
	if !q.Since.IsZero() {
		c.add(`e.at >= ?`, q.Since.UnixMicro())
	}
	if !q.Until.IsZero() {
		c.add(`e.at < ?`, q.Until.UnixMicro())
	}
	if !rights.All {
		names, _ := json.Marshal(append([]string{}, rights.Resources...)) // they are strings
		c.add(`(e.resource IN (SELECT id FROM resources WHERE name IN (SELECT value FROM json_each(?)))
			OR e.resource = (SELECT id FROM resources WHERE name = ?) AND (o.namespace, o.name, o.kind, o.api_group) = (?, ?, ?, ?))`,
			append([]any{string(names), rights.OfObject}, keyOf(q.Object)...)...)
	}
	if !rights.Since.IsZero() {
		c.add(`e.born >= ?`, rights.Since.UnixMicro())
	}
	if q.Warnings {
		c.add(`e.tone = ?`, int64(timeline.Alarming))
	}
	if q.Type != "" {
		c.add(`e.type = ?`, string(q.Type))
	}
	if q.Grep != "" {
		c.add(`grep(?, concat_ws(char(10), o.kind || '/' || o.name, e.reason, e.message, e.author, e.diff))`, q.Grep)
	}
	return c
}

// matchers holds those of the latest queries, by their patterns.
var matchers = lru.New(4 * readers)

func init() {
	sqlite.MustRegisterDeterministicScalarFunction("grep", 2, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		matcher, known := matchers.Get(args[0])
		if !known {
			matcher = matcherOf(fmt.Sprint(args[0]))
			matchers.Add(args[0], matcher)
		}
		text, _ := args[1].(string)
		return matcher.(func(string) bool)(text), nil
	})
}

// matcherOf takes a pattern as plain text and also, if it is one, as a regular expression.
func matcherOf(pattern string) func(text string) bool {
	plain := strings.ToLower(pattern)
	expression, err := regexp.Compile("(?im)" + pattern)
	isExpression := err == nil && pattern != regexp.QuoteMeta(pattern)
	return func(text string) bool {
		return strings.Contains(strings.ToLower(text), plain) || isExpression && expression.MatchString(text)
	}
}
