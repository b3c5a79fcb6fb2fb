package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/console/form"
	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/yamldiff"
)

// fieldOwner is the console's name as a field manager.
const fieldOwner = "operon-console"

// An editor is the page on which an object is made or changed. All its state travels with the browser's form.
type editor struct {
	*subject
	// Document is the object as JSON, and Original is what that was when an edit began.
	Document, Original string
	// Form is nil if the object is shown as YAML.
	Form     *form.Field
	YAML     string
	HasForm  bool
	About    string
	Examples []string
	// Faults are why it was refused. Checked is set if a dry run has passed, and Diff is then what that would change.
	Faults  []string
	Checked bool
	Diff    string

	object *unstructured.Unstructured
	shape  form.Shape
}

// schemaOf reads the API server's OpenAPI, which every user may, unlike the CustomResourceDefinition. It is nil if there is none.
func (v *visit) schemaOf(s *subject) *apiextensionsv1.JSONSchemaProps {
	kind := s.mapping.GroupVersionKind
	text, err := v.c.discovery.RESTClient().Get().AbsPath("/openapi/v3/apis", kind.Group, kind.Version).SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(v.Context())
	var document struct {
		Components struct{ Schemas map[string]json.RawMessage }
	}
	if err != nil || json.Unmarshal(text, &document) != nil {
		return nil
	}
	for name, raw := range document.Components.Schemas {
		var props apiextensionsv1.JSONSchemaProps
		if strings.HasSuffix(name, "."+kind.Version+"."+kind.Kind) && json.Unmarshal(raw, &props) == nil {
			return &props
		}
	}
	return nil
}

// examples returns those that the operator gives of the kind.
func (s *subject) examples() (examples []*unstructured.Unstructured) {
	if s.kind.Operator == nil {
		return nil
	}
	for _, fields := range s.kind.Operator.Examples {
		if example := (&unstructured.Unstructured{Object: fields}); example.GroupVersionKind() == s.mapping.GroupVersionKind {
			examples = append(examples, example)
		}
	}
	return examples
}

// editable returns what a person writes of an object, and its UID, which keeps an edit from landing on a successor.
func editable(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	for _, path := range [][]string{
		{"status"}, {"metadata", "managedFields"}, {"metadata", "resourceVersion"}, {"metadata", "generation"}, {"metadata", "creationTimestamp"},
		{"metadata", "annotations", corev1.LastAppliedConfigAnnotation},
	} {
		unstructured.RemoveNestedField(object.Object, path...)
	}
	if len(object.GetAnnotations()) == 0 {
		object.SetAnnotations(nil)
	}
	return object
}

func jsonOf(object *unstructured.Unstructured) string {
	text, _ := json.Marshal(object.Object) // it holds nothing but JSON's own types
	return string(text)
}

func editorPage(v *visit) error {
	s, err := v.subject()
	if err != nil {
		return err
	} else if !s.isCustom() {
		return errNoPage
	}
	e := &editor{subject: s, About: s.kind.Description, shape: form.Shape{Schema: v.schemaOf(s), Descriptors: s.kind.SpecDescriptors, Name: s.Name == "", Namespace: s.Name == "" && s.Namespace != ""}}
	e.HasForm = e.shape.Schema != nil
	for _, example := range s.examples() {
		e.Examples = append(e.Examples, cmp.Or(example.GetName(), "unnamed"))
	}
	if v.Method == http.MethodGet {
		err = e.open(v)
	} else if saved, errSubmit := e.submit(v); saved != nil {
		return v.redirect(objectLink(*saved))
	} else {
		err = errSubmit
	}
	if err != nil {
		return err
	}
	e.Document = jsonOf(e.object)
	if s.Name != "" {
		return v.show("editor", "Edit "+s.Name, e)
	}
	return v.show("editor", "Create "+s.Kind, e)
}

func (e *editor) open(v *visit) error {
	if e.Name != "" {
		live, err := v.read(e.subject)
		if err != nil {
			return err
		}
		e.object = editable(live)
		e.Original = jsonOf(e.object)
		e.object.SetUID("")
	} else {
		e.object = &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{}}}
		if examples := e.examples(); v.number("example") < len(examples) {
			e.object = editable(examples[v.number("example")])
		} else if e.HasForm && e.shape.Schema.Properties["spec"].Type != "object" {
			delete(e.object.Object, "spec")
		}
		e.object.SetGroupVersionKind(e.mapping.GroupVersionKind)
		e.object.SetNamespace(e.Namespace)
	}
	e.present(e.HasForm && v.Param("mode") != "yaml")
	return nil
}

func (e *editor) present(asForm bool) {
	if e.Form = nil; asForm {
		e.Form = e.shape.Build(e.object.Object)
		return
	}
	text, _ := yaml.Marshal(e.object.Object) // it holds nothing but JSON's own types
	e.YAML = string(text)
}

