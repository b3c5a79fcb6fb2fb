package subscription

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/phrase"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/release"
)

// maxGrants bounds the list of a release's new permissions, which stands in an annotation of its plan.
const maxGrants = 100

// settleApproval decides whether the plan for a release waits for approval, and notes what it newly grants.
func (p *pass) settleApproval(ctx context.Context, wanted *release.Release) error {
	wanted.Approval, wanted.ApprovalReason, wanted.Grants = p.sub.GetInstallPlanApproval(), "", nil
	switch wanted.Cause {
	case release.Repair:
		return nil
	case release.Recovery:
		wanted.Approval = v1alpha1.ApprovalAutomatic
		return nil
	}
	if before := cmp.Or(p.line.LastGood(), p.line.Current()); before != nil && p.head != nil {
		old, err := p.load(ctx, before.ID)
		if err != nil {
			return err
		}
		grants, known := newGrants(old, wanted, p.group.Group)
		if wanted.Grants = grants; p.settings.ApproveNewPermissions && (len(grants) > 0 || !known) {
			wanted.ApprovalReason = fmt.Sprintf("it asks for permissions that %s lacks, and %s is Approve", before.CSV, olm.NewPermissionsAnnotation)
		}
	}
	if current := p.current(); current != nil && p.releaseOf(current) != nil && lacksPermissions(current) {
		wanted.ApprovalReason = fmt.Sprintf("permissions of %s have been revoked, and it would grant them again", current.Name)
	}
	if wanted.ApprovalReason != "" || p.next.manual {
		wanted.Approval = v1alpha1.ApprovalManual
	}
	return nil
}

// newGrants lists what one release may do and another may not. It reports false if the new one does not fit the group,
// so that there is no telling.
func newGrants(old, wanted *release.Release, group olm.Group) (grants []string, known bool) {
	after, err := render.Install(wanted.Bundle, group, "")
	if err != nil {
		return nil, false
	}
	before, _ := render.Install(old.Bundle, group, "") // if that does not fit, everything is new
	for _, permission := range preflight.Widened(before, after) {
		for _, line := range permission.Lines() {
			grants = append(grants, fmt.Sprintf("%.500s", permission.Heading()+": "+strings.Replace(line, ": ", " ", 1)))
		}
	}
	grants = phrase.Few(grants, maxGrants)
	return grants, true
}

// lacksPermissions reports whether an operator is held up by a service account, a role or a binding that was taken from it.
func lacksPermissions(csv *v1alpha1.ClusterServiceVersion) bool {
	return csv.Status.Phase == v1alpha1.CSVPhasePending && slices.ContainsFunc(csv.Status.RequirementStatus, func(r v1alpha1.RequirementStatus) bool {
		return (r.Kind == rbacv1.ServiceAccountKind || r.Group == rbacv1.GroupName) && r.Status != v1alpha1.RequirementStatusReasonPresent
	})
}

// wasApprovedWithDependent reports whether a release is the one that another operator's plan named as its dependency.
func (p *pass) wasApprovedWithDependent(wanted *release.Release) bool {
	return wanted.Cause == release.Install && p.head == nil && p.sub.Annotations[olm.GeneratedByAnnotation] != "" && wanted.Bundle.CSV.Name == p.sub.Spec.StartingCSV
}

// approvalMessage puts the commands before the lists, which may be cut off.
func (p *pass) approvalMessage(plan *v1alpha1.InstallPlan) string {
	message := "waiting for approval of " + strings.Join(plan.Spec.ClusterServiceVersionNames, " and ") + p.companions()
	if reason := plan.Annotations[olm.ApprovalReasonAnnotation]; reason != "" {
		message += ", since " + reason
	}
	message += fmt.Sprintf(`: run 'operon approve %s -n %s', or kubectl patch installplan %s -n %[2]s --type merge -p '{"spec":{"approved":true}}'`,
		p.sub.Spec.Package, plan.Namespace, plan.Name)
	if p.repairRefusal != "" {
		message += "; it takes the place of a repair, which is refused: " + p.repairRefusal
	}
	if grants := plan.Annotations[olm.GrantsAnnotation]; grants != "" {
		message += "; new permissions: " + strings.ReplaceAll(grants, "\n", "; ")
	}
	if plan.Status.Message != "" {
		message += "; " + plan.Status.Message
	}
	return message
}
