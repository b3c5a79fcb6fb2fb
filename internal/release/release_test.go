package release

import (
	"bytes"
	"context"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/olm"
)

// secrets is as much of an API server as saving and loading need.
type secrets struct {
	client.Client
	byName map[string]*corev1.Secret
}

func (s secrets) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	s.byName[object.GetName()], _ = object.(*corev1.Secret)
	return nil
}

func (s secrets) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	found, has := s.byName[key.Name]
	if !has {
		return apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
	}
	secret, _ := into.(*corev1.Secret)
	found.DeepCopyInto(secret)
	return nil
}

func releaseOf(description string) *Release {
	csv := &v1alpha1.ClusterServiceVersion{Spec: v1alpha1.ClusterServiceVersionSpec{Description: description}}
	return &Release{Origin: Origin{Namespace: "home"}, Bundle: &bundle.Bundle{CSV: csv}}
}

func TestLoad(t *testing.T) {
	noise := make([]byte, partSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	saved := releaseOf(hex.EncodeToString(noise))
	_, another, _ := pack(releaseOf("another"))

	for rule, c := range map[string]struct {
		spoil func(all map[string]*corev1.Secret, first, second *corev1.Secret)
		want  string
	}{
		"a release of several parts comes back whole": {func(map[string]*corev1.Secret, *corev1.Secret, *corev1.Secret) {}, ""},
		"a missing part is named":                     {func(all map[string]*corev1.Secret, _, second *corev1.Secret) { delete(all, second.Name) }, "-1 is missing"},
		"a changed part is noticed": {func(_ map[string]*corev1.Secret, _, second *corev1.Secret) {
			second.Data[dataKey] = bytes.ToUpper(second.Data[dataKey])
		}, "damaged"},
		"a newer format is refused": {func(_ map[string]*corev1.Secret, first, _ *corev1.Secret) { first.Annotations[formatAnnotation] = "2" }, "use a newer one"},
		"another release under the ID is refused": {func(_ map[string]*corev1.Secret, first, _ *corev1.Secret) {
			first.Data[dataKey], first.Annotations[partsAnnotation] = another[0], "1"
		}, "has the digest"},
	} {
		t.Run(rule, func(t *testing.T) {
			store := secrets{byName: map[string]*corev1.Secret{}}
			id, err := Save(t.Context(), store, saved)
			if err != nil || len(store.byName) != 2 {
				t.Fatalf("saved %d parts: %v", len(store.byName), err)
			}
			c.spoil(store.byName, store.byName[partKey(id, 0).Name], store.byName[partKey(id, 1).Name])
			loaded, err := Load(t.Context(), store, id)
			if c.want == "" && (err != nil || loaded.Bundle.CSV.Spec.Description != saved.Bundle.CSV.Spec.Description) {
				t.Errorf("it did not come back: %v", err)
			} else if c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestOnlyAReceiptTiesAReleaseToACSV(t *testing.T) {
	csv := &metav1.ObjectMeta{UID: "mine", Annotations: map[string]string{olm.ReleaseAnnotation: "named"}}
	mine, theirs := &Receipt{CSV: "mine"}, &Receipt{CSV: "theirs"}
	if got := Installed([]Entry{{ID: "named"}, {ID: "named", Receipt: theirs}}, csv); got != nil {
		t.Errorf("naming a release was enough: %+v", got)
	}
	if got := Installed([]Entry{{ID: "earlier", Receipt: mine}, {ID: "named", Receipt: mine}, {ID: "other", Receipt: mine}}, csv); got.ID != "named" {
		t.Errorf("of several, got %+v", got)
	}
}

func TestSizesAreBounded(t *testing.T) {
	if err := CheckSize(releaseOf("small").Bundle); err != nil {
		t.Error(err)
	}
	if err := CheckSize(releaseOf(strings.Repeat("x", maxBundleSize)).Bundle); err == nil || !strings.Contains(err.Error(), "larger than the 64 MiB") {
		t.Errorf("a huge bundle: got %v", err)
	}
	// A stream of gzip may have any number of members.
	_, member, _ := pack(releaseOf(strings.Repeat("x", 1<<20)))
	if _, err := unpack("", bytes.NewReader(bytes.Repeat(member[0], maxSize>>20))); err == nil || err.Error() != "it unpacks to more than 128 MiB" {
		t.Errorf("a huge stream: got %v", err)
	}
}
