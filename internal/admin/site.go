package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/resolve"
)

// A site is what an install needs to know of a namespace and the cluster around it.
type site struct {
	namespace string
	exists    bool
	// group is the namespace's OperatorGroup, or nil.
	group *operatorsv1.OperatorGroup
	// asked is the group that the request describes, or nil if it leaves that open.
	asked *operatorsv1.OperatorGroup
	// records holds the operators of all namespaces, as far as the caller may see them.
	records []*record
	// granted has the targets of each operator that counts against other namespaces. It is nil if the caller may not know.
	granted map[types.UID]olm.Group
	state   resolve.State
	// unlisted is set if the caller may not list the catalogs, and distant has those that only the manager can read.
	unlisted bool
	distant  []Catalog
	// warnings name each catalog that did not open, and failed those of them that the manager cannot read either.
	warnings, failed []string
}

func (a *Admin) survey(ctx context.Context, namespace string) (s *site, err error) {
	if faults := validation.IsDNS1123Label(namespace); len(faults) > 0 {
		return nil, fmt.Errorf("%q cannot be the name of a namespace: use at most 63 lower-case letters, digits and inner dashes", namespace)
	}
	s = &site{namespace: namespace, state: resolve.State{Namespace: namespace}}
	if s.records, err = a.visibleRecords(ctx, namespace); err != nil {
		return nil, Scope{Namespace: namespace, Chosen: namespace != olm.OperatorsNamespace}.explain(err)
	}
	for _, look := range []func(context.Context, *site) error{a.surveyGrants, a.surveyNamespace, a.surveyCatalogs} {
		if err := look(ctx, s); err != nil {
			return nil, err
		}
	}
	s.state.Served, err = cluster.ServedAPIs(ctx, a.client, a.discovery)
	return s, err
}

// surveyGrants goes by the manager's records, so that what a tenant writes in a ClusterServiceVersion stops no install elsewhere.
func (a *Admin) surveyGrants(ctx context.Context, s *site) error {
	operators, err := (&cluster.Cluster{Client: a.client}).Operators(ctx)
	if err != nil {
		return unlessForbidden(err)
	}
	s.granted = map[types.UID]olm.Group{}
	for _, operator := range operators {
		s.granted[operator.CSV.UID] = operator.Group
	}
	return nil
}

func (a *Admin) surveyCatalogs(ctx context.Context, s *site) error {
	catalogs, err := a.Catalogs(ctx, s.namespace)
	if s.unlisted = apierrors.IsForbidden(err); err != nil {
		return unlessForbidden(err)
	}
	if s.group != nil && s.group.Annotations[olm.ExcludeGlobalCatalogsAnnotation] == "true" {
		catalogs = slices.DeleteFunc(catalogs, func(c Catalog) bool { return c.Namespace != s.namespace })
	}
	s.state.Sources, s.warnings = usable(catalogs)
	for _, c := range catalogs {
		if c.index == nil {
			// As for the manager, it keeps a dependency from being taken from a catalog that is ranked lower.
			s.state.Sources = append(s.state.Sources, c.source())
		}
		if c.distant() {
			s.distant = append(s.distant, c)
		}
	}
	_, s.failed = usable(slices.DeleteFunc(catalogs, Catalog.distant))
	return nil
}

// explain adds to a refusal of the caller's own changes how a tenant comes to be allowed them.
func (s *site) explain(err error) error {
	switch {
	case !s.unlisted || !apierrors.IsForbidden(err):
		return err
	case s.group != nil && s.group.IsServiceAccountSpecified():
		return fmt.Errorf("%w; an administrator can allow it by binding you to the Role operon-subscriber there", err)
	}
	return fmt.Errorf("%w; a tenant can install only where an administrator has made an OperatorGroup with a serviceAccountName, and namespace %s has none", err, s.namespace)
}

