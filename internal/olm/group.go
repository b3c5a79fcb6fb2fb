package olm

import (
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Group is an OperatorGroup with its targets worked out.
type Group struct {
	Name, Namespace string
	// Targets are the namespaces that its operators watch, in order. As in an OperatorGroup's status,
	// the one empty name stands for all namespaces.
	Targets []string
	// Account is the service account, in the group's namespace, whose rights bound what is installed there.
	// It is empty if there is no bound.
	Account string
}

// GroupOf returns an OperatorGroup as far as the object tells. Only for a selector does it rely on the status.
func GroupOf(group *operatorsv1.OperatorGroup) Group {
	targets := group.Status.Namespaces
	switch selector := group.Spec.Selector; {
	case len(group.Spec.TargetNamespaces) > 0:
		targets = group.Spec.TargetNamespaces
	case selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0:
		targets = []string{metav1.NamespaceAll}
	}
	return Group{Name: group.Name, Namespace: group.Namespace, Targets: slices.Compact(slices.Sorted(slices.Values(targets))), Account: group.Spec.ServiceAccountName}
}

// Global reports whether the group's operators watch all namespaces.
func (g Group) Global() bool { return slices.Equal(g.Targets, []string{metav1.NamespaceAll}) }

// Namespaces returns the group's own namespace and its targets: where an operator of a group
// that is not global holds its permissions.
func (g Group) Namespaces() []string {
	return slices.Compact(slices.Sorted(slices.Values(append([]string{g.Namespace}, g.Targets...))))
}

// Overlaps reports whether operators of the two groups would act in the same namespace.
func (g Group) Overlaps(other Group) bool {
	theirs := other.Namespaces()
	return g.Global() || other.Global() ||
		slices.ContainsFunc(g.Namespaces(), func(namespace string) bool { return slices.Contains(theirs, namespace) })
}

// Serves reports whether the group's operators can be dependencies of another group's: they share its namespace,
// or watch all that it does.
func (g Group) Serves(other Group) bool {
	unwatched := func(namespace string) bool { return !slices.Contains(g.Targets, namespace) }
	return g.Namespace == other.Namespace || g.Global() || len(other.Targets) > 0 && !slices.ContainsFunc(other.Targets, unwatched)
}

// Modes returns the install modes that an operator must support in order to join the group.
func (g Group) Modes() []v1alpha1.InstallModeType {
	own := slices.Contains(g.Targets, g.Namespace)
	switch {
	case g.Global():
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeAllNamespaces}
	case len(g.Targets) == 1 && own:
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeOwnNamespace}
	case len(g.Targets) == 1:
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeSingleNamespace}
	case own:
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeMultiNamespace, v1alpha1.InstallModeTypeOwnNamespace}
	default:
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeMultiNamespace}
	}
}

// Admits says why an operator cannot join the group, and returns nil if it can.
func (g Group) Admits(csv *v1alpha1.ClusterServiceVersion) error {
	if only := csv.Annotations[RequiredNamespaceAnnotation]; only != "" && only != g.Namespace {
		return fmt.Errorf("%s is made for namespace %s, and would not work in %s: install it there", csv.Name, only, g.Namespace)
	}
	for _, needed := range g.Modes() {
		if Supports(csv, needed) {
			continue
		}
		var supported []string
		for _, mode := range csv.Spec.InstallModes {
			if mode.Supported {
				supported = append(supported, string(mode.Type))
			}
		}
		if len(supported) == 0 {
			return fmt.Errorf("%s supports no install mode: its author must set spec.installModes", csv.Name)
		}
		return fmt.Errorf("OperatorGroup %s/%s needs install mode %s, but %s supports only %s: change the group's targets, or choose another release or namespace",
			g.Namespace, g.Name, needed, csv.Name, strings.Join(supported, ", "))
	}
	return nil
}

// Supports reports whether an operator supports an install mode.
func Supports(csv *v1alpha1.ClusterServiceVersion, mode v1alpha1.InstallModeType) bool {
	return slices.Contains(csv.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: true})
}

// Annotations returns the annotations of the group's member ClusterServiceVersions.
func (g Group) Annotations() map[string]string {
	return map[string]string{
		operatorsv1.OperatorGroupAnnotationKey:          g.Name,
		operatorsv1.OperatorGroupNamespaceAnnotationKey: g.Namespace,
		operatorsv1.OperatorGroupTargetsAnnotationKey:   strings.Join(g.Targets, ","),
	}
}
