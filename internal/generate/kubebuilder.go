package generate

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-tools/pkg/webhook"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/project"
)

const (
	// kubebuilderManagerFile is the author's, and is only read. The role and the webhooks are kept up to date in
	// controller-gen's place and under its names, so that the project's kustomizations go on working.
	kubebuilderManagerFile = "config/manager/manager.yaml"
	kubebuilderRole        = "manager-role"
)

// writeKubebuilderRole leaves out leader election, for which such a project has a role of its own.
func (g *generator) writeKubebuilderRole(derived []declared.Rule, marked []markedRule) {
	if !g.project.Kubebuilder || len(derived)+len(marked) == 0 {
		return
	}
	const comment = "What the operator needs, as the kustomization in this folder binds it."
	roles := []role{{kind: "ClusterRole", name: kubebuilderRole, comment: comment, rules: slices.Clone(derived)}}
	for _, m := range marked {
		name := cmp.Or(m.marker.RoleName, kubebuilderRole)
		i := slices.IndexFunc(roles, func(r role) bool { return r.name == name && r.namespace == m.marker.Namespace })
		if i < 0 {
			i, roles = len(roles), append(roles, role{kind: "ClusterRole", name: name, namespace: m.marker.Namespace, comment: comment})
			if m.marker.Namespace != "" {
				roles[i].kind = "Role"
			}
		}
		roles[i].rules = append(roles[i].rules, m.Rule)
	}
	// A file with another role was written by hand, or with other options than the usual.
	existing, _ := manifest.Read(os.DirFS(g.project.Dir), project.KubebuilderRoleFile) // If it cannot be read, it has none.
	for _, document := range existing {
		name := document.Field("metadata").Field("name").Text()
		if !g.wrote(project.KubebuilderRoleFile) && !slices.ContainsFunc(roles, func(r role) bool { return r.name == name }) {
			return
		}
	}
	g.addRoles(project.KubebuilderRoleFile, roles)
}

func (g *generator) writeKubebuilderWebhooks(hooks []webhook.Config) error {
	if !g.project.Kubebuilder || len(hooks) == 0 {
		return nil
	}
	names := map[bool]string{true: "mutating-webhook-configuration", false: "validating-webhook-configuration"}
	err := eachMarker(g, webhook.WebhookConfigDefinition, func(marker webhook.WebhookConfig, _ string) error {
		names[marker.Mutating] = cmp.Or(marker.Name, names[marker.Mutating])
		return nil
	})
	if err != nil {
		return err
	}
	objects, err := configurations(hooks, names[true], names[false])
	if err != nil {
		return err
	}
	return g.addObjects(project.KubebuilderWebhookFile, "It follows the +kubebuilder:webhook markers, and the controllers' Default and Validate methods.", objects...)
}

// kubebuilderSettings returns, as a patch, the replicas and Pod settings of the author's own Deployment, or nil.
func (g *generator) kubebuilderSettings() ([]byte, error) {
	if !g.project.Kubebuilder {
		return nil, nil
	}
	documents, err := manifest.Read(os.DirFS(g.project.Dir), kubebuilderManagerFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	i := slices.IndexFunc(documents, func(d manifest.Document) bool { return d.Field("kind").Text() == "Deployment" })
	if i < 0 {
		return nil, nil
	}
	var theirs appsv1.Deployment
	if err := documents[i].Decode(&theirs); err != nil {
		return nil, err
	}
	pod := theirs.Spec.Template.Spec
	if len(pod.Containers) == 0 {
		return nil, documents[i].Errorf("the Deployment has no container")
	}
	// These belong to the image and the account that kubebuilder's Makefile makes.
	manager := &pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == "manager" }))]
	manager.Name, manager.Image, manager.Command, pod.ServiceAccountName = project.Container, "", nil, ""
	spec := map[string]any{"template": corev1.PodTemplateSpec{Spec: pod}}
	if theirs.Spec.Replicas != nil {
		spec["replicas"] = *theirs.Spec.Replicas
	}
	return json.Marshal(map[string]any{"spec": spec})
}
