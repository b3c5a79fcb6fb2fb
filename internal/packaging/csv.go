package packaging

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

// relatedImagePrefix begins the variables by which, by convention, an operator learns the images that it deploys.
const relatedImagePrefix = "RELATED_IMAGE_"

// maxIconSize leaves room in the 1.5 MiB that etcd stores of one object, once the icon is in base64.
const maxIconSize = 1 << 20

var iconTypes = map[string]string{".svg": "image/svg+xml", ".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif"}

func (s *source) clusterServiceVersion() (*v1alpha1.ClusterServiceVersion, error) {
	b := s.Bundle
	csv := &v1alpha1.ClusterServiceVersion{Spec: v1alpha1.ClusterServiceVersionSpec{
		DisplayName: b.DisplayName, Description: b.Description, Keywords: b.Keywords, Maturity: b.Maturity,
		Provider:       v1alpha1.AppLink{Name: cmp.Or(b.Provider.Name, b.DisplayName), URL: b.Provider.URL},
		MinKubeVersion: b.MinKubeVersion, Replaces: b.Replaces, Skips: b.Skips,

		InstallStrategy:           s.installStrategy(),
		CustomResourceDefinitions: v1alpha1.CustomResourceDefinitions{Owned: s.ownedCRDs()},
		APIServiceDefinitions:     v1alpha1.APIServiceDefinitions{Owned: s.ownedAPIs()},
	}}
	csv.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind))
	csv.Name, csv.Labels = s.ReleaseName(s.Version), b.Labels
	spec := &csv.Spec
	spec.RelatedImages = relatedImages(&spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec)
	for _, person := range b.Maintainers {
		spec.Maintainers = append(spec.Maintainers, v1alpha1.Maintainer(person))
	}
	for _, link := range b.Links {
		spec.Links = append(spec.Links, v1alpha1.AppLink(link))
	}
	var errs [5]error
	spec.Version.Version, errs[0] = semver.Parse(s.Version)
	spec.InstallModes, errs[1] = s.installModes()
	spec.WebhookDefinitions, errs[2] = s.webhookDefinitions()
	spec.Icon, errs[3] = s.icon()
	csv.Annotations, errs[4] = s.annotations()
	return csv, errors.Join(errs[:]...)
}

func (s *source) annotations() (map[string]string, error) {
	examples, err := s.Examples()
	if err != nil {
		return nil, err
	}
	list, err := json.MarshalIndent(append([]*unstructured.Unstructured{}, examples...), "", "  ")
	annotations := labels.Merge(map[string]string{
		"alm-examples":                  string(list),
		"capabilities":                  "Basic Install",
		"categories":                    strings.Join(s.Bundle.Categories, ","),
		"containerImage":                s.image,
		"description":                   s.summary(),
		v1alpha1.SkipRangeAnnotationKey: s.Bundle.SkipRange,
	}, s.Bundle.Annotations)
	maps.DeleteFunc(annotations, func(_, value string) bool { return value == "" })
	return annotations, err
}

func (s *source) icon() ([]v1alpha1.Icon, error) {
	name := s.Bundle.Icon
	if name == "" {
		return nil, nil
	}
	mediaType := iconTypes[strings.ToLower(path.Ext(name))]
	if mediaType == "" {
		return nil, fmt.Errorf("%s: bundle.icon: %s must be an SVG, PNG, JPEG or GIF file", project.SettingsFile, name)
	}
	if info, err := os.Stat(s.Path(name)); err == nil && (!info.Mode().IsRegular() || info.Size() > maxIconSize) {
		return nil, fmt.Errorf("%s: bundle.icon: %s must be a file of at most %d MiB", project.SettingsFile, name, maxIconSize>>20)
	}
	data, err := os.ReadFile(s.Path(name))
	if err != nil {
		return nil, fmt.Errorf("%s: bundle.icon: %w", project.SettingsFile, err)
	}
	return []v1alpha1.Icon{{Data: base64.StdEncoding.EncodeToString(data), MediaType: mediaType}}, nil
}

// permissions hold in the operator's own namespace and in those that it serves. A bundle cannot tell the two apart.
func (s *source) permissions() rules {
	return s.rules.in(declared.ServedNamespaces, declared.OwnNamespace)
}

func (s *source) clusterPermissions() rules { return s.rules.in(declared.Cluster) }

func (s *source) installStrategy() v1alpha1.NamedInstallStrategy {
	grant := func(r rules) []v1alpha1.StrategyDeploymentPermissions {
		if len(r) == 0 {
			return nil
		}
		return []v1alpha1.StrategyDeploymentPermissions{{ServiceAccountName: s.account(), Rules: r.policy()}}
	}
	targets := &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['olm.targetNamespaces']"}
	deployment := s.deployment("", &corev1.EnvVarSource{FieldRef: targets})
	return v1alpha1.NamedInstallStrategy{
		StrategyName: v1alpha1.InstallStrategyNameDeployment,
		StrategySpec: v1alpha1.StrategyDetailsDeployment{
			DeploymentSpecs:    []v1alpha1.StrategyDeploymentSpec{{Name: deployment.Name, Spec: deployment.Spec, Label: deployment.Labels}},
			Permissions:        grant(s.permissions()),
			ClusterPermissions: grant(s.clusterPermissions()),
		},
	}
}

