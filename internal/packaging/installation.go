package packaging

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

const (
	metricsPort = "metrics"

	nameLabel      = "app.kubernetes.io/name"
	componentLabel = "app.kubernetes.io/component"
)

// An installation makes the objects that run an operator in a namespace.
type installation struct {
	*source
	namespace string
}

func (s *source) labels() map[string]string { return map[string]string{nameLabel: s.Name} }

func (s *source) named(name, namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: namespace, Labels: s.labels()}
}

// container is the operator's, as generated.
func (s *source) container() *corev1.Container { return &s.Deployment.Spec.Template.Spec.Containers[0] }

func (s *source) account() string { return s.Deployment.Spec.Template.Spec.ServiceAccountName }

func (s *source) hasMetrics() bool {
	return slices.ContainsFunc(s.container().Ports, func(port corev1.ContainerPort) bool { return port.Name == metricsPort })
}

// watchVariable returns the one that limits the operator to some namespaces, or nil if the operator reads none.
func watchVariable(deployment *appsv1.Deployment) *corev1.EnvVar {
	env := deployment.Spec.Template.Spec.Containers[0].Env
	if at := slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == project.NamespacesVariable }); at >= 0 {
		return &env[at]
	}
	return nil
}

// watched returns the namespaces that the author's own settings limit the operator to.
func (s *source) watched() []string {
	variable := watchVariable(s.Deployment)
	if variable == nil {
		return nil
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(strings.ReplaceAll(variable.Value, ",", " "))))
}

// deployment returns a copy that has the image, and takes its namespaces from a value or a source.
func (s *source) deployment(watched string, from *corev1.EnvVarSource) *appsv1.Deployment {
	deployment := s.Deployment.DeepCopy()
	deployment.Spec.Template.Spec.Containers[0].Image = s.image
	if variable := watchVariable(deployment); variable != nil {
		variable.Value, variable.ValueFrom = watched, from
	}
	return deployment
}

// crds returns copies of the CRDs, with more annotations, whose conversion leads to a Service.
func (i installation) crds(service string, annotations map[string]string) []object {
	var objects []object
	for _, generated := range i.CRDs {
		crd := generated.DeepCopy()
		crd.Annotations = labels.Merge(crd.Annotations, annotations)
		if project.Converts(crd) {
			crd.Spec.Conversion.Webhook = &apiextensionsv1.WebhookConversion{
				ConversionReviewVersions: []string{"v1"},
				ClientConfig: &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{
					Namespace: i.namespace, Name: service, Port: new(int32(declared.ServicePort)), Path: new(declared.ConversionPath),
				}},
			}
		}
		objects = append(objects, object{kind: declared.CRD.GroupVersionKind, value: crd})
	}
	return objects
}

// workload is the Deployment of an operator that keeps its own certificate, if it needs one.
func (i installation) workload(watched string) object {
	deployment := i.deployment(watched, nil)
	deployment.Namespace = i.namespace
	stateDefaults(&deployment.Spec.Template.Spec)
	if c := &deployment.Spec.Template.Spec.Containers[0]; i.Serves() {
		c.Args = append(c.Args, "--"+declared.ServiceFlag+"="+i.service())
	}
	return object{kind: appsv1.SchemeGroupVersion.WithKind("Deployment"), value: deployment}
}

// stateDefaults fills in what the API server would add inside values that it compares whole.
// A server-side apply would otherwise conflict with an earlier plain apply of the same file.
func stateDefaults(pod *corev1.PodSpec) {
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, variable := range c.Env {
			if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
				from.FieldRef.APIVersion = "v1"
			}
		}
	}
}

func (i installation) serviceFor(meta metav1.ObjectMeta, port corev1.ServicePort) object {
	spec := corev1.ServiceSpec{Selector: i.Deployment.Spec.Selector.MatchLabels, Ports: []corev1.ServicePort{port}}
	return object{kind: corev1.SchemeGroupVersion.WithKind("Service"), value: &corev1.Service{ObjectMeta: meta, Spec: spec}}
}

// monitoring returns a Service for the metrics, and the ServiceMonitor that selects it.
func (i installation) monitoring() []object {
	meta := i.named(i.Name+"-metrics", i.namespace)
	meta.Labels[componentLabel] = "metrics"
	monitor := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{
		"selector":  map[string]any{"matchLabels": meta.Labels},
		"endpoints": []any{map[string]any{"port": metricsPort, "path": "/metrics"}},
	}}}
	monitor.SetName(meta.Name)
	monitor.SetNamespace(meta.Namespace)
	monitor.SetLabels(i.labels())
	return []object{
		i.serviceFor(meta, corev1.ServicePort{Name: metricsPort, Port: 8080, TargetPort: intstr.FromString(metricsPort)}),
		{kind: schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "ServiceMonitor"}, value: monitor},
	}
}

// warnOfForeignMain says what a main that is kubebuilder's own would lack.
func (i installation) warnOfForeignMain(p *Package) {
	if i.Kubebuilder && i.Serves() {
		p.warn("the Deployment passes --%s, which only a main that calls operator.Operator's Main or Run accepts", declared.ServiceFlag)
	}
}
