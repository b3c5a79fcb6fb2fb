// Package offline compares two releases of an operator with no cluster, for "operon check".
package offline

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
)

// The rules that stand in for what the manager would find on a cluster.
const (
	PermissionsWidened preflight.Rule = "permissions-widened"
	InstallModeRemoved preflight.Rule = "install-mode-removed"
)

// A Release is a bundle that is ready to be compared.
type Release struct {
	*bundle.Bundle
	// CRDs are by name, and have the conversion that they have once the operator runs.
	CRDs map[string]*apiextensionsv1.CustomResourceDefinition
}

// Prepare converts a bundle as an install would. It fails for one that has a defect.
func Prepare(b *bundle.Bundle) (*Release, error) {
	if err := b.Defect(); err != nil {
		return nil, err
	}
	if err := b.ConvertCRDs(); err != nil {
		return nil, err
	}
	r := &Release{Bundle: b, CRDs: map[string]*apiextensionsv1.CustomResourceDefinition{}}
	for _, object := range b.Objects {
		if object.GetKind() != bundle.CRDKind {
			continue
		}
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: object.GetName(), Annotations: object.GetAnnotations()}}
		spec, err := json.Marshal(object.Object["spec"])
		if err == nil {
			err = json.Unmarshal(spec, &crd.Spec)
		}
		if err != nil {
			return nil, fmt.Errorf("the spec of the %s %s: %w", bundle.CRDKind, crd.Name, err)
		}
		if slices.Contains(render.ConvertedCRDs(b.CSV), crd.Name) {
			crd = preflight.WithWebhook(crd)
		}
		r.CRDs[crd.Name] = crd
	}
	return r, nil
}

// A Comparison is what an upgrade could hurt, and what it would newly be allowed.
type Comparison struct {
	// Findings are in no order. Each of the Permissions has one, which is a note.
	Findings    []preflight.Finding
	Permissions []preflight.Permission
}

// Compare judges the upgrade from old to next. It fails if either could not be installed anywhere.
func Compare(old, next *Release) (Comparison, error) {
	var c Comparison
	for name, crd := range old.CRDs {
		c.Findings = append(c.Findings, preflight.CompareCRD(crd, next.CRDs[name]).Findings()...)
	}
	for _, mode := range modes {
		if olm.Supports(old.CSV, mode) && !olm.Supports(next.CSV, mode) {
			c.Findings = append(c.Findings, preflight.Finding{Rule: InstallModeRemoved, Severity: preflight.Warning, About: string(mode),
				Message: "the install mode " + string(mode) + " is no longer supported, so an operator that is installed that way cannot be upgraded"})
		}
	}
	before, err := old.install(next)
	if err != nil {
		return c, err
	}
	after, err := next.install(old)
	if err != nil {
		return c, err
	}
	c.Permissions = preflight.Widened(before, after)
	for _, p := range c.Permissions {
		// Its ID covers these permissions and no others.
		text := p.Heading() + ": " + strings.Join(p.Lines(), "; ")
		sum := sha256.Sum256([]byte(text))
		c.Findings = append(c.Findings, preflight.Finding{Rule: PermissionsWidened, Severity: preflight.Note, About: fmt.Sprintf("%x", sum[:8]), Message: text})
	}
	return c, nil
}

// modes are in the order in which they tell most: in a narrow one, a permission that moves from a namespace to the cluster shows.
var modes = []v1alpha1.InstallModeType{
	v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeSingleNamespace,
	v1alpha1.InstallModeTypeMultiNamespace, v1alpha1.InstallModeTypeAllNamespaces,
}

// The namespaces of the supposed install, which no real one can be mistaken for.
const (
	home   = "OWN"
	target = "TARGET"
)

var targets = map[v1alpha1.InstallModeType][]string{
	v1alpha1.InstallModeTypeOwnNamespace:    {home},
	v1alpha1.InstallModeTypeSingleNamespace: {target},
	v1alpha1.InstallModeTypeMultiNamespace:  {target + "1", target + "2"},
	v1alpha1.InstallModeTypeAllNamespaces:   {metav1.NamespaceAll},
}

// install returns the objects of an install in a mode that both releases support, or else in one that this one does.
func (r *Release) install(other *Release) ([]*unstructured.Unstructured, error) {
	at := slices.IndexFunc(modes, func(m v1alpha1.InstallModeType) bool { return olm.Supports(r.CSV, m) && olm.Supports(other.CSV, m) })
	if at < 0 {
		at = slices.IndexFunc(modes, func(m v1alpha1.InstallModeType) bool { return olm.Supports(r.CSV, m) })
	}
	group := olm.Group{Namespace: home, Targets: targets[modes[max(at, 0)]]}
	if only := cmp.Or(r.CSV.Annotations[olm.RequiredNamespaceAnnotation], other.CSV.Annotations[olm.RequiredNamespaceAnnotation]); only != "" {
		if group.Namespace = only; slices.Contains(group.Targets, home) {
			group.Targets = []string{only}
		}
	}
	return render.Install(r.Bundle, group, "")
}
