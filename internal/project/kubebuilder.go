package project

import (
	"errors"
	"fmt"
	"path"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/operon-dev/operon/internal/manifest"
)

// Where kubebuilder keeps manifests, besides [CRDDir].
const (
	KubebuilderRoleFile     = "config/rbac/role.yaml"
	kubebuilderLeaseFile    = "config/rbac/leader_election_role.yaml"
	KubebuilderWebhookFile  = "config/webhook/manifests.yaml"
	kubebuilderCRDKustomize = "config/crd/kustomization"
)

// ReadManifests returns what the operator of the project that dir is in needs from a cluster. That is what [Load]
// reads or, in a kubebuilder project where "operon generate" has not run, what controller-gen wrote. There is then no Deployment.
func ReadManifests(dir string) (Config, error) {
	p, err := findRoot(dir)
	if errors.Is(err, ErrNotFound) {
		return Config{}, fmt.Errorf("%w. An operator of another layout needs a folder with a file named %s, which may be empty, %s and %s",
			err, KubebuilderFile, CRDDir, KubebuilderRoleFile)
	} else if err != nil {
		return Config{}, err
	}
	if p.Kubebuilder && !isFile(p.Dir, RBACFile) {
		err = p.readKubebuilderConfig()
	} else if err = p.readSettings(); err == nil {
		err = p.readConfig()
	}
	return p.Config, err
}

func (p *Project) readKubebuilderConfig() error {
	if !isFile(p.Dir, KubebuilderRoleFile) {
		return fmt.Errorf("%s is missing; run 'make manifests'", p.Path(KubebuilderRoleFile))
	}
	return errors.Join(
		p.eachDocument(append(p.manifestsIn(CRDDir), p.present(KubebuilderWebhookFile)...), p.add),
		p.eachDocument([]string{KubebuilderRoleFile}, p.RBAC.addKubebuilderRole),
		p.eachDocument(p.present(kubebuilderLeaseFile), p.RBAC.addLeaseRules),
		p.eachDocument(p.present(kubebuilderCRDKustomize+".yaml", kubebuilderCRDKustomize+".yml"), p.addConversions),
	)
}

func (p *Project) present(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !isFile(p.Dir, name) })
}

// addKubebuilderRole binds a role as the project's kustomization does.
func (r *RBAC) addKubebuilderRole(document manifest.Document) error {
	var role rbacv1.ClusterRole
	if err := document.Decode(&role); err != nil {
		return err
	}
	switch role.Kind {
	case "ClusterRole":
		r.Cluster = append(r.Cluster, role.Rules...)
	case "Role":
		r.OwnNamespace = append(r.OwnNamespace, role.Rules...)
	default:
		return document.Errorf("an object of kind %q is not a role", role.Kind)
	}
	return nil
}

// addLeaseRules leaves out what the role grants on ConfigMaps and Events. In a test the operator's own namespace is
// the one that it serves, so those rules would hide the lack of one that it needs in all others.
func (r *RBAC) addLeaseRules(document manifest.Document) error {
	var role rbacv1.Role
	if err := document.Decode(&role); err != nil {
		return err
	}
	for _, rule := range role.Rules {
		if slices.Contains(rule.APIGroups, coordinationv1.GroupName) {
			rule.APIGroups = []string{coordinationv1.GroupName}
			r.OwnNamespace = append(r.OwnNamespace, rule)
		}
	}
	return nil
}

// addConversions follows the CRDs' kustomization to its patches, since that is where kubebuilder turns conversion on.
func (p *Project) addConversions(document manifest.Document) error {
	var kustomization struct {
		Patches []struct {
			Path string `json:"path"`
		} `json:"patches"`
		Older []string `json:"patchesStrategicMerge"`
	}
	if err := document.Decode(&kustomization); err != nil {
		return err
	}
	names := kustomization.Older
	for _, patch := range kustomization.Patches {
		names = append(names, patch.Path)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !manifest.HasExtension(name) }) // A patch may be in line.
	for i, name := range names {
		names[i] = path.Join(path.Dir(kubebuilderCRDKustomize), name)
	}
	return p.eachDocument(names, func(patch manifest.Document) error {
		if patch.Field("spec").Field("conversion").Field("strategy").Text() != string(apiextensionsv1.WebhookConverter) {
			return nil
		}
		for _, crd := range p.CRDs {
			if crd.Name == patch.Field("metadata").Field("name").Text() {
				crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter}
			}
		}
		return nil
	})
}
