package corefile

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
)

// lines lets a test write a Corefile on one line.
func lines(text string) string { return strings.ReplaceAll(text, "; ", "\n") }

func mustParse(t *testing.T, text string) *File {
	t.Helper()
	file, err := Parse(lines(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, lines(text))
	}
	return file
}

// expect fails unless err has the text that is wanted, or is nil if none is.
func expect(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%.200s: got %v, want %q", what, err, want)
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "no server block",
		"# nothing; ":                          "no server block",
		". {; forward . 10.0.0.1 {; }":         "line 1: this { is never closed",
		". {; errors; }; }":                    "line 4: this } closes nothing",
		"a.test, {; errors; }":                 "line 1: Expected another address",
		".:dns {; errors; }":                   `".:dns" has no valid port`,
		".:70000 {; errors; }":                 "no valid port",
		"udp://. {; errors; }":                 "unknown protocol",
		". {; import absent; }":                "line 2: no snippet above is named: absent",
		"(a) {; import b; }; . {; import a; }": "line 2: only a snippet",
		strings.Repeat("#", maxBytes+1):        "the limit is 262144",
		"(a) {; " + strings.Repeat("log; ", 5000) + "}; . {; " + strings.Repeat("import a; ", 5000) + "}": "too many imports",
	} {
		_, err := Parse(lines(text))
		expect(t, text, err, want)
	}
}

