package packaging

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/manifests"
	"github.com/operator-framework/api/pkg/validation"
	interfaces "github.com/operator-framework/api/pkg/validation/interfaces"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/project"
)

// bundle makes a folder for each version, so that their parent is a catalog.
func (s *source) bundle() (*Package, error) {
	csv, err := s.clusterServiceVersion()
	if err != nil {
		return nil, err
	}
	if err := render.Validate(csv); err != nil {
		return nil, fmt.Errorf("no manager would install the bundle: %w", err)
	}
	// A manager replaces the Service of a conversion. Until it has, a call fails, where no conversion at all would lose fields.
	objects := installation{s, "olm"}.crds(s.Name+"-service", nil)
	if s.options.ServiceMonitor {
		objects = append(objects, installation{source: s}.monitoring()...)
	}
	objects = append(objects, object{kind: csv.GroupVersionKind(), value: csv, rules: slices.Concat(s.clusterPermissions(), s.permissions()), edit: dropEmptySections})

	p := s.newPackage("bundle/" + s.Version)
	s.warnOfBlockingWebhooks(p)
	for _, o := range objects {
		text, err := o.encode()
		if err != nil {
			return nil, err
		}
		// A CSV's file keeps its name from one version to the next, so that a folder never has two.
		name := strings.Replace(o.value.(metav1.Object).GetName(), csv.Name, s.Name, 1)
		p.add(fmt.Sprintf("manifests/%s.%s.yaml", name, strings.ToLower(o.kind.Kind)), text)
	}
	if err := s.addBundleMetadata(p); err != nil {
		return nil, err
	}
	return p, p.validate()
}

// dropEmptySections removes what the Go type cannot leave out.
func dropEmptySections(csv map[string]any) error {
	spec := csv["spec"].(map[string]any)
	delete(spec, "cleanup")
	maps.DeleteFunc(spec, func(_ string, value any) bool {
		section, isSection := value.(map[string]any)
		return isSection && len(section) == 0
	})
	return nil
}

func (s *source) addBundleMetadata(p *Package) error {
	const prefix = "operators.operatorframework.io.bundle."
	text, err := yaml.Marshal(map[string]map[string]string{"annotations": {
		prefix + "mediatype.v1":       "registry+v1",
		prefix + "manifests.v1":       "manifests/",
		prefix + "metadata.v1":        "metadata/",
		prefix + "package.v1":         s.Name,
		prefix + "channels.v1":        strings.Join(s.Bundle.Channels, ","),
		prefix + "channel.default.v1": s.Bundle.DefaultChannel,
	}})
	p.add("metadata/annotations.yaml", text)
	return err
}

// hubValidators judge what only OperatorHub.io demands.
var hubValidators = interfaces.Validators{validation.OperatorHubV2Validator, validation.StandardCategoriesValidator, validation.StandardCapabilitiesValidator}

// validate puts a bundle to the Operator Framework's own loader and validators. The loader reads only from a disk.
func (p *Package) validate() error {
	scratch, err := os.MkdirTemp("", "operon-bundle-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // a temporary folder
	for _, f := range p.files {
		if err := (file{filepath.Join(scratch, f.name), f.data}).write(); err != nil {
			return err
		}
	}
	loaded, err := manifests.GetBundleFromDir(scratch)
	if err != nil {
		return fmt.Errorf("the Operator Framework cannot read the bundle: %w", err)
	}
	if faults := faultsOf(loaded, validation.DefaultBundleValidators); len(faults) > 0 {
		return fmt.Errorf("the Operator Framework's validators refuse the bundle; see bundle in %s, and the examples:\n  %s", project.SettingsFile, strings.Join(faults, "\n  "))
	}
	for _, fault := range faultsOf(loaded, hubValidators) {
		p.warn("OperatorHub.io would refuse the bundle: %s", fault)
	}
	return nil
}

func faultsOf(loaded *manifests.Bundle, validators interfaces.Validators) []string {
	var faults []string
	for _, result := range validators.Validate(loaded.ObjectsToValidate()...) {
		for _, fault := range result.Errors {
			faults = append(faults, strings.TrimPrefix(fault.Error(), "Error: "))
		}
	}
	slices.Sort(faults)
	return faults
}
