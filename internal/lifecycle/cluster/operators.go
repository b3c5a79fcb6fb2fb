package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// An Operator is a ClusterServiceVersion that an InstallPlan made.
type Operator struct {
	// CSV is the cache's own copy, and must not be changed.
	CSV *v1alpha1.ClusterServiceVersion
	// Group has the targets that the operator was granted.
	Group olm.Group
}

// Operators returns those of all namespaces, oldest first. ClusterServiceVersions that were applied by hand, or edited
// to claim other APIs, are left out, so that no claim that a tenant writes can keep another namespace from installing.
func (c *Cluster) Operators(ctx context.Context) ([]Operator, error) {
	var csvs v1alpha1.ClusterServiceVersionList
	if err := c.List(ctx, &csvs, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	entries, err := cmp.Or(c.receipts, &release.Receipts{}).ByCSV(ctx, c)
	if err != nil {
		return nil, err
	}
	var operators []Operator
	for i := range csvs.Items {
		csv := &csvs.Items[i]
		if entry := release.Installed(entries[csv.UID], csv); entry != nil && csv.DeletionTimestamp == nil && entry.Receipt.Vouches(csv) {
			operators = append(operators, Operator{CSV: csv, Group: olm.Group{Namespace: csv.Namespace, Targets: entry.Receipt.Targets}})
		}
	}
	slices.SortFunc(operators, func(a, b Operator) int { return byAge(a.CSV, b.CSV) })
	return operators, nil
}

func byAge(a, b client.Object) int {
	return cmp.Or(
		a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time),
		cmp.Compare(a.GetNamespace(), b.GetNamespace()),
		cmp.Compare(a.GetName(), b.GetName()))
}

// Subscriptions returns those of a namespace, by package. Of several for one package, the one that counts is
// the oldest that a user wrote.
func Subscriptions(ctx context.Context, reader client.Reader, namespace string) (map[string]*v1alpha1.Subscription, error) {
	var list v1alpha1.SubscriptionList
	if err := reader.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list Subscriptions: %w", err)
	}
	slices.SortFunc(list.Items, func(a, b v1alpha1.Subscription) int {
		return cmp.Or(cmp.Compare(a.Annotations[olm.GeneratedByAnnotation], b.Annotations[olm.GeneratedByAnnotation]), byAge(&a, &b))
	})
	byPackage := map[string]*v1alpha1.Subscription{}
	for i := range list.Items {
		if sub := &list.Items[i]; sub.Spec != nil && sub.DeletionTimestamp == nil && byPackage[sub.Spec.Package] == nil {
			byPackage[sub.Spec.Package] = sub
		}
	}
	return byPackage, nil
}
