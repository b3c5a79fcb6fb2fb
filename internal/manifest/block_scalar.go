package manifest

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// scalar reads one, or an empty collection, and moves to the next content.
func (p *blockParser) scalar(parent int) node {
	n := node{form: textForm, line: p.line}
	switch c := p.peek(0); {
	case c == '"' || c == '\'':
		n.text = p.quoted()
	case c == '|' || c == '>':
		p.scratch = p.indented(p.scratch[:0], parent)
		n.text = bytes.Clone(p.scratch)
	case c == '[' && p.peek(1) == ']':
		n.form, p.at = listForm, p.at+2
	case c == '{' && p.peek(1) == '}':
		n.form, p.at = mappingForm, p.at+2
	case p.canStartPlain():
		n.text = p.plain(parent)
		n.form = formOfPlain(n.text)
	default:
		return p.giveUp()
	}
	if p.at == p.lineStart {
		p.findContent()
	} else {
		p.endLine()
	}
	return n
}

func (p *blockParser) canStartPlain() bool {
	c := p.peek(0)
	return c|0x20-'a' < 26 || c == '-' && !p.isGap(1) || strings.IndexByte("-?:,[]{}#&*!|>'\"%@`\t\n ", c) < 0
}

// endsPlain holds the bytes at which a plain scalar may.
var endsPlain = [256]bool{'\n': true, '\t': true, ':': true, '#': true}

// plainLine reads a plain scalar up to the end of its line, a comment, or the colon that makes it a key.
func (p *blockParser) plainLine() []byte {
	for start := p.at; ; p.at++ {
		at := p.at
		for at < len(p.text) && !endsPlain[p.text[at]] {
			at++
		}
		p.at = at
		if c := p.peek(0); c == '\n' || c == '\t' || c == ':' && p.isGap(1) || c == '#' && p.text[at-1] == ' ' {
			return bytes.TrimRight(p.text[start:at:at], " ")
		}
	}
}

// plain reads a scalar that goes on in the lines that are indented further than its parent.
func (p *blockParser) plain(parent int) []byte {
	text := slices.Clip(p.plainLine())
	for p.at < len(p.text) && p.peek(0) == '\n' {
		breaks := 0
		for ; p.at < len(p.text) && p.peek(0) == '\n'; p.skipSpaces() {
			p.restOfLine()
			breaks++
		}
		if p.at-p.lineStart <= parent || p.peek(0) == '#' || p.peek(0) == '\n' {
			p.at = p.lineStart
			break
		}
		text = append(fold(text, breaks), p.plainLine()...)
	}
	return text
}

// fold appends what some line breaks within a scalar stand for.
func fold(text []byte, breaks int) []byte {
	if breaks == 1 {
		return append(text, ' ')
	}
	return appendBreaks(text, breaks-1)
}

func appendBreaks(text []byte, breaks int) []byte {
	for range breaks {
		text = append(text, '\n')
	}
	return text
}

// quoted reads a scalar in either kind of quotes.
func (p *blockParser) quoted() (text []byte) {
	quote := p.peek(0)
	for p.at++; p.at < len(p.text); {
		start, at := p.at, p.at
		for at < len(p.text) && p.text[at] != quote && p.text[at] != '\n' && (p.text[at] != '\\' || quote != '"') {
			at++
		}
		p.at = at
		switch run, c := p.text[start:at:at], p.peek(0); {
		case c == '\n':
			text = fold(append(text, bytes.TrimRight(run, " \t")...), p.skipBreaks())
		case c == '\\':
			text = p.escape(append(text, run...))
		case c == '\'' && p.peek(1) == c:
			text, p.at = append(append(text, run...), c), at+2
		case text == nil:
			p.at++
			return run
		default:
			p.at++
			return append(text, run...)
		}
	}
	return p.giveUp().text
}

// skipBreaks passes over the white space from the end of a line within quotes, and counts the breaks.
func (p *blockParser) skipBreaks() (breaks int) {
	for p.at < len(p.text) && p.isGap(0) {
		if p.peek(0) != '\n' {
			p.at++
			continue
		}
		p.restOfLine()
		if breaks++; p.isMarker() {
			p.giveUp()
		}
	}
	return breaks
}

func (p *blockParser) escape(text []byte) []byte {
	switch c := p.peek(1); c {
	case '\n':
		p.at++
		return appendBreaks(text, p.skipBreaks()-1)
	case ' ':
		p.at += 2
		return append(text, c)
	case 'n', 'r', 't', '"', '\\', 'x', 'u', 'U': // as in Go, but that \x is a character and no byte
		written := string(p.text[p.at:min(p.at+len(`\U00000000`), len(p.text))])
		if r, _, rest, err := strconv.UnquoteChar(written, '"'); err == nil {
			p.at += len(written) - len(rest)
			return utf8.AppendRune(text, r)
		}
	}
	return p.giveUp().text
}

// indented appends a literal or a folded scalar, and ends at the start of the line after it.
func (p *blockParser) indented(text []byte, parent int) []byte {
	folded, chomping, indent := p.peek(0) == '>', byte(0), 0
	for p.at++; !p.isGap(0); p.at++ {
		if c := p.peek(0); (c == '+' || c == '-') && chomping == 0 {
			chomping = c
		} else if c >= '1' && c <= '9' && indent == 0 {
			indent = parent + int(c-'0')
		} else {
			return p.giveUp().text
		}
	}
	if !p.atLineEnd() {
		return p.giveUp().text
	}
	p.restOfLine()
	// owed is the break after the last line of text, and empty counts the lines since.
	owed, empty, deepestEmpty, wasInset := 0, 0, 0, false
	for p.at < len(p.text) {
		p.skipSpaces()
		column := p.at - p.lineStart
		switch c := p.peek(0); {
		case c == '\n' && (indent == 0 || column <= indent):
			if _, hasBreak := p.restOfLine(); hasBreak {
				empty, deepestEmpty = empty+1, max(deepestEmpty, column)
			}
			continue
		case c == '\t' && (indent == 0 || column < indent):
			return p.giveUp().text
		case indent == 0:
			indent = max(column, deepestEmpty, parent+1)
		}
		if p.at = p.lineStart; column < indent {
			break
		}
		p.at += indent
		isInset := p.isGap(0)
		if folded && owed > 0 && !wasInset && !isInset {
			text = fold(text, owed+empty)
		} else {
			text = appendBreaks(text, owed+empty)
		}
		line, hasBreak := p.restOfLine()
		if text, owed, empty, wasInset = append(text, line...), 0, 0, isInset; hasBreak {
			owed = 1
		}
	}
	switch chomping {
	case '-':
		return text
	case '+':
		return appendBreaks(text, owed+empty)
	}
	return appendBreaks(text, owed)
}
