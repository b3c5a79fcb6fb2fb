package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/olm"
)

// A Group is the OperatorGroup that governs a namespace.
type Group struct {
	olm.Group
	object *operatorsv1.OperatorGroup
}

// GroupIn returns the group of a namespace, or a [Refusal] if operators cannot run there.
func GroupIn(ctx context.Context, reader client.Reader, namespace string) (Group, error) {
	var groups operatorsv1.OperatorGroupList
	if err := reader.List(ctx, &groups, client.InNamespace(namespace)); err != nil {
		return Group{}, fmt.Errorf("list OperatorGroups: %w", err)
	}
	if err := ExactlyOne(groups.Items, namespace); err != nil {
		return Group{}, err
	}
	object := &groups.Items[0]
	if err := BoundKept(ctx, reader, object); err != nil {
		return Group{}, err
	}
	targets, err := Targets(ctx, reader, object)
	if err != nil {
		return Group{}, err
	}
	return Group{Group: olm.Group{Name: object.Name, Namespace: namespace, Targets: targets, Account: object.Spec.ServiceAccountName}, object: object}, nil
}

// ExactlyOne refuses a namespace that has no OperatorGroup, or several.
func ExactlyOne(groups []operatorsv1.OperatorGroup, namespace string) error {
	var names []string
	for _, group := range groups {
		names = append(names, group.Name)
	}
	slices.Sort(names)
	switch len(names) {
	case 0:
		return Refuse(v1alpha1.CSVReasonNoOperatorGroup, "namespace %s has no OperatorGroup: create one there, to say which namespaces its operators watch", namespace)
	case 1:
		return nil
	}
	return Refuse(v1alpha1.CSVReasonTooManyOperatorGroups, "namespace %s has %d OperatorGroups (%s): delete all but one", namespace, len(names), strings.Join(names, ", "))
}

// Targets returns the existing namespaces that a group selects, or a [Refusal] if there are none.
func Targets(ctx context.Context, reader client.Reader, group *operatorsv1.OperatorGroup) ([]string, error) {
	selector := group.Spec.Selector
	if named := slices.Compact(slices.Sorted(slices.Values(group.Spec.TargetNamespaces))); len(named) > 0 {
		return namedTargets(ctx, reader, group.Name, named)
	}
	if selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return []string{metav1.NamespaceAll}, nil
	}
	matching, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return nil, Refuse(v1alpha1.CSVReasonNoTargetNamespaces, "OperatorGroup %s has an invalid spec.selector: %v", group.Name, err)
	}
	return selectedTargets(ctx, reader, group.Name, matching)
}

func namedTargets(ctx context.Context, reader client.Reader, group string, names []string) ([]string, error) {
	if slices.Contains(names, metav1.NamespaceAll) {
		if len(names) > 1 {
			return nil, Refuse(v1alpha1.CSVReasonNoTargetNamespaces, "OperatorGroup %s has the empty name, which stands for all namespaces, among others in spec.targetNamespaces", group)
		}
		return names, nil
	}
	var targets []string
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return nil, Refuse(v1alpha1.CSVReasonNoTargetNamespaces, "OperatorGroup %s has %q in spec.targetNamespaces, which is no name for a namespace", group, name)
		}
		namespace := Metadata(NamespaceKind)
		if err := reader.Get(ctx, client.ObjectKey{Name: name}, namespace); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read namespace %s: %w", name, err)
		} else if err == nil && namespace.DeletionTimestamp == nil {
			targets = append(targets, name)
		}
	}
	if len(targets) == 0 {
		return nil, Refuse(v1alpha1.CSVReasonNoTargetNamespaces, "none of the namespaces that OperatorGroup %s targets exists: create %s", group, strings.Join(names, ", "))
	}
	return targets, nil
}

// selectedTargets holds names against the selector itself, since the cache lacks the label that repeats them.
func selectedTargets(ctx context.Context, reader client.Reader, group string, selector labels.Selector) ([]string, error) {
	ofName, ofLabels := labels.Everything(), labels.Everything()
	requirements, _ := selector.Requirements() // only the selector of nothing has none
	for _, requirement := range requirements {
		if requirement.Key() == corev1.LabelMetadataName {
			ofName = ofName.Add(requirement)
		} else {
			ofLabels = ofLabels.Add(requirement)
		}
	}
	namespaces, err := ListMetadata(ctx, reader, NamespaceKind, client.MatchingLabelsSelector{Selector: ofLabels})
	if err != nil {
		return nil, err
	}
	var targets []string
	for _, namespace := range namespaces {
		if namespace.DeletionTimestamp == nil && ofName.Matches(labels.Set{corev1.LabelMetadataName: namespace.Name}) {
			targets = append(targets, namespace.Name)
		}
	}
	if len(targets) == 0 {
		return nil, Refuse(v1alpha1.CSVReasonNoTargetNamespaces, "the selector of OperatorGroup %s matches no namespace: label one with %s", group, selector)
	}
	slices.Sort(targets)
	return targets, nil
}

// SeesGlobalCatalogs reports whether the group's namespace may install from the catalogs of namespace olm.
func (g Group) SeesGlobalCatalogs() bool {
	return g.object == nil || g.object.Annotations[olm.ExcludeGlobalCatalogsAnnotation] != "true"
}

// MayProvide refuses APIs that a group with staticProvidedAPIs does not list.
func (g Group) MayProvide(apis []bundle.API) error {
	if !g.object.Spec.StaticProvidedAPIs {
		return nil
	}
	listed := strings.Split(g.object.Annotations[operatorsv1.OperatorGroupProvidedAPIsAnnotationKey], ",")
	for _, api := range apis {
		if !slices.Contains(listed, api.String()) {
			return Refuse(v1alpha1.CSVReasonCannotModifyStaticOperatorGroupProvidedAPIs, "OperatorGroup %s has staticProvidedAPIs: add %s to its annotation %s",
				g.Name, api, operatorsv1.OperatorGroupProvidedAPIsAnnotationKey)
		}
	}
	return nil
}
