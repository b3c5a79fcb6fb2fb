package csv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	// retiredLabel on a ReplicaSet names the Deployment that it has outlived.
	retiredLabel = "operon.dev/retired-from"
	// routeTime is for every node to learn that a Service has other Pods.
	routeTime = 2 * time.Second
	// startPatience is how long a Pod may run unready before it is thought to wait for something that is held back.
	startPatience = 15 * time.Second
)

// errRecreating means that a Deployment is on its way out, to be made again. A watch tells when it is gone.
var errRecreating = errors.New("waiting to create a Deployment again, since its selector has changed")

// A rollout is how far one of the release's Deployments has come.
type rollout struct {
	*appsv1.Deployment
	// done is set once all its Pods are the release's own, and routed a moment later.
	done, routed bool
}

func (p *pass) rolloutIn(ctx context.Context, workload render.Workload, name string) (rollout, error) {
	r := rollout{Deployment: &appsv1.Deployment{}}
	if err := p.cluster.Get(ctx, client.ObjectKey{Namespace: p.csv.Namespace, Name: name}, r.Deployment); err != nil {
		return rollout{}, client.IgnoreNotFound(err)
	}
	if !slices.ContainsFunc(workload.Objects, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" && o.GetName() == name && cluster.UpToDate(r, o)
	}) {
		return rollout{}, nil
	}
	r.done, _ = rolloutOf(r.Deployment)
	r.routed = r.done && !slices.ContainsFunc(r.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return time.Since(c.LastUpdateTime.Time).Abs() < routeTime
	})
	return r, nil
}

// await notes a part of the hand-over that is still to come. The release does not count as ready before that.
func (p *pass) await(format string, args ...any) {
	p.pending = "waiting " + fmt.Sprintf(format, args...)
	p.lookAgain(p.pollInterval())
}

// mustWait reports whether an object leads callers to a server, and must stay as the predecessor has it
// until the release's own Pods answer. So a release that never gets ready interrupts nothing.
func (p *pass) mustWait(ctx context.Context, workload render.Workload, object *unstructured.Unstructured) (bool, error) {
	servers := render.Servers(p.csv)
	at := slices.IndexFunc(servers, func(s render.Server) bool { return s.Service == serviceBehind(object) })
	if len(p.predecessors) == 0 || at < 0 {
		return false, nil
	}
	server := servers[at]
	cached, err := p.cached(ctx, object)
	if client.IgnoreNotFound(err) != nil || err == nil && cluster.UpToDate(cached, object) {
		return false, err
	}
	isNew := err != nil
	r, err := p.rolloutIn(ctx, workload, server.Deployment)
	if err != nil {
		return false, err
	}
	waits := !r.routed && (!r.done || len(p.formerServers(server.Service)) == 0)
	if live, isService := cached.(*corev1.Service); isService {
		var next corev1.Service
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &next); err != nil {
			return false, err
		}
		waits = !isNew && !r.done && !stillLeadsTo(live.Spec, next.Spec)
	} else if isNew && waits {
		crashes, idles, err := p.stallOf(ctx, r) // some operators look for their own webhooks when they start
		if waits = !crashes && !idles; err != nil {
			return false, err
		}
	}
	if waits {
		p.await("for the Pods of Deployment %s to take over Service %s", server.Deployment, server.Service)
	}
	return waits, nil
}

// serviceBehind returns the name of a Service, or of the one that a webhook configuration or an APIService calls.
func serviceBehind(object *unstructured.Unstructured) string {
	fields, path := object.Object, []string{"spec", "service", "name"}
	if webhooks, _ := fields["webhooks"].([]any); len(webhooks) > 0 {
		fields, _ = webhooks[0].(map[string]any)
		path = []string{"clientConfig", "service", "name"}
	} else if object.GetKind() == "Service" {
		return object.GetName()
	}
	name, _, _ := unstructured.NestedString(fields, path...)
	return name
}

// stillLeadsTo reports whether the next form of a Service reaches all the Pods and ports that the live one does.
func stillLeadsTo(live, next corev1.ServiceSpec) bool {
	return labels.SelectorFromValidatedSet(next.Selector).Matches(labels.Set(live.Selector)) && !slices.ContainsFunc(live.Ports, func(was corev1.ServicePort) bool {
		return !slices.ContainsFunc(next.Ports, func(port corev1.ServicePort) bool { return port.Port == was.Port && port.TargetPort == was.TargetPort })
	})
}

// formerServers returns those of the predecessors that have a Service of that name.
func (p *pass) formerServers(service string) []render.Server {
	var former []render.Server
	for _, csv := range p.predecessors {
		former = append(former, slices.DeleteFunc(render.Servers(csv), func(s render.Server) bool { return s.Service != service })...)
	}
	return former
}

// isCurrent reports whether a Pod is of the Deployment's present template, whose annotations name its release.
func (r rollout) isCurrent(pod *corev1.Pod) bool {
	return labels.SelectorFromValidatedSet(r.Spec.Template.Annotations).Matches(labels.Set(pod.Annotations))
}

