package render

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/operon-dev/operon/internal/testbed"
)

func TestBuiltInAgreesWithTheAPIServer(t *testing.T) {
	_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(testbed.Start(t).Config).ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		t.Fatal(err)
	}
	compared := 0
	for _, list := range lists {
		for _, resource := range list.APIResources {
			kind := schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind).GroupKind()
			if strings.Contains(resource.Name, "/") || strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io") {
				continue
			}
			compared++
			if namespaced, known := BuiltIn(kind); !known || namespaced != resource.Namespaced {
				t.Errorf("%s: known is %t, namespaced %t, and the server says %t", kind, known, namespaced, resource.Namespaced)
			}
		}
	}
	if compared < 50 {
		t.Errorf("only %d kinds were compared", compared)
	}
}
