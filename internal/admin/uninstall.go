package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/phrase"
)

// An UninstallRequest asks for packages to be removed together.
type UninstallRequest struct {
	Packages []string
	// Namespace may be empty if each package is installed in just one.
	Namespace string
	// DeleteObjects has the objects of the operators' kinds deleted first. DeleteCRDs implies it.
	DeleteObjects, DeleteCRDs bool
}

// A Removal is the plan of an uninstall. It is carried out in the order of its fields.
type Removal struct {
	// Operators are described as they were before it.
	Operators []Operator `json:"operators"`
	Purges    []Purge    `json:"deletedObjects,omitempty"`
	Changes   []Change   `json:"changes"`
	// DeletedCRDs go last. KeptCRDs stay, with those of their objects that no purge covers.
	DeletedCRDs []string `json:"deletedCRDs,omitempty"`
	KeptCRDs    []string `json:"keptCRDs,omitempty"`
	Warnings    []string `json:"warnings,omitempty"`

	request UninstallRequest
	// records has each operator before those that it depends on.
	records []*record
}

// PlanUninstall checks that packages can be removed together, and changes nothing.
// It takes up an uninstall that was interrupted, from whatever is left.
func (a *Admin) PlanUninstall(ctx context.Context, request UninstallRequest) (plan Removal, err error) {
	request.DeleteObjects = request.DeleteObjects || request.DeleteCRDs
	plan = Removal{request: request, Changes: []Change{}}
	all, err := a.visibleRecords(ctx, request.Namespace)
	if err != nil {
		return plan, err
	}
	if err := a.chooseRemoved(ctx, &plan, all); err != nil {
		return plan, err
	}
	if err := checkDependents(plan.records, all); err != nil {
		return plan, err
	}
	plan.Changes = append(plan.Changes, deletions(plan.records...)...)
	if plan.Operators, err = a.describe(ctx, plan.records); err != nil {
		return plan, err
	}
	if request.DeleteObjects {
		if err := a.planPurges(ctx, &plan, all); err != nil {
			return plan, err
		}
	} else {
		for _, r := range plan.records {
			for _, csv := range r.csvs {
				a.noteWhatStays(ctx, csv, &plan)
			}
		}
	}
	return plan, a.rehearse(ctx, slices.Concat(plan.Changes, crdDeletions(plan.DeletedCRDs)))
}

// chooseRemoved finds the packages that are asked for. One that has gone already is no mistake if its data is
// to go too, or if another has lost its Subscription, as all have once an uninstall is under way.
func (a *Admin) chooseRemoved(ctx context.Context, plan *Removal, all []*record) error {
	var absent []error
	for _, pkg := range slices.Compact(slices.Sorted(slices.Values(plan.request.Packages))) {
		matches, missing := named(all, pkg, plan.request.Namespace)
		if missing != nil && plan.request.DeleteObjects {
			var err error
			if matches, err = a.remainsOf(ctx, pkg, plan.request.Namespace); err != nil {
				return err
			}
		}
		switch len(matches) {
		case 0:
			absent = append(absent, missing)
		case 1:
			plan.records = append(plan.records, matches[0])
		default:
			return ambiguous(matches)
		}
	}
	underWay := len(plan.records) > 0 && !slices.ContainsFunc(plan.records, func(r *record) bool { return r.subscription() != nil })
	for _, missing := range absent {
		if !underWay {
			return missing
		}
		plan.Warnings = append(plan.Warnings, missing.Error())
	}
	plan.records = dependenciesFirst(plan.records)
	slices.Reverse(plan.records)
	return nil
}

// visibleRecords returns the operators of all namespaces or, for a caller who may not see those, of one.
func (a *Admin) visibleRecords(ctx context.Context, namespace string) ([]*record, error) {
	records, err := a.records(ctx, metav1.NamespaceAll)
	if apierrors.IsForbidden(err) && namespace != "" {
		return a.records(ctx, namespace)
	}
	return records, err
}

// deletions has the Subscriptions first, or they would bring an operator back.
func deletions(records ...*record) []Change {
	var subscriptions, csvs []Change
	for _, r := range records {
		for _, sub := range r.subscriptions {
			subscriptions = append(subscriptions, changeOf(remove, sub))
		}
		for _, csv := range r.csvs {
			if csv.DeletionTimestamp == nil {
				csvs = append(csvs, changeOf(remove, csv))
			}
		}
	}
	return append(subscriptions, csvs...)
}

