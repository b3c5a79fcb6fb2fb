package node

import (
	"context"
	"fmt"
	"runtime"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	kubeversion "k8s.io/component-base/version"
	"k8s.io/klog/v2"

	"github.com/operon-dev/operon/internal/pause"
	"github.com/operon-dev/operon/internal/version"
)

// registerPatiently tries until it succeeds or ctx ends.
func (n *Node) registerPatiently(ctx context.Context) {
	for err := n.register(ctx); err != nil && pause.For(ctx, retryPause); err = n.register(ctx) {
		klog.FromContext(ctx).Info("Trying again to register the Node", "err", err)
	}
}

// register writes the Node. Nothing here watches for a node's death, so it needs no heartbeat.
func (n *Node) register(ctx context.Context) error {
	nodes, options := n.options.Client.CoreV1().Nodes(), metav1.ApplyOptions{FieldManager: "kubelet", Force: true}
	node := corev1apply.Node(Name).WithLabels(map[string]string{
		corev1.LabelHostname: Name, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
	})
	if _, err := nodes.Apply(ctx, node, options); err != nil {
		return fmt.Errorf("register: %w", err)
	}
	now := metav1.Now()
	node = corev1apply.Node(Name).WithStatus(corev1apply.NodeStatus().
		WithCapacity(n.host.Allocatable).WithAllocatable(n.host.Allocatable).
		WithAddresses(corev1apply.NodeAddress().WithType(corev1.NodeInternalIP).WithAddress(hostIP)).
		WithDaemonEndpoints(corev1apply.NodeDaemonEndpoints().WithKubeletEndpoint(corev1apply.DaemonEndpoint().WithPort(int32(n.options.Port)))).
		WithNodeInfo(corev1apply.NodeSystemInfo().WithOperatingSystem(runtime.GOOS).WithArchitecture(runtime.GOARCH).
			WithKubeletVersion(kubeversion.Get().GitVersion).WithContainerRuntimeVersion("operon://" + version.Operon)).
		WithConditions(corev1apply.NodeCondition().WithType(corev1.NodeReady).WithStatus(corev1.ConditionTrue).
			WithReason("LocalNodeReady").WithMessage("runs Pods as host processes, with no isolation").
			WithLastHeartbeatTime(now).WithLastTransitionTime(now)))
	if _, err := nodes.ApplyStatus(ctx, node, options); err != nil {
		return fmt.Errorf("register: %w", err)
	}
	return nil
}
