package render

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"helm.sh/helm/v4/pkg/chart/common"
)

// A meter holds the templates of one render to the limits. See instrument for how it hears of them.
type meter struct {
	ctx         context.Context
	steps, work int
	// file is Helm's name for the template that is being rendered, and lastTpl the latest text given to tpl.
	file, lastTpl string
	stopped       error
}

// run calls render, and returns why the meter stopped it, if it did.
func (m *meter) run(render func()) error {
	m.file = ""
	done := make(chan struct{})
	go func() {
		defer close(done)
		render()
	}()
	<-done
	return m.stopped
}

// stop ends the goroutine of run. An error or a panic would be caught, and quoted again, at each level of nesting.
func (m *meter) stop(err error) {
	m.stopped = err
	runtime.Goexit()
}

// afford stops the render if its time is up, or if so many more bytes would pass the limit.
func (m *meter) afford(bytes float64) {
	if m.ctx.Err() != nil {
		m.stop(context.Cause(m.ctx))
	}
	if float64(m.work)+bytes > maxWork {
		m.stop(fmt.Errorf("the templates handle more than the limit of %d MiB", maxWork>>20))
	}
}

func (m *meter) charge(bytes int) {
	// A template can call the meter's functions itself, so a negative amount must earn nothing.
	m.afford(float64(max(bytes, 0)))
	m.work += max(bytes, 0)
}

// step counts a turn of a loop or a call of a template, whose text is so long.
func (m *meter) step(bytes int) string {
	m.charge(bytes)
	if m.steps++; m.steps > maxSteps {
		m.stop(fmt.Errorf("the templates loop more often than the limit of %d times", maxSteps))
	}
	const every = 16 // Measuring the stack is slow.
	if m.steps%every == 0 && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		m.stop(errors.New("templates call each other too deeply; does a value that is given to tpl refer to itself?"))
	}
	return ""
}

func (m *meter) weigh(value any) int {
	size, err := sizeOf(value, maxOutputSize)
	if err != nil {
		m.stop(fmt.Errorf("a template's value is %w", err))
	}
	return size
}

// functions returns those that instrument calls, and metered forms of the ones that Helm takes from sprig and fmt.
func (m *meter) functions() template.FuncMap {
	functions := sprig.TxtFuncMap()
	// Helm removes or replaces these.
	for _, name := range []string{"env", "expandenv", "getHostByName", "fail", "toJson", "mustToJson", "fromJson"} {
		delete(functions, name)
	}
	functions["print"], functions["printf"], functions["println"] = fmt.Sprint, fmt.Sprintf, fmt.Sprintln
	functions["html"], functions["js"], functions["urlquery"] = template.HTMLEscaper, template.JSEscaper, template.URLQueryEscaper
	for name, function := range functions {
		functions[name] = m.wrap(name, reflect.ValueOf(function))
	}
	functions["_step"] = m.step
	functions["_enter"] = func(dot any) string {
		if top, ok := dot.(common.Values); ok {
			if about, ok := top["Template"].(common.Values); ok {
				m.file, _ = about["Name"].(string)
			}
		}
		return m.step(0)
	}
	functions["_tpl"] = func(text string) string {
		m.step(len(text))
		m.lastTpl = text
		return instrument(text)
	}
	// A reflect.Value passes through a function as it is, even one that stands for a missing value.
	functions["_print"] = func(value reflect.Value) reflect.Value {
		if value.IsValid() && value.CanInterface() {
			m.charge(m.weigh(value.Interface()))
		}
		return value
	}
	functions["_check"] = func(value any) any {
		m.charge(m.weigh(value))
		return value
	}
	return functions
}

// shallow matches the functions that do not look inside their arguments, which often hold all of a chart's values.
var shallow = regexp.MustCompile(`^(dict|list|tuple|get|set|unset|hasKey|keys|values|pick|omit|pluck|dig|default|empty|coalesce|all|any|ternary|` +
	`(kind|type)(Of|Is|IsLike)|(?i:(must)?(append|push|prepend|first|rest|last|initial|reverse|compact|slice))|concat)$`)

