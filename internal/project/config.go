package project

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/manifest"
)

// Where manifests are. Only the CRDs and the samples share a place with kubebuilder's.
const (
	CRDDir         = "config/crd/bases"
	RBACFile       = "config/rbac.yaml"
	DeploymentFile = "config/deployment.yaml"
	// ServingFile has the webhook configurations and the APIServices. It is absent if there are none.
	ServingFile = "config/serving.yaml"
	// SamplesDir is the author's.
	SamplesDir = "config/samples"
)

const (
	// Container is the name of the operator's container, which is the first of its Pod.
	Container = "operator"
	// NamespacesVariable tells the operator which namespaces to serve. One that does not read it serves all.
	NamespacesVariable = "WATCH_NAMESPACE"
	// KindsAnnotation on an APIService is a JSON list of [AggregatedKind].
	KindsAnnotation = "operon.dev/kinds"
	// OperatorLabel tells the operator's Pods from its operands, which often share its app.kubernetes.io/name.
	OperatorLabel = "operon.dev/operator"
	// ScopeLabel on a role says where its rules must hold.
	ScopeLabel = "operon.dev/scope"
)

// The values of [ScopeLabel].
const (
	ScopeCluster          = "cluster"
	ScopeServedNamespaces = "served-namespaces"
	ScopeOwnNamespace     = "own-namespace"
)

// Config is what "operon generate" wrote. No object has a namespace. A reference to the operator's Service has the
// right path, while its name, namespace and port are for whoever installs the operator to set.
type Config struct {
	// CRDs are in the order of their files' names. Those that convert by webhook say so in spec.conversion.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	RBAC RBAC
	// Deployment is named after the project, as is its service account. It has the author's patch, and no flag
	// that depends on how it is installed.
	Deployment *appsv1.Deployment
	// Mutating and Validating are nil if there are no such webhooks. They are named after the Operator.
	Mutating   *admissionv1.MutatingWebhookConfiguration
	Validating *admissionv1.ValidatingWebhookConfiguration
	// Aggregated are the kinds that the operator serves itself.
	Aggregated []declared.Kind
}

// RBAC is the least that the operator needs, by where it must hold. It has [declared.AggregatedRules] where they
// apply, and leaves out [declared.Serving.CertificateRules], which depend on how the operator is installed.
type RBAC struct {
	Cluster []rbacv1.PolicyRule
	// ServedNamespaces must hold in each namespace that is watched, or cluster-wide if all are.
	ServedNamespaces []rbacv1.PolicyRule
	// OwnNamespace is leader election, and what markers ask for in the operator's own namespace.
	OwnNamespace []rbacv1.PolicyRule
}

// An AggregatedKind is how [KindsAnnotation] stores a kind.
type AggregatedKind struct {
	Kind       string `json:"kind"`
	Resource   string `json:"resource"`
	Namespaced bool   `json:"namespaced"`
}

