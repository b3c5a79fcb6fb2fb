package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	storageutil "k8s.io/kubectl/pkg/util/storage"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/election"
	"github.com/operon-dev/operon/internal/olm"
)

const fieldOwner = client.FieldOwner("operon-setup")

// A Site is a cluster that has, or is to have, the manager.
type Site struct {
	client    client.Client
	discovery discovery.AggregatedDiscoveryInterfaceWithContext
	// deployment is nil if there was none when the site was opened.
	deployment *appsv1.Deployment
	// first holds the choices for a first set-up.
	first Choices
}

// Open looks at a cluster. It fails with [election.ErrUp] if the manager is built into that.
func Open(ctx context.Context, config *rest.Config) (s *Site, err error) {
	s = new(Site)
	if s.client, err = client.New(config, client.Options{Scheme: olm.NewScheme()}); err != nil {
		return nil, err
	}
	if s.discovery, err = discovery.NewDiscoveryClientForConfig(config); err != nil {
		return nil, err
	}
	switch holder, err := election.Holder(ctx, s.client); {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("this needs the rights of a cluster administrator: %w", err)
	case err != nil:
		return nil, err
	case holder == election.Up:
		return nil, election.ErrUp
	}
	deployment := new(appsv1.Deployment)
	if err = s.client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: Name}, deployment); err == nil {
		s.deployment = deployment
	} else if apierrors.IsNotFound(err) {
		s.first = Defaults()
		err = s.findStorage(ctx, &s.first.Timeline)
	}
	return s, err
}

// findStorage fits a timeline to the claim that an earlier manager has left, or to a cluster that would give it none.
func (s *Site) findStorage(ctx context.Context, t *Timeline) error {
	var claim corev1.PersistentVolumeClaim
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: TimelineName}, &claim); err == nil {
		t.Size, t.StorageClass = claim.Spec.Resources.Requests.Storage().String(), ptr.Deref(claim.Spec.StorageClassName, "")
		return nil
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	var classes storagev1.StorageClassList
	err := s.client.List(ctx, &classes)
	if !slices.ContainsFunc(classes.Items, func(class storagev1.StorageClass) bool {
		return storageutil.IsDefaultAnnotationText(class.ObjectMeta) == "Yes"
	}) {
		t.Volume = Scratch
	}
	return err
}

// Choices returns those that were made for the cluster's manager, or else the defaults.
func (s *Site) Choices() Choices {
	if s.deployment == nil {
		return s.first
	}
	return choicesOf(s.deployment)
}

// checkNotHelms refuses to change what Helm would go on believing that it has installed.
func (s *Site) checkNotHelms(instead string) error {
	if s.deployment == nil || s.deployment.Annotations["meta.helm.sh/release-name"] == "" {
		return nil
	}
	return fmt.Errorf("the manager belongs to the Helm release %s in namespace %s; %s",
		s.deployment.Annotations["meta.helm.sh/release-name"], s.deployment.Annotations["meta.helm.sh/release-namespace"], instead)
}

// A Change is one write.
type Change struct {
	// Verb is create, update or delete.
	Verb string `json:"verb"`
	// Object is a kind and a name.
	Object string `json:"object"`
	// Note says why, if that is not plain.
	Note string `json:"note,omitempty"`

	write func(context.Context) error
}

// A Plan is a set-up that has been checked. It has no changes if all is in place.
type Plan struct {
	Choices
	// Replaces is the release of the manager that the cluster has, if it has one.
	Replaces string   `json:"replaces,omitempty"`
	Changes  []Change `json:"changes"`
}

// Plan completes the choices from the cluster, and finds what has to be written for them.
func (s *Site) Plan(ctx context.Context, choices Choices, allowDowngrade bool) (*Plan, error) {
	if err := s.checkNotHelms("write a chart with --chart, and use 'helm upgrade'"); err != nil {
		return nil, err
	}
	plan := &Plan{Choices: choices, Changes: []Change{}}
	if s.deployment != nil {
		plan.Replaces = versionOf(s.deployment)
	}
	if err := checkNoDowngrade(plan.Replaces); err != nil && !allowDowngrade {
		return nil, err
	}
	if err := s.complete(ctx, &plan.Choices); err != nil {
		return nil, err
	}
	for _, object := range plan.objects() {
		verb, err := s.verbFor(ctx, object)
		if err != nil {
			return nil, fmt.Errorf("check %s: %w", cluster.Describe(object), err)
		} else if verb != "" {
			plan.Changes = append(plan.Changes, Change{Verb: verb, Object: cluster.Describe(object), write: func(ctx context.Context) error { return s.apply(ctx, object) }})
		}
	}
	unwanted, err := s.deletions(ctx, plan.unwanted()...)
	if err != nil {
		return nil, err
	}
	plan.Changes = append(plan.Changes, unwanted...)
	if slices.ContainsFunc(plan.Changes, func(c Change) bool { return c.Object == "Deployment "+Namespace+"/"+Name }) {
		return plan, nil
	}
	// A kubelet would leave such a Pod for minutes after the cause has gone.
	pods, err := s.pods(ctx, Name, TimelineName, ConsoleName)
	for _, pod := range pods {
		if obstacle := obstacleOf(&pod); obstacle.lasting && pod.DeletionTimestamp == nil {
			plan.Changes = append(plan.Changes, s.deletion(untyped(&pod), "it has failed to start, and a new one tries at once"))
		}
	}
	return plan, err
}

