package address

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

// A list has at most one address of each family, and is read again from its text.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"10.96.0.10", "FD00::a , 10.96.0.10", "10.0.0.1,10.0.0.2", "::ffff:10.0.0.1", "fe80::1%a", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		list, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(list.String()); err != nil || !slices.Equal(again, list) || len(list) > 2 {
			t.Errorf("got %v, and then %v, %v", list, again, err)
		}
	})
}

// What is read from a resolv.conf is read again from one that says only that.
func FuzzFromResolvConf(f *testing.F) {
	f.Add("search dns.svc.cluster.local svc.cluster.local\r\nnameserver 10.96.0.10\nnameserver here\noptions ndots:5")
	f.Add("search example.com\nnameserver")
	f.Fuzz(func(t *testing.T, text string) {
		got, known := FromResolvConf("it", text, "dns")
		clean := strings.Join(append([]string{"search dns.svc." + got.Domain}, got.Servers.Strings()...), "\nnameserver ")
		if again, still := FromResolvConf("it", clean, "dns"); !reflect.DeepEqual(again, got) || still != known {
			t.Errorf("got %+v, and then %+v", got, again)
		}
	})
}
