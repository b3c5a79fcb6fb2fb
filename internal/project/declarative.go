package project

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// DefaultReleasesDir holds a project's charts or manifests, in a folder for each version.
	DefaultReleasesDir = "releases"
	// ImageDir is where the image of a no-code operator has its operon.yaml and its releases.
	ImageDir = "/operator"
	// AllowVariable carries [Declarative.Allow] to the operator, joined by commas.
	AllowVariable = "OPERON_ALLOW"
	// SourceVariable carries [Declarative.Source].
	SourceVariable = "OPERON_SOURCE"
)

// Declarative are the settings of a project whose children come from charts or manifests.
type Declarative struct {
	// API is the GROUP/VERSION/KIND of a no-code operator. It is empty in a Go project, whose types give its kinds.
	API string `json:"api,omitempty"`
	// Releases is a folder of the project, with slashes.
	Releases string `json:"releases,omitempty"`
	// Source is where the operator looks for newer releases than its image has.
	Source string `json:"source,omitempty"`
	// Allow are the default allowances, each WORD or WORD=NAMESPACE.
	Allow []string `json:"allow,omitempty"`
	// Permissions are those that cannot be derived from the releases.
	Permissions []Permission `json:"permissions,omitempty"`
}

// A Permission is an RBAC rule that the author asks for.
type Permission struct {
	rbacv1.PolicyRule `json:",inline"`
	// Scope is a value of [ScopeLabel]. By default it is the served namespaces, or the cluster for a rule with URLs.
	Scope string `json:"scope,omitempty"`
	// Reason becomes the rule's comment.
	Reason string `json:"reason,omitempty"`
}

// NoCode reports whether the project has no Go of its own, so that its operator is "operon serve declarative".
func (s Settings) NoCode() bool { return s.Declarative != nil && s.Declarative.API != "" }

// Kind returns the kind of a no-code operator, which is namespaced.
func (d *Declarative) Kind() schema.GroupVersionKind {
	kind, _ := ParseAPI(d.API) // It was checked when it was read.
	return kind
}

// Releases returns the folder of releases of a project that has [Settings.Declarative].
func (p *Project) Releases() fs.FS { return os.DirFS(p.Path(p.Declarative.Releases)) }

func (d *Declarative) fillDefaults() {
	d.Releases = path.Clean(cmp.Or(d.Releases, DefaultReleasesDir))
	for i := range d.Permissions {
		rule := &d.Permissions[i]
		if len(rule.NonResourceURLs) > 0 {
			rule.Scope = cmp.Or(rule.Scope, ScopeCluster)
		}
		rule.Scope = cmp.Or(rule.Scope, ScopeServedNamespaces)
	}
}

func (d *Declarative) checks() []check {
	if d == nil {
		return nil
	}
	checks := []check{{"declarative.releases", cmp.Or(checkFiles(d.Releases), faultIf(d.Releases == ".", "it must be a folder inside the project, and not the project itself"))}}
	if d.API != "" {
		_, err := ParseAPI(d.API)
		checks = append(checks, check{"declarative.api", err})
	}
	for i, rule := range d.Permissions {
		if err := rule.check(); err != nil {
			checks = append(checks, check{"declarative.permissions", fmt.Errorf("rule %d: %w", i+1, err)})
		}
	}
	return checks
}

func (r Permission) check() error {
	switch urls := len(r.NonResourceURLs) > 0; {
	case len(r.Verbs) == 0:
		return errors.New("it needs verbs")
	case !slices.Contains([]string{ScopeCluster, ScopeServedNamespaces, ScopeOwnNamespace}, r.Scope):
		return fmt.Errorf("the scope %q is not one of %s, %s and %s", r.Scope, ScopeCluster, ScopeServedNamespaces, ScopeOwnNamespace)
	case urls && (r.Scope != ScopeCluster || len(r.APIGroups)+len(r.Resources)+len(r.ResourceNames) > 0):
		return errors.New("nonResourceURLs need a rule of their own, whose scope is cluster")
	case !urls && (len(r.APIGroups) == 0 || len(r.Resources) == 0):
		return errors.New(`it needs apiGroups and resources, or nonResourceURLs; the group of Pods and Secrets is ""`)
	}
	return nil
}
