package scaffold

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"regexp"
	"slices"
	"strings"
)

var storageMarker = regexp.MustCompile(`(?m)^//\s*\+kubebuilder:storageversion\s*\n`)

// furtherVersion copies the types of the hub, or if there is none of the stored version. With the same fields,
// objects lose nothing in either. The advice is for when the author makes them differ.
func (a *addition) furtherVersion(v values, earlier []string) (files map[string][]byte, advice string, err error) {
	wanted := map[string]string{v.Types: "package.go"}
	original := slices.IndexFunc(earlier, func(name string) bool {
		return a.matches(path.Dir(name), `(?m)^func \((\w+ +)?\*?`+v.Kind+`\) Hub\(\)`)
	})
	if original >= 0 {
		conversion := strings.TrimSuffix(v.Types, "types.go") + "conversion.go"
		wanted[conversion] = "conversion.go"
		advice = fmt.Sprintf("It is a copy of the hub. Once the two differ, rewrite ConvertTo and ConvertFrom in %s.", conversion)
	} else {
		original = max(0, slices.IndexFunc(earlier, func(name string) bool { return storageMarker.MatchString(a.existing[name]) }))
		advice = fmt.Sprintf("Once the versions differ, give one the method Hub, and the others ConvertTo and ConvertFrom. Until then only the apiVersion of a %s is converted.", v.Kind)
	}
	body, err := copyable(earlier[original], a.existing[earlier[original]], v.Kind)
	if err != nil {
		return nil, "", err
	}
	if files, err = fill(v, wanted); err == nil {
		files[v.Types] = append(files[v.Types], body...)
	}
	return files, advice, err
}

// copyable returns what follows a file's package clause, without what only one version of a kind can have.
func copyable(name, text, kind string) (string, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, name, text, parser.ParseComments)
	if err != nil {
		return "", err
	}
	offset := positions.File(file.Pos()).Offset
	for _, declaration := range file.Decls {
		method, ok := declaration.(*ast.FuncDecl)
		if ok && method.Name.Name == "Hub" && method.Recv.NumFields() == 1 && strings.TrimPrefix(types.ExprString(method.Recv.List[0].Type), "*") == kind {
			start := method.Pos()
			if method.Doc != nil {
				start = method.Doc.Pos()
			}
			text = strings.TrimRight(text[:offset(start)], "\r\n") + text[offset(method.End()):]
			break
		}
	}
	_, body, _ := strings.Cut(text[offset(file.Name.End()):], "\n")
	return storageMarker.ReplaceAllString(body, ""), nil
}
