// Package scaffold starts a project, and adds kinds, versions and releases to one. Each happens whole, with the generated
// files fresh, or not at all.
package scaffold

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"go/format"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/google/renameio/v2"
	"golang.org/x/mod/module"

	"github.com/operon-dev/operon/internal/generate"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/sdklink"
)

//go:embed *.tmpl
var templates embed.FS

// Options describe a new project. Only the name is needed.
type Options struct {
	Name string
	// Module is example.com/NAME by default.
	Module string
	API    API
}

// Check says what is wrong with the name or the module.
func (o Options) Check() error {
	if err := project.CheckName(o.Name); err != nil || o.Module == "" {
		return err
	}
	if o.Module == sdklink.Module {
		return fmt.Errorf("the module %s is Operon's own; choose a path of yours", o.Module)
	}
	return module.CheckImportPath(o.Module)
}

// A Result tells the author what to do next.
type Result struct {
	// The kind's files, relative to the project. Controller is empty for a further version of a kind.
	Types, Controller, Sample string
	// Remaining are steps, in sentences, that are left to the author.
	Remaining []string
}

// values are what the templates are filled with.
type values struct {
	API
	Result
	Name, SDKPath string
	// Package is the import path of the kind's package, and Operator the name of main's variable.
	Package, Operator string
	// These are true unless another file has the package's comment, or TestMain.
	NewPackage, NeedsTestMain bool
}

func newValues(name, importPath, apiDir string, api API) values {
	return values{
		API: api, Name: name, SDKPath: path.Clean(sdklink.Path), Package: path.Join(importPath, apiDir), Operator: "op",
		NewPackage: true, NeedsTestMain: true,
		Result: Result{
			Types:      path.Join(apiDir, api.Lower()+"_types.go"),
			Controller: api.Lower() + "_controller.go",
			Sample:     path.Join(project.SamplesDir, api.Lower()+".yaml"),
		},
	}
}

// Resource is the kind's name for kubectl.
func (v values) Resource() string { return generate.Plural(v.Kind) }

// kindTemplates returns the templates of a kind's files, by the files' names.
func (v values) kindTemplates() map[string]string {
	test := strings.TrimSuffix(v.Controller, ".go") + "_test.go"
	return map[string]string{v.Types: "types.go", v.Controller: "controller.go", test: "controller_test.go", v.Sample: "sample.yaml"}
}

// fill returns the wanted files, each given by the name of its template.
func fill(data any, wanted map[string]string) (map[string][]byte, error) {
	all, err := template.ParseFS(templates, "*.tmpl")
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for name, source := range wanted {
		var out bytes.Buffer
		if err := all.ExecuteTemplate(&out, source+".tmpl", data); err != nil {
			return nil, err
		}
		if files[name] = out.Bytes(); path.Ext(name) == ".go" {
			if files[name], err = format.Source(out.Bytes()); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return files, nil
}

// New makes a project in a new folder of parent. The folder gets its name only when it is complete.
func New(ctx context.Context, parent string, o Options) (Result, error) {
	if err := o.Check(); err != nil {
		return Result{}, err
	}
	if err := checkFree(parent, o.Name, "add a kind to that project with 'operon init --api GROUP/VERSION/KIND' inside it"); err != nil {
		return Result{}, err
	}
	o.Module, o.API = cmp.Or(o.Module, "example.com/"+o.Name), cmp.Or(o.API, defaultAPI(o.Name))
	v := newValues(o.Name, o.Module, "api/"+o.API.Version, o.API)
	wanted := v.kindTemplates()
	for _, name := range []string{"main.go", "README.md", project.SettingsFile, ".gitignore"} {
		wanted[name] = strings.TrimPrefix(name, ".")
	}
	files, err := fill(v, wanted)
	if err != nil {
		return Result{}, err
	}
	if files["go.mod"], files["go.sum"], err = sdklink.ModuleFiles(o.Module); err != nil {
		return Result{}, err
	}
	return v.Result, stage(parent, o.Name, func(dir string) error {
		if err := write(dir, files); err != nil {
			return err
		}
		_, _, err := generate.Update(ctx, dir)
		return err
	})
}

func checkFree(parent, name, advice string) error {
	dir := filepath.Join(parent, name)
	if _, err := os.Lstat(dir); err == nil {
		return fmt.Errorf("%s exists already; choose another name, or %s", dir, advice)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// stage has a folder made out of sight, and moves it into parent if that succeeds.
func stage(parent, name string, create func(dir string) error) error {
	staging, err := os.MkdirTemp(parent, ".operon-init-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(staging) }() // It is empty, or the error is the one to report.
	staged := filepath.Join(staging, name)
	if err := create(staged); err != nil {
		return err
	}
	return os.Rename(staged, filepath.Join(parent, name))
}

func write(dir string, files map[string][]byte) error {
	for name, content := range files {
		name = filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			return err
		}
		if err := renameio.WriteFile(name, content, 0o666, renameio.WithTempDir(filepath.Dir(name))); err != nil {
			return err
		}
	}
	return nil
}
