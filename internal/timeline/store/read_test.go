package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/timeline"
)

// shop has one entry a minute, whose reason is a letter. Web owns a ReplicaSet, which owns a Pod, which owns web.
func shop(t *testing.T) *Store {
	t.Helper()
	s := open(t, t.TempDir(), DefaultLimits)
	set, namesake := timeline.Object{Group: "apps", Kind: "ReplicaSet", Namespace: "shop", Name: "web-1"}, web
	namesake.Namespace = "bank"
	write(t, s, func(tx *Tx) {
		for i, row := range []struct {
			resource string
			timeline.Entry
		}{
			{"deployments.apps", timeline.Entry{Object: web, Type: timeline.Change, By: "Ann", Diff: "+ replicas: 3"}},
			{"replicasets.apps", timeline.Entry{Object: set}},
			{"pods", timeline.Entry{Object: pod("shop", "web-1-a"), Warning: true, Message: "OOMKilled (100% of 'it')"}},
			{"events", timeline.Entry{Object: web}},
			{"pods", timeline.Entry{Object: pod("shop", "other")}},
			{"deployments.apps", timeline.Entry{Object: namesake}},
			{"pods", timeline.Entry{Object: pod("bank", "web-1-a")}},
		} {
			row.Time, row.Reason = noon.Add(time.Duration(i)*time.Minute), string(rune('a'+i))
			tx.Append(row.Entry, noon.Add(time.Hour), timeline.Guard{Resource: row.resource, Namespace: row.Object.Namespace, Born: row.Time})
		}
		tx.Own(web, set)
		tx.Own(set, pod("shop", "web-1-a"))
		tx.Own(pod("shop", "web-1-a"), web)
		tx.Own(namesake, pod("bank", "web-1-a"))
		tx.Own(timeline.Object{Kind: "Node", Name: "n"}, pod("bank", "web-1-a"))
	})
	return s
}

func TestQueriesAndRights(t *testing.T) {
	t.Parallel()
	s := shop(t)
	type query = timeline.Query
	for _, c := range []struct {
		query
		rights Rights
		want   string
	}{
		{query{}, all, "abcdefg"},
		{query{Namespace: "shop"}, all, "abcde"},
		{query{Namespace: "shop", Object: web}, all, "abcd"},
		{query{Object: timeline.Object{Kind: "Node", Name: "n"}}, all, "g"},
		{query{Kind: schema.GroupKind{Kind: "pod"}}, all, "ceg"},
		{query{Since: noon.Add(time.Minute), Until: noon.Add(3 * time.Minute)}, all, "bc"},
		{query{Warnings: true}, all, "c"},
		{query{Type: timeline.Change}, all, "a"},
		{query{Grep: "oomkilled (100%"}, all, "c"},
		{query{Grep: "^ann$|/other"}, all, "ae"},
		{query{Grep: "replicas: 3"}, all, "a"},
		{query{Grep: "' OR 1=1 --"}, all, ""},
		{query{Grep: "%"}, all, "c"},
		{query{Namespace: "shop"}, Rights{}, ""},
		{query{Namespace: "shop"}, Rights{Resources: []string{"pods"}}, "ce"},
		{query{Namespace: "shop", Object: web}, Rights{Resources: []string{"events"}, OfObject: "deployments.apps"}, "ad"},
		{query{Namespace: "shop", Object: pod("shop", "other")}, Rights{OfObject: "pods"}, "e"},
		{query{Namespace: "shop", Object: web}, Rights{OfObject: "pods"}, ""},
		{query{Namespace: "shop"}, Rights{All: true, Since: noon.Add(3 * time.Minute)}, "de"},
	} {
		c.Limit = 100
		page, err := s.Entries(t.Context(), c.query, c.rights)
		must(t, err)
		var got string
		for _, entry := range slices.Backward(page.Entries) {
			got += entry.Reason
		}
		if c.Since.IsZero() {
			c.Since, c.Until = noon, noon.Add(time.Hour)
		}
		lanes, err := s.Lanes(t.Context(), c.query, c.rights)
		must(t, err)
		marked := 0
		for _, group := range lanes.Groups {
			for _, lane := range group.Lanes {
				if marked += len(lane.Marks); !slices.ContainsFunc(page.Entries, func(e timeline.Entry) bool { return e.Object == lane.Object }) {
					t.Errorf("%s with %+v has a lane for %s, and no entry", c.Values().Encode(), c.rights, lane.Object)
				}
			}
		}
		if got != c.want || marked != len(c.want) {
			t.Errorf("%s with %+v gives %q and %d marks, want %q", c.Values().Encode(), c.rights, got, marked, c.want)
		}
	}
}

func TestPagesLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	s, random := open(t, t.TempDir(), DefaultLimits), rand.New(rand.NewPCG(1, 1))
	start, err := s.Entries(t.Context(), timeline.Query{Limit: 1}, all)
	must(t, err)
	write(t, s, func(tx *Tx) {
		for range 200 { // many share a time, and they come out of order
			tx.Append(timeline.Entry{Time: noon.Add(time.Duration(random.IntN(20)) * time.Microsecond), Object: web}, noon, timeline.Guard{Resource: "events", Namespace: "shop"})
		}
	})
	for _, q := range []timeline.Query{{}, {Namespace: "shop", Object: web}, {After: start.Latest}, {After: "1.150"}} {
		var got []int64
		for q.Limit = 7; len(got) == 0 || q.Continue != ""; {
			page, err := s.Entries(t.Context(), q, all)
			must(t, err)
			for _, entry := range page.Entries {
				got = append(got, entry.ID)
			}
			if q.Continue = page.Continue; q.After != "" {
				q.After = page.Latest
			}
		}
		if len(got) != 200 || len(slices.Compact(slices.Sorted(slices.Values(got)))) != 200 {
			t.Errorf("%s gives %v", q.Values().Encode(), got)
		}
	}
	if _, err := s.Entries(t.Context(), timeline.Query{Limit: 1, Continue: "x"}, all); !errors.Is(err, ErrBadToken) {
		t.Errorf("a made-up token gives %v", err)
	}
}

func TestManyChildrenAreGroupedAndPaged(t *testing.T) {
	t.Parallel()
	s := shop(t)
	write(t, s, func(tx *Tx) {
		for i := range 899 {
			tx.Append(timeline.Entry{Time: noon, Object: pod("shop", fmt.Sprint("many-", i))}, noon, timeline.Guard{Resource: "pods", Namespace: "shop"})
			tx.Own(web, pod("shop", fmt.Sprint("many-", i)))
		}
	})
	q := timeline.Query{Namespace: "shop", Object: web, Since: noon, Until: noon.Add(time.Hour), Limit: 400}
	shown := func() (groups []string) {
		page, err := s.Lanes(t.Context(), q, all)
		must(t, err)
		for _, group := range page.Groups {
			groups = append(groups, fmt.Sprintf("%s %d/%d", group.Kind, len(group.Lanes), group.Total))
		}
		q.Continue = page.Continue
		return groups
	}
	overview := shown()
	q.Kind.Kind = "Pod"
	const want = "Deployment 1/1, Pod 8/900, ReplicaSet 1/1, Pod 400/900, Pod 400/900, Pod 100/900"
	if got := strings.Join(slices.Concat(overview, shown(), shown(), shown()), ", "); got != want || q.Continue != "" {
		t.Errorf("got %s, and then %q", got, q.Continue)
	}
}
