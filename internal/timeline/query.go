package timeline

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The limits of a [Query].
const (
	DefaultLimit = 100
	MaxLimit     = 1000
	longestGrep  = 256
)

// A Query chooses entries. Each field that is set narrows it.
type Query struct {
	// Namespace is empty for the whole cluster.
	Namespace string
	// Object stands for itself and all that it owns or has owned. Its namespace is the query's.
	Object Object
	// Kind is that of the entries' objects.
	Kind schema.GroupKind
	// Since is included, and Until is not. Lanes need both.
	Since, Until time.Time
	// Grep is text or a regular expression, in any case, for the object, the reason, the message, the author or the diff.
	Grep     string
	Type     Type
	Warnings bool
	Limit    int
	// Continue and After are what a [Page] gave as Continue and Latest.
	Continue, After string
}

// Values returns the query as parameters of a URL. The namespace belongs in the path.
func (q Query) Values() url.Values {
	values := url.Values{}
	set := func(name, value string, given bool) {
		if given && value != "" {
			values.Set(name, value)
		}
	}
	set("object", q.Object.Qualified(), q.Object.Name != "")
	set("kind", q.Kind.String(), true)
	set("since", q.Since.UTC().Format(time.RFC3339Nano), !q.Since.IsZero())
	set("until", q.Until.UTC().Format(time.RFC3339Nano), !q.Until.IsZero())
	set("grep", q.Grep, true)
	set("type", string(q.Type), true)
	set("warnings", "true", q.Warnings)
	set("limit", strconv.Itoa(q.Limit), q.Limit != 0)
	set("continue", q.Continue, true)
	set("after", q.After, true)
	return values
}

// ParseQuery is the reverse of [Query.Values]. It also checks the query, and fills in the limit.
func ParseQuery(namespace string, values url.Values) (Query, error) {
	q := Query{
		Namespace: namespace, Kind: schema.ParseGroupKind(values.Get("kind")), Grep: values.Get("grep"), Type: Type(values.Get("type")),
		Limit: DefaultLimit, Continue: values.Get("continue"), After: values.Get("after"),
	}
	var faults []error
	read := func(name, form string, parse func(text string) bool) {
		if text := values.Get(name); text != "" && !parse(text) {
			faults = append(faults, fmt.Errorf("%s must be %s", name, form))
		}
	}
	moment := func(into *time.Time) func(string) bool {
		return func(text string) bool { return into.UnmarshalText([]byte(text)) == nil }
	}
	read("object", "KIND/NAME or KIND.GROUP/NAME", func(text string) (ok bool) {
		q.Object, ok = ParseObject(text)
		q.Object.Namespace = namespace
		return ok
	})
	read("since", "a time as RFC 3339 has it", moment(&q.Since))
	read("until", "a time as RFC 3339 has it", moment(&q.Until))
	read("grep", fmt.Sprintf("at most %d bytes", longestGrep), func(text string) bool { return len(text) <= longestGrep })
	read("type", fmt.Sprintf("one of %s", Types()), func(string) bool { return slices.Contains(Types(), q.Type) })
	read("warnings", "true or false", func(text string) bool {
		q.Warnings = text == "true"
		return q.Warnings || text == "false"
	})
	read("limit", fmt.Sprintf("from 1 to %d", MaxLimit), func(text string) bool {
		q.Limit, _ = strconv.Atoi(text) // zero is refused
		return q.Limit >= 1 && q.Limit <= MaxLimit
	})
	if !q.Until.IsZero() && !q.Since.Before(q.Until) {
		faults = append(faults, errors.New("since must be before until"))
	}
	return q, errors.Join(faults...)
}

// SlotLength returns the time of each of a lane's [Slots], in whole microseconds.
func (q Query) SlotLength() time.Duration {
	return time.Duration(max((q.Until.UnixMicro()-q.Since.UnixMicro()+Slots-1)/Slots, 1)) * time.Microsecond
}
