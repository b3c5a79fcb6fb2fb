// Package coredns is the operator of the CoreDNS kind, which runs a cluster's DNS and other servers beside it.
//
// The objects are those of the charts under releases, which package declarative applies. This package works out their
// values, with package corefile and package address, and adds what no chart can do: it refuses what would take DNS down,
// says why a rollout is stuck, and takes over from kubeadm.
//
// Its names are exported for the operon command alone, and may change in any release.
// Only the kinds, under api, are covered by the compatibility promise.
package coredns

import (
	"embed"
	"io/fs"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/declarative"
	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
	"github.com/operon-dev/operon/operators/coredns/internal/address"
)

// clusterAllowance lets an instance have the roles with which CoreDNS reads every namespace's Services.
const clusterAllowance = "cluster"

//go:embed all:releases
var files embed.FS

// Operator returns the operator, ready to run.
func Operator() operator.Operator {
	return operator.Operator{Name: "coredns-operator", AddToScheme: v1alpha1.AddToScheme, Setup: setup}
}

func setup(mgr manager.Manager) error {
	releases, err := fs.Sub(files, "releases")
	if err != nil {
		return err
	}
	engine, err := declarative.New(mgr, declarative.Options{Releases: releases, Allow: []string{clusterAllowance + "=" + metav1.NamespaceSystem}})
	if err != nil {
		return err
	}
	kinds, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	c := &controller{engine: engine, client: mgr.GetClient(), live: mgr.GetAPIReader(), kinds: kinds, ownKubelet: ownKubelet()}
	return operator.Add(mgr, c, engine.Updates())
}

// ownKubelet returns what the kubelet has told the operator's own Pod. Outside a Pod it returns nil.
func ownKubelet() []address.Kubelet {
	text, _ := os.ReadFile("/etc/resolv.conf") // A file that cannot be read says nothing.
	if kubelet, known := address.FromResolvConf("the kubelet of the operator's node", string(text), os.Getenv("POD_NAMESPACE")); known {
		return []address.Kubelet{kubelet}
	}
	return nil
}