// noteWhatStays adds an operator's CRDs to the plan, and a warning for each that has objects.
func (a *Admin) noteWhatStays(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, plan *Removal) {
	for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
		if slices.Contains(plan.KeptCRDs, crd.Name) {
			continue
		}
		_, group, _ := strings.Cut(crd.Name, ".")
		kind, where := schema.GroupKind{Group: group, Kind: crd.Kind}, "-A"
		n, err := a.countObjects(ctx, kind, metav1.NamespaceAll)
		if watched, _ := groupOf(csv); apierrors.IsForbidden(err) && slices.Equal(watched.Targets, []string{csv.Namespace}) {
			// A tenant may look no further, and this operator does not either.
			n, err = a.countObjects(ctx, kind, csv.Namespace)
			where = "-n " + csv.Namespace
		}
		switch {
		case meta.IsNoMatchError(err):
			continue // it was never installed
		case err != nil:
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("cannot tell whether objects of kind %s remain: %v", crd.Kind, err))
		case n > 0:
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s of kind %s will be left without this operator: what they run is not stopped, their status "+
				"is no longer updated, and any with its finalizer cannot be deleted until it is back; see 'operon kubectl get %s %s', and --delete-objects", phrase.Count(n, "object"), crd.Kind, crd.Name, where))
		}
		plan.KeptCRDs = append(plan.KeptCRDs, crd.Name)
	}
}

func (a *Admin) countObjects(ctx context.Context, kind schema.GroupKind, namespace string) (int, error) {
	mapping, err := a.client.RESTMapper().RESTMapping(kind)
	if err != nil {
		return 0, err
	}
	var objects metav1.PartialObjectMetadataList
	objects.SetGroupVersionKind(mapping.GroupVersionKind)
	err = a.client.List(ctx, &objects, client.InNamespace(namespace), client.Limit(1))
	return len(objects.Items) + int(ptr.Deref(objects.RemainingItemCount, 0)), err
}

// Uninstall carries out a plan, and returns once all that it deletes is gone, the operators' Pods included.
// If it is cut short, a new plan for the same request does the rest.
func (a *Admin) Uninstall(ctx context.Context, plan Removal, progress Progress) error {
	if err := a.purge(ctx, plan.Purges, progress); err != nil {
		return fmt.Errorf("not all objects are gone, so nothing else was deleted: %w\n%s", err, finalizerAdvice)
	}
	if err := a.removeOperators(ctx, plan, progress); err != nil || !plan.request.DeleteObjects {
		return err
	}
	return a.removeRemains(ctx, plan, progress)
}

func (a *Admin) removeOperators(ctx context.Context, plan Removal, progress Progress) error {
	if err := a.carryOut(ctx, plan.Changes, progress); err != nil {
		return err
	}
	return await(ctx, progress, func() (look, error) {
		for _, r := range plan.records {
			left, err := a.leftOf(ctx, r, progress)
			if err != nil {
				return look{}, err
			}
			if left != nil {
				return look{state: fmt.Sprintf("waiting for %s to go", refOf(left))}, nil
			}
		}
		return look{done: true}, nil
	})
}

// leftOf returns an object that remains of an operator, or nil.
// It waits out an install that is under way, and deletes the ClusterServiceVersion that this may have made.
func (a *Admin) leftOf(ctx context.Context, r *record, progress Progress) (client.Object, error) {
	var plans v1alpha1.InstallPlanList
	if err := a.list(ctx, r.namespace, &plans); unlessForbidden(err) != nil {
		return nil, err
	}
	for _, plan := range plans.Items {
		_, ours := plan.Labels[olm.PackageLabel(r.pkg, r.namespace)]
		if ours && plan.Status.Phase == v1alpha1.InstallPlanPhaseInstalling {
			return &plan, nil
		}
	}
	records, err := a.records(ctx, r.namespace)
	if err != nil {
		return nil, err
	}
	if now := find(records, r.pkg, r.namespace); now != nil && now.subscription() != nil {
		return now.subscription(), nil
	} else if now != nil {
		r.csvs = now.csvs
		return now.csv(), a.carryOut(ctx, deletions(now), progress)
	}
	for _, csv := range r.csvs {
		var deployments appsv1.DeploymentList
		if err := a.list(ctx, r.namespace, &deployments, client.MatchingLabels(olm.OwnerLabels(csv))); err != nil {
			return nil, err
		} else if len(deployments.Items) > 0 {
			return &deployments.Items[0], nil
		}
		if pods, err := a.pods(ctx, csv); err != nil {
			return nil, err
		} else if len(pods) > 0 {
			return &pods[0], nil
		}
	}
	return a.operatorObjectOf(ctx, r)
}

// operatorObjectOf returns the Operator that the manager has yet to delete for a release that has gone, or nil.
func (a *Admin) operatorObjectOf(ctx context.Context, r *record) (client.Object, error) {
	if r.csv() == nil {
		return nil, nil
	}
	var operator operatorsv1.Operator
	err := a.client.Get(ctx, client.ObjectKey{Name: olm.OperatorName(r.pkg, r.namespace)}, &operator)
	if err != nil || operator.Labels[olm.ManagedLabel] != "true" {
		return nil, unlessForbidden(client.IgnoreNotFound(err))
	}
	return &operator, nil
}
