package render

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

// relatedImagePrefix starts the variables by which an operator learns the images of what it runs.
const relatedImagePrefix = "RELATED_IMAGE_"

// Images returns what an operator's Pods name as images, as written. A variable may hold text that is none.
func Images(csv *v1alpha1.ClusterServiceVersion) []string {
	var images []string
	for _, deployment := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		rewriteImages(deployment.Spec.Template.Spec.DeepCopy(), csv.Spec.RelatedImages, func(image string) string {
			images = append(images, image)
			return image
		})
	}
	return images
}

// rewriteImages passes through rewrite the images of a Pod's containers and volumes, its RELATED_IMAGE_ variables,
// and any other variable or argument whose value is one of the related images.
func rewriteImages(pod *corev1.PodSpec, related []v1alpha1.RelatedImage, rewrite func(string) string) {
	isRelated := func(text string) bool {
		return text != "" && slices.ContainsFunc(related, func(r v1alpha1.RelatedImage) bool { return r.Image == text })
	}
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			container := &containers[i]
			container.Image = rewrite(container.Image)
			for j, variable := range container.Env {
				if variable.Value != "" && strings.HasPrefix(variable.Name, relatedImagePrefix) || isRelated(variable.Value) {
					container.Env[j].Value = rewrite(variable.Value)
				}
			}
			for _, words := range [][]string{container.Command, container.Args} {
				for j, word := range words {
					// A bare word may equal an image's short name by chance.
					if start := strings.LastIndex(word, "=") + 1; isRelated(word[start:]) && strings.ContainsAny(word[start:], "/:") {
						words[j] = word[:start] + rewrite(word[start:])
					}
				}
			}
		}
	}
	for _, volume := range pod.Volumes {
		if volume.Image != nil {
			volume.Image.Reference = rewrite(volume.Image.Reference)
		}
	}
}
