package generate

import (
	"bytes"
	"fmt"
	"go/ast"
	"regexp"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-tools/pkg/markers"
	"sigs.k8s.io/controller-tools/pkg/rbac"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

// A role is a Role or a ClusterRole whose rules have reasons.
type role struct {
	kind, name, namespace string
	// scope is the value of its [project.ScopeLabel], if it has one.
	scope   string
	comment string
	rules   []declared.Rule
}

// A markedRule is one resource of a +kubebuilder:rbac marker.
type markedRule struct {
	declared.Rule
	marker rbac.Rule
}

func (g *generator) writeRBAC() error {
	var rules []declared.Rule
	for _, c := range g.operator.controllers {
		rules = append(rules, c.Rules()...)
	}
	if len(g.operator.aggregated) > 0 {
		rules = append(rules, declared.AggregatedRules()...)
	}
	marked, err := g.markedRules()
	if err != nil {
		return err
	}
	rules = append(rules, g.declarativeRules()...)
	g.writeKubebuilderRole(rules, marked)
	for _, m := range marked {
		rules = append(rules, m.Rule)
	}
	in := func(scope declared.Scope) []declared.Rule {
		return slices.DeleteFunc(slices.Clone(rules), func(r declared.Rule) bool { return r.Scope != scope })
	}
	name := g.project.Name
	g.addRoles(project.RBACFile, []role{
		{"ClusterRole", name + "-cluster", "", project.ScopeCluster, "What the operator needs across the cluster.", in(declared.Cluster)},
		{"Role", name, "", project.ScopeServedNamespaces, "What the operator needs in each namespace that it serves, which may be all.", in(declared.ServedNamespaces)},
		{"Role", name + "-own-namespace", "", project.ScopeOwnNamespace, "What the operator needs in the namespace that it runs in.", in(declared.OwnNamespace)},
		{"Role", name + "-leader-election", "", project.ScopeOwnNamespace, "Leader election, in the namespace that the operator runs in.", g.operator.leaseRules()},
	})
	return nil
}

func (o operatorFacts) leaseRules() []declared.Rule {
	if o.name != "" {
		return declared.LeaseRules(o.name)
	}
	if !o.elects {
		return nil
	}
	rules := declared.LeaseRules(o.lease)
	for i := range rules {
		if o.lease == "" {
			rules[i].ResourceNames = nil
		}
	}
	return append(rules, declared.Rule{
		PolicyRule: rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
		Reason:     "Record who became the leader, as controller-runtime does.",
	})
}

// markedRules returns a rule for each group and resource of each marker, so that each can have its own scope.
func (g *generator) markedRules() (rules []markedRule, err error) {
	if g.program == nil {
		return nil, nil
	}
	err = eachMarker(g, rbac.RuleDefinition, func(marker rbac.Rule, file string) error {
		add := func(scope declared.Scope, rule rbacv1.PolicyRule) {
			rule.Verbs = marker.Verbs
			rules = append(rules, markedRule{declared.Rule{PolicyRule: rule, Scope: scope, Reason: "A marker in " + file + " asks for it."}, marker})
		}
		if len(marker.URLs) > 0 {
			add(declared.Cluster, rbacv1.PolicyRule{NonResourceURLs: marker.URLs})
		} else if len(marker.Groups) == 0 || len(marker.Resources) == 0 {
			return fmt.Errorf("a %s marker needs groups and resources, or urls; the group of Pods and Secrets is core", rbac.RuleDefinition.Name)
		}
		for _, group := range marker.Groups {
			if group == "core" {
				group = ""
			}
			for _, resource := range marker.Resources {
				scope := declared.Cluster
				if whole, _, _ := strings.Cut(resource, "/"); marker.Namespace != "" {
					scope = declared.OwnNamespace // That is where kubebuilder's kustomization moves the Role too.
				} else if g.types.isNamespaced(schema.GroupResource{Group: group, Resource: whole}) {
					scope = declared.ServedNamespaces
				}
				add(scope, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: marker.ResourceNames})
			}
		}
		return nil
	})
	return rules, err
}

