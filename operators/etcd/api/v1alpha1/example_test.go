package v1alpha1_test

import (
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/operators/etcd/api/v1alpha1"
)

// A client that has this scheme can create the object.
func Example() {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		log.Panic(err)
	}
	kinds, _, err := scheme.ObjectKinds(&v1alpha1.EtcdCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"},
		Spec:       v1alpha1.EtcdClusterSpec{Size: 3},
	})
	fmt.Println(kinds, err)
	// Output: [etcd.operon.dev/v1alpha1, Kind=EtcdCluster] <nil>
}
