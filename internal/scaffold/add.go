package scaffold

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/generate"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/sdklink"
)

// Add gives the project that dir is in a new kind with its controller, or a further version of a kind that it has.
func Add(ctx context.Context, dir string, api API) (Result, error) {
	p, err := project.Find(dir)
	if err != nil {
		return Result{}, err
	}
	if p.Kubebuilder {
		return Result{}, errors.New("this is a kubebuilder project, so add the kind with 'kubebuilder create api', and then run 'operon generate'")
	}
	if p.NoCode() {
		return Result{}, fmt.Errorf("a no-code operator has one kind, which declarative.api in %s names; start another project for another kind", project.SettingsFile)
	}
	if p.Main != "." {
		return Result{}, fmt.Errorf("a kind can be added only if the main package is the project's own folder, and here it is %s; write the type by hand, and run 'operon generate'", p.Main)
	}
	a := &addition{project: p, api: api}
	files, result, err := a.plan()
	if err != nil {
		return Result{}, err
	}
	if err = write(p.Dir, files); err == nil {
		_, _, err = generate.Update(ctx, p.Dir)
		// A further version is a copy of the author's own code, so only the author can finish it.
		if err != nil && result.Controller == "" && ctx.Err() == nil {
			return Result{}, fmt.Errorf("the new version is in %s, and needs work before 'operon generate' succeeds:\n%w\n%s",
				result.Types, err, strings.Join(result.Remaining, "\n"))
		}
	}
	if err != nil {
		return Result{}, errors.Join(fmt.Errorf("%s was not added, and its files were taken back, since with them: %w", api.Kind, err), a.undo(files))
	}
	return result, nil
}

// An addition decides which files to write from the project's Go files.
type addition struct {
	project *project.Project
	api     API
	// existing are those of the main package and under api/, by name.
	existing map[string]string
}

func (a *addition) plan() (files map[string][]byte, result Result, err error) {
	if err := a.read(); err != nil {
		return nil, Result{}, err
	}
	v, err := a.values()
	if err != nil {
		return nil, Result{}, err
	}
	switch earlier := a.declarations(); {
	case slices.ContainsFunc(earlier, func(name string) bool { return path.Base(path.Dir(name)) == a.api.Version }):
		return nil, Result{}, fmt.Errorf("the project has %s/%s/%s already", a.api.Group, a.api.Version, a.api.Kind)
	case len(earlier) > 0:
		v.Controller, v.Sample = "", ""
		var advice string
		files, advice, err = a.furtherVersion(v, earlier)
		v.Remaining = append(v.Remaining, advice)
	default:
		files, err = fill(v, v.kindTemplates())
	}
	if err != nil {
		return nil, Result{}, err
	}
	for name := range files {
		if _, err := os.Lstat(a.project.Path(name)); err == nil {
			return nil, Result{}, fmt.Errorf("%s exists already, and is where a file of %s belongs; rename it", name, a.api.Kind)
		}
	}
	if a.matches(path.Dir(v.Types), `(?m)^(func AddToScheme|.*\bSchemeBuilder\b)`) {
		v.Remaining = append(v.Remaining, fmt.Sprintf("Register %s and a list type for it where package %s registers its other kinds.", v.Kind, v.Version))
	}
	main, remaining := register(a.existing[mainFile], v)
	if main != nil {
		files[mainFile] = main
	}
	v.Remaining = append(remaining, v.Remaining...)
	return files, v.Result, nil
}

func (a *addition) read() error {
	a.existing = map[string]string{}
	files := os.DirFS(a.project.Dir)
	for _, pattern := range []string{"*.go", "api/*/*.go", "api/*/*/*.go"} {
		names, _ := fs.Glob(files, pattern) // The patterns are well formed.
		for _, name := range names {
			if strings.HasPrefix(path.Base(name), "zz_generated") {
				continue
			}
			text, err := fs.ReadFile(files, name)
			if err != nil {
				return err
			}
			a.existing[name] = string(text)
		}
	}
	return nil
}

// matches reports whether a Go file of a folder has a pattern.
func (a *addition) matches(dir, pattern string) bool {
	wanted := regexp.MustCompile(pattern)
	for name, text := range a.existing {
		if path.Dir(name) == dir && wanted.MatchString(text) {
			return true
		}
	}
	return false
}

func (a *addition) hasGroup(dir string) bool {
	return a.matches(dir, `(?m)^//\s*\+groupName=`+regexp.QuoteMeta(a.api.Group)+`\s*$`)
}

// declarations returns the files that declare some version of the kind, sorted.
func (a *addition) declarations() (names []string) {
	declaresKind := regexp.MustCompile(`(?m)^type ` + a.api.Kind + ` struct \{[^}]*\.TypeMeta\b`)
	for name, text := range a.existing {
		if a.hasGroup(path.Dir(name)) && declaresKind.MatchString(text) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// packageDir keeps a group's versions side by side: in api/ for the first group, and in api/GROUP/ for another.
func (a *addition) packageDir() (string, error) {
	parent := "api"
	for name := range a.existing {
		if dir := path.Dir(name); dir != "." && a.hasGroup(dir) {
			parent = path.Dir(dir)
			break
		} else if path.Dir(dir) == "api" {
			parent = "api/" + a.api.groupWord()
		}
	}
	dir := path.Join(parent, a.api.Version)
	if a.matches(dir, `^`) && !a.hasGroup(dir) {
		return "", fmt.Errorf("%s is where %s/%s belongs, and holds another group; move it", dir, a.api.Group, a.api.Version)
	}
	return dir, nil
}

func (a *addition) values() (values, error) {
	module, err := sdklink.FindModule(a.project.Dir)
	if err != nil {
		return values{}, err
	}
	dir, err := a.packageDir()
	if err != nil {
		return values{}, err
	}
	within := strings.TrimPrefix(a.project.Dir, filepath.Dir(module.Syntax.Name))
	v := newValues(a.project.Name, path.Join(module.Module.Mod.Path, filepath.ToSlash(within)), dir, a.api)
	v.NewPackage, v.NeedsTestMain = !a.hasGroup(dir), !a.matches(".", `(?m)^func TestMain\(`)
	if found := regexp.MustCompile(`(?m)^var (\w+) = operator\.Operator\{`).FindStringSubmatch(a.existing[mainFile]); found != nil {
		v.Operator = found[1]
	}
	return v, nil
}

// undo puts back what was there before the files were written.
func (a *addition) undo(files map[string][]byte) (err error) {
	for name := range files {
		if text, existed := a.existing[name]; existed {
			err = errors.Join(err, write(a.project.Dir, map[string][]byte{name: []byte(text)}))
			continue
		}
		// Then the folders that were made for it: one that holds anything else is not removed.
		for name != "." && os.Remove(a.project.Path(name)) == nil {
			name = path.Dir(name)
		}
	}
	return err
}
