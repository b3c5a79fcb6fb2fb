package tree

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestHealth(t *testing.T) {
	const kiln = "apiVersion: example.com/v1, kind: Kiln, "
	for fields, want := range map[string]State{
		"apiVersion: v1, kind: ConfigMap":                            "",
		"apiVersion: v1, kind: Pod, status: {phase: Failed}":         Failed,
		"apiVersion: apps/v1, kind: Deployment, spec: {replicas: 1}": Progressing,
		kiln + "spec: {}":                  Unknown,
		kiln + "status: {conditions: odd}": Unknown,
		kiln + `status: {conditions: [{type: Ready, status: "True"}]}`:                                                   Healthy,
		kiln + `status: {conditions: [{type: Ready, status: "False"}]}`:                                                  Progressing,
		kiln + `status: {conditions: [{type: Stalled, status: "True"}]}`:                                                 Failed,
		kiln + `metadata: {generation: 2}, status: {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}`: Progressing,
		kiln + `metadata: {deletionTimestamp: "2026-12-31T12:00:00Z"}`:                                                   Deleting,
	} {
		object := new(unstructured.Unstructured)
		if err := yaml.Unmarshal([]byte("{"+fields+"}"), object); err != nil {
			t.Fatal(err)
		}
		if got := NodeOf(object).Health; got.State != want {
			t.Errorf("%s is %v, want %s", fields, got, want)
		}
	}
}
