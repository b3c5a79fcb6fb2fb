package render

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// configure applies a Subscription's spec.config by OLM's rules.
func configure(deployment *appsv1.Deployment, config *v1alpha1.SubscriptionConfig) {
	template := &deployment.Spec.Template
	deployment.Annotations = merged(config.Annotations, deployment.Annotations)
	template.Annotations = merged(config.Annotations, template.Annotations)

	pod := &template.Spec
	pod.Volumes = replaceByName(pod.Volumes, volumeName, config.Volumes...)
	pod.Tolerations = appendMissing(pod.Tolerations, config.Tolerations)
	if config.NodeSelector != nil {
		pod.NodeSelector = config.NodeSelector
	}
	if config.Affinity != nil {
		pod.Affinity = overrideAffinity(pod.Affinity, config.Affinity)
	}
	for i := range pod.Containers {
		container := &pod.Containers[i]
		container.Env = setVariables(container.Env, config.Env...)
		container.EnvFrom = appendMissing(container.EnvFrom, config.EnvFrom)
		container.VolumeMounts = replaceByName(container.VolumeMounts, func(m corev1.VolumeMount) string { return m.Name }, config.VolumeMounts...)
		if config.Resources != nil {
			container.Resources = *config.Resources
		}
	}
}

// overrideAffinity replaces each part that is given. An empty part clears the author's, and an empty whole clears all.
func overrideAffinity(authored, given *corev1.Affinity) *corev1.Affinity {
	if *given == (corev1.Affinity{}) {
		return nil
	}
	if authored == nil {
		authored = &corev1.Affinity{}
	}
	return &corev1.Affinity{
		NodeAffinity:    overridePart(authored.NodeAffinity, given.NodeAffinity),
		PodAffinity:     overridePart(authored.PodAffinity, given.PodAffinity),
		PodAntiAffinity: overridePart(authored.PodAntiAffinity, given.PodAntiAffinity),
	}
}

func overridePart[T any](authored, given *T) *T {
	switch {
	case given == nil:
		return authored
	case equality.Semantic.DeepEqual(given, new(T)):
		return nil
	}
	return given
}

// setVariables puts each variable in place of all in the list that have its name, since the last of them would win,
// or else at the end.
func setVariables(list []corev1.EnvVar, variables ...corev1.EnvVar) []corev1.EnvVar {
	for _, variable := range variables {
		var found bool
		for i := range list {
			if list[i].Name == variable.Name {
				list[i], found = variable, true
			}
		}
		if !found {
			list = append(list, variable)
		}
	}
	return list
}

func volumeName(volume corev1.Volume) string { return volume.Name }

// replaceByName puts each item in place of the one in the list that has its name, or else at the end.
func replaceByName[T any](list []T, name func(T) string, items ...T) []T {
	authored := len(list)
	for _, item := range items {
		if at := slices.IndexFunc(list[:authored], func(have T) bool { return name(have) == name(item) }); at >= 0 {
			list[at] = item
		} else {
			list = append(list, item)
		}
	}
	return list
}

func appendMissing[T any](list, items []T) []T {
	for _, item := range items {
		if !slices.ContainsFunc(list, func(have T) bool { return equality.Semantic.DeepEqual(have, item) }) {
			list = append(list, item)
		}
	}
	return list
}
