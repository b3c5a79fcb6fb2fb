package corefile

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

const dnsPort = 53

var defaultPorts = map[string]int{"dns": dnsPort, "tls": 853, "quic": 853, "grpc": 443, "https": 443, "https3": 443}

// A listener is one address of a server block. Its port is 0 if a variable gives it.
type listener struct {
	scheme, zone string
	port         int
}

func parseListener(key string) (listener, error) {
	scheme, rest, has := strings.Cut(key, "://")
	if !has {
		scheme, rest = "dns", key
	}
	l := listener{scheme: scheme, port: defaultPorts[scheme]}
	if l.port == 0 {
		return l, fmt.Errorf("the server block %q has an unknown protocol", key)
	}
	// The colons of an IPv6 range come before its slash.
	if colon := strings.LastIndex(rest, ":"); colon > strings.LastIndex(rest, "/") {
		port, err := strconv.ParseUint(rest[colon+1:], 10, 16)
		if (err != nil || port == 0) && !strings.Contains(rest[colon:], "{") {
			return l, fmt.Errorf("the server block %q has no valid port", key)
		}
		rest, l.port = rest[:colon], int(port)
	}
	l.zone = canonical(rest)
	return l, nil
}

// canonical returns a name in lower case, with no final dot. The root is empty.
func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func covers(zone, name string) bool {
	return zone == "" || zone == name || strings.HasSuffix(name, "."+zone)
}

// CheckServesCluster returns an error unless the kubernetes plugin answers for a domain on port 53.
func (f *File) CheckServesCluster(domain string) error {
	// A query goes to the block with the longest zone that covers it. Views let several blocks have that zone.
	services := "svc." + canonical(domain)
	longest, listens, serves := -1, false, false
	for _, b := range f.blocks {
		for _, l := range b.listeners {
			if l.scheme != "dns" || l.port != dnsPort {
				continue
			}
			listens = true
			if covers(l.zone, services) && len(l.zone) >= longest {
				serves = serves && len(l.zone) == longest || slices.Contains(b.clusterZones(), canonical(domain))
				longest = len(l.zone)
			}
		}
	}
	switch {
	case !listens:
		return fmt.Errorf("no server block listens on port %d", dnsPort)
	case !serves:
		return fmt.Errorf("the server block that gets %s on port %d has no kubernetes plugin for that domain", domain, dnsPort)
	}
	return nil
}

// clusterZones returns the zones of the block's kubernetes plugin, which are by default the block's own.
func (b block) clusterZones() (zones []string) {
	for _, p := range b.plugins {
		if p.name != "kubernetes" {
			continue
		}
		for _, zone := range p.args {
			zones = append(zones, canonical(zone))
		}
		if len(p.args) == 0 {
			for _, l := range b.listeners {
				zones = append(zones, l.zone)
			}
		}
	}
	return zones
}

// Domains returns the zones of the kubernetes plugin, but for those of reverse look-ups.
func (f *File) Domains() (domains []string) {
	for _, b := range f.blocks {
		domains = append(domains, b.clusterZones()...)
	}
	return slices.DeleteFunc(domains, func(zone string) bool { return zone == "" || covers("arpa", zone) || strings.Contains(zone, "/") })
}

// Needs is what a Corefile asks of the Pod that runs it.
type Needs struct {
	// DNSPort is 53 if that is served, and otherwise the first port that is. The other ports are 0 without their plugin.
	DNSPort     int `json:"dnsPort"`
	HealthPort  int `json:"healthPort"`
	ReadyPort   int `json:"readyPort"`
	MetricsPort int `json:"metricsPort"`
	// Reads names what the server lists and watches with its Pod's account: "services", "pods" and "imports".
	Reads []string `json:"reads"`
}

// Needs returns what the Corefile asks of its Pod.
func (f *File) Needs() Needs {
	needs := Needs{
		DNSPort:    f.mainPort(),
		HealthPort: f.httpPort("health", ":8080"), ReadyPort: f.httpPort("ready", ":8181"), MetricsPort: f.httpPort("prometheus", "localhost:9153"),
		Reads: []string{},
	}
	for _, kubernetes := range f.uses("kubernetes") {
		_, hasLogin := kubernetes.option("kubeconfig")
		if _, hasEndpoint := kubernetes.option("endpoint"); hasLogin || hasEndpoint {
			continue
		}
		needs.Reads = append(needs.Reads, "services")
		if mode, _ := kubernetes.option("pods"); slices.Contains(mode, "verified") {
			needs.Reads = append(needs.Reads, "pods")
		}
		if _, has := kubernetes.option("multicluster"); has {
			needs.Reads = append(needs.Reads, "imports")
		}
	}
	slices.Sort(needs.Reads)
	needs.Reads = slices.Compact(needs.Reads)
	return needs
}

func (f *File) mainPort() int {
	var plain, other int
	for _, b := range f.blocks {
		for _, l := range b.listeners {
			switch {
			case l.scheme != "dns":
				other = cmp.Or(other, l.port)
			case plain == 0 || l.port == dnsPort:
				plain = l.port
			}
		}
	}
	return cmp.Or(plain, other, dnsPort)
}

// httpPort returns the port on which a plugin can be reached from outside the Pod, or 0.
func (f *File) httpPort(name, defaultAddress string) int {
	for _, use := range f.uses(name) {
		host, port, _ := net.SplitHostPort(append(use.args, defaultAddress)[0]) // A bad address has no port.
		if number, err := strconv.ParseUint(port, 10, 16); err == nil && host != "localhost" && !net.ParseIP(host).IsLoopback() {
			return int(number)
		}
	}
	return 0
}
