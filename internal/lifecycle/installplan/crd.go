package installplan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/stage"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/release"
)

type definition = apiextensionsv1.CustomResourceDefinition

// A crdChange is what a step does to a CRD.
type crdChange struct {
	stage.Change
	stage.Steps
	// final is the step's object as it is once the release has succeeded.
	final *unstructured.Unstructured
	// kept says why the installed schemas stay, if they do.
	kept string
}

// prepareCRD chooses the form that a CRD is to have, judges that against the live objects,
// and makes its trial form the step's object.
func (in *install) prepareCRD(ctx context.Context, s *step, others []cluster.Operator) (err error) {
	c := &crdChange{}
	c.AwaitsWorkload = slices.Contains(render.ConvertedCRDs(in.csv), s.desired.GetName())
	if s.live == nil && !c.AwaitsWorkload {
		return nil
	}
	if c.Next, err = typed[definition](s.desired); err != nil {
		return err
	}
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(c.Next)
	if c.AwaitsWorkload {
		c.Next = preflight.WithWebhook(c.Next)
	}
	for _, api := range in.csv.Spec.NativeAPIs {
		if api.Group == c.Next.Spec.Group {
			c.Needed = append(c.Needed, api.Version)
		}
	}
	if s.crd = c; s.live != nil {
		if c.Live, err = typed[definition](s.live); err != nil {
			return err
		}
		if err := in.chooseForm(ctx, s, others); err != nil || s.borrowed {
			return err
		}
	}
	c.Steps = stage.Plan(c.Change)
	if err := in.checkMigration(ctx, c); err != nil {
		return err
	}
	return in.stageCRD(s)
}

// chooseForm decides between the release's own CRD and a newer one that is installed.
func (in *install) chooseForm(ctx context.Context, s *step, others []cluster.Operator) error {
	c := s.crd
	user := in.laterUser(c.Live.Name, others)
	c.Back, c.Failed = user != "" || in.isNewer(c.Live, others), in.release.Cause == release.Recovery
	own, kept := c.Next, stage.Keep(c.Live, c.Next)
	switch {
	case user != "":
		c.kept = user + " uses it"
	case c.Back && worksWith(own, kept):
		c.kept = in.csv.Name + " can work with it"
		if err := in.warnOfMisfits(ctx, c.Live, own); err != nil {
			return err
		}
	default:
		findings, err := in.review(ctx, c.Live, own)
		// What was accepted for an earlier rollback is no consent to a loss that nobody is asked about.
		hurts := slices.ContainsFunc(findings, func(f preflight.Finding) bool { return f.Severity == preflight.Refusal })
		if err != nil || !c.Failed || !hurts {
			in.findings = append(in.findings, findings...)
			return err
		}
		// A recovery waits for nobody, and an operator that works in part is better than none.
		c.Back, c.kept = true, "its objects do not fit the older one"
		in.findings = append(in.findings, preflight.Finding{Rule: ruleNewerKept, Severity: preflight.Warning, CRD: own.Name,
			Message: fmt.Sprintf("the newer CRD stays, since %s, and %s may not work fully with it", c.kept, in.csv.Name)})
	}
	c.Next = kept
	unchanged := equality.Semantic.DeepEqual(kept.Spec, c.Live.Spec)
	if s.borrowed = unchanged && (user != "" || stage.RestOf(c.Live) == nil); s.borrowed || c.Failed {
		return nil
	}
	findings, err := in.review(ctx, c.Live, kept)
	in.findings = append(in.findings, findings...)
	return err
}

// warnOfMisfits tells whoever rolls back of the objects that the newer CRD lets stay, and the older one would not.
func (in *install) warnOfMisfits(ctx context.Context, live, own *definition) error {
	if in.release.Cause != release.Rollback {
		return nil
	}
	findings, err := in.review(ctx, live, own)
	for _, f := range findings {
		if f.Severity == preflight.Refusal && f.Field != "" {
			f.About, f.Rule, f.Severity, f.Final = string(f.Rule)+f.About, ruleNewerKept, preflight.Warning, false
			f.Message = fmt.Sprintf("the newer CRD stays, and %s may mishandle this field, which does not fit its own", in.csv.Name)
			in.findings = append(in.findings, f)
		}
	}
	return err
}

// laterUser names a later release in another namespace that has the same CRD, or returns "".
func (in *install) laterUser(crd string, others []cluster.Operator) string {
	for _, other := range others {
		csv := other.CSV
		if csv.Namespace != in.csv.Namespace && olm.PackageOf(csv) == in.release.Bundle.Package && csv.OwnsCRD(crd) && csv.Spec.Version.GT(in.csv.Spec.Version.Version) {
			return csv.Name + " in another namespace"
		}
	}
	return ""
}

