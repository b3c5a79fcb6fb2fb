package render

import (
	"crypto/sha256"
	"encoding/hex"
	"path"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/pki"
)

const (
	// AuthoritiesKey is where a server's Secret holds [Certificate.Authorities].
	AuthoritiesKey = "olmCAKey"
	// AuthoritiesAnnotation holds a digest of them, on the Secret and on the Pods that mount it.
	AuthoritiesAnnotation = "olmcahash"
	// specHashLabel is for scripts, which find OLM's Deployments by it.
	specHashLabel = "olm.deployment-spec-hash"
)

// A Certificate is what a [Server] presents.
type Certificate struct {
	pki.KeyPair
	// Authorities are the certificates, in PEM, that its callers trust.
	Authorities []byte
}

// CertificateIn returns what a server's Secret holds, which may be nothing or damaged.
func CertificateIn(secret *corev1.Secret) Certificate {
	return Certificate{
		KeyPair:     pki.KeyPair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]},
		Authorities: secret.Data[AuthoritiesKey],
	}
}

// StoreIn makes the certificate all that a Secret holds.
func (c Certificate) StoreIn(secret *corev1.Secret) {
	secret.Data = map[string][]byte{corev1.TLSCertKey: c.Cert, corev1.TLSPrivateKeyKey: c.Key, AuthoritiesKey: c.Authorities}
	secret.Annotations = merged(secret.Annotations, c.Annotation())
}

// Annotation is for the template of the Pods that serve the certificate, so that another one restarts them.
func (c Certificate) Annotation() map[string]string {
	sum := sha256.Sum256(c.Authorities)
	return map[string]string{AuthoritiesAnnotation: hex.EncodeToString(sum[:])}
}

// Settings are what a workload depends on besides its ClusterServiceVersion.
type Settings struct {
	Group olm.Group
	// Config is the Subscription's, and may be nil.
	Config *v1alpha1.SubscriptionConfig
	// Certificates holds one for each of [Servers], by the name of its Deployment. A preview may leave it empty.
	Certificates map[string]Certificate
	// Rewrite, unless it is nil, gives the name to use for each of [Images]. What Config sets stays as it is written.
	Rewrite func(image string) string
	// CanSleep is set if the cluster has the sleep action for lifecycle hooks.
	CanSleep bool
}

// A Workload is what runs an operator and leads the API server to it.
type Workload struct {
	// Objects are the OperatorCondition with its Role and RoleBinding, Secrets, Services, Deployments,
	// webhook configurations and APIServices, in that order.
	Objects []*unstructured.Unstructured
	// Conversions holds spec.conversion for CRDs, by their names.
	Conversions map[string]*apiextensionsv1.CustomResourceConversion
}

// WorkloadOf returns the workload of a ClusterServiceVersion that has a namespace.
func WorkloadOf(csv *v1alpha1.ClusterServiceVersion, settings Settings) (Workload, error) {
	if err := Validate(csv); err != nil {
		return Workload{}, err
	}
	o := &output{csv: csv}
	o.addCondition()
	servers := Servers(csv)
	for _, server := range servers {
		o.addServer(server, settings.Certificates[server.Deployment])
	}
	for _, described := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		deployment := o.deployment(described, settings)
		if at := slices.IndexFunc(servers, func(s Server) bool { return s.Deployment == described.Name }); at >= 0 {
			mountCertificate(&deployment.Spec.Template, servers[at].Secret, settings.Certificates[described.Name])
		}
		if settings.CanSleep && Converts(csv, described.Name) {
			drain(&deployment.Spec.Template.Spec)
		}
		o.add(deployment)
	}
	conversions := map[string]*apiextensionsv1.CustomResourceConversion{}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		authorities := settings.Certificates[webhook.DeploymentName].Authorities
		if webhook.Type != v1alpha1.ConversionWebhook {
			o.addAdmissionWebhook(webhook, settings.Group, authorities)
			continue
		}
		for _, name := range webhook.ConversionCRDs {
			conversions[name] = conversion(webhook, csv.Namespace, authorities)
		}
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		o.addAPIService(api, settings.Certificates[api.DeploymentName].Authorities)
	}
	return Workload{Objects: lastOfEach(o.objects), Conversions: conversions}, o.err
}

func (o *output) addServer(server Server, certificate Certificate) {
	secret := &corev1.Secret{ObjectMeta: o.named(server.Secret), Type: corev1.SecretTypeTLS}
	certificate.StoreIn(secret)
	o.add(secret)
	o.add(&corev1.Service{ObjectMeta: o.named(server.Service), Spec: corev1.ServiceSpec{Selector: server.selector, Ports: server.ports}})
}

func (o *output) deployment(described v1alpha1.StrategyDeploymentSpec, settings Settings) *appsv1.Deployment {
	deployment := &appsv1.Deployment{ObjectMeta: o.named(described.Name), Spec: *described.Spec.DeepCopy()}
	deployment.Spec.RevisionHistoryLimit = new(int32(1))
	template := &deployment.Spec.Template
	template.Annotations = merged(template.Annotations, o.csv.Annotations, settings.Group.Annotations())
	// These change when nothing that the operator sees does, and would restart it.
	delete(template.Annotations, olm.ReleaseAnnotation)
	delete(template.Annotations, olm.AppliedAnnotation)
	delete(template.Annotations, olm.ConfigAnnotation)
	delete(template.Annotations, corev1.LastAppliedConfigAnnotation) // a second copy of everything
	if settings.Rewrite != nil {
		rewriteImages(&template.Spec, o.csv.Spec.RelatedImages, settings.Rewrite)
	}
	if settings.Config != nil {
		configure(deployment, settings.Config.DeepCopy())
	}
	o.nameCondition(&template.Spec)
	deployment.Labels = merged(described.Label, map[string]string{specHashLabel: hashOf(deployment.Spec)})
	return deployment
}

// mountCertificate puts a server's certificate where both kinds of server library look for it,
// in place of anything that the author mounts there.
func mountCertificate(template *corev1.PodTemplateSpec, secret string, certificate Certificate) {
	template.Annotations = merged(template.Annotations, certificate.Annotation())
	pod := &template.Spec
	for _, place := range []struct{ volume, dir, stem string }{
		{"apiservice-cert", "/apiserver.local.config/certificates", "apiserver"},
		{"webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"},
	} {
		pod.Volumes = replaceByName(pod.Volumes, volumeName, corev1.Volume{
			Name: place.volume,
			VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret, Items: []corev1.KeyToPath{
				{Key: corev1.TLSCertKey, Path: place.stem + ".crt"},
				{Key: corev1.TLSPrivateKeyKey, Path: place.stem + ".key"},
			}}},
		})
		var displaced []string
		for i := range pod.Containers {
			mounts := slices.DeleteFunc(pod.Containers[i].VolumeMounts, func(mount corev1.VolumeMount) bool {
				there := path.Clean(mount.MountPath) == place.dir
				if there {
					displaced = append(displaced, mount.Name)
				}
				return there
			})
			mounts = append(mounts, corev1.VolumeMount{Name: place.volume, MountPath: place.dir})
			pod.Containers[i].VolumeMounts = mounts
		}
		// A displaced volume names a Secret that nobody makes, and would keep the Pod from starting.
		pod.Volumes = slices.DeleteFunc(pod.Volumes, func(volume corev1.Volume) bool {
			return slices.Contains(displaced, volume.Name) && !mounted(pod, volume.Name)
		})
	}
}

func mounted(pod *corev1.PodSpec, volume string) bool {
	return slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(container corev1.Container) bool {
		return slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume })
	})
}
