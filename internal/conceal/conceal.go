// Package conceal hides secrets in objects and specs that are about to be shown.
//
// A secret is a value of a Secret, or one that looks like it by the name of its field, variable or flag, or by its form.
// Once known it is hidden wherever else it appears. Each becomes "(hidden N)", with one N for one value, so that a diff
// shows whether it changes and no more.
package conceal

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/manifest"
)

// leastLength is that of a secret which is searched for in other text. A shorter one would match by chance.
const leastLength = 6

const secretWords = `pass(?:w(?:or)?d|phrase|\b|_)|pwd|secret|token|credential|(?:api|access|private|licen[cs]e|encryption|signing|master|auth)[-_.]?key|dsn\b|salt\b|authorization`

var (
	secretName = regexp.MustCompile(`(?i)` + secretWords)
	// referenceName is that of a field which only says where a secret is.
	referenceName = regexp.MustCompile(`(?i)(name|ref|refs|file|path|pullsecrets?)$|^existing`)
	// In each of these, the first group that matches is the secret.
	secretForms = []*regexp.Regexp{
		regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))`),
		regexp.MustCompile(`(?i)(?:` + secretWords + `)s?["']?: *[|>][-+\d]*[ \t\r]*\n[ \t]*([^\r\n]+)`),
		regexp.MustCompile(`(?i)<[\w:.-]*(?:` + secretWords + `)s?>\s*([^<\s][^<]*)<`),
		regexp.MustCompile(`://[^/\s:@]*:([^\s/]+)@`),
		regexp.MustCompile(`(?i)\b(?:bearer|basic) +([\w.~+/=-]{12,})`),
		regexp.MustCompile(`(?i)(?:` + secretWords + `)s?["']?(?:[ \t]*[:=][ \t]*|[ \t]+)(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'$][^\s]*))`),
	}
)

// Secrets are those of some objects and specs. They are not for concurrent use.
type Secrets struct {
	known map[string]bool
	// long are those that are searched for, longest first.
	long []string
	// contents are the values of Secrets, in which a spec's value may be one word.
	contents []string
	// numbers are given out as secrets are shown.
	numbers  map[string]int
	learning bool
}

// Learn finds the secrets of all that may be shown later.
func Learn(objects []*unstructured.Unstructured, specs ...map[string]any) *Secrets {
	s := &Secrets{known: map[string]bool{}, numbers: map[string]int{}, learning: true}
	for _, object := range objects {
		s.Object(object)
	}
	for _, spec := range specs {
		s.Spec(spec)
	}
	s.learning = false
	s.long = slices.DeleteFunc(slices.Collect(maps.Keys(s.known)), func(secret string) bool { return len(secret) < leastLength })
	slices.SortFunc(s.long, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return s
}

// A place is what is known of where a value lies.
type place struct{ secret, inSpec bool }

// Object returns a copy of an object's fields, without secrets.
func (s *Secrets) Object(object *unstructured.Unstructured) map[string]any {
	return s.fields(object.Object, place{})
}

// Spec returns a copy of an instance's spec, without secrets. A value that a Secret was rendered from is one.
func (s *Secrets) Spec(spec map[string]any) map[string]any {
	return s.fields(spec, place{inSpec: true})
}

func isSecret(name string) bool {
	return secretName.MatchString(name) && !referenceName.MatchString(name)
}

func (s *Secrets) fields(fields map[string]any, at place) map[string]any {
	shown := make(map[string]any, len(fields))
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		name, _ := fields["name"].(string)
		path, _ := fields["path"].(string)
		text, isText := fields[key].(string)
		inner := at
		switch {
		case fields["kind"] == "Secret" && (key == "data" || key == "stringData"):
			shown[key] = s.data(fields[key], key == "data")
			continue
		case isText && (key == "patch" && at.inSpec || key == "kubectl.kubernetes.io/last-applied-configuration"):
			target, _ := fields["target"].(map[string]any)
			shown[key] = s.document(text, place{secret: target["kind"] == "Secret", inSpec: at.inSpec})
			continue
		case key == "value": // of a variable, or of an operation of a JSON patch
			inner.secret = at.secret || isSecret(name) || isSecret(path)
		case referenceName.MatchString(key) && (!at.secret || secretName.MatchString(key) || key == "name"), key == "op", key == "kind", key == "apiVersion":
			inner.secret = false
		case key == "secret" && !at.inSpec && !isText: // a volume
		default:
			inner.secret = at.secret || isSecret(key)
		}
		shown[key] = s.value(fields[key], inner)
	}
	return shown
}

