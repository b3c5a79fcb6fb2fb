package installplan

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/require"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/release"
)

// parallelChecks bounds the requests that one install has in flight.
const parallelChecks = 4

// check finds all that can be known to go wrong before the first write, and notes on each step what the cluster has.
func (in *install) check(ctx context.Context) (err error) {
	if in.sub, err = in.subscription(ctx); err != nil {
		return err
	}
	if err := in.omitUnserved(ctx); err != nil {
		return err
	}
	others, err := in.cluster.Operators(ctx)
	if err != nil && (!in.preview || !apierrors.IsForbidden(err)) {
		return err
	} else if err != nil {
		in.findings = append(in.findings, preflight.Finding{Rule: ruleNotChecked, Severity: preflight.Warning, About: "operators",
			Message: "you may not list the operators of all namespaces, and the manager will check for conflicts with them"})
	}
	if err := in.note(ruleAPITaken, cmp.Or(require.SoleProvider(in.csv, in.group.Group, others), in.group.MayProvide(in.release.Bundle.Summary().Provides))); err != nil {
		return err
	}
	if err := in.note(rulePlatform, in.checkPlatform(ctx)); err != nil {
		return err
	}
	workload, err := in.workload(ctx)
	if err := in.note(ruleUnfit, err); err != nil {
		return err
	}
	in.warnOfConversionGap()
	in.checked = slices.Concat(in.steps, workload)
	if err := in.checkSteps(ctx, others); err != nil {
		return err
	}
	return in.verdict()
}

func (in *install) checkSteps(ctx context.Context, others []cluster.Operator) error {
	// The cheap checks come first, since a plan that is refused is checked again and again.
	if err := in.checkEach(ruleKindUnserved, 1, in.checkServed); err != nil {
		return err
	}
	if err := in.checkEach(ruleObjectTaken, parallelChecks, func(s *step) error { return in.checkOwner(ctx, s) }); err != nil {
		return err
	}
	in.warnOfLostEdits()
	err := in.checkEach(ruleUnfit, 1, func(s *step) error {
		if s.desired.GetKind() != bundle.CRDKind {
			return nil
		}
		return in.prepareCRD(ctx, s, others)
	})
	if err != nil {
		return err
	}
	if !in.thorough && in.refuses(in.findings) {
		return in.verdict()
	}
	if err := in.checkRights(ctx, in.checked); err != nil {
		return in.note(ruleRights, err) // each rehearsal would only say so again
	}
	optional := slices.DeleteFunc(slices.Clone(in.checked), func(s *step) bool { return s.awaited || s.refused || !in.isOptional(s) })
	for _, s := range optional {
		if err := in.rehearse(ctx, s); cluster.Refused(err) {
			in.omit(s, err)
		} else if err != nil {
			return err
		}
		s.certain = true
	}
	return in.checkEach(ruleRejected, parallelChecks, func(s *step) error { return in.rehearse(ctx, s) })
}

// checkEach notes the faults in the order of the steps, so that the message does not change from try to try.
func (in *install) checkEach(rule preflight.Rule, atOnce int, check func(*step) error) error {
	faults := make([]error, len(in.checked))
	var checks errgroup.Group
	checks.SetLimit(atOnce)
	for i, s := range in.checked {
		if !s.awaited && !s.borrowed && !s.refused {
			checks.Go(func() error {
				faults[i] = check(s)
				s.refused = faults[i] != nil
				return nil
			})
		}
	}
	_ = checks.Wait() // the errors are in faults
	for i, fault := range faults {
		if apierrors.IsForbidden(fault) && in.preview {
			object := cluster.Describe(in.checked[i].desired)
			in.checked[i].unseen = true
			in.findings = append(in.findings, preflight.Finding{Rule: ruleNotChecked, Severity: preflight.Note, About: object, Message: "you may not read " + object})
		} else if err := in.note(rule, fault); err != nil {
			return err
		}
	}
	return nil
}

func (in *install) checkPlatform(ctx context.Context) error {
	if in.csv.Spec.MinKubeVersion != "" {
		if status, err := require.KubeVersion(ctx, in.cluster, in.csv); err != nil {
			return err
		} else if status.Status != v1alpha1.RequirementStatusReasonPresent {
			return refuse("%s", status.Message)
		}
	}
	for _, kind := range require.NativeAPIs(in.csv) {
		if status, err := require.API(in.cluster, kind); err != nil {
			return err
		} else if status.Status != v1alpha1.RequirementStatusReasonPresent && !in.brings(kind) {
			return refuse("%s lists an API in spec.nativeAPIs, and %s", in.csv.Name, status.Message)
		}
	}
	return nil
}

