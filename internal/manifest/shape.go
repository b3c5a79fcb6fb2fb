package manifest

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync"
)

// A shape is what a Go type expects of JSON. A nil one expects nothing.
type shape struct {
	reflect.Type
	form form
	// custom is set for a type that decodes itself.
	custom bool
	// fields are a struct's by their JSON names, and folded has those in lower case. Element is for a map or a list.
	fields, folded map[string]*shape
	element        *shape
}

var (
	shapesMu sync.Mutex
	shapes   = map[reflect.Type]*shape{}
)

func shapeOf(value any) *shape {
	shapesMu.Lock()
	defer shapesMu.Unlock()
	return shapeOfType(reflect.TypeOf(value))
}

func shapeOfType(t reflect.Type) *shape {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.Kind() == reflect.Interface || t == reflect.TypeFor[json.RawMessage]() {
		return nil
	} else if known := shapes[t]; known != nil {
		return known
	}
	s := &shape{Type: t, form: numberForm, custom: reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())}
	shapes[t] = s // before its parts, which may lead back to it
	switch kind := t.Kind(); {
	case s.custom:
	case kind == reflect.Struct:
		s.form, s.fields, s.folded = mappingForm, map[string]*shape{}, map[string]*shape{}
		s.addFields(t)
	case kind == reflect.Map:
		s.form, s.element = mappingForm, shapeOfType(t.Elem())
	case kind == reflect.String, s.isBase64():
		s.form = textForm
	case kind == reflect.Slice, kind == reflect.Array:
		s.form, s.element = listForm, shapeOfType(t.Elem())
	case kind == reflect.Bool:
		s.form = boolForm
	}
	return s
}

func (s *shape) isBase64() bool { return s.Kind() == reflect.Slice && s.Elem().Kind() == reflect.Uint8 }

// addFields lets a struct's own fields hide those that it embeds.
func (s *shape) addFields(t reflect.Type) {
	var embedded []reflect.Type
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct {
			embedded = append(embedded, field.Type)
			continue
		} else if name == "" {
			name = field.Name
		}
		if _, hidden := s.fields[name]; !hidden && name != "-" && field.IsExported() {
			s.fields[name] = shapeOfType(field.Type)
			s.folded[strings.ToLower(name)] = s.fields[name]
		}
	}
	for _, inner := range embedded {
		s.addFields(inner)
	}
}

// part returns the shape of a field, whose name may be in any case as with encoding/json, or of an element.
func (s *shape) part(key []byte) *shape {
	switch {
	case s == nil:
		return nil
	case s.fields == nil:
		return s.element
	}
	if field, known := s.fields[string(key)]; known {
		return field
	}
	return s.folded[strings.ToLower(string(key))]
}
