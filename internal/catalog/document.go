package catalog

import (
	"errors"
	"fmt"

	"github.com/blang/semver/v4"
	imagename "github.com/distribution/reference"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/manifest"
)

// These are the documents of a file-based catalog with the types that opm gives their fields.
type (
	packageDocument struct {
		Schema         string            `json:"schema"`
		Name           string            `json:"name"`
		DefaultChannel string            `json:"defaultChannel"`
		Icon           *iconValue        `json:"icon,omitempty"`
		Description    string            `json:"description,omitempty"`
		Properties     []bundle.Property `json:"properties,omitempty"`
	}
	iconValue struct {
		Data      []byte `json:"base64data"`
		MediaType string `json:"mediatype"`
	}
	channelDocument struct {
		Schema string `json:"schema"`
		declaredChannel
	}
	deprecationsDocument struct {
		Schema string `json:"schema"`
		declaredDeprecations
	}
	bundleDocument struct {
		Schema        string                  `json:"schema"`
		Name          string                  `json:"name"`
		Package       string                  `json:"package"`
		Image         string                  `json:"image"`
		Properties    []bundle.Property       `json:"properties"`
		RelatedImages []v1alpha1.RelatedImage `json:"relatedImages,omitempty"`
	}
	packageValue struct {
		PackageName string `json:"packageName"`
		Version     string `json:"version"`
		Release     string `json:"release,omitempty"`
	}
	objectValue struct {
		Data []byte `json:"data"`
	}
)

// checkShape returns an error if opm knows a property's type and cannot decode its value.
func checkShape(kind string, value manifest.Document) error {
	var shape any
	switch kind {
	case bundle.PackageProperty:
		shape = &packageValue{}
	case bundle.RequiredPackageProperty:
		shape = &struct{ PackageName, VersionRange string }{}
	case bundle.APIProperty, bundle.RequiredAPIProperty:
		shape = &bundle.API{}
	case ObjectProperty:
		shape = &objectValue{}
	case CSVMetadataProperty:
		shape = &csvMetadata{}
	}
	if shape != nil && value.Empty() {
		return fmt.Errorf("its %s property has no value", kind)
	} else if err := value.RefuseLoose(shape); err != nil {
		return fmt.Errorf("its %s property is malformed: %w", kind, causeOf(err))
	}
	return nil
}

// causeOf returns a fault without its place, for a message that names another.
func causeOf(err error) error {
	if located, is := errors.AsType[*manifest.Error](err); is {
		return located.Err
	}
	return err
}

func checkImage(image string) error {
	if _, err := imagename.ParseNormalizedNamed(image); err != nil && image != "" {
		return fmt.Errorf("%q is no image name: %w", image, err)
	}
	return nil
}

// checkRebuild holds a bundle that has a release number to the one name that opm allows it.
func checkRebuild(name, pkg string, version semver.Version, rebuild string) error {
	const longest = 20
	want := fmt.Sprintf("%s-v%s-%s", pkg, version, rebuild)
	switch {
	case rebuild == "":
	case len(rebuild) > longest:
		return fmt.Errorf("its release %q is longer than %d characters", rebuild, longest)
	case len(version.Build) > 0:
		return fmt.Errorf("it has both a release and build metadata in its version %s", version)
	case name != want:
		return fmt.Errorf("it has a release, and so must be named %s", want)
	}
	return nil
}
