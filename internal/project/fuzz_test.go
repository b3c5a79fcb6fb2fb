package project_test

import (
	"errors"
	"io/fs"
	"path"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/project"
)

func FuzzParseAPI(f *testing.F) {
	for _, text := range []string{"cache.example.com/v1alpha1/Memcached", "apps/v1/Deployment", "a.k8s.io/v1/A", "a.b/v0/A", "a.b/v1/A/"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		api, err := project.ParseAPI(text)
		if err != nil {
			return
		}
		if got := api.GroupVersion().String() + "/" + api.Kind; got != text {
			t.Errorf("%q is read as %q", text, got)
		}
		if faults := validation.IsDNS1035Label(strings.ToLower(api.Kind) + "list"); len(faults) > 0 {
			t.Errorf("the API server would refuse the kind of %q: %v", text, faults)
		}
	})
}

func FuzzSettings(f *testing.F) {
	for _, text := range []string{
		least, "format: 2", least + "bundle: {icon: a/../../b.png, replaces: 1.0.0+B}\n",
		least + "declarative: {api: a.b/v1/C, releases: x/../y}\n", least + "deployment: {spec: {replicas: 2}}\n",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := project.Find(folder(t, map[string]string{project.SettingsFile: text}))
		if err != nil {
			if fault, located := errors.AsType[*manifest.Error](err); !located || fault.File != project.SettingsFile {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		files := append([]string{p.Bundle.Icon}, p.Bundle.Examples...)
		if p.Declarative != nil {
			files = append(files, p.Declarative.Releases)
		}
		for _, name := range files {
			if !fs.ValidPath(path.Clean(name)) {
				t.Errorf("%q leads out of the project", name)
			}
		}
		if name := p.ReleaseName(p.Version); !strings.HasPrefix(name, p.Name+".v") || p.ReleaseName(name) != name {
			t.Errorf("the release is named %q, and then %q", name, p.ReleaseName(name))
		}
	})
}
