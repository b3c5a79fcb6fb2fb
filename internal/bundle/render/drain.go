package render

import (
	"cmp"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

const (
	// drainSeconds is for every node to learn that a Pod has left its Service.
	// Kubernetes tells the Pod to stop at the same moment as it tells them, so callers go on arriving.
	drainSeconds = 3
	// leastGrace leaves the program most of its time to stop.
	leastGrace = 10
)

// Converts reports whether a Deployment of a ClusterServiceVersion serves a conversion webhook.
func Converts(csv *v1alpha1.ClusterServiceVersion, deployment string) bool {
	return slices.ContainsFunc(csv.Spec.WebhookDefinitions, func(w v1alpha1.WebhookDescription) bool {
		return w.Type == v1alpha1.ConversionWebhook && w.DeploymentName == deployment
	})
}

// drain has a Pod answer for a moment after it is deleted, unless its author has seen to how it stops.
func drain(pod *corev1.PodSpec) {
	hooked := func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil }
	if grace := pod.TerminationGracePeriodSeconds; grace != nil && *grace < leastGrace || slices.ContainsFunc(pod.Containers, hooked) {
		return
	}
	for i := range pod.Containers {
		container := &pod.Containers[i]
		container.Lifecycle = cmp.Or(container.Lifecycle, &corev1.Lifecycle{})
		container.Lifecycle.PreStop = &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: drainSeconds}}
	}
}
