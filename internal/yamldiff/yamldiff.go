// Package yamldiff shows how two objects differ, as a unified diff of their YAML.
package yamldiff

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sergi/go-diff/diffmatchpatch"
	"sigs.k8s.io/yaml"
)

// Lines returns some fields as YAML. They must hold nothing but JSON's own types.
func Lines(fields map[string]any) []string {
	if len(fields) == 0 {
		return nil
	}
	text, _ := yaml.Marshal(fields) // it fails only for other types
	return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
}

// searchTime bounds the search for a short diff. Past it the diff is longer than it need be, and still right.
const searchTime = 250 * time.Millisecond

// An edit replaces some lines of the first text with some of the second.
type edit struct{ from, to, freshFrom, freshTo int }

// Unified returns the hunks of a diff. Each is headed by the path of its first change, which in a schema is hard to tell.
func Unified(before, after []string) string {
	const context = 2
	var text strings.Builder
	write := func(mark string, lines []string) {
		for _, line := range lines {
			text.WriteString(mark + line + "\n")
		}
	}
	pathsBefore, pathsAfter := pathsOf(before), pathsOf(after)
	for edits := editsOf(placed(before, pathsBefore), placed(after, pathsAfter)); len(edits) > 0; {
		count := 1
		for count < len(edits) && edits[count].from-edits[count-1].to <= 2*context {
			count++
		}
		first, last := edits[0], edits[count-1]
		lead, trail := min(context, first.from), min(context, len(before)-last.to)
		var path string
		if first.freshFrom == first.freshTo {
			path = pathsBefore[first.from]
		} else {
			path = pathsAfter[first.freshFrom]
		}
		at := first.from - lead
		write("", []string{strings.TrimSpace(fmt.Sprintf("@@ -%s +%s @@ %s", span(at, last.to+trail), span(first.freshFrom-lead, last.freshTo+trail), path))})
		for _, e := range edits[:count] {
			write(" ", before[at:e.from])
			write("-", before[e.from:e.to])
			write("+", after[e.freshFrom:e.freshTo])
			at = e.to
		}
		write(" ", before[at:at+trail])
		edits = edits[count:]
	}
	return text.String()
}

func editsOf(before, after []string) (edits []edit) {
	// The library compares characters, so each distinct line becomes one, from beyond the surrogates.
	symbols := map[string]rune{}
	spell := func(lines []string) (word []rune) {
		for _, line := range lines {
			if symbols[line] == 0 {
				symbols[line] = 0xe000 + rune(len(symbols))
			}
			word = append(word, symbols[line])
		}
		return word
	}
	differ := diffmatchpatch.New()
	differ.DiffTimeout = searchTime
	var next edit
	for _, part := range append(differ.DiffMainRunes(spell(before), spell(after), false), diffmatchpatch.Diff{Type: diffmatchpatch.DiffEqual}) {
		switch lines := utf8.RuneCountInString(part.Text); part.Type {
		case diffmatchpatch.DiffDelete:
			next.to += lines
		case diffmatchpatch.DiffInsert:
			next.freshTo += lines
		case diffmatchpatch.DiffEqual:
			if next.to > next.from || next.freshTo > next.freshFrom {
				edits = append(edits, next)
			}
			next = edit{next.to + lines, next.to + lines, next.freshTo + lines, next.freshTo + lines}
		}
	}
	return edits
}

func span(start, end int) string { return fmt.Sprintf("%d,%d", min(start+1, end), end-start) }

// pathsOf returns, for each line of some YAML, the keys that it lies under, without those that only structure a schema.
func pathsOf(lines []string) []string {
	type level struct {
		depth int
		path  string
	}
	open, paths := []level{{depth: -1}}, make([]string, len(lines))
	for i, line := range lines {
		depth := len(line) - len(strings.TrimLeft(line, " -"))
		for open[len(open)-1].depth >= depth {
			open = open[:len(open)-1]
		}
		paths[i] = open[len(open)-1].path
		inner := level{depth, paths[i]}
		if key, _, _ := strings.Cut(line[depth:], ":"); key != "properties" && key != "openAPIV3Schema" {
			inner.path = strings.TrimPrefix(paths[i]+"."+key, ".")
		}
		open = append(open, inner)
	}
	return paths
}

// placed joins each line with its path. A schema repeats itself, and bare lines would be matched with those of other fields.
func placed(lines, paths []string) []string {
	joined := make([]string, len(lines))
	for i := range lines {
		joined[i] = paths[i] + "\n" + lines[i]
	}
	return joined
}
