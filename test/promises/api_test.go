package promises

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/operon-dev/operon/"

// unpromised are the packages that only the command and the tests import. Of a built-in operator, the kinds are promised.
var unpromised = regexp.MustCompile(`(^|/)internal(/|$)|^(cmd|examples|test|bench)(/|$)|^operators(/[^/]+)?$`)

func TestGoAPI(t *testing.T) {
	named, err := packages.Load(&packages.Config{Mode: packages.NeedName}, module+"...")
	if err != nil {
		t.Fatal(err)
	}
	var paths, lines []string
	for _, p := range named {
		if path, below := strings.CutPrefix(p.PkgPath, module); below && !unpromised.MatchString(path) {
			paths = append(paths, p.PkgPath)
		}
	}
	public, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, paths...)
	if err != nil || packages.PrintErrors(public) > 0 {
		t.Fatal(err)
	}
	for _, p := range public {
		for _, name := range p.Types.Scope().Names() {
			for _, feature := range featuresOf(p.Types.Scope().Lookup(name)) {
				lines = append(lines, strings.TrimPrefix(p.PkgPath, module)+": "+feature)
			}
		}
	}
	hold(t, "go.txt", lines)
}

// featuresOf returns the facts about an object that a program can depend on.
func featuresOf(object types.Object) (features []string) {
	show := func(t types.Type) string { return showType(t, object.Pkg()) }
	add := func(format string, args ...any) { features = append(features, fmt.Sprintf(format, args...)) }
	if !object.Exported() {
		return nil
	}
	name := object.Name()
	switch object := object.(type) {
	case *types.Const:
		add("const %s %s = %s", name, show(object.Type()), object.Val().ExactString())
	case *types.Var:
		add("var %s %s", name, show(object.Type()))
	case *types.Func:
		add("func %s%s%s", name, showParameters(object.Signature().TypeParams(), show), strings.TrimPrefix(show(object.Type()), "func"))
	case *types.TypeName:
		whole, isNamed := types.Unalias(object.Type()).(*types.Named)
		if object.IsAlias() {
			if add("type %s = %s", name, show(types.Unalias(object.Type()))); !isNamed || !strings.Contains(whole.Obj().Pkg().Path(), "/internal/") {
				return features
			}
		}
		header := name + showParameters(whole.TypeParams(), show)
		switch underlying := whole.Underlying().(type) {
		case *types.Struct:
			if add("type %s struct", header); types.Comparable(underlying) {
				add("type %s is comparable", name)
			}
			for i := range underlying.NumFields() {
				if field := underlying.Field(i); field.Exported() {
					add("field %s.%s %s", name, field.Name(), show(field.Type()))
					if field.Embedded() {
						add("field %s.%s is embedded", name, field.Name())
					}
					if key, tagged := reflect.StructTag(underlying.Tag(i)).Lookup("json"); tagged {
						add("field %s.%s is %q in JSON", name, field.Name(), strings.Split(key, ",")[0])
					}
				}
			}
		case *types.Interface:
			// A new method breaks those who implement it, so they all stand in one line.
			var methods []string
			for method := range underlying.Methods() {
				methods = append(methods, map[bool]string{true: method.Name(), false: "(unexported)"}[method.Exported()])
			}
			add("type %s interface { %s }", header, strings.Join(slices.Compact(slices.Sorted(slices.Values(methods))), ", "))
		default:
			add("type %s %s", header, show(underlying))
		}
		ofValue := types.NewMethodSet(whole)
		for _, receiver := range []types.Type{whole, types.NewPointer(whole)} {
			for method := range types.NewMethodSet(receiver).Methods() {
				m := method.Obj()
				if isNew := receiver == whole || ofValue.Lookup(m.Pkg(), m.Name()) == nil; isNew && m.Exported() && strings.HasPrefix(m.Pkg().Path(), module) {
					add("method (%s%s) %s%s", map[bool]string{false: "*"}[receiver == whole], name, m.Name(), strings.TrimPrefix(show(m.Type()), "func"))
				}
			}
		}
	}
	return features
}

func showParameters(list *types.TypeParamList, show func(types.Type) string) string {
	var parameters []string
	for parameter := range list.TypeParams() {
		parameters = append(parameters, parameter.Obj().Name()+" "+show(parameter.Constraint()))
	}
	if parameters == nil {
		return ""
	}
	return "[" + strings.Join(parameters, ", ") + "]"
}

var versionLike = regexp.MustCompile(`^v\d`)

// showType leaves out the names of parameters, which may change.
func showType(t types.Type, home *types.Package) string {
	if signature, is := t.(*types.Signature); is {
		t = types.NewSignatureType(nil, nil, nil, signature.Params(), signature.Results(), signature.Variadic())
	}
	text := types.TypeString(t, func(p *types.Package) string {
		if steps := strings.Split(p.Path(), "/"); p != home && versionLike.MatchString(p.Name()) {
			return steps[len(steps)-2] + p.Name()
		} else if p != home {
			return p.Name()
		}
		return ""
	})
	expression, err := parser.ParseExpr(strings.ReplaceAll(text, "#rv", "rv")) // the compiler names some results so
	if err != nil {
		return text // such as "untyped int"
	}
	ast.Inspect(expression, func(node ast.Node) bool {
		if function, is := node.(*ast.FuncType); is {
			for _, list := range []*ast.FieldList{function.Params, function.Results} {
				for i := 0; list != nil && i < len(list.List); i++ {
					list.List[i].Names = nil // go/types gives each a type of its own
				}
			}
		}
		return true
	})
	return types.ExprString(expression)
}
