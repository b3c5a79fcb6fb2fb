package render

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Values reach the function tpl, so an object's author writes templates, and package text/template has no limits:
// one value that names itself overflows the stack, which ends the process. Helm's engine gives no access to its parse
// trees. So the text of each template is given calls that report to a meter. They print nothing, and add no lines.

// instrumentFile is instrument for a file of the chart.
func instrumentFile(text string) string { return "{{_enter .}}" + instrument(text) }

var (
	actionStart = regexp.MustCompile(`^\{\{(?:-\s)?`)
	commentEnd  = regexp.MustCompile(`^(?s)/\*.*?\*/(?:\s-)?\}\}`)
	// token matches an action's end, a quoted text, a space, a word, or any other character.
	token = regexp.MustCompile(`^(?s)(?:(?:\s-)?\}\}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` + "`[^`]*`" + `|\s|[\pL\pN_$.]+|.)`)
)

// firstArgument names the meter's function that sees the first argument of one of Helm's own, which cannot be wrapped.
var firstArgument = map[string]string{
	"tpl":    "_tpl",
	"toYaml": "_check", "mustToYaml": "_check", "toYamlPretty": "_check",
	"toJson": "_check", "mustToJson": "_check", "toToml": "_check", "mustToToml": "_check",
}

// instrument returns a template that gives the same output, and reports to the meter each turn of a loop, each call
// of a template, and each value that is printed. From a syntax error on, the text is left for the parser to refuse.
func instrument(text string) string {
	// A block is an action that awaits its end.
	type block struct {
		keyword, closing string
		piece, from      int
		hasContent       bool
	}
	var pieces []string
	var open []block
	for at := 0; ; {
		skip := strings.Index(text[at:], "{{")
		if skip < 0 {
			return strings.Join(pieces, "") + text[at:]
		}
		literal := text[at : at+skip]
		opening := actionStart.FindString(text[at+skip:])
		start := at + skip + len(opening)
		tokens, closing, length := scanAction(text[start:])
		if length == 0 {
			return strings.Join(pieces, "") + text[at:]
		}
		keyword := ""
		if i := skipSpace(tokens, 0); i < len(tokens) {
			keyword = tokens[i]
		}
		if len(open) > 0 && (strings.TrimSpace(literal) != "" || keyword != "" && keyword != "end") {
			open[len(open)-1].hasContent = true
		}
		at = start + length
		if keyword == "" {
			pieces = append(pieces, literal, opening, text[start:at])
			continue
		}
		pieces = append(pieces, literal, opening, instrumentCalls(tokens), closing)
		switch keyword {
		case "if", "with", "range", "define", "block":
			open = append(open, block{keyword: keyword, closing: closing, piece: len(pieces) - 1, from: at})
		case "end":
			if len(open) == 0 {
				continue
			}
			ended := open[len(open)-1]
			open = open[:len(open)-1]
			// An empty definition must stay so: unlike any other, it does not replace an earlier one.
			if ended.keyword == "range" || ended.hasContent && (ended.keyword == "define" || ended.keyword == "block") {
				pieces[ended.piece] = fmt.Sprintf("}}{{_step %d%s", start-ended.from, ended.closing)
			}
		case "else", "break", "continue", "template":
		default:
			if !assigns(tokens) {
				pipeline := &pieces[len(pieces)-2]
				if !strings.HasSuffix(strings.TrimSpace(*pipeline), "|") { // It may end in a bar already.
					*pipeline += " |"
				}
				*pipeline += " _print"
			}
		}
	}
}

// scanAction splits what follows {{ into tokens and the closing delimiter. A comment has neither.
// The length is 0 if the action does not end.
func scanAction(text string) (tokens []string, closing string, length int) {
	if strings.HasPrefix(text, "/*") {
		return nil, "", len(commentEnd.FindString(text))
	}
	for length < len(text) {
		next := token.FindString(text[length:])
		length += len(next)
		if strings.HasSuffix(next, "}}") {
			return tokens, next, length
		}
		tokens = append(tokens, next)
	}
	return nil, "", 0
}

func isSpace(token string) bool { return strings.TrimSpace(token) == "" }

func skipSpace(tokens []string, i int) int {
	for i < len(tokens) && isSpace(tokens[i]) {
		i++
	}
	return i
}

// assigns reports whether an action sets a variable, and so prints nothing.
func assigns(tokens []string) bool {
	i := skipSpace(tokens, skipSpace(tokens, 0)+1)
	return i < len(tokens) && (tokens[i] == ":" || tokens[i] == "=")
}

// instrumentCalls joins an action's tokens, with the meter between each function of firstArgument and that argument.
func instrumentCalls(tokens []string) string {
	out := slices.Clone(tokens)
	for i, name := range tokens {
		check, ok := firstArgument[name]
		if !ok {
			continue
		}
		start := skipSpace(tokens, i+1)
		end, depth := start, 0
		for ; end < len(tokens) && (depth > 0 || !isSpace(tokens[end]) && tokens[end] != "|" && tokens[end] != ")"); end++ {
			switch tokens[end] {
			case "(":
				depth++
			case ")":
				depth--
			}
		}
		if end == start { // The argument comes down the pipeline.
			out[i] = check + " | " + out[i]
		} else {
			out[start] = "(" + check + " " + out[start]
			out[end-1] += ")"
		}
	}
	return strings.Join(out, "")
}
