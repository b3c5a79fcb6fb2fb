package coredns

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
	"github.com/operon-dev/operon/operators/coredns/internal/address"
	"github.com/operon-dev/operon/operators/coredns/internal/corefile"
)

// A takeover has four steps, each of which a later pass can tell from what it finds:
//
//  1. What is special about kubeadm's install is written into the spec.
//  2. Our servers start. They have the label that its Service selects, so they share its queries.
//  3. That Service is adopted where it stands, and selects only ours.
//  4. Once the nodes have had time to notice, kubeadm's Deployment is scaled to zero. Nothing of it is deleted.

const (
	// kubeadmName is that of its Deployment and of its ConfigMap.
	kubeadmName     = "coredns"
	drainTime       = 5 * time.Second
	reasonTakeover  = "TakingOver"
	reasonRefused   = "TakeoverRefused"
	reasonTakenOver = "Complete"
)

var imageVersion = regexp.MustCompile(`:v?(\d+\.\d+\.\d+)[^/]*$`)

// kubeadm is CoreDNS as kubeadm installs it.
type kubeadm struct {
	deployment *appsv1.Deployment
	config     *corev1.ConfigMap
	// service is nil if there is none, and once it is adopted.
	service *corev1.Service
}

func (p *pass) findKubeadm(ctx context.Context) (*kubeadm, error) {
	deployment, err := ifAny(p.deployments.Get(ctx, kubeadmName))
	if deployment == nil || deployment.Labels["k8s-app"] != clusterService || isManaged(deployment) {
		return nil, err
	}
	config, err := ifAny(p.configMaps.Get(ctx, kubeadmName))
	if config == nil || config.Data[corefileKey] == "" {
		return nil, err
	}
	service, err := ifAny(p.services.Get(ctx, clusterService))
	if service != nil && isManaged(service) {
		service = nil
	}
	return &kubeadm{deployment, config, service}, err
}

// isManaged reports whether a controller, Helm, the add-on manager or k3s would put an object back as it was.
func isManaged(object metav1.Object) bool {
	labels := object.GetLabels()
	return metav1.GetControllerOf(object) != nil || labels["app.kubernetes.io/managed-by"] != "" ||
		labels["addonmanager.kubernetes.io/mode"] == "Reconcile" || labels["objectset.rio.cattle.io/hash"] != ""
}

