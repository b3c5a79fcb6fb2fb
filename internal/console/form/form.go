// Package form makes a form from a kind's schema and descriptors, and puts what was typed back into the object.
//
// A field that was not touched is not written, so whatever the form cannot express stays as it was.
// It checks only that a text can be read. The API server's dry run is the judge of the rest.
package form

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/offer"
)

const (
	// deepestEmpty is how deep a part of the schema that the object does not use is laid out. Below that it is YAML.
	deepestEmpty = 3
	// Past mostFields, or with more than mostItems, the rest is YAML too.
	mostFields, mostItems = 1500, 50
	// fewFields are all shown at once.
	fewFields = 6

	descriptorPrefix = "urn:alm:descriptor:com.tectonic.ui:"
)

type props = apiextensionsv1.JSONSchemaProps

// A Control is how a field is shown.
type Control string

// The controls.
const (
	Text     Control = "text"
	Password Control = "password"
	Number   Control = "number"
	Choice   Control = "choice"
	// Prose is text of several lines, and Lines a list with an item on each.
	Prose Control = "prose"
	Lines Control = "lines"
	YAML  Control = "yaml"
	Group Control = "group"
	List  Control = "list"
)

// A Field is one control, or a group or a list of others.
type Field struct {
	// Name is that of the control, and differs for every field. Path is how the API server names the field.
	Name, Path  string
	Label, Help string
	Control     Control
	Value       string
	// Default is what the API server fills in.
	Default  string
	Options  []string
	Min, Max string
	Required bool
	Error    string
	// Fields are those that matter or have a value, or the items of a list. More are the others.
	Fields, More []*Field
	// Open and MoreOpen say whether to unfold it, and those others. Focused is set where the user was at work.
	Open, MoreOpen, Focused bool

	// at leads to it, by keys and indexes.
	at     []any
	schema props
	// rank orders the fields of a group, and advanced sends one to More.
	rank     int
	advanced bool
	// demanding is shared by the fields of a form. It holds the paths of the groups that require a field.
	demanding map[string]bool
}

// A Shape is what a form is made from.
type Shape struct {
	// Schema is that of the whole kind.
	Schema *props
	// Descriptors are for its spec.
	Descriptors []offer.Descriptor
	// Name and Namespace say whether those can be chosen.
	Name, Namespace bool
}

type builder struct {
	Shape
	fields    int
	demanding map[string]bool
}

// Build returns the form of an object. The fields of the metadata and of the spec are those of the form itself.
func (s Shape) Build(object map[string]any) *Field {
	b := &builder{Shape: s, demanding: map[string]bool{}}
	root := &Field{Control: Group, Open: true}
	metadata, _ := object["metadata"].(map[string]any)
	for _, key := range []string{"name", "namespace"} {
		if key == "name" && s.Name || key == "namespace" && s.Namespace {
			f := b.field([]any{"metadata", key}, props{Type: "string"}, metadata[key], 0)
			f.Required, root.Fields = true, append(root.Fields, f)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.Schema.Properties)) {
		if slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, key) {
			continue
		}
		if f := b.field([]any{key}, s.Schema.Properties[key], object[key], 0); key == "spec" && f.Control == Group {
			root.Fields, root.More = append(root.Fields, f.Fields...), append(root.More, f.More...)
		} else {
			root.Fields = append(root.Fields, f)
		}
	}
	for _, key := range []string{"labels", "annotations"} {
		root.More = append(root.More, b.field([]any{"metadata", key}, props{Type: "object"}, metadata[key], 0))
	}
	return root
}

// field makes the control for a value. Its depth counts the levels down from the last that had a value.
func (b *builder) field(at []any, schema props, value any, depth int) *Field {
	name, _ := json.Marshal(at) // it holds strings and numbers
	f := &Field{Name: string(name), Path: pathOf(at), Label: Label(fmt.Sprint(at[len(at)-1])), Help: schema.Description, Open: value != nil, at: at, schema: schema, demanding: b.demanding}
	if b.fields++; value != nil {
		depth = 0
	}
	described, rank := b.descriptorOf(f.Path)
	f.Label, f.Help, f.rank, f.advanced = cmp.Or(described.DisplayName, f.Label), cmp.Or(described.Description, f.Help), rank, Has(described, "advanced")
	if schema.Default != nil {
		f.Default = strings.Trim(string(schema.Default.Raw), `"`)
	}
	fields, isMap := value.(map[string]any)
	items, isList := value.([]any)
	roomy := depth < deepestEmpty && b.fields < mostFields
	switch item := cmp.Or(cmp.Or(schema.Items, &apiextensionsv1.JSONSchemaPropsOrArray{}).Schema, &props{}); {
	case len(schema.Properties) > 0 && roomy && (isMap || value == nil):
		b.group(f, fields, depth)
	case len(item.Properties) > 0 && roomy && (isList || value == nil) && len(items) <= mostItems:
		f.Control = List
		for i, one := range items {
			inner := b.field(append(slices.Clip(at), i), *item, one, 0)
			inner.Label, inner.Help, f.Fields = fmt.Sprintf("%s %d", f.Label, i+1), "", append(f.Fields, inner)
		}
	case isScalar(*item) && (isList || value == nil) && !slices.ContainsFunc(items, func(one any) bool { return !fitsLine(*item, one) }):
		f.Control = Lines
		for _, one := range items {
			f.Value += fmt.Sprintln(one)
		}
	case isScalar(schema) && !isMap && !isList:
		f.scalar(value, described)
	default:
		if f.Control = YAML; value != nil {
			text, _ := yaml.Marshal(value) // it holds nothing but JSON's own types
			f.Value = string(text)
		}
	}
	return f
}