// installModes are the author's, or else all that can work. A CRD's conversion and an aggregated API
// are one for the whole cluster, so no tenant's copy of an operator may serve them.
func (s *source) installModes() ([]v1alpha1.InstallMode, error) {
	const all = v1alpha1.InstallModeTypeAllNamespaces
	converts, chosen := len(s.ConvertingCRDs()) > 0, s.Bundle.InstallModes
	var modes []v1alpha1.InstallMode
	for _, mode := range []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeSingleNamespace, v1alpha1.InstallModeTypeMultiNamespace, all} {
		supported := mode == all || (!converts && len(s.Aggregated) == 0)
		if len(chosen) > 0 {
			supported = slices.Contains(chosen, string(mode))
		}
		if supported && converts && mode != all {
			return nil, fmt.Errorf("%s: bundle.installModes has %s, and an operator with a conversion webhook can have only %s", project.SettingsFile, mode, all)
		}
		modes = append(modes, v1alpha1.InstallMode{Type: mode, Supported: supported})
	}
	return modes, nil
}

func (s *source) ownedCRDs() []v1alpha1.CRDDescription {
	var owned []v1alpha1.CRDDescription
	for _, crd := range s.CRDs {
		for _, version := range crd.Spec.Versions {
			if kind := crd.Spec.Names.Kind; version.Served {
				owned = append(owned, v1alpha1.CRDDescription{
					Name: crd.Name, Version: version.Name, Kind: kind, DisplayName: kind, Description: cmp.Or(describe(version), kind),
				})
			}
		}
	}
	return owned
}

// describe returns the doc comment of a kind's Go type.
func describe(version apiextensionsv1.CustomResourceDefinitionVersion) string {
	if version.Schema == nil || version.Schema.OpenAPIV3Schema == nil {
		return ""
	}
	return version.Schema.OpenAPIV3Schema.Description
}

func (s *source) ownedAPIs() []v1alpha1.APIServiceDescription {
	var owned []v1alpha1.APIServiceDescription
	for _, kind := range s.Aggregated {
		owned = append(owned, v1alpha1.APIServiceDescription{
			Name: kind.Resource, Group: kind.Group, Version: kind.Version, Kind: kind.Kind, DisplayName: kind.Kind,
			DeploymentName: s.Deployment.Name, ContainerPort: declared.ServingPort,
		})
	}
	return owned
}

func (s *source) webhookDefinitions() ([]v1alpha1.WebhookDescription, error) {
	var definitions []v1alpha1.WebhookDescription
	var errs []error
	add := func(kind v1alpha1.WebhookAdmissionType, w admissionv1.MutatingWebhook) {
		if w.NamespaceSelector != nil || len(w.MatchConditions) > 0 {
			errs = append(errs, fmt.Errorf("webhook %s has a namespaceSelector or matchConditions, which a bundle cannot state; remove them, or choose another format", w.Name))
			return
		}
		definitions = append(definitions, v1alpha1.WebhookDescription{
			Type: kind, GenerateName: w.Name, WebhookPath: w.ClientConfig.Service.Path,
			Rules: w.Rules, ObjectSelector: s.bundledObjectSelector(w), FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy, SideEffects: w.SideEffects,
			TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions, ReinvocationPolicy: w.ReinvocationPolicy,
		})
	}
	if s.Mutating != nil {
		for _, w := range s.Mutating.Webhooks {
			add(v1alpha1.MutatingAdmissionWebhook, w)
		}
	}
	if s.Validating != nil {
		for _, w := range s.Validating.Webhooks {
			add(v1alpha1.ValidatingAdmissionWebhook, asMutating(w))
		}
	}
	for _, crd := range s.ConvertingCRDs() {
		definitions = append(definitions, v1alpha1.WebhookDescription{
			Type: v1alpha1.ConversionWebhook, GenerateName: "convert." + crd.Name, WebhookPath: new(declared.ConversionPath),
			ConversionCRDs: []string{crd.Name}, SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		})
	}
	for at := range definitions {
		d := &definitions[at]
		d.DeploymentName, d.ContainerPort, d.TargetPort = s.Deployment.Name, declared.ServicePort, new(intstr.FromInt32(declared.ServingPort))
	}
	return definitions, errors.Join(errs...)
}

// asMutating returns a validating webhook in the type that has all of its fields, and one more.
func asMutating(w admissionv1.ValidatingWebhook) admissionv1.MutatingWebhook {
	return admissionv1.MutatingWebhook{
		Name: w.Name, ClientConfig: w.ClientConfig, Rules: w.Rules, FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy,
		NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector, MatchConditions: w.MatchConditions,
		SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions,
	}
}

// relatedImages returns, once each, all that a mirror must hold.
func relatedImages(pod *corev1.PodSpec) []v1alpha1.RelatedImage {
	var related []v1alpha1.RelatedImage
	add := func(name, image string) {
		if !slices.ContainsFunc(related, func(r v1alpha1.RelatedImage) bool { return r.Image == image }) {
			related = append(related, v1alpha1.RelatedImage{Name: name, Image: image})
		}
	}
	for _, c := range slices.Concat(pod.Containers, pod.InitContainers) {
		add(c.Name, c.Image)
		for _, variable := range c.Env {
			if name, found := strings.CutPrefix(variable.Name, relatedImagePrefix); found && variable.Value != "" {
				add(strings.ToLower(strings.ReplaceAll(name, "_", "-")), variable.Value)
			}
		}
	}
	return related
}
