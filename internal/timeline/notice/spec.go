package notice

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/conceal"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/yamldiff"
)

const (
	hidden = "(hidden)"
	// A value or a spec that is longer is kept as its size and its hash, and a diff that is longer is cut.
	longestValue = 32 << 10
	longestSpec  = 128 << 10
	longestDiff  = 16 << 10
	// deepestSpec bounds the indentation of a diff, which grows with the square of the depth.
	deepestSpec = 64
	namedFields = 3
)

// numbered matches conceal's marks. Their numbers hold for one object, and would differ between two of its versions.
var numbered = regexp.MustCompile(`\(hidden \d+\)`)

// partOfSpec names, for the kinds whose spec cannot change or repeats their owner's, the fields that are followed.
var partOfSpec = map[string][]string{
	"Pod":             nil,
	"ReplicaSet.apps": {"replicas"},
	"ClusterServiceVersion.operators.coreos.com": {"install"},
}

type specState struct {
	// Fields are the JSON of those that are followed, without secrets.
	Fields json.RawMessage `json:"fields"`
	// Version changes whenever one of them does, even a hidden one. It may change with the metadata too.
	Version string `json:"version,omitempty"`
	// Rollout is the annotation with which a Deployment's controller changes the version after each new template.
	Rollout string `json:"rollout,omitempty"`
	// Written has the time of each field manager's latest write, in seconds.
	Written map[string]int64 `json:"written,omitempty"`
}

func specOf(object *unstructured.Unstructured) *specState {
	fields := maps.Clone(object.Object)
	for _, key := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(fields, key)
	}
	if followed, partly := partOfSpec[object.GroupVersionKind().GroupKind().String()]; partly {
		whole, _ := fields["spec"].(map[string]any)
		part := maps.Clone(whole)
		if maps.DeleteFunc(part, func(key string, _ any) bool { return !slices.Contains(followed, key) }); len(part) == 0 {
			return nil
		}
		return &specState{Fields: concealed(map[string]any{"spec": part})}
	}
	if binary, has := fields["binaryData"].(map[string]any); has {
		digests := map[string]any{}
		for key, value := range binary {
			digests[key] = digestOf(fmt.Append(nil, value))
		}
		fields["binaryData"] = digests
	}
	state := &specState{Fields: concealed(fields)}
	switch {
	case !strings.Contains(string(state.Fields), hidden):
	case object.GetGeneration() > 0:
		state.Version, state.Rollout = fmt.Sprint(object.GetGeneration()), object.GetAnnotations()["deployment.kubernetes.io/revision"]
	case object.Object["status"] == nil:
		state.Version = object.GetResourceVersion()
	}
	return state
}

// concealed returns the JSON of some fields, within the limits and without secrets.
func concealed(fields map[string]any) json.RawMessage {
	fields, _ = shortened(fields, 0).(map[string]any)
	object := &unstructured.Unstructured{Object: decode(bounded(fields))} // the search for secrets is slow, so the limit comes first
	return numbered.ReplaceAll(bounded(conceal.Learn([]*unstructured.Unstructured{object}).Object(object)), []byte(hidden))
}

// bounded returns the JSON of some fields or, if that is too long, of its digest.
func bounded(fields map[string]any) json.RawMessage {
	text, _ := json.Marshal(fields) // they are JSON's own types
	if len(text) > longestSpec {
		text, _ = json.Marshal(map[string]string{"(too long to keep)": digestOf(text)})
	}
	return text
}

func digestOf(text []byte) string {
	return fmt.Sprintf("(%d bytes, sha256 %.6x)", len(text), sha256.Sum256(text))
}

// shortened returns a copy with digests in place of what is too long or too deep.
func shortened(value any, depth int) any {
	if depth > deepestSpec {
		text, _ := json.Marshal(value) // it is of JSON's own types
		return digestOf(text)
	}
	switch value := value.(type) {
	case string:
		if len(value) > longestValue {
			return digestOf([]byte(value))
		}
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = shortened(item, depth+1)
		}
		return items
	case map[string]any:
		fields := make(map[string]any, len(value))
		for key, field := range value {
			fields[key] = shortened(field, depth+1)
		}
		return fields
	}
	return value
}

func (s *Sight) changeSince(before *State, clock Clock) []timeline.Entry {
	was, now := before.Spec, s.Spec
	if was == nil || now == nil {
		return nil
	}
	entry := timeline.Entry{Type: timeline.Change, Reason: "Changed"}
	old, fresh := decode(was.Fields), decode(now.Fields)
	switch changed := changedFields("", old, fresh); {
	case len(changed) > 0:
		entry.Message, entry.Diff = strings.Join(changed[:min(len(changed), namedFields)], ", "), clip(yamldiff.Unified(yamldiff.Lines(old), yamldiff.Lines(fresh)), longestDiff)
		if len(changed) > namedFields {
			entry.Message += fmt.Sprintf(" and %d more", len(changed)-namedFields)
		}
	case was.Version == now.Version || was.Rollout != now.Rollout || before.Deleting != s.Deleting:
		return nil
	case s.Guard.Resource == "secrets":
		entry.Message = "a value or the metadata; values are never recorded"
	default:
		entry.Message = "a value that looks secret and is not recorded, or else the metadata"
	}
	author, written := s.authorOf(was, old, fresh, clock.Now)
	entry.By, entry.Time = author, clock.at(written)
	return []timeline.Entry{entry}
}

// decode keeps numbers as they are written. A state that cannot be read has no fields.
func decode(text json.RawMessage) (fields map[string]any) {
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	_ = decoder.Decode(&fields)
	return fields
}

// changedFields returns a phrase for each field that differs, such as "spec.replicas: 3 → 5".
func changedFields(path string, old, fresh any) (phrases []string) {
	oldFields, wasMap := old.(map[string]any)
	freshFields, isMap := fresh.(map[string]any)
	oldItems, _ := old.([]any)
	freshItems, isList := fresh.([]any)
	switch {
	case reflect.DeepEqual(old, fresh):
	case (wasMap || old == nil) && (isMap || fresh == nil):
		keys := slices.AppendSeq(slices.Collect(maps.Keys(oldFields)), maps.Keys(freshFields))
		for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
			phrases = append(phrases, changedFields(strings.TrimPrefix(path+"."+key, "."), oldFields[key], freshFields[key])...)
		}
	case isList && len(oldItems) == len(freshItems):
		for i := range freshItems {
			phrases = append(phrases, changedFields(fmt.Sprintf("%s[%d]", path, i), oldItems[i], freshItems[i])...)
		}
	case isBrief(old) && isBrief(fresh):
		phrases = []string{fmt.Sprintf("%s: %s → %s", path, briefly(old), briefly(fresh))}
	default:
		phrases = []string{path}
	}
	return phrases
}

func isBrief(value any) bool {
	const longest = 80
	switch value := value.(type) {
	case map[string]any, []any:
		return false
	case string:
		return len(value) <= longest && !strings.Contains(value, "\n")
	}
	return true
}

func briefly(value any) string {
	switch value {
	case nil:
		return "(none)"
	case "":
		return `""`
	}
	return fmt.Sprint(value)
}