func (s *Site) complete(ctx context.Context, c *Choices) (err error) {
	_, err = s.client.RESTMapper().RESTMapping(monitorKind.GroupKind(), monitorKind.Version)
	if c.ServiceMonitor = err == nil; err != nil && !meta.IsNoMatchError(err) {
		return fmt.Errorf("look for the API of ServiceMonitors: %w", err)
	}
	for _, name := range c.PullSecrets {
		if err := s.client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: name}, cluster.Metadata(cluster.SecretKind)); apierrors.IsNotFound(err) {
			return fmt.Errorf("there is no Secret %[1]s in namespace %[2]s; make it first:\n  kubectl create namespace %[2]s\n"+
				"  kubectl create secret docker-registry %[1]s -n %[2]s --docker-server HOST --docker-username USER --docker-password PASSWORD", name, Namespace)
		} else if err != nil {
			return err
		}
	}
	if !c.Bootstrap {
		c.APIServer = Address{}
	} else if c.APIServer.Host == "" {
		c.APIServer, err = s.advertisedAddress(ctx)
		return err
	}
	return nil
}

// advertisedAddress returns one of those to which kube-proxy would lead a Pod.
func (s *Site) advertisedAddress(ctx context.Context) (Address, error) {
	var slice discoveryv1.EndpointSlice
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}, &slice); client.IgnoreNotFound(err) != nil {
		return Address{}, err
	}
	if len(slice.Endpoints) == 0 || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return Address{}, errors.New("the API server advertises no address of its own; say with --api-server where the nodes reach it")
	}
	return Address{slice.Endpoints[0].Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))}, nil
}

// verbFor asks the API server what an apply would do. It returns "" if that is nothing.
func (s *Site) verbFor(ctx context.Context, desired *unstructured.Unstructured) (string, error) {
	live, result := desired.DeepCopy(), desired.DeepCopy()
	switch err := s.client.Get(ctx, client.ObjectKeyFromObject(desired), live); {
	case apierrors.IsNotFound(err):
		if err := s.apply(ctx, result, client.DryRunAll); client.IgnoreNotFound(err) != nil { // the namespace may be yet to come
			return "", err
		}
		return "create", nil
	case err != nil:
		return "", err
	case live.GetDeletionTimestamp() != nil:
		return "", errors.New("it is being deleted; wait until it is gone, and if that never happens run 'operon teardown'")
	}
	if err := s.apply(ctx, result, client.DryRunAll); err != nil {
		return "", err
	}
	for _, object := range []*unstructured.Unstructured{live, result} { // a controller may have written in between
		object.SetManagedFields(nil)
		object.SetResourceVersion("")
		delete(object.Object, "status")
	}
	if equality.Semantic.DeepEqual(live, result) {
		return "", nil
	}
	return "update", nil
}

// apply leaves alone the fields that others have added, such as a proxy's variables or a node selector.
func (s *Site) apply(ctx context.Context, object *unstructured.Unstructured, options ...client.ApplyOption) error {
	return s.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), append(options, fieldOwner, client.ForceOwnership)...)
}

func (s *Site) deletion(object client.Object, note string) Change {
	return Change{Verb: "delete", Object: cluster.Describe(object), Note: note, write: func(ctx context.Context) error {
		return client.IgnoreNotFound(s.client.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}}
}

// pods returns those of some Deployments.
func (s *Site) pods(ctx context.Context, names ...string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := s.client.List(ctx, &pods, client.InNamespace(Namespace), client.HasLabels{nameLabel}); err != nil {
		return nil, fmt.Errorf("list the manager's Pods: %w", err)
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !slices.Contains(names, pod.Labels[nameLabel]) }), nil
}

func carryOut(ctx context.Context, changes []Change, progress func(string)) error {
	for _, change := range changes {
		progress(change.String())
		if err := change.write(ctx); err != nil {
			return fmt.Errorf("%s %s: %w", change.Verb, change.Object, err)
		}
	}
	return nil
}

func (c Change) String() string {
	if c.Note == "" {
		return c.Verb + " " + c.Object
	}
	return c.Verb + " " + c.Object + ": " + c.Note
}
