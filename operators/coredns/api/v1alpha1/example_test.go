package v1alpha1_test

import (
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
)

// A client that has this scheme can create the object.
func Example() {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		log.Panic(err)
	}
	kinds, _, err := scheme.ObjectKinds(&v1alpha1.CoreDNS{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "dns"},
		Spec:       v1alpha1.CoreDNSSpec{Upstreams: []string{"192.0.2.1"}},
	})
	fmt.Println(kinds, err)
	// Output: [addons.operon.dev/v1alpha1, Kind=CoreDNS] <nil>
}
