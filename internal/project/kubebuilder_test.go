package project_test

import (
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/project"
)

func TestKubebuilderManifests(t *testing.T) {
	crd := func(name string) string {
		return "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: " + name + "}\n"
	}
	const converts = "spec: {conversion: {strategy: Webhook}}\n"
	files := map[string]string{
		"PROJECT":                       "projectName: shop\n",
		"config/crd/bases/carts.yaml":   crd("carts.example.com"),
		"config/crd/bases/tills.yaml":   crd("tills.example.com"),
		"config/crd/patches/carts.yaml": crd("carts.example.com") + converts,
		"config/crd/patches/tills.yaml": crd("tills.example.com") + converts,
		"config/crd/kustomization.yaml": "patches:\r\n- path: patches/carts.yaml\r\n#- path: patches/tills.yaml\r\n- patch: '[]'\r\n",
	}
	if _, err := project.ReadManifests(folder(t, files)); err == nil || !strings.Contains(err.Error(), "role.yaml is missing; run 'make manifests'") {
		t.Errorf("with no role, the error is %v", err)
	}

	files["config/rbac/role.yaml"] = "---\nkind: ClusterRole\nrules: [{resources: [nodes]}]\n---\nkind: Role\nrules: [{resources: [secrets]}]\n"
	config, err := project.ReadManifests(folder(t, files))
	if err != nil {
		t.Fatal(err)
	}
	if converting := config.ConvertingCRDs(); len(config.CRDs) != 2 || len(converting) != 1 || converting[0].Name != "carts.example.com" {
		t.Errorf("of %d CRDs, these convert: %v", len(config.CRDs), converting)
	}
	if r := config.RBAC; len(r.Cluster) != 1 || r.Cluster[0].Resources[0] != "nodes" || len(r.OwnNamespace) != 1 || r.OwnNamespace[0].Resources[0] != "secrets" {
		t.Errorf("the rules are %+v", r)
	}

	files["config/crd/kustomization.yml"] = files["config/crd/kustomization.yaml"]
	delete(files, "config/crd/kustomization.yaml")
	if config, err := project.ReadManifests(folder(t, files)); err != nil || len(config.ConvertingCRDs()) != 1 {
		t.Errorf("with kustomization.yml, %d CRDs convert: %v", len(config.ConvertingCRDs()), err)
	}
}
