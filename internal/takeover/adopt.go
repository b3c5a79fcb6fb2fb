package takeover

import (
	"fmt"
	"slices"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// takeOver adds the steps for one operator. The receipt comes last, and until then it is judged again.
func (p *planner) takeOver(in *installed) error {
	if in.isPackageServer() || in.csv.DeletionTimestamp != nil {
		return nil
	}
	if err := p.markWorkload(in); err != nil {
		return err
	}
	if entry := release.Installed(p.releases, in.csv); entry != nil {
		p.nameRelease(in, entry.ID) // the way back to OLM takes that off
	} else if in.adopted() {
		if err := p.adopt(in); err != nil {
			return fmt.Errorf("adopt %s: %w", cluster.Describe(in.object), err)
		}
	}
	p.Operators = append(p.Operators, p.describe(in))
	return nil
}

func (p *planner) adopt(in *installed) error {
	r := &release.Release{
		Origin: release.Origin{Namespace: in.csv.Namespace}, Approval: v1alpha1.ApprovalAutomatic,
		Replaces: in.csv.Spec.Replaces, Bundle: p.rebuild(in, in.pkg), Adopted: true,
		Lineage: release.Lineage{Revision: p.revisionOf(in), Cause: release.Adoption, Why: "OLM had installed it"},
	}
	if in.sub != nil {
		r.Origin = release.OriginOf(in.sub, in.sub.Status.InstallPlanGeneration+len(in.line()))
		r.Source = release.Source{Namespace: in.sub.Spec.CatalogSourceNamespace, Name: in.sub.Spec.CatalogSource}
	}
	id, err := r.ID()
	if err != nil {
		return err
	}
	objects, err := render.Install(r.Bundle, in.group, r.Replaces)
	if err != nil {
		return err
	}
	p.steps = append(p.steps, deposit{r})
	if in.sub != nil {
		p.recordPlan(in, r, id)
	}
	for _, desired := range objects {
		p.adoptPart(in, desired)
	}
	p.nameRelease(in, id)
	marked := in.csv.DeepCopy()
	marked.Annotations = p.metadataOf(in.object).Annotations
	p.steps = append(p.steps, acknowledgment{id, release.Receipt{CSV: in.csv.UID, Targets: in.group.Targets, Claims: release.Claims(marked)}, hasRun(in.csv)})
	return nil
}

// revisionOf numbers an operator after the one that it replaces, or after the history from before a return to OLM.
func (p *planner) revisionOf(in *installed) int {
	if entry := release.Installed(p.releases, in.csv); entry != nil {
		return entry.Revision
	} else if in.replaced != nil {
		return p.revisionOf(in.replaced) + 1
	}
	own := slices.DeleteFunc(slices.Clone(p.releases), func(entry release.Entry) bool { return entry.Namespace != in.csv.Namespace })
	if earlier := release.LineOf(own, in.pkg).Current(); earlier != nil && in.pkg != "" {
		return earlier.Revision + 1
	}
	return 1
}

// hasRun reports whether OLM has seen an operator succeed, which makes it one to go back to.
func hasRun(csv *v1alpha1.ClusterServiceVersion) bool {
	return csv.Status.Phase == v1alpha1.CSVPhaseSucceeded || csv.Status.Phase == v1alpha1.CSVPhaseReplacing ||
		slices.ContainsFunc(csv.Status.Conditions, func(c v1alpha1.ClusterServiceVersionCondition) bool { return c.Phase == v1alpha1.CSVPhaseSucceeded })
}

func (p *planner) nameRelease(in *installed, id string) {
	p.edit(in.object, func(m *metav1.ObjectMeta) {
		metav1.SetMetaDataAnnotation(m, olm.ReleaseAnnotation, id)
		if !slices.Contains(m.Finalizers, olm.CleanupFinalizer) {
			m.Finalizers = append(m.Finalizers, olm.CleanupFinalizer)
		}
	})
}

// recordPlan gives the Subscription a complete plan for the release, which keeps that stored once it is replaced or deleted.
func (p *planner) recordPlan(in *installed, r *release.Release, id string) {
	plan := r.InstallPlan(id)
	if repair := in.sub.Annotations[olm.RepairAnnotation]; repair != "" {
		plan.Annotations[olm.RepairAnnotation] = repair
	}
	if slices.ContainsFunc(p.Waiting, func(w Waiting) bool { return w.Namespace == in.sub.Namespace && w.Subscription == in.sub.Name }) {
		plan.Labels = nil // scripts find the plan to approve by the package's label
	}
	if made := p.objects[key{v1alpha1.InstallPlanKind, plan.Namespace, plan.Name}]; made != nil {
		p.edit(made, func(m *metav1.ObjectMeta) { m.Annotations = labels.Merge(m.Annotations, plan.Annotations) })
	} else {
		p.create(plan)
	}
	p.steps = append(p.steps, completion{client.ObjectKeyFromObject(plan), v1alpha1.InstallPlanStatus{
		Phase: v1alpha1.InstallPlanPhaseComplete, Message: "taken over from OLM", CatalogSources: []string{r.Source.Name},
		Conditions: []v1alpha1.InstallPlanCondition{v1alpha1.ConditionMet(v1alpha1.InstallPlanInstalled, new(metav1.NewTime(p.now)))},
	}})
}

// adoptPart has an object count as written for the release, so that a repair leaves alone what it has come to hold.
func (p *planner) adoptPart(in *installed, desired *unstructured.Unstructured) {
	live, owners := p.objects[keyOf(desired)], desired.GetOwnerReferences()
	if len(ownersOf(desired, csvKind)) > 0 {
		owners[0].UID = in.csv.UID
		desired.SetOwnerReferences(owners)
	}
	applied := map[string]string{olm.AppliedAnnotation: cluster.Applied(desired)}
	switch {
	case desired.GetKind() == bundle.CRDKind:
		p.adoptCRD(in, live, applied)
	case !olm.OwnedBy(desired, in.csv):
	case live != nil && (p.holds(keyOf(live), in.line()...) || slices.Contains(p.extrasOf(in), live)):
		p.claim(in, live, applied)
	case live == nil && in.replaced != nil && desired.GroupVersionKind().Group == rbacv1.GroupName && !isAggregated(desired):
		// In mid-upgrade, an operator holds some of its permissions through its predecessor's bindings, which are about to go.
		desired.SetAnnotations(labels.Merge(desired.GetAnnotations(), applied))
		p.steps = append(p.steps, creation{desired})
	}
}

func isAggregated(role *unstructured.Unstructured) bool {
	return slices.ContainsFunc([]string{"admin", "edit", "view"}, func(level string) bool {
		return role.GetLabels()[rbacv1.GroupName+"/aggregate-to-"+level] != ""
	})
}

// adoptCRD goes by the latest of the releases that share a CRD.
func (p *planner) adoptCRD(in *installed, crd *unstructured.Unstructured, applied map[string]string) {
	annotations := p.metadataOf(crd).Annotations
	written, err := semver.Parse(annotations[olm.SchemaVersionAnnotation])
	if annotations[olm.PackageAnnotation] == in.pkg && (err != nil || written.LTE(in.csv.Spec.Version.Version)) {
		p.mark(crd, nil, labels.Merge(applied, labels.Set{olm.SchemaVersionAnnotation: in.csv.Spec.Version.String()}))
	}
}

// claim gives an object the marks of one that the manager has made for an operator.
func (p *planner) claim(in *installed, object *unstructured.Unstructured, annotations map[string]string) {
	p.edit(object, func(m *metav1.ObjectMeta) {
		addMarks(m, olm.OwnerLabels(in.csv), annotations)
		in.addPackage(m)
		isIts := func(owner metav1.OwnerReference) bool { return owner.UID == in.csv.UID }
		if m.Namespace == in.csv.Namespace && !slices.ContainsFunc(m.OwnerReferences, isIts) {
			m.OwnerReferences = append(withoutCSVs(m.OwnerReferences), metav1.OwnerReference{
				APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: csvKind, Name: in.csv.Name, UID: in.csv.UID,
			})
		}
	})
}

func (in *installed) addPackage(m *metav1.ObjectMeta) {
	if in.pkg != "" {
		addMarks(m, map[string]string{olm.PackageLabel(in.pkg, in.csv.Namespace): ""}, map[string]string{olm.PackageAnnotation: in.pkg})
	}
}

func withoutCSVs(owners []metav1.OwnerReference) []metav1.OwnerReference {
	return slices.DeleteFunc(owners, func(owner metav1.OwnerReference) bool { return owner.Kind == csvKind })
}
