package corefile

import (
	"slices"
	"strings"
)

// IsStock reports whether the Corefile says no more and no less than kubeadm's for a domain, in any of its releases,
// so that nothing is lost when the default takes its place.
func (f *File) IsStock(domain string) bool {
	if len(f.blocks) != 1 || !slices.Equal(f.blocks[0].listeners, []listener{{scheme: "dns", port: dnsPort}}) {
		return false
	}
	kubernetes := "kubernetes " + domain + " " + reverseZones
	// Each line is mapped to whether every release has it.
	stock := map[string]bool{
		"errors": true, "health": true, "health/lameduck 5s": false, "ready": false, "prometheus :9153": true,
		kubernetes: true, "kubernetes/pods insecure": true, "kubernetes/fallthrough " + reverseZones: true, "kubernetes/ttl 30": false,
		"forward . /etc/resolv.conf": true, "forward/max_concurrent 1000": false,
		"cache 30": true, "cache/disable success " + domain: false, "cache/disable denial " + domain: false,
		"loop": true, "reload": false, "loadbalance": true,
	}
	var lines []string
	for _, p := range f.blocks[0].plugins {
		lines = append(lines, strings.Join(append([]string{p.name}, p.args...), " "))
		for _, option := range p.options {
			lines = append(lines, p.name+"/"+strings.Join(option, " "))
		}
	}
	for line, always := range stock {
		if always && !slices.Contains(lines, line) {
			return false
		}
	}
	return !slices.ContainsFunc(lines, func(line string) bool {
		_, known := stock[line]
		return !known
	})
}
