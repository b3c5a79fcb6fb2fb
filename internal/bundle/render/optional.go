package render

import (
	"encoding/json"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/bundle"
)

const optionalProperty = "olm.manifests.optional"

// AddOnGroup reports whether an API group is one that a bundle may hold objects of and that Kubernetes itself lacks.
// Such objects tell a monitoring stack, an autoscaler or a console about the operator, which works without them.
func AddOnGroup(group string) bool {
	return group == "monitoring.coreos.com" || group == "autoscaling.k8s.io" || group == "console.openshift.io"
}

// Optional reports whether a bundle's author has marked an object as one that the operator can do without.
// As in OLM, the mark has no effect on CRDs, RBAC and the core group.
func Optional(b *bundle.Bundle, object *unstructured.Unstructured) bool {
	kind := object.GroupVersionKind().GroupKind()
	if _, extra := extraKinds[kind]; !extra || kind.Group == "" || kind.Group == rbacv1.GroupName {
		return false
	}
	for _, property := range b.Properties {
		var marked struct {
			Manifests []struct{ Group, Kind, Name string }
		}
		if property.Type != optionalProperty || json.Unmarshal(property.Value, &marked) != nil {
			continue
		}
		for _, m := range marked.Manifests {
			// The property's own specification has an example with a version after the group.
			if group, _, _ := strings.Cut(m.Group, "/"); group == kind.Group && m.Kind == kind.Kind && m.Name == object.GetName() {
				return true
			}
		}
	}
	return false
}
