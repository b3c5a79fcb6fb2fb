package render

import (
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

var workloadKinds = []string{"CronJob", "DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "StatefulSet"}

// homeOf returns the namespace that most workloads are in, or without workloads most namespaced objects.
// Where that is none, it is the one in which bindings and webhooks expect the release's own accounts and Services.
func homeOf(objects []object) string {
	var ofWorkloads, ofAll, expected []string
	for _, o := range objects {
		namespaced, known := BuiltIn(o.kind())
		if namespaced || !known && o.GetNamespace() != "" {
			ofAll = append(ofAll, o.GetNamespace())
		}
		if namespaced && slices.Contains(workloadKinds, o.GetKind()) {
			ofWorkloads = append(ofWorkloads, o.GetNamespace())
		}
	}
	if len(ofWorkloads) > 0 {
		ofAll = ofWorkloads
	}
	if home := commonest(ofAll); home != "" {
		return home
	}
	own := residents(objects, "")
	for _, o := range objects {
		for _, ref := range references(o) {
			if own.Has(ref.resident) && ref.namespace() != "" {
				expected = append(expected, ref.namespace())
			}
		}
	}
	return commonest(expected)
}

// commonest returns the name that is first to reach the highest count.
func commonest(names []string) string {
	counts, best := map[string]int{}, ""
	for _, name := range names {
		if counts[name]++; counts[name] > counts[best] {
			best = name
		}
	}
	return best
}

// A resident is an object of the release in its home.
type resident struct{ kind, name string }

func residents(objects []object, home string) sets.Set[resident] {
	own := sets.New[resident]()
	for _, o := range objects {
		if o.GetNamespace() == home || o.GetNamespace() == "" {
			own.Insert(resident{o.GetKind(), o.GetName()})
		}
	}
	return own
}

// A reference is a part of an object that names another by name and namespace.
type reference struct {
	resident
	fields map[string]any
}

func (r reference) namespace() string { return textAt(r.fields, "namespace") }

func references(o object) []reference {
	var kind string
	var path []string
	switch o.kind().Group {
	case rbacv1.GroupName:
		kind, path = rbacv1.ServiceAccountKind, []string{"subjects"}
	case "admissionregistration.k8s.io":
		kind, path = "Service", []string{"webhooks", "clientConfig", "service"}
	case "apiregistration.k8s.io":
		kind, path = "Service", []string{"spec", "service"}
	case crdKind.Group:
		kind, path = "Service", []string{"spec", "conversion", "webhook", "clientConfig", "service"}
	default:
		return nil
	}
	var found []reference
	for _, fields := range mapsAt(o.Object, path...) {
		if stated := textAt(fields, "kind"); stated == "" || stated == kind {
			found = append(found, reference{resident{kind, textAt(fields, "name")}, fields})
		}
	}
	return found
}

// relocate returns a copy of manifests in which the home namespace, and what refers to it, is another.
// The home's own Namespace object is left out: the instance's namespace exists, and is not the instance's to own.
func relocate(manifests []object, home, namespace string) []object {
	move := relocation{home: home, namespace: namespace, own: residents(manifests, home)}
	var objects []object
	for _, o := range manifests {
		o.Unstructured = o.DeepCopy()
		if namespace != "" {
			if o.kind() == (schema.GroupKind{Kind: "Namespace"}) && o.GetName() == home {
				continue
			}
			move.apply(o)
		}
		objects = append(objects, o)
	}
	return objects
}

type relocation struct {
	home, namespace string
	own             sets.Set[resident]
}

// moves reports whether something in the home goes with the release. In a namespace that Kubernetes makes, much is
// not the release's, such as the Role in kube-system that every aggregated API binds.
func (m relocation) moves(r resident) bool {
	shared := m.home == "default" || strings.HasPrefix(m.home, "kube-")
	return !shared || m.own.Has(r) || r == resident{rbacv1.ServiceAccountKind, "default"}
}

func (m relocation) apply(o object) {
	for _, ref := range references(o) {
		if ref.namespace() == "" && m.own.Has(ref.resident) || m.home != "" && ref.namespace() == m.home && m.moves(ref.resident) {
			ref.fields["namespace"] = m.namespace
		}
	}
	if m.home == "" {
		return
	}
	role := resident{textAt(o.Object, "roleRef", "kind"), textAt(o.Object, "roleRef", "name")}
	if o.GetNamespace() == m.home && (role.kind != "Role" || m.moves(role)) {
		o.SetNamespace(m.namespace)
	}
	for _, annotations := range mapsAt(o.Object, "metadata", "annotations") {
		for _, key := range []string{"cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret"} {
			if name, ok := strings.CutPrefix(textAt(annotations, key), m.home+"/"); ok {
				annotations[key] = m.namespace + "/" + name
			}
		}
	}
	m.rewrite(o.Object)
}

var serviceAddress = regexp.MustCompile(`[a-z0-9-]+\.[a-z0-9-]+\.svc\b`)

// rewrite moves the DNS names of the release's Services and the user names of its accounts, wherever they are.
func (m relocation) rewrite(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			value[key] = m.rewrite(item)
		}
	case []any:
		for i, item := range value {
			value[i] = m.rewrite(item)
		}
	case string:
		if name, ok := strings.CutPrefix(value, "system:serviceaccount:"+m.home+":"); ok && m.moves(resident{rbacv1.ServiceAccountKind, name}) {
			return "system:serviceaccount:" + m.namespace + ":" + name
		}
		if value == "system:serviceaccounts:"+m.home && m.moves(resident{}) {
			return "system:serviceaccounts:" + m.namespace
		}
		if strings.Contains(value, ".svc") {
			return serviceAddress.ReplaceAllStringFunc(value, func(address string) string {
				if name, ok := strings.CutSuffix(address, "."+m.home+".svc"); ok && m.own.Has(resident{"Service", name}) {
					return name + "." + m.namespace + ".svc"
				}
				return address
			})
		}
	}
	return value
}
