package manifest

import (
	"bytes"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// A form is one of JSON's types.
type form uint8

const (
	nullForm form = iota
	textForm
	numberForm
	boolForm
	listForm
	mappingForm
)

// String is for error messages.
func (f form) String() string {
	return [...]string{"nothing", "text", "a number", "true or false", "a list", "a mapping"}[f]
}

// A node is a value with its aliases and merges resolved.
type node struct {
	form form
	line int32
	// again is the line at which a key is first repeated, or 0.
	again int32
	// text is a scalar as it was written. It may be a part of the file, so whatever outlives the document copies it.
	text []byte
	// parts are a list's items, or a mapping's keys and values in turn, with each key once.
	parts []node
}

func (n *node) isScalar() bool { return n.form < listForm }

// count returns the number of keys and values in a node, with itself.
func (n *node) count() int {
	total := 1
	for i := range n.parts {
		total += n.parts[i].count()
	}
	return total
}

func (n *node) describe() string {
	if n.isScalar() {
		return fmt.Sprintf("%.40q", n.text)
	}
	return n.form.String()
}

// collection returns a list or a mapping with a copy of some parts. Of a repeated key, the last value counts.
func collection(f form, line int32, parts []node) node {
	if f == listForm {
		return node{form: f, line: line, parts: slices.Clone(parts)}
	}
	m := newMapping(line, len(parts))
	for i := 0; i < len(parts); i += 2 {
		if at := m.add(parts[i], parts[i+1]); at >= 0 {
			if m.parts[at+1] = parts[i+1]; m.parts[at].again == 0 {
				m.parts[at].again = parts[i].line
			}
		}
	}
	return m.node
}

// A mapping is one that is being built. Only a large one has an index.
type mapping struct {
	node
	index map[string]int
}

func newMapping(line int32, parts int) mapping {
	const few = 64
	m := mapping{node: node{form: mappingForm, line: line, parts: make([]node, 0, parts)}}
	if parts > few {
		m.index = make(map[string]int, parts/2)
	}
	return m
}

// add appends a pair and returns -1, unless the key is there. Then it returns the place of that.
func (m *mapping) add(key, value node) int {
	if m.index == nil {
		for at := 0; at < len(m.parts); at += 2 {
			if bytes.Equal(m.parts[at].text, key.text) {
				return at
			}
		}
	} else if at, taken := m.index[string(key.text)]; taken {
		return at
	} else {
		m.index[string(key.text)] = len(m.parts)
	}
	m.parts = append(m.parts, key, value)
	return -1
}

// booleans are those of YAML 1.1, which is what Kubernetes reads.
var booleans = map[string]bool{
	"true": true, "True": true, "TRUE": true, "false": false, "False": false, "FALSE": false,
	"yes": true, "Yes": true, "YES": true, "y": true, "Y": true, "on": true, "On": true, "ON": true,
	"no": false, "No": false, "NO": false, "n": false, "N": false, "off": false, "Off": false, "OFF": false,
}

// formOfPlain says what a scalar with no quotes and no tag is.
func formOfPlain(text []byte) form {
	switch string(text) {
	case "", "~", "null", "Null", "NULL":
		return nullForm
	}
	if first := text[0]; first > '9' || first < '+' {
		if len(text) <= len("false") {
			if _, is := booleans[string(text)]; is {
				return boolForm
			}
		}
		return textForm
	} else if isDecimal(text) {
		return numberForm
	}
	return formOfTag((&yaml.Node{Kind: yaml.ScalarNode, Value: string(text)}).ShortTag())
}

func formOfTag(tag string) form {
	switch tag {
	case "!!null":
		return nullForm
	case "!!int", "!!float":
		return numberForm
	}
	return textForm
}

// isDecimal reports whether a text is a whole number that YAML and JSON write alike.
func isDecimal(text []byte) bool {
	const digitsOfInt64 = 18
	return len(text) > 0 && len(text) <= digitsOfInt64 && (text[0] != '0' || len(text) == 1) &&
		!slices.ContainsFunc(text, func(c byte) bool { return c < '0' || c > '9' })
}
