// Package project reads an operator's project: the settings that its author wrote in operon.yaml, and the manifests
// that "operon generate" wrote under config/. Whatever runs, tests, builds or packages a project starts from here.
//
// It imports no generator, since the test kit links it.
package project

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// The files that mark the root of a project.
const (
	SettingsFile    = "operon.yaml"
	KubebuilderFile = "PROJECT"
)

// ErrNotFound is wrapped by the error for a folder that is in no project.
var ErrNotFound = errors.New("not in an operator project")

// A Project is a folder with an operator's source. It may be a whole Go module or a part of one.
type Project struct {
	// Dir is absolute.
	Dir string
	// Kubebuilder is true if the folder has kubebuilder's PROJECT file. It then needs no operon.yaml.
	Kubebuilder bool
	Settings
	// Config is filled in by [Load] and not by [Find].
	Config
}

// Find returns the project that dir is in, with its settings alone.
func Find(dir string) (*Project, error) {
	p, err := findRoot(dir)
	if err != nil {
		return nil, err
	}
	if err := p.readSettings(); err != nil {
		return nil, err
	}
	return p, nil
}

func findRoot(dir string) (*Project, error) {
	start, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	for dir = start; !isFile(dir, SettingsFile); dir = filepath.Dir(dir) {
		// To pass it over would be to use the settings of a project above, or kubebuilder's defaults.
		for _, misnamed := range []string{"operon.yml", "operon.json"} {
			if isFile(dir, misnamed) {
				return nil, fmt.Errorf("%s is not read under that name; rename it to %s", filepath.Join(dir, misnamed), SettingsFile)
			}
		}
		if isFile(dir, KubebuilderFile) {
			break
		}
		if dir == filepath.Dir(dir) {
			return nil, fmt.Errorf("%w: there is no %s in %s or above it; 'operon init NAME' makes a project", ErrNotFound, SettingsFile, start)
		}
	}
	return &Project{Dir: dir, Kubebuilder: isFile(dir, KubebuilderFile)}, nil
}

// Load returns the project that dir is in, with its settings and its generated manifests.
func Load(dir string) (*Project, error) {
	p, err := Find(dir)
	if err != nil {
		return nil, err
	}
	if err := p.readConfig(); err != nil {
		return nil, err
	}
	return p, nil
}

// Path returns the absolute path of a file of the project, whose name has slashes.
func (p *Project) Path(name string) string { return filepath.Join(p.Dir, filepath.FromSlash(name)) }

func (p *Project) files() fs.FS { return os.DirFS(p.Dir) }

func isFile(dir, name string) bool {
	info, err := os.Stat(filepath.Join(dir, name))
	return err == nil && !info.IsDir()
}
