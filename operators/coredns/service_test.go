package coredns

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ranges is a cluster that publishes its service ranges by name, or is too old to if it is nil.
// The server of the other tests has one IPv4 range, and is of one version.
type ranges map[string][]string

func (r ranges) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if r == nil {
		return &meta.NoKindMatchError{}
	}
	all := list.(*networkingv1.ServiceCIDRList)
	for name, cidrs := range r {
		item := networkingv1.ServiceCIDR{Spec: networkingv1.ServiceCIDRSpec{CIDRs: cidrs}}
		item.Name = name
		all.Items = append(all.Items, item)
	}
	return nil
}

func (ranges) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if key.String() != "default/kubernetes" {
		return fmt.Errorf("there is no %s", key)
	}
	object.(*corev1.Service).Spec.ClusterIP = "172.20.0.1"
	return nil
}

func TestTheTenthAddressOnOtherClusters(t *testing.T) {
	for want, cluster := range map[string]ranges{
		"fd00::a,10.0.0.10": {"kubernetes": {"fd00::/108", "10.0.0.0/16"}, "added-later": {"10.9.0.0/16"}},
		"172.20.0.10":       nil,
	} {
		if got, err := tenthAddresses(t.Context(), cluster); err != nil || got.String() != want {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}
