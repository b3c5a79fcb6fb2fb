package render

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/olm"
)

// ShippedAnnotation on a bundle's Secret or ConfigMap holds, as JSON, a digest of each value that the bundle has for it.
// It never tells of a value that was put there later.
const ShippedAnnotation = "operon.dev/shipped"

// NothingShipped is the value of [ShippedAnnotation] on a manifest that was copied from the cluster.
// Its values may be anybody's, so none counts as the bundle's and none gets a digest.
const NothingShipped = "{}"

const pullSecretStem = "operon-pull-"

// ContentFields are where Secrets and ConfigMaps hold their values.
var ContentFields = []string{"data", "binaryData"}

// HasContent reports whether an object is a Secret or a ConfigMap.
func HasContent(object *unstructured.Unstructured) bool {
	return object.GetAPIVersion() == "v1" && (object.GetKind() == "Secret" || object.GetKind() == "ConfigMap")
}

// IsIssued reports whether a Secret holds a certificate or a login that the manager has put there, and can put there again.
func IsIssued(secret *unstructured.Unstructured) bool {
	return secret.GetAnnotations()[AuthoritiesAnnotation] != "" || strings.HasPrefix(secret.GetName(), pullSecretStem)
}

// PullSecretName names the Secret with an operator's logins to registries.
func PullSecretName(csv *v1alpha1.ClusterServiceVersion) string {
	return pullSecretStem + olm.Hash(olm.PackageOf(csv))
}

// Digests returns one for each value of a Secret or a ConfigMap, by key.
func Digests(object *unstructured.Unstructured) map[string]string {
	digests := map[string]string{}
	for _, field := range ContentFields {
		values, _ := object.Object[field].(map[string]any)
		for key, value := range values {
			text, _ := value.(string)
			digests[key] = olm.Hash(text)
		}
	}
	return digests
}

// noteContent writes the values of a manifest's object as the API server will hold them, and adds [ShippedAnnotation].
func noteContent(object, manifest *unstructured.Unstructured) {
	if object.GetKind() == "Secret" {
		encodeSecret(object)
	}
	text, _ := json.Marshal(Digests(object)) // it is only text
	if manifest.GetAnnotations()[ShippedAnnotation] == NothingShipped {
		text = []byte(NothingShipped)
	}
	object.SetAnnotations(merged(object.GetAnnotations(), map[string]string{ShippedAnnotation: string(text)}))
}

// encodeSecret leaves what is malformed for the API server to refuse.
func encodeSecret(secret *unstructured.Unstructured) {
	data, _ := secret.Object["data"].(map[string]any)
	for key, value := range data {
		if text, is := value.(string); is {
			data[key] = strings.NewReplacer("\r", "", "\n", "").Replace(text)
		}
	}
	plain, _, err := unstructured.NestedStringMap(secret.Object, "stringData")
	if err != nil || len(plain) == 0 {
		return
	}
	if data == nil {
		data = map[string]any{}
	}
	for key, value := range plain {
		data[key] = base64.StdEncoding.EncodeToString([]byte(value))
	}
	secret.Object["data"] = data
	delete(secret.Object, "stringData")
}