// Converts reports whether the API server calls a webhook to convert the versions of a CRD.
func Converts(crd *apiextensionsv1.CustomResourceDefinition) bool {
	return crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// ConvertingCRDs returns those whose versions the operator converts.
func (c Config) ConvertingCRDs() []*apiextensionsv1.CustomResourceDefinition {
	return slices.DeleteFunc(slices.Clone(c.CRDs), func(crd *apiextensionsv1.CustomResourceDefinition) bool { return !Converts(crd) })
}

// Serves reports whether the API server calls the operator, which then needs a Service and a certificate.
func (c Config) Serves() bool {
	return c.Mutating != nil || c.Validating != nil || len(c.Aggregated) > 0 || len(c.ConvertingCRDs()) > 0
}

func (p *Project) readConfig() error {
	for _, name := range []string{RBACFile, DeploymentFile} {
		if !isFile(p.Dir, name) {
			return fmt.Errorf("%s is missing; run 'operon generate'", p.Path(name))
		}
	}
	names := append(p.manifestsIn(CRDDir), RBACFile, DeploymentFile)
	if isFile(p.Dir, ServingFile) {
		names = append(names, ServingFile)
	}
	if err := p.eachDocument(names, p.add); err != nil {
		return err
	}
	if p.Deployment == nil || len(p.Deployment.Spec.Template.Spec.Containers) == 0 {
		return manifest.FileError(DeploymentFile, errors.New("it has no Deployment with a container; run 'operon generate'"))
	}
	limitable := slices.ContainsFunc(p.Deployment.Spec.Template.Spec.Containers[0].Env, func(v corev1.EnvVar) bool { return v.Name == NamespacesVariable })
	if !limitable && len(p.Bundle.InstallModes) == 0 {
		p.Bundle.InstallModes = []string{"AllNamespaces"}
	}
	return nil
}

func (c *Config) add(document manifest.Document) error {
	switch kind := document.Field("kind").Text(); kind {
	case "CustomResourceDefinition":
		crd := new(apiextensionsv1.CustomResourceDefinition)
		c.CRDs = append(c.CRDs, crd)
		return document.Decode(crd)
	case "ClusterRole", "Role":
		return c.RBAC.add(document)
	case "Deployment":
		return document.Decode(&c.Deployment)
	case "MutatingWebhookConfiguration":
		return document.Decode(&c.Mutating)
	case "ValidatingWebhookConfiguration":
		return document.Decode(&c.Validating)
	case "APIService":
		return c.addAggregated(document)
	default:
		return document.Errorf("an object of kind %q does not belong among the generated manifests", kind)
	}
}

func (r *RBAC) add(document manifest.Document) error {
	var role rbacv1.ClusterRole
	if err := document.Decode(&role); err != nil {
		return err
	}
	scopes := map[string]*[]rbacv1.PolicyRule{ScopeCluster: &r.Cluster, ScopeServedNamespaces: &r.ServedNamespaces, ScopeOwnNamespace: &r.OwnNamespace}
	rules := scopes[role.Labels[ScopeLabel]]
	if rules == nil {
		return document.Errorf("role %s has no valid label %s; run 'operon generate'", role.Name, ScopeLabel)
	}
	*rules = append(*rules, role.Rules...)
	return nil
}

func (c *Config) addAggregated(document manifest.Document) error {
	var service struct {
		Metadata metav1.ObjectMeta
		Spec     schema.GroupVersion
	}
	if err := document.Decode(&service); err != nil {
		return err
	}
	var kinds []AggregatedKind
	if err := json.Unmarshal([]byte(service.Metadata.Annotations[KindsAnnotation]), &kinds); err != nil {
		return document.Errorf("annotation %s: %w; run 'operon generate'", KindsAnnotation, err)
	}
	for _, k := range kinds {
		c.Aggregated = append(c.Aggregated, declared.Kind{GroupVersionKind: service.Spec.WithKind(k.Kind), Resource: k.Resource, Namespaced: k.Namespaced})
	}
	return nil
}

// Examples returns the objects in the files that bundle.examples names, which by default are those of config/samples.
func (p *Project) Examples() ([]*unstructured.Unstructured, error) {
	names := p.Bundle.Examples
	if names == nil {
		names = p.manifestsIn(SamplesDir)
	}
	var examples []*unstructured.Unstructured
	err := p.eachDocument(names, func(document manifest.Document) error {
		if document.Field("apiVersion").Text() == "" || document.Field("kind").Text() == "" {
			return document.Errorf("an example needs an apiVersion and a kind")
		}
		example := new(unstructured.Unstructured)
		examples = append(examples, example)
		return document.Decode(example)
	})
	return examples, err
}

// manifestsIn lists the manifests of a folder that may be absent.
func (p *Project) manifestsIn(dir string) []string {
	names, _ := fs.Glob(p.files(), dir+"/*") // The pattern is well formed.
	return slices.DeleteFunc(names, func(name string) bool {
		return !manifest.HasExtension(name) || path.Base(name) == "kustomization"+path.Ext(name) || path.Base(name)[0] == '.'
	})
}

func (p *Project) eachDocument(names []string, visit func(manifest.Document) error) error {
	for _, name := range names {
		documents, err := manifest.Read(p.files(), path.Clean(name))
		if err != nil {
			return err
		}
		for _, document := range documents {
			if err := visit(document); err != nil {
				return err
			}
		}
	}
	return nil
}