// prepareTakeover returns nil once our servers may start: beside no other DNS, or with a spec that loses nothing of kubeadm's.
func (p *pass) prepareTakeover(ctx context.Context) error {
	service, err := ifAny(p.services.Get(ctx, clusterService))
	switch {
	case err != nil:
		return err
	case service != nil && metav1.IsControlledBy(service, p.dns):
		return nil
	case service != nil && (p.kubeadm == nil || p.kubeadm.service == nil):
		return operator.Stall(reasonRefused, "Service %s belongs to a DNS that is not kubeadm's, or that something else manages; remove that first", clusterService)
	case p.kubeadm == nil || meta.IsStatusConditionTrue(p.dns.Status.Conditions, v1alpha1.TakenOver):
		return nil
	}
	wanted, err := p.wantedAddresses(ctx)
	if err != nil {
		return err
	}
	heir := p.dns.DeepCopy()
	if err := p.kubeadm.bequeath(&heir.Spec, wanted); err != nil {
		return operator.Stall(reasonRefused, "%w", err)
	}
	p.setCondition(v1alpha1.TakenOver, metav1.ConditionFalse, "Starting", "kubeadm's servers stay until the new ones are ready")
	if equality.Semantic.DeepEqual(heir.Spec, p.dns.Spec) {
		return nil
	}
	if err := p.client.Patch(ctx, heir, client.MergeFromWithOptions(p.dns, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("write kubeadm's settings into the spec: %w", err)
	}
	operator.Event(ctx, "SettingsInherited", "The spec now has what was special about kubeadm's CoreDNS.")
	return operator.Wait(reasonTakeover, "kubeadm's settings have been written into the spec")
}

// bequeath fills in what a spec leaves open, where kubeadm's install differs from the default. It does no I/O.
func (k *kubeadm) bequeath(spec *v1alpha1.CoreDNSSpec, wanted address.List) error {
	if live := addressesOf(k.service); !live.CanBecome(wanted) {
		if spec.ClusterIP != "" {
			return fmt.Errorf("kubeadm's Service is at %s, and a move would interrupt DNS; leave out spec.clusterIP until the takeover is done", live)
		}
		spec.ClusterIP = live.String()
	}
	if replicas := *k.deployment.Spec.Replicas; spec.Replicas == 0 && replicas != defaultReplicas {
		spec.Replicas = replicas
	}
	text := k.config.Data[corefileKey]
	file, unreadable := corefile.Parse(text) // Such a file is inherited too, and is then refused in the spec, where it can be mended.
	if unreadable == nil && spec.Domain == "" {
		if domains := file.Domains(); len(domains) > 0 && domains[0] != v1alpha1.DefaultDomain {
			spec.Domain = domains[0]
		}
	}
	pod := &k.deployment.Spec.Template.Spec
	switch {
	case spec.Corefile != "" || unreadable == nil && file.IsStock(cmp.Or(spec.Domain, v1alpha1.DefaultDomain)):
		return nil
	case spec.Cache != nil || len(spec.Upstreams)+len(spec.StubZones)+len(spec.Clusters) > 0:
		return fmt.Errorf("the Corefile in ConfigMap %s has changes that the spec's fields would drop; leave those out until the takeover is done, or give spec.corefile", kubeadmName)
	case len(spec.Patches) == 0 && (len(pod.Volumes) > 1 || len(k.config.Data) > 1 || len(pod.Containers[0].Env)+len(pod.Containers[0].EnvFrom) > 0):
		return fmt.Errorf("the Corefile in ConfigMap %s may need files or variables that kubeadm's Pods have; add those with spec.patches, or give spec.corefile", kubeadmName)
	}
	spec.Corefile = text
	if match := imageVersion.FindStringSubmatch(pod.Containers[0].Image); match != nil {
		spec.CorefileVersion = cmp.Or(spec.CorefileVersion, match[1])
	}
	return nil
}

// adopts reports whether an object is kubeadm's Service. That is so again after "kubeadm upgrade", which overwrites it.
func (p *pass) adopts(object *unstructured.Unstructured) bool {
	return p.kubeadm != nil && p.kubeadm.service != nil && object.GetKind() == "Service" && object.GetName() == clusterService
}

func (p *pass) awaitServers(ctx context.Context) error {
	deployment, err := p.servers(ctx)
	if err == nil && (deployment == nil || !isRolledOut(deployment)) {
		return operator.Wait(reasonTakeover, "kubeadm's Service is left as it is until the new servers are ready")
	}
	return err
}

// retireKubeadm is for when the Service is ours. It stops kubeadm's servers once, and leaves them alone if someone starts them again.
func (p *pass) retireKubeadm(ctx context.Context) error {
	condition := meta.FindStatusCondition(p.dns.Status.Conditions, v1alpha1.TakenOver)
	running := p.kubeadm != nil && *p.kubeadm.deployment.Spec.Replicas > 0
	if condition == nil && !running || condition != nil && condition.Reason == reasonTakenOver {
		return nil
	}
	if running {
		p.setCondition(v1alpha1.TakenOver, metav1.ConditionTrue, "Draining", "the Service is adopted, and kubeadm's servers are about to stop")
		adopted := meta.FindStatusCondition(p.dns.Status.Conditions, v1alpha1.TakenOver).LastTransitionTime
		if left := drainTime - time.Since(adopted.Time); left > 0 {
			operator.RequeueAfter(ctx, left)
			return operator.Wait(reasonTakeover, "kubeadm's servers stop once no node sends them queries")
		}
		stopped := p.kubeadm.deployment.DeepCopy()
		stopped.Spec.Replicas = new(int32(0))
		if err := p.client.Patch(ctx, stopped, client.MergeFrom(p.kubeadm.deployment)); err != nil {
			return fmt.Errorf("stop kubeadm's servers: %w", err)
		}
	}
	p.setCondition(v1alpha1.TakenOver, metav1.ConditionTrue, reasonTakenOver, "kubeadm's Deployment is scaled to zero; it and its ConfigMap can be deleted")
	return nil
}
