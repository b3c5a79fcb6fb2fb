package derive

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gobuffalo/flect"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/declared"
)

// Rights is what releases ask of their operator. What the engine itself needs (its own kind, revisions, Events) is not in it.
type Rights struct {
	Rules []declared.Rule
	// Needs has one cause for each allowance without which an instance with default values is refused.
	Needs []guard.Need
	// Unknown has a sentence for each thing that may need more than Rules, such as a value that holds whole objects.
	Unknown []string
}

// Each finding says whether it is wider than the instance's namespace, and where it was seen: nowhere, if it is there by default.
type (
	sighting struct {
		kind   schema.GroupKind
		wide   bool
		origin string
	}
	grant struct {
		rule   rbacv1.PolicyRule
		wide   bool
		origin string
	}
	boundRole struct {
		role   rbacv1.RoleRef
		wide   bool
		origin string
	}
)

// findings are all that releases were seen to do.
type findings struct {
	made, lookups []sighting
	// ungrouped are kinds whose apiVersion is computed.
	ungrouped []sighting
	granted   []grant
	bound     []boundRole
	ownRoles  sets.Set[string]
	defined   map[schema.GroupKind]render.Definition
	needs     []guard.Need
	unknown   []string

	hasClusterRoles bool
}

// Rules returns the permissions for all that the releases can render or look up, optional parts and hooks included.
// They include what the releases' roles grant, and never the verb escalate unless those do.
func Rules(ctx context.Context, releases ...*render.Release) (Rights, error) {
	f := &findings{ownRoles: sets.New[string](), defined: map[schema.GroupKind]render.Definition{}}
	for _, release := range slices.Backward(releases) {
		if err := f.survey(ctx, release); err != nil {
			return Rights{}, err
		}
	}
	f.group()
	// The wider rule comes first, and makes the narrower needless. So does that which is needed by default.
	order := func(a, b sighting) int {
		return cmp.Or(compareBools(f.isWide(b), f.isWide(a)), cmp.Compare(a.kind.String(), b.kind.String()), compareBools(a.origin != "", b.origin != ""))
	}
	slices.SortStableFunc(f.made, order)
	slices.SortStableFunc(f.lookups, order)

	var rights Rights
	for _, s := range f.made {
		rights.add(f.ruleFor(s.kind, declared.OwnedVerbs()...), f.isWide(s), "Keep each %s %s.", s.kind.Kind, madeBy(s.origin, "of the release", "that %s can make"))
	}
	for _, s := range f.lookups {
		rights.add(f.ruleFor(s.kind, "get", "list"), f.isWide(s), "Answer the look-up of a %s by %s.", s.kind.Kind, s.origin)
	}
	if slices.ContainsFunc(f.made, func(s sighting) bool { return s.kind.Kind == "StatefulSet" }) {
		rights.add(f.ruleFor(schema.GroupKind{Kind: "PersistentVolumeClaim"}, "get", "list"), false, "See whether a new StatefulSet would take someone else's claims.")
	}
	for _, g := range f.granted {
		rights.add(g.rule, g.wide, "Hold what a role %s grants, in order to grant it.", madeBy(g.origin, "of the release", "from %s"))
	}
	for _, b := range f.bound {
		if !f.ownRoles.Has(b.role.Kind+" "+b.role.Name) && strings.HasSuffix(b.role.Kind, "Role") {
			rule := f.ruleFor(schema.GroupKind{Group: rbacv1.GroupName, Kind: b.role.Kind}, "bind")
			rule.ResourceNames = []string{b.role.Name}
			rights.add(rule, b.wide, "Make the binding %s to a role that is not the release's.", madeBy(b.origin, "of the release", "from %s"))
		}
	}
	for _, need := range f.needs {
		if need.Why = strings.ReplaceAll(need.Why, sample, "NAME"); !slices.ContainsFunc(rights.Needs, func(n guard.Need) bool { return n.Word == need.Word }) {
			rights.Needs = append(rights.Needs, need)
		}
	}
	rights.Unknown = sets.List(sets.New(f.unknown...))
	return rights, nil
}

func madeBy(origin, byDefault, format string) string {
	if origin == "" {
		return byDefault
	}
	return fmt.Sprintf(format, origin)
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// add appends a rule, unless earlier ones cover it.
func (r *Rights) add(rule rbacv1.PolicyRule, wide bool, reason string, args ...any) {
	scope := declared.ServedNamespaces
	if wide || len(rule.NonResourceURLs) > 0 {
		scope = declared.Cluster
	}
	var held []rbacv1.PolicyRule
	for _, earlier := range r.Rules {
		if earlier.Scope == scope || earlier.Scope == declared.Cluster {
			held = append(held, earlier.PolicyRule)
		}
	}
	if covered, _ := validation.Covers(held, []rbacv1.PolicyRule{rule}); !covered {
		r.Rules = append(r.Rules, declared.Rule{PolicyRule: rule, Scope: scope, Reason: fmt.Sprintf(reason, args...)})
	}
}

// group finds a group for each kind whose apiVersion is computed: that in which it was rendered, or Kubernetes' own.
func (f *findings) group() {
	for _, s := range f.ungrouped {
		var groups []string
		for _, made := range f.made {
			if made.kind.Kind == s.kind.Kind {
				groups = append(groups, made.kind.Group)
			}
		}
		for kind := range scheme.Scheme.AllKnownTypes() {
			if kind.Kind == s.kind.Kind && kind.Group != "extensions" {
				groups = append(groups, kind.Group)
			}
		}
		if len(groups) == 0 {
			f.unknown = append(f.unknown, fmt.Sprintf("The group of the %s in %s is computed, so it has no rule.", s.kind.Kind, s.origin))
			continue
		}
		s.kind.Group = slices.Min(groups)
		f.made = append(f.made, s)
	}
}

// isWide guesses the scope of a kind that neither Kubernetes nor a release defines from its name.
func (f *findings) isWide(s sighting) bool {
	namespaced, known := render.BuiltIn(s.kind)
	if definition, defined := f.defined[s.kind]; defined {
		namespaced = definition.Namespaced
	} else if name := s.kind.Kind; !known {
		namespaced = !strings.HasPrefix(name, "Cluster") && !strings.HasSuffix(name, "Class") && name != "SecurityContextConstraints"
	}
	return s.wide || !namespaced
}

func (f *findings) ruleFor(kind schema.GroupKind, verbs ...string) rbacv1.PolicyRule {
	resource := cmp.Or(f.defined[kind].Plural, strings.ToLower(flect.Pluralize(kind.Kind)))
	if _, known := render.BuiltIn(kind); known {
		guessed, _ := meta.UnsafeGuessKindToResource(kind.WithVersion(""))
		resource = guessed.Resource
	}
	return rbacv1.PolicyRule{APIGroups: []string{kind.Group}, Resources: []string{resource}, Verbs: verbs}
}