func (s *Secrets) data(data any, encoded bool) any {
	values, ok := data.(map[string]any)
	if !ok {
		return s.value(data, place{secret: true})
	}
	shown := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		text := fmt.Sprint(values[key])
		if decoded, err := base64.StdEncoding.DecodeString(text); encoded && err == nil {
			s.known[text] = true
			text = string(decoded)
		}
		if s.learning {
			s.contents = append(s.contents, text)
		}
		shown[key] = s.hide(text)
	}
	return shown
}

// document treats text as the YAML or JSON that it holds. It stays text, and is written anew only if it has a secret.
func (s *Secrets) document(text string, at place) any {
	var value any
	if documents, err := manifest.Parse("", []byte(text)); err != nil || len(documents) != 1 || documents[0].Decode(&value) != nil {
		return s.hide(text)
	}
	shown := s.value(value, at)
	if reflect.DeepEqual(shown, value) {
		return text
	}
	written, _ := yaml.Marshal(shown) // It was decoded from YAML.
	return string(written)
}

func (s *Secrets) value(value any, at place) any {
	switch value := value.(type) {
	case nil, bool:
		return value
	case map[string]any:
		return s.fields(value, at)
	case []any:
		shown := make([]any, len(value))
		for i, item := range value {
			inner := at
			if i > 0 {
				flag, _ := value[i-1].(string)
				next, _ := item.(string)
				inner.secret = at.secret || strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") && isSecret(flag) && !strings.HasPrefix(next, "-")
			}
			shown[i] = s.value(item, inner)
		}
		return shown
	case string:
		return s.text(value, at)
	}
	if text := fmt.Sprint(value); at.secret || at.inSpec && slices.Contains(s.contents, text) {
		return s.hide(text)
	}
	return value
}

func (s *Secrets) text(text string, at place) string {
	isIn := func(content string) bool {
		return content == text || len(text) >= leastLength && strings.Contains(content, text)
	}
	if at.secret || at.inSpec && slices.ContainsFunc(s.contents, isIn) {
		return s.hide(text)
	}
	hidden := make([]bool, len(text))
	mark := func(start, end int) {
		for i := start; i < end; i++ {
			hidden[i] = true
		}
	}
	for _, form := range secretForms {
		for _, match := range form.FindAllStringSubmatchIndex(text, -1) {
			at := 2 + slices.IndexFunc(match[2:], func(index int) bool { return index >= 0 })
			mark(match[at], match[at+1])
		}
	}
	for _, secret := range s.long {
		for from := 0; ; {
			found := strings.Index(text[from:], secret)
			if found < 0 {
				break
			}
			mark(from+found, from+found+len(secret))
			from += found + len(secret)
		}
	}
	var shown strings.Builder
	for start, end := 0, 0; start < len(text); start = end {
		for end < len(text) && hidden[end] == hidden[start] {
			end++
		}
		if hidden[start] {
			shown.WriteString(s.hide(text[start:end]))
		} else {
			shown.WriteString(text[start:end])
		}
	}
	return shown.String()
}

func (s *Secrets) hide(secret string) string {
	if secret == "" {
		return ""
	}
	if s.learning {
		s.known[secret] = true
		return ""
	}
	if s.numbers[secret] == 0 {
		s.numbers[secret] = len(s.numbers) + 1
	}
	return fmt.Sprintf("(hidden %d)", s.numbers[secret])
}