// eachMarker visits the project's markers of one definition, and gives an error the marker's position.
// Unlike controller-gen it also finds those in a doc comment, which an author surely meant to count.
func eachMarker[T any](g *generator, definition *markers.Definition, visit func(marker T, file string) error) error {
	for _, pkg := range g.program.Project {
		for _, comment := range commentsOf(pkg.Syntax) {
			text := strings.TrimSpace(strings.TrimPrefix(comment.Text, "//"))
			if !strings.HasPrefix(text, "+"+definition.Name+":") {
				continue
			}
			marker, err := definition.Parse(text)
			if err == nil {
				err = visit(marker.(T), g.program.File(comment.Pos()))
			}
			if err != nil {
				return g.program.Errorf(comment.Pos(), "%w", err)
			}
		}
	}
	return nil
}

func commentsOf(files []*ast.File) (comments []*ast.Comment) {
	for _, file := range files {
		for _, group := range file.Comments {
			comments = append(comments, group.List...)
		}
	}
	return comments
}

// merge joins rules that differ only in their verbs, and keeps all their reasons.
func merge(rules []declared.Rule) (merged []declared.Rule) {
	for _, rule := range rules {
		i := slices.IndexFunc(merged, func(m declared.Rule) bool {
			return slices.Equal(m.APIGroups, rule.APIGroups) && slices.Equal(m.Resources, rule.Resources) &&
				slices.Equal(m.ResourceNames, rule.ResourceNames) && slices.Equal(m.NonResourceURLs, rule.NonResourceURLs)
		})
		if i < 0 {
			rule.Verbs = slices.Clone(rule.Verbs)
			merged = append(merged, rule)
			continue
		}
		for _, verb := range rule.Verbs {
			if !slices.Contains(merged[i].Verbs, verb) {
				merged[i].Verbs = append(merged[i].Verbs, verb)
			}
		}
		if !slices.Contains(strings.Split(merged[i].Reason, "\n"), rule.Reason) {
			merged[i].Reason += "\n" + rule.Reason
		}
	}
	return merged
}

// addRoles writes YAML itself, since no encoder of Kubernetes objects writes comments. It leaves out empty roles.
func (g *generator) addRoles(file string, roles []role) {
	var documents [][]byte
	for _, r := range roles {
		if len(r.rules) == 0 {
			continue
		}
		var out bytes.Buffer
		fmt.Fprintf(&out, "# %s\napiVersion: %s\nkind: %s\nmetadata:\n  name: %s\n", r.comment, rbacv1.SchemeGroupVersion, r.kind, scalar(r.name))
		if r.namespace != "" {
			fmt.Fprintf(&out, "  namespace: %s\n", scalar(r.namespace))
		}
		if r.scope != "" {
			fmt.Fprintf(&out, "  labels:\n    %s: %s\n", project.ScopeLabel, r.scope)
		}
		out.WriteString("rules:\n")
		for _, rule := range merge(r.rules) {
			fields := slices.Concat(list("apiGroups", rule.APIGroups), list("resources", rule.Resources),
				list("resourceNames", rule.ResourceNames), list("nonResourceURLs", rule.NonResourceURLs), list("verbs", rule.Verbs))
			fmt.Fprintf(&out, "  # %s\n  - %s\n", strings.ReplaceAll(rule.Reason, "\n", "\n  # "), strings.Join(fields, "\n    "))
		}
		documents = append(documents, out.Bytes())
	}
	g.addYAML(file, g.rbacComment(), documents...)
}

// list returns the line of a field, or none if it is empty.
func list(field string, values []string) []string {
	if len(values) == 0 {
		return nil
	}
	scalars := make([]string, len(values))
	for i, value := range values {
		scalars[i] = scalar(value)
	}
	return []string{field + ": [" + strings.Join(scalars, ", ") + "]"}
}

var plainWord = regexp.MustCompile(`^[a-z][a-z0-9./-]*$`)

// scalar quotes text unless YAML is sure to read it as that text. Go's escapes are all YAML's too.
func scalar(text string) string {
	if plainWord.MatchString(text) && !slices.Contains(strings.Fields("y n yes no on off true false null"), text) {
		return text
	}
	return strconv.Quote(text)
}
