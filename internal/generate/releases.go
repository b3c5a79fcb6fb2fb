package generate

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/operon-dev/operon/internal/declarative/derive"
	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/nocode"
	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

var scopes = map[string]declared.Scope{
	project.ScopeCluster: declared.Cluster, project.ScopeServedNamespaces: declared.ServedNamespaces, project.ScopeOwnNamespace: declared.OwnNamespace,
}

// readReleases writes the index of a project's charts or manifests, and finds what they ask of their operator.
func (g *generator) readReleases(ctx context.Context) error {
	if g.project.Declarative == nil {
		return nil
	}
	if source := g.project.Declarative.Source; source != "" {
		if err := releases.CheckSource(source); err != nil {
			return fmt.Errorf("%s: declarative.source: %w", project.SettingsFile, err)
		}
	}
	dir := g.project.Declarative.Releases
	folder, err := releases.Scan(g.project.Releases())
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	g.files[path.Join(dir, releases.IndexFile)] = folder.Index()
	for _, release := range folder.Releases {
		loaded, err := render.Load(release.Files)
		if err != nil {
			return fmt.Errorf("%s: %w", path.Join(dir, release.Version), err)
		}
		for _, warning := range loaded.Warnings {
			g.warn(fmt.Errorf("%s/%w", path.Join(dir, release.Version), warning))
		}
		g.releases = append(g.releases, loaded)
	}
	if g.rights, err = derive.Rules(ctx, g.releases...); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return g.checkAllowances()
}

// writeNoCodeCRD writes the kind that operon.yaml names.
func (g *generator) writeNoCodeCRD() error {
	kind := g.project.Declarative.Kind()
	crd := nocode.CRD(kind, Plural(kind.Kind), derive.Schema(g.releases...))
	if err := validate(crd); err != nil {
		return fmt.Errorf("the API server would refuse the CRD of %s: %w", kind.Kind, err)
	}
	return g.addCRD(crd, "It follows declarative.api in "+project.SettingsFile+", and the values of the releases.")
}

// declarativeRules returns what the releases need, what the author adds to that, and all else of a no-code operator.
func (g *generator) declarativeRules() (rules []declared.Rule) {
	settings := g.project.Declarative
	if settings == nil {
		return nil
	}
	rules = []declared.Rule{revision.Rule()}
	if kind := settings.Kind(); g.project.NoCode() {
		rules = nocode.Rules(kind, Plural(kind.Kind))
	}
	// Even with no source in the project, since an admin may name one.
	rules = append(rules, declared.Rule{
		PolicyRule: rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "create", "update", "delete"}},
		Scope:      declared.OwnNamespace,
		Reason:     "Read the login of a source of releases, and keep the last good copy of what it offered.",
	})
	for _, rule := range g.rights.Rules {
		rule.Reason = oneLine(rule.Reason)
		rules = append(rules, rule)
	}
	for _, permission := range settings.Permissions {
		reason := oneLine(permission.Reason)
		if reason == "" {
			reason = project.SettingsFile + " asks for it."
		}
		rules = append(rules, declared.Rule{PolicyRule: permission.PolicyRule, Scope: scopes[permission.Scope], Reason: reason})
	}
	return rules
}

// rbacComment says what decides the roles.
func (g *generator) rbacComment() string {
	var lines []string
	if !g.project.NoCode() {
		lines = append(lines, "It follows the controllers' fields and methods, and any +kubebuilder:rbac markers.")
	}
	if g.project.Declarative != nil {
		lines = append(lines, "It covers what the releases can render. For more, list rules under declarative.permissions in "+project.SettingsFile+".")
	}
	for _, unknown := range g.rights.Unknown {
		lines = append(lines, oneLine(unknown))
	}
	return strings.Join(lines, "\n")
}

// oneLine keeps the text of a chart or of an author inside the comment that it is put in.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' }), " ")
}

// checkAllowances warns if no object with default values could be installed. An allowance that the author has
// limited to some namespace counts as given.
func (g *generator) checkAllowances() error {
	given := g.project.Declarative.Allow
	allowed, err := guard.Parse(given)
	if err != nil {
		return fmt.Errorf("%s: declarative.allow: %w", project.SettingsFile, err)
	}
	var missing, causes []string
	for _, need := range g.rights.Needs {
		if !allowed.HasAnywhere(need.Word) {
			missing, causes = append(missing, string(need.Word)), append(causes, oneLine(need.Why))
		}
	}
	// The defaults of a Go project are in its code, and its controller gives the values.
	if len(missing) > 0 && g.project.NoCode() {
		g.warnings = append(g.warnings, fmt.Sprintf("with its defaults the release reaches beyond its namespace (%s), so every %s will stall with NotAllowed. "+
			`To let whoever creates one reach that far, put "allow: [%[4]s]" under declarative in %[3]s. WORD=NAMESPACE allows it in one namespace.`,
			strings.Join(causes, "; "), g.project.Declarative.Kind().Kind, project.SettingsFile, strings.Join(slices.Concat(given, missing), ", ")))
	}
	return nil
}