// stallOf reports whether the release's program keeps ending, and whether it has run for a while without getting ready.
func (p *pass) stallOf(ctx context.Context, r rollout) (crashes, idles bool, err error) {
	if r.Deployment == nil || r.done {
		return false, false, nil
	}
	pods, err := p.podsOf(ctx, r.Deployment)
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if running := container.State.Running; r.isCurrent(&pod) && !container.Ready {
				waiting := container.State.Waiting
				crashes = crashes || container.RestartCount > 1 || waiting != nil && waiting.Reason == "CrashLoopBackOff"
				idles = idles || running != nil && time.Since(running.StartedAt.Time) > startPatience
			}
		}
	}
	return crashes, idles, err
}

// formerPodsRun reports whether a predecessor's Pod may still answer on a Service's connections, which outlast its endpoints.
func (p *pass) formerPodsRun(ctx context.Context, r rollout, service string) (bool, error) {
	for _, server := range p.formerServers(service) {
		var pods corev1.PodList
		if err := p.cluster.Live.List(ctx, &pods, client.InNamespace(p.csv.Namespace), client.MatchingLabels(server.Selector())); err != nil {
			return false, fmt.Errorf("list the Pods of Service %s: %w", service, err)
		}
		if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			// Past its deletion time, a Pod is left only on a node that is gone.
			runs := pod.Status.Phase == corev1.PodRunning && (pod.DeletionTimestamp == nil || time.Until(pod.DeletionTimestamp.Time) > 0)
			return runs && isPodOf(&pod, server.Deployment) && !r.isCurrent(&pod)
		}) {
			return true, nil
		}
	}
	return false, nil
}

// retire deletes a predecessor's Deployment whose selector must change, and leaves its Pods to work until others do.
func (p *pass) retire(ctx context.Context, live *unstructured.Unstructured) error {
	if live.GetDeletionTimestamp() != nil {
		return errRecreating
	}
	sets, err := cluster.ListMetadata(ctx, p.cluster.Live, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), client.InNamespace(p.csv.Namespace))
	if err != nil {
		return err
	}
	for i := range sets {
		if !metav1.IsControlledBy(&sets[i], live) {
			continue
		}
		err := p.cluster.Unbound().EditMetadata(ctx, &sets[i], func(m *metav1.ObjectMeta) {
			metav1.SetMetaDataLabel(m, retiredLabel, olm.Shorten(live.GetName(), validation.LabelValueMaxLength))
			m.OwnerReferences = append(slices.DeleteFunc(m.OwnerReferences, isCSV), metav1.OwnerReference{
				APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: v1alpha1.ClusterServiceVersionKind, Name: p.csv.Name, UID: p.csv.UID,
			})
		})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if err := p.cluster.Delete(ctx, live, client.Preconditions{UID: new(live.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationOrphan)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("replace %s: %w", cluster.Describe(live), err)
	}
	return errRecreating
}

func isCSV(owner metav1.OwnerReference) bool { return owner.Kind == v1alpha1.ClusterServiceVersionKind }

// dropRetired ends the Pods that have outlived their Deployment, once the new one has taken over.
func (p *pass) dropRetired(ctx context.Context, workload render.Workload) error {
	if len(p.predecessors) == 0 {
		return nil
	}
	for _, described := range p.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		sets, err := cluster.ListMetadata(ctx, p.cluster.Live, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
			client.InNamespace(p.csv.Namespace), client.MatchingLabels{retiredLabel: olm.Shorten(described.Name, validation.LabelValueMaxLength)})
		if err != nil {
			return err
		}
		r, err := p.rolloutIn(ctx, workload, described.Name)
		for i := 0; i < len(sets) && err == nil; i++ {
			switch set := &sets[i]; {
			case metav1.GetControllerOf(set) != nil: // the new Deployment has adopted it, as a recovery's does
				err = p.cluster.Unbound().EditMetadata(ctx, set, func(m *metav1.ObjectMeta) {
					delete(m.Labels, retiredLabel)
					m.OwnerReferences = slices.DeleteFunc(m.OwnerReferences, isCSV)
				})
			case r.routed || described.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
				p.await("for the former Pods of Deployment %s to end", described.Name)
				err = p.cluster.Unbound().Delete(ctx, set, client.Preconditions{ResourceVersion: &set.ResourceVersion})
			default:
				p.await("for the Pods of Deployment %s to take over from its former ones", described.Name)
			}
			err = client.IgnoreNotFound(err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropFormerCallers takes away the predecessors' webhooks and APIServices that the release lacks, as soon as their Pods are gone.
// Until a predecessor is removed they would fail each request.
func (p *pass) dropFormerCallers(ctx context.Context, workload render.Workload) error {
	if len(p.predecessors) == 0 || p.pending != "" {
		return nil
	}
	for _, described := range p.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		if r, err := p.rolloutIn(ctx, workload, described.Name); err != nil || !r.done {
			return err
		}
	}
	for _, former := range p.predecessors {
		callers, err := p.callersOf(ctx, former)
		if err != nil {
			return err
		}
		for _, caller := range callers {
			kind, err := p.cluster.GroupVersionKindFor(caller)
			if err == nil && !cluster.Among(workload.Objects, kind.Kind, caller) {
				if err = p.checkStillWanted(ctx); err == nil {
					err = p.cluster.Unbound().Delete(ctx, caller, client.Preconditions{ResourceVersion: new(caller.GetResourceVersion())})
				}
			}
			if client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
