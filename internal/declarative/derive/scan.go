package derive

import (
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// No set of values takes every branch of a chart, so its templates are also read as text, with all branches at once.

// computed stands in a skeleton for the output of an action.
const computed = "\x00"

var (
	comment    = regexp.MustCompile(`(?s)\{\{-?\s*/\*.*?\*/\s*-?\}\}`)
	action     = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	silent     = regexp.MustCompile(`^\{\{-?\s*((if|else|end|range|with|define)\b|\$\w+\s*:?=)`)
	separator  = regexp.MustCompile(`(?m)^---`)
	topField   = regexp.MustCompile(`(?m)^(apiVersion|kind):[ \t]*(.*)$`)
	elsewhere  = regexp.MustCompile(`(?m)^  namespace:[ \t]*["']?[a-z][a-z0-9-]*["']?[ \t]*$`)
	roleRef    = regexp.MustCompile(`(?m)^roleRef:[ \t]*\n((?:[ \t]+.*\n|\n)+)`)
	fieldLine  = regexp.MustCompile(`^\s*(- +)?(\w+):\s*(.*)$`)
	itemLine   = regexp.MustCompile(`^\s*- +(.*)$`)
	lookupCall = regexp.MustCompile(`\blookup\s+"([^"]+)"\s+"([^"]+)"\s+(\S+)`)
	asksForAPI = regexp.MustCompile(`APIVersions\.Has\s+"([^"]+)"`)
	wholeValue = regexp.MustCompile(`\.Values\.(\w*(?:[oO]bjects|[mM]anifests|[dD]eploy|[rR]esources))\b`)
)

// skeleton returns a template's text with no actions and no comments.
func skeleton(template string) string {
	text := action.ReplaceAllStringFunc(comment.ReplaceAllString(template, ""), func(action string) string {
		if silent.MatchString(action) {
			return ""
		}
		return computed
	})
	var lines []string
	for line := range strings.Lines(text) {
		if line, _, _ = strings.Cut(line, " #"); !strings.HasPrefix(line, "#") {
			lines = append(lines, strings.TrimRight(line, " \t\r\n"))
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

func unquote(text string) string { return strings.Trim(strings.TrimSpace(text), `"'`) }

func isComputed(text string) bool { return strings.Contains(text, computed) }

// scanTemplate notes what any branch of one template may make, grant or look up.
func (f *findings) scanTemplate(file, template string) {
	for _, call := range lookupCall.FindAllStringSubmatch(comment.ReplaceAllString(template, ""), -1) {
		f.lookups = append(f.lookups, sighting{schema.FromAPIVersionAndKind(call[1], call[2]).GroupKind(), strings.HasPrefix(call[3], `"`), file})
	}
	text := skeleton(template)
	if value := wholeValue.FindStringSubmatch(template); value != nil && !topField.MatchString(text) && !isHelper(file) {
		f.unknown = append(f.unknown, "The value "+value[1]+" holds whole objects, whose kinds need rules of their own.")
	}
	for _, document := range separator.Split(text, -1) {
		var versions, kinds []string
		for _, field := range topField.FindAllStringSubmatch(document, -1) {
			if field[1] == "kind" {
				kinds = append(kinds, unquote(field[2]))
			} else {
				versions = append(versions, unquote(field[2]))
			}
		}
		// A helper's kinds are as often those of a configuration file as of an object.
		if !isHelper(file) || strings.Contains(document, "\nmetadata:") {
			f.scanKinds(file, versions, kinds, elsewhere.MatchString(document))
		}
		// A helper's rules may end up in a role of either scope.
		wide := elsewhere.MatchString(document) || len(kinds) == 0 && f.hasClusterRoles ||
			slices.ContainsFunc(kinds, func(kind string) bool { return strings.HasPrefix(kind, "Cluster") || isComputed(kind) })
		if len(kinds) == 0 || slices.ContainsFunc(kinds, func(kind string) bool { return strings.HasSuffix(kind, "Role") || isComputed(kind) }) {
			for _, rule := range scanRules(document) {
				f.granted = append(f.granted, grant{rule, wide, file})
			}
		}
		if ref := scanRoleRef(document); ref.Name != "" && !isComputed(ref.Name+ref.Kind) {
			f.bound = append(f.bound, boundRole{ref, wide, file})
		}
	}
}

func isHelper(file string) bool { return strings.HasPrefix(file[strings.LastIndex(file, "/")+1:], "_") }

// choices are the kinds among which charts let a value choose, by their group.
var choices = map[string][]string{
	"apps":           {"DaemonSet", "Deployment", "StatefulSet"},
	rbacv1.GroupName: {"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"},
}

func (f *findings) scanKinds(file string, versions, kinds []string, wide bool) {
	for _, kind := range kinds {
		for _, version := range versions {
			group := schema.FromAPIVersionAndKind(version, "").Group
			switch {
			case isComputed(kind):
				for _, choice := range choices[group] {
					f.made = append(f.made, sighting{schema.GroupKind{Group: group, Kind: choice}, wide, file})
				}
			case isComputed(group) || isComputed(version) && group == "":
				f.ungrouped = append(f.ungrouped, sighting{schema.GroupKind{Kind: kind}, wide, file})
			default:
				f.made = append(f.made, sighting{schema.GroupKind{Group: group, Kind: kind}, wide, file})
			}
		}
	}
}

func scanRoleRef(document string) (ref rbacv1.RoleRef) {
	if block := roleRef.FindStringSubmatch(document); block != nil {
		for line := range strings.SplitSeq(block[1], "\n") {
			if field := fieldLine.FindStringSubmatch(line); field != nil && field[2] == "kind" {
				ref.Kind = unquote(field[3])
			} else if field != nil && field[2] == "name" {
				ref.Name = unquote(field[3])
			}
		}
	}
	return ref
}

// scanRules returns the literal part of each RBAC rule in a skeleton. One with a computed name is taken to be for any.
func scanRules(document string) (rules []rbacv1.PolicyRule) {
	var rule rbacv1.PolicyRule
	lists := map[string]*[]string{
		"apiGroups": &rule.APIGroups, "resources": &rule.Resources, "resourceNames": &rule.ResourceNames, "nonResourceURLs": &rule.NonResourceURLs, "verbs": &rule.Verbs,
	}
	finish := func() {
		if slices.ContainsFunc(rule.ResourceNames, isComputed) {
			rule.ResourceNames = nil
		}
		for _, list := range lists {
			*list = slices.DeleteFunc(*list, isComputed)
		}
		if isWhole(rule) {
			rules = append(rules, rule)
		}
		rule = rbacv1.PolicyRule{}
	}
	var list *[]string
	for line := range strings.SplitSeq(document, "\n") {
		field, item := fieldLine.FindStringSubmatch(line), itemLine.FindStringSubmatch(line)
		switch {
		case field != nil && (field[1] == "" || lists[field[2]] != nil):
			if list = lists[field[2]]; field[1] != "" || list == nil {
				finish()
			}
			for entry := range strings.SplitSeq(strings.Trim(field[3], "[]"), ",") {
				if list != nil && strings.TrimSpace(entry) != "" {
					*list = append(*list, unquote(entry))
				}
			}
		case list != nil && item != nil:
			*list = append(*list, unquote(item[1]))
		case list != nil && isComputed(line):
			*list = append(*list, computed)
		}
	}
	finish()
	return rules
}

func isWhole(rule rbacv1.PolicyRule) bool {
	return len(rule.Verbs) > 0 && (len(rule.NonResourceURLs) > 0) != (len(rule.APIGroups) > 0 && len(rule.Resources) > 0)
}
