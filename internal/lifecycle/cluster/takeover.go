package cluster

import (
	"cmp"
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
)

// FormerCatalogNamespace returns where OLM kept its global catalogs, which stay global after a takeover.
// It is [olm.Namespace] if there was no other.
func FormerCatalogNamespace(ctx context.Context, reader client.Reader) (string, error) {
	record := Metadata(ConfigMapKind)
	err := reader.Get(ctx, client.ObjectKey{Namespace: olm.Namespace, Name: olm.TakeoverRecord}, record)
	if client.IgnoreNotFound(err) != nil {
		return olm.Namespace, fmt.Errorf("read the record of the takeover from OLM: %w", err)
	}
	return cmp.Or(record.Annotations[olm.CatalogNamespaceAnnotation], olm.Namespace), nil
}
