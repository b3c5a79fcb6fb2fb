package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/operon-dev/operon/internal/phrase"
)

// asHelmReads returns a copy of values as Helm would read them from a file, in which every number is a float64.
// Charts depend on that, in comparisons and in tests of a value's kind.
func asHelmReads(values map[string]any) (map[string]any, error) {
	copied := map[string]any{}
	if len(values) == 0 {
		return copied, nil
	}
	if _, err := sizeOf(values, maxValuesSize*nodeSize); err != nil {
		return nil, fmt.Errorf("spec.values: %w", err)
	}
	data, err := json.Marshal(values)
	if err != nil {
		return nil, fmt.Errorf("spec.values: %w", err)
	}
	if len(data) > maxValuesSize {
		return nil, fmt.Errorf("spec.values: larger than the limit of %d MiB", maxValuesSize>>20)
	}
	if err := json.Unmarshal(data, &copied); err != nil {
		return nil, errors.New("spec.values: a number is too large")
	}
	return copied, nil
}

// copyJSON returns a copy that is never nil. Unlike runtime.DeepCopyJSON it takes any Go type, such as int.
func copyJSON(fields map[string]any) (map[string]any, error) {
	copied := map[string]any{}
	if len(fields) == 0 {
		return copied, nil
	}
	data, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	err = utiljson.Unmarshal(data, &copied)
	return copied, err
}

// checkSubchartValues refuses what Helm would refuse with the value in its message.
func checkSubchartValues(source *Source, field string, values map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(source.Subcharts)) {
		section, ok := values[name].(map[string]any)
		if !ok && values[name] != nil {
			return fmt.Errorf("%s.%s: must be a mapping, since it holds the values of a subchart", field, name)
		}
		if err := checkSubchartValues(source.Subcharts[name], field+"."+name, section); err != nil {
			return err
		}
	}
	return nil
}

// compileSchema compiles a values.schema.json, without reading anything else.
func compileSchema(text []byte) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	dropOutsideReferences(document, identifiers(document), false)
	const address = "file:///values.schema.json"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource(address, document); err != nil {
		return nil, err
	}
	return compiler.Compile(address)
}

// identifiers returns each $id in a schema, by which a reference may name a part of it.
func identifiers(value any) []string {
	var found []string
	for _, fields := range mapsAt(value) {
		if id, ok := fields["$id"].(string); ok {
			found = append(found, strings.TrimSuffix(id, "#"))
		}
		for _, field := range fields {
			found = append(found, identifiers(field)...)
		}
	}
	return found
}

// dropOutsideReferences makes a schema accept anything where it refers to another file, and reports whether it did.
// named says that the keys of value are names, and not keywords.
func dropOutsideReferences(value any, inside []string, named bool) (dropped bool) {
	for _, fields := range mapsAt(value) {
		if reference, ok := fields["$ref"].(string); ok && !named {
			file, _, _ := strings.Cut(reference, "#")
			if file != "" && !slices.ContainsFunc(inside, func(id string) bool { return id == file || strings.HasSuffix(id, "/"+strings.TrimPrefix(file, "/")) }) {
				delete(fields, "$ref")
				dropped = true
			}
		}
		for _, key := range slices.Collect(maps.Keys(fields)) {
			holdsNames := !named && slices.Contains([]string{"properties", "patternProperties", "definitions", "$defs"}, key)
			if !dropOutsideReferences(fields[key], inside, holdsNames) {
				continue
			}
			dropped = true
			// Under these keywords, a part that accepts more would make the whole accept less.
			if !named && (key == "not" || key == "if" || key == "oneOf") {
				delete(fields, key)
			}
		}
	}
	return dropped
}

// validate checks merged values against the schemas of a chart and of those subcharts that are on.
func (l *loadedChart) validate(c *chart.Chart, values map[string]any) error {
	faults := l.faults(c, "spec.values", values)
	if len(faults) == 0 {
		return nil
	}
	slices.Sort(faults)
	faults = slices.Compact(faults)
	const shown = 5
	faults = phrase.Few(faults, shown)
	return fmt.Errorf("the chart's values.schema.json refuses %s", strings.Join(faults, "; "))
}

func (l *loadedChart) faults(c *chart.Chart, field string, values map[string]any) []string {
	var faults []string
	if schema := l.schemas[string(c.Schema)]; schema != nil {
		if refusal, ok := errors.AsType[*jsonschema.ValidationError](schema.Validate(values)); ok {
			faults = describeRefusal(field, refusal)
		}
	}
	for _, sub := range c.Dependencies() {
		if section, ok := values[sub.Name()].(map[string]any); ok {
			faults = append(faults, l.faults(sub, field+"."+sub.Name(), section)...)
		}
	}
	return faults
}

// describeRefusal returns a line for each cause. It words those itself that the library would quote the value in.
func describeRefusal(field string, refusal *jsonschema.ValidationError) []string {
	var faults []string
	for _, cause := range refusal.Causes {
		faults = append(faults, describeRefusal(field, cause)...)
	}
	if len(faults) > 0 {
		return faults
	}
	var why string
	switch fault := refusal.ErrorKind.(type) {
	case *kind.Pattern:
		why = "must match " + fault.Want
	case *kind.Format:
		why = "must be a valid " + fault.Want
	case *kind.Minimum:
		why = "must be at least " + fault.Want.RatString()
	case *kind.Maximum:
		why = "must be at most " + fault.Want.RatString()
	case *kind.ExclusiveMinimum:
		why = "must be more than " + fault.Want.RatString()
	case *kind.ExclusiveMaximum:
		why = "must be less than " + fault.Want.RatString()
	case *kind.MultipleOf:
		why = "must be a multiple of " + fault.Want.RatString()
	default:
		why = fault.LocalizedString(message.NewPrinter(language.English))
	}
	return []string{strings.Join(append([]string{field}, refusal.InstanceLocation...), ".") + ": " + why}
}
