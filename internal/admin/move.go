package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/resolve"
	"github.com/operon-dev/operon/internal/yamldiff"
)

// A Move is the plan of an upgrade, a rollback or an approval.
type Move struct {
	// Operator is described as it was before.
	Operator Operator `json:"operator"`
	Changes  []Change `json:"changes"`
	// Edit is the change to the Subscription, if there is one.
	Edit *Edit `json:"edit,omitempty"`
	// InstallPlan names the plan that an approval is for.
	InstallPlan string `json:"installPlan,omitempty"`
	// UnderWay is set if the latest revision had yet to end. The hops then follow that one, or take it back.
	UnderWay bool `json:"underWay,omitempty"`
	// Hops are the releases that the manager will install, in order.
	Hops []Hop `json:"hops"`
	// Stays says why it goes no further than that, or nowhere.
	Stays string `json:"stays,omitempty"`
	// Differences lie between the cluster as it is and the last hop.
	Differences []Difference `json:"differences,omitempty"`
	Warnings    []string     `json:"warnings,omitempty"`

	// subscription is as it will be, and history as it was.
	subscription *v1alpha1.Subscription
	history      []release.Revision
	// targets are the namespaces for which the hops' permissions were worked out.
	targets []string
	// account is the service account that bounds the manager's writes, if the caller knows of one.
	account string
}

// A Moved is the result of a [Move]: the operator as it was last seen, and how it got there.
type Moved struct {
	Operator
	// Edit is set once it has been written, even if the move then fails.
	Edit  *Edit  `json:"edit,omitempty"`
	Hops  []Hop  `json:"hops"`
	Stays string `json:"stays,omitempty"`
}

// A Hop is one release of a [Move].
type Hop struct {
	// From is the version before it. A first install has none.
	From    string        `json:"from,omitempty"`
	Version string        `json:"version"`
	CSV     string        `json:"csv"`
	Cause   release.Cause `json:"cause"`
	// Catalog is empty for a release that comes from the manager's own copy.
	Catalog string `json:"catalog,omitempty"`
	// Unchecked says why the caller cannot know the rest, if that is so. There may then be other releases on the way to this one.
	Unchecked string `json:"unchecked,omitempty"`
	// Findings are those of the cluster as it is now, which the hops before this one may yet change.
	Findings []preflight.Finding `json:"findings,omitempty"`
	// Refusal says why the manager would not install it.
	Refusal string `json:"refusal,omitempty"`
	// Permissions are those that it adds.
	Permissions []preflight.Permission  `json:"newPermissions,omitempty"`
	Migrations  []installplan.Migration `json:"migrations,omitempty"`
	// Grants are the manager's phrases for the new permissions of a hop that is unchecked, once it has made a plan.
	Grants []string `json:"grants,omitempty"`
	// Dependencies are installed with it, and Along names the releases that other operators must move to at the same time.
	Dependencies []Release `json:"dependencies,omitempty"`
	Along        []string  `json:"along,omitempty"`
	// NeedsApproval is set if a policy has it wait for an approval of its own, which no upgrade gives.
	NeedsApproval bool `json:"needsApproval,omitempty"`

	// content is what [release.Content] returns for the bundle that was checked.
	content string
}

// String says what the hop does, as a phrase that can follow "would".
func (h Hop) String() string {
	verbs := map[release.Cause]string{release.Install: "install", release.Rollback: "roll back", release.Recovery: "recover"}
	text := fmt.Sprintf("%s from %s to %s", cmp.Or(verbs[h.Cause], "upgrade"), h.From, h.Version)
	switch {
	case h.Cause == release.Repair:
		return "install " + h.Version + " again"
	case h.From == "":
		text = "install " + h.Version
	}
	if h.Catalog != "" {
		text += ", from catalog " + h.Catalog
	}
	return text
}

// Refusal returns the error that the first of some hops to be refused would end in, or nil.
func (m Move) Refusal(hops []Hop) error {
	for _, hop := range hops {
		if hop.Refusal != "" {
			return fmt.Errorf("%s %s is refused: %s", m.Operator.Package, hop.Version, hop.Refusal)
		}
	}
	return nil
}

// An Edit is a change to a Subscription or an instance, for whoever keeps its manifest.
type Edit struct {
	Object Ref `json:"object"`
	// Diff has the lines of YAML that change, under their keys, each marked as in a unified diff.
	Diff string `json:"diff"`
	// ManagedBy is the tool that applies the object from a manifest, if one does.
	ManagedBy *olm.Owner `json:"managedBy,omitempty"`
}

// startMove begins the plan for a package, which must be in just one namespace if none is named.
func (a *Admin) startMove(ctx context.Context, namespace, pkg string) (Move, *record, error) {
	r, err := a.theOne(ctx, namespace, pkg)
	switch {
	case err != nil:
		return Move{}, nil, err
	case r.subscription() == nil && olm.PackageOf(r.csv()) == "":
		return Move{}, nil, fmt.Errorf("%s was applied by hand, and has no Subscription to move it by; apply a ClusterServiceVersion that replaces it", pkg)
	case r.subscription() == nil:
		return Move{}, nil, fmt.Errorf("%s has no Subscription to move it by; 'operon install %[1]s -n %s' makes one", pkg, r.namespace)
	case len(r.subscriptions) > 1:
		return Move{}, nil, fmt.Errorf("%s has two Subscriptions in namespace %s, %s and %s; delete one", pkg, r.namespace, r.subscriptions[0].Name, r.subscriptions[1].Name)
	}
	operators, err := a.describe(ctx, []*record{r})
	if err != nil {
		return Move{}, nil, err
	}
	m := Move{Operator: operators[0], Changes: []Change{}, Hops: []Hop{}, subscription: r.subscription().DeepCopy()}
	m.history, err = a.revisions(ctx, r.namespace, pkg)
	m.UnderWay = head(m.history).Outcome == release.Progressing
	return m, r, err
}

