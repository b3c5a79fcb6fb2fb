package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The library gives a fault's line only as text.
var yamlFault = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)

// A yamlParser reads all of YAML, with the library.
type yamlParser struct {
	name string
	// linesBefore counts those of the file that are not in the input.
	linesBefore int
	input       *meter
	decoder     *yaml.Decoder

	// values and expansion count what the current document has, and what aliases have added to it.
	values, expansion int
}

func newYAMLParser(name string, text []byte, linesBefore int) *yamlParser {
	input := &meter{rest: text}
	return &yamlParser{name: name, linesBefore: linesBefore, input: input, decoder: yaml.NewDecoder(input)}
}

// A meter stops the library before it has built a document that is far past the limits.
// It takes each sign that can begin a value for one.
type meter struct {
	rest          []byte
	bytes, values int
	refusal       error
}

func (m *meter) Read(into []byte) (int, error) {
	n := copy(into, m.rest)
	m.rest, m.bytes = m.rest[n:], m.bytes+n
	for _, sign := range []string{"\n", "\r", ",", "[", "{", "- ", "? "} {
		m.values += bytes.Count(into[:n], []byte(sign))
	}
	switch {
	case m.bytes > MaxDocumentSize:
		m.refusal = errDocumentTooLarge
	case m.values > MaxValues:
		m.refusal = fmt.Errorf("%w, with each line, comma and opening bracket taken for one", errTooManyValues)
	case n == 0:
		return 0, io.EOF
	}
	return n, m.refusal
}

func (p *yamlParser) next() (node, error) {
	p.input.bytes, p.input.values, p.values, p.expansion = 0, 0, 0, 0
	var document yaml.Node
	switch err := p.decoder.Decode(&document); {
	case p.input.refusal != nil:
		return node{}, FileError(p.name, p.input.refusal)
	case errors.Is(err, io.EOF):
		return node{}, io.EOF
	case err != nil:
		return node{}, p.fault(err)
	}
	const harmless = 1000
	root, err := p.convert(document.Content[0], nil, 0)
	if err == nil && p.expansion > 0 && root.count() > max(harmless, maxAliasGrowth*p.values) {
		return node{}, p.at(document.Content[0], fmt.Errorf("aliases expand past the limit of %d times what is written", maxAliasGrowth))
	}
	return root, err
}

func (p *yamlParser) fault(err error) error {
	match := yamlFault.FindStringSubmatch(err.Error())
	if match == nil {
		return FileError(p.name, err)
	}
	cause := match[2]
	line, _ := strconv.Atoi(match[1])
	// The library leaves out line 1, and knows no line for these two faults.
	if !strings.Contains(cause, "unknown anchor") && !strings.Contains(cause, "control characters") {
		line = p.linesBefore + max(line, 1)
	}
	if strings.Contains(cause, "cannot start any token") {
		cause += " (indent with spaces, not tabs, and quote text that starts with @, % or `)"
	}
	return &Error{p.name, line, errors.New("not valid YAML: " + cause)}
}

func (p *yamlParser) at(n *yaml.Node, err error) error {
	return &Error{p.name, p.linesBefore + n.Line, err}
}

// convert expands aliases within the limits. The one that it is in, if any, is alias.
func (p *yamlParser) convert(from, alias *yaml.Node, depth int) (node, error) {
	if from.Kind == yaml.AliasNode {
		from, alias = from.Alias, from
	}
	const leastNodeSize = 8
	if alias == nil {
		p.values++
	} else if p.expansion += leastNodeSize + len(from.Value); p.expansion > MaxAliasExpansion {
		return node{}, p.at(alias, fmt.Errorf("aliases expand past the limit of %d MiB", MaxAliasExpansion>>20))
	}
	line := int32(p.linesBefore + from.Line)
	switch {
	case depth > MaxDepth:
		return node{}, p.at(from, errTooDeep)
	case p.values > MaxValues:
		return node{}, FileError(p.name, errTooManyValues)
	case from.Kind == yaml.ScalarNode:
		return node{form: formOfScalar(from), line: line, text: []byte(from.Value)}, nil
	}
	parts := make([]node, len(from.Content))
	for i, child := range from.Content {
		var err error
		if parts[i], err = p.convert(child, alias, depth+1); err != nil {
			return node{}, err
		}
	}
	if from.Kind == yaml.SequenceNode {
		return node{form: listForm, line: line, parts: parts}, nil
	}
	return p.merge(from, line, parts)
}

func formOfScalar(n *yaml.Node) form {
	if _, is := booleans[n.Value]; is && (n.Style == 0 || n.ShortTag() == "!!bool") {
		return boolForm
	}
	return formOfTag(n.ShortTag())
}

// merge makes a mapping of its parts. Its own keys win, and then the first that it merges.
func (p *yamlParser) merge(from *yaml.Node, line int32, parts []node) (node, error) {
	own, inherited := parts[:0], []node(nil)
	for i := 0; i < len(parts); i += 2 {
		written, key, value := from.Content[i], parts[i], parts[i+1]
		if !key.isScalar() {
			return node{}, p.at(written, errors.New("a key must be text; if this is a template's {{ placeholder }}, fill it in or quote it"))
		} else if written.ShortTag() != "!!merge" {
			own = append(own, key, value)
			continue
		}
		sources := []node{value}
		if value.form == listForm {
			sources = value.parts
		}
		for _, source := range sources {
			if source.form != mappingForm {
				return node{}, p.at(written, errors.New("<< must merge a mapping or a list of mappings"))
			}
			inherited = append(inherited, source.parts...)
		}
	}
	whole := collection(mappingForm, line, own)
	if len(inherited) == 0 {
		return whole, nil
	}
	all := slices.Concat(whole.parts, inherited)
	m := newMapping(line, len(all))
	for i := 0; i < len(all); i += 2 {
		m.add(all[i], all[i+1])
	}
	return m.node, nil
}
