package form

import (
	"errors"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// find returns the deepest field that fits, and unfolds the way to it.
func (f *Field) find(fits func(*Field) bool) *Field {
	for i, inner := range slices.Concat(f.Fields, f.More) {
		if found := inner.find(fits); found != nil {
			f.Open, f.MoreOpen = true, f.MoreOpen || i >= len(f.Fields)
			return found
		}
	}
	if f.Name == "" || !fits(f) {
		return nil
	}
	f.Open = true
	return f
}

// Blame shows a refusal at the field that a path of the API server's lies in.
func (f *Field) Blame(path, message string) {
	if found := f.find(func(f *Field) bool {
		rest, within := strings.CutPrefix(path, f.Path)
		return within && (rest == "" || rest[0] == '.' || rest[0] == '[')
	}); found != nil {
		found.Error = strings.TrimSpace(found.Error + " " + message)
	}
}

// Focus returns the user to the list that has, or had, the field of a name.
func (f *Field) Focus(name string) {
	if list := f.find(func(f *Field) bool {
		return f.Control == List && strings.HasPrefix(name, strings.TrimSuffix(f.Name, "]"))
	}); list != nil {
		list.Focused = true
	}
}

// Resize adds an item to the list of a name, or removes the item of a name, in the object that the form was built from.
func (f *Field) Resize(object map[string]any, name string, add bool) {
	if list := f.find(func(f *Field) bool {
		return f.Control == List && (add && f.Name == name || !add && slices.ContainsFunc(f.Fields, func(item *Field) bool { return item.Name == name }))
	}); list != nil {
		list.update(object, func(value any) any {
			items, _ := value.([]any)
			if add {
				return append(items, map[string]any{})
			} else if len(items) <= 1 {
				return nil
			}
			at := slices.IndexFunc(list.Fields, func(item *Field) bool { return item.Name == name })
			return slices.Delete(items, at, at+1)
		})
	}
}

// Read puts what a browser has sent into the object that the form was built from, and into the form.
// It returns a fault for each text that cannot be read.
func (f *Field) Read(sent url.Values, object map[string]any) (faults []string) {
	for i, inner := range slices.Concat(f.Fields, f.More) {
		if found := inner.Read(sent, object); len(found) > 0 {
			faults, f.Open, f.MoreOpen = append(faults, found...), true, f.MoreOpen || i >= len(f.Fields)
		}
	}
	// A browser writes every line break as CRLF.
	breaks := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	text := breaks.Replace(sent.Get(f.Name))
	if f.Control == Group || f.Control == List || !sent.Has(f.Name) || text == breaks.Replace(f.Value) {
		return faults
	}
	f.Value = text
	value, err := f.parse(text)
	if err != nil {
		f.Error = err.Error()
		return []string{f.Path + ": " + f.Error}
	}
	f.update(object, func(any) any { return value })
	return nil
}

// parse returns nil for a field that is to go.
func (f *Field) parse(text string) (value any, err error) {
	switch {
	case strings.TrimSpace(text) == "":
		return nil, nil
	case f.Control == YAML:
		encoded, err := yaml.YAMLToJSONStrict([]byte(text))
		if err == nil {
			err = utiljson.Unmarshal(encoded, &value)
		}
		return value, err
	case f.Control == Lines:
		var items []any
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line != "" {
				if value, err = parseScalar(*f.schema.Items.Schema, line); err != nil {
					return nil, err
				}
				items = append(items, value)
			}
		}
		return items, nil
	case f.Control == Text:
		text = strings.TrimSpace(text)
	}
	return parseScalar(f.schema, text)
}

func parseScalar(schema props, text string) (any, error) {
	whole, errWhole := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	switch {
	case errWhole == nil && (schema.XIntOrString || schema.Type == "integer" || schema.Type == "number"):
		return whole, nil
	case schema.Type == "integer":
		return nil, errors.New("it must be a whole number")
	case schema.Type == "number":
		number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return nil, errors.New("it must be a number")
		}
		return number, nil
	case schema.Type == "boolean" && text != "true" && text != "false":
		return nil, errors.New("it must be true or false")
	case schema.Type == "boolean":
		return text == "true", nil
	}
	return text, nil
}

// update changes the field's value, and makes the way there. If the value becomes nil it goes. An object around it that
// then holds nothing stays, since that can have a meaning, as "emptyDir: {}" does, unless its schema requires a field.
func (f *Field) update(object map[string]any, change func(any) any) {
	at := f.at
	var descend func(value any, depth int) any
	descend = func(value any, depth int) any {
		if depth == len(at) {
			return change(value)
		}
		if index, isIndex := at[depth].(int); isIndex {
			items, _ := value.([]any)
			if index < len(items) {
				if items[index] = descend(items[index], depth+1); items[index] == nil {
					items[index] = map[string]any{}
				}
			}
			return value
		}
		fields, _ := value.(map[string]any)
		if fields == nil {
			fields = map[string]any{}
		}
		key, _ := at[depth].(string)
		if fields[key] = descend(fields[key], depth+1); fields[key] == nil {
			delete(fields, key)
		}
		if len(fields) == 0 && depth > 1 && (value == nil || f.demanding[pathOf(at[:depth])]) {
			return nil
		}
		return fields
	}
	descend(object, 0)
}
