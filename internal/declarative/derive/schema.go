package derive

import (
	"cmp"
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/operon-dev/operon/internal/declarative/render"
)

const (
	// maxSchemaSize lets "kubectl apply" keep a copy of the CRD in an annotation, which holds 256 KiB.
	maxSchemaSize = 220 << 10
	maxDepth      = 10
	// maxShapes bounds the work on a schema whose references multiply.
	maxShapes = 50_000
)

// Schema returns a structural schema for spec.values that accepts, and keeps, whatever one of the releases accepts.
// It sets no defaults. Give the releases oldest first: the last one's descriptions win.
//
// It is looser than values.schema.json, which judges values only once they are merged with the defaults, and does so at each render.
func Schema(releases ...*render.Release) apiextensionsv1.JSONSchemaProps {
	var values *shape
	for _, release := range releases {
		if source := release.Source(); source != nil {
			values = either(shapeOfChart(source), values)
		}
	}
	if values == nil {
		values = &shape{description: "Values are for a release that is a chart. Manifests take none: use patches."}
	}
	values.limits = limits{Type: "object"}
	// What does not fit loses its long descriptions first, and then its deepest fields, which are still accepted.
	for depth, length := maxDepth, 1024; ; {
		schema := values.props(depth, length)
		if encoded, _ := json.Marshal(schema); len(encoded) <= maxSchemaSize || depth == 0 { // A schema always encodes.
			return schema
		}
		if length > 128 {
			length /= 2
		} else {
			depth--
		}
	}
}

// A shape is what is known of one value. The zero shape admits anything.
type shape struct {
	description string
	limits      limits
	fields      map[string]*shape
	items       *shape
}

// limits are what a value must meet unless it is null. They can be compared, so the enum is held as JSON.
type limits struct {
	Type, Enum, Pattern  string
	Minimum, Maximum     bound[float64]
	MinLength, MaxLength bound[int64]
}

type bound[T any] struct {
	value T
	set   bool
}

func (b bound[T]) pointer() *T {
	if !b.set {
		return nil
	}
	return &b.value
}

func shapeOfChart(source *render.Source) *shape {
	reader := schemaReader{room: maxShapes}
	chart := both(reader.read(source.Schema, 0), shapeOfValues(source.ValuesFile))
	for _, name := range slices.Sorted(maps.Keys(source.Subcharts)) {
		subchart := source.Subcharts[name]
		sub := shapeOfChart(subchart)
		delete(sub.fields, "global") // The parent's override those.
		if len(subchart.Switches) > 0 {
			sub = either(sub, &shape{}) // Nothing checks its values while it is off.
		}
		chart = both(chart, &shape{fields: map[string]*shape{name: sub}})
	}
	return chart
}

// both returns a shape for the values that fit a and b. A nil shape says nothing.
func both(a, b *shape) *shape {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	joined := &shape{description: cmp.Or(a.description, b.description), limits: cmp.Or(a.limits, b.limits), items: both(a.items, b.items), fields: map[string]*shape{}}
	for _, fields := range []map[string]*shape{a.fields, b.fields} {
		for name := range fields {
			joined.fields[name] = cmp.Or(joined.fields[name], both(a.fields[name], b.fields[name]))
		}
	}
	return joined
}

// either returns a shape for the values that fit a or b. A nil shape is no alternative.
func either(a, b *shape) *shape {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	joined := &shape{description: cmp.Or(a.description, b.description), fields: map[string]*shape{}}
	if a.limits == b.limits {
		joined.limits = a.limits
	} else if a.limits.Type == b.limits.Type {
		joined.limits.Type = a.limits.Type
	}
	// What only one side knows of, the other admits in any form.
	anything := &shape{}
	if a.items != nil || b.items != nil {
		joined.items = either(cmp.Or(a.items, anything), cmp.Or(b.items, anything))
	}
	for _, fields := range []map[string]*shape{a.fields, b.fields} {
		for name := range fields {
			if joined.fields[name] == nil {
				joined.fields[name] = either(cmp.Or(a.fields[name], anything), cmp.Or(b.fields[name], anything))
			}
		}
	}
	return joined
}

// A schemaReader turns a JSON schema into a shape. What it leaves out can only make that admit more.
type schemaReader struct {
	room int
	open []*jsonschema.Schema
}

