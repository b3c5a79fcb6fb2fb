package address

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func outcome(list List, err error) string {
	if err != nil {
		return err.Error()
	}
	return list.String()
}

func TestTenth(t *testing.T) {
	for ranges, want := range map[string]string{
		"10.96.0.0/12":                "10.96.0.10",
		"10.96.3.7/12":                "10.96.0.10",
		"192.168.0.240/28":            "192.168.0.250",
		"fd00:10:96::/112":            "fd00:10:96::a",
		"10.96.0.0/16 fd00::/108":     "10.96.0.10,fd00::a",
		"fd00::100/120 172.20.0.0/16": "fd00::10a,172.20.0.10",
		"10.0.0.0/29":                 "the service range 10.0.0.0/29 has no tenth address",
	} {
		var prefixes []netip.Prefix
		for text := range strings.FieldsSeq(ranges) {
			prefixes = append(prefixes, netip.MustParsePrefix(text))
		}
		if got := outcome(Tenth(prefixes)); got != want {
			t.Errorf("%s: got %s, want %s", ranges, got, want)
		}
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.53":             "10.0.0.53",
		"FD00:0::35, 10.0.0.53": "fd00::35,10.0.0.53",
		"10.0.0.1,10.0.0.2":     `"10.0.0.1,10.0.0.2" has two addresses of one family`,
		"10.0.0.010":            `"10.0.0.010" is not an IP address`,
		"::ffff:10.0.0.10":      `"::ffff:10.0.0.10" is not an IP address`,
		"fe80::1%eth0":          `"fe80::1%eth0" is not an IP address`,
		"None":                  `"None" is not an IP address`,
	} {
		if got := outcome(Parse(text)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestOnlyASecondAddressComesOrGoesInPlace(t *testing.T) {
	for change, want := range map[string]bool{
		"10.0.0.10 > 10.0.0.10":                 true,
		"10.0.0.10 > 10.0.0.10 fd00::a":         true,
		"10.0.0.10 fd00::a > 10.0.0.10":         true,
		"10.0.0.10 > 10.0.0.11":                 false,
		"10.0.0.10 fd00::a > 10.0.0.10 fd00::b": false,
		"10.0.0.10 fd00::a > fd00::a 10.0.0.10": false,
	} {
		from, to, _ := strings.Cut(change, ">")
		if got := Of(strings.Fields(from)).CanBecome(Of(strings.Fields(to))); got != want {
			t.Errorf("%s: got %t", change, got)
		}
	}
}

func TestKubelets(t *testing.T) {
	resolvConf := func(text string) (Kubelet, bool) { return FromResolvConf("it", text, "operators") }
	configuration := func(text string) (Kubelet, bool) { return FromConfiguration("it", text) }
	const (
		unknown      = "unknown"
		wrongAddress = "it sends Pods to 169.254.20.10, and the Service is at 10.0.0.10,fd00::a; change spec.clusterIP or the kubelets' clusterDNS"
		wrongDomain  = "it has the domain k8s.corp, and this server has cluster.local; change spec.domain or the kubelets' clusterDomain"
	)
	for _, c := range []struct {
		rule       string
		read       func(string) (Kubelet, bool)
		text, want string
	}{
		{"one family is enough", resolvConf, "search operators.svc.cluster.local svc.cluster.local\nnameserver 10.0.0.10\noptions ndots:5\n", "[]"},
		{"both differences are told", resolvConf, "nameserver 169.254.20.10\r\nsearch operators.svc.k8s.corp\r\n", "[" + wrongAddress + " " + wrongDomain + "]"},
		{"a node's own file says nothing", resolvConf, "nameserver 192.0.2.1\nsearch corp.example\n", unknown},
		{"spelling does not count", configuration, "\ufeffclusterDNS:\r\n- FD00:0::A\r\nclusterDomain: Cluster.Local.\r\n", "[]"},
		{"another address", configuration, "clusterDNS: [169.254.20.10]", "[" + wrongAddress + "]"},
		{"another domain", configuration, "clusterDomain: k8s.corp", "[" + wrongDomain + "]"},
		{"no word of DNS", configuration, "kind: KubeletConfiguration", unknown},
		{"no YAML", configuration, "{", unknown},
	} {
		got := unknown
		if k, known := c.read(c.text); known {
			got = fmt.Sprint(k.Mismatches(Of([]string{"10.0.0.10", "fd00::a"}), "cluster.local"))
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.rule, got, c.want)
		}
	}
}
