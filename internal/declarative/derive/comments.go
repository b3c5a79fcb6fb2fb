package derive

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	// paramLine is how Bitnami's charts describe a value, often far from its key.
	paramLine = regexp.MustCompile(`(?m)^\s*#+\s*@param\s+(\S+)\s+(?:\[[^\]]*\]\s+)?(.*\S)`)
	// forTools matches a line that is meant for a generator of documentation or schemas.
	forTools = regexp.MustCompile(`^(@\w|\+docs:|yaml-language-server:|[-=*_]{3,}$)`)
)

// shapeOfValues names the keys of a values.yaml, with their comments. A default says nothing of what else a chart takes, so it sets no limits.
func shapeOfValues(text []byte) *shape {
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")) // The parser would take each for a blank line after a comment.
	var document yaml.Node
	if yaml.Unmarshal(text, &document) != nil || len(document.Content) == 0 {
		return &shape{} // It is empty. One that is malformed was refused with its chart.
	}
	params := map[string]string{}
	for _, match := range paramLine.FindAllSubmatch(text, -1) {
		params[string(match[1])] = string(match[2])
	}
	room := maxShapes
	var walk func(node *yaml.Node, path string, depth int) *shape
	walk = func(node *yaml.Node, path string, depth int) *shape {
		s := &shape{fields: map[string]*shape{}}
		node = cmp.Or(node.Alias, node)
		if room--; node.Kind != yaml.MappingNode || depth > maxDepth || room < 0 {
			return s
		}
		for pair := range slices.Chunk(node.Content, 2) {
			key, value := pair[0], pair[1]
			if key.Tag == "!!merge" {
				s = both(s, walk(value, path, depth+1))
				continue
			}
			field := walk(value, path+key.Value+".", depth+1)
			field.description = cmp.Or(params[path+key.Value], prose(key.HeadComment), prose(cmp.Or(value.LineComment, key.LineComment)))
			s.fields[key.Value] = field
		}
		return s
	}
	return walk(document.Content[0], "", 0)
}

// prose returns the part of a comment that describes the key below it: its last paragraph, or what follows the "--" of helm-docs.
func prose(comment string) string {
	var lines []string
	for line := range strings.Lines(comment) {
		text := strings.TrimSpace(strings.TrimLeft(strings.TrimSpace(line), "#"))
		switch after, marked := strings.CutPrefix(text, "-- "); {
		case marked:
			lines = []string{after}
		case strings.TrimSpace(line) == "":
			lines = nil
		case !forTools.MatchString(text):
			lines = append(lines, text)
		}
	}
	return strings.TrimSpace(strings.Join(lines, "\n"))
}
