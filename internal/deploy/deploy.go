// Package deploy puts the manager on a cluster, and takes it off again.
//
// One pure function gives the objects, whether they are then applied, printed or made into a chart. OLM's CRDs, the
// stock objects and the package server's route are not among them: the manager makes those, however it is run, and
// so removing these objects removes nobody's data.
package deploy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/blang/semver/v4"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/version"
)

const (
	// Namespace holds the manager's Pods. It is not olm, so that deleting it deletes no stored release.
	Namespace = "operon-system"
	// Name is that of the Deployment, and of the objects that go with it.
	Name = "operon-manager"
)

// Choices are all that differs between two clusters' managers. The Deployment is their only record.
type Choices struct {
	Image    string `json:"image"`
	Replicas int32  `json:"replicas"`
	// PullSecrets are in [Namespace].
	PullSecrets []string                    `json:"pullSecrets"`
	Resources   corev1.ResourceRequirements `json:"resources"`
	// Bootstrap runs the manager on its node's network, from where it reaches the API server at APIServer.
	Bootstrap bool    `json:"bootstrap"`
	APIServer Address `json:"apiServer,omitzero"`
	// ServiceMonitor follows from the cluster, if there is one to ask.
	ServiceMonitor bool     `json:"serviceMonitor"`
	Timeline       Timeline `json:"timeline"`
	Console        Console  `json:"console"`
}

// Defaults returns the choices of a first set-up.
func Defaults() Choices {
	return Choices{
		Image: version.Image, Replicas: 1, PullSecrets: []string{}, Timeline: Timeline{Volume: Claim, Age: "30d", Size: "1Gi"},
		// There is no limit, since the memory that it needs goes with the size of the catalogs.
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("160Mi"),
		}},
	}
}

// An Address is where a node reaches the API server. It is a flag's value.
type Address struct {
	Host string `json:"host"`
	Port string `json:"port"`
}

func (a *Address) String() string {
	if a.Host == "" {
		return ""
	}
	return net.JoinHostPort(a.Host, a.Port)
}

// Type names the form of the value.
func (*Address) Type() string { return "HOST:PORT" }

// Set takes an IP address or a DNS name, with a port.
func (a *Address) Set(text string) error {
	host, port, err := net.SplitHostPort(text)
	number, _ := strconv.Atoi(port) // zero is no port
	if err != nil || len(validation.IsValidPortNum(number)) > 0 || net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(host))) > 0 {
		return errors.New("give a host and a port, with no scheme, such as 10.0.0.1:6443")
	}
	*a = Address{host, strconv.Itoa(number)} // a URL takes no sign
	return nil
}

// choicesOf returns the choices that a Deployment stands for, with the image moved on to this release.
func choicesOf(d *appsv1.Deployment) Choices {
	c, pod := Defaults(), d.Spec.Template.Spec
	c.Replicas, c.Bootstrap = max(*cmp.Or(d.Spec.Replicas, &c.Replicas), 1), pod.HostNetwork
	for _, secret := range pod.ImagePullSecrets {
		c.PullSecrets = append(c.PullSecrets, secret.Name)
	}
	_ = json.Unmarshal([]byte(d.Annotations[companionsAnnotation]), c.companions()) // what it lacks keeps its default
	at := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == containerName })
	if at < 0 {
		return c
	}
	manager := pod.Containers[at]
	if c.Image, c.Resources = manager.Image, manager.Resources; versionOf(d) != version.Operon {
		c.Image = repositoryOf(c.Image) + ":v" + version.Operon
	}
	for _, variable := range manager.Env {
		switch {
		case !c.Bootstrap:
		case variable.Name == hostVariable:
			c.APIServer.Host = variable.Value
		case variable.Name == portVariable:
			c.APIServer.Port = variable.Value
		}
	}
	return c
}

func versionOf(d *appsv1.Deployment) string { return d.Labels[versionLabel] }

// repositoryOf drops an image's tag and digest.
func repositoryOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon]
	}
	return image
}

// checkNoDowngrade refuses to replace a later release, whose stored formats this one may not know.
func checkNoDowngrade(installed string) error {
	if theirs, err := semver.Parse(installed); err == nil && theirs.GT(semver.MustParse(version.Operon)) {
		return fmt.Errorf("the cluster has the manager of Operon %s, and this is the older %s; use a newer operon, or pass --allow-downgrade", installed, version.Operon)
	}
	return nil
}
