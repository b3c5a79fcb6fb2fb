package manifest

import (
	"bytes"
	"io"
	"unicode/utf8"
)

// A blockParser reads YAML in block style, as tools write it, many times faster than the library. Large catalogs are
// nearly all of that. It judges nothing: at a fault, a limit, or anything else (anchors, tags, flow style, tabs between
// values), it gives up, and the library reads from that document on. FuzzBlockAgreesWithLibrary holds the two together.
type blockParser struct {
	name string
	text []byte
	// library takes over for good.
	library *yamlParser

	at, lineStart int
	line          int32
	// indent is the column of the next content, or -1 at the end of a document.
	indent int
	// open holds the parts of the collections that have begun.
	open   []node
	values int
	// scratch spares each long scalar its growing.
	scratch []byte
	gaveUp  bool
}

func newBlockParser(name string, written []byte) parser {
	text := written
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	}
	if !isOrdinary(text) {
		return newYAMLParser(name, written, 0)
	}
	p := &blockParser{name: name, text: text, line: 1}
	p.findContent()
	return p
}

// isOrdinary reports whether UTF-8 has nothing that YAML forbids, or takes for a line break or a byte-order mark.
func isOrdinary(text []byte) bool {
	for i, c := range text {
		if c-' ' < 0x7f-' ' || c == '\n' || c == '\t' || !utf8.RuneStart(c) {
			continue
		}
		if r, _ := utf8.DecodeRune(text[i:]); r < 0xa0 || r == 0x2028 || r == 0x2029 || r == 0xfeff || r == 0xfffe || r == 0xffff {
			return false
		}
	}
	return true
}

func (p *blockParser) next() (node, error) {
	if p.library != nil {
		return p.library.next()
	} else if p.at == len(p.text) && !p.gaveUp {
		return node{}, io.EOF
	}
	start, line := p.lineStart, p.line
	if p.gaveUp { // before the first document
		start, line = 0, 1
	}
	// It sees little more than the largest document, so that it builds none that is far larger.
	const lookahead = 16
	whole := p.text
	p.text, p.values = whole[:min(len(whole), max(p.at, start+MaxDocumentSize)+lookahead)], 0
	if p.indent < 0 && !p.gaveUp {
		p.at += len("---")
		p.endLine()
	}
	var root node
	if p.indent >= 0 {
		root = p.value(-1, 0)
	}
	if p.text = whole; p.gaveUp || p.indent >= 0 || p.at-start > MaxDocumentSize {
		p.library = newYAMLParser(p.name, p.text[start:], int(line-1))
		return p.library.next()
	}
	return root, nil
}

// giveUp moves to the end, so that every loop does.
func (p *blockParser) giveUp() node {
	p.gaveUp, p.at, p.lineStart, p.indent = true, len(p.text), len(p.text), -1
	return node{}
}

// peek takes the text to end in a line break.
func (p *blockParser) peek(ahead int) byte {
	if p.at+ahead < len(p.text) {
		return p.text[p.at+ahead]
	}
	return '\n'
}

func (p *blockParser) isGap(ahead int) bool {
	c := p.peek(ahead)
	return c == ' ' || c == '\n' || c == '\t'
}

func (p *blockParser) isDash() bool { return p.peek(0) == '-' && p.isGap(1) }

func (p *blockParser) isMarker() bool {
	c := p.peek(0)
	return p.at == p.lineStart && (c == '-' || c == '.') && p.peek(1) == c && p.peek(2) == c && p.isGap(3)
}

func (p *blockParser) skipSpaces() {
	at := p.at
	for at < len(p.text) && p.text[at] == ' ' {
		at++
	}
	p.at = at
}

// restOfLine returns it, and moves to the start of the next.
func (p *blockParser) restOfLine() (rest []byte, hasBreak bool) {
	rest = p.text[p.at:]
	length := bytes.IndexByte(rest, '\n')
	if length < 0 {
		p.at = len(p.text)
		return rest, false
	}
	p.at += length + 1
	p.lineStart, p.line = p.at, p.line+1
	return rest[:length], true
}

// atLineEnd skips spaces, and reports whether no more than a comment follows.
func (p *blockParser) atLineEnd() bool {
	p.skipSpaces()
	return p.peek(0) == '\n' || p.peek(0) == '#' && (p.at == p.lineStart || p.text[p.at-1] == ' ')
}

func (p *blockParser) endLine() {
	if !p.atLineEnd() {
		p.giveUp()
	}
	p.findContent()
}

// findContent passes over empty lines and comments.
func (p *blockParser) findContent() {
	for p.atLineEnd() && p.at < len(p.text) {
		p.restOfLine()
	}
	switch p.indent = p.at - p.lineStart; {
	case p.peek(0) == '\t', p.isMarker() && p.peek(0) == '.':
		p.giveUp()
	case p.at == len(p.text), p.isMarker():
		p.indent = -1
	}
}

// value reads one that begins here, in a collection at some column.
func (p *blockParser) value(parent, depth int) node {
	column, line, first := p.at-p.lineStart, p.line, len(p.open)
	form := listForm
	if depth >= MaxDepth {
		return p.giveUp()
	} else if p.isDash() {
		p.items(column, depth+1)
	} else if key, isKey := p.key(); isKey {
		form = mappingForm
		p.pairs(key, column, depth+1)
	} else if parent < 0 {
		return p.giveUp()
	} else {
		return p.scalar(parent)
	}
	if p.values += len(p.open) - first; p.gaveUp || p.indent > column || p.values >= MaxValues {
		return p.giveUp()
	}
	whole := collection(form, line, p.open[first:])
	p.open = p.open[:first]
	return whole
}

func (p *blockParser) items(column, depth int) {
	for more := true; more; more = p.indent == column && p.isDash() && len(p.open) < MaxValues {
		item := node{line: p.line}
		if p.at++; !p.atLineEnd() {
			item = p.value(column, depth)
		} else if p.findContent(); p.indent > column {
			item = p.value(column, depth)
		}
		p.open = append(p.open, item)
	}
}

func (p *blockParser) pairs(key node, column, depth int) {
	for isKey := true; isKey && len(p.open) < MaxValues; key, isKey = p.key() {
		value := node{line: p.line}
		if !p.atLineEnd() {
			value = p.scalar(column)
		} else if p.findContent(); p.indent > column || p.indent == column && p.isDash() {
			value = p.value(column, depth)
		}
		if p.open = append(p.open, key, value); p.indent != column {
			return
		}
	}
	p.giveUp()
}

// key reads one with its colon, or else stays where it is.
func (p *blockParser) key() (key node, isKey bool) {
	const longest = 1000 // YAML looks no further for the colon
	at, lineStart, line := p.at, p.lineStart, p.line
	key = node{form: textForm, line: line}
	if c := p.peek(0); c == '"' || c == '\'' {
		key.text = p.quoted()
	} else if p.canStartPlain() {
		if key.text = p.plainLine(); string(key.text) == "<<" {
			p.giveUp()
		}
	}
	if isKey = p.at > at && p.at-at < longest && p.line == line && p.peek(0) == ':' && p.isGap(1); isKey {
		p.at++
	} else if !p.gaveUp {
		p.at, p.lineStart, p.line = at, lineStart, line
	}
	return key, isKey
}