// wrap returns a function that first checks that the call is affordable, and then charges for its result.
func (m *meter) wrap(name string, function reflect.Value) any {
	call, deep := function.Call, !shallow.MatchString(name)
	if function.Type().IsVariadic() {
		call = function.CallSlice
	}
	return reflect.MakeFunc(function.Type(), func(arguments []reflect.Value) []reflect.Value {
		weight := 0
		if deep {
			for _, argument := range arguments {
				weight += m.weigh(argument.Interface())
			}
		}
		m.afford(growth(name, arguments, float64(weight)))
		results := call(arguments)
		if deep {
			m.charge(m.weigh(results[0].Interface()))
		} else if name == "concat" {
			m.charge(results[0].Elem().Len() * nodeSize)
		}
		return results
	}).Interface()
}

// wideVerb matches a verb of printf that may pad to a megabyte, or repeat an argument.
var wideVerb = regexp.MustCompile(`%[^a-zA-Z%]*?(\d{4}|\*|\[)`)

// growth bounds the bytes that a call may need, for the functions that can make much from little.
func growth(name string, arguments []reflect.Value, weight float64) float64 {
	number := func(i int) float64 { return float64(arguments[i].Int()) }
	length := func(i int) float64 { return float64(arguments[i].Len()) }
	count := func(i int, part string) float64 { return float64(strings.Count(arguments[i].String(), part)) }
	switch name {
	case "repeat":
		return number(0) * length(1)
	case "until", "randAlpha", "randAlphaNum", "randAscii", "randNumeric", "randBytes":
		return math.Abs(number(0)) * nodeSize
	case "untilStep":
		return span(number(0), number(1), number(2))
	case "seq":
		switch bounds := arguments[0].Interface().([]int); len(bounds) {
		case 1:
			return span(1, float64(bounds[0]), 1)
		case 2:
			return span(float64(bounds[0]), float64(bounds[1]), 1)
		case 3:
			return span(float64(bounds[0]), float64(bounds[2]), float64(bounds[1]))
		}
	case "indent", "nindent":
		return number(0) * (count(1, "\n") + 1)
	case "replace":
		return count(2, arguments[0].String()) * length(1)
	case "regexReplaceAll", "mustRegexReplaceAll", "regexReplaceAllLiteral", "mustRegexReplaceAllLiteral":
		return length(1) * length(2)
	case "wrapWith":
		return length(1) * length(2) / max(number(0), 1)
	case "join":
		return length(0) * weight / nodeSize
	case "split", "splitList":
		return count(1, arguments[0].String()) * nodeSize
	case "uniq", "mustUniq":
		if list := arguments[0].Elem(); list.Kind() == reflect.Slice {
			return float64(list.Len()) * float64(list.Len())
		}
	case "printf":
		return float64(len(wideVerb.FindAllStringIndex(arguments[0].String(), -1))) * (weight + 1e6)
	}
	return 0
}

// span returns the size of a list of numbers. One that counts past the largest integer never ends.
func span(from, to, step float64) float64 {
	if math.Abs(to)+math.Abs(step) >= math.MaxInt64/2 {
		return math.Inf(1)
	}
	return math.Abs(to-from) / max(math.Abs(step), 1) * nodeSize
}

// nodeSize is what a value counts for, beside its text.
const nodeSize = 16

// sizeOf returns about how many bytes a value takes. It gives up at the limit, and so ends even for one that holds itself.
func sizeOf(value any, limit int) (int, error) {
	size := 0
	var add func(value reflect.Value, depth int) error
	add = func(value reflect.Value, depth int) error {
		if value.Kind() == reflect.Interface {
			value = value.Elem()
		}
		size += nodeSize
		switch kind := value.Kind(); {
		case depth > maxNesting:
			return fmt.Errorf("nested deeper than the limit of %d levels, or holds itself", maxNesting)
		case kind == reflect.String, kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
			size += value.Len()
		case kind == reflect.Slice:
			for i := range value.Len() {
				if err := add(value.Index(i), depth+1); err != nil {
					return err
				}
			}
		case kind == reflect.Map:
			for entries := value.MapRange(); entries.Next(); {
				if key := entries.Key(); key.Kind() == reflect.String {
					size += key.Len()
				}
				if err := add(entries.Value(), depth+1); err != nil {
					return err
				}
			}
		}
		if size > limit {
			return fmt.Errorf("larger than the limit of %d MiB", limit>>20)
		}
		return nil
	}
	err := add(reflect.ValueOf(value), 0)
	return size, err
}
