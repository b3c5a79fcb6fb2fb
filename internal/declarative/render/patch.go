package render

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/phrase"
)

// A Patch changes rendered objects, as an entry of a kustomization's patches does.
type Patch struct {
	// Target selects the objects. Without it, a strategic merge patch names its object by kind and metadata.name.
	Target *Target `json:"target,omitempty"`
	// Patch is YAML or JSON: a mapping for a strategic merge patch, or a list of operations for a JSON patch.
	Patch string `json:"patch"`
}

// A Target selects the objects that match all of its fields that are set.
type Target struct {
	Group   string `json:"group,omitempty"`
	Version string `json:"version,omitempty"`
	Kind    string `json:"kind,omitempty"`
	// Name and Namespace are regular expressions for the whole name.
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// LabelSelector and AnnotationSelector are written as for "kubectl -l".
	LabelSelector      string `json:"labelSelector,omitempty"`
	AnnotationSelector string `json:"annotationSelector,omitempty"`
}

// patch applies each of the input's patches to the objects as the one before left them.
func (r *rendering) patch(ctx context.Context) error {
	if len(r.Patches) > maxPatches {
		return fmt.Errorf("spec.patches: there are %d, more than the limit of %d", len(r.Patches), maxPatches)
	}
	room := maxPatchGrowth
	for i, patch := range r.Patches {
		field := fmt.Sprintf("spec.patches[%d]", i)
		documents, err := manifest.Parse(field+".patch", []byte(patch.Patch))
		if err != nil {
			return withoutAnchor(err)
		}
		if len(documents) == 0 {
			return fmt.Errorf("%s.patch: it is empty", field)
		}
		for _, document := range documents {
			content, err := decode(document)
			if err != nil {
				return err
			}
			if err := r.applyPatch(ctx, patch.Target, content, &room); err != nil {
				return fmt.Errorf("%s: %w", field, err)
			}
		}
		r.place()
	}
	return nil
}

// An edit returns an object, given as JSON too, as a patch leaves it. It returns nil to remove the object.
type edit func(o object, original []byte) ([]byte, error)

// applyPatch applies one document of a patch, and takes what it adds from room.
func (r *rendering) applyPatch(ctx context.Context, target *Target, content any, room *int) error {
	var change edit
	var err error
	switch content := content.(type) {
	case []any:
		if target == nil {
			return errors.New("a JSON patch needs a target")
		}
		change, err = jsonEdit(ctx, content)
	case map[string]any:
		if target == nil {
			if target, err = targetNamedBy(content); err != nil {
				return err
			}
		}
		change = mergeEdit(content)
	default:
		err = errors.New("patch must be a mapping (a strategic merge patch) or a list of operations (a JSON patch)")
	}
	if err != nil {
		return err
	}
	selects, err := r.selector(*target)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(r.objects, selects) {
		return r.noMatch(*target)
	}
	var kept []object
	for _, o := range r.objects {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !selects(o) {
			kept = append(kept, o)
			continue
		}
		original, err := json.Marshal(o.Object)
		if err != nil {
			return err
		}
		changed, err := change(o, original)
		if err != nil {
			return fmt.Errorf("%s: %w", o, err)
		}
		if changed == nil {
			continue
		}
		if *room -= len(changed) - len(original); *room < 0 {
			return errPatchGrowth
		}
		patched := object{&unstructured.Unstructured{}, o.file}
		if err := utiljson.Unmarshal(changed, &patched.Object); err != nil {
			return fmt.Errorf("%s: the result is no object", o)
		}
		if _, err := sizeOf(patched.Object, maxWork); err != nil {
			return fmt.Errorf("%s: the result is %w", o, err)
		}
		if err := patched.check(); err != nil {
			return fmt.Errorf("the result is not valid: %w", err)
		}
		kept = append(kept, patched)
	}
	r.objects = kept
	return nil
}

var errPatchGrowth = fmt.Errorf("the patches add more than the limit of %d MiB", maxPatchGrowth>>20)

func targetNamedBy(patch map[string]any) (*Target, error) {
	named := unstructured.Unstructured{Object: patch}
	if named.GetKind() == "" || named.GetName() == "" {
		return nil, errors.New("give it a target, or the patch a kind and a metadata.name")
	}
	return &Target{
		Group: named.GroupVersionKind().Group, Kind: named.GetKind(),
		Name: regexp.QuoteMeta(named.GetName()), Namespace: regexp.QuoteMeta(named.GetNamespace()),
	}, nil
}

