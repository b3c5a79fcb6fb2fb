// Package render turns a release, which is a Helm chart, a kustomize folder or plain YAML, into the objects to apply.
//
// It reads nothing but the release's files and what [Input.Lookup] answers: no disk, network, DNS or environment.
// A chart gives the objects that "helm template" prints, with the namespace that Helm would apply them in.
package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/api/konfig"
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
	// Warnings name what a chart's author may not have meant, and that is read as Helm reads it.
	Warnings []error

	chart     *loadedChart
	manifests []object
}

// Load reads the release at the top of files. It keeps no reference to them.
func Load(files fs.FS) (*Release, error) {
	exists := func(name string) bool {
		_, err := fs.Stat(files, name)
		return err == nil
	}
	if exists("Chart.yaml") {
		return loadChart(files)
	}
	format, read := Plain, readPlain
	if slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), exists) {
		format, read = Kustomize, buildKustomization
	}
	objects, err := read(files)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, errors.New("the release has no objects: it needs a Chart.yaml, a kustomization.yaml that lists some, or YAML files that hold them")
	}
	if err := checkCount(objects); err != nil {
		return nil, err
	}
	return &Release{Format: format, Home: homeOf(objects), manifests: objects}, nil
}

// Input is all that a render depends on, beside the release.
type Input struct {
	// Name and Namespace are the instance's, which a chart sees as .Release.Name and .Release.Namespace.
	// With no Namespace, manifests stay in their home, and objects that name no namespace are given none.
	Name, Namespace string
	// Values override the chart's, as a file given to "helm -f" does: null removes a default.
	// Render does not alter them. Only a chart takes values.
	Values map[string]any
	// Extra are the caller's own objects. They join the release's before the patches, and are not altered.
	Extra []*unstructured.Unstructured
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

// Output is what a release gives for one input. No object is in it twice, but a hook may share its name
// with one of Objects, or with a hook for other events.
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
	ctx, cancel := context.WithTimeoutCause(ctx, maxTime, errTooSlow)
	defer cancel()
	run := &rendering{Input: in, home: r.Home}
	switch {
	case r.chart != nil:
		if err := run.renderChart(ctx, r.chart); err != nil {
			return nil, err
		}
	case len(in.Values) > 0:
		return nil, errors.New("spec.values: this release is no chart, and takes no values; use spec.patches")
	default:
		run.objects = relocate(r.manifests, r.Home, in.Namespace)
	}
	return run.finish(ctx)
}

// Assemble is Render for YAML that a chart has given already, such as the manifest and hooks in Helm's record of
// a release. Nothing is relocated, and what the input has for templates is not used.
func Assemble(in Input, documents ...string) (*Output, error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), maxTime, errTooSlow)
	defer cancel()
	run := &rendering{Input: in}
	for _, text := range documents {
		if err := run.readRendered("manifest", text); err != nil {
			return nil, err
		}
	}
	return run.finish(ctx)
}

// A rendering is one call of Render.
type rendering struct {
	Input
	home    string
	objects []object
	secrets redactor
	out     Output
}

// tolerate returns err, unless the render is lenient: then it notes what is left out.
func (r *rendering) tolerate(err error) error {
	if err == nil || !r.Lenient {
		return err
	}
	r.out.Skipped = append(r.out.Skipped, err.Error())
	return nil
}

// finish takes the steps that all formats share.
func (r *rendering) finish(ctx context.Context) (*Output, error) {
	for i, extra := range r.Extra {
		content, err := copyJSON(extra.Object)
		o := object{&unstructured.Unstructured{Object: content}, fmt.Sprintf("extra object %d", i)}
		if err := cmp.Or(err, o.check()); err != nil {
			return nil, fmt.Errorf("%s: %w", o.file, err)
		}
		r.objects = append(r.objects, o)
	}
	if err := checkCount(r.objects); err != nil {
		return nil, err
	}
	r.place()
	if err := r.patch(ctx); err != nil {
		return nil, err
	}
	if err := r.arrange(); err != nil {
		return nil, err
	}
	return new(r.out), nil
}
