package generate

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

func (g *generator) writeDeployment() error {
	inherited, err := g.kubebuilderSettings()
	if err != nil {
		return err
	}
	deployment, err := patched(g.deployment(), inherited)
	if err != nil {
		return fmt.Errorf("%s: %w", kubebuilderManagerFile, err)
	}
	if deployment, err = patched(deployment, g.project.DeploymentPatch); err == nil {
		err = g.checkPatched(deployment)
	}
	if err != nil {
		return fmt.Errorf("%s: deployment: %w", project.SettingsFile, err)
	}
	return g.addObjects(project.DeploymentFile, "To change it, put a patch under \"deployment\" in "+project.SettingsFile+".", deployment)
}

// deployment returns one that passes restricted Pod Security.
func (g *generator) deployment() *appsv1.Deployment {
	name := g.project.Name
	selected := map[string]string{"app.kubernetes.io/name": name, project.OperatorLabel: name}
	deployment := &appsv1.Deployment{
		TypeMeta:   typeMeta(appsv1.SchemeGroupVersion.WithKind("Deployment")),
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: selected},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(1)),
			Selector: &metav1.LabelSelector{MatchLabels: selected},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: selected},
				Spec: corev1.PodSpec{
					ServiceAccountName: name,
					SecurityContext: &corev1.PodSecurityContext{
						RunAsNonRoot:   new(true),
						SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
					},
					Containers: []corev1.Container{g.container()},
				},
			},
		},
	}
	if g.project.Declarative != nil {
		g.addEngine(&deployment.Spec.Template.Spec)
	}
	return deployment
}

// addEngine gives a Pod what the declarative engine needs. Its settings are variables, so that an admin can override them.
func (g *generator) addEngine(pod *corev1.PodSpec) {
	c, settings := &pod.Containers[0], g.project.Declarative
	if g.project.NoCode() {
		c.Resources.Requests[corev1.ResourceMemory] = resource.MustParse("128Mi")
	}
	if len(settings.Allow) > 0 {
		c.Env = append(c.Env, corev1.EnvVar{Name: project.AllowVariable, Value: strings.Join(settings.Allow, ",")})
	}
	if settings.Source != "" {
		c.Env = append(c.Env, corev1.EnvVar{Name: project.SourceVariable, Value: settings.Source})
	}
	// A git source is checked out here.
	c.VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/tmp"}}
	pod.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
}

func (g *generator) container() corev1.Container {
	c := corev1.Container{
		Name:  project.Container,
		Image: g.project.ImageReference(),
		Env:   []corev1.EnvVar{fromField("POD_NAMESPACE", "metadata.namespace"), fromField("POD_UID", "metadata.uid")},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("64Mi"),
		}},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	usesSDKMain := g.operator.name != ""
	if usesSDKMain || g.operator.readsNamespaces {
		c.Env = append(c.Env, fromField(project.NamespacesVariable, "metadata.annotations['olm.targetNamespaces']"))
	}
	if usesSDKMain {
		c.Ports = append(c.Ports, corev1.ContainerPort{Name: "metrics", ContainerPort: 8080})
	}
	if usesSDKMain || g.operator.probed {
		get := func(path string) corev1.ProbeHandler {
			return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("health")}}
		}
		c.Ports = append(c.Ports, corev1.ContainerPort{Name: "health", ContainerPort: 8081})
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: get("/readyz")}
		c.LivenessProbe = &corev1.Probe{ProbeHandler: get("/healthz"), InitialDelaySeconds: 15, TimeoutSeconds: 5}
	}
	if g.serves {
		c.Ports = append(c.Ports, corev1.ContainerPort{Name: declared.ServingPortName, ContainerPort: declared.ServingPort})
	}
	return c
}

func fromField(variable, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}

// patched applies a strategic merge patch, which may be nil.
func patched(deployment *appsv1.Deployment, patch []byte) (*appsv1.Deployment, error) {
	if patch == nil {
		return deployment, nil
	}
	text, err := json.Marshal(deployment)
	if err != nil {
		return nil, err
	}
	if text, err = strategicpatch.StrategicMergePatch(text, patch, deployment); err != nil {
		return nil, err
	}
	result := new(appsv1.Deployment)
	return result, json.Unmarshal(text, result)
}

// checkPatched holds the author's patch to what [project.Config] promises, and puts the operator's container first.
func (g *generator) checkPatched(deployment *appsv1.Deployment) error {
	pod := &deployment.Spec.Template.Spec
	if deployment.Name != g.project.Name || deployment.Namespace != "" || pod.ServiceAccountName != g.project.Name {
		return errors.New("the name and the service account follow the project's name, and the namespace is chosen at install; leave them out")
	}
	i := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == project.Container })
	if i < 0 {
		return fmt.Errorf("the container named %s must stay", project.Container)
	}
	pod.Containers = slices.Concat(pod.Containers[i:i+1], pod.Containers[:i], pod.Containers[i+1:])
	for _, c := range pod.Containers {
		if c.Image == "" {
			return fmt.Errorf("container %q has no image; the operator's own container is named %s", c.Name, project.Container)
		}
		for i, variable := range c.Env {
			if variable.Value != "" {
				c.Env[i].ValueFrom = nil // The author's value replaces a generated source, which a merge would keep.
			}
		}
	}
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err == nil && !selector.Matches(labels.Set(deployment.Spec.Template.Labels)) {
		err = errors.New("the selector does not match the template's labels")
	}
	return err
}
