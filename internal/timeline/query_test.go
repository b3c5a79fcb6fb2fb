package timeline

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestAQuerySurvivesItsURL(t *testing.T) {
	q := Query{
		Namespace: "shop", Object: Object{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "web.v2"}, Kind: schema.GroupKind{Kind: "Pod"},
		Since: thursday.UTC(), Until: thursday.UTC().Add(time.Microsecond), Grep: "a&b=c %", Type: Change, Warnings: true, Limit: 7, Continue: "1.2", After: "3.4",
	}
	if got, err := ParseQuery("shop", q.Values()); err != nil || got != q {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestParseQueryNamesWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"object=web": "object must be KIND/NAME", "since=monday": "since must be a time", "limit=0": "limit must be from 1 to 1000", "limit=1001": "limit must be",
		"type=Gap": "type must be one of", "warnings=yes": "warnings must be true or false", "grep=" + strings.Repeat("x", 257): "at most 256 bytes",
		"since=2026-01-02T00:00:00Z&until=2026-01-01T00:00:00Z": "since must be before until",
	} {
		values, _ := url.ParseQuery(text)
		if _, err := ParseQuery("", values); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}
