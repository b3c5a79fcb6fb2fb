package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/election"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/timeline"
)

const (
	pollInterval = 300 * time.Millisecond
	// lastingPatience is how long an obstacle that needs somebody's help is waited out. A kubelet tries again within it.
	lastingPatience = 15 * time.Second
	// offerPatience is how long the package server has to appear in discovery.
	offerPatience = 30 * time.Second
	// companionPatience allows for a volume to be made and attached.
	companionPatience = time.Minute

	revisionAnnotation = "deployment.kubernetes.io/revision"
)

// An obstacle is what a wait is for. The zero value is none.
type obstacle struct {
	phrase string
	// detail is added if the wait fails.
	detail string
	// lasting is set if it is unlikely to go by itself.
	lasting bool
}

// await reports each new obstacle until there is none.
func await(ctx context.Context, progress func(string), look func(context.Context) (obstacle, error)) error {
	var last obstacle
	var since time.Time
	for {
		now, err := look(ctx)
		switch {
		case apierrors.IsForbidden(err):
			return err
		case err != nil && ctx.Err() == nil:
			now = obstacle{phrase: err.Error()}
		case err != nil:
			now = last
		case now.phrase == "":
			return nil
		}
		if now.phrase != last.phrase {
			progress(now.phrase)
			last, since = now, time.Now()
		}
		last.detail = cmp.Or(now.detail, last.detail)
		cause := errors.New(strings.TrimSuffix(last.phrase+": "+last.detail, ": "))
		if now.lasting && time.Since(since) > lastingPatience {
			return cause
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), cause)
		case <-time.After(pollInterval):
		}
	}
}

// Apply carries a plan out, and waits until the manager runs. It returns warnings.
func (s *Site) Apply(ctx context.Context, plan *Plan, progress func(string)) ([]string, error) {
	if err := carryOut(ctx, plan.Changes, progress); err != nil {
		return nil, err
	}
	var leader election.Identity
	if err := await(ctx, progress, func(ctx context.Context) (o obstacle, err error) {
		if o, err = s.rollout(ctx, Name); err != nil || o.phrase != "" {
			return o, err
		}
		if leader, o, err = s.leader(ctx); err != nil || o.phrase != "" {
			return o, err
		}
		return s.builtinCatalog(ctx)
	}); err != nil {
		return nil, fmt.Errorf("the manager is not running: %w\nIts objects stay, and 'kubectl logs -n %s deployment/%s' shows its log. Remove the cause and run 'operon setup' again, or give up with 'operon teardown'", err, Namespace, Name)
	}
	warnings := s.awaitCompanions(ctx, plan.Choices, progress)
	if leader.Pod() == "" {
		return append(warnings, fmt.Sprintf("the Pods stand by, since the manager in %s leads", leader)), nil
	}
	limited, cancel := context.WithTimeout(ctx, offerPatience)
	defer cancel()
	if await(limited, progress, func(ctx context.Context) (obstacle, error) { return s.discovered(ctx, "manager", offer.Versions()...) }) != nil {
		warnings = append(warnings, fmt.Sprintf("the API server does not reach the manager, so operators can be installed, but there are no PackageManifests for tenants to list; 'kubectl logs -n %s deployment/%s' says more", Namespace, Name))
	}
	return warnings, nil
}

// awaitCompanions returns warnings, since the manager works without them. In bootstrap mode they start with the pod network.
func (s *Site) awaitCompanions(ctx context.Context, c Choices, progress func(string)) (warnings []string) {
	limited, cancel := context.WithTimeout(ctx, companionPatience)
	defer cancel()
	expect := func(name string, apis ...schema.GroupVersion) {
		if c.Bootstrap {
			return
		}
		if err := await(limited, progress, func(ctx context.Context) (obstacle, error) {
			if o, err := s.rollout(ctx, name); err != nil || o.phrase != "" {
				return o, err
			}
			return s.discovered(ctx, "timeline", apis...)
		}); err != nil {
			warnings = append(warnings, fmt.Sprintf("%s does not run yet (%v); see 'kubectl describe pods -n %s -l %s=%[1]s'", name, err, Namespace, nameLabel))
		}
	}
	if c.Console.Enabled {
		expect(ConsoleName)
	}
	if c.Timeline.Volume != Off {
		expect(TimelineName, timeline.Resource.GroupVersion())
	}
	if c.Timeline.Volume == Scratch {
		warnings = append(warnings, "the timeline has no claim, and is lost whenever its Pod is replaced; once the cluster has a StorageClass, run 'operon setup --timeline claim'")
	}
	return warnings
}