// workload returns what the ClusterServiceVersion will go on to make, as steps that are only checked.
func (in *install) workload(ctx context.Context) ([]*step, error) {
	// A site may admit only images that name its mirror.
	rewrite, err := sources.Rewriter(ctx, in.cluster.Live, client.ObjectKey(in.release.Source))
	if err != nil && (!in.preview || !apierrors.IsForbidden(err)) {
		return nil, err
	}
	settings := render.Settings{Group: in.group.Group, Rewrite: rewrite}
	if in.thorough && in.sub.Spec != nil {
		settings.Config = in.sub.Spec.Config // or a forecast would have it taken off the Deployments
	}
	if len(render.ConvertedCRDs(in.csv)) > 0 {
		if settings.CanSleep, err = (&require.Checker{Cluster: in.cluster}).CanSleep(ctx); err != nil {
			return nil, err
		}
	}
	workload, err := render.WorkloadOf(in.csv, settings)
	if err != nil {
		return nil, refuse("%v", err)
	}
	var steps []*step
	for _, object := range workload.Objects {
		// No certificate is issued yet, so there is nothing in a Secret to judge, and an OperatorCondition holds only names.
		kind := object.GroupVersionKind()
		steps = append(steps, &step{desired: object, certain: kind == cluster.SecretKind || kind == olm.ConditionKind})
	}
	return steps, nil
}

func (in *install) checkServed(s *step) error {
	kind := s.desired.GroupVersionKind()
	status, err := require.API(in.cluster, kind)
	if err != nil || status.Status == v1alpha1.RequirementStatusReasonPresent {
		return err
	}
	if s.awaited = in.brings(kind); s.awaited {
		return nil
	}
	return refuse("%s holds the %s %s, and %s: install what provides that kind, or choose a release that does without it",
		in.csv.Name, kind.Kind, s.desired.GetName(), status.Message)
}

func (in *install) checkOwner(ctx context.Context, s *step) (err error) {
	if s.live, err = in.cluster.Fetch(ctx, s.desired); err != nil || s.live == nil {
		return err
	}
	switch s.borrowed = isPrepared(s.live); {
	case s.borrowed:
		return nil
	case mayTake(s.live, s.desired), leftByOLM(s.live):
		s.noteEditedGrant()
		in.forgetReplaced(s)
		return nil
	case s.live.GetKind() == bundle.CRDKind:
		return in.adopt(s)
	}
	return cluster.Taken(s.live)
}

// noteEditedGrant has a role or a binding written again if it has been edited. Other edits outlast a plan,
// but a permission can be revoked by an edit as well as by a deletion, and a plan restores it either way.
func (s *step) noteEditedGrant() {
	if s.desired.GroupVersionKind().Group != rbacv1.GroupName {
		return
	}
	for _, field := range []string{"rules", "subjects"} {
		if wanted, _ := s.desired.Object[field].([]any); len(wanted) > 0 && !equality.Semantic.DeepEqual(s.desired.Object[field], s.live.Object[field]) {
			unstructured.RemoveNestedField(s.live.Object, "metadata", "annotations", olm.AppliedAnnotation)
		}
	}
}

func (in *install) rehearse(ctx context.Context, s *step) error {
	if s.certain {
		return nil
	}
	err := in.cluster.Rehearse(ctx, s.live, s.desired)
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) || apierrors.IsRequestEntityTooLargeError(err) {
		return refuse("the API server rejects a part of %s: %v", in.csv.Name, err)
	}
	return err
}

// brings reports whether a kind comes with the operator, or with one that it depends on.
func (in *install) brings(kind schema.GroupVersionKind) bool {
	api := bundle.API(kind)
	summary := in.release.Bundle.Summary()
	return slices.Contains(summary.Provides, api) || slices.Contains(summary.Requires, bundle.Requirement{API: api}) ||
		slices.ContainsFunc(in.release.Dependencies, func(d release.Dependency) bool { return slices.Contains(d.Provides, api) })
}

// isPrepared reports whether an object is a service account that an administrator has made, which the operator uses as it is.
func isPrepared(live *unstructured.Unstructured) bool {
	return live.GetKind() == rbacv1.ServiceAccountKind && live.GetLabels()[olm.OwnerLabel] == "" && live.GetDeletionTimestamp() == nil
}

// mayTake reports whether an install may write over an existing object.
func mayTake(live, desired *unstructured.Unstructured) bool {
	if crd := crdOf(desired); crd != "" && crd == crdOf(live) {
		return true // the roles for an API go with its CRD, whoever has that
	}
	if desired.GroupVersionKind() == olm.ConditionKind {
		return true // it goes with the ClusterServiceVersion of its name, which has a check of its own
	}
	if olm.PackageOf(live) != olm.PackageOf(desired) {
		return false
	}
	// The same package in another namespace may share what is cluster-wide and says nothing of a namespace.
	sameInstall := live.GetLabels()[olm.OwnerNamespaceLabel] == desired.GetLabels()[olm.OwnerNamespaceLabel]
	return sameInstall || desired.GetKind() != "ClusterRoleBinding" && slices.Contains(render.ClusterKinds(), desired.GroupVersionKind().GroupKind())
}

// crdOf returns the name of the CRD that owns an object, or "".
func crdOf(object metav1.Object) string {
	for _, owner := range object.GetOwnerReferences() {
		if strings.EqualFold(owner.Kind, bundle.CRDKind) { // OLM writes it in lower case
			return owner.Name
		}
	}
	return ""
}
