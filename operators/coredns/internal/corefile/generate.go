package corefile

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
)

const (
	reverseZones        = "in-addr.arpa ip6.arpa"
	defaultCacheSeconds = 30
)

// Generate returns the Corefile for a spec's fields. With no relay the server reads the cluster's Services itself;
// otherwise it asks the servers at those addresses.
//
// Only names and addresses that it has checked enter the text. An error names the field.
func Generate(spec *v1alpha1.CoreDNSSpec, relay []netip.Addr) (string, error) {
	g := generator{zones: map[string]string{}, cacheSeconds: defaultCacheSeconds}
	if spec.Cache != nil {
		g.cacheSeconds = spec.Cache.MaxSeconds
	}
	domain := g.claim("spec.domain", cmp.Or(spec.Domain, v1alpha1.DefaultDomain))

	g.open(".")
	g.lines("health :8080 {", "    lameduck 5s", "}", "ready :8181", "loop", "loadbalance")
	if len(relay) == 0 {
		g.lines("kubernetes "+domain+" "+reverseZones+" {", "    pods insecure", "    ttl 30", "    fallthrough "+reverseZones, "}")
	}
	upstreams := "/etc/resolv.conf"
	if len(spec.Upstreams) > 0 {
		upstreams = g.servers("spec.upstreams", spec.Upstreams)
	}
	// The cluster's own records are in memory already, and a cache would only make them stale.
	g.close(upstreams, "disable success "+domain, "disable denial "+domain)

	if len(relay) > 0 {
		var servers []string
		for _, address := range relay {
			servers = append(servers, netip.AddrPortFrom(address, dnsPort).String())
		}
		zones := []string{domain}
		for zone := range strings.FieldsSeq(reverseZones) {
			zones = append(zones, g.claim("the relay to the cluster's DNS", zone))
		}
		g.open(zones...)
		g.close(strings.Join(servers, " "), "disable success "+domain, "disable denial "+domain)
	}
	for i, stub := range spec.StubZones {
		field := fmt.Sprintf("spec.stubZones[%d]", i)
		g.open(g.claimOutside(field+".zone", stub.Zone, domain))
		g.close(g.servers(field+".servers", stub.Servers))
	}
	for i, cluster := range spec.Clusters {
		field := fmt.Sprintf("spec.clusters[%d]", i)
		here := g.claimOutside(field+".domain", cluster.Domain, domain)
		g.open(here)
		if there := g.name(field+".remoteDomain", cmp.Or(cluster.RemoteDomain, cluster.Domain)); there != here {
			g.lines("rewrite name suffix ." + here + ". ." + there + ". answer auto")
		}
		g.close(g.servers(field+".servers", cluster.Servers))
	}
	return g.text.String(), errors.Join(g.faults...)
}

type generator struct {
	text         strings.Builder
	cacheSeconds int32
	// zones has the field that named each.
	zones  map[string]string
	faults []error
}

func (g *generator) open(zones ...string) {
	fmt.Fprintf(&g.text, "%s:53 {\n", strings.Join(zones, ":53 "))
	g.lines("errors", "prometheus :9153")
}

func (g *generator) lines(lines ...string) {
	for _, line := range lines {
		g.text.WriteString("    " + line + "\n")
	}
}

// close ends a block with where its other queries go, and with their cache.
func (g *generator) close(servers string, cacheOptions ...string) {
	g.lines("forward . "+servers+" {", "    max_concurrent 1000", "}")
	switch cache := fmt.Sprint("cache ", g.cacheSeconds); {
	case g.cacheSeconds == 0:
	case len(cacheOptions) == 0:
		g.lines(cache)
	default:
		g.lines(cache + " {")
		for _, option := range cacheOptions {
			g.lines("    " + option)
		}
		g.lines("}")
	}
	g.text.WriteString("}\n")
}

func (g *generator) name(field, text string) string {
	name := canonical(text)
	// Zones such as _msdcs.example.com are common, though no host is named so.
	if len(validation.IsDNS1123Subdomain(strings.ReplaceAll(name, "_", "x"))) > 0 {
		g.faults = append(g.faults, fmt.Errorf("%s: %q is not a domain name", field, text))
	}
	return name
}

// claim returns a zone that no other field may name, since CoreDNS does not start with two blocks for one.
func (g *generator) claim(field, text string) string {
	zone := g.name(field, text)
	if other, taken := g.zones[zone]; taken {
		g.faults = append(g.faults, fmt.Errorf("%s: %s is taken by %s", field, zone, other))
	}
	g.zones[zone] = field
	return zone
}

func (g *generator) claimOutside(field, text, domain string) string {
	zone := g.claim(field, text)
	if zone != domain && covers(zone, "svc."+domain) {
		g.faults = append(g.faults, fmt.Errorf("%s: %s would take the queries for the cluster's Services, in %s", field, zone, domain))
	}
	return zone
}

func (g *generator) servers(field string, texts []string) string {
	var servers []string
	for i, text := range texts {
		server, err := netip.ParseAddrPort(text)
		if address, bare := netip.ParseAddr(text); bare == nil {
			server, err = netip.AddrPortFrom(address, dnsPort), nil
		}
		// An IPv6 zone may be any text.
		if err != nil || server.Port() == 0 || server.Addr().Zone() != "" {
			g.faults = append(g.faults, fmt.Errorf("%s[%d]: %q is not an IP address, with or without a port", field, i, text))
		}
		servers = append(servers, server.String())
	}
	return strings.Join(servers, " ")
}
