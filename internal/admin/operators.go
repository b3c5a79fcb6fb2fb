package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/resolve"
)

// An Operator is a package in a namespace, installed or on its way.
type Operator struct {
	// Package is the name of the ClusterServiceVersion if that was applied by hand.
	Package      string `json:"package"`
	Namespace    string `json:"namespace"`
	Version      string `json:"version,omitempty"`
	CSV          string `json:"csv,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	Catalog      string `json:"catalog,omitempty"`
	Channel      string `json:"channel,omitempty"`
	Pin          string `json:"pin,omitempty"`
	// Watches names the namespaces that it serves, as a phrase.
	Watches  string   `json:"watches,omitempty"`
	Provides []string `json:"provides,omitempty"`
	// Elsewhere is set if it is seen from a namespace that it serves, which tells nothing of its Subscription.
	Elsewhere bool `json:"elsewhere,omitempty"`
	// Phase is that of the ClusterServiceVersion. Until there is one it is Pending or Failed.
	Phase string `json:"phase"`
	// Message says in a sentence what is in its way, if anything is.
	Message string   `json:"message,omitempty"`
	Upgrade *Upgrade `json:"upgrade,omitempty"`
	// Warning tells of a dependency that has gone back to a version which does not fit, and of a setting that cannot be read.
	Warning string `json:"warning,omitempty"`
}

// A record holds the objects of one operator. It has a Subscription, a ClusterServiceVersion or both, unless it stands for
// one whose data is all that is left.
type record struct {
	pkg, namespace string
	subscriptions  []*v1alpha1.Subscription
	// csvs has more than one during an upgrade. The first is the one that the operator is heading for.
	csvs []*v1alpha1.ClusterServiceVersion
}

// records returns the operators of a namespace, or of all if it is empty, by package and namespace.
func (a *Admin) records(ctx context.Context, namespace string) ([]*record, error) {
	var subscriptions v1alpha1.SubscriptionList
	var csvs v1alpha1.ClusterServiceVersionList
	if err := a.list(ctx, namespace, &subscriptions); err != nil {
		return nil, err
	}
	if err := a.list(ctx, namespace, &csvs); err != nil {
		return nil, err
	}
	var records []*record
	of := func(pkg, namespace string) *record {
		r := find(records, pkg, namespace)
		if r == nil {
			r = &record{pkg: pkg, namespace: namespace}
			records = append(records, r)
		}
		return r
	}
	packageOf := map[[2]string]string{}
	for _, sub := range subscriptions.Items {
		if sub.Spec != nil {
			r := of(sub.Spec.Package, sub.Namespace)
			r.subscriptions = append(r.subscriptions, &sub)
			packageOf[[2]string{sub.Namespace, sub.Status.InstalledCSV}] = sub.Spec.Package
		}
	}
	slices.SortFunc(csvs.Items, func(a, b v1alpha1.ClusterServiceVersion) int { return b.Spec.Version.Compare(a.Spec.Version.Version) })
	for _, csv := range csvs.Items {
		if !csv.IsCopied() {
			r := of(cmp.Or(olm.PackageOf(&csv), packageOf[[2]string{csv.Namespace, csv.Name}], csv.Name), csv.Namespace)
			r.csvs = append(r.csvs, &csv)
		}
	}
	for _, r := range records {
		if sub := r.subscription(); sub != nil { // after a rollback it is not the one of the highest version
			r.csvs = toFront(r.csvs, func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == sub.Status.CurrentCSV })
		}
	}
	slices.SortFunc(records, func(a, b *record) int {
		return cmp.Or(strings.Compare(a.pkg, b.pkg), strings.Compare(a.namespace, b.namespace))
	})
	return records, nil
}

func find(records []*record, pkg, namespace string) *record {
	if at := slices.IndexFunc(records, func(r *record) bool { return r.pkg == pkg && r.namespace == namespace }); at >= 0 {
		return records[at]
	}
	return nil
}

func (r *record) subscription() *v1alpha1.Subscription { return first(r.subscriptions) }

func (r *record) csv() *v1alpha1.ClusterServiceVersion { return first(r.csvs) }

// running returns the ClusterServiceVersion that last succeeded or, if none has, the one on its way.
func (r *record) running() *v1alpha1.ClusterServiceVersion {
	return first(toFront(r.csvs, func(csv *v1alpha1.ClusterServiceVersion) bool {
		return r.subscription() != nil && csv.Name == r.subscription().Status.InstalledCSV
	}))
}

func (r *record) isGone() bool { return r.subscription() == nil && r.csv() == nil }

func first[T any](items []*T) *T {
	if len(items) == 0 {
		return nil
	}
	return items[0]
}

// groupOf returns the OperatorGroup that a ClusterServiceVersion has joined, if it has joined one.
func groupOf(csv *v1alpha1.ClusterServiceVersion) (group olm.Group, joined bool) {
	targets, joined := csv.Annotations[operatorsv1.OperatorGroupTargetsAnnotationKey]
	return olm.Group{Name: csv.Annotations[operatorsv1.OperatorGroupAnnotationKey], Namespace: csv.Namespace, Targets: strings.Split(targets, ",")}, joined
}

func targetsPhrase(group olm.Group) string {
	switch {
	case group.Global():
		return "all namespaces"
	case len(group.Targets) == 1:
		return "namespace " + group.Targets[0]
	}
	return "namespaces " + strings.Join(group.Targets, ", ")
}

func (r *record) operator(h health) Operator {
	o := Operator{Package: r.pkg, Namespace: r.namespace, Phase: string(v1alpha1.CSVPhasePending), Message: h.message}
	if h.failed {
		o.Phase = string(v1alpha1.CSVPhaseFailed)
	}
	if sub := r.subscription(); sub != nil {
		o.Subscription, o.Catalog, o.Channel, o.Pin = sub.Name, sub.Spec.CatalogSource, sub.Spec.Channel, sub.Annotations[olm.VersionAnnotation]
		mismatch, fault := sub.Status.GetCondition(olm.SubscriptionVersionsMismatched), sub.Status.GetCondition(olm.SubscriptionInvalidSettings)
		o.Upgrade, o.Warning = stateOfUpgrade(sub), strings.Trim(mismatch.Message+"; "+fault.Message, "; ")
	}
	if csv := r.csv(); csv != nil {
		o.CSV, o.Version, o.Phase = csv.Name, csv.Spec.Version.String(), string(cmp.Or(csv.Status.Phase, v1alpha1.CSVPhasePending))
		if left := migrationOf(csv); left != "" && o.Upgrade == nil {
			o.Upgrade = &Upgrade{State: UpgradeMigrating, Message: left}
		}
		if group, joined := groupOf(csv); joined {
			o.Watches = targetsPhrase(group)
		}
		for _, api := range render.Summary(csv).Provides {
			o.Provides = append(o.Provides, api.String())
		}
	}
	return o
}

// List returns the operators of a namespace, or of all if it is empty.
func (a *Admin) List(ctx context.Context, namespace string) ([]Operator, error) {
	records, err := a.records(ctx, namespace)
	if err != nil {
		return nil, err
	}
	return a.describe(ctx, records)
}

func (a *Admin) describe(ctx context.Context, records []*record) ([]Operator, error) {
	operators := []Operator{}
	for _, r := range records {
		h, err := a.health(ctx, r)
		if err != nil {
			return nil, err
		}
		operators = append(operators, r.operator(h))
	}
	return operators, nil
}

// Status is how operators and their catalogs are doing.
type Status struct {
	Operators []Operator `json:"operators"`
	Catalogs  []Catalog  `json:"catalogs"`
}

// Status reports on a namespace, or on all if it is empty. Given a package, it keeps to what concerns that one.
// A caller who may not list the catalogs gets none.
func (a *Admin) Status(ctx context.Context, namespace, pkg string) (status Status, err error) {
	records, err := a.records(ctx, namespace)
	if err == nil && pkg != "" {
		if records, err = named(records, pkg, namespace); err != nil && namespace != "" {
			return a.servingStatus(ctx, namespace, pkg, err)
		}
	}
	if err != nil {
		return status, err
	}
	if status.Operators, err = a.describe(ctx, records); err != nil {
		return status, err
	}
	if status.Catalogs, err = a.Catalogs(ctx, namespace); apierrors.IsForbidden(err) {
		return Status{Operators: status.Operators, Catalogs: []Catalog{}}, nil
	} else if err != nil || pkg == "" {
		return status, err
	}
	status.Catalogs = slices.DeleteFunc(status.Catalogs, func(c Catalog) bool {
		return !slices.ContainsFunc(status.Operators, func(o Operator) bool { return o.Catalog == c.Name })
	})
	for i, c := range status.Catalogs {
		status.Catalogs[i].Problems = problemsOf(c.Problems, pkg)
	}
	return status, nil
}

func problemsOf(all []catalog.Problem, pkg string) []catalog.Problem {
	return slices.DeleteFunc(slices.Clone(all), func(p catalog.Problem) bool { return p.Package != pkg })
}

// named returns the records of a package, of which there is at least one. The namespace is for the message.
func named(records []*record, pkg, namespace string) ([]*record, error) {
	var matches []*record
	var names, elsewhere []string
	for _, r := range records {
		names = append(names, r.pkg)
		if r.pkg == pkg && (namespace == "" || r.namespace == namespace) {
			matches = append(matches, r)
		} else if r.pkg == pkg {
			elsewhere = append(elsewhere, r.namespace)
		}
	}
	if len(matches) > 0 {
		return matches, nil
	}
	where := ""
	if namespace != "" {
		where = " in namespace " + namespace
	}
	if len(elsewhere) > 0 {
		return nil, fmt.Errorf("%s is not installed%s, but in %s; choose with -n", pkg, where, resolve.List(elsewhere))
	}
	if near := resolve.Near(pkg, names); len(near) > 0 && near[0] != pkg {
		return nil, fmt.Errorf("%s is not installed%s; did you mean %s?", pkg, where, strings.Join(near, " or "))
	}
	return nil, fmt.Errorf("%s is not installed%s; 'operon list' shows what is", pkg, where)
}

// theOne returns the record of a package, which must be in just one namespace if none is named.
func (a *Admin) theOne(ctx context.Context, namespace, pkg string) (*record, error) {
	records, err := a.records(ctx, namespace)
	if err == nil && namespace != "" && find(records, pkg, namespace) == nil {
		records, err = a.visibleRecords(ctx, namespace) // to say where it is
	}
	if err == nil {
		records, err = named(records, pkg, namespace)
	}
	if err == nil && len(records) > 1 {
		err = ambiguous(records)
	}
	return first(records), err
}

func ambiguous(matches []*record) error {
	verb := "is"
	if matches[0].isGone() {
		verb = "was"
	}
	return fmt.Errorf("%s %s installed in both %s and %s; choose with -n", matches[0].pkg, verb, matches[0].namespace, matches[1].namespace)
}
