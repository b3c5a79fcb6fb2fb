// Package render turns a release, which is a Helm chart, a kustomize folder or plain YAML, into the objects to apply.
//
// It reads nothing but the release's files and what [Input.Lookup] answers: no disk, network, DNS or environment.
// A chart gives the objects that "helm template" prints, with the namespace that Helm would apply them in.
package render

import (
	"context"
	"errors"
	"io/fs"

	_ "helm.sh/helm/v4/pkg/engine" // The chart renderer.
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	_ "sigs.k8s.io/kustomize/api/krusty" // The kustomize renderer.
)

// A Format says how a release is written.
type Format string

// The formats, in the order in which [Load] looks for them.
const (
	Chart     Format = "chart"     // The top folder has a Chart.yaml.
	Kustomize Format = "kustomize" // It has a kustomization.yaml.
	Plain     Format = "plain"     // It has YAML or JSON files, at any depth.
)

// A Release is one version of some software, in memory. It is safe for concurrent use.
type Release struct {
	Format Format
	// Name, Version, AppVersion, Description and KubeVersion are from Chart.yaml. Other formats have none.
	Name, Version, AppVersion, Description, KubeVersion string
	// Home is the namespace that manifests were written for, which Render replaces with the instance's.
	// It is empty for a chart, and for manifests that name none.
	Home string
}

// Load reads the release at the top of files. It keeps no reference to them.
func Load(files fs.FS) (*Release, error) { return nil, errors.ErrUnsupported }

// Input is all that a render depends on, beside the release.
type Input struct {
	// Name and Namespace are the instance's, which a chart sees as .Release.Name and .Release.Namespace.
	// With no Namespace, manifests stay in their home, and objects that name no namespace are given none.
	Name, Namespace string
	// Values override the chart's, as a file given to "helm -f" does: null removes a default.
	// Render does not alter them. Only a chart takes values.
	Values map[string]any
	// Patches apply in order to all that the release gives, hooks and CRDs too.
	Patches []Patch

	// KubeVersion is the server's, such as v1.37.2. Without it a chart sees the version that Operon is built for,
	// and its kubeVersion is not checked.
	KubeVersion string
	// APIVersions lists what the server has, both as GROUP/VERSION and as GROUP/VERSION/KIND.
	// Without it a chart sees the groups that are built in, as in "helm template". Those of its crds folder are added.
	APIVersions []string
	// Namespaced tells the scope of a kind that is neither built in nor defined by the release.
	// It may be nil. A kind that nobody knows counts as namespaced.
	Namespaced func(schema.GroupVersionKind) (namespaced, known bool)
	// Lookup answers the chart's lookup. With none, nothing is found.
	Lookup Lookup

	// Revision is .Release.Revision. Zero means 1.
	Revision int
	// IsUpgrade sets .Release.IsUpgrade, and clears .Release.IsInstall.
	IsUpgrade bool
	// Lenient gives what can be rendered of a chart that would refuse its input. It ignores required, fail,
	// values.schema.json and kubeVersion. Templates that fail all the same, and objects that are malformed or
	// repeated, are left out and listed in [Output.Skipped]. The result is for comparison, never to apply.
	Lenient bool
}

// A Lookup returns an object, or for an empty name a list with its objects under "items", and nil if there is none.
// The namespace is as the chart gave it: empty means all, and it may be set for a kind that has none.
// An error ends the render, even a lenient one, and [Release.Render] wraps it.
type Lookup func(ctx context.Context, apiVersion, kind, namespace, name string) (map[string]any, error)

// Output is what a release gives for one input. No object is in it twice, unless as hooks for different events.
// Each has a name, but for a hook with a generateName, and has a namespace if and only if its kind is namespaced.
type Output struct {
	// CRDs holds every CustomResourceDefinition: those of crds folders, of templates, and those marked as hooks.
	CRDs []*unstructured.Unstructured
	// Objects holds the rest but for hooks, in the order in which Helm installs them.
	Objects []*unstructured.Unstructured
	// Hooks are in the order in which Helm runs them: by weight, then name, then kind.
	Hooks []Hook
	// Notes is the chart's NOTES.txt. It may hold secrets.
	Notes string
	// Skipped says what a lenient render left out, and why.
	Skipped []string
}

// Render returns the release's objects, which the caller may alter.
// Errors name the file or the field of spec, and do not repeat what values, patches or looked-up Secrets hold.
func (r *Release) Render(ctx context.Context, in Input) (*Output, error) {
	return nil, errors.ErrUnsupported
}