func (b *builder) group(f *Field, values map[string]any, depth int) {
	f.Control, b.demanding[f.Path] = Group, len(f.schema.Required) > 0
	var all []*Field
	for _, key := range slices.Sorted(maps.Keys(f.schema.Properties)) {
		at := append(slices.Clip(f.at), key)
		if described, _ := b.descriptorOf(pathOf(at)); !Has(described, "hidden") {
			inner := b.field(at, f.schema.Properties[key], values[key], depth+1)
			inner.Required, all = slices.Contains(f.schema.Required, key), append(all, inner)
		}
	}
	order := func(f *Field) int {
		return slices.Index([]bool{f.Required, f.Control != Group && f.Control != List, true}, true)
	}
	slices.SortStableFunc(all, func(a, b *Field) int { return cmp.Or(a.rank-b.rank, order(a)-order(b)) })
	for _, inner := range all {
		if inner.Required || !inner.advanced && (inner.Open || inner.rank < len(b.Descriptors) || len(all) <= fewFields) {
			f.Fields = append(f.Fields, inner)
		} else {
			f.More = append(f.More, inner)
		}
	}
	if len(f.Fields) == 0 {
		f.Fields, f.More = f.More, nil
	}
}

func (f *Field) scalar(value any, described offer.Descriptor) {
	if value != nil {
		f.Value = fmt.Sprint(value)
	}
	for _, allowed := range f.schema.Enum {
		var option any
		if json.Unmarshal(allowed.Raw, &option) == nil && option != nil {
			f.Options = append(f.Options, fmt.Sprint(option))
		}
	}
	for _, capability := range described.Capabilities {
		if option, is := strings.CutPrefix(capability, descriptorPrefix+"select:"); is && len(f.schema.Enum) == 0 {
			f.Options = append(f.Options, option)
		}
	}
	switch {
	case f.schema.Type == "boolean":
		f.Control, f.Options = Choice, []string{"true", "false"}
	case len(f.Options) > 0:
		f.Control = Choice
	case f.schema.Type == "integer" || f.schema.Type == "number":
		f.Control, f.Min, f.Max = Number, bound(f.schema.Minimum), bound(f.schema.Maximum)
	case strings.ContainsAny(f.Value, "\r\n"):
		f.Control = Prose
	case Has(described, "password") || f.schema.Format == "password":
		f.Control = Password
	default:
		f.Control = Text
	}
	if f.Control == Choice && f.Value != "" && !slices.Contains(f.Options, f.Value) {
		f.Options = append(f.Options, f.Value)
	}
	if _, err := strconv.ParseFloat(f.Value, 64); f.Control == Number && f.Value != "" && err != nil {
		f.Control = Text // a browser would empty it
	}
}

func bound(limit *float64) string {
	if limit == nil {
		return ""
	}
	return strconv.FormatFloat(*limit, 'f', -1, 64)
}

func isScalar(schema props) bool {
	return schema.XIntOrString || slices.Contains([]string{"string", "integer", "number", "boolean"}, schema.Type)
}

// fitsLine reports whether an item would be read back from a line as it is.
func fitsLine(schema props, item any) bool {
	line := fmt.Sprint(item)
	read, err := parseScalar(schema, line)
	return err == nil && reflect.DeepEqual(read, item) && line != "" && line == strings.TrimSpace(line) && !strings.ContainsAny(line, "\r\n")
}

var (
	indexes   = regexp.MustCompile(`\[\d*\]`)
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})`)
)

// descriptorOf returns a field's, and the place of the first that is for it or for a part of it.
func (b *builder) descriptorOf(path string) (found offer.Descriptor, rank int) {
	path, rank = indexes.ReplaceAllString(path, ""), len(b.Descriptors)
	for i, d := range b.Descriptors {
		described := "spec." + indexes.ReplaceAllString(d.Path, "")
		if described == path {
			return d, min(rank, i)
		} else if strings.HasPrefix(described, path+".") && !Has(d, "advanced") && !Has(d, "hidden") {
			rank = min(rank, i)
		}
	}
	return found, rank
}

// Has reports whether a descriptor asks for one of OLM's controls, such as "password".
func Has(d offer.Descriptor, control string) bool {
	return slices.Contains(d.Capabilities, descriptorPrefix+control)
}

// Label turns a key such as clusterDNSName into "Cluster DNS name".
func Label(key string) string {
	words := strings.Fields(wordStart.ReplaceAllString(strings.ReplaceAll(key, "_", " "), "$1$3 $2$4"))
	for i, word := range words {
		switch {
		case slices.Contains([]string{"tls", "url", "dns", "ip", "id", "cpu", "uid"}, strings.ToLower(word)):
			words[i] = strings.ToUpper(word)
		case i == 0:
			first := fmt.Sprintf("%.1s", word)
			words[i] = strings.ToUpper(first) + word[len(first):]
		case word[1:] == strings.ToLower(word[1:]):
			words[i] = strings.ToLower(word)
		}
	}
	return strings.Join(words, " ")
}

func pathOf(at []any) (path string) {
	for _, step := range at {
		if index, is := step.(int); is {
			path += "[" + strconv.Itoa(index) + "]"
		} else {
			path += "." + fmt.Sprint(step)
		}
	}
	return strings.TrimPrefix(path, ".")
}