func (r *rendering) selector(target Target) (func(object) bool, error) {
	name, err := wholeName(target.Name)
	if err != nil {
		return nil, fmt.Errorf("target.name: %w", err)
	}
	namespace, err := wholeName(target.Namespace)
	if err != nil {
		return nil, fmt.Errorf("target.namespace: %w", err)
	}
	byLabel, err := labels.Parse(target.LabelSelector)
	if err != nil {
		return nil, fmt.Errorf("target.labelSelector: %w", err)
	}
	byAnnotation, err := labels.Parse(target.AnnotationSelector)
	if err != nil {
		return nil, fmt.Errorf("target.annotationSelector: %w", err)
	}
	return func(o object) bool {
		kind := o.GroupVersionKind()
		// A patch that was written for the manifests as published names their home.
		relocated := r.home != "" && o.GetNamespace() == r.Namespace && namespace.MatchString(r.home)
		return cmp.Or(target.Group, kind.Group) == kind.Group && cmp.Or(target.Version, kind.Version) == kind.Version &&
			cmp.Or(target.Kind, kind.Kind) == kind.Kind && name.MatchString(o.GetName()) &&
			(relocated || namespace.MatchString(o.GetNamespace())) &&
			byLabel.Matches(labels.Set(o.GetLabels())) && byAnnotation.Matches(labels.Set(o.GetAnnotations()))
	}, nil
}

func wholeName(pattern string) (*regexp.Regexp, error) {
	if _, err := regexp.Compile(pattern); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?:" + cmp.Or(pattern, ".*") + ")$")
}

// noMatch says what the patch could have matched.
func (r *rendering) noMatch(target Target) error {
	var ofKind, kinds []string
	for _, o := range r.objects {
		kinds = append(kinds, o.GetKind())
		if target.Kind == "" || o.GetKind() == target.Kind {
			ofKind = append(ofKind, o.String())
		}
	}
	if len(ofKind) == 0 {
		slices.Sort(kinds)
		return fmt.Errorf("it matches nothing: the release has no %s, only %s", target.Kind, cmp.Or(strings.Join(slices.Compact(kinds), ", "), "nothing"))
	}
	const shown = 10
	ofKind = phrase.Few(ofKind, shown)
	return fmt.Errorf("it matches nothing: the release has %s", strings.Join(ofKind, ", "))
}

// jsonEdit returns the edit of a JSON patch. Its errors are our own, since the library's quote values.
func jsonEdit(ctx context.Context, operations []any) (edit, error) {
	if len(operations) == 0 {
		return nil, errors.New("the JSON patch has no operations")
	}
	steps := make([]jsonpatch.Patch, len(operations))
	for i := range operations {
		data, err := json.Marshal(operations[i : i+1])
		if err == nil {
			steps[i], err = jsonpatch.DecodePatch(data)
		}
		if err != nil {
			return nil, fmt.Errorf("operation %d needs an op (add, remove, replace, move, copy or test), a path, and its value or from", i)
		}
	}
	return func(_ object, document []byte) ([]byte, error) {
		limit := len(document) + maxPatchGrowth
		for i, step := range steps {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			var err error
			if document, err = step.Apply(document); err != nil {
				why := "the object has no such path"
				if errors.Is(err, jsonpatch.ErrTestFailed) {
					why = "the object has another value there"
				}
				path, _ := step[0].Path()
				return nil, fmt.Errorf("operation %d (%s %s): %s", i, step[0].Kind(), path, why)
			}
			if len(document) > limit {
				return nil, errPatchGrowth
			}
		}
		return document, nil
	}, nil
}

// mergeEdit returns the edit of a strategic merge patch. For a kind that is not built in, nothing says how lists
// merge, so they are replaced, as kubectl and kustomize do.
func mergeEdit(patch map[string]any) edit {
	// These select the object, and do not rename it.
	delete(patch, "apiVersion")
	delete(patch, "kind")
	unstructured.RemoveNestedField(patch, "metadata", "name")
	unstructured.RemoveNestedField(patch, "metadata", "namespace")
	return func(o object, original []byte) ([]byte, error) {
		if patch["$patch"] == "delete" {
			return nil, nil
		}
		if typed, err := scheme.Scheme.New(o.GroupVersionKind()); err == nil {
			return mergeStrategically(o, patch, typed)
		}
		data, err := json.Marshal(patch)
		if err != nil {
			return nil, err
		}
		if bytes.Contains(data, []byte(`"$patch":`)) {
			return nil, errors.New("$patch works inside built-in kinds only; use a JSON patch")
		}
		return jsonpatch.MergePatch(original, data)
	}
}

var (
	missingMergeKey = regexp.MustCompile(`does not contain declared merge key: (\w+)$`)
	unknownField    = regexp.MustCompile(`^unable to find api field in struct (\w+) for the json field (".*")$`)
)

// mergeStrategically merges by the type of typed. Its errors are our own, since the library's quote whole mappings.
func mergeStrategically(o object, patch map[string]any, typed runtime.Object) (merged []byte, err error) {
	misfit := errors.New("the patch does not fit the object: a mapping, list or $patch is where the kind has none")
	defer func() {
		if recover() != nil { // The library panics on some lists of the wrong shape.
			err = misfit
		}
	}()
	result, err := strategicpatch.StrategicMergeMapPatch(o.Object, runtime.DeepCopyJSON(patch), typed)
	if err == nil {
		return json.Marshal(result)
	}
	if key := missingMergeKey.FindStringSubmatch(err.Error()); key != nil {
		return nil, fmt.Errorf("an item of a list lacks %q, by which it is merged", key[1])
	}
	if field := unknownField.FindStringSubmatch(err.Error()); field != nil {
		return nil, fmt.Errorf("%s has no field %s", field[1], field[2])
	}
	return nil, misfit
}