// submit takes in what was typed, and does what the button says. It returns the object if that was saved.
func (e *editor) submit(v *visit) (*timeline.Object, error) {
	e.object, e.Original = new(unstructured.Unstructured), v.PostFormValue("original")
	if err := e.object.UnmarshalJSON([]byte(v.PostFormValue("document"))); err != nil {
		return nil, badRequest("the form is incomplete; open it again")
	}
	asForm := !v.PostForm.Has("yaml") && e.HasForm
	if asForm {
		e.Form = e.shape.Build(e.object.Object)
		e.Faults = e.Form.Read(v.PostForm, e.object.Object)
	} else if err := e.readYAML(v.PostFormValue("yaml")); err != nil {
		e.Faults = []string{err.Error()}
	}
	if len(e.Faults) > 0 {
		e.object = new(unstructured.Unstructured)
		return nil, e.object.UnmarshalJSON([]byte(v.PostFormValue("document"))) // the fields keep what was typed
	}
	action, item, _ := strings.Cut(v.PostFormValue("do"), " ")
	switch action {
	case "form", "yaml":
		e.present(action == "form" && e.HasForm)
		return nil, nil
	case "add", "remove":
		if asForm {
			e.Form.Resize(e.object.Object, item, action == "add")
			e.present(true)
			e.Form.Focus(item)
		}
		return nil, nil
	}
	if asForm {
		e.present(true)
	}
	result, err := e.write(v, action != "save")
	if apierrors.IsUnauthorized(err) {
		return nil, err
	} else if e.Checked = err == nil; err != nil {
		e.blame(err)
	} else if action == "save" {
		return &timeline.Object{Group: e.Group, Kind: e.Kind, Namespace: result.GetNamespace(), Name: result.GetName()}, nil
	}
	return nil, nil
}

func (e *editor) readYAML(text string) error {
	e.YAML = text
	documents, err := manifest.Parse("YAML", []byte(text))
	if err != nil {
		return err
	}
	if documents = slices.DeleteFunc(documents, manifest.Document.Empty); len(documents) != 1 {
		return fmt.Errorf("the YAML must be one object, and has %d", len(documents))
	}
	object := new(unstructured.Unstructured)
	if err := documents[0].Decode(object); err != nil {
		return err
	}
	if object.GroupVersionKind() != e.mapping.GroupVersionKind {
		return fmt.Errorf("this page is for apiVersion %s and kind %s", e.mapping.GroupVersionKind.GroupVersion(), e.Kind)
	}
	if object.SetNamespace(cmp.Or(object.GetNamespace(), e.Namespace)); e.Name != "" && (object.GetName() != e.Name || object.GetNamespace() != e.Namespace) {
		return errors.New("the name and the namespace of an object cannot be changed")
	}
	e.object = object
	return nil
}

// write creates the object, or patches just the fields that were edited, so that it undoes nobody's change to the others.
func (e *editor) write(v *visit, dryRun bool) (*unstructured.Unstructured, error) {
	writer := client.WithFieldValidation(client.WithFieldOwner(v.c, fieldOwner), metav1.FieldValidationStrict)
	if dryRun {
		writer = client.NewDryRunClient(writer)
	}
	result, before := e.object.DeepCopy(), new(unstructured.Unstructured)
	var err error
	if e.Name == "" {
		result.SetNamespace(cmp.Or(result.GetNamespace(), e.Namespace))
		err = writer.Create(v.Context(), result)
	} else if before, err = v.read(e.subject); err == nil {
		original := new(unstructured.Unstructured)
		if original.UnmarshalJSON([]byte(e.Original)) != nil || original.GetUID() != before.GetUID() {
			return nil, errors.New("the object was deleted and made again since this page was opened; open it anew")
		}
		result.SetUID(original.GetUID())
		spareUnseen(original.Object, result.Object, before.Object)
		err = writer.Patch(v.Context(), result, client.MergeFrom(original))
	}
	if err == nil {
		was, now := editable(before), editable(result)
		was.SetUID("")
		now.SetUID("")
		e.Diff = yamldiff.Unified(yamldiff.Lines(was.Object), yamldiff.Lines(now.Object))
	}
	return result, err
}

// spareUnseen puts back, empty, each mapping that an edit has removed and that has fields which the user never saw.
// The patch then removes only those that they did.
func spareUnseen(original, edited, live map[string]any) (hasUnseen bool) {
	for key, value := range live {
		_, seen := original[key]
		was, wasMap := original[key].(map[string]any)
		now, isMap := value.(map[string]any)
		hasUnseen = hasUnseen || !seen
		if kept, stays := edited[key].(map[string]any); stays {
			spareUnseen(was, kept, now)
		} else if spared := map[string]any{}; edited[key] == nil && wasMap && isMap && spareUnseen(was, spared, now) {
			edited[key], hasUnseen = spared, true
		}
	}
	return hasUnseen
}

// blame shows each cause of a refusal, and at its field too.
func (e *editor) blame(err error) {
	// The refusal of a patch repeats the whole object before it names the field.
	if _, unknown, is := strings.Cut(err.Error(), "strict decoding error: "); is {
		e.Faults = strings.Split(unknown, ", ")
		return
	}
	refusal, isStatus := errors.AsType[*apierrors.StatusError](err)
	if !isStatus || refusal.Status().Details == nil || len(refusal.Status().Details.Causes) == 0 {
		e.Faults = []string{err.Error()}
		return
	}
	for _, cause := range refusal.Status().Details.Causes {
		if cause.Field == "" || cause.Field == "<nil>" {
			if !strings.Contains(cause.Message, "some validation rules were not checked") {
				e.Faults = append(e.Faults, cause.Message)
			}
			continue
		}
		if e.Faults = append(e.Faults, cause.Field+": "+cause.Message); e.Form != nil {
			e.Form.Blame(cause.Field, cause.Message)
		}
	}
}
