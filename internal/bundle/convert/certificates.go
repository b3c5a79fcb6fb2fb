package convert

import (
	"encoding/base64"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/cert"

	install "github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/declared"
)

const certManager = "cert-manager.io"

var (
	certificateKind = schema.GroupKind{Group: certManager, Kind: "Certificate"}
	issuerKind      = schema.GroupKind{Group: certManager, Kind: "Issuer"}
)

// useManagersCertificates has each Deployment that serves webhooks present the certificate that the manager issues,
// since that is the one which the API server will trust. What made the release's own is dropped.
func (c *conversion) useManagersCertificates(services map[string][]string) {
	for _, server := range install.Servers(c.csv) {
		at := slices.IndexFunc(c.deployments(), func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == server.Deployment })
		pod := &c.deployments()[at].Spec.Template.Spec
		found := dropOwnCertificate(pod, services[server.Deployment])
		for i := range pod.Volumes {
			volume := &pod.Volumes[i]
			if source := volume.Secret; source != nil && c.dropMakerOf(source.SecretName, services[server.Deployment]) {
				found, source.SecretName = true, server.Secret
				for i, item := range source.Items {
					if item.Key == corev1.ServiceAccountRootCAKey {
						source.Items[i].Key = install.AuthoritiesKey
					}
				}
			}
		}
		if !found && !c.readsDefaultFolder(pod) {
			c.refuse("Deployment/%s serves webhooks, and gets its certificate in a way that the manager cannot take over; by values or patches in %s, have it use cert-manager or read tls.crt and tls.key from %s",
				server.Deployment, SettingsFile, declared.CertificateDir)
		}
	}
}

// dropOwnCertificate takes off the flag by which an operator of Operon's SDK issues its own, and reports whether there was one.
func dropOwnCertificate(pod *corev1.PodSpec, services []string) (found bool) {
	for _, container := range containersOf(pod) {
		container.Args = slices.DeleteFunc(container.Args, func(arg string) bool {
			service, isFlag := strings.CutPrefix(arg, "--"+declared.ServiceFlag+"=")
			is := isFlag && slices.Contains(services, service)
			found = found || is
			return is
		})
	}
	return found
}

// dropMakerOf reports whether a Secret holds a certificate for one of the Services, and drops what would make it.
func (c *conversion) dropMakerOf(secret string, services []string) bool {
	isForService := func(host string) bool {
		name, _, _ := strings.Cut(host, ".")
		return slices.Contains(services, name)
	}
	for _, certificate := range c.all(certificateKind) {
		made, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
		if hosts, _, _ := unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames"); made == secret && slices.ContainsFunc(hosts, isForService) {
			c.dropCertificate(certificate)
			return true
		}
	}
	object := c.find(secretKind, secret)
	if object == nil {
		return false
	}
	encoded, _, _ := unstructured.NestedString(object.Object, "data", corev1.TLSCertKey)
	plain, _, _ := unstructured.NestedString(object.Object, "stringData", corev1.TLSCertKey)
	decoded, _ := base64.StdEncoding.DecodeString(encoded)
	chain, err := cert.ParseCertsPEM(append(decoded, plain...))
	if err != nil || !slices.ContainsFunc(chain[0].DNSNames, isForService) {
		return false
	}
	c.drop(object)
	return true
}

// dropCertificate drops one of cert-manager's, and the Issuers and authorities above it that nothing else needs.
func (c *conversion) dropCertificate(certificate *unstructured.Unstructured) {
	field := func(object *unstructured.Unstructured, path ...string) string {
		value, _, _ := unstructured.NestedString(object.Object, append([]string{"spec"}, path...)...)
		return value
	}
	c.drop(certificate)
	issuer := c.find(issuerKind, field(certificate, "issuerRef", "name"))
	if issuer == nil || slices.ContainsFunc(c.all(certificateKind), func(other *unstructured.Unstructured) bool {
		return field(other, "issuerRef", "name") == issuer.GetName()
	}) {
		return
	}
	c.drop(issuer)
	for _, authority := range c.all(certificateKind) {
		if secret := field(authority, "secretName"); secret != "" && secret == field(issuer, "ca", "secretName") {
			c.dropCertificate(authority)
		}
	}
}

// readsDefaultFolder reports whether a Pod mounts, or its arguments or a ConfigMap name, the folder that the manager fills.
func (c *conversion) readsDefaultFolder(pod *corev1.PodSpec) bool {
	for _, container := range pod.Containers {
		for _, mount := range container.VolumeMounts {
			if path.Clean(mount.MountPath) == declared.CertificateDir {
				c.warn("the manager mounts its own certificate in place of volume %s; the operator must not try to issue or inject one itself", mount.Name)
				return true
			}
		}
	}
	text, _ := json.Marshal([]any{pod.Containers, c.all(schema.GroupKind{Kind: "ConfigMap"})}) // They were decoded from JSON.
	return strings.Contains(string(text), declared.CertificateDir)
}
