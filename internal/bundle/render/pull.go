package render

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// PullSecret returns the Secret that holds an operator's copy of its catalog's logins, given as a Docker configuration.
// Its name is the same in every release of the package.
func PullSecret(csv *v1alpha1.ClusterServiceVersion, config []byte) (*unstructured.Unstructured, error) {
	o := &output{csv: csv}
	o.add(&corev1.Secret{
		ObjectMeta: o.named(PullSecretName(csv)),
		Type:       corev1.SecretTypeDockerConfigJson,
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: config},
	})
	return o.objects[0], o.err
}
