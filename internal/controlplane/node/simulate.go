package node

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/simulated"
)

// A fate is what a simulated Pod's containers do, since when, and why.
type fate struct {
	simulated.Fate
	since   metav1.Time
	message string
}

func (n *Node) fateOf(ctx context.Context, pod *corev1.Pod) (fate, error) {
	if told, condition := simulated.FateOf(pod); told != "" {
		return fate{told, condition.LastTransitionTime, condition.Message}, nil
	}
	namespace, err := n.namespaces.Get(pod.Namespace)
	if apierrors.IsNotFound(err) { // News of a Pod can outrun that of its namespace.
		namespace, err = n.options.Client.CoreV1().Namespaces().Get(ctx, pod.Namespace, metav1.GetOptions{})
	}
	if err != nil {
		return fate{}, err
	}
	if namespace.Annotations[simulated.HoldAnnotation] == "true" {
		return fate{Fate: simulated.Unready}, nil
	}
	hook, err := n.runsHook(ctx, pod)
	if hook {
		return fate{Fate: simulated.Succeeded}, nil
	}
	return fate{Fate: simulated.Ready}, err
}

// runsHook reports whether a Pod, or its Job, is a chart's hook, which an install waits for.
func (n *Node) runsHook(ctx context.Context, pod *corev1.Pod) (bool, error) {
	const hookAnnotation = "helm.sh/hook"
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		return false, nil // It could never succeed.
	}
	if pod.Annotations[hookAnnotation] != "" {
		return true, nil
	}
	owner := metav1.GetControllerOf(pod)
	if owner == nil || owner.Kind != "Job" || owner.APIVersion != batchv1.SchemeGroupVersion.String() {
		return false, nil
	}
	job, err := n.options.Client.BatchV1().Jobs(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && job.Annotations[hookAnnotation] != "", err
}

// enact alters the statuses of a Pod's main containers, which are those of ready ones.
// It reads no clock, so that doing it again writes nothing.
func (f fate) enact(pod *corev1.Pod, mains []corev1.ContainerStatus) {
	for i := range mains {
		s := &mains[i]
		if s.State.Running == nil {
			continue
		}
		end := corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: s.State.Running.StartedAt, FinishedAt: f.since}
		if f.since.IsZero() {
			end.FinishedAt = end.StartedAt
		}
		switch f.Fate {
		case simulated.Unready:
			s.Ready = false
		case simulated.Failed:
			end.ExitCode, end.Reason, end.Message = 1, "Error", f.message
			fallthrough
		case simulated.Succeeded:
			s.Ready, s.Started, s.State = false, new(false), corev1.ContainerState{Terminated: &end}
			if restarts(pod, len(pod.Spec.InitContainers)+i, end.ExitCode) {
				s.LastTerminationState, s.State = s.State, waiting("CrashLoopBackOff", f.message)
			}
		}
	}
}
