package manifest

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Decode stores the document in the value that into points to, by the rules and tags of encoding/json.
// Fields that the value lacks are passed over. A value of the wrong type is an error that names its field.
func (d Document) Decode(into any) error {
	data, err := d.JSON(into)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return d.Errorf("%w", err)
	}
	return nil
}

// Salvage is [Document.Decode] that goes on past a faulty field or item, which it leaves out. It returns the first fault.
func (d Document) Salvage(into any) error {
	if d.Empty() {
		return nil
	}
	e := encoder{file: d.file, salvaging: true}
	if err := e.value(d.node, shapeOf(into)); err != nil {
		return err
	}
	if err := json.Unmarshal(e.out, into); err != nil {
		return cmp.Or(e.first, d.Errorf("%w", err))
	}
	return e.first
}

// JSON returns the whole document as JSON. The type of shape, which may be nil, says which scalars are text and
// what else is expected; those that it does not cover mean what they would to kubectl.
func (d Document) JSON(shape any) ([]byte, error) {
	if d.Empty() {
		return []byte("null"), nil
	}
	e := encoder{file: d.file}
	err := e.value(d.node, shapeOf(shape))
	return e.out, err
}

// Bytes is [Document.Decode] for base64, of which catalogs hold much.
func (d Document) Bytes() (data []byte, err error) {
	if d.Empty() || !d.node.isScalar() {
		return nil, d.Decode(&data)
	}
	if data, err = base64.StdEncoding.AppendDecode(nil, d.node.text); err != nil {
		return nil, d.Errorf("%w", err)
	}
	return data, nil
}

type encoder struct {
	file string
	out  []byte
	path []step
	// While salvaging, a faulty part is left out, and the first such fault is kept.
	salvaging bool
	first     error
}

// A step leads to a part: by its key, or if that is nil by its index.
type step struct {
	key   *node
	index int
}

func (e *encoder) fault(line int32, err error) error {
	var path strings.Builder
	for _, s := range e.path {
		if s.key == nil {
			fmt.Fprintf(&path, "[%d]", s.index)
		} else {
			fmt.Fprintf(&path, ".%s", s.key.text)
		}
	}
	if len(e.path) > 0 {
		err = fmt.Errorf("%s: %w", strings.TrimPrefix(path.String(), "."), err)
	}
	return &Error{e.file, int(line), err}
}

func (e *encoder) mismatch(n *node, want *shape) error {
	return e.fault(n.line, fmt.Errorf("expected %s, found %s", want.form, n.describe()))
}

// eachPart visits the items or the values of a collection, with the path leading there, until that fails.
func (e *encoder) eachPart(n *node, want *shape, visit func(key, part *node, want *shape) error) (err error) {
	last := len(e.path)
	e.path = append(e.path, step{})
	for i := 0; i < len(n.parts) && err == nil; i++ {
		if n.form == listForm {
			e.path[last].index = i
			err = visit(nil, &n.parts[i], want.part(nil))
			continue
		}
		key := &n.parts[i]
		e.path[last].key, i = key, i+1
		err = visit(key, &n.parts[i], want.part(key.text))
	}
	e.path = e.path[:last]
	return err
}

// value appends a node as the JSON that a shape can be decoded from.
func (e *encoder) value(n *node, want *shape) error {
	switch {
	case n.form == nullForm:
		e.out = append(e.out, "null"...)
	case want != nil && want.custom:
		return e.custom(n, want, n.isScalar())
	case want != nil && want.form != n.form && (want.form != textForm || !n.isScalar()):
		return e.mismatch(n, want)
	case n.form == mappingForm:
		return e.collection(n, want, '{', '}')
	case n.form == listForm:
		return e.collection(n, want, '[', ']')
	case n.form == textForm || want != nil && want.form == textForm:
		e.text(n.text)
	case n.form == boolForm:
		e.out = strconv.AppendBool(e.out, booleans[string(n.text)])
	default:
		return e.number(n)
	}
	return nil
}

// custom serves a type that decodes itself, by trying it. With orText, what it refuses is offered again as text.
func (e *encoder) custom(n *node, want *shape, orText bool) error {
	start := len(e.out)
	try := func() error { return json.Unmarshal(e.out[start:], reflect.New(want.Type).Interface()) }
	if err := e.value(n, nil); err != nil {
		return err
	}
	err := try()
	if err != nil && orText {
		e.out = e.out[:start]
		e.text(n.text)
		err = try()
	}
	if err != nil {
		return e.fault(n.line, fmt.Errorf("%s is not valid here: %w", n.describe(), err))
	}
	return nil
}

func (e *encoder) collection(n *node, want *shape, opening, closing byte) error {
	e.out = append(e.out, opening)
	start := len(e.out)
	err := e.eachPart(n, want, func(key, part *node, wantOfPart *shape) error {
		if e.salvaging && part.form == nullForm && want != nil && want.fields != nil {
			return nil // it means what an absent field does, yet some types that decode themselves refuse it
		}
		before := len(e.out)
		if before > start {
			e.out = append(e.out, ',')
		}
		if key != nil {
			e.text(key.text)
			e.out = append(e.out, ':')
		}
		err := e.value(part, wantOfPart)
		if err != nil && e.salvaging {
			e.out, e.first = e.out[:before], cmp.Or(e.first, err)
			return nil
		}
		return err
	})
	e.out = append(e.out, closing)
	return err
}

func (e *encoder) text(text []byte) {
	if slices.ContainsFunc(text, func(c byte) bool {
		return c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&'
	}) {
		quoted, _ := json.Marshal(string(text)) // a string always has a JSON form
		e.out = append(e.out, quoted...)
	} else {
		e.out = append(append(append(e.out, '"'), text...), '"')
	}
}

func (e *encoder) number(n *node) error {
	if isDecimal(n.text) {
		e.out = append(e.out, n.text...)
		return nil
	}
	var value any
	err := (&yaml.Node{Kind: yaml.ScalarNode, Value: string(n.text)}).Decode(&value)
	data, errJSON := json.Marshal(value)
	if err != nil || errJSON != nil || data[0] != '-' && !isDecimal(data[:1]) {
		return e.fault(n.line, fmt.Errorf("%s is not a number that JSON can hold; quote it if it is text", n.text))
	}
	e.out = append(e.out, data...)
	return nil
}
