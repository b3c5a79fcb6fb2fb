package console

import (
	"cmp"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/console/tree"
	"github.com/operon-dev/operon/internal/offer"
)

const (
	kindsPerPage = 24
	// The overview shows a few objects of each kind, and the page of one kind more.
	fewRows, rowsPerPage = 8, 50
	listsAtOnce          = 8
)

// A kind is one that an operator provides.
type kind struct {
	offer.Kind
	Operator *offer.InstalledStatus
}

func (k kind) gvk() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: k.Group, Version: k.Version, Kind: k.Kind.Kind}
}

// ID names the kind in a link.
func (k kind) ID() string { return k.gvk().GroupKind().String() }

// kinds returns those of the operators that serve a namespace, each in its most mature version.
func (v *visit) kinds(namespace string) (kinds []kind, _ error) {
	operators, err := v.serving(namespace)
	for i := range operators {
		for _, provided := range operators[i].Status.Kinds {
			kinds = append(kinds, kind{provided, &operators[i].Status})
		}
	}
	slices.SortStableFunc(kinds, func(a, b kind) int {
		return cmp.Or(cmp.Compare(a.ID(), b.ID()), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
	return slices.CompactFunc(kinds, func(a, b kind) bool { return a.ID() == b.ID() }), err
}

// A shelf holds some objects of one kind.
type shelf struct {
	kind
	Rows []*tree.Node
	// Continue is set if there are more.
	Continue  string
	MayCreate bool
	Failure   error
}

func (v *visit) fill(s *shelf, limit int64, from string) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(s.gvk())
	if s.Failure = v.c.List(v.Context(), list, client.InNamespace(v.Namespace), client.Limit(limit), client.Continue(from)); meta.IsNoMatchError(s.Failure) {
		s.Failure = nil // its operator is on its way
	}
	for i := range list.Items {
		s.Rows = append(s.Rows, tree.NodeOf(&list.Items[i]))
	}
	s.Continue, s.MayCreate = list.GetContinue(), v.MayCreate(s.Kind)
}

// MayCreate reports whether the user may make an object of a kind in the namespace.
func (v *visit) MayCreate(k offer.Kind) bool {
	return v.c.may(v.Context(), "create", schema.GroupResource{Group: k.Group, Resource: k.Resource}, v.Namespace)
}

func instancesPage(v *visit) error {
	kinds, err := v.kinds(v.Namespace)
	if err != nil {
		return err
	}
	page := struct {
		Kinds   []kind
		Shelves []shelf
		Pager   pager
		Stocked bool
	}{Kinds: kinds}
	limit, from := int64(fewRows), ""
	if chosen := v.Param("kind"); chosen != "" {
		kinds, limit, from = slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return k.ID() != chosen }), rowsPerPage, v.Param("continue")
	}
	kinds, page.Pager = pageOf(kinds, v.number("page"), kindsPerPage)
	page.Shelves = make([]shelf, len(kinds))
	var lists errgroup.Group
	lists.SetLimit(listsAtOnce)
	for i, k := range kinds {
		page.Shelves[i].kind = k
		lists.Go(func() error {
			v.fill(&page.Shelves[i], limit, from)
			return page.Shelves[i].Failure
		})
	}
	if err := lists.Wait(); from != "" && (apierrors.IsResourceExpired(err) || apierrors.IsBadRequest(err)) {
		return v.redirect(v.With("continue", ""))
	}
	page.Stocked = slices.ContainsFunc(page.Shelves, func(s shelf) bool { return len(s.Rows) > 0 })
	v.Live = 3
	return v.show("instances", "Instances", page)
}