// annotate sets an annotation of the Subscription, or removes it if the value is empty.
func (m *Move) annotate(name, value string) {
	if delete(m.subscription.Annotations, name); value != "" {
		metav1.SetMetaDataAnnotation(&m.subscription.ObjectMeta, name, value)
	}
}

// accept adds to the findings that a Subscription accepts.
func accept(sub *v1alpha1.Subscription, ids []string) {
	if had := preflight.SplitIDs(sub.GetAnnotations()[olm.AcceptAnnotation]); slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(had, id) }) {
		metav1.SetMetaDataAnnotation(&sub.ObjectMeta, olm.AcceptAnnotation, strings.Join(slices.Compact(slices.Sorted(slices.Values(append(had, ids...)))), ","))
	}
}

// findings returns those of all hops, and whether there is a hop and each one's are known.
func (m *Move) findings() (all []preflight.Finding, known bool) {
	for _, hop := range m.Hops {
		if all = append(all, hop.Findings...); hop.Unchecked != "" {
			return nil, false
		}
	}
	return all, len(m.Hops) > 0
}

// checkAccepted refuses an ID that does nothing, since that is more often a slip than a plan.
func checkAccepted(ids []string, findings []preflight.Finding) error {
	for _, id := range ids {
		switch at := slices.IndexFunc(findings, func(f preflight.Finding) bool { return f.ID == id }); {
		case at < 0:
			return fmt.Errorf("--accept names %s, and there is no such finding; %s", id, acceptable(findings))
		case findings[at].Final:
			return fmt.Errorf("the finding %s cannot be accepted: %s", id, findings[at])
		}
	}
	return nil
}

func acceptable(findings []preflight.Finding) string {
	var ids []string
	for _, f := range findings {
		if f.Severity == preflight.Refusal && !f.Final {
			ids = append(ids, f.ID)
		}
	}
	if len(ids) == 0 {
		return "none needs it"
	}
	return "those that it can lift are " + resolve.List(ids)
}

// noteEdit adds the change, if one is needed, that makes a Subscription what the plan has it be.
func (m *Move) noteEdit(before *v1alpha1.Subscription) {
	was, now := steering(before), steering(m.subscription)
	if equality.Semantic.DeepEqual(was, now) {
		return
	}
	change := updateOf(before, m.subscription)
	m.Changes = append(m.Changes, change)
	m.Edit = &Edit{Object: change.Object, Diff: editDiff(was, now), ManagedBy: applierOf(before)}
	m.Warnings = append(m.Warnings, m.Edit.warnings()...)
}

func (e *Edit) warnings() []string {
	if e.ManagedBy == nil {
		return nil
	}
	return []string{fmt.Sprintf("%s belongs to %s, which may undo this change unless its manifest has it too", e.Object, e.ManagedBy)}
}

// steering returns the fields by which the commands move an operator, under the lines of YAML that lead to them.
func steering(sub *v1alpha1.Subscription) map[string]map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, sub.Annotations)
	return map[string]map[string]string{
		"metadata:\n  annotations:": annotations,
		"spec:":                     {"channel": sub.Spec.Channel, "startingCSV": sub.Spec.StartingCSV},
	}
}

func editDiff(was, now map[string]map[string]string) string {
	var lines []string
	for _, heading := range slices.Sorted(maps.Keys(now)) {
		headings := strings.Split(heading, "\n")
		indent := strings.Repeat("  ", len(headings))
		keys := slices.AppendSeq(slices.Collect(maps.Keys(was[heading])), maps.Keys(now[heading]))
		for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
			if was[heading][key] == now[heading][key] {
				continue
			}
			for ; len(headings) > 0; headings = headings[1:] {
				lines = append(lines, " "+headings[0])
			}
			for _, side := range [][2]string{{"-", was[heading][key]}, {"+", now[heading][key]}} {
				if side[1] == "" {
					continue
				}
				for _, line := range yamldiff.Lines(map[string]any{key: side[1]}) {
					lines = append(lines, side[0]+indent+line)
				}
			}
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

// applierOf returns the tool that keeps a Subscription as a manifest has it, or nil.
func applierOf(sub *v1alpha1.Subscription) *olm.Owner {
	bare := sub.DeepCopy()
	delete(bare.Labels, olm.PackageLabel(sub.Spec.Package, sub.Namespace)) // the manager puts it on every one
	return applierOfObject(bare)
}

func applierOfObject(object metav1.Object) *olm.Owner {
	owner := olm.OwnerOf(object)
	if slices.Contains([]olm.OwnerType{olm.OwnerArgoCD, olm.OwnerFlux, olm.OwnerHelm}, owner.Type) {
		return &owner
	}
	// Argo CD may also track by a label that many charts set, so that alone is no sign of it.
	if slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return strings.HasPrefix(entry.Manager, "argocd-") }) {
		labels := object.GetLabels()
		return &olm.Owner{Type: olm.OwnerArgoCD, Name: cmp.Or(labels["argocd.argoproj.io/instance"], labels["app.kubernetes.io/instance"], "that applied it")}
	}
	return nil
}

// head returns the latest revision, which is zero if there is none.
func head(history []release.Revision) release.Revision {
	if len(history) == 0 {
		return release.Revision{}
	}
	return history[len(history)-1]
}
