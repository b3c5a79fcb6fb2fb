package source

import (
	"bytes"
	"cmp"
	"fmt"
	"go/format"
	"go/parser"
	"go/token"
	"slices"
	"testing"
)

func TestWithoutBodies(t *testing.T) {
	for _, c := range []struct{ rule, text, want string }{
		{"a body goes and its lines stay", "func f() {\n\tif x {\n\n\t}\n}\nvar y", "func f() {\n\n\n\n}\nvar y"},
		{rule: "a type is no function", text: "type T struct {\n\tA int\n}\n"},
		{rule: "a brace in a raw string ends nothing", text: "func f() {\n\t_ = `{\n}\n`\n}\n"},
		{rule: "a brace in a comment ends nothing", text: "func f() {\n\t/*\n}\n*/\n}\n"},
		{rule: "a result type is no body", text: "func f() struct {\n\tA int\n} {\n\tpanic(0)\n}\n"},
		{rule: "a body with no end of its own takes nothing after it", text: "func f() {\n\t}\ntype T struct {\n}\n"},
	} {
		if got, want := string(withoutBodies([]byte(c.text))), cmp.Or(c.want, c.text); got != want {
			t.Errorf("%s: got %q, want %q", c.rule, got, want)
		}
	}
}

// outline returns the type and the lines of each declaration of a file.
func outline(text []byte) (declarations []string, err error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", text, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	for _, d := range file.Decls {
		declarations = append(declarations, fmt.Sprintf("%T %d-%d", d, files.PositionFor(d.Pos(), false).Line, files.PositionFor(d.End(), false).Line))
	}
	return declarations, nil
}

func FuzzWithoutBodies(f *testing.F) {
	for _, text := range []string{"func f() {\n\tif x {\n\t}\n}\nvar y int", "func f() {\n\t_ = `{\n}\n`\n}\n", "func f() struct {\n\tA int\n} {\n\tpanic(0)\n}\n"} {
		f.Add([]byte("package p\n" + text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if got := withoutBodies(text); bytes.Count(got, []byte("\n")) != bytes.Count(text, []byte("\n")) {
			t.Errorf("%q has other lines than %q", got, text)
		}
		formatted, err := format.Source(text)
		if err != nil {
			return
		}
		want, err := outline(formatted)
		if err != nil {
			return
		}
		if got, err := outline(withoutBodies(formatted)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q has the declarations %q, %v; want %q", formatted, got, err, want)
		}
	})
}
