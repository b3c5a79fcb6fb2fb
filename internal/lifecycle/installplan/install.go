package installplan

import (
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/release"
)

// An install is one release on its way into a namespace.
type install struct {
	// cluster writes within the group's bound.
	cluster *cluster.Cluster
	release *release.Release
	group   cluster.Group
	csv     *v1alpha1.ClusterServiceVersion
	steps   []*step
	// account is the group's service account, if it has one and a plan is being carried out.
	account *corev1.ObjectReference
	// omitted are the steps that check has taken out.
	omitted []omission
	// remarked is what the checks found before the first write, once they have passed.
	remarked string

	// thorough has check go on after a refusal, to find all that is wrong.
	thorough bool
	// preview is set if the client has the rights of a user, and not those that the plan will have.
	preview bool
	// The rest is what check has found: checked has the steps with those of the workload,
	// and refusal is the first finding that did not come from the review of a CRD.
	sub      *v1alpha1.Subscription
	checked  []*step
	findings []preflight.Finding
	refusal  *cluster.Refusal
}

// A step is one object of an install.
type step struct {
	desired *unstructured.Unstructured
	// live is what the cluster has of that name, if anything.
	live *unstructured.Unstructured
	// borrowed is set if live stays as it is, and the operator makes do with it.
	borrowed bool
	// awaited is set if the kind is not served yet, and will be by the operator or by one that it depends on.
	awaited bool
	// certain is set if the object holds nothing that the bundle's author wrote, and so needs no rehearsal.
	certain bool
	// refused is set once a check has found fault with it, which spares it the others.
	refused bool
	// unseen is set if the caller of a dry run may not read what the cluster has.
	unseen bool
	// crd is set for a CRD that exists or is converted.
	crd    *crdChange
	status v1alpha1.StepStatus
}

func newInstall(c *cluster.Cluster, r *release.Release, id string, group cluster.Group) (*install, error) {
	objects, err := render.Install(r.Bundle, group.Group, r.Replaces)
	if err != nil {
		return nil, refuse("%v", err)
	}
	csv, err := render.CSV(r.Bundle, group.Group, r.Replaces)
	if err != nil {
		return nil, refuse("%v", err)
	}
	acting, err := c.For(group)
	if err != nil {
		return nil, err
	}
	own := labels.Set{olm.ReleaseAnnotation: id}
	if properties := r.Bundle.CSV.Annotations[olm.PropertiesAnnotation]; r.Adopted && properties != "" {
		// The Pod template has OLM's wording of them, and another would restart the operator.
		own[olm.PropertiesAnnotation], csv.Annotations[olm.PropertiesAnnotation] = properties, properties
	}
	in := &install{cluster: acting, release: r, group: group, csv: csv, sub: &v1alpha1.Subscription{}}
	for _, object := range objects {
		if object.GetKind() == v1alpha1.ClusterServiceVersionKind {
			object.SetAnnotations(labels.Merge(object.GetAnnotations(), own))
		}
		in.steps = append(in.steps, &step{desired: object, certain: crdOf(object) != "", status: v1alpha1.StepStatusUnknown})
	}
	return in, nil
}

func refuse(format string, args ...any) error {
	return cluster.Refuse(v1alpha1.CSVReasonInstallCheckFailed, format, args...)
}

// subscribeToDependencies gives each dependency a Subscription, unless the namespace has one for its package.
func (in *install) subscribeToDependencies(ctx context.Context) error {
	absent, err := in.unsubscribed(ctx)
	if err != nil {
		return err
	}
	for _, dependency := range absent {
		if err := in.cluster.Create(ctx, subscriptionFor(dependency, in.release.Origin)); err != nil {
			return fmt.Errorf("subscribe to the dependency %s: %w", dependency.Package, err)
		}
	}
	return nil
}

func (in *install) unsubscribed(ctx context.Context) ([]release.Dependency, error) {
	if len(in.release.Dependencies) == 0 {
		return nil, nil
	}
	existing, err := cluster.Subscriptions(ctx, in.cluster.Live, in.group.Namespace)
	return slices.DeleteFunc(slices.Clone(in.release.Dependencies), func(d release.Dependency) bool { return existing[d.Package] != nil }), err
}

func subscriptionFor(dependency release.Dependency, origin release.Origin) *v1alpha1.Subscription {
	return &v1alpha1.Subscription{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   origin.Namespace,
			Name:        olm.ValidName(dependency.Package + "-" + dependency.Channel + "-" + dependency.Source.Name + "-" + dependency.Source.Namespace),
			Labels:      map[string]string{olm.ManagedLabel: "true", olm.PackageLabel(dependency.Package, origin.Namespace): ""},
			Annotations: map[string]string{olm.GeneratedByAnnotation: origin.Plan},
		},
		Spec: &v1alpha1.SubscriptionSpec{
			Package: dependency.Package, Channel: dependency.Channel, StartingCSV: dependency.CSV,
			CatalogSource: dependency.Source.Name, CatalogSourceNamespace: dependency.Source.Namespace,
			InstallPlanApproval: dependency.Approval(),
		},
	}
}

// create writes the objects in order. It goes by what check saw, so a write fails if another got there in between.
func (in *install) create(ctx context.Context) error {
	made := map[[2]string]types.UID{}
	for _, s := range in.steps {
		if s.awaited {
			s.status = v1alpha1.StepStatusWaitingForAPI
			return fmt.Errorf("waiting for the cluster to serve the kind of %s", cluster.Describe(s.desired))
		}
		owners := s.desired.GetOwnerReferences()
		for i, owner := range owners {
			owners[i].UID = made[[2]string{owner.Kind, owner.Name}]
		}
		s.desired.SetOwnerReferences(owners)
		result, err := in.write(ctx, s)
		if err != nil {
			s.status = v1alpha1.StepStatusNotCreated
			return err
		}
		made[[2]string{result.GetKind(), result.GetName()}] = result.GetUID()
		s.status = v1alpha1.StepStatusPresent
		if s.live == nil {
			s.status = v1alpha1.StepStatusCreated
		}
	}
	in.csv.UID = made[[2]string{v1alpha1.ClusterServiceVersionKind, in.csv.Name}]
	return nil
}

func (in *install) write(ctx context.Context, s *step) (*unstructured.Unstructured, error) {
	if s.borrowed {
		return s.live, nil
	}
	return in.cluster.Write(ctx, s.live, s.desired)
}

// revoke removes what an earlier plan granted to the same ClusterServiceVersion, for other targets.
func (in *install) revoke(ctx context.Context) error {
	isNew := func(s *step) bool { return s.desired.GetKind() == v1alpha1.ClusterServiceVersionKind && s.live == nil }
	if slices.ContainsFunc(in.steps, isNew) {
		return nil
	}
	workload, err := in.workload(ctx)
	if err != nil {
		return err
	}
	var keep []*unstructured.Unstructured
	for _, s := range slices.Concat(in.steps, workload) {
		keep = append(keep, s.desired)
	}
	var kinds []schema.GroupKind
	for _, kind := range []string{"ClusterRoleBinding", "RoleBinding", "ClusterRole", "Role"} {
		kinds = append(kinds, schema.GroupKind{Group: rbacv1.GroupName, Kind: kind})
	}
	return in.cluster.Prune(ctx, in.csv, kinds, keep)
}
