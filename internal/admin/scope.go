package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/olm"
)

// A Scope is where a caller wants to look.
type Scope struct {
	// Namespace is never empty.
	Namespace string
	// Chosen is unset if Namespace is only the caller's default. It then matters just to one who may look no further.
	Chosen bool
}

// chosen returns the namespace that was asked for, or "".
func (s Scope) chosen() string {
	if s.Chosen {
		return s.Namespace
	}
	return ""
}

// explain adds what to do to a refusal in a namespace that the caller did not choose.
func (s Scope) explain(err error) error {
	if apierrors.IsForbidden(err) && !s.Chosen {
		return fmt.Errorf("%w; name your namespace with -n", err)
	}
	return err
}

// mayList reports whether the caller may list one of OLM's kinds in a namespace, or in all if it is empty.
func (a *Admin) mayList(ctx context.Context, kind, namespace string) (bool, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(kind + "List"))
	err := a.list(ctx, namespace, list, client.Limit(1))
	if apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil, err
}

var errNoPackageServer = errors.New("the manager is not running, and only it can tell a user with your rights what is on offer; ask an administrator")

// listOffered lists one of the kinds of the manager's package server.
func (a *Admin) listOffered(ctx context.Context, namespace string, list client.ObjectList, options ...client.ListOption) error {
	err := a.list(ctx, namespace, list, options...)
	if errors.Is(err, errNoManager) || apierrors.IsServiceUnavailable(err) {
		return errNoPackageServer
	}
	return err
}

// Overview is [Admin.List] for a caller who may see the operators of every namespace. Any other cannot find those
// that serve the scope's namespace from elsewhere, and is given them too.
func (a *Admin) Overview(ctx context.Context, scope Scope) ([]Operator, error) {
	if seesAll, err := a.mayList(ctx, v1alpha1.ClusterServiceVersionKind, ""); err != nil {
		return nil, err
	} else if seesAll {
		return a.List(ctx, scope.chosen())
	}
	return a.Serving(ctx, scope)
}

// Serving returns the operators of the scope's namespace, and those that serve it from elsewhere.
func (a *Admin) Serving(ctx context.Context, scope Scope) ([]Operator, error) {
	own, ownErr := a.List(ctx, scope.Namespace)
	if ownErr != nil && !apierrors.IsForbidden(ownErr) {
		return nil, ownErr
	}
	var serving offer.InstalledOperatorList
	if err := a.listOffered(ctx, scope.Namespace, &serving); err != nil && (ownErr != nil || !apierrors.IsForbidden(err)) {
		return nil, scope.explain(err)
	}
	operators := append([]Operator{}, own...)
	for _, installed := range serving.Items {
		if !slices.ContainsFunc(own, func(o Operator) bool {
			return o.Namespace == installed.Status.InstalledIn && o.Package == installed.Name
		}) {
			operators = append(operators, servingOperator(&installed))
		}
	}
	slices.SortFunc(operators, func(a, b Operator) int {
		return cmp.Or(cmp.Compare(a.Package, b.Package), cmp.Compare(a.Namespace, b.Namespace))
	})
	return operators, nil
}

// servingStatus reports on a package that [Admin.Overview] shows for a namespace though it is not installed there.
// If there is none, it returns absent.
func (a *Admin) servingStatus(ctx context.Context, namespace, pkg string, absent error) (Status, error) {
	operators, _ := a.Overview(ctx, Scope{Namespace: namespace, Chosen: true}) // absent is true in any case
	if operators = slices.DeleteFunc(operators, func(o Operator) bool { return o.Package != pkg }); len(operators) == 0 {
		return Status{}, absent
	}
	return Status{Operators: operators, Catalogs: []Catalog{}}, nil
}

func servingOperator(installed *offer.InstalledOperator) Operator {
	status := &installed.Status
	o := Operator{Package: installed.Name, Namespace: status.InstalledIn, Version: status.Version, CSV: status.CSV, Phase: status.Phase, Elsewhere: true}
	if status.AllNamespaces {
		o.Watches = targetsPhrase(olm.Group{Targets: []string{metav1.NamespaceAll}})
	}
	if ready := meta.FindStatusCondition(status.Conditions, offer.Ready); ready != nil && ready.Status != metav1.ConditionTrue {
		o.Message = ready.Message
	}
	for _, kind := range status.Kinds {
		o.Provides = append(o.Provides, bundle.API{Group: kind.Group, Version: kind.Version, Kind: kind.Kind}.String())
	}
	return o
}
