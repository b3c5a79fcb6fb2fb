package release

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/blang/semver/v4"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/olm"
)

// formatOne returns what the sample in testdata/format-1 holds.
func formatOne() (*Release, Receipt, Progress) {
	csv := &v1alpha1.ClusterServiceVersion{
		TypeMeta:   metav1.TypeMeta{APIVersion: "operators.coreos.com/v1alpha1", Kind: "ClusterServiceVersion"},
		ObjectMeta: metav1.ObjectMeta{Name: "kiln.v2.0.0", Annotations: map[string]string{olm.PackageAnnotation: "kiln"}},
		Spec: v1alpha1.ClusterServiceVersionSpec{
			DisplayName: "Kiln", InstallStrategy: v1alpha1.NamedInstallStrategy{StrategyName: "deployment"},
			CustomResourceDefinitions: v1alpha1.CustomResourceDefinitions{
				Owned:    []v1alpha1.CRDDescription{{Name: "kilns.example.com", Version: "v1", Kind: "Kiln"}},
				Required: []v1alpha1.CRDDescription{{Name: "clays.example.com", Version: "v1", Kind: "Clay"}},
			},
		},
	}
	csv.Spec.Version.Major = 2
	shelf := Source{Namespace: "olm", Name: "shelf"}
	at := func(minute int) metav1.Time { return metav1.Date(2026, time.May, 4, 12, minute, 0, 0, time.UTC) }
	stored := &Release{
		Origin: Origin{Namespace: "home", Subscription: "kiln", SubscriptionUID: "sub-uid", Plan: "install-0123456789", Generation: 4},
		Lineage: Lineage{
			Revision: 4, Cause: Upgrade, Why: "the catalog leads to it from kiln.v1.0.0", Previous: "previous-id", Repeats: Rollback, PassesOver: []string{"kiln.v1.9.0"},
			Failures: []Failure{{CSV: "kiln.v1.5.0", Version: semver.MustParse("1.5.0"), Content: "failed-content", From: "kiln.v1.0.0", Retry: "first"}},
		},
		Approval: v1alpha1.ApprovalManual, ApprovalReason: "it asks for more", Grants: []string{"list nodes"},
		Source: shelf, Replaces: "kiln.v1.0.0", Adopted: true,
		Dependencies: []Dependency{{
			Package: "clay", Channel: "stable", CSV: "clay.v1.0.0", Source: shelf, Manual: true,
			Provides: []bundle.API{{Group: "example.com", Version: "v1", Kind: "Clay"}},
		}},
		Bundle: &bundle.Bundle{
			Metadata: bundle.Metadata{
				Package: "kiln", Channels: []string{"stable"}, DefaultChannel: "stable",
				Properties: []bundle.Property{{Type: "example.com/fuel", Value: json.RawMessage(`"wood"`)}},
			},
			CSV: csv, Warnings: []string{"notes.txt: it is no manifest"},
			Objects: []*unstructured.Unstructured{{Object: map[string]any{
				"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "settings"}, "data": map[string]any{"heat": "high"},
			}}},
		},
	}
	receipt := Receipt{
		CSV: "csv-uid", Targets: []string{"home", "team"}, Claims: Claims(csv), At: at(1),
		Unserved: []bundle.API{{Group: "monitoring.coreos.com", Version: "v1", Kind: "ServiceMonitor"}},
	}
	return stored, receipt, Progress{
		Begun: at(0), Spent: metav1.Duration{Duration: 2 * time.Minute}, Outcome: Failed, Finished: at(5), Message: "it did not become healthy", Retry: "second",
	}
}

// The digests of the content and of the claims are computed anew, since they are compared with stored ones.
func TestOpensFormat1Release(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1/secret.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var secret corev1.Secret
	if err := yaml.UnmarshalStrict(text, &secret); err != nil {
		t.Fatal(err)
	}
	want, receipt, progress := formatOne()
	entry, is := EntryOf(&secret)
	if !is || entry.continues || !Concerns(&secret, "home", "kiln") {
		t.Fatalf("it is not taken for the first part of a release of kiln in home: %+v", entry)
	}
	wantEntry := Entry{ID: secret.Annotations["operon.dev/release"], Origin: want.Origin, Heading: want.Heading(), Receipt: &receipt, Progress: progress}
	if diff := cmp.Diff(wantEntry, entry, cmpopts.IgnoreUnexported(Entry{})); diff != "" {
		t.Error(diff)
	}
	got, err := Load(t.Context(), secrets{byName: map[string]*corev1.Secret{secret.Name: &secret}}, entry.ID)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(bundle.Bundle{})); diff != "" {
		t.Error(diff)
	}
}
