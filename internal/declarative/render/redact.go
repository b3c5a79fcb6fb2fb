package render

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A redactor keeps text that may be secret out of errors. A chart's own messages, and those of the functions that it
// calls, quote values freely. Each is replaced with where it came from, which also tells the reader what to change.
type redactor struct {
	origins map[string]string
}

func (r *redactor) add(origin, text string) {
	if r.origins == nil {
		r.origins = map[string]string{}
	}
	quoted := strconv.Quote(text)
	forms := []string{text, quoted[1 : len(quoted)-1], base64.StdEncoding.EncodeToString([]byte(text))}
	for line := range strings.Lines(text) {
		forms = append(forms, strings.TrimSpace(line))
	}
	const shortest = 4 // Anything shorter is no secret, and would be found all over a message.
	for _, form := range forms {
		if known, ok := r.origins[form]; len(text) >= shortest && len(form) >= shortest && (!ok || origin < known) {
			r.origins[form] = origin
		}
	}
}

func (r *redactor) addValues(field string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			r.addValues(field+"."+key, item)
		}
	case []any:
		for i, item := range value {
			r.addValues(fmt.Sprintf("%s[%d]", field, i), item)
		}
	case string:
		r.add(field, value)
	case float64:
		r.add(field, fmt.Sprint(value))
		r.add(field, strconv.FormatFloat(value, 'f', -1, 64))
	}
}

// addSecrets takes a Secret, or a list of them.
func (r *redactor) addSecrets(answer map[string]any) {
	for _, data := range append(mapsAt(answer, "data"), mapsAt(answer, "items", "data")...) {
		for key := range data {
			if plain, err := base64.StdEncoding.DecodeString(textAt(data, key)); err == nil {
				r.add("a Secret's "+key, string(plain))
			}
		}
	}
}

// origin returns where a text came from, or "".
func (r *redactor) origin(text string) string { return r.origins[text] }

func (r *redactor) redact(message string) string {
	const longest = 16 << 10
	var found []string
	for text := range r.origins {
		if strings.Contains(message, text) {
			found = append(found, text)
		}
	}
	slices.SortFunc(found, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var out strings.Builder
	for at := 0; at < len(message) && out.Len() < longest; {
		i := slices.IndexFunc(found, func(text string) bool {
			return strings.HasPrefix(message[at:], text) && !partOfWord(message, at, at+len(text))
		})
		if i < 0 {
			out.WriteByte(message[at])
			at++
			continue
		}
		out.WriteString("<" + r.origins[found[i]] + ">")
		at += len(found[i])
	}
	return out.String()
}

// partOfWord reports whether a short match is only a piece of a longer word, as "name" is of "namespace".
func partOfWord(message string, start, end int) bool {
	const long = 8
	before, _ := utf8.DecodeLastRuneInString(message[:start])
	after, _ := utf8.DecodeRuneInString(message[end:])
	return end-start < long && (unicode.IsLetter(before) || unicode.IsLetter(after))
}
