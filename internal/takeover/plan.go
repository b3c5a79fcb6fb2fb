package takeover

import (
	"cmp"
	"fmt"
	"strings"
	"sync"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	formatAnnotation = "operon.dev/takeover-format"
	format           = "1"
	// controllersAnnotation on the record tells OLM's Deployments as they were from the same after a restart.
	controllersAnnotation = "operon.dev/olm-controllers"
)

var scheme = sync.OnceValue(olm.NewScheme)

// A Plan is what a takeover would do.
type Plan struct {
	Controllers Controllers `json:"controllers,omitempty"`
	// Due is unset if OLM has never run here, or not since the last takeover. The rest is then empty.
	Due       bool       `json:"due"`
	Operators []Operator `json:"operators,omitempty"`
	Waiting   []Waiting  `json:"waiting,omitempty"`
	Cleared   []Cleared  `json:"cleared,omitempty"`
	Notes     []string   `json:"notes,omitempty"`

	steps []step
	// What follows is for [Plan.Upgrades].
	catalogNamespace string
	installed        []*installed
	subscriptions    []*v1alpha1.Subscription
}

// An Operator is a ClusterServiceVersion that OLM ran.
type Operator struct {
	Namespace string `json:"namespace"`
	CSV       string `json:"csv"`
	// Package is empty if it counts as applied by hand.
	Package      string `json:"package,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	// Obstacle says why it cannot be adopted, and what becomes of it. It is empty for one that is adopted.
	Obstacle string   `json:"obstacle,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

// Waiting is a release that an unfinished InstallPlan of OLM's would install.
type Waiting struct {
	Namespace    string `json:"namespace"`
	Plan         string `json:"plan"`
	Subscription string `json:"subscription"`
	CSV          string `json:"csv"`
	Approved     bool   `json:"approved"`
}

// Cleared is an object that is deleted.
type Cleared struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Part says what it is a part of, as a phrase.
	Part string `json:"part"`
}

// A planner makes a plan from an observation, which it does not change.
type planner struct {
	*observation
	*Plan
	rights grants
	// plans are OLM's.
	plans []*v1alpha1.InstallPlan
	// held has the objects that go with each operator.
	held map[*installed][]*unstructured.Unstructured
	// edited has the metadata of objects as the steps so far leave it.
	edited map[key]*metav1.PartialObjectMetadata
}

// decide does no I/O. The steps come in an order in which nothing is deleted that something still depends on.
func decide(seen *observation) (*Plan, error) {
	p := &planner{observation: seen, Plan: &Plan{Controllers: seen.controllers, Due: seen.due()}, edited: map[key]*metav1.PartialObjectMetadata{}}
	if !p.Due {
		return p.Plan, nil
	}
	p.catalogNamespace = olm.Namespace
	if record := p.objects[recordKey]; record != nil {
		if found := record.GetAnnotations()[formatAnnotation]; found != format {
			return nil, fmt.Errorf("%s has format %q, and this version of Operon reads format %s: use a newer one", cluster.Describe(record), found, format)
		}
		p.catalogNamespace = cmp.Or(record.GetAnnotations()[olm.CatalogNamespaceAnnotation], olm.Namespace)
	}
	for _, c := range p.controllers {
		p.catalogNamespace = cmp.Or(c.catalogs, p.catalogNamespace)
	}
	p.rights.add(p.all("Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"))
	for _, plan := range p.all(v1alpha1.InstallPlanKind) {
		if plan.GetAnnotations()[olm.ReleaseAnnotation] == "" {
			p.plans = append(p.plans, as[v1alpha1.InstallPlan](plan))
		}
	}
	p.findOperators()
	if p.objects[key{"Namespace", "", olm.Namespace}] == nil {
		p.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: olm.Namespace}})
	}
	for _, operator := range p.installed {
		p.judge(operator)
	}
	p.keepPlansWaiting()
	for _, operator := range p.installed {
		if err := p.takeOver(operator); err != nil {
			return nil, err
		}
	}
	p.clearPackageServer()
	p.clearCatalogs()
	p.clearCopies()
	return p.Plan, p.finish()
}

// finish removes the reasons for which a takeover is [observation.due].
func (p *planner) finish() error {
	annotations := map[string]string{
		formatAnnotation: format, controllersAnnotation: strings.Join(p.controllers.revisions(), ","), olm.CatalogNamespaceAnnotation: p.catalogNamespace,
	}
	if p.catalogNamespace != olm.Namespace {
		p.Notes = append(p.Notes, fmt.Sprintf("the catalogs of namespace %s stay visible to every namespace, as do those of %s", p.catalogNamespace, olm.Namespace))
	}
	if record := p.objects[recordKey]; record != nil {
		p.mark(record, nil, annotations)
	} else {
		p.create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace: olm.Namespace, Name: olm.TakeoverRecord, Labels: map[string]string{olm.ManagedLabel: "true"}, Annotations: annotations,
		}})
	}
	if role := p.objects[editRole]; role != nil {
		p.clear(role, "the right of edit and admin to subscribe")
	}
	return p.keepCRDs()
}

func (p *planner) create(object runtime.Object) {
	open := &unstructured.Unstructured{}
	_ = scheme().Convert(object, open, nil) // the scheme has the kinds that are created
	delete(open.Object, "status")
	p.steps = append(p.steps, creation{open})
}

func (p *planner) metadataOf(object *unstructured.Unstructured) *metav1.PartialObjectMetadata {
	if known := p.edited[keyOf(object)]; known != nil {
		return known
	}
	m := cluster.Metadata(object.GroupVersionKind())
	m.ObjectMeta = metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), Labels: object.GetLabels(), Annotations: object.GetAnnotations(),
		OwnerReferences: object.GetOwnerReferences(), Finalizers: object.GetFinalizers(),
	}
	return m
}

// edit adds the step that changes an object's metadata, if change does anything.
func (p *planner) edit(object *unstructured.Unstructured, change func(*metav1.ObjectMeta)) {
	before := p.metadataOf(object)
	after := before.DeepCopy()
	if change(&after.ObjectMeta); !equality.Semantic.DeepEqual(before, after) {
		p.edited[keyOf(object)] = after
		p.steps = append(p.steps, edit{before, after})
	}
}

// mark adds labels and annotations to an object, and the label by which the manager's cache selects it.
func (p *planner) mark(object *unstructured.Unstructured, tags, annotations map[string]string) {
	p.edit(object, func(m *metav1.ObjectMeta) { addMarks(m, tags, annotations) })
}

func addMarks(m *metav1.ObjectMeta, tags, annotations map[string]string) {
	m.Labels, m.Annotations = labels.Merge(m.Labels, tags), labels.Merge(m.Annotations, annotations)
	m.Labels[olm.ManagedLabel] = "true"
}
