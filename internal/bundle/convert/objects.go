package convert

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	strictjson "sigs.k8s.io/json"

	"github.com/operon-dev/operon/internal/bundle"
	install "github.com/operon-dev/operon/internal/bundle/render"
)

var (
	crdKind                = apiextensionsv1.Kind(bundle.CRDKind)
	deploymentKind         = schema.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}
	namespaceKind          = schema.GroupKind{Kind: "Namespace"}
	secretKind             = schema.GroupKind{Kind: "Secret"}
	serviceKind            = schema.GroupKind{Kind: "Service"}
	roleBindingKind        = schema.GroupKind{Group: rbacv1.GroupName, Kind: "RoleBinding"}
	clusterRoleKind        = schema.GroupKind{Group: rbacv1.GroupName, Kind: "ClusterRole"}
	clusterRoleBindingKind = schema.GroupKind{Group: rbacv1.GroupName, Kind: "ClusterRoleBinding"}
)

// nameOf returns KIND/NAME, as leaveOut takes it.
func nameOf(object *unstructured.Unstructured) string {
	return object.GetKind() + "/" + cmp.Or(object.GetName(), object.GetGenerateName())
}

func kindOf(object *unstructured.Unstructured) schema.GroupKind {
	return object.GroupVersionKind().GroupKind()
}

// all returns a new list, so the caller may drop objects while it goes through them.
func (c *conversion) all(kinds ...schema.GroupKind) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(c.objects), func(o *unstructured.Unstructured) bool { return !slices.Contains(kinds, kindOf(o)) })
}

func (c *conversion) find(kind schema.GroupKind, name string) *unstructured.Unstructured {
	for _, object := range c.all(kind) {
		if object.GetName() == name {
			return object
		}
	}
	return nil
}

func (c *conversion) drop(object *unstructured.Unstructured) {
	c.objects = slices.DeleteFunc(c.objects, func(o *unstructured.Unstructured) bool { return o == object })
}

// decode fills in the Go type of an object. It refuses one that is malformed, and warns of fields that the type lacks.
func (c *conversion) decode(object *unstructured.Unstructured, into any) bool {
	data, err := json.Marshal(object.Object)
	var unknown []error
	if err == nil {
		unknown, err = strictjson.UnmarshalStrict(data, into, strictjson.DisallowUnknownFields)
	}
	if err != nil {
		c.refuse("%s is malformed: %v", nameOf(object), err)
	}
	for _, field := range unknown {
		c.warn("%s: %v is left out", nameOf(object), field)
	}
	return err == nil
}

func (c *conversion) leaveOut() {
	for _, pattern := range c.LeaveOut {
		before := len(c.objects)
		c.objects = slices.DeleteFunc(c.objects, func(o *unstructured.Unstructured) bool {
			matches, _ := path.Match(strings.ToLower(pattern), strings.ToLower(nameOf(o)))
			return matches
		})
		if len(c.objects) == before {
			c.warn("%s: leaveOut: %s matches nothing", SettingsFile, pattern)
		}
	}
}

func (c *conversion) refuseOtherKinds() {
	allowed := slices.Concat(install.NamespacedKinds(), install.ClusterKinds(), []schema.GroupKind{crdKind})
	for _, object := range slices.Clone(c.objects) {
		if !slices.Contains(allowed, kindOf(object)) {
			c.drop(object)
			c.refuse("%s: a bundle cannot hold the kind %s; %s", nameOf(object), kindOf(object), doWithout)
		}
	}
}

const doWithout = "turn it off by values in " + SettingsFile + ", or list it under leaveOut and apply it yourself"

// parts returns the fields of all that the bundle holds, by names for messages.
func (c *conversion) parts() (map[string]map[string]any, error) {
	parts := map[string]map[string]any{}
	for _, object := range c.objects {
		parts[nameOf(object)] = object.Object
	}
	typed := map[string]any{}
	for _, deployment := range c.deployments() {
		typed[deploymentKind.Kind+"/"+deployment.Name] = &deployment
	}
	for _, webhook := range c.csv.Spec.WebhookDefinitions {
		typed[string(webhook.Type)+"/"+webhook.GenerateName] = &webhook
	}
	for _, permission := range c.csv.Spec.InstallStrategy.StrategySpec.ClusterPermissions {
		typed["permission/"+permission.ServiceAccountName] = &permission
	}
	for name, value := range typed {
		var err error
		if parts[name], err = runtime.DefaultUnstructuredConverter.ToUnstructured(value); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return parts, nil
}

// eachText visits every text in a value, keys included, in order.
func eachText(value any, field string, visit func(field, text string)) {
	switch value := value.(type) {
	case string:
		visit(field, value)
	case []any:
		for i := range value {
			eachText(value[i], fmt.Sprintf("%s[%d]", field, i), visit)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			visit(field, key)
			eachText(value[key], strings.TrimPrefix(field+"."+key, "."), visit)
		}
	}
}

// firstDifference returns the path of the first field in which two values differ.
func firstDifference(a, b any) (field string, differs bool) {
	if reflect.DeepEqual(a, b) {
		return "", false
	}
	join := func(step, rest string) string {
		if rest == "" || strings.HasPrefix(rest, "[") {
			return step + rest
		}
		return step + "." + rest
	}
	switch a := a.(type) {
	case map[string]any:
		other, _ := b.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(a)) {
			if rest, differs := firstDifference(a[key], other[key]); differs {
				return join(key, rest), true
			}
		}
	case []any:
		other, _ := b.([]any)
		for i := range min(len(a), len(other)) {
			if rest, differs := firstDifference(a[i], other[i]); differs {
				return join(fmt.Sprintf("[%d]", i), rest), true
			}
		}
	}
	return "", true
}
