package revision

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"
)

func TestOpensFormat1Revision(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1/revision.yaml")
	check(t, err)
	var secret corev1.Secret
	check(t, yaml.UnmarshalStrict(text, &secret))
	owner := &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "00000000-0000-0000-0000-000000000001"}
	h, err := Open(t.Context(), fake.NewClientBuilder().WithObjects(&secret).Build(), schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Shop"}, owner)
	check(t, err)
	progress := Progress{Stage: PostHooks, Succeeded: 1, Retries: 2, Failure: "failed with BackoffLimitExceeded", Retry: "again"}
	if len(h.Entries) != 1 || h.Entries[0].Number != 3 || h.Entries[0].Progress != progress {
		t.Fatalf("the entries are %+v", h.Entries)
	}

	one := func(apiVersion, kind, name string) []*unstructured.Unstructured {
		return []*unstructured.Unstructured{{Object: map[string]any{"apiVersion": apiVersion, "kind": kind, "metadata": map[string]any{"name": name}}}}
	}
	want := &Content{
		Cause: Rollback, From: 1, Request: "1/2", Renewal: "once", Adopted: 4,
		Version: "1.0.0", Digest: "sha256:abc", Spec: json.RawMessage(`{"values":{"replicas":2}}`), Inputs: "def",
		CRDs: one("apiextensions.k8s.io/v1", "CustomResourceDefinition", "carts.example.com"), Objects: one("v1", "Service", "web"),
		Hooks: one("batch/v1", "Job", "web-migrate"), Leftovers: one("v1", "Secret", "web-first"), Notes: "Welcome.",
	}
	got, err := h.Read(t.Context(), h.Entries[0])
	check(t, err)
	if !reflect.DeepEqual(got, want) || !got.Restores([]byte(`{"version": "1.0.0", "values": {"replicas": 2}}`)) || Requested(got.Request) != 1 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
