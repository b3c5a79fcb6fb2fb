package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A jsonParser reads a stream of JSON values. It only finds their structure, since encoding/json gives tokens too slowly
// for a built catalog, which is a gigabyte of JSON. Escapes, odd numbers and all faults are that package's to read.
type jsonParser struct {
	name string
	text []byte
	// first is a document that has been read ahead.
	first *node

	// start is where the current document begins.
	start, at int
	line      int32
	open      []node
	values    int
}

// errSyntax stands for any, until encoding/json has named it.
var errSyntax = errors.New("not valid JSON")

// newJSONParser returns nil for YAML. JSON is also YAML, but a stream of JSON values is not, so text that opens with
// a quoted key is tried as JSON. With comments, with "---" between the values, or in flow style, it is YAML.
func newJSONParser(name string, text []byte) *jsonParser {
	p := &jsonParser{name: name, text: text, line: 1}
	if p.take('['); !p.take('{') || !p.take('"') && !p.take('}') || bytes.Contains(text, []byte("\n---")) {
		return nil
	}
	p.at, p.line = 0, 1
	first, err := p.next()
	if err == nil {
		if p.first = &first; p.take('#') {
			return nil
		}
		return p
	}
	if errors.Is(err, errSyntax) {
		if _, err := newYAMLParser(name, text, 0).next(); err == nil {
			return nil
		}
	}
	return &jsonParser{name: name, text: text, line: 1} // JSON names the line more exactly
}

func (p *jsonParser) next() (node, error) {
	if first := p.first; first != nil {
		p.first = nil
		return *first, nil
	}
	if p.skipSpace(); p.at == len(p.text) {
		return node{}, io.EOF
	}
	p.start, p.values = p.at, 0
	root, err := p.value(0)
	switch {
	case p.at-p.start > MaxDocumentSize:
		err = errDocumentTooLarge
	case errors.Is(err, errSyntax):
		return root, p.explain(p.start)
	case err == nil:
		return root, nil
	}
	return root, &Error{p.name, int(p.line), err}
}

func (p *jsonParser) explain(start int) error {
	err := json.NewDecoder(bytes.NewReader(p.text[start:])).Decode(new(json.RawMessage))
	if syntax, is := errors.AsType[*json.SyntaxError](err); is {
		return &Error{p.name, lineAt(p.text, start+int(syntax.Offset)-1), fmt.Errorf("%w: %w", errSyntax, err)}
	} else if err == nil {
		return &Error{p.name, int(p.line), fmt.Errorf("%w: a value must be followed by a space", errSyntax)}
	}
	return &Error{p.name, lineAt(p.text, len(bytes.TrimRight(p.text, " \t\r\n"))), fmt.Errorf("%w: the text ends in the middle of a value", errSyntax)}
}

func (p *jsonParser) skipSpace() {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c == '\n' {
			p.line++
		} else if c != ' ' && c != '\t' && c != '\r' {
			return
		}
	}
}

// take passes over a sign if that comes next.
func (p *jsonParser) take(sign byte) bool {
	if p.skipSpace(); p.at == len(p.text) || p.text[p.at] != sign {
		return false
	}
	p.at++
	return true
}

func (p *jsonParser) value(depth int) (node, error) {
	switch p.values++; {
	case depth > MaxDepth:
		return node{}, errTooDeep
	case p.values > MaxValues:
		return node{}, errTooManyValues
	case p.take('{'):
		return p.parts(mappingForm, '}', depth)
	case p.take('['):
		return p.parts(listForm, ']', depth)
	case p.take('"'):
		return p.quoted()
	}
	start := p.at
	for p.at < len(p.text) && p.text[p.at] > ' ' && !bytes.ContainsAny(p.text[p.at:p.at+1], `,:[]{}"`) {
		p.at++
	}
	word := p.text[start:p.at]
	if !isDecimal(word) && !json.Valid(word) {
		return node{}, errSyntax
	}
	return node{form: formOfPlain(word), line: p.line, text: word}, nil
}

func (p *jsonParser) parts(f form, closing byte, depth int) (node, error) {
	line, first := p.line, len(p.open)
	for more := !p.take(closing); more; {
		part, err := p.value(depth + 1)
		if err != nil {
			return part, err
		}
		p.open = append(p.open, part)
		if isKey := f == mappingForm && (len(p.open)-first)%2 == 1; isKey {
			if p.text[p.at-1] != '"' || !p.take(':') {
				return part, errSyntax
			}
		} else if more = p.take(','); !more && !p.take(closing) {
			return part, errSyntax
		}
	}
	whole := collection(f, line, p.open[first:])
	p.open = p.open[:first]
	return whole, nil
}

// quoted reads a string, after its opening quote.
func (p *jsonParser) quoted() (node, error) {
	start := p.at
	for isEscaped := true; isEscaped; p.at++ {
		length := bytes.IndexByte(p.text[p.at:], '"')
		if length < 0 {
			return node{}, errSyntax
		}
		p.at += length
		isEscaped = (p.at-len(bytes.TrimRight(p.text[:p.at], `\`)))%2 == 1
	}
	if p.at-p.start > MaxDocumentSize {
		return node{}, errDocumentTooLarge // before it is copied
	}
	n := node{form: textForm, line: p.line, text: p.text[start : p.at-1]}
	if bytes.IndexByte(n.text, '\\') >= 0 || slices.ContainsFunc(n.text, func(c byte) bool { return c < ' ' }) {
		var text string
		if json.Unmarshal(p.text[start-1:p.at], &text) != nil {
			return n, errSyntax
		}
		n.text = []byte(text)
	}
	return n, nil
}
