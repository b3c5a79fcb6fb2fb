package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/timeline"
)

const entriesPerPage, lanesPerPage, recentEntries = 50, 25, 8

// recent is the end of an object's history.
type recent struct {
	Object  timeline.Object
	Entries []timeline.Entry
	Failure error
}

func (v *visit) recent(object timeline.Object) recent {
	page, err := v.c.timeline.Entries(v.Context(), timeline.Query{Namespace: object.Namespace, Object: object, Limit: recentEntries})
	if err != nil {
		return recent{Object: object, Failure: err}
	}
	return recent{Object: object, Entries: page.Entries}
}

// A chart is the page of the timeline.
type chart struct {
	axis
	Object timeline.Object
	Groups []timeline.Group
	// Entries are the newest first, with the gaps among them. Gaps has all those of the axis.
	Entries, Gaps []timeline.Entry
	// Older and MoreLanes are the tokens of the next pages.
	Older, MoreLanes string
	Begins           time.Time
	Trouble          string
	// Mistake is what is wrong with the filters.
	Mistake error
}

// query reads the filters. If a time is not given it stays zero.
func (v *visit) query(now time.Time) (q timeline.Query, err error) {
	q = timeline.Query{
		Namespace: v.Namespace, Kind: schema.ParseGroupKind(v.Param("kind")), Grep: v.Param("q"), Type: timeline.Type(v.Param("type")), Warnings: v.Param("warnings") != "",
	}
	if text := v.Param("object"); text != "" {
		typed, ok := timeline.ParseObject(text)
		if !ok {
			return q, fmt.Errorf("name the object as KIND/NAME, such as deployment/%s", strings.Trim(text, "/"))
		}
		if q.Object, err = remember(v.c, "resolve "+text+" "+v.Namespace, func() (timeline.Object, error) {
			return v.c.timeline.Resolve(typed, cmp.Or(v.Namespace, "default"))
		}); err != nil {
			return q, err
		}
		if q.Namespace = q.Object.Namespace; q.Namespace != "" && v.Namespace == "" {
			return q, fmt.Errorf("a %s is in one namespace; choose that at the top", q.Object.Kind)
		}
	}
	for name, into := range map[string]*time.Time{"since": &q.Since, "until": &q.Until} {
		if text := v.Param(name); text != "" {
			if *into, err = timeline.ParseTime(text, now); err != nil {
				return q, err
			}
		}
	}
	if !q.Since.Before(cmp.Or(q.Until, now)) {
		return q, fmt.Errorf("the start, %s, must be before the end", v.Stamp(q.Since))
	}
	_, err = timeline.ParseQuery(q.Namespace, q.Values())
	return q, err
}

func timelinePage(v *visit) error {
	now := time.Now().In(v.Zone)
	q, err := v.query(now)
	if err != nil {
		return v.show("timeline", "Timeline", chart{Mistake: err})
	}
	q.Limit, q.Continue = entriesPerPage, v.Param("older")
	entries, err := v.c.timeline.Entries(v.Context(), q)
	if err != nil {
		return err
	}
	oldest := cmp.Or(q.Until, now)
	if len(entries.Entries) > 0 {
		oldest = entries.Entries[len(entries.Entries)-1].Time
	}
	c := chart{axis: newAxis(q.Since, q.Until, oldest, now), Object: q.Object, Older: entries.Continue, Begins: entries.Begins, Trouble: entries.Trouble}
	listed := slices.DeleteFunc(entries.Gaps, func(gap timeline.Entry) bool {
		return gap.Until.Before(c.Since) || entries.Continue != "" && gap.Until.Before(oldest) ||
			q.Continue != "" && len(entries.Entries) > 0 && gap.Time.After(entries.Entries[0].Time)
	})
	c.Entries = timeline.WithGaps(entries.Entries, listed)
	slices.Reverse(c.Entries)

	q.Since, q.Until, q.Limit, q.Continue = c.Since, c.Until, lanesPerPage, v.Param("lanes")
	lanes, err := v.c.timeline.Lanes(v.Context(), q)
	if err != nil {
		return err
	}
	c.Groups, c.Gaps, c.MoreLanes = lanes.Groups, lanes.Gaps, lanes.Continue
	if v.Live = 2; !c.Following {
		v.Live = 15 // an entry may be recorded late
	}
	if q.Object.Name != "" {
		return v.show("timeline", "Timeline of "+q.Object.String(), c)
	}
	return v.show("timeline", "Timeline", c)
}

// Types are those to filter by.
func (chart) Types() []timeline.Type { return timeline.Types() }

// During returns the page's link for a stretch of time, from its first entries and lanes on.
func (v *visit) During(w window) string {
	return v.With("since", w.Since, "until", w.Until, "older", "", "lanes", "")
}

// Focus returns the page's link for one object, and for a stretch of time if one is given.
func (v *visit) Focus(object timeline.Object, during ...window) string {
	pairs := []any{"ns", cmp.Or(object.Namespace, v.NS()), "object", object.Qualified(), "kind", "", "older", "", "lanes", ""}
	for _, w := range during {
		pairs = append(pairs, "since", w.Since, "until", w.Until)
	}
	return v.With(pairs...)
}
