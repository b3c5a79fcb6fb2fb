package corefile

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
)

// A Corefile reads no variable of the operator's, means the same with CRLF, and asks only for ports that there are.
func FuzzParse(f *testing.F) {
	f.Add(lines(".:53 {; health :81 {; lameduck 5s; }; kubernetes cluster.local {; pods verified; }; }"))
	f.Add(lines(`(a) {; log "x; y"; }; tls://fd00::/64:853, b:{$PRIVATE} {; import a; {%PRIVATE%}; }`))
	f.Add("import /dev/null/file\n}")
	const private = "a value that only the operator's environment holds"
	f.Setenv("PRIVATE", private)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse(text)
		if seen := fmt.Sprint(file, err); strings.Contains(seen, private) && !strings.Contains(text, private) {
			t.Errorf("got %s", seen)
		}
		if err != nil || len(text) > maxBytes/2 {
			return
		}
		if again, err := Parse(strings.ReplaceAll(text, "\n", "\r\n")); !reflect.DeepEqual(again, file) {
			t.Errorf("got %v, and with CRLF %v, %v", file, again, err)
		}
		if needs := file.Needs(); needs.DNSPort < 1 || max(needs.DNSPort, needs.HealthPort, needs.ReadyPort, needs.MetricsPort) > 65535 {
			t.Errorf("it needs %+v", needs)
		}
	})
}

// No text in a spec's fields adds a block or a plugin to the Corefile, or keeps it from serving the cluster.
func FuzzGenerate(f *testing.F) {
	f.Add("_ad.Corp.", "[fd00::1]:54")
	f.Add("a {\n}", "fe80::1%a\nlog")
	f.Add("import", "10.0.0.1")
	f.Fuzz(func(t *testing.T, zone, server string) {
		text, err := Generate(&spec{StubZones: []v1alpha1.StubZone{{Zone: zone, Servers: []string{server}}}}, nil)
		if err != nil {
			return
		}
		file, err := Parse(text)
		if err != nil || len(file.blocks) != 2 || len(file.blocks[1].plugins) != 4 || file.CheckServesCluster(v1alpha1.DefaultDomain) != nil {
			t.Errorf("got %v, %v from:\n%s", file, err, text)
		}
	})
}