func TestParseReachesNothingOfTheOperator(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("PRIVATE", "hush")
	if err := os.WriteFile("file", []byte("hush"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"import file", "import ./file", "import fi*", "import " + filepath.Join(dir, "file"), `"import" "../../..` + dir + `/file"`,
		"imp\rort " + filepath.Join(dir, "file"), "{$PRIVATE}", "{%PRIVATE%}", "{\r$PRIVATE}", `"{$PRIVATE}"`, "{$UNSET}import file",
	} {
		for _, text := range []string{line, ". {\n" + line + "\n}", ". {\nlog {\n" + line + "\n}\n}"} {
			file, err := Parse(text)
			if seen := fmt.Sprint(file, err); strings.Contains(seen, "hush") {
				t.Errorf("%q gave %s", text, seen)
			}
		}
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean := lines(".:53 {; health {; lameduck 5s; }; kubernetes cluster.local; }; ")
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "tabs": strings.ReplaceAll(clean, " ", "\t"),
		"comments": strings.ReplaceAll(clean, "\n", " # import { é\n"), "no final newline": strings.TrimSpace(clean),
	} {
		if got, want := mustParse(t, text), mustParse(t, clean); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestAFileMigratesTheSameHoweverItWasSaved(t *testing.T) {
	clean := lines("corp {; proxy . 10.0.0.1; }; ")
	for name, text := range map[string]string{"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean} {
		if got, err := Migrate(text, "1.3.1", "1.6.0"); err != nil || got.Text != lines("corp {;     forward . 10.0.0.1; }; ") {
			t.Errorf("%s: got %q, %v", name, got.Text, err)
		}
		if got, err := Migrate(text, "1.14.7", "1.13.2"); err != nil || got.Text != text {
			t.Errorf("%s, with nothing to change: got %q, %v", name, got.Text, err)
		}
	}
}

func TestCheckPlugins(t *testing.T) {
	for text, want := range map[string]string{
		". {; log; forward . 10.0.0.1 {; policy random; }; }": "",
		". {; log; proxy . 10.0.0.1; frward; }":               `line 3: there is no plugin "proxy"`,
		"(common) {; lgo; }; . {; import common; }":           `line 2: there is no plugin "lgo"`,
	} {
		expect(t, text, mustParse(t, text).CheckPlugins([]string{"log", "forward"}), want)
	}
}

func TestCheckServesCluster(t *testing.T) {
	const noPort, noPlugin = "listens on port 53", "no kubernetes plugin"
	for text, want := range map[string]string{
		". {; kubernetes cluster.local; }":                                             "",
		"dns://Cluster.Local.:53 10.0.0.0/8 fd00::/64 {; kubernetes; }":                "",
		"(k) {; kubernetes cluster.local; }; .:5353, .:53 {; import k; }":              "",
		". {; view a; forward . 10.0.0.1; }; . {; kubernetes cluster.local; }":         "",
		"local {; forward . 10.0.0.1; }; cluster.local {; kubernetes; }":               "",
		".:5353 {; kubernetes cluster.local; }":                                        noPort,
		"tls://.:53 {; kubernetes cluster.local; }":                                    noPort,
		".:{$PORT} {; kubernetes cluster.local; }":                                     noPort,
		". {; forward . 10.0.0.1 # kubernetes cluster.local; }":                        noPlugin,
		". {; kubernetes other.local; }":                                               noPlugin,
		". {; log; }; .:5353 {; kubernetes cluster.local; }":                           noPlugin,
		"example.org {; kubernetes cluster.local; }":                                   noPlugin,
		". {; kubernetes cluster.local; }; local {; forward . 10.0.0.1; }":             noPlugin,
		"svc.cluster.local {; forward . 10.0.0.1; }; . {; kubernetes cluster.local; }": noPlugin,
	} {
		expect(t, text, mustParse(t, text).CheckServesCluster("cluster.local"), want)
	}
}

func TestNeeds(t *testing.T) {
	for text, want := range map[string]string{
		". {; whoami; }": "{53 0 0 0 []}",
		". {; health; ready; prometheus; kubernetes; }":                                      "{53 8080 8181 0 [services]}",
		".:1053 {; health :81 {; lameduck 9s; }; ready 0.0.0.0:82; prometheus [::]:83; }":    "{1053 81 82 83 []}",
		"tls://. {; health localhost:81 { lameduck 0s; }; ready 127.0.0.1:82; }":             "{853 0 0 0 []}",
		"a:54 {; kubernetes {; pods verified; }; }; b {; kubernetes {; multicluster b; }; }": "{53 0 0 0 [imports pods services]}",
		". {; kubernetes {; kubeconfig /other; pods verified; }; }":                          "{53 0 0 0 []}",
	} {
		if got := fmt.Sprint(mustParse(t, text).Needs()); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestIsStock(t *testing.T) {
	const stock = ".:53 {; cache 30; errors; forward . /etc/resolv.conf; health; loadbalance; loop; prometheus :9153; " +
		"kubernetes k8s.corp in-addr.arpa ip6.arpa {; fallthrough in-addr.arpa ip6.arpa; pods insecure; }; }"
	for _, c := range []struct {
		old, replacement string
		want             bool
	}{
		{"errors", "errors # ours", true},
		{"health", "ready; reload; health {; lameduck 5s; }", true},
		{"errors", "errors; log", false},
		{"cache 30; ", "", false},
		{"/etc/resolv.conf", "10.0.0.1", false},
		{"insecure", "verified", false},
		{".:53", ".:53 .:54", false},
		{".:53", "corp {; whoami; }; .:53", false},
	} {
		file := mustParse(t, strings.Replace(stock, c.old, c.replacement, 1))
		if got := file.IsStock(file.Domains()[0]); got != c.want {
			t.Errorf("with %q for %q: got %t", c.replacement, c.old, got)
		}
	}
}

func TestMigrate(t *testing.T) {
	const modern = "# ours; . {; kubernetes cluster.local; template IN A {; answer \"{{ .Name }} 60 IN A 10.0.0.1\"; }; unheard_of; }"
	for _, c := range []struct{ rule, text, from, to, want, note, refusal string }{
		{rule: "what needs no change is kept to the byte", text: modern, from: "1.8.4", to: "1.14.7", want: modern},
		{rule: "also on the way down", text: modern, from: "1.14.7", to: "1.13.2", want: modern},
		{rule: "a later version is noted", text: modern, from: "1.14.7", to: "2.0.0", want: modern, note: "and 2.0.0 is not known"},
		{rule: "so is one that the rules skip", text: modern, from: "1.14.5", to: "1.14.7", want: modern, note: "between 1.14.4 and 1.14.5"},
		{
			rule: "a removed option goes, and unknown plugins stay", from: "1.6.2", to: "1.14.7", note: `Option "upstream" in plugin "kubernetes" is removed in 1.7.0`,
			text: ". {; kubernetes cluster.local {; upstream; ttl 5; }; unheard_of a b; }",
			want: ". {;     kubernetes cluster.local {;         ttl 5;     };     unheard_of a b; }; ",
		},
		{
			rule: "a removed plugin is replaced", from: "1.3.1", to: "1.6.0", note: `replaced by "forward"`,
			text: "corp {; proxy . 10.0.0.1; }", want: "corp {;     forward . 10.0.0.1; }; ",
		},
		{rule: "nothing is lost in a rewrite", text: ". {; forward . 10.0.0.1; mine {; a {; b; }; }; }", from: "1.6.2", to: "1.14.7", refusal: "a rewrite would lose"},
		{rule: "the library's panic is an error", text: "{; log; }; . {; log; }", from: "1.13.2", to: "1.14.7", refusal: "cannot read it"},
		{rule: "too old", text: modern, from: "1.0.6", to: "1.14.7", refusal: "nothing is known of versions before 1.1.3"},
		{rule: "no version", text: modern, from: "latest", to: "1.14.7", refusal: `"latest" is no version`},
	} {
		got, err := Migrate(lines(c.text), c.from, c.to)
		expect(t, c.rule, err, c.refusal)
		notes := strings.Join(got.Notes, " ")
		if err == nil && (got.Text != lines(c.want) || !strings.Contains(notes, c.note) || c.note == "" && notes != "") {
			t.Errorf("%s: got %q with the notes %q", c.rule, got.Text, notes)
		}
	}
}

type spec = v1alpha1.CoreDNSSpec

func TestGenerate(t *testing.T) {
	for _, c := range []struct {
		rule       string
		spec       spec
		relay      []netip.Addr
		has, lacks []string
	}{
		{rule: "the default", has: []string{"kubernetes cluster.local in-addr.arpa", "forward . /etc/resolv.conf", "cache 30 {", "disable denial cluster.local"}},
		{rule: "a domain", spec: spec{Domain: "K8s.Corp."}, has: []string{"kubernetes k8s.corp "}, lacks: []string{"cluster.local"}},
		{rule: "upstreams", spec: spec{Upstreams: []string{"10.0.0.1", "fd00::1", "[fd00::2]:54"}}, has: []string{"forward . 10.0.0.1:53 [fd00::1]:53 [fd00::2]:54 {"}, lacks: []string{"resolv.conf"}},
		{rule: "no cache", spec: spec{Cache: &v1alpha1.Cache{}}, lacks: []string{"cache", "disable"}},
		{
			rule: "a stub zone", spec: spec{Cache: &v1alpha1.Cache{MaxSeconds: 7}, StubZones: []v1alpha1.StubZone{{Zone: "_ad.corp", Servers: []string{"10.0.0.2"}}}},
			has: []string{"\n_ad.corp:53 {", "forward . 10.0.0.2:53", "cache 7\n"},
		},
		{
			rule: "other clusters", spec: spec{Clusters: []v1alpha1.Cluster{
				{Domain: "east", RemoteDomain: "cluster.local", Servers: []string{"10.1.0.10"}}, {Domain: "west", Servers: []string{"10.2.0.10"}},
			}},
			has: []string{"\neast:53 {", "rewrite name suffix .east. .cluster.local. answer auto", "\nwest:53 {"}, lacks: []string{".west."},
		},
		{
			rule: "a relay", relay: []netip.Addr{netip.MustParseAddr("10.96.0.10")},
			has: []string{"\ncluster.local:53 in-addr.arpa:53 ip6.arpa:53 {", "forward . 10.96.0.10:53"}, lacks: []string{"kubernetes"},
		},
	} {
		text, err := Generate(&c.spec, c.relay)
		expect(t, c.rule, err, "")
		for _, want := range c.has {
			if !strings.Contains(text, want) {
				t.Errorf("%s: no %q in\n%s", c.rule, want, text)
			}
		}
		for _, unwanted := range c.lacks {
			if strings.Contains(text, unwanted) {
				t.Errorf("%s: %q in\n%s", c.rule, unwanted, text)
			}
		}
		if needs := mustParse(t, text).Needs(); needs.HealthPort == 0 || needs.ReadyPort == 0 || needs.MetricsPort == 0 {
			t.Errorf("%s: it needs %+v", c.rule, needs)
		}
	}
}

func TestGenerateRefuses(t *testing.T) {
	servers := []string{"10.0.0.1"}
	stubs := func(zones ...string) (s spec) {
		for _, zone := range zones {
			s.StubZones = append(s.StubZones, v1alpha1.StubZone{Zone: zone, Servers: servers})
		}
		return s
	}
	for want, s := range map[string]spec{
		`spec.domain: "a {\n}" is not a domain name`:            {Domain: "a {\n}"},
		`spec.stubZones[0].zone: "{$HOME}" is not`:              stubs("{$HOME}"),
		`spec.stubZones[0].zone: "." is not`:                    stubs("."),
		"spec.stubZones[1].zone: corp is taken by":              stubs("corp", "Corp."),
		"cluster.local is taken by spec.domain":                 stubs("cluster.local"),
		"local would take the queries":                          stubs("local"),
		`spec.upstreams[1]: "/etc/passwd" is not an IP address`: {Upstreams: []string{"10.0.0.1", "/etc/passwd"}},
		`spec.upstreams[0]: "fe80::1%a\nlog" is not`:            {Upstreams: []string{"fe80::1%a\nlog"}},
		`spec.upstreams[0]: "10.0.0.1:0" is not`:                {Upstreams: []string{"10.0.0.1:0"}},
		`spec.clusters[0].remoteDomain: "a b" is not`:           {Clusters: []v1alpha1.Cluster{{Domain: "east", RemoteDomain: "a b", Servers: servers}}},
	} {
		_, err := Generate(&s, nil)
		expect(t, "Generate", err, want)
	}
}