// isNewer reports whether a CRD comes from a release of the package that follows this one.
func (in *install) isNewer(live *definition, others []cluster.Operator) bool {
	written, err := semver.Parse(live.Annotations[olm.SchemaVersionAnnotation])
	switch {
	case err != nil || olm.PackageOf(live) != in.release.Bundle.Package || written.EQ(in.csv.Spec.Version.Version):
		return false
	case in.release.GoesBack():
		return true
	}
	// An upgrade follows the author's graph, in which a successor may have a lower version.
	return written.GT(in.csv.Spec.Version.Version) && !slices.ContainsFunc(others, func(o cluster.Operator) bool {
		return o.CSV.Namespace == in.csv.Namespace && o.CSV.Name == in.release.Replaces && o.CSV.Spec.Version.EQ(written)
	})
}

// worksWith reports whether what a release writes under its own CRD is taken whole under another.
// Tighter limits on what users write do not count: its objects have met them since the other came.
func worksWith(own, other *definition) bool {
	breaking := []preflight.Rule{
		preflight.FieldRemoved, preflight.UnknownFieldsDropped, preflight.FieldRequired, preflight.TypeNarrowed, preflight.NullForbidden,
		preflight.ListTypeChanged, preflight.VersionRemoved, preflight.SubresourceRemoved, preflight.SelectorRemoved,
	}
	return !slices.ContainsFunc(preflight.CompareCRD(own, other).Findings(), func(f preflight.Finding) bool {
		return f.Severity.AtLeast(preflight.Warning) && (slices.Contains(breaking, f.Rule) || strings.HasPrefix(f.Field, "status"))
	})
}

// stageCRD puts the trial form into the step's object.
func (in *install) stageCRD(s *step) error {
	c := s.crd
	if c.kept != "" {
		annotate(s.desired, olm.SchemaVersionAnnotation, c.Live.Annotations[olm.SchemaVersionAnnotation])
		if err := setSpec(s.desired, apiextensionsv1.CustomResourceDefinitionSpec{Names: c.Next.Spec.Names, Versions: c.Next.Spec.Versions}, "names", "versions"); err != nil {
			return err
		}
	}
	converted := c.Live != nil && c.Live.Annotations[cluster.ConvertedByAnnotation] != ""
	switch {
	case converted && !c.AwaitsWorkload:
		s.forget(cluster.ConvertedByAnnotation, cluster.ConversionAnnotation)
	case !converted && c.AwaitsWorkload && stage.Converts(c.Live):
		// The former owner's webhook goes on until the workload takes over.
		if err := setSpec(s.desired, apiextensionsv1.CustomResourceDefinitionSpec{Conversion: c.Live.Spec.Conversion}, "conversion"); err != nil {
			return err
		}
	}
	if c.final = s.desired.DeepCopy(); c.AwaitsWorkload {
		conversion := c.Next.Spec.Conversion
		if stage.Converts(c.Live) {
			conversion = c.Live.Spec.Conversion
		}
		if err := setSpec(c.final, apiextensionsv1.CustomResourceDefinitionSpec{Conversion: conversion}, "conversion"); err != nil {
			return err
		}
	}
	rest := ""
	if c.Rest != nil {
		rest = c.Rest.Encode(client.ObjectKeyFromObject(in.csv).String())
	}
	for key, value := range map[string]string{stage.Annotation: rest, olm.WithheldAnnotation: strings.Join(c.Withheld, ",")} {
		if annotate(s.desired, key, value); value == "" {
			s.forget(key)
		}
	}
	if equality.Semantic.DeepEqual(c.Trial, c.Next.Spec.Versions) {
		return nil
	}
	return setSpec(s.desired, apiextensionsv1.CustomResourceDefinitionSpec{Versions: c.Trial}, "versions")
}

// annotate sets an annotation, or removes it if the value is empty.
func annotate(object *unstructured.Unstructured, key, value string) {
	if value == "" {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", key)
		return
	}
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{key: value}))
}

// forget has the step's write take annotations off the live object, which it would otherwise keep.
func (s *step) forget(keys ...string) {
	for _, key := range keys {
		if s.live != nil && s.live.GetAnnotations()[key] != "" {
			annotate(s.live, key, "")
			annotate(s.live, olm.AppliedAnnotation, "")
		}
	}
}

// setSpec copies some fields of a spec into a CRD.
func setSpec(crd *unstructured.Unstructured, spec apiextensionsv1.CustomResourceDefinitionSpec, fields ...string) error {
	encoded, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	for _, field := range fields {
		if err == nil {
			err = unstructured.SetNestedField(crd.Object, encoded[field], "spec", field)
		}
	}
	return err
}
