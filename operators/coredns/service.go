package coredns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
	"github.com/operon-dev/operon/operators/coredns/internal/address"
)

// Find the tenth address of the service range, and tell whether another is in range.
// +kubebuilder:rbac:groups=networking.k8s.io,resources=servicecidrs,verbs=list

const (
	reasonInvalidAddress = "InvalidAddress"
	// apiServerName is that of the API server's Service, and of the ServiceCIDR that its flags give.
	apiServerName = "kubernetes"
)

// wantedAddresses returns none if the API server is to choose.
func (p *pass) wantedAddresses(ctx context.Context) (address.List, error) {
	switch spec := &p.dns.Spec; {
	case spec.ClusterIP != "":
		addresses, err := address.Parse(spec.ClusterIP)
		if err != nil {
			return nil, operator.Stall(reasonInvalidAddress, "spec.clusterIP: %w", err)
		}
		return addresses, nil
	case spec.ClusterDNS:
		return tenthAddresses(ctx, p.live)
	}
	return nil, nil
}

// clusterAddresses returns where the cluster's DNS is, or else where it is expected.
func (p *pass) clusterAddresses(ctx context.Context) (address.List, error) {
	service, err := ifAny(p.services.In(metav1.NamespaceSystem).Get(ctx, clusterService))
	if addresses := addressesOf(service); err != nil || len(addresses) > 0 {
		return addresses, err
	}
	return tenthAddresses(ctx, p.live)
}

// serviceRanges returns the ranges that the API server was started with, and all. Before Kubernetes 1.33 it finds none.
func serviceRanges(ctx context.Context, reader client.Reader) (first, all []netip.Prefix, err error) {
	var list networkingv1.ServiceCIDRList
	if err := reader.List(ctx, &list); err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
		return nil, nil, fmt.Errorf("read the service ranges: %w", err)
	}
	for _, item := range list.Items {
		for _, text := range item.Spec.CIDRs {
			prefix, err := netip.ParsePrefix(text)
			if err != nil {
				return nil, nil, fmt.Errorf("ServiceCIDR %s: %w", item.Name, err)
			}
			if all = append(all, prefix); item.Name == apiServerName {
				first = append(first, prefix)
			}
		}
	}
	return first, all, nil
}

func tenthAddresses(ctx context.Context, reader client.Reader) (address.List, error) {
	ranges, _, err := serviceRanges(ctx, reader)
	if err != nil {
		return nil, err
	}
	if len(ranges) > 0 {
		addresses, err := address.Tenth(ranges)
		if err != nil {
			return nil, operator.Stall(reasonInvalidAddress, "%w; set spec.clusterIP", err)
		}
		return addresses, nil
	}
	var service corev1.Service
	if err := reader.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: apiServerName}, &service); err != nil {
		return nil, fmt.Errorf("find the service range: %w", err)
	}
	first, err := netip.ParseAddr(service.Spec.ClusterIP)
	if err != nil {
		return nil, fmt.Errorf("find the service range: %w", err)
	}
	return address.List{address.TenthAfter(first)}, nil
}

func addressesOf(service *corev1.Service) address.List {
	if service == nil {
		return nil
	}
	return address.Of(service.Spec.ClusterIPs)
}

// addressesIn returns those that a Service names, in either field.
func addressesIn(service *unstructured.Unstructured) address.List {
	// The API server refuses a field of another type.
	primary, _, _ := unstructured.NestedString(service.Object, "spec", "clusterIP")
	all, _, _ := unstructured.NestedStringSlice(service.Object, "spec", "clusterIPs")
	return slices.Compact(address.Of(append([]string{primary}, all...)))
}

func changesAddress(live, wanted *unstructured.Unstructured) bool {
	return wanted.GetKind() == "Service" && !addressesIn(live).CanBecome(addressesIn(wanted))
}

// checkAddresses refuses new addresses that a Service cannot or may not have. The old Service is deleted before the new
// one is made, so the API server's own refusal would come too late.
func (p *pass) checkAddresses(ctx context.Context, service *unstructured.Unstructured) error {
	wanted := addressesIn(service)
	live, err := ifAny(p.services.Get(ctx, service.GetName()))
	if err != nil || len(wanted) == 0 || slices.Equal(wanted, addressesOf(live)) {
		return err
	}
	if service.GetName() != clusterService || p.dns.Namespace != metav1.NamespaceSystem {
		if err := p.checkNotReserved(ctx, wanted); err != nil {
			return err
		}
	}
	if err := checkInRange(ctx, p.live, p.client, p.dns.Namespace, wanted); err != nil {
		return err
	}
	holders, err := p.otherHolders(ctx, service)
	for _, holder := range holders {
		if metav1.IsControlledBy(&holder, p.dns) {
			continue
		}
		name := "another Service"
		if p.isClusterDNS() || holder.Namespace == p.dns.Namespace {
			name = "Service " + holder.Namespace + "/" + holder.Name
		}
		operator.RequeueAfter(ctx, recheck)
		return operator.Stall("AddressInUse", "%s is taken by %s; delete that, or choose another with spec.clusterIP", wanted, name)
	}
	return err
}

