package render

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/operon-dev/operon/internal/olm"
)

const (
	// DefaultPort is that of a webhook or an APIService that names none.
	DefaultPort = 443

	webhookHashLabel = "olm.webhook-description-hash"

	// OLM's priorities, which put an operator's APIs after Kubernetes' own and before those of CRDs.
	apiGroupPriority, apiVersionPriority = 2000, 15
)

// A Server is a Deployment that the API server calls, for a webhook or an aggregated API.
type Server struct {
	Deployment string
	// Service leads to it, and Secret holds its certificate.
	Service, Secret string
	// Hosts are the names that the certificate must be for.
	Hosts []string

	account  string
	selector map[string]string
	ports    []corev1.ServicePort
}

// Account names the service account that the server runs as.
func (s Server) Account() string { return s.account }

// Selector returns the labels of the Pods that the server's Service leads to.
func (s Server) Selector() map[string]string { return s.selector }

// Servers returns the servers among the Deployments of a ClusterServiceVersion.
func Servers(csv *v1alpha1.ClusterServiceVersion) []Server {
	var servers []Server
	for _, deployment := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		ports := servedPorts(csv, deployment.Name)
		if len(ports) == 0 {
			continue
		}
		service := serviceName(deployment.Name)
		host := service + "." + csv.Namespace
		server := Server{
			Deployment: deployment.Name, Service: service, Secret: service + "-cert",
			Hosts:   []string{host, host + ".svc", host + ".svc.cluster.local"},
			account: accountOf(&deployment.Spec.Template.Spec), selector: deployment.Spec.Template.Labels, ports: ports,
		}
		if selector := deployment.Spec.Selector; selector != nil && len(selector.MatchExpressions) == 0 {
			// The template's labels often hold a version, and would leave out the old Pods during a rollout.
			server.selector = selector.MatchLabels
		}
		servers = append(servers, server)
	}
	return servers
}

func serviceName(deployment string) string {
	return olm.Shorten(strings.ReplaceAll(deployment, ".", "-")+"-service", validation.DNS1035LabelMaxLength)
}

func servedPorts(csv *v1alpha1.ClusterServiceVersion, deployment string) []corev1.ServicePort {
	var ports []corev1.ServicePort
	add := func(port int32, target *intstr.IntOrString) {
		port = cmp.Or(port, DefaultPort)
		if !slices.ContainsFunc(ports, func(p corev1.ServicePort) bool { return p.Port == port }) {
			target = cmp.Or(target, new(intstr.FromInt32(port)))
			ports = append(ports, corev1.ServicePort{Name: strconv.Itoa(int(port)), Port: port, TargetPort: *target})
		}
	}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		if webhook.DeploymentName == deployment {
			add(webhook.ContainerPort, webhook.TargetPort)
		}
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		if api.DeploymentName == deployment {
			add(api.ContainerPort, nil)
		}
	}
	return ports
}

// addCertificateReaders lets each server read its own Secret, for those that fetch it and do not use the mount.
func (o *output) addCertificateReaders() {
	for _, server := range Servers(o.csv) {
		if o.find("Role", server.Secret) != nil || o.find("RoleBinding", server.Secret) != nil {
			continue // the bundle has its own of that name
		}
		o.add(&rbacv1.Role{ObjectMeta: o.named(server.Secret), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{corev1.GroupName}, Resources: []string{"secrets"}, ResourceNames: []string{server.Secret}, Verbs: []string{"get"},
		}}})
		o.bind(o.named(server.Secret), "Role", server.Secret, server.account)
	}
}

// ConvertedCRDs returns the names of the CRDs that a ClusterServiceVersion has conversion webhooks for.
func ConvertedCRDs(csv *v1alpha1.ClusterServiceVersion) []string {
	var names []string
	for _, webhook := range csv.Spec.WebhookDefinitions {
		if webhook.Type == v1alpha1.ConversionWebhook {
			names = append(names, webhook.ConversionCRDs...)
		}
	}
	return names
}

func (o *output) addAdmissionWebhook(description v1alpha1.WebhookDescription, group olm.Group, authorities []byte) {
	description.ContainerPort = cmp.Or(description.ContainerPort, DefaultPort)
	var scope *metav1.LabelSelector
	if !group.Global() {
		scope = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: group.Targets},
		}}
	}
	meta := metav1.ObjectMeta{
		Name:   o.uniqueName(description.GenerateName),
		Labels: map[string]string{olm.WebhookNameLabel: olm.Shorten(description.GenerateName, validation.LabelValueMaxLength), webhookHashLabel: hashOf(description)},
	}
	service := serviceName(description.DeploymentName)
	if description.Type == v1alpha1.MutatingAdmissionWebhook {
		webhook := description.GetMutatingWebhook(o.csv.Namespace, scope, authorities)
		webhook.ClientConfig.Service.Name = service
		o.add(&admissionv1.MutatingWebhookConfiguration{ObjectMeta: meta, Webhooks: []admissionv1.MutatingWebhook{webhook}})
		return
	}
	webhook := description.GetValidatingWebhook(o.csv.Namespace, scope, authorities)
	webhook.ClientConfig.Service.Name = service
	o.add(&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: meta, Webhooks: []admissionv1.ValidatingWebhook{webhook}})
}

func conversion(description v1alpha1.WebhookDescription, namespace string, authorities []byte) *apiextensionsv1.CustomResourceConversion {
	return &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: description.AdmissionReviewVersions,
			ClientConfig: &apiextensionsv1.WebhookClientConfig{
				CABundle: authorities,
				Service: &apiextensionsv1.ServiceReference{
					Namespace: namespace,
					Name:      serviceName(description.DeploymentName),
					Path:      cmp.Or(description.WebhookPath, new("/")),
					Port:      new(cmp.Or(description.ContainerPort, DefaultPort)),
				},
			},
		},
	}
}

func (o *output) addAPIService(api v1alpha1.APIServiceDescription, authorities []byte) {
	o.add(&apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: api.GetName()},
		Spec: apiregistrationv1.APIServiceSpec{
			Group: api.Group, Version: api.Version, CABundle: authorities,
			GroupPriorityMinimum: apiGroupPriority, VersionPriority: apiVersionPriority,
			Service: &apiregistrationv1.ServiceReference{
				Namespace: o.csv.Namespace,
				Name:      serviceName(api.DeploymentName),
				Port:      new(cmp.Or(api.ContainerPort, DefaultPort)),
			},
		},
	})
}
