package address

import (
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"
)

// A Kubelet is what some kubelets tell their Pods about DNS.
type Kubelet struct {
	// Source says how that is known, as the subject of a sentence.
	Source  string
	Servers List
	Domain  string
}

// FromConfiguration reads a KubeletConfiguration. It returns false if that says nothing of DNS.
func FromConfiguration(source, text string) (Kubelet, bool) {
	var config struct {
		ClusterDNS    []string `json:"clusterDNS"`
		ClusterDomain string   `json:"clusterDomain"`
	}
	if err := yaml.Unmarshal([]byte(text), &config); err != nil {
		return Kubelet{}, false
	}
	k := Kubelet{Source: source, Servers: Of(config.ClusterDNS), Domain: config.ClusterDomain}
	return k, len(k.Servers) > 0 || k.Domain != ""
}

// FromResolvConf reads the resolv.conf of a Pod in a namespace. It returns false if the kubelet has not pointed that at
// the cluster's DNS, which its search path shows.
func FromResolvConf(source, text, namespace string) (Kubelet, bool) {
	k := Kubelet{Source: source}
	for line := range strings.Lines(text) {
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case words[0] == "nameserver":
			k.Servers = append(k.Servers, Of(words[1:2])...)
		case words[0] == "search":
			if domain, isCluster := strings.CutPrefix(words[1], namespace+".svc."); isCluster {
				k.Domain = domain
			}
		}
	}
	return k, k.Domain != ""
}

// Mismatches returns a sentence for each way in which the kubelet's Pods would miss a server.
func (k Kubelet) Mismatches(served List, domain string) (found []string) {
	if len(k.Servers) > 0 && !k.Servers.Overlaps(served) {
		found = append(found, fmt.Sprintf("%s sends Pods to %s, and the Service is at %s; change spec.clusterIP or the kubelets' clusterDNS", k.Source, k.Servers, served))
	}
	if k.Domain != "" && !strings.EqualFold(strings.TrimSuffix(k.Domain, "."), strings.TrimSuffix(domain, ".")) {
		found = append(found, fmt.Sprintf("%s has the domain %s, and this server has %s; change spec.domain or the kubelets' clusterDomain", k.Source, k.Domain, domain))
	}
	return found
}
