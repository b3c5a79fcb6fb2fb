package takeover

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
	"github.com/operon-dev/operon/internal/takeover/olmtest"
)

// A world is an observation that tests fill, and that steps can be applied to.
type world struct {
	*observation
	*olmtest.OLM
	t      *testing.T
	stored map[string]*release.Release
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, stored: map[string]*release.Release{}, observation: &observation{
		now: time.Now(), objects: map[key]*unstructured.Unstructured{}, groups: map[string]olm.Group{}, groupFaults: map[string]string{},
	}}
	w.OLM = &olmtest.OLM{T: t, Namespace: "olm", Image: "images.invalid/idle", Put: w.put}
	for _, name := range []string{"olm", "home", "team"} {
		w.put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, "kubectl")
	}
	// It is the manager's own, which spares each plan the parsing of that.
	w.put(&apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: csvCRD.name, Annotations: map[string]string{olm.AppliedAnnotation: "own"}}}, "operon")
	w.Start()
	return w
}

func (w *world) put(object client.Object, writer string) {
	kind, err := apiutil.GVKForObject(object, scheme())
	w.must(err)
	object.SetUID(types.UID(fmt.Sprintf("%s-%s-%s", kind.Kind, object.GetNamespace(), object.GetName())))
	open, err := opened(object.DeepCopyObject(), kind)
	w.must(err)
	open.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: writer}})
	w.objects[keyOf(open)] = open
	if group, is := object.(*operatorsv1.OperatorGroup); is {
		w.groups[group.Namespace] = olm.GroupOf(group)
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) plan() *Plan {
	w.t.Helper()
	plan, err := decide(w.observation)
	w.must(err)
	return plan
}

func (w *world) fork() *world {
	seen, forked := *w.observation, *w
	seen.objects, seen.releases = maps.Clone(w.objects), slices.Clone(w.releases)
	forked.observation, forked.stored = &seen, maps.Clone(w.stored)
	return &forked
}

// apply does what the API server would, but for collecting garbage. It replaces objects, so that forks may share them.
func (w *world) apply(steps []step) {
	for _, s := range steps {
		switch s := s.(type) {
		case edit:
			k := key{s.after.Kind, s.after.Namespace, s.after.Name}
			object := w.objects[k].DeepCopy()
			object.SetLabels(s.after.Labels)
			object.SetAnnotations(s.after.Annotations)
			object.SetOwnerReferences(s.after.OwnerReferences)
			object.SetFinalizers(s.after.Finalizers)
			w.objects[k] = object
		case creation:
			if w.objects[keyOf(s.object)] != nil {
				w.t.Fatalf("%v is created, and exists", keyOf(s.object))
			}
			w.objects[keyOf(s.object)] = s.object
		case completion:
			k := key{"InstallPlan", s.plan.Namespace, s.plan.Name}
			w.objects[k] = w.objects[k].DeepCopy()
			w.objects[k].Object["status"] = map[string]any{"phase": string(s.status.Phase)}
		case deposit:
			id, err := s.release.ID()
			w.must(err)
			w.stored[id] = s.release
		case acknowledgment:
			w.releases = append(w.releases, release.Entry{ID: s.id, Origin: w.stored[s.id].Origin, Heading: w.stored[s.id].Heading(), Receipt: &s.receipt})
		case removal:
			delete(w.objects, key{s.object.Kind, s.object.Namespace, s.object.Name})
		}
	}
}
