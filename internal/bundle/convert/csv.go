package convert

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/bundle"
	install "github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	ownNamespace  = v1alpha1.InstallModeTypeOwnNamespace
	allNamespaces = v1alpha1.InstallModeTypeAllNamespaces
)

func (c *conversion) deployments() []v1alpha1.StrategyDeploymentSpec {
	return c.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
}

// containersOf returns a Pod's containers, to be changed in place.
func containersOf(pod *corev1.PodSpec) (containers []*corev1.Container) {
	for _, list := range [][]corev1.Container{pod.Containers, pod.InitContainers} {
		for i := range list {
			containers = append(containers, &list[i])
		}
	}
	return containers
}

func (c *conversion) takeDeployments() {
	specs := []v1alpha1.StrategyDeploymentSpec{}
	for _, object := range c.all(deploymentKind) {
		c.drop(object)
		var deployment appsv1.Deployment
		if !c.decode(object, &deployment) {
			continue
		}
		if len(deployment.Annotations) > 0 {
			c.warn("%s: a bundle gives a Deployment no annotations, so these are left out: %s",
				nameOf(object), strings.Join(slices.Sorted(maps.Keys(deployment.Annotations)), ", "))
		}
		specs = append(specs, v1alpha1.StrategyDeploymentSpec{Name: deployment.Name, Spec: deployment.Spec, Label: deployment.Labels})
	}
	c.csv.Spec.InstallStrategy = v1alpha1.NamedInstallStrategy{
		StrategyName: v1alpha1.InstallStrategyNameDeployment, StrategySpec: v1alpha1.StrategyDetailsDeployment{DeploymentSpecs: specs},
	}
}

// identify settles the package and the version. A kustomization states neither, so its place and its first Deployment do.
func (c *conversion) identify(dir string) error {
	names, versions := []string{c.Package}, []string{c.Version, c.release.Version}
	if checkVersion(path.Base(dir)) == nil {
		names, versions = append(names, strings.TrimPrefix(path.Base(path.Dir(dir)), ".")), append(versions, path.Base(dir))
	}
	if deployments := c.deployments(); len(deployments) > 0 {
		first := deployments[0]
		names, versions = append(names, first.Label["app.kubernetes.io/name"], first.Name), append(versions, first.Label["app.kubernetes.io/version"])
		if containers := first.Spec.Template.Spec.Containers; len(containers) > 0 {
			named, _, _ := strings.Cut(containers[0].Image, "@")
			if _, tag, _ := strings.Cut(path.Base(named), ":"); checkVersion(tag) == nil {
				versions = append(versions, tag)
			}
		}
	}
	c.Package, c.Version = cmp.Or(names...), cmp.Or(versions...)
	if err := checkLabel(c.Package); err != nil {
		return fmt.Errorf("the name of its package, %q, %w; set package in %s", c.Package, err, SettingsFile)
	}
	version, err := versionIn(c.Version)
	if err != nil {
		c.refuse("its version is %q, and must be one such as 1.2.3; set version in %s", c.Version, SettingsFile)
	}
	c.csv.Name, c.csv.Spec.Version.Version = c.releaseName(version.String()), version
	return nil
}

func (c *conversion) releaseName(version string) string {
	return olm.ValidName(c.Package + ".v" + strings.TrimPrefix(version, "v"))
}

func (c *conversion) ownCRDs() {
	owned := &c.csv.Spec.CustomResourceDefinitions.Owned
	for _, crd := range c.all(crdKind) {
		versions, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
		listed, _ := versions.([]any)
		for _, api := range bundle.DefinedAPIs(crd) {
			isUnserved := func(version any) bool {
				fields, _ := version.(map[string]any)
				return fields["name"] == api.Version && fields["served"] != true
			}
			if !slices.ContainsFunc(listed, isUnserved) {
				*owned = append(*owned, v1alpha1.CRDDescription{Name: crd.GetName(), Version: api.Version, Kind: api.Kind, DisplayName: api.Kind})
			}
		}
	}
}

// lowerBound matches a chart's kubeVersion that says no more than minKubeVersion can.
var lowerBound = regexp.MustCompile(`^\s*>=\s*v?(\d+\.\d+)(\.\d+)?(-0)?\s*$`)

// describe fills in what is left of the ClusterServiceVersion.
func (c *conversion) describe() error {
	c.csv.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind))
	spec := &c.csv.Spec
	spec.DisplayName, spec.Description = c.Package, c.release.Description
	if c.Replaces != "" {
		spec.Replaces = c.releaseName(c.Replaces)
	}
	for _, version := range c.Skips {
		spec.Skips = append(spec.Skips, c.releaseName(version))
	}
	c.csv.Annotations = map[string]string{
		v1alpha1.SkipRangeAnnotationKey: c.SkipRange, olm.RequiredNamespaceAnnotation: c.Namespace, "operatorframework.io/suggested-namespace": c.Namespace,
	}
	maps.DeleteFunc(c.csv.Annotations, func(_, value string) bool { return value == "" })
	if bound := lowerBound.FindStringSubmatch(c.release.KubeVersion); bound != nil {
		spec.MinKubeVersion = bound[1] + cmp.Or(bound[2], ".0")
	} else if c.release.KubeVersion != "" {
		c.warn("its kubeVersion %q is not checked, since a bundle can state only a least version", c.release.KubeVersion)
	}

	// Nothing tells the operator what to watch. Only if it has no rights elsewhere is it known to keep to its namespace.
	modes, converts := c.InstallModes, len(install.ConvertedCRDs(c.csv)) > 0
	if len(modes) == 0 {
		modes = []v1alpha1.InstallModeType{allNamespaces}
		if len(spec.InstallStrategy.StrategySpec.ClusterPermissions)+len(c.all(clusterRoleBindingKind))+len(spec.WebhookDefinitions) == 0 {
			modes = append(modes, ownNamespace)
		}
	}
	if converts && slices.Contains(modes, ownNamespace) {
		return fmt.Errorf("%s: installModes has %s, and an operator with a conversion webhook can have only %s", SettingsFile, ownNamespace, allNamespaces)
	}
	for _, mode := range []v1alpha1.InstallModeType{ownNamespace, v1alpha1.InstallModeTypeSingleNamespace, v1alpha1.InstallModeTypeMultiNamespace, allNamespaces} {
		spec.InstallModes = append(spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: slices.Contains(modes, mode)})
	}
	return nil
}