// checkNotReserved keeps any other instance from the addresses to which Pods send their queries, even while they are free.
func (p *pass) checkNotReserved(ctx context.Context, wanted address.List) error {
	reserved, err := tenthAddresses(ctx, p.live)
	if err != nil {
		return err
	}
	for _, kubelet := range p.ownKubelet {
		reserved = append(reserved, kubelet.Servers...)
	}
	if wanted.Overlaps(reserved) {
		return operator.Stall("NotAllowed", "%s is for the cluster's DNS, which needs spec.clusterDNS in namespace %s; choose another address", wanted, metav1.NamespaceSystem)
	}
	return nil
}

func checkInRange(ctx context.Context, reader client.Reader, writer client.Writer, namespace string, wanted address.List) error {
	_, ranges, err := serviceRanges(ctx, reader)
	if err != nil {
		return err
	}
	for _, a := range wanted {
		inRange := slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(a) })
		if len(ranges) == 0 {
			// An older cluster does not publish its ranges, but a trial shows them.
			err := writer.Create(ctx, &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "coredns-"},
				Spec:       corev1.ServiceSpec{ClusterIP: a.String(), Ports: []corev1.ServicePort{{Port: 53}}},
			}, client.DryRunAll)
			if err != nil && !apierrors.IsInvalid(err) {
				return fmt.Errorf("try the address %s: %w", a, err)
			}
			inRange = err == nil || strings.Contains(err.Error(), "already allocated")
		}
		if !inRange {
			operator.RequeueAfter(ctx, recheck)
			return operator.Stall(reasonInvalidAddress, "%s is in none of the cluster's service ranges; change spec.clusterIP", a)
		}
	}
	return nil
}

// otherHolders returns the Services of other names that have an address which this one asks for.
func (p *pass) otherHolders(ctx context.Context, service *unstructured.Unstructured) ([]corev1.Service, error) {
	var all corev1.ServiceList
	if err := p.live.List(ctx, &all); err != nil {
		return nil, fmt.Errorf("list the Services: %w", err)
	}
	wanted := addressesIn(service)
	return slices.DeleteFunc(all.Items, func(other corev1.Service) bool {
		return !addressesOf(&other).Overlaps(wanted) || other.Namespace == p.dns.Namespace && other.Name == service.GetName()
	}), nil
}

// holdService keeps kubeadm's Service as it is until our servers can take its queries.
// When clusterDNS changes and the address does not, it frees that from the Service's former name.
func (p *pass) holdService(ctx context.Context, wanted *unstructured.Unstructured) error {
	if wanted.GetKind() != "Service" {
		return nil
	}
	if p.adopts(wanted) {
		return p.awaitServers(ctx)
	}
	former := p.dns.Status.Service
	if former == "" || former == wanted.GetName() {
		return nil
	}
	service, err := ifAny(p.services.Get(ctx, former))
	if err != nil || !addressesOf(service).Overlaps(addressesIn(wanted)) || !metav1.IsControlledBy(service, p.dns) {
		return err
	}
	return client.IgnoreNotFound(p.client.Delete(ctx, service, client.Preconditions{UID: &service.UID}))
}

// observeService tells in the status where the servers are, and does what follows from the Service being ours.
func (p *pass) observeService(ctx context.Context) error {
	// While a change of clusterDNS is refused or under way, the Service has its other name.
	names := []string{p.childName(), clusterService}
	if p.isClusterDNS() {
		slices.Reverse(names)
	}
	status := &p.dns.Status
	for _, name := range names {
		service, err := ifAny(p.services.Get(ctx, name))
		if err != nil {
			return err
		}
		if service == nil || !metav1.IsControlledBy(service, p.dns) {
			continue
		}
		status.Service, status.ClusterIP = name, addressesOf(service).String()
		if name == clusterService {
			return errors.Join(p.compareKubelets(ctx, addressesOf(service)), p.retireKubeadm(ctx))
		}
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.KubeletsMatch)
		return nil
	}
	status.ClusterIP = ""
	return nil
}

// compareKubelets reports a mismatch, which holds nothing back: a cache on each node is one, and is meant.
func (p *pass) compareKubelets(ctx context.Context, served address.List) error {
	kubelets := slices.Clone(p.ownKubelet)
	config, err := ifAny(p.configMaps.Get(ctx, "kubelet-config"))
	if err != nil {
		return err
	}
	if config != nil {
		if kubelet, known := address.FromConfiguration("the ConfigMap kubelet-config", config.Data["kubelet"]); known {
			kubelets = append(kubelets, kubelet)
		}
	}
	var sources, mismatches []string
	for _, kubelet := range kubelets {
		sources = append(sources, kubelet.Source)
		mismatches = append(mismatches, kubelet.Mismatches(served, p.domain())...)
	}
	switch message := strings.Join(mismatches, "\n"); {
	case len(kubelets) == 0:
		p.setCondition(v1alpha1.KubeletsMatch, metav1.ConditionUnknown, "NotSeen", "there is no ConfigMap kubelet-config, and the operator's own Pod does not use the cluster's DNS")
	case len(mismatches) == 0:
		p.setCondition(v1alpha1.KubeletsMatch, metav1.ConditionTrue, "Match", "the address and the domain are those of "+strings.Join(sources, " and of "))
	case p.setCondition(v1alpha1.KubeletsMatch, metav1.ConditionFalse, "Mismatch", message):
		operator.Warning(ctx, "KubeletMismatch", "%s", message)
	}
	return nil
}
