package deploy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/lifecycle/apiroute"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/election"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/timeline"
)

var (
	csvKind        = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)
	apiServiceKind = apiregistrationv1.SchemeGroupVersion.WithKind("APIService")
	serviceKind    = corev1.SchemeGroupVersion.WithKind("Service")
	// harmfulKinds are those that an operator has outside its namespace, and that do harm if they outlive it.
	harmfulKinds = []schema.GroupVersionKind{
		admissionv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"),
		admissionv1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration"),
		apiServiceKind,
		rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"),
	}
)

// bare has all of a manager's own objects, and wants neither companion.
var bare = Choices{ServiceMonitor: true, Timeline: Timeline{Volume: Off}}

// A Teardown is the removal of the manager. It has no changes if the cluster has no trace of one.
type Teardown struct {
	Changes []Change `json:"changes"`
	// Operators counts those that run on.
	Operators int `json:"operators"`
	// Kept names the claim of the timeline, which a later set-up goes on with.
	Kept     []string `json:"kept,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// PlanTeardown finds what is left of a manager, however that was run or removed.
func (s *Site) PlanTeardown(ctx context.Context) (*Teardown, error) {
	if err := s.checkNotHelms("run 'helm uninstall', and then this command"); err != nil {
		return nil, err
	}
	isElsewhere := func(id election.Identity) bool { return id != "" && id.Pod() == "" }
	holder, err := election.Holder(ctx, s.client)
	if isElsewhere(holder) {
		holder, err = election.Alive(ctx, s.client)
	}
	if err != nil {
		return nil, err
	} else if isElsewhere(holder) {
		return nil, fmt.Errorf("a manager is running in %s; stop that first", holder)
	}
	return s.remains(ctx)
}

// TearDown stops the manager, and then removes the rest as it finds it. Running it again finishes one that was cut short.
func (s *Site) TearDown(ctx context.Context, progress func(string)) (*Teardown, error) {
	stop, err := s.deletions(ctx, append(bare.unwanted(), untyped(bare.deployment()))...)
	if err == nil {
		err = carryOut(ctx, stop, progress)
	}
	if err != nil {
		return nil, err
	}
	// The Pods keep their rights until they have ended, so that they stop in order. One on a dead node never ends.
	mayRun := func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp == nil || time.Now().Before(pod.DeletionTimestamp.Time)
	}
	if err := await(ctx, progress, func(ctx context.Context) (obstacle, error) {
		pods, err := s.pods(ctx, Name, TimelineName, ConsoleName)
		if slices.ContainsFunc(pods, mayRun) {
			return obstacle{phrase: "waiting for the manager's Pods to end"}, nil
		}
		return obstacle{}, err
	}); err != nil {
		return nil, err
	}
	rest, err := s.remains(ctx)
	if err == nil {
		err = carryOut(ctx, rest.Changes, progress)
	}
	if err != nil {
		return nil, err
	}
	rest.Changes = slices.Concat(stop, rest.Changes)
	return rest, nil
}

func (s *Site) remains(ctx context.Context) (*Teardown, error) {
	own := bare.unwanted()
	for _, route := range []struct {
		service string
		apis    []schema.GroupVersion
	}{{Name, offer.Versions()}, {TimelineName, []schema.GroupVersion{timeline.Resource.GroupVersion()}}} {
		for _, api := range route.apis {
			service := metadata(apiServiceKind, "", declared.APIServiceName(api))
			if err := s.client.Get(ctx, client.ObjectKeyFromObject(service), service); client.IgnoreNotFound(err) != nil {
				return nil, err
			} else if apiroute.IsOf(service, route.service) {
				own = append(own, service)
			}
		}
		own = append(own, metadata(serviceKind, metav1.NamespaceSystem, route.service), metadata(serviceKind, Namespace, route.service), metadata(cluster.SecretKind, Namespace, route.service))
	}
	for _, object := range slices.Backward(bare.objects()) {
		if object.GetKind() != cluster.NamespaceKind.Kind { // it may hold the administrator's Secrets
			own = append(own, object)
		}
	}
	t := new(Teardown)
	var err error
	if t.Changes, err = s.deletions(ctx, own...); err != nil {
		return nil, err
	}
	if claim, err := s.deletions(ctx, untyped(&corev1.PersistentVolumeClaim{ObjectMeta: companionMeta(TimelineName)})); err != nil {
		return nil, err
	} else if len(claim) > 0 {
		t.Kept = []string{claim[0].Object}
	}
	// The Lease goes last, since it is the sign that the finalizers are a manager's of ours: OLM's have the same name.
	last, err := s.deletions(ctx, untyped(election.Lease()))
	if err != nil || len(last) == 0 {
		return t, err
	}
	if err := s.planRelease(ctx, t); err != nil {
		return nil, err
	}
	t.Changes = append(t.Changes, last...)
	return t, nil
}

func metadata(kind schema.GroupVersionKind, namespace, name string) *metav1.PartialObjectMetadata {
	object := cluster.Metadata(kind)
	object.Namespace, object.Name = namespace, name
	return object
}

// deletions returns one for each of the objects that exists.
func (s *Site) deletions(ctx context.Context, objects ...client.Object) ([]Change, error) {
	changes := []Change{}
	for _, object := range objects {
		named := metadata(object.GetObjectKind().GroupVersionKind(), object.GetNamespace(), object.GetName())
		if err := s.client.Get(ctx, client.ObjectKeyFromObject(named), named.DeepCopy()); err == nil {
			changes = append(changes, s.deletion(named, ""))
		} else if ignoreAbsent(err) != nil {
			return nil, fmt.Errorf("read %s: %w", cluster.Describe(named), err)
		}
	}
	return changes, nil
}

// planRelease hands the garbage collector the work of each operator's finalizer, which nothing would remove now.
func (s *Site) planRelease(ctx context.Context, t *Teardown) error {
	operators, err := cluster.ListMetadata(ctx, s.client, csvKind)
	if err != nil {
		return ignoreAbsent(err)
	}
	var outlying []metav1.PartialObjectMetadata
	for _, kind := range harmfulKinds {
		found, err := cluster.ListMetadata(ctx, s.client, kind, client.HasLabels{olm.OwnerNamespaceLabel})
		if err != nil {
			return err
		}
		outlying = append(outlying, found...)
	}
	for _, csv := range operators {
		if csv.DeletionTimestamp == nil && csv.Labels[v1alpha1.CopiedLabelKey] == "" {
			t.Operators++
		}
		if !slices.Contains(csv.Finalizers, olm.CleanupFinalizer) {
			continue
		}
		home := cluster.Metadata(cluster.NamespaceKind)
		if err := s.client.Get(ctx, client.ObjectKey{Name: csv.Namespace}, home); err != nil {
			return err
		}
		for _, object := range outlying {
			if olm.OwnedBy(&object, &csv) && !isShared(&object, operators) {
				s.planOutlier(t, &object, &csv, home)
			}
		}
		t.Changes = append(t.Changes, s.edit(&csv, "drop the manager's finalizer", func(m *metav1.ObjectMeta) {
			m.Finalizers = slices.DeleteFunc(m.Finalizers, func(name string) bool { return name == olm.CleanupFinalizer })
		}))
	}
	return nil
}

// isShared reports whether the same package in another namespace uses an object too.
func isShared(object metav1.Object, operators []metav1.PartialObjectMetadata) bool {
	return slices.ContainsFunc(operators, func(csv metav1.PartialObjectMetadata) bool {
		_, uses := object.GetLabels()[olm.PackageLabel(olm.PackageOf(&csv), csv.Namespace)]
		return uses && csv.Namespace != object.GetLabels()[olm.OwnerNamespaceLabel]
	})
}

func (s *Site) planOutlier(t *Teardown, object, csv, home *metav1.PartialObjectMetadata) {
	if csv.DeletionTimestamp != nil {
		t.Changes = append(t.Changes, s.deletion(object, "its operator is being removed"))
		return
	}
	if object.Kind == apiServiceKind.Kind {
		t.Warnings = append(t.Warnings, fmt.Sprintf("delete APIService %s before namespace %s, which serves it, or Kubernetes cannot finish deleting that", object.Name, home.Name))
	}
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: cluster.NamespaceKind.Kind, Name: home.Name, UID: home.UID}
	if !slices.Contains(object.OwnerReferences, owner) {
		t.Changes = append(t.Changes, s.edit(object, "have it go with namespace "+home.Name, func(m *metav1.ObjectMeta) {
			m.OwnerReferences = append(m.OwnerReferences, owner)
		}))
	}
}

func (s *Site) edit(object *metav1.PartialObjectMetadata, note string, change func(*metav1.ObjectMeta)) Change {
	return Change{Verb: "update", Object: cluster.Describe(object), Note: note, write: func(ctx context.Context) error {
		return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
			if err := s.client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
				return err
			}
			return (&cluster.Cluster{Client: s.client}).EditMetadata(ctx, object, change)
		}))
	}}
}
