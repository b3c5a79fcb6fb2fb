package render

import (
	"crypto/sha256"
	"fmt"
	"hash/fnv"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/bundle"
)

// levels are Kubernetes' roles for people, each with what it adds for an API. Each includes those after it.
var levels = []struct {
	name  string
	verbs []string
}{
	{"admin", []string{rbacv1.VerbAll}},
	{"edit", []string{"create", "update", "patch", "delete"}},
	{"view", readVerbs},
}

// addAPIRoles extends the cluster's admin, edit and view roles to each API that the operator owns.
// Those for a CRD last as long as it does, so that users can still reach their data after an uninstall.
func (o *output) addAPIRoles() {
	for _, owned := range o.csv.Spec.CustomResourceDefinitions.Owned {
		plural, _, _ := strings.Cut(owned.Name, ".")
		api := apiOfCRD(owned)
		seeDefinition := apiRole(api, owned.Name+"-"+api.Version+"-crdview", "view", rbacv1.PolicyRule{
			APIGroups: []string{apiextensionsv1.GroupName}, Resources: []string{"customresourcedefinitions"},
			ResourceNames: []string{owned.Name}, Verbs: []string{"get"},
		})
		for _, role := range append(apiRoles(api, plural), seeDefinition) {
			role.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: bundle.CRDKind, Name: owned.Name}}
			o.addLasting(role)
		}
	}
	for _, owned := range o.csv.Spec.APIServiceDefinitions.Owned {
		for _, role := range apiRoles(apiOfService(owned), owned.Name) {
			o.add(role)
		}
	}
}

// APIRoleNames returns those of the ClusterRoles for the users of one version of a CRD.
func APIRoleNames(crd, version string) []string {
	names := []string{crd + "-" + version + "-crdview"}
	for _, level := range levels {
		names = append(names, crd+"-"+version+"-"+level.name)
	}
	return names
}

func apiOfCRD(owned v1alpha1.CRDDescription) bundle.API {
	_, group, _ := strings.Cut(owned.Name, ".")
	return bundle.API{Group: group, Version: owned.Version, Kind: owned.Kind}
}

func apiOfService(owned v1alpha1.APIServiceDescription) bundle.API {
	return bundle.API{Group: owned.Group, Version: owned.Version, Kind: owned.Kind}
}

func apiRoles(api bundle.API, plural string) []*rbacv1.ClusterRole {
	var roles []*rbacv1.ClusterRole
	for _, level := range levels {
		rule := rbacv1.PolicyRule{APIGroups: []string{api.Group}, Resources: []string{plural}, Verbs: level.verbs}
		roles = append(roles, apiRole(api, plural+"."+api.Group+"-"+api.Version+"-"+level.name, level.name, rule))
	}
	return roles
}

func apiRole(api bundle.API, name, level string, rule rbacv1.PolicyRule) *rbacv1.ClusterRole {
	tags := map[string]string{rbacv1.GroupName + "/aggregate-to-" + level: "true", apiLabel(api, level): "true"}
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: tags}, Rules: []rbacv1.PolicyRule{rule}}
}

const apiLabelPrefix = "olm.opgroup.permissions/aggregate-to-"

// apiLabel is the one by which OLM's roles, and any that users have modelled on them, select the roles of an API.
func apiLabel(api bundle.API, level string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(api.String())) // a hash takes everything
	return fmt.Sprintf("%s%x-%s", apiLabelPrefix, hash.Sum64(), level)
}

func ownedAPIs(csv *v1alpha1.ClusterServiceVersion) (apis []bundle.API) {
	for _, owned := range csv.Spec.CustomResourceDefinitions.Owned {
		apis = append(apis, apiOfCRD(owned))
	}
	for _, owned := range csv.Spec.APIServiceDefinitions.Owned {
		apis = append(apis, apiOfService(owned))
	}
	return apis
}

// IsAPIRole reports whether a ClusterRole is one of those for the users of some API.
func IsAPIRole(role metav1.Object) bool {
	for label := range role.GetLabels() {
		if strings.HasPrefix(label, apiLabelPrefix) {
			return true
		}
	}
	return false
}

// IsAPIRoleOf is [IsAPIRole] for the APIs that an operator owns.
func IsAPIRoleOf(role metav1.Object, csv *v1alpha1.ClusterServiceVersion) bool {
	for _, api := range ownedAPIs(csv) {
		for _, level := range levels {
			if role.GetLabels()[apiLabel(api, level.name)] == "true" {
				return true
			}
		}
	}
	return false
}

// GroupRoles returns, for each level, the ClusterRole with the rules that existing roles give for the APIs of an
// OperatorGroup's members. They have OLM's names, so that bindings written for it hold. A group that provides no API has none.
//
// They have no aggregationRule: at each change of a ClusterRole, Kubernetes compares each role that has one with all others.
func GroupRoles(namespace, group string, members []*v1alpha1.ClusterServiceVersion, existing []rbacv1.ClusterRole) []*rbacv1.ClusterRole {
	var apis []bundle.API
	for _, csv := range members {
		apis = append(apis, ownedAPIs(csv)...)
	}
	if len(apis) == 0 {
		return nil
	}
	var roles []*rbacv1.ClusterRole
	for _, level := range levels {
		parts := map[string][]rbacv1.PolicyRule{}
		for _, api := range apis {
			label := apiLabel(api, level.name)
			for i := range existing {
				if part := &existing[i]; part.Labels[label] == "true" {
					parts[part.Name] = part.Rules
				}
			}
		}
		role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: groupRoleName(namespace, group, level.name)}}
		for _, name := range slices.Sorted(maps.Keys(parts)) {
			role.Rules = append(role.Rules, parts[name]...)
		}
		roles = append(roles, role)
	}
	return roles
}

func groupRoleName(namespace, group, level string) string {
	sum := sha256.Sum224([]byte(namespace + "/" + group + "/" + level))
	const prefix = "olm.og."
	suffix := "." + level + "-" + new(big.Int).SetBytes(sum[:]).Text(62)
	return prefix + group[:min(len(group), validation.DNS1123SubdomainMaxLength-len(prefix)-len(suffix))] + suffix
}
