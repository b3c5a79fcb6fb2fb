package operatorgroup

import (
	"context"
	"os"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
)

// oneSecret is a cluster that has nothing else.
type oneSecret struct {
	client.Reader
	key client.ObjectKey
}

func (s oneSecret) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if key != s.key || into.GetObjectKind().GroupVersionKind() != cluster.SecretKind {
		return apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
	}
	return nil
}

// Only the existence of the record counts, so that no format can lift a bound.
func TestOpensFormat1Bound(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1/bound.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var record corev1.Secret
	if err := yaml.UnmarshalStrict(text, &record); err != nil {
		t.Fatal(err)
	}
	if namespace, is := recordedNamespace(&record); !is || namespace != "team" {
		t.Errorf("it is taken for the record of %q: %t", namespace, is)
	}
	for namespace, refused := range map[string]bool{"team": true, "other": false} {
		unbounded := &operatorsv1.OperatorGroup{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}
		err := cluster.BoundKept(t.Context(), oneSecret{key: client.ObjectKeyFromObject(&record)}, unbounded)
		if cluster.Refused(err) != refused || !refused && err != nil {
			t.Errorf("a group with no bound in %s: got %v", namespace, err)
		}
	}
}
