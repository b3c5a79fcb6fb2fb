package convert

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/manifest"
)

// SettingsFile says what a chart or a kustomization does not. It is optional, and lies in the release or beside it.
const SettingsFile = "operon-bundle.yaml"

const settingsFormat = 1

type settings struct {
	Format int `json:"format"`

	Package        string   `json:"package"`
	Version        string   `json:"version"`
	Channels       []string `json:"channels"`
	DefaultChannel string   `json:"defaultChannel"`
	// Replaces and Skips hold versions.
	Replaces  string   `json:"replaces"`
	Skips     []string `json:"skips"`
	SkipRange string   `json:"skipRange"`

	InstallModes []v1alpha1.InstallModeType `json:"installModes"`
	// Namespace, if set, is the only one that the bundle is good for.
	Namespace string `json:"namespace"`

	Values  map[string]any `json:"values"`
	Patches []render.Patch `json:"patches"`
	// LeaveOut holds patterns for KIND/NAME.
	LeaveOut  []string `json:"leaveOut"`
	SkipHooks bool     `json:"skipHooks"`
}

func (s Source) settingsBeside() string { return path.Join(path.Dir(s.Path), SettingsFile) }

// settings reads the release's own file, or else the one beside it. Opened is what [Source.open] gave.
func (s Source) settings(opened fs.FS) (settings, error) {
	own, dir := s.Files, s.Path
	if isFile(s.Files, s.Path) {
		own, dir = opened, "."
	}
	name := SettingsFile
	data, err := manifest.ReadText(own, path.Join(dir, SettingsFile))
	if errors.Is(err, fs.ErrNotExist) {
		name = "../" + SettingsFile
		data, err = manifest.ReadText(s.Files, s.settingsBeside())
	}
	if errors.Is(err, fs.ErrNotExist) {
		return settings{}, nil
	} else if err != nil {
		return settings{}, err
	}
	documents, err := manifest.Parse(name, data)
	if err != nil || len(documents) == 0 {
		return settings{}, err
	} else if len(documents) > 1 {
		return settings{}, documents[1].Errorf("a second document would be ignored: put the two together")
	}
	return decodeSettings(documents[0])
}

func decodeSettings(document manifest.Document) (settings, error) {
	var s settings
	if format := document.Field("format"); format.Decode(&s.Format) == nil && s.Format > settingsFormat {
		return s, format.Errorf("format is %d, and this operon reads only %d; use a newer one", s.Format, settingsFormat)
	}
	if err := document.RefuseUnknown(s); err != nil {
		return s, err
	}
	if err := document.Decode(&s); err != nil {
		return s, err
	}
	var faults []error
	check := func(field string, isValid func(string) error, values ...string) {
		for _, value := range values {
			if err := isValid(value); err != nil && (value != "" || document.Field(field).Text() == "" && !document.Field(field).Empty()) {
				faults = append(faults, document.Field(field).Errorf("%s: %q %w", field, value, err))
			}
		}
	}
	check("package", checkLabel, s.Package)
	check("namespace", checkLabel, s.Namespace)
	check("version", checkVersion, s.Version)
	check("replaces", checkVersion, s.Replaces)
	check("skips", checkVersion, s.Skips...)
	check("skipRange", checkRange, s.SkipRange)
	check("channels", checkChannel, s.Channels...)
	check("leaveOut", checkPattern, s.LeaveOut...)
	for _, mode := range s.InstallModes {
		check("installModes", checkMode, string(mode))
	}
	return s, cmp.Or(faults...)
}

func checkLabel(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return errors.New("must be at most 63 lower-case letters, digits and dashes")
	}
	return nil
}

func checkVersion(version string) error {
	if _, err := versionIn(version); err != nil {
		return errors.New("must be a version such as 1.2.3")
	}
	return nil
}

func checkRange(versions string) error {
	if _, err := semver.ParseRange(versions); err != nil || bundle.CheckRange(versions) != nil {
		return errors.New(`must be a range such as ">=1.0.0 <1.2.3"`)
	}
	return nil
}

func checkChannel(name string) error {
	if name == "" {
		return errors.New("is no name for a channel")
	}
	return nil
}

func checkPattern(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil || path.Dir(pattern) == "." {
		return errors.New("must be KIND/NAME, where * stands for any text")
	}
	return nil
}

func checkMode(mode string) error {
	if !slices.Contains([]v1alpha1.InstallModeType{ownNamespace, allNamespaces}, v1alpha1.InstallModeType(mode)) {
		return fmt.Errorf("must be %s or %s, since nothing tells such an operator of other namespaces", ownNamespace, allNamespaces)
	}
	return nil
}
