package scaffold

import (
	"bytes"
	"go/format"
	"go/parser"
	"go/token"
	"testing"

	"github.com/operon-dev/operon/internal/project"
)

func FuzzRegister(f *testing.F) {
	f.Add("var k = runtime.NewSchemeBuilder(v1.AddToScheme)\nvar e = errors.Join(operator.Add(mgr, a{}))\n")
	f.Add("var k = runtime.NewSchemeBuilder(\r\nv1.AddToScheme, // ours\r\n)\r\nvar e = errors.Join(\r\noperator.Add(mgr, a{}),\r\n)\r\n")
	f.Add("var e = errors.Join(all...)\n")
	f.Fuzz(func(t *testing.T, body string) {
		text, remaining := register("package main\n"+body, newValues("shop", "example.com/shop", "api/v2", API{Group: "shop.example.com", Version: "v2", Kind: "Till"}))
		if text == nil {
			if len(remaining) != 2 {
				t.Errorf("main.go is left as it was, and %q remains", remaining)
			}
			return
		}
		if _, err := parser.ParseFile(token.NewFileSet(), mainFile, text, 0); err != nil {
			t.Errorf("%v in:\n%s", err, text)
		}
		for _, want := range []string{`"example.com/shop/api/v2"`, "v2.AddToScheme", "tillController{}"} {
			if !bytes.Contains(text, []byte(want)) {
				t.Errorf("there is no %s in:\n%s", want, text)
			}
		}
	})
}

func FuzzCopyable(f *testing.F) {
	f.Add("// +kubebuilder:storageversion\ntype Till struct{}\n")
	f.Add("// Hub marks it.\nfunc (*Cart) Hub() {}\n\nfunc Hub() {}\n")
	f.Fuzz(func(t *testing.T, body string) {
		text, err := format.Source([]byte("package v1\n\ntype Cart struct{}\n\n" + body))
		if err != nil {
			return
		}
		original, err := parser.ParseFile(token.NewFileSet(), "", text, 0)
		if err != nil {
			return
		}
		copied, err := copyable("types.go", string(text), "Cart")
		if err != nil {
			t.Fatal(err)
		}
		file, err := parser.ParseFile(token.NewFileSet(), "", "package v2\n"+copied, 0)
		if err != nil || len(file.Decls) < len(original.Decls)-1 {
			t.Errorf("more than Hub is lost (%v) in:\n%s", err, copied)
		}
	})
}

func FuzzDefaultAPI(f *testing.F) {
	for _, name := range []string{"web-cache-operator", "operator", "a--operator", "x-1", "-"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if project.CheckName(name) != nil {
			return
		}
		api := defaultAPI(name)
		if parsed, err := ParseAPI(api.Group + "/" + api.Version + "/" + api.Kind); err != nil || parsed != api {
			t.Errorf("%s gets %v: %v", name, api, err)
		}
	})
}
