// Package corefile writes, reads and migrates CoreDNS's configuration. It does no I/O.
package corefile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

const (
	maxBytes = 256 << 10
	// maxImported bounds imports times words, and so what the imports can expand to.
	maxImported = 1 << 20

	// nowhere is the file's name for the parser, which looks beside it for an import that is no snippet.
	nowhere = "/dev/null/Corefile"
	// joiner is put into each reference to a variable, or the parser would fill it in from the operator's environment.
	joiner = "\u2060"
)

var (
	hideVariables = strings.NewReplacer("{$", "{"+joiner+"$", "{%", "{"+joiner+"%")
	inOurWords    = strings.NewReplacer(nowhere+":", "line ", " - Error during parsing", "", "File to import not found", "no snippet above is named", joiner, "")
	snippetName   = regexp.MustCompile(`^\w[\w.-]*$`)
)

// A File is a Corefile that parses.
type File struct {
	blocks []block
}

// A block is a server block, with its snippets in place.
type block struct {
	listeners []listener
	plugins   []plugin
}

// A plugin is one use of a plugin in a block. Each option is a line between its braces.
type plugin struct {
	name    string
	line    int
	args    []string
	options [][]string
}

// Parse reads a Corefile with CoreDNS's own parser. It opens no file and reads no variable: {$NAME} is left for the
// server to fill in, and only snippets can be imported. The plugins' arguments are not judged.
func Parse(text string) (*File, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxBytes)
	}
	// The lexer drops carriage returns, so one could split a reference.
	text = hideVariables.Replace(strings.ReplaceAll(text, "\r", ""))
	if err := checkStructure(tokensOf(text)); err != nil {
		return nil, err
	}
	parsed, err := caddyfile.Parse(nowhere, strings.NewReader(text), nil)
	if err != nil {
		return nil, errors.New(inOurWords.Replace(err.Error()))
	}
	if len(parsed) == 0 {
		return nil, errors.New("it has no server block")
	}
	var file File
	for _, server := range parsed {
		var b block
		for _, key := range server.Keys {
			l, err := parseListener(strings.ReplaceAll(key, joiner, ""))
			if err != nil {
				return nil, err
			}
			b.listeners = append(b.listeners, l)
		}
		for _, name := range slices.Sorted(maps.Keys(server.Tokens)) {
			b.plugins = append(b.plugins, usesIn(server.Tokens[name])...)
		}
		slices.SortStableFunc(b.plugins, func(a, b plugin) int { return cmp.Compare(a.line, b.line) })
		file.blocks = append(file.blocks, b)
	}
	return &file, nil
}

func tokensOf(text string) (tokens []caddyfile.Token) {
	for d := caddyfile.NewDispenser(nowhere, strings.NewReader(text)); d.Next(); {
		tokens = append(tokens, caddyfile.Token{Line: d.Line(), Text: d.Val()})
	}
	return tokens
}

// checkStructure refuses braces that do not match, which the parser reports far from their place or not at all,
// and every import that could reach a file or expand without bound.
func checkStructure(tokens []caddyfile.Token) error {
	var open []int
	inSnippet, imports := false, 0
	for i, token := range tokens {
		switch {
		case token.Text == "{":
			open = append(open, token.Line)
		case token.Text == "}" && len(open) == 0:
			return fmt.Errorf("line %d: this } closes nothing", token.Line)
		case token.Text == "}":
			open = open[:len(open)-1]
			inSnippet = inSnippet && len(open) > 0
		case len(open) == 0 && strings.HasPrefix(token.Text, "("):
			inSnippet = true
		case token.Text != "import":
		case len(open) == 0 || inSnippet || i+1 == len(tokens) || !snippetName.MatchString(tokens[i+1].Text):
			return fmt.Errorf("line %d: only a snippet can be imported, and only into a server block; put the text itself here", token.Line)
		default:
			if imports++; imports*len(tokens) > maxImported {
				return fmt.Errorf("line %d: too many imports for a file of this size", token.Line)
			}
		}
	}
	if len(open) > 0 {
		return fmt.Errorf("line %d: this { is never closed", open[len(open)-1])
	}
	return nil
}

// usesIn splits what a block says of one plugin, which it may name more than once.
func usesIn(tokens []caddyfile.Token) (uses []plugin) {
	depth, line := 0, 0
	for _, token := range tokens {
		text, begins := strings.ReplaceAll(token.Text, joiner, ""), token.Line != line
		line = token.Line + strings.Count(text, "\n")
		if len(uses) == 0 || depth == 0 && begins && text != "{" {
			uses = append(uses, plugin{name: text, line: token.Line})
			continue
		}
		switch use := &uses[len(uses)-1]; {
		case text == "{":
			depth++
		case text == "}":
			depth--
		case depth == 0:
			use.args = append(use.args, text)
		case begins || len(use.options) == 0:
			use.options = append(use.options, []string{text})
		default:
			last := &use.options[len(use.options)-1]
			*last = append(*last, text)
		}
	}
	return uses
}

// option returns the arguments of an option.
func (p plugin) option(name string) (args []string, has bool) {
	for _, words := range p.options {
		if words[0] == name {
			return words[1:], true
		}
	}
	return nil, false
}

// uses returns each use of a plugin, in any block.
func (f *File) uses(name string) (uses []plugin) {
	for _, b := range f.blocks {
		for _, p := range b.plugins {
			if p.name == name {
				uses = append(uses, p)
			}
		}
	}
	return uses
}

// CheckPlugins returns an error that names the first plugin which is not among the known.
func (f *File) CheckPlugins(known []string) error {
	for _, b := range f.blocks {
		for _, p := range b.plugins {
			if !slices.Contains(known, p.name) {
				return fmt.Errorf("line %d: there is no plugin %q", p.line, p.name)
			}
		}
	}
	return nil
}
