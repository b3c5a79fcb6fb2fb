package installplan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
)

// The rules of the checks that look at more than schemas.
const (
	ruleUnfit            preflight.Rule = "bundle-unfit"
	ruleAPITaken         preflight.Rule = "api-taken"
	rulePlatform         preflight.Rule = "platform"
	ruleKindUnserved     preflight.Rule = "kind-unserved"
	ruleObjectTaken      preflight.Rule = "object-taken"
	ruleRights           preflight.Rule = "rights-lacking"
	ruleRejected         preflight.Rule = "object-rejected"
	ruleHeld             preflight.Rule = "upgrade-held"
	ruleUnreadable       preflight.Rule = "objects-unreadable"
	ruleMigrationBlocked preflight.Rule = "migration-blocked"
	ruleNewerKept        preflight.Rule = "newer-crd-kept"
	ruleConversionGap    preflight.Rule = "conversion-gap"
	ruleEditReplaced     preflight.Rule = "edit-replaced"
	ruleNotChecked       preflight.Rule = "not-checked"
)

// note makes a finding of a refusal that nobody can accept, and returns any other error. Unless the install is
// thorough, it returns the refusal too: a plan that is refused is checked again and again, so it stops at the first.
func (in *install) note(rule preflight.Rule, err error) error {
	refusal, is := errors.AsType[*cluster.Refusal](err)
	if !is {
		return err
	}
	in.findings = append(in.findings, preflight.Finding{Rule: rule, Severity: preflight.Refusal, About: refusal.Message, Message: refusal.Message, Final: true})
	if in.refusal == nil {
		in.refusal = refusal
	}
	if in.thorough {
		return nil
	}
	return err
}

// subscription returns the release's, or an empty one: a dependency is checked before it has one,
// and its dependent's consent is not its own.
func (in *install) subscription(ctx context.Context) (*v1alpha1.Subscription, error) {
	sub := &v1alpha1.Subscription{}
	if key := (client.ObjectKey{Namespace: in.csv.Namespace, Name: in.release.Subscription}); key.Name != "" {
		if err := in.cluster.Live.Get(ctx, key, sub); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read Subscription %s: %w", key.Name, err)
		}
	}
	return sub, nil
}

func (in *install) judge(findings []preflight.Finding) preflight.Verdict {
	return preflight.Judge(in.csv.Name, findings, preflight.SplitIDs(in.sub.GetAnnotations()[olm.AcceptAnnotation]))
}

func (in *install) refuses(findings []preflight.Finding) bool {
	return len(in.judge(findings).Refusals()) > 0
}

// verdict returns the refusal that the findings amount to, if any.
func (in *install) verdict() error {
	const shown = 5
	if in.refusal != nil {
		return in.refusal
	}
	refusals := in.judge(in.findings).Refusals()
	if len(refusals) == 0 {
		return nil
	}
	var reasons []string
	for _, f := range refusals[:min(len(refusals), shown)] {
		reasons = append(reasons, sentence(f))
	}
	if more := len(refusals) - shown; more > 0 {
		reasons = append(reasons, fmt.Sprintf("%d more are listed by --dry-run", more))
	}
	advice := "It goes on by itself once that is put right"
	if at := slices.IndexFunc(refusals, func(f preflight.Finding) bool { return !f.Final }); at >= 0 {
		advice += fmt.Sprintf("; to go on regardless, put the ID in the Subscription's annotation %s, as --accept %s does", olm.AcceptAnnotation, refusals[at].ID)
	} else if slices.ContainsFunc(refusals, func(f preflight.Finding) bool { return f.Unnamed }) {
		advice += ", which takes an administrator"
	}
	return refuse("%s is refused: %s. %s", in.csv.Name, strings.Join(reasons, ". "), advice)
}

func sentence(f preflight.Finding) string {
	if f.Severity == preflight.Refusal && !f.Final {
		return fmt.Sprintf("%s [%s]", f, f.ID)
	}
	return f.String()
}

// remarks says, for a plan's status, what the checks have found.
func (in *install) remarks() []string {
	const shown = 5
	if in.remarked != "" {
		return []string{in.remarked}
	}
	var remarks []string
	for _, f := range in.judge(in.findings).Findings {
		switch {
		case f.Accepted && f.Severity == preflight.Refusal:
			remarks = slices.Insert(remarks, 0, "accepted: "+sentence(f))
		case f.Refuses():
			remarks = append(remarks, "will be refused: "+sentence(f))
		case f.Severity == preflight.Warning:
			remarks = append(remarks, "warning: "+sentence(f))
		}
	}
	if more := len(remarks) - shown; more > 0 {
		remarks = append(remarks[:shown], fmt.Sprintf("and %d more findings", more))
	}
	return remarks
}

// stopsFirst reports whether a rollout may leave a Deployment with no Pod.
func stopsFirst(spec appsv1.DeploymentSpec) bool {
	rolling := spec.Strategy.RollingUpdate
	if rolling == nil || rolling.MaxUnavailable == nil {
		return spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
	}
	replicas := int(*cmp.Or(spec.Replicas, new(int32(1))))
	unavailable, err := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, replicas, false)
	return err == nil && unavailable >= replicas
}

// warnOfConversionGap tells of a webhook whose author has its Pods end before their successors start.
func (in *install) warnOfConversionGap() {
	for _, deployment := range in.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		if render.Converts(in.csv, deployment.Name) && in.release.Replaces != "" && stopsFirst(deployment.Spec) {
			in.findings = append(in.findings, preflight.Finding{Rule: ruleConversionGap, Severity: preflight.Warning, About: deployment.Name,
				Message: fmt.Sprintf("Deployment %s converts objects and its strategy ends all old Pods first, so reads that need conversion fail until the new ones are ready", deployment.Name)})
		}
	}
}

// warnOfLostEdits names only keys that the bundle has, since no other is replaced.
func (in *install) warnOfLostEdits() {
	for _, s := range in.steps {
		if keys := cluster.LostEdits(s.live, s.desired); len(keys) > 0 && !s.refused {
			object := cluster.Describe(s.desired)
			in.findings = append(in.findings, preflight.Finding{Rule: ruleEditReplaced, Severity: preflight.Warning, About: object,
				Message: fmt.Sprintf("%s gets the release's value for %s, in place of one that may be an edit", object, strings.Join(keys, ", "))})
		}
	}
}
