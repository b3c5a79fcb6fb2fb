package takeover

import (
	"regexp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/olm"
)

const packagesAPI = "v1.packages." + v1alpha1.GroupName

// unpackedName is that of the ConfigMap into which OLM unpacks a bundle image.
var unpackedName = regexp.MustCompile(`^[0-9a-f]{63}$`)

// clear deletes an object. What names a ClusterServiceVersion as its owner stays, unless it is cleared itself:
// an operator may have tied its users' data to a copy.
func (p *planner) clear(object *unstructured.Unstructured, part string) {
	propagation := metav1.DeletePropagationBackground
	if object.GetKind() == csvKind {
		propagation = metav1.DeletePropagationOrphan
		p.edit(object, func(m *metav1.ObjectMeta) {
			m.Finalizers = slices.DeleteFunc(m.Finalizers, func(name string) bool { return name == olm.CleanupFinalizer })
		})
	}
	if object.GetDeletionTimestamp() == nil {
		p.steps = append(p.steps, removal{p.metadataOf(object), propagation})
		p.Cleared = append(p.Cleared, Cleared{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName(), Part: part})
	}
}

func (in *installed) isPackageServer() bool {
	return strings.HasPrefix(in.csv.Name, "packageserver") && in.csv.OwnsAPIService(packagesAPI)
}

// clearPackageServer begins with the APIService, which would break discovery once it had no server.
func (p *planner) clearPackageServer() {
	const part = "OLM's package server"
	for _, in := range p.installed {
		if !in.isPackageServer() {
			continue
		}
		if api := (key{"APIService", "", packagesAPI}); p.holds(api, in) {
			p.clear(p.objects[api], part) // its users' roles go with it
		}
		for _, server := range render.Servers(in.csv) {
			if reader := p.authReader(in, server); reader != nil && !p.holds(keyOf(reader), in) {
				p.clear(reader, part)
			}
		}
		for _, object := range p.held[in] {
			// Its service account is OLM's own, and is needed on the way back.
			if kind := object.GetKind(); kind != "APIService" && kind != "ServiceAccount" && kind != "ConfigMap" {
				p.clear(object, part)
			}
		}
		p.clear(in.object, part)
	}
}

// clearCatalogs deletes what OLM ran for CatalogSources, and not the ConfigMaps that they read, though it owns those too.
// What has another use stays, and no longer goes with its CatalogSource.
func (p *planner) clearCatalogs() {
	var read []key
	var addresses []string
	catalogs := map[types.UID]bool{}
	for _, source := range p.all(v1alpha1.CatalogSourceKind) {
		catalogs[source.GetUID()] = true
		name, _, _ := unstructured.NestedString(source.Object, "spec", "configMap")
		address, _, _ := unstructured.NestedString(source.Object, "spec", "address")
		read, addresses = append(read, key{"ConfigMap", source.GetNamespace(), name}), append(addresses, address)
	}
	unpacked := map[types.UID]bool{}
	var bundles []*unstructured.Unstructured
	for _, object := range p.all("ConfigMap") {
		if len(ownersOf(object, v1alpha1.CatalogSourceKind)) > 0 && unpackedName.MatchString(object.GetName()) && !slices.Contains(read, keyOf(object)) {
			unpacked[object.GetUID()], bundles = true, append(bundles, object)
		}
	}
	for _, object := range p.all("Job", "Pod", "Service", "ServiceAccount", "Role", "RoleBinding", "NetworkPolicy") {
		if slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return unpacked[owner.UID] }) {
			p.clear(object, "unpacked bundles")
		}
		sources := slices.DeleteFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return !catalogs[owner.UID] })
		if len(sources) == 0 || object.GetKind() == "ServiceAccount" && object.GetName() == "default" {
			continue
		}
		if len(sources) < len(object.GetOwnerReferences()) || p.isOperatorsAccount(object) {
			p.edit(object, func(m *metav1.ObjectMeta) {
				m.OwnerReferences = slices.DeleteFunc(m.OwnerReferences, func(owner metav1.OwnerReference) bool { return catalogs[owner.UID] })
			})
			continue
		}
		// Another CatalogSource may have this one's Service as its address.
		host := strings.ReplaceAll(sources[0].Name, ".", "-") + "." + object.GetNamespace()
		if !slices.ContainsFunc(addresses, func(address string) bool {
			return strings.HasPrefix(address, host+".") || strings.HasPrefix(address, host+":")
		}) {
			p.clear(object, "catalog servers")
		}
	}
	for _, object := range bundles {
		p.clear(object, "unpacked bundles")
	}
}

// isOperatorsAccount reports whether an object is a service account that an operator uses. OLM names a catalog's
// account as its CatalogSource, which is often named as the operator, and deleting it would void the tokens of the Pods.
func (p *planner) isOperatorsAccount(object *unstructured.Unstructured) bool {
	return object.GetKind() == "ServiceAccount" && slices.ContainsFunc(p.installed, func(in *installed) bool {
		return in.csv.Namespace == object.GetNamespace() && slices.Contains(render.Accounts(in.csv), object.GetName())
	})
}

func (p *planner) clearCopies() {
	for _, csv := range p.all(csvKind) {
		if v1alpha1.IsCopied(csv) {
			p.clear(csv, "copies of ClusterServiceVersions")
		}
	}
}
