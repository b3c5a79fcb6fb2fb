package guard

import (
	"strings"
	"testing"
)

// An entry grants what it spells, and nothing else.
func FuzzParse(f *testing.F) {
	for _, entry := range []string{"host", "all", "rbac=shop", "all=shop", "secrets=", "cluster=a=b", "Host", "=shop"} {
		f.Add(entry, "shop")
		f.Add(entry, "other")
	}
	f.Fuzz(func(t *testing.T, entry, namespace string) {
		allowed, err := Parse([]string{entry})
		for _, word := range []Word{Cluster, Host, RBAC, Secrets} {
			everywhere := strings.TrimSuffix(entry, "="+namespace)
			want := err == nil && (everywhere == string(word) || everywhere == "all")
			if got := allowed.Has(word, namespace); got != want {
				t.Errorf("%q gives %s in namespace %q: %t, want %t", entry, word, namespace, got, want)
			}
		}
	})
}
