package olm

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClusterConfig is the name of the OLMConfig whose annotations are the defaults of every Subscription's [Settings].
const ClusterConfig = "cluster"

// The annotations on a Subscription that steer its upgrades.
const (
	// DeadlineAnnotation is how long a release may take to succeed, as a duration.
	DeadlineAnnotation = "operon.dev/upgrade-deadline"
	// SoakAnnotation is how long a release must stay healthy before it takes the place of another, as a duration.
	SoakAnnotation = "operon.dev/upgrade-soak"
	// NewPermissionsAnnotation is [AllowNewPermissions] or [ApproveNewPermissions]. An OperatorGroup may have it too.
	NewPermissionsAnnotation = "operon.dev/new-permissions"
	// RetryAnnotation has the releases that failed tried once more, for each new value.
	RetryAnnotation = "operon.dev/retry"
	// AcceptAnnotation holds the IDs of the findings that are not to refuse a plan, with commas.
	AcceptAnnotation = "operon.dev/accept"
	// RevisionAnnotation says which revision is meant by an exact [VersionAnnotation] that several have.
	// On an InstallPlan it is the number of the plan's own revision.
	RevisionAnnotation = "operon.dev/revision"
)

// The annotations on an InstallPlan that tell of its revision. They are for people, and the manager decides nothing by them.
const (
	// CauseAnnotation says why the plan was made: Install, Upgrade, Rollback, Recovery, Repair or Adoption.
	CauseAnnotation = "operon.dev/cause"
	// GrantsAnnotation lists what the plan grants beyond the release that it replaces, one permission to a line.
	GrantsAnnotation = "operon.dev/grants"
	// ApprovalReasonAnnotation says why the plan needs approval although its Subscription is Automatic.
	ApprovalReasonAnnotation = "operon.dev/approval-reason"
)

// The values of [NewPermissionsAnnotation].
const (
	AllowNewPermissions   = "Allow"
	ApproveNewPermissions = "Approve"
)

// What holds where no annotation says otherwise.
const (
	DefaultDeadline = 5 * time.Minute
	DefaultSoak     = 5 * time.Second
)

// Settings say how one Subscription is upgraded.
type Settings struct {
	Deadline, Soak time.Duration
	// ApproveNewPermissions is set if an upgrade that widens the operator's permissions must wait for approval.
	ApproveNewPermissions bool
	// Faults has a sentence for each annotation that cannot be read, which says what holds in its stead.
	Faults []string
}

// SettingsOf reads the annotations of the OLMConfig, an OperatorGroup and a Subscription. Any may be nil.
func SettingsOf(config, group, sub map[string]string) Settings {
	const ofConfig, ofGroup, ofSub = "OLMConfig " + ClusterConfig, "the OperatorGroup", "the Subscription"
	s := Settings{Deadline: DefaultDeadline, Soak: DefaultSoak}
	s.readDuration(&s.Deadline, DeadlineAnnotation, time.Second, config, ofConfig)
	s.readDuration(&s.Deadline, DeadlineAnnotation, time.Second, sub, ofSub)
	s.readDuration(&s.Soak, SoakAnnotation, 0, config, ofConfig)
	s.readDuration(&s.Soak, SoakAnnotation, 0, sub, ofSub)
	s.readPolicy(config, ofConfig)
	s.readPolicy(group, ofGroup)
	s.readPolicy(sub, ofSub)
	for _, name := range []string{DeadlineAnnotation, SoakAnnotation} {
		if text, has := group[name]; has {
			s.fault(name, ofGroup, text, "has no effect there: put it on the Subscription or on "+ofConfig)
		}
	}
	return s
}

func (s *Settings) readDuration(into *time.Duration, name string, least time.Duration, annotations map[string]string, owner string) {
	text, has := annotations[name]
	if !has {
		return
	}
	if value, err := time.ParseDuration(strings.TrimSpace(text)); err == nil && value >= least {
		*into = value
		return
	}
	s.fault(name, owner, text, fmt.Sprintf("is no duration of at least %s, such as 30s or 10m, and is passed over", least))
}

// readPolicy takes the strictest of all, and what it cannot read for strict.
func (s *Settings) readPolicy(annotations map[string]string, owner string) {
	text, has := annotations[NewPermissionsAnnotation]
	if !has || strings.TrimSpace(text) == AllowNewPermissions {
		return
	}
	s.ApproveNewPermissions = true
	if strings.TrimSpace(text) != ApproveNewPermissions {
		s.fault(NewPermissionsAnnotation, owner, text, "is neither Allow nor Approve, and counts as Approve")
	}
}

func (s *Settings) fault(name, owner, text, what string) {
	s.Faults = append(s.Faults, fmt.Sprintf("the annotation %s of %s, %.60q, %s", name, owner, text, what))
}

// PinnedRevision returns the number in a Subscription's [RevisionAnnotation], or 0 if it has none.
func PinnedRevision(sub metav1.Object) (int, error) {
	text := strings.TrimSpace(sub.GetAnnotations()[RevisionAnnotation])
	if text == "" {
		return 0, nil
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 1 {
		return 0, fmt.Errorf("the annotation %s, %.60q, is no number of a revision: 'operon history' lists them", RevisionAnnotation, text)
	}
	return number, nil
}
