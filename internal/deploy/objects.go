package deploy

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/operon-dev/operon/internal/version"
)

const (
	containerName = "manager"
	metricsName   = Name + "-metrics"
	nameLabel     = "app.kubernetes.io/name"
	versionLabel  = "app.kubernetes.io/version"
	cacheDir      = "/var/cache/operon"
	// The variables in which a client in a Pod finds the API server. A kubelet sets them to the address of a Service.
	hostVariable, portVariable = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"

	// These ports are unusual, since they must be free on the node too.
	metricsPort, healthPort, nodeAPIPort = 9780, 9781, 9782
	// podAPIPort is the kubelet's, which a firewall between the API server and the Pods leaves open.
	podAPIPort = 10250
	nonRoot    = 65532
)

var monitorKind = schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "ServiceMonitor"}

// Selector returns the labels of the manager's Pods.
func Selector() map[string]string { return selectorOf(Name) }

func selectorOf(name string) map[string]string { return map[string]string{nameLabel: name} }

// Owner returns the object that stands for the whole. Any way of removing the manager deletes it.
func Owner() *metav1.OwnerReference {
	return &metav1.OwnerReference{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: Name}
}

// objects returns what runs the manager, in the order in which it can be applied.
func (c Choices) objects() []*unstructured.Unstructured {
	level := "restricted"
	if c.Bootstrap {
		level = "privileged" // no other admits a Pod to its node's network
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": level}}}
	all := []string{"*"}
	made := []*unstructured.Unstructured{
		untyped(namespace),
		untyped(&corev1.ServiceAccount{ObjectMeta: named(Namespace, Name)}),
		// It grants operators whatever their bundles ask for, and so must hold every right itself.
		untyped(&rbacv1.ClusterRole{ObjectMeta: named("", Name), Rules: []rbacv1.PolicyRule{{APIGroups: all, Resources: all, Verbs: all}, {NonResourceURLs: all, Verbs: all}}}),
		untyped(&rbacv1.ClusterRoleBinding{
			ObjectMeta: named("", Name),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace, Name: Name}},
		}),
		untyped(c.deployment()),
		untyped(&policyv1.PodDisruptionBudget{ObjectMeta: named(Namespace, Name), Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: Selector()}, MaxUnavailable: new(intstr.FromInt(1)), UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
		}}),
		untyped(&corev1.Service{ObjectMeta: named(Namespace, metricsName), Spec: corev1.ServiceSpec{
			Selector: Selector(),
			Ports:    []corev1.ServicePort{{Name: "metrics", Protocol: corev1.ProtocolTCP, Port: metricsPort, TargetPort: intstr.FromString("metrics")}},
		}}),
	}
	if c.ServiceMonitor {
		made = append(made, serviceMonitor())
	}
	return append(made, c.companionObjects()...)
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: Selector()}
}

func untyped(object runtime.Object) *unstructured.Unstructured {
	result := &unstructured.Unstructured{}
	utilruntime.Must(clientgoscheme.Scheme.Convert(object, result, nil)) // it knows every kind that is made here
	delete(result.Object, "status")
	return result
}

func serviceMonitor() *unstructured.Unstructured {
	selected := map[string]any{}
	for key, value := range Selector() {
		selected[key] = value
	}
	monitor := &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"namespace": Namespace, "name": Name},
		"spec":     map[string]any{"selector": map[string]any{"matchLabels": selected}, "endpoints": []any{map[string]any{"port": "metrics"}}},
	}}
	monitor.SetGroupVersionKind(monitorKind)
	monitor.SetLabels(Selector())
	return monitor
}

func (c Choices) deployment() *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: named(Namespace, Name), Spec: appsv1.DeploymentSpec{
		Replicas: &c.Replicas,
		Selector: &metav1.LabelSelector{MatchLabels: Selector()},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: Selector()}, Spec: c.pod()},
	}}
	d.Labels[versionLabel], d.Annotations = version.Operon, map[string]string{companionsAnnotation: c.companions().String()}
	// A new Pod is ready before an old one ends, except where both would need the same ports of a node.
	surge, unavailable := intstr.FromInt(1), intstr.FromInt(0)
	if c.Bootstrap {
		surge, unavailable = unavailable, surge
	}
	d.Spec.Strategy = appsv1.DeploymentStrategy{
		Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: &surge, MaxUnavailable: &unavailable},
	}
	return d
}

func scratch() corev1.VolumeSource {
	return corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
}

// restrictedPod returns what the Pods of the manager and of its companions share.
func (c Choices) restrictedPod() corev1.PodSpec {
	pod := corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(int64(nonRoot)), RunAsGroup: new(int64(nonRoot)),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}}
	for _, name := range c.PullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return pod
}

func (c Choices) pod() corev1.PodSpec {
	pod := c.restrictedPod()
	pod.ServiceAccountName, pod.Containers = Name, []corev1.Container{c.container()}
	pod.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
		Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{LabelSelector: &metav1.LabelSelector{MatchLabels: Selector()}, TopologyKey: corev1.LabelHostname},
	}}}}
	mount(&pod, "cache", cacheDir, scratch())
	mount(&pod, "tmp", "/tmp", scratch())
	if !c.Bootstrap {
		return pod
	}
	pod.HostNetwork, pod.DNSPolicy = true, corev1.DNSDefault
	// These mark a node that waits for its add-ons. A node that is cordoned or dead is still given up.
	for _, taint := range []string{
		corev1.TaintNodeNotReady, corev1.TaintNodeNetworkUnavailable, "node-role.kubernetes.io/control-plane",
		"node.cloudprovider.kubernetes.io/uninitialized", "node.cilium.io/agent-not-ready", "CriticalAddonsOnly",
	} {
		pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists})
	}
	return pod
}

func fieldVariable(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}}}
}

func (c Choices) container() corev1.Container {
	probe := func(path string, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("health")}},
			PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 5,
		}
	}
	args := []string{
		"manager", "--pod=$(POD_NAME)", "--image", c.Image, "--cache-dir=" + cacheDir,
		"--metrics-address=:" + strconv.Itoa(metricsPort), "--health-address=:" + strconv.Itoa(healthPort),
	}
	env, apiPort := []corev1.EnvVar{fieldVariable("POD_NAME", "metadata.name")}, int32(podAPIPort)
	if c.Bootstrap {
		args, apiPort = append(args, "--advertise-address=$(NODE_IP)", "--ordered"), nodeAPIPort
		env = append(env, fieldVariable("NODE_IP", "status.hostIP"),
			corev1.EnvVar{Name: hostVariable, Value: c.APIServer.Host}, corev1.EnvVar{Name: portVariable, Value: c.APIServer.Port})
	}
	port := func(name string, number int32) corev1.ContainerPort {
		return corev1.ContainerPort{Name: name, ContainerPort: number, Protocol: corev1.ProtocolTCP}
	}
	return corev1.Container{
		Name: containerName, Image: c.Image, ImagePullPolicy: corev1.PullIfNotPresent,
		Args: append(args, "--api-port="+strconv.Itoa(int(apiPort))), Env: env, Resources: c.Resources,
		Ports:          []corev1.ContainerPort{port("metrics", metricsPort), port("health", healthPort), port("api", apiPort)},
		LivenessProbe:  probe("/healthz", 10, 6),
		ReadinessProbe: probe("/readyz", 2, 5),
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}