func (a *Admin) surveyNamespace(ctx context.Context, s *site) error {
	var namespace corev1.Namespace
	switch err := a.client.Get(ctx, client.ObjectKey{Name: s.namespace}, &namespace); {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil && !apierrors.IsForbidden(err):
		return err
	case namespace.DeletionTimestamp != nil:
		for _, c := range namespace.Status.Conditions {
			if c.Type == corev1.NamespaceFinalizersRemaining && c.Status == corev1.ConditionTrue {
				return fmt.Errorf("namespace %s is being deleted (%s); if it waits for an operator that went with it, "+
					"install that operator without -n, and it will finish", s.namespace, c.Message)
			}
		}
		return fmt.Errorf("namespace %s is being deleted; wait until it is gone, or choose another with -n", s.namespace)
	}
	s.exists = true
	var groups operatorsv1.OperatorGroupList
	if err := a.list(ctx, s.namespace, &groups); err != nil {
		return err
	}
	if len(groups.Items) == 0 {
		return nil
	}
	s.group = &groups.Items[0]
	return cluster.ExactlyOne(groups.Items, s.namespace)
}

// checkTargets refuses to watch a namespace that does not exist, since that is more often a typo than a plan.
func (a *Admin) checkTargets(ctx context.Context, s *site, targets []string) error {
	for _, target := range targets {
		if target == WatchAll || target == s.namespace {
			continue
		}
		if faults := validation.IsDNS1123Label(target); len(faults) > 0 {
			return fmt.Errorf("--watch names %q, which cannot be the name of a namespace", target)
		}
		namespace := cluster.Metadata(cluster.NamespaceKind)
		if err := a.client.Get(ctx, client.ObjectKey{Name: target}, namespace); apierrors.IsNotFound(err) || namespace.DeletionTimestamp != nil {
			return fmt.Errorf("--watch names the namespace %s, which does not exist or is being deleted; create it first", target)
		} else if unlessForbidden(err) != nil {
			return err
		}
	}
	return nil
}

// watch notes the namespaces that a package is asked to serve, if any. A group that exists is never changed:
// that would move the other operators of the namespace too.
func (s *site) watch(targets []string, pkg string) error {
	if len(targets) == 0 {
		return nil
	}
	s.asked = &operatorsv1.OperatorGroup{ObjectMeta: metav1.ObjectMeta{Name: s.namespace, Namespace: s.namespace}}
	if !slices.Contains(targets, WatchAll) {
		s.asked.Spec.TargetNamespaces = slices.Compact(slices.Sorted(slices.Values(targets)))
	} else if len(targets) > 1 {
		return fmt.Errorf("--watch has '%s', which stands for all namespaces, among others; give one or the other", WatchAll)
	}
	if s.group == nil || slices.Equal(olm.GroupOf(s.group).Targets, olm.GroupOf(s.asked).Targets) {
		return nil
	}
	return fmt.Errorf("operators in namespace %s watch %s, as its OperatorGroup %s says; to have %s watch %s, name another namespace with -n",
		s.namespace, targetsPhrase(olm.GroupOf(s.group)), s.group.Name, pkg, targetsPhrase(olm.GroupOf(s.asked)))
}

// stateFor returns what resolution sees when a package is to join a group: the other operators that act where it will.
func (s *site) stateFor(pkg string, group olm.Group) resolve.State {
	state := s.state
	for _, r := range s.records {
		if r.csv() == nil || r.pkg == pkg {
			continue
		}
		theirs, joined := groupOf(r.csv())
		if s.granted != nil {
			theirs, joined = s.granted[r.csv().UID]
		}
		if r.namespace == s.namespace {
			state.Installed = append(state.Installed, render.Summary(r.csv()))
		} else if summary, counts := render.SeenFrom(group, r.csv(), theirs); joined && counts {
			state.Installed = append(state.Installed, summary)
		}
	}
	return state
}

// groups returns the OperatorGroups that an operator could join here, best first:
// the one that exists or is asked for, or else a new one for this namespace alone, or for all.
func (s *site) groups() []*operatorsv1.OperatorGroup {
	if given := cmp.Or(s.group, s.asked); given != nil {
		return []*operatorsv1.OperatorGroup{given}
	}
	named := metav1.ObjectMeta{Name: s.namespace, Namespace: s.namespace}
	return []*operatorsv1.OperatorGroup{
		{ObjectMeta: named, Spec: operatorsv1.OperatorGroupSpec{TargetNamespaces: []string{s.namespace}}},
		{ObjectMeta: named},
	}
}