func (r *schemaReader) read(schema *jsonschema.Schema, depth int) *shape {
	if r.room--; schema == nil || r.room < 0 || depth > maxDepth || slices.Contains(r.open, schema) {
		return &shape{}
	}
	r.open = append(r.open, schema)
	defer func() { r.open = r.open[:len(r.open)-1] }()

	s := &shape{description: strings.TrimSpace(schema.Description), limits: limitsOf(schema), fields: map[string]*shape{}}
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		s.fields[name] = r.read(schema.Properties[name], depth+1)
	}
	if items, _ := schema.Items.(*jsonschema.Schema); len(schema.PrefixItems) == 0 && cmp.Or(items, schema.Items2020) != nil {
		s.items = r.read(cmp.Or(items, schema.Items2020), depth+1)
	}
	for _, part := range append([]*jsonschema.Schema{schema.Ref}, schema.AllOf...) {
		if part != nil {
			s = both(s, r.read(part, depth))
		}
	}
	for _, choices := range [][]*jsonschema.Schema{schema.AnyOf, schema.OneOf} {
		var one *shape
		for _, choice := range choices {
			one = either(one, r.read(choice, depth))
		}
		s = both(s, one)
	}
	return s
}

// limitsOf keeps none unless the schema names one type besides null, which is all that a CRD can say.
func limitsOf(schema *jsonschema.Schema) limits {
	if schema.Types == nil {
		return limits{}
	}
	types := slices.DeleteFunc(schema.Types.ToStrings(), func(name string) bool { return name == "null" })
	if len(types) != 1 {
		return limits{}
	}
	l := limits{Type: types[0]}
	switch l.Type {
	case "string":
		l.MinLength, l.MaxLength = lengthOf(schema.MinLength), lengthOf(schema.MaxLength)
		if schema.Pattern != nil {
			l.Pattern = schema.Pattern.String()
		}
		if schema.Enum != nil {
			encoded, _ := json.Marshal(schema.Enum.Values) // They were decoded from JSON.
			l.Enum = string(encoded)
		}
	case "integer", "number":
		l.Minimum, l.Maximum = numberOf(schema.Minimum), numberOf(schema.Maximum)
	}
	return l
}

func lengthOf(n *int) bound[int64] {
	if n == nil {
		return bound[int64]{}
	}
	return bound[int64]{int64(*n), true}
}

// numberOf keeps only a bound that the API server compares exactly, whatever the type.
func numberOf(n *big.Rat) bound[float64] {
	if n == nil || !n.IsInt() || n.Num().BitLen() > 31 {
		return bound[float64]{}
	}
	return bound[float64]{float64(n.Num().Int64()), true}
}

// props writes a shape down. Null is allowed everywhere, since it removes a default, and no unknown field is dropped.
func (s *shape) props(depth, length int) apiextensionsv1.JSONSchemaProps {
	l := s.limits
	props := apiextensionsv1.JSONSchemaProps{
		Description: shorten(s.description, length), Nullable: true, Type: l.Type, Pattern: l.Pattern,
		Minimum: l.Minimum.pointer(), Maximum: l.Maximum.pointer(), MinLength: l.MinLength.pointer(), MaxLength: l.MaxLength.pointer(),
	}
	var choices []json.RawMessage
	if json.Unmarshal([]byte(l.Enum), &choices) == nil {
		for _, choice := range choices {
			if string(choice) != "null" {
				props.Enum = append(props.Enum, apiextensionsv1.JSON{Raw: choice})
			}
		}
		props.Enum = append(props.Enum, apiextensionsv1.JSON{Raw: []byte("null")})
	}
	switch l.Type {
	case "array":
		items := &shape{}
		if s.items != nil && depth > 0 {
			items = s.items
		}
		props.Items = &apiextensionsv1.JSONSchemaPropsOrArray{Schema: new(items.props(depth-1, length))}
	case "", "object":
		props.XPreserveUnknownFields = new(true)
		if len(s.fields) > 0 && depth > 0 {
			props.Properties = map[string]apiextensionsv1.JSONSchemaProps{}
			for name, field := range s.fields {
				props.Properties[name] = field.props(depth-1, length)
			}
		}
	}
	return props
}

func shorten(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length], "") + "..."
}
