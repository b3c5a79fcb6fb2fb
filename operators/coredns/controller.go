package coredns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/declarative"
	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
	"github.com/operon-dev/operon/operators/coredns/internal/address"
)

const (
	// clusterService is the name by which tools know the cluster's DNS.
	clusterService  = "kube-dns"
	defaultReplicas = 2
	// recheck is how soon to look again at an obstacle that no watch covers.
	recheck = 10 * time.Second
	// monitorPoll is how often to ask whether the cluster has come to have ServiceMonitors.
	monitorPoll = 30 * time.Second
)

type controller struct {
	engine      declarative.Engine
	services    operator.Watched[corev1.Service] `operator:"anyNamespace"`
	deployments operator.Watched[appsv1.Deployment]
	configMaps  operator.Watched[corev1.ConfigMap]

	client     client.Client
	live       client.Reader
	kinds      discovery.ServerResourcesInterface
	ownKubelet []address.Kubelet
}

// A pass is the controller at work on one object.
type pass struct {
	*controller
	dns *v1alpha1.CoreDNS
	// kubeadm is nil unless the object is the cluster's DNS and there is such an install, running or not.
	kubeadm *kubeadm
}

func (c *controller) Reconcile(ctx context.Context, dns *v1alpha1.CoreDNS) error {
	p := &pass{controller: c, dns: dns}
	if p.isClusterDNS() {
		var err error
		if p.kubeadm, err = p.findKubeadm(ctx); err != nil {
			return err
		}
	}
	// The order is that of the message, and of the reasons' precedence.
	return errors.Join(c.engine.Reconcile(ctx, p.instance()), p.explainRollout(ctx), p.observeService(ctx))
}

func (c *controller) Finalize(ctx context.Context, dns *v1alpha1.CoreDNS) error {
	return c.engine.Finalize(ctx, declarative.Instance{Object: dns, Spec: dns.Spec.Spec, Status: &dns.Status.Status})
}

func (p *pass) instance() declarative.Instance {
	return declarative.Instance{
		Object: p.dns, Spec: p.dns.Spec.Spec, Status: &p.dns.Status.Status,
		Configure: p.configure, Transform: p.check, Hold: p.holdService, Adopt: p.adopts, Recreate: changesAddress,
	}
}

func (p *pass) configure(ctx context.Context, release declarative.Release) (declarative.Config, error) {
	if p.dns.Spec.ClusterDNS {
		if err := p.claimClusterDNS(ctx); err != nil {
			return declarative.Config{}, err
		}
		if err := p.prepareTakeover(ctx); err != nil {
			return declarative.Config{}, err
		}
	}
	addresses, err := p.wantedAddresses(ctx)
	if err != nil {
		return declarative.Config{}, err
	}
	text, needs, err := p.corefileFor(ctx, release)
	if err != nil {
		return declarative.Config{}, err
	}
	monitored, err := p.hasServiceMonitors(ctx)
	if err != nil {
		return declarative.Config{}, err
	}
	return declarative.Config{Values: map[string]any{
		"clusterDNS": p.dns.Spec.ClusterDNS, "clusterIPs": addresses.Strings(), "replicas": cmp.Or(p.dns.Spec.Replicas, defaultReplicas),
		"corefile": text, "needs": needs, "serviceMonitor": monitored,
	}}, nil
}

// hasServiceMonitors is asked on each pass, and not by the chart, which would ask only when something else changes.
func (p *pass) hasServiceMonitors(ctx context.Context) (bool, error) {
	served, err := ifAny(p.kinds.ServerResourcesForGroupVersion("monitoring.coreos.com/v1"))
	if err != nil {
		return false, fmt.Errorf("ask whether the cluster has ServiceMonitors: %w", err)
	}
	has := served != nil && slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == "ServiceMonitor" })
	if !has {
		operator.RequeueAfter(ctx, monitorPoll)
	}
	return has, nil
}

// check judges the objects as the patches have left them.
func (p *pass) check(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		var err error
		switch object.GetKind() {
		case "ConfigMap":
			err = checkUnpatched(object)
		case "Service":
			err = p.checkAddresses(ctx, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// claimClusterDNS returns nil if the object may be the cluster's DNS. Of several, the one that is so already stays, or else the oldest.
func (p *pass) claimClusterDNS(ctx context.Context) error {
	if !p.isClusterDNS() {
		return operator.Stall("NotAllowed", "only an object in %s may be the cluster's DNS; make it there, or leave out spec.clusterDNS", metav1.NamespaceSystem)
	}
	var all v1alpha1.CoreDNSList
	if err := p.client.List(ctx, &all, client.InNamespace(metav1.NamespaceSystem)); err != nil {
		return err
	}
	rivals := slices.DeleteFunc(all.Items, func(other v1alpha1.CoreDNS) bool { return !other.Spec.ClusterDNS || other.UID == p.dns.UID })
	rank := func(dns v1alpha1.CoreDNS) int {
		if dns.Status.Service == clusterService {
			return 0
		}
		return 1
	}
	first := slices.MinFunc(append(rivals, *p.dns), func(a, b v1alpha1.CoreDNS) int {
		return cmp.Or(rank(a)-rank(b), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	if first.UID != p.dns.UID {
		operator.RequeueAfter(ctx, recheck)
		return operator.Stall("ClusterDNSTaken", "CoreDNS %s is the cluster's DNS; leave out spec.clusterDNS here or there", first.Name)
	}
	return nil
}

func (p *pass) isClusterDNS() bool {
	return p.dns.Spec.ClusterDNS && p.dns.Namespace == metav1.NamespaceSystem
}

func (p *pass) domain() string { return cmp.Or(p.dns.Spec.Domain, v1alpha1.DefaultDomain) }

// childName is what every release calls the Deployment, and the Service unless that is the cluster's.
func (p *pass) childName() string { return "coredns-" + p.dns.Name }

// setCondition reports whether the condition says something new.
func (p *pass) setCondition(conditionType string, status metav1.ConditionStatus, reason, message string) bool {
	old := meta.FindStatusCondition(p.dns.Status.Conditions, conditionType)
	isNew := old == nil || old.Message != message
	meta.SetStatusCondition(&p.dns.Status.Conditions, metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: message, ObservedGeneration: p.dns.Generation,
	})
	return isNew
}

// ifAny turns an absent object into nil.
func ifAny[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}
