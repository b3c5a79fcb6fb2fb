package coredns

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/operator"
)

// Find the Pods of a rollout, to say why they do not start.
// +kubebuilder:rbac:groups=apps,resources=replicasets,verbs=list
// +kubebuilder:rbac:groups=core,resources=pods,verbs=list

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	// podPoll is how often the Pods of a rollout are read. A crash changes nothing in their Deployment.
	podPoll = 2 * time.Second
)

// servers returns the instance's Deployment, or nil.
func (p *pass) servers(ctx context.Context) (*appsv1.Deployment, error) {
	deployment, err := ifAny(p.deployments.Get(ctx, p.childName()))
	if deployment == nil || !metav1.IsControlledBy(deployment, p.dns) {
		return nil, err
	}
	return deployment, nil
}

func isRolledOut(d *appsv1.Deployment) bool {
	wanted := *d.Spec.Replicas
	return d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == wanted && d.Status.UpdatedReplicas == wanted && d.Status.AvailableReplicas == wanted
}

// explainRollout returns a stall with CoreDNS's own words if a new server does not start.
// The Deployment would tell only of a missed deadline, after ten minutes.
func (p *pass) explainRollout(ctx context.Context) error {
	deployment, err := p.servers(ctx)
	if deployment == nil || deployment.Status.ObservedGeneration != deployment.Generation || isRolledOut(deployment) {
		return err
	}
	pods, err := p.newestPods(ctx, deployment)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		failure := failureOf(&pod)
		if failure == "" {
			continue
		}
		operator.RequeueAfter(ctx, recheck)
		advice := "correct the spec"
		if deployment.Status.Replicas > deployment.Status.UpdatedReplicas {
			advice = fmt.Sprintf(`the earlier servers are kept; correct the spec, or run "operon rollback coredns/%s -n %s"`, p.dns.Name, p.dns.Namespace)
		}
		return operator.Stall("ServerFailed", "Pod %s does not start: %s; %s", pod.Name, failure, advice)
	}
	operator.RequeueAfter(ctx, podPoll)
	return nil
}

// newestPods returns the Pods of a Deployment's present template. One of a failed rollout may linger beside them.
func (p *pass) newestPods(ctx context.Context, deployment *appsv1.Deployment) ([]corev1.Pod, error) {
	here := client.InNamespace(deployment.Namespace)
	var sets appsv1.ReplicaSetList
	if err := p.live.List(ctx, &sets, here, client.MatchingLabels(deployment.Spec.Selector.MatchLabels)); err != nil {
		return nil, fmt.Errorf("list the servers' ReplicaSets: %w", err)
	}
	var pods corev1.PodList
	for _, set := range sets.Items {
		if metav1.IsControlledBy(&set, deployment) && set.Annotations[revisionAnnotation] == deployment.Annotations[revisionAnnotation] {
			if err := p.live.List(ctx, &pods, here, client.MatchingLabels(set.Spec.Selector.MatchLabels)); err != nil {
				return nil, fmt.Errorf("list the servers' Pods: %w", err)
			}
		}
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), nil
}

// failureOf says why a Pod does not serve, unless it may only need time.
func failureOf(pod *corev1.Pod) string {
	for _, c := range pod.Status.ContainerStatuses {
		ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
		switch waiting := c.State.Waiting; {
		case c.Ready:
		case waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, waiting.Reason):
			return fmt.Sprintf("its node cannot get the image %s", c.Image)
		case ended != nil:
			return cmp.Or(lastWords(ended.Message), fmt.Sprintf("%s, with exit status %d", ended.Reason, ended.ExitCode))
		}
	}
	return ""
}

// lastWords returns the last line of a log that is not routine. The error is on another stream than those, and may come before them.
func lastWords(log string) (last string) {
	for line := range strings.Lines(log) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "maxprocs:") && !strings.HasPrefix(line, "[INFO]") {
			last = line
		}
	}
	return last
}
