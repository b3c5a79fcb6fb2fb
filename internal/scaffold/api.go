package scaffold

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/project"
)

// An API is one version of a kind.
type API schema.GroupVersionKind

// ParseAPI reads GROUP/VERSION/KIND.
func ParseAPI(text string) (API, error) {
	kind, err := project.ParseAPI(text)
	return API(kind), err
}

// defaultAPI names a kind after its project: web-cache-operator has WebCache.
func defaultAPI(name string) API {
	subject := cmp.Or(strings.TrimRight(strings.TrimSuffix(name, "-operator"), "-"), name)
	var kind strings.Builder
	for word := range strings.FieldsFuncSeq(subject, func(r rune) bool { return r == '-' }) {
		kind.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return API{Group: subject + ".example.com", Version: "v1alpha1", Kind: kind.String()}
}

// Lower is the kind in lower case, which names its files.
func (a API) Lower() string { return strings.ToLower(a.Kind) }

// ControllerType is the name of the type of the kind's controller.
func (a API) ControllerType() string { return strings.ToLower(a.Kind[:1]) + a.Kind[1:] + "Controller" }

// KindInYAML quotes a kind such as On, which YAML would not read as text.
func (a API) KindInYAML() (string, error) {
	text, err := yaml.Marshal(a.Kind)
	return strings.TrimSpace(string(text)), err
}

// groupWord returns the first label of the group, as a part of a Go name.
func (a API) groupWord() string {
	label, _, _ := strings.Cut(a.Group, ".")
	return cmp.Or(strings.TrimLeft(strings.ReplaceAll(label, "-", ""), "0123456789"), "api")
}