// place resolves a request for each of the site's groups in turn, and returns the first answer whose install modes fit.
func (s *site) place(ctx context.Context, request resolve.Request) (result resolve.Result, group *operatorsv1.OperatorGroup, err error) {
	for _, group = range s.groups() {
		if result, err = resolve.Resolve(request, s.stateFor(request.Package, olm.GroupOf(group))); err != nil {
			return result, nil, err
		}
		if err := learnModes(ctx, result.Steps); err != nil {
			return result, nil, err
		}
		if allSupport(result.Steps, olm.GroupOf(group).Modes()...) {
			return result, group, nil
		}
	}
	for _, step := range result.Steps {
		// Advice on where to put a bundle is of no use if it cannot be loaded.
		if _, err := step.Source.Catalog.Load(ctx, step.Release); err != nil {
			return result, nil, err
		}
	}
	return result, nil, s.misfit(result.Steps)
}

// learnModes reads the install modes from the bundles of those steps whose catalog names only an image.
func learnModes(ctx context.Context, steps []resolve.Step) error {
	for i, step := range steps {
		if len(step.InstallModes) > 0 {
			continue
		}
		b, err := step.Source.Catalog.Load(ctx, step.Release)
		if err != nil {
			return err
		}
		described := *step.Release // the catalog's own may not be changed
		described.InstallModes = b.Summary().InstallModes
		steps[i].Release = &described
	}
	return nil
}

// prepare returns the changes that give the site its namespace and one of its [site.groups].
func (s *site) prepare(group *operatorsv1.OperatorGroup) []Change {
	var changes []Change
	if !s.exists {
		changes = append(changes, changeOf(create, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}))
	}
	if s.group == nil {
		changes = append(changes, changeOf(create, group))
	}
	return changes
}

// misfit explains why steps fit none of the site's groups, and says what to type instead.
func (s *site) misfit(steps []resolve.Step) error {
	var modes []string
	for _, step := range slices.Backward(steps) {
		modes = append(modes, supportedModes(step))
	}
	message := strings.Join(modes, ", and its dependency ")
	if s.group != nil {
		message = fmt.Sprintf("operators in namespace %s watch %s, but %s", s.namespace, targetsPhrase(olm.GroupOf(s.group)), message)
	} else if s.asked != nil {
		asked := olm.GroupOf(s.asked)
		var needed []string
		for _, mode := range asked.Modes() {
			needed = append(needed, string(mode))
		}
		message = fmt.Sprintf("watching %s from namespace %s takes install mode %s, but %s", targetsPhrase(asked), s.namespace, strings.Join(needed, " and "), message)
	}
	return fmt.Errorf("%s; %s", message, advice(steps))
}

func allSupport(steps []resolve.Step, modes ...v1alpha1.InstallModeType) bool {
	for _, mode := range modes {
		if slices.ContainsFunc(steps, func(step resolve.Step) bool { return !slices.Contains(step.InstallModes, mode) }) {
			return false
		}
	}
	return true
}

func supportedModes(step resolve.Step) string {
	var modes []string
	for _, mode := range step.InstallModes {
		modes = append(modes, string(mode))
	}
	if len(modes) == 0 {
		return step.Name + " supports no install mode"
	}
	return step.Name + " supports " + strings.Join(modes, ", ") + " only"
}

func advice(steps []resolve.Step) string {
	pkg := steps[len(steps)-1].Package
	switch {
	case allSupport(steps, v1alpha1.InstallModeTypeAllNamespaces):
		return fmt.Sprintf("install it for all namespaces: operon install %s", pkg)
	case allSupport(steps, v1alpha1.InstallModeTypeOwnNamespace):
		return fmt.Sprintf("give it a namespace of its own: operon install %s -n %s", pkg, olm.Shorten(olm.ValidName(strings.ReplaceAll(pkg, ".", "-")), validation.DNS1123LabelMaxLength))
	case allSupport(steps, v1alpha1.InstallModeTypeSingleNamespace):
		return fmt.Sprintf("name a namespace for it, and another to watch: operon install %s -n NAMESPACE --watch OTHER", pkg)
	case allSupport(steps, v1alpha1.InstallModeTypeMultiNamespace):
		return fmt.Sprintf("name a namespace for it, and others to watch: operon install %s -n NAMESPACE --watch ONE,ANOTHER", pkg)
	case len(steps) > 1:
		return "they cannot share a namespace, so install the dependencies first, each where it fits"
	}
	return "its author must set spec.installModes"
}
