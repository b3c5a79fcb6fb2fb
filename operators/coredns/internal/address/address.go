// Package address decides where a DNS Service listens, and whether the kubelets send Pods there. It does no I/O.
package address

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// A List is a Service's addresses: one of each family, the primary first.
type List []netip.Addr

// Parse reads one address, or one of each family with a comma between.
func Parse(text string) (List, error) {
	var list List
	for word := range strings.SplitSeq(text, ",") {
		address, err := netip.ParseAddr(strings.TrimSpace(word))
		if err != nil || address.Zone() != "" || address.Is4In6() {
			return nil, fmt.Errorf("%q is not an IP address", word)
		}
		if slices.ContainsFunc(list, func(other netip.Addr) bool { return other.Is4() == address.Is4() }) {
			return nil, fmt.Errorf("%q has two addresses of one family", text)
		}
		list = append(list, address)
	}
	return list, nil
}

// Of returns the addresses among texts, such as a Service's clusterIPs.
func Of(texts []string) (list List) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			list = append(list, address)
		}
	}
	return list
}

// Strings returns each address as text.
func (l List) Strings() []string {
	texts := make([]string, len(l))
	for i, address := range l {
		texts[i] = address.String()
	}
	return texts
}

// String returns what [Parse] reads.
func (l List) String() string { return strings.Join(l.Strings(), ",") }

// Overlaps reports whether two lists share an address.
func (l List) Overlaps(other List) bool {
	return slices.ContainsFunc(l, func(address netip.Addr) bool { return slices.Contains(other, address) })
}

// CanBecome reports whether a Service with these addresses can be given others in place.
// Kubernetes lets it gain or lose its second one, and change none.
func (l List) CanBecome(wanted List) bool {
	shared := min(len(l), len(wanted))
	return slices.Equal(l[:shared], wanted[:shared])
}

// Tenth returns the tenth address of each range, where the kubelets look for DNS by convention.
func Tenth(ranges []netip.Prefix) (List, error) {
	var list List
	for _, r := range ranges {
		address := TenthAfter(r.Masked().Addr().Next())
		if !r.Contains(address) {
			return nil, fmt.Errorf("the service range %s has no tenth address", r)
		}
		list = append(list, address)
	}
	return list, nil
}

// TenthAfter returns the tenth address of the range whose first is given. The Service "kubernetes" has the first.
func TenthAfter(first netip.Addr) netip.Addr {
	for range 9 {
		first = first.Next()
	}
	return first
}
