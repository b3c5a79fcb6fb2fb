package deploy

import (
	"encoding/json"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/timeline"
)

// The manager's companions each have one Pod of their own. The recorder's volume fits one node, and would keep
// a manager from moving to another, or from starting where there is no storage. The console must have no rights.
const (
	// TimelineName is that of the recorder's Deployment, and of its claim.
	TimelineName = timeline.ServiceName
	// ConsoleName is that of the shared console's Deployment, Service and ServiceAccount, and of the Secret that it reads if there is one.
	ConsoleName = "operon-console"
	// ConsolePort is that of its Pod and its Service.
	ConsolePort = 8080

	// companionsAnnotation is where the manager's Deployment records the choices for them.
	companionsAnnotation = "operon.dev/companions"
	timelineDir          = "/var/lib/operon/timeline"
	credentialsDir       = "/etc/operon/console"
)

// A Volume says where a timeline is kept.
type Volume string

// The volumes. Scratch lasts only as long as the recorder's Pod.
const (
	Claim   Volume = "claim"
	Scratch Volume = "scratch"
	Off     Volume = "off"
)

// Timeline holds the choices for the recorder. Like those of [Console], its fields are in the order in which Helm writes them.
type Timeline struct {
	Age  string `json:"age"`
	Size string `json:"size"`
	// StorageClass is empty for the cluster's default.
	StorageClass string `json:"storageClass"`
	Volume       Volume `json:"volume"`
}

// Console holds the choices for the shared console.
type Console struct {
	Enabled      bool   `json:"enabled"`
	OIDCClientID string `json:"oidcClientID"`
	OIDCIssuer   string `json:"oidcIssuer"`
	// URL is where browsers reach it.
	URL string `json:"url"`
}

type companions struct {
	Console  *Console  `json:"console"`
	Timeline *Timeline `json:"timeline"`
}

func (c *Choices) companions() *companions { return &companions{&c.Console, &c.Timeline} }

func (c *companions) String() string {
	text, _ := json.Marshal(c) // it holds only strings and a boolean
	return string(text)
}

// TimelineSelector returns the labels of the recorder's Pod.
func TimelineSelector() map[string]string { return selectorOf(TimelineName) }

func companionMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Namespace, Name: name, Labels: selectorOf(name)}
}

// companion returns a Deployment whose one container is an Operon command that listens on a port.
func (c Choices) companion(name string, port int32, args ...string) *appsv1.Deployment {
	manager := c.container()
	pod := c.restrictedPod()
	pod.Containers = []corev1.Container{{
		Name: "operon", Image: c.Image, ImagePullPolicy: manager.ImagePullPolicy, Args: args,
		Ports:          []corev1.ContainerPort{{Name: "web", ContainerPort: port, Protocol: corev1.ProtocolTCP}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString("web")}}, PeriodSeconds: 2},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("96Mi"),
		}},
		SecurityContext: manager.SecurityContext, TerminationMessagePolicy: manager.TerminationMessagePolicy,
	}}
	return &appsv1.Deployment{ObjectMeta: companionMeta(name), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)),
		Selector: &metav1.LabelSelector{MatchLabels: selectorOf(name)},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selectorOf(name)}, Spec: pod},
	}}
}

func mount(pod *corev1.PodSpec, name, path string, source corev1.VolumeSource) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path})
}

func (c Choices) timelineObjects() []*unstructured.Unstructured {
	d := c.companion(TimelineName, podAPIPort, "serve", "timeline", "--pod=$(POD_NAME)", "--api-port="+strconv.Itoa(podAPIPort),
		"--timeline-dir="+timelineDir, "--timeline-age", c.Timeline.Age, "--timeline-size", c.Timeline.Size)
	d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	pod := &d.Spec.Template.Spec
	pod.ServiceAccountName, pod.Containers[0].Env = Name, []corev1.EnvVar{fieldVariable("POD_NAME", "metadata.name")}
	pod.SecurityContext.FSGroup, pod.SecurityContext.FSGroupChangePolicy = new(int64(nonRoot)), new(corev1.FSGroupChangeOnRootMismatch)
	if c.Timeline.Volume == Scratch {
		mount(pod, "scratch", timelineDir, scratch())
		return []*unstructured.Unstructured{untyped(d)}
	}
	mount(pod, "timeline", timelineDir, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: TimelineName}})
	typed := &corev1.PersistentVolumeClaim{ObjectMeta: companionMeta(TimelineName), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
	}}
	typed.Annotations = map[string]string{"helm.sh/resource-policy": "keep"}
	if c.Timeline.StorageClass != "" {
		typed.Spec.StorageClassName = &c.Timeline.StorageClass
	}
	claim := untyped(typed)
	utilruntime.Must(unstructured.SetNestedField(claim.Object, c.Timeline.Size, "spec", "resources", "requests", "storage")) // in a chart it is no quantity
	return []*unstructured.Unstructured{claim, untyped(d)}
}

func (c Choices) consoleObjects() []*unstructured.Unstructured {
	d := c.companion(ConsoleName, ConsolePort, "console", "--shared", "--listen=:"+strconv.Itoa(ConsolePort), "--credentials="+credentialsDir,
		"--url", c.Console.URL, "--oidc-issuer", c.Console.OIDCIssuer, "--oidc-client-id", c.Console.OIDCClientID)
	pod := &d.Spec.Template.Spec
	// The account has no role. Its token is mounted for the API server's authority, which comes with it.
	pod.ServiceAccountName, pod.Containers[0].Env = ConsoleName, []corev1.EnvVar{{Name: "XDG_CACHE_HOME", Value: cacheDir}}
	mount(pod, "cache", cacheDir, scratch())
	mount(pod, "tmp", "/tmp", scratch())
	mount(pod, "credentials", credentialsDir, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: ConsoleName, Optional: new(true)}})
	return []*unstructured.Unstructured{
		untyped(&corev1.ServiceAccount{ObjectMeta: companionMeta(ConsoleName)}),
		untyped(d),
		untyped(&corev1.Service{ObjectMeta: companionMeta(ConsoleName), Spec: corev1.ServiceSpec{
			Selector: selectorOf(ConsoleName),
			Ports:    []corev1.ServicePort{{Name: "web", Protocol: corev1.ProtocolTCP, Port: ConsolePort, TargetPort: intstr.FromString("web")}},
		}}),
	}
}

func (c Choices) companionObjects() (objects []*unstructured.Unstructured) {
	if c.Timeline.Volume != Off {
		objects = c.timelineObjects()
	}
	if c.Console.Enabled {
		objects = append(objects, c.consoleObjects()...)
	}
	return objects
}

// unwanted returns what the companions that are switched off may have left. A timeline's claim is never among them.
func (c Choices) unwanted() (objects []client.Object) {
	if c.Timeline.Volume == Off {
		objects = append(objects, untyped(&appsv1.Deployment{ObjectMeta: companionMeta(TimelineName)}))
	}
	for _, object := range c.consoleObjects() {
		if !c.Console.Enabled {
			objects = append(objects, object)
		}
	}
	return objects
}
