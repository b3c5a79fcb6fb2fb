package project

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/blang/semver/v4"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/manifest"
)

// Format is the version of operon.yaml, and of the layout of config/, that this release knows.
const Format = 1

// maxNameLength leaves room, within a label's 63 characters, for the suffixes of the objects named after a project.
const maxNameLength = 45

// Settings are the contents of operon.yaml, with defaults filled in.
type Settings struct {
	Format int `json:"format"`
	// Name names the package, the Deployment, its service account and its roles.
	Name string `json:"name"`
	// Version is a semantic version with no leading v.
	Version string `json:"version"`
	// Image is the operator's image, by default localhost/NAME. If it has no tag or digest, see [Settings.ImageReference].
	Image string `json:"image,omitempty"`
	// Main is the main package's folder, relative to the project, as the go command takes it: ".", "./cmd", "../../cmd/operon".
	Main string `json:"main,omitempty"`
	// DeploymentPatch is a strategic merge patch, which [Config.Deployment] has had applied already.
	DeploymentPatch json.RawMessage `json:"deployment,omitempty"`
	Bundle          Bundle          `json:"bundle,omitzero"`
	// Declarative is nil unless the project uses the declarative engine.
	Declarative *Declarative `json:"declarative,omitempty"`
}

// Bundle is what a catalog says of the operator.
type Bundle struct {
	// DisplayName is the project's name by default.
	DisplayName string `json:"displayName,omitempty"`
	// Description is Markdown.
	Description string   `json:"description,omitempty"`
	Provider    Link     `json:"provider,omitzero"`
	Maintainers []Person `json:"maintainers,omitempty"`
	Links       []Link   `json:"links,omitempty"`
	Keywords    []string `json:"keywords,omitempty"`
	Categories  []string `json:"categories,omitempty"`
	Maturity    string   `json:"maturity,omitempty"`
	// Icon is an image file in the project.
	Icon string `json:"icon,omitempty"`
	// Channels are [stable] by default, and DefaultChannel is the first of them.
	Channels       []string `json:"channels,omitempty"`
	DefaultChannel string   `json:"defaultChannel,omitempty"`
	// Replaces and Skips are names of ClusterServiceVersions. A bare version in the file becomes NAME.vVERSION.
	Replaces  string   `json:"replaces,omitempty"`
	Skips     []string `json:"skips,omitempty"`
	SkipRange string   `json:"skipRange,omitempty"`
	// InstallModes are the supported ones, by OLM's names. None means all that the operator can support.
	InstallModes   []string `json:"installModes,omitempty"`
	MinKubeVersion string   `json:"minKubeVersion,omitempty"`
	// Examples are files of the project. See [Project.Examples].
	Examples []string `json:"examples,omitempty"`
	// Annotations and Labels go on the ClusterServiceVersion.
	Annotations map[string]string `json:"annotations,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
}

// A Link is a name with an address.
type Link struct {
	Name string `json:"name"`
	URL  string `json:"url,omitempty"`
}

// A Person is someone to write to.
type Person struct {
	Name  string `json:"name"`
	Email string `json:"email,omitempty"`
}

var installModes = []string{"OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"}

// ImageReference returns the image, tagged with the version unless the author gave a tag or a digest.
func (s Settings) ImageReference() string {
	if strings.ContainsAny(path.Base(s.Image), ":@") {
		return s.Image
	}
	return s.Image + ":v" + strings.ReplaceAll(s.Version, "+", "_") // A tag cannot have a plus sign.
}

// CheckName says why a project cannot have a name.
func CheckName(name string) error {
	if len(name) > maxNameLength || len(validation.IsDNS1035Label(name)) > 0 {
		return fmt.Errorf("%q cannot name an operator: use at most %d lower-case letters, digits and hyphens, starting with a letter and not ending with a hyphen", name, maxNameLength)
	}
	return nil
}

func (p *Project) readSettings() error {
	if !isFile(p.Dir, SettingsFile) {
		return p.readKubebuilderSettings()
	}
	document, err := p.readOne(SettingsFile)
	if err != nil {
		return err
	}
	// A newer format may have fields that this one lacks, so it is looked at before them.
	if field := document.Field("format"); !field.Empty() && field.Text() != strconv.Itoa(Format) {
		return field.Errorf("format is %q, and this operon knows only format %d; a higher one needs a newer operon", field.Text(), Format)
	}
	patch := document.Field("deployment")
	if err := cmp.Or(document.RefuseUnknown(Settings{}), document.Decode(&p.Settings), patch.RefuseUnknown(appsv1.Deployment{})); err != nil {
		return err
	}
	p.DeploymentPatch = nil
	if !patch.Empty() {
		if p.DeploymentPatch, err = patch.JSON(appsv1.Deployment{}); err != nil {
			return err
		}
	}
	p.fillDefaults()
	return p.checkSettings(document)
}

// readKubebuilderSettings lets a kubebuilder project be used as it is.
func (p *Project) readKubebuilderSettings() error {
	document, err := p.readOne(KubebuilderFile)
	if err != nil {
		return err
	}
	p.Settings = Settings{Format: Format, Name: cmp.Or(document.Field("projectName").Text(), filepath.Base(p.Dir)), Version: "0.1.0"}
	if err := CheckName(p.Name); err != nil {
		return document.Errorf("projectName: %w; an %s beside this file can give another name", err, SettingsFile)
	}
	p.fillDefaults()
	return nil
}

func (p *Project) readOne(name string) (manifest.Document, error) {
	documents, err := manifest.Read(p.files(), name)
	switch {
	case err != nil:
		return manifest.Document{}, err
	case len(documents) == 0:
		return manifest.Document{}, manifest.FileError(name, errors.New("it is empty, and must at least name the project"))
	case len(documents) > 1:
		return manifest.Document{}, documents[1].Errorf("a second document starts here, and the file may have only one")
	}
	return documents[0], nil
}

func (p *Project) fillDefaults() {
	p.Format = Format
	p.Version = strings.TrimPrefix(p.Version, "v")
	p.Image = cmp.Or(p.Image, "localhost/"+p.Name)
	if p.Main == "" && !isFile(p.Dir, "main.go") && isFile(p.Dir, "cmd/main.go") {
		p.Main = "cmd"
	}
	if p.Main = path.Clean(p.Main); p.Main != "." && !strings.HasPrefix(p.Main, "../") && !path.IsAbs(p.Main) {
		p.Main = "./" + p.Main
	}
	if p.Declarative != nil {
		p.Declarative.fillDefaults()
	}
	b := &p.Bundle
	b.DisplayName = cmp.Or(b.DisplayName, p.Name)
	if len(b.Channels) == 0 {
		b.Channels = []string{cmp.Or(b.DefaultChannel, "stable")}
	}
	b.DefaultChannel = cmp.Or(b.DefaultChannel, b.Channels[0])
	b.Replaces = p.ReleaseName(b.Replaces)
	for i, skip := range b.Skips {
		b.Skips[i] = p.ReleaseName(skip)
	}
}

// ReleaseName returns the name of the ClusterServiceVersion of a version, with or without NAME.v before it.
// An object's name can hold neither capitals nor a plus sign. Any other text is taken to be a name already.
func (s Settings) ReleaseName(text string) string {
	version, err := semver.Parse(strings.TrimPrefix(strings.TrimPrefix(text, s.Name+".v"), "v"))
	if err != nil {
		return text
	}
	return s.Name + ".v" + strings.ToLower(strings.ReplaceAll(version.String(), "+", "-"))
}

// A check is what is wrong, if anything, with the field at a dotted path.
type check struct {
	field string
	err   error
}

func (p *Project) checkSettings(document manifest.Document) error {
	b := p.Bundle
	for _, check := range append([]check{
		{"name", CheckName(p.Name)},
		{"version", checkVersion(p.Version)},
		{"image", faultIf(strings.ContainsAny(p.Image, " \t\r\n") || strings.Contains(p.Image, "://"), "%q is not an image name such as registry.example.com/team/%s", p.Image, p.Name)},
		{"main", faultIf(path.IsAbs(p.Main), "%s must be relative to the project", p.Main)},
		{"main", faultIf(p.NoCode() && p.Main != ".", "an operator with declarative.api has no Go of its own; leave out one of the two")},
		{"bundle.icon", checkFiles(cmp.Or(b.Icon, "."))},
		{"bundle.examples", checkFiles(b.Examples...)},
		{"bundle.channels", faultIf(slices.ContainsFunc(b.Channels, isBadChannel), "a channel's name cannot be empty or have a comma or a space")},
		{"bundle.skipRange", checkRange(cmp.Or(b.SkipRange, "0.0.0"))},
		{"bundle.minKubeVersion", checkVersion(cmp.Or(b.MinKubeVersion, "0.0.0"))},
		{"bundle.installModes", checkInstallModes(b.InstallModes)},
	}, p.Declarative.checks()...) {
		if check.err != nil {
			return locate(document, check.field).Errorf("%s: %w", check.field, check.err)
		}
	}
	return nil
}

// locate returns the field at a dotted path, or the last one on the way that is present.
func locate(document manifest.Document, dotted string) manifest.Document {
	for key := range strings.SplitSeq(dotted, ".") {
		if document.Field(key).Empty() {
			break
		}
		document = document.Field(key)
	}
	return document
}

func faultIf(wrong bool, format string, args ...any) error {
	if wrong {
		return fmt.Errorf(format, args...)
	}
	return nil
}

func isBadChannel(name string) bool { return name == "" || strings.ContainsAny(name, ", \t\r\n") }

func checkVersion(text string) error {
	_, err := semver.Parse(text)
	return faultIf(err != nil, "%q is not a version of three numbers, such as 1.2.0", text)
}

func checkRange(text string) error {
	_, err := semver.ParseRange(text)
	return faultIf(err != nil, "%q is not a range of versions, such as '>=0.1.0 <0.3.0'", text)
}

func checkFiles(names ...string) error {
	for _, name := range names {
		if !fs.ValidPath(path.Clean(name)) {
			return fmt.Errorf("%s must be a relative path inside the project", name)
		}
	}
	return nil
}

func checkInstallModes(modes []string) error {
	for _, mode := range modes {
		if !slices.Contains(installModes, mode) {
			return fmt.Errorf("%q is not one of %s", mode, strings.Join(installModes, ", "))
		}
	}
	return nil
}
