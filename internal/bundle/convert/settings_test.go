package convert

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	mastersemver "github.com/Masterminds/semver/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/text/encoding/unicode"

	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/manifest"
)

const format1 = "testdata/format-1/" + SettingsFile

func settingsIn(text string) (settings, error) {
	return Source{Path: "gears", Files: fstest.MapFS{SettingsFile: {Data: []byte(text)}}}.settings(nil)
}

func TestOpensFormat1Settings(t *testing.T) {
	text, err := os.ReadFile(format1)
	if err != nil {
		t.Fatal(err)
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll("---\n# für später\n---\n"+string(text), "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	want := settings{
		Format: 1, Package: "gearbox", Version: "1.3.0", Channels: []string{"stable", "1.10"}, DefaultChannel: "stable",
		Replaces: "1.2.0", Skips: []string{"1.2.1", "v1.2.2"}, SkipRange: ">=1.0.0 <1.3.0",
		InstallModes: []v1alpha1.InstallModeType{ownNamespace, allNamespaces}, Namespace: "gear-system",
		Values:   map[string]any{"metrics": map[string]any{"enabled": false}, "logLevel": "debug"},
		Patches:  []render.Patch{{Target: &render.Target{Kind: "Deployment", Name: "gears"}, Patch: "spec: {replicas: 2}\n"}},
		LeaveOut: []string{"ConfigMap/extra-*"}, SkipHooks: true,
	}
	for _, text := range []string{string(text), wide} {
		got, err := settingsIn(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
}

func TestASourceIsBounded(t *testing.T) {
	many := fstest.MapFS{"gears/" + chartFile: {}}
	for i := range maxFiles {
		many[fmt.Sprint("gears/", i)] = &fstest.MapFile{}
	}
	if _, err := (Source{Path: "gears", Files: many}).Inputs(); !errors.Is(err, errTooLarge) {
		t.Errorf("with many files: %v", err)
	}
	large := fstest.MapFS{"gears/kustomization.yaml": {Data: []byte("resources: [all.yaml]")}, "gears/all.yaml": {Data: make([]byte, maxBytes+1)}}
	if _, err := (Source{Path: "gears", Files: large}).Read(t.Context()); !errors.Is(err, errTooLarge) {
		t.Errorf("with a large file: %v", err)
	}
}

// FuzzSettings checks that a refusal names the file, and that what is accepted is fit for a bundle.
func FuzzSettings(f *testing.F) {
	for _, text := range []string{"{package: a, version: v1.2.3, skips: [1.0.0]}", "skips: ['']", "version: 1.10", "format: 2", "a: 1\n---\nb: 2", "[]"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := settingsIn(text)
		if err != nil {
			if fault, is := errors.AsType[*manifest.Error](err); !is || !strings.HasSuffix(fault.File, SettingsFile) {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		for _, version := range append(got.Skips, got.Version, got.Replaces) {
			if version != "" && checkVersion(version) != nil || got.Format > settingsFormat {
				t.Errorf("%+v was accepted", got)
			}
		}
	})
}

// FuzzLowerBound checks that a kubeVersion which is taken for a least version means that to Helm.
func FuzzLowerBound(f *testing.F) {
	f.Add(">=1.30-0", uint8(30), uint8(0))
	f.Add(" >= v1.29.4 ", uint8(29), uint8(3))
	f.Add(">=1.20 <1.25", uint8(26), uint8(0))
	f.Fuzz(func(t *testing.T, text string, minor, patch uint8) {
		bound := lowerBound.FindStringSubmatch(text)
		constraint, err := mastersemver.NewConstraint(text)
		if bound == nil || err != nil {
			return
		}
		least, err := mastersemver.NewVersion(bound[1] + bound[2])
		if cluster := mastersemver.New(1, uint64(minor), uint64(patch), "", ""); err == nil && constraint.Check(cluster) == cluster.LessThan(least) {
			t.Errorf("%q and the least version %s disagree on %s", text, least, cluster)
		}
	})
}