func (s *Site) rollout(ctx context.Context, name string) (obstacle, error) {
	waiting := obstacle{phrase: "waiting for the " + strings.TrimPrefix(name, "operon-") + "'s Pods"}
	var d appsv1.Deployment
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: name}, &d); err != nil || d.Status.ObservedGeneration < d.Generation {
		return waiting, err
	}
	if n := *d.Spec.Replicas; d.Status.UpdatedReplicas == n && d.Status.Replicas == n && d.Status.AvailableReplicas == n {
		return obstacle{}, nil
	}
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return obstacle{phrase: "a Pod cannot be created", detail: c.Message, lasting: true}, nil
		}
	}
	var sets appsv1.ReplicaSetList
	if err := s.client.List(ctx, &sets, client.InNamespace(Namespace), client.MatchingLabels(selectorOf(name))); err != nil {
		return waiting, err
	}
	newest := slices.IndexFunc(sets.Items, func(set appsv1.ReplicaSet) bool {
		return set.Annotations[revisionAnnotation] == d.Annotations[revisionAnnotation]
	})
	pods, err := s.pods(ctx, name)
	for _, pod := range pods {
		if newest < 0 || !metav1.IsControlledBy(&pod, &sets.Items[newest]) || pod.DeletionTimestamp != nil || podutils.IsPodReady(&pod) {
			continue
		}
		if o := obstacleOf(&pod); o.phrase != "" {
			return o, nil
		}
		waiting.detail, err = s.lastWarning(ctx, &pod)
	}
	return waiting, err
}

// obstacleOf says why a Pod does not start, if its status tells.
func obstacleOf(pod *corev1.Pod) obstacle {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			o := obstacle{phrase: "no node takes the Pod: " + c.Message}
			if !pod.Spec.HostNetwork && strings.Contains(c.Message, "taint") {
				o.detail = "if the nodes are waiting for a pod network, use --bootstrap"
			}
			return o
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		switch waiting, ended := c.State.Waiting, cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); {
		case c.Ready:
		case waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName"}, waiting.Reason):
			return obstacle{phrase: "the node cannot pull " + c.Image, lasting: true, detail: waiting.Message +
				"\nLoad what 'operon images save' writes onto every node, or run 'operon images push REGISTRY' and pass --registry, with --pull-secret for a private one"}
		case ended != nil && (c.RestartCount > 1 || c.State.Running == nil):
			lines := strings.Split(strings.TrimSpace(ended.Message), "\n")
			return obstacle{phrase: "the " + strings.TrimPrefix(cmp.Or(pod.Labels[nameLabel], Name), "operon-") + " ends as it starts", detail: cmp.Or(lines[len(lines)-1], ended.Reason), lasting: true}
		case waiting != nil && waiting.Message != "":
			return obstacle{phrase: "the container cannot start: " + waiting.Message}
		}
	}
	return obstacle{}
}

// lastWarning returns what only Events say of a Pod, such as that it gets no network.
func (s *Site) lastWarning(ctx context.Context, pod *corev1.Pod) (string, error) {
	var events corev1.EventList
	err := s.client.List(ctx, &events, client.InNamespace(Namespace), client.MatchingFields{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning})
	if len(events.Items) == 0 {
		return "", err
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message, nil
}

// leader has an obstacle until the Lease is with a Pod that stays, or with a manager elsewhere that renews it.
func (s *Site) leader(ctx context.Context) (election.Identity, obstacle, error) {
	waiting := obstacle{phrase: "waiting for a manager to lead"}
	holder, err := election.Holder(ctx, s.client)
	if err != nil || holder == "" {
		return "", waiting, err
	}
	if holder.Pod() == "" {
		if holder, err = election.Alive(ctx, s.client); err != nil || holder == "" {
			return "", waiting, err
		}
		return holder, obstacle{}, nil
	}
	pods, err := s.pods(ctx, Name)
	if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Name == holder.Pod() && pod.DeletionTimestamp == nil }) {
		return "", waiting, err
	}
	return holder, obstacle{}, nil
}

func (s *Site) builtinCatalog(ctx context.Context) (obstacle, error) {
	waiting := obstacle{phrase: "waiting for the built-in catalog"}
	var source v1alpha1.CatalogSource
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: olm.Namespace, Name: olm.BuiltinCatalog}, &source); err != nil {
		return waiting, ignoreAbsent(err)
	}
	if state := source.Status.GRPCConnectionState; state == nil || state.LastObservedState != olm.CatalogReady {
		waiting.detail = cluster.Clip(source.Status.Message)
		return waiting, nil
	}
	return obstacle{}, nil
}

func (s *Site) discovered(ctx context.Context, server string, apis ...schema.GroupVersion) (obstacle, error) {
	waiting := obstacle{phrase: "waiting for the API server to reach the " + server}
	_, found, _, err := s.discovery.GroupsAndMaybeResourcesWithContext(ctx)
	if err != nil || slices.ContainsFunc(apis, func(api schema.GroupVersion) bool { return found[api] == nil }) {
		return waiting, err
	}
	return obstacle{}, nil
}

// ignoreAbsent drops the error for an object, or a whole kind, that the cluster does not have.
func ignoreAbsent(err error) error {
	if meta.IsNoMatchError(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
