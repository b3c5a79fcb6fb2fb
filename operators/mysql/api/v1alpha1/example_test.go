package v1alpha1_test

import (
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/operators/mysql/api/v1alpha1"
)

// A client that has this scheme can create the object.
func Example() {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		log.Panic(err)
	}
	kinds, _, err := scheme.ObjectKinds(&v1alpha1.MySQLUser{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"},
		Spec: v1alpha1.MySQLUserSpec{
			ConnectionSecretRef: v1alpha1.SecretReference{Name: "mysql-admin"},
			Username:            "app",
			Grants:              []v1alpha1.Grant{{Database: "shop", Privileges: []string{"SELECT"}}},
		},
	})
	fmt.Println(kinds, err)
	// Output: [mysql.operon.dev/v1alpha1, Kind=MySQLUser] <nil>
}
