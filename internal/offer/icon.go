package offer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A PackageIcon is the picture of a package, which is too bulky for its [PackageManifest].
type PackageIcon struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	MediaType string `json:"mediaType" doc:"The type that its bundle gives, which nothing has checked."`
	Data      []byte `json:"data" doc:"The picture."`
}

// DeepCopyObject implements runtime.Object.
func (i *PackageIcon) DeepCopyObject() runtime.Object { return deepCopy(i) }

// SwaggerDoc is for "kubectl explain".
func (PackageIcon) SwaggerDoc() map[string]string {
	return explain[PackageIcon]("The icon of a package that this namespace can install. It is named after the package, and is read-only.")
}
