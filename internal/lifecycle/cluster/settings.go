package cluster

import (
	"context"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/olm"
)

// Settings returns those of a Subscription in the group's namespace. With a nil one it returns the defaults there.
func (g Group) Settings(ctx context.Context, reader client.Reader, sub *v1alpha1.Subscription) (olm.Settings, error) {
	config := Metadata(ConfigKind)
	if err := reader.Get(ctx, client.ObjectKey{Name: olm.ClusterConfig}, config); client.IgnoreNotFound(err) != nil {
		return olm.Settings{}, fmt.Errorf("read OLMConfig %s: %w", olm.ClusterConfig, err)
	}
	var ofGroup, ofSub map[string]string
	if g.object != nil {
		ofGroup = g.object.Annotations
	}
	if sub != nil {
		ofSub = sub.Annotations
	}
	return olm.SettingsOf(config.Annotations, ofGroup, ofSub), nil
}
