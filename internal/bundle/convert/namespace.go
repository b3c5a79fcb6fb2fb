package convert

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// anyNamespace is rendered in place of the one that an administrator will choose, and is then searched for.
	// It is short, so that a chart which cuts a name is unlikely to cut it.
	anyNamespace = "x0ns0x"
	// namespaceVariable gives a container its namespace, where the release had that in an argument.
	namespaceVariable = "OWN_NAMESPACE"
)

// home is the namespace that the release is rendered for.
func (c *conversion) home() string { return cmp.Or(c.Namespace, anyNamespace) }

// keepToOwnNamespace takes the namespace off each object, and refuses one that is meant for another.
func (c *conversion) keepToOwnNamespace() {
	for _, object := range slices.Clone(c.objects) {
		switch namespace := object.GetNamespace(); {
		case kindOf(object) == namespaceKind && object.GetName() == c.home():
			c.drop(object)
			keys := slices.DeleteFunc(slices.Sorted(maps.Keys(object.GetLabels())), func(key string) bool {
				return strings.HasPrefix(key, "app.kubernetes.io/") || key == "control-plane"
			})
			if keys = append(keys, slices.Sorted(maps.Keys(object.GetAnnotations()))...); len(keys) > 0 {
				c.warn("its Namespace is left out, and with it %s; set those on the namespace that you install in", strings.Join(keys, ", "))
			}
		case namespace != "" && namespace != c.home():
			c.drop(object)
			c.refuse("%s is in namespace %s, and a bundle reaches only the one that it is installed in; %s", nameOf(object), namespace, doWithout)
		default:
			object.SetNamespace(metav1.NamespaceNone)
		}
	}
}

// freeFromNamespace rewrites the mentions of the operator's namespace that have a form without it, and refuses the rest.
func (c *conversion) freeFromNamespace() error {
	for _, binding := range c.all(roleBindingKind, clusterRoleBindingKind) {
		subjects, _ := binding.Object["subjects"].([]any)
		for _, subject := range subjects {
			if fields, _ := subject.(map[string]any); c.Namespace == "" && fields["kind"] == rbacv1.ServiceAccountKind && fields["namespace"] == anyNamespace {
				delete(fields, "namespace")
			}
		}
	}
	if c.Namespace != "" {
		return nil
	}
	for _, object := range c.objects {
		// A monitor that selects no namespace selects its own.
		names, _, _ := unstructured.NestedStringSlice(object.Object, "spec", "namespaceSelector", "matchNames")
		if kindOf(object).Group == "monitoring.coreos.com" && len(names) == 1 && (names[0] == anyNamespace || names[0] == c.release.Home) {
			unstructured.RemoveNestedField(object.Object, "spec", "namespaceSelector", "matchNames")
		}
	}
	for i := range c.deployments() {
		template := &c.deployments()[i].Spec.Template
		template.Namespace = metav1.NamespaceNone
		for _, container := range containersOf(&template.Spec) {
			c.useVariable(container)
		}
	}
	parts, err := c.parts()
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		c.refuseMentions(name, parts[name])
	}
	return err
}

// useVariable has a container learn its namespace from the Pod. Kubernetes expands $(NAME) in these three fields.
func (c *conversion) useVariable(container *corev1.Container) {
	used := false
	replace := func(label string, text *string) {
		if relocated := c.relocate(label, *text); strings.Contains(relocated, anyNamespace) {
			*text, used = strings.ReplaceAll(relocated, anyNamespace, "$("+namespaceVariable+")"), true
		}
	}
	for _, words := range [][]string{container.Command, container.Args} {
		for i := range words {
			label := ""
			if i > 0 && !strings.Contains(words[i-1], "=") {
				label = words[i-1]
			}
			replace(label, &words[i])
		}
	}
	for i := range container.Env {
		replace(container.Env[i].Name, &container.Env[i].Value)
	}
	if used {
		own := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}}
		container.Env = slices.Insert(container.Env, 0, corev1.EnvVar{Name: namespaceVariable, ValueFrom: own})
	}
}

// relocate marks where a text of a kustomization surely means the namespace that it was written for: in the host name
// of a Service, and as the value of something that is called a namespace. The bare word is too often the operator's name.
func (c *conversion) relocate(label, text string) string {
	home := c.release.Home
	if home == "" {
		return text
	}
	flag, value, isFlag := strings.Cut(text, "=")
	switch {
	case text == home && strings.Contains(strings.ToLower(label), "namespace"):
		return anyNamespace
	case isFlag && value == home && strings.Contains(strings.ToLower(flag), "namespace"):
		return flag + "=" + anyNamespace
	}
	text = strings.ReplaceAll(text, "."+home+".svc", "."+anyNamespace+".svc")
	return strings.ReplaceAll(text, "amespace: "+home+"\n", "amespace: "+anyNamespace+"\n")
}

func (c *conversion) refuseMentions(name string, fields map[string]any) {
	first := ""
	eachText(fields, "", func(field, text string) {
		plain := text
		if decoded, err := base64.StdEncoding.DecodeString(text); err == nil && strings.HasPrefix(name, secretKind.Kind+"/") {
			plain += string(decoded)
		}
		if first == "" && strings.Contains(strings.ToLower(c.relocate(field, plain)), anyNamespace) {
			first = field
		}
	})
	if first != "" {
		c.refuse("%s: %s holds the operator's namespace, which is chosen only at install; set namespace in %s to make the bundle for just one", name, first, SettingsFile)
	}
}
