package project

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

var (
	validVersion = regexp.MustCompile(`^v[1-9][0-9]*((alpha|beta)[1-9][0-9]*)?$`)
	validKind    = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,49}$`)
	// The API server takes a CRD in one of Kubernetes' own groups only with that project's approval.
	reservedGroup = regexp.MustCompile(`(^|\.)(k8s|kubernetes)\.io$`)
)

// ParseAPI reads GROUP/VERSION/KIND.
func ParseAPI(text string) (schema.GroupVersionKind, error) {
	parts := strings.Split(text, "/")
	if len(parts) != 3 {
		return schema.GroupVersionKind{}, fmt.Errorf("%q is not GROUP/VERSION/KIND, such as cache.example.com/v1alpha1/Memcached", text)
	}
	switch api := (schema.GroupVersionKind{Group: parts[0], Version: parts[1], Kind: parts[2]}); {
	case len(validation.IsDNS1123Subdomain(api.Group)) > 0 || !strings.Contains(api.Group, "."):
		return schema.GroupVersionKind{}, fmt.Errorf("the group %q must be a lower-case domain name with a dot, such as cache.example.com", api.Group)
	case reservedGroup.MatchString(api.Group):
		return schema.GroupVersionKind{}, fmt.Errorf("the group %s belongs to Kubernetes; use a domain of your own", api.Group)
	case !validVersion.MatchString(api.Version):
		return schema.GroupVersionKind{}, fmt.Errorf("the version %q must be like v1, v1beta1 or v2alpha3", api.Version)
	case !validKind.MatchString(api.Kind):
		return schema.GroupVersionKind{}, fmt.Errorf("the kind %q must be at most 50 letters and digits and start with a capital, such as Memcached", api.Kind)
	default:
		return api, nil
	}
}
