// Package yamldiff shows how two objects differ, as a unified diff of their YAML.
package yamldiff

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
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
	for _, hunk := range difflib.NewMatcher(placed(before, pathsBefore), placed(after, pathsAfter)).GetGroupedOpCodes(context) {
		at := slices.IndexFunc(hunk, func(op difflib.OpCode) bool { return op.Tag != 'e' })
		if at < 0 {
			continue
		}
		var path string
		if hunk[at].Tag == 'd' {
			path = pathsBefore[hunk[at].I1]
		} else {
			path = pathsAfter[hunk[at].J1]
		}
		start, end := hunk[0], hunk[len(hunk)-1]
		write("", []string{strings.TrimSpace(fmt.Sprintf("@@ -%s +%s @@ %s", span(start.I1, end.I2), span(start.J1, end.J2), path))})
		for _, op := range hunk {
			if op.Tag == 'e' {
				write(" ", before[op.I1:op.I2])
				continue
			}
			write("-", before[op.I1:op.I2])
			write("+", after[op.J1:op.J2])
		}
	}
	return text.String()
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
