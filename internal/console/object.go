package console

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/conceal"
	"github.com/operon-dev/operon/internal/console/form"
	"github.com/operon-dev/operon/internal/console/tree"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/timeline"
)

// A subject is the kind or the object that a path names.
type subject struct {
	timeline.Object
	mapping *meta.RESTMapping
	// kind is empty, and its Operator nil, unless an installed operator provides it.
	kind kind
	// kinds are all that serve its namespace.
	kinds []kind
}

func (v *visit) subject() (*subject, error) {
	named := schema.ParseGroupKind(v.PathValue("kind"))
	s := &subject{Object: timeline.Object{Group: named.Group, Kind: named.Kind, Namespace: v.Namespace, Name: v.PathValue("name")}}
	s.kinds, _ = v.kinds(v.Namespace) // they only add to what the API server tells
	if at := slices.IndexFunc(s.kinds, func(k kind) bool { return k.ID() == named.String() }); at >= 0 {
		s.kind = s.kinds[at]
	}
	var err error
	if s.mapping, err = v.c.RESTMapper().RESTMapping(named, s.kind.Version); err != nil {
		return nil, err
	}
	if s.mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		s.Namespace = ""
	} else if s.Namespace == "" {
		s.Namespace = metav1.NamespaceDefault
	}
	return s, nil
}

// isCustom reports whether the kind is an operator's, and not Kubernetes' own, which the console only shows.
func (s *subject) isCustom() bool { return !clientgoscheme.Scheme.IsGroupRegistered(s.Group) }

func (v *visit) mayChange(verb string, s *subject) bool {
	return s.isCustom() && v.c.may(v.Context(), verb, s.mapping.Resource.GroupResource(), s.Namespace)
}

func (v *visit) read(s *subject) (*unstructured.Unstructured, error) {
	object := new(unstructured.Unstructured)
	object.SetGroupVersionKind(s.mapping.GroupVersionKind)
	return object, v.c.Get(v.Context(), client.ObjectKey{Namespace: s.Namespace, Name: s.Name}, object)
}

type condition struct {
	Type, Status, Reason, Message string
	Since                         time.Time
}

func conditionsOf(object *unstructured.Unstructured) (conditions []condition) {
	listed, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", "conditions") // an operator's status may have any shape
	items, _ := listed.([]any)
	for _, item := range items {
		fields, _ := item.(map[string]any)
		text := func(key string) string { text, _ := fields[key].(string); return text }
		since, _ := time.Parse(time.RFC3339, text("lastTransitionTime")) // zero is not shown
		conditions = append(conditions, condition{cmp.Or(text("type"), text("phase")), text("status"), text("reason"), text("message"), since})
	}
	return conditions
}

type fact struct{ Label, Value string }

// factsOf returns the fields of a status that its descriptors name, or else those that are single values.
func factsOf(object *unstructured.Unstructured, k kind) (facts []fact) {
	status, _ := object.Object["status"].(map[string]any)
	add := func(label string, value any) {
		if items, isList := value.([]any); isList && len(items) > 0 && !slices.ContainsFunc(items, isCompound) {
			value = strings.Trim(fmt.Sprint(items), "[]")
		}
		if value != nil && !isCompound(value) {
			facts = append(facts, fact{label, fmt.Sprint(value)})
		}
	}
	for _, d := range k.StatusDescriptors {
		if value, _, _ := unstructured.NestedFieldNoCopy(status, strings.Split(d.Path, ".")...); !form.Has(d, "password") && !form.Has(d, "hidden") {
			add(cmp.Or(d.DisplayName, d.Path), value)
		}
	}
	if len(k.StatusDescriptors) == 0 {
		for _, key := range slices.Sorted(maps.Keys(status)) {
			if key != "observedGeneration" {
				add(form.Label(key), status[key])
			}
		}
	}
	return facts
}

func isCompound(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}

// shownYAML hides the values of a Secret.
func (s *subject) shownYAML(object *unstructured.Unstructured) string {
	shown := object.DeepCopy()
	shown.SetManagedFields(nil)
	unstructured.RemoveNestedField(shown.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	if s.mapping.Resource.GroupResource() == corev1.Resource("secrets") {
		shown.SetKind("Secret") // it is as the link has spelled it
		shown.SetAnnotations(nil)
		shown.Object = conceal.Learn([]*unstructured.Unstructured{shown}).Object(shown)
	}
	text, _ := yaml.Marshal(shown.Object) // it was decoded from JSON
	return string(text)
}

func objectPage(v *visit) error {
	s, err := v.subject()
	if err != nil {
		return err
	}
	v.Live = 2
	object, err := v.read(s)
	if apierrors.IsNotFound(err) {
		return v.show("gone", s.Name, struct {
			timeline.Object
			Recent recent
		}{s.Object, v.recent(s.Object)})
	} else if err != nil {
		return err
	}
	page := struct {
		*tree.Node
		Operator           *offer.InstalledStatus
		Owners             []timeline.Object
		Conditions         []condition
		Facts              []fact
		Unread             []string
		Recent             recent
		YAML               string
		MayEdit, MayDelete bool
	}{
		Operator: s.kind.Operator, Conditions: conditionsOf(object), Facts: factsOf(object, s.kind), Recent: v.recent(s.Object), YAML: s.shownYAML(object),
		MayEdit: v.mayChange("patch", s), MayDelete: v.mayChange("delete", s),
	}
	for _, owner := range object.GetOwnerReferences() {
		page.Owners = append(page.Owners, timeline.Object{Group: schema.FromAPIVersionAndKind(owner.APIVersion, "").Group, Kind: owner.Kind, Namespace: s.Namespace, Name: owner.Name})
	}
	var custom []schema.GroupVersionKind
	for _, k := range s.kinds {
		custom = append(custom, k.gvk())
	}
	family, err := tree.Read(v.Context(), v.c, object, custom)
	if err != nil {
		return err
	}
	page.Node, page.Unread = family.Arrange(v.Param("group"), v.number("page")), family.Unread
	return v.show("object", s.Name, page)
}

func deletePage(v *visit) error {
	s, err := v.subject()
	if err != nil {
		return err
	} else if !s.isCustom() {
		return errNoPage
	}
	object, err := v.read(s)
	if err != nil {
		return err
	}
	page := struct {
		preview
		timeline.Object
		Mistyped bool
	}{Object: s.Object}
	confirmed := page.confirmed(v, object.GetUID())
	if page.Mistyped = confirmed && v.PostFormValue("name") != s.Name; confirmed && !page.Mistyped {
		if page.Failure = v.c.Delete(v.Context(), object, client.Preconditions{UID: new(object.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationBackground)); page.Failure == nil {
			return v.redirect(objectLink(s.Object))
		}
	} else if v.Method == http.MethodGet {
		page.Failure = v.c.Delete(v.Context(), object, client.DryRunAll)
	}
	return v.show("delete", "Delete "+s.Name, page)
}
