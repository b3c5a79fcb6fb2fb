package convert

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	install "github.com/operon-dev/operon/internal/bundle/render"
)

var (
	mutatingKind   = schema.GroupKind{Group: admissionv1.GroupName, Kind: "MutatingWebhookConfiguration"}
	validatingKind = schema.GroupKind{Group: admissionv1.GroupName, Kind: "ValidatingWebhookConfiguration"}
)

// takeWebhooks moves admission and conversion webhooks to the ClusterServiceVersion, and so to the manager's care.
func (c *conversion) takeWebhooks() {
	services := map[string][]string{} // by the Deployment that they lead to
	add := func(subject string, definition v1alpha1.WebhookDescription, service *admissionv1.ServiceReference) bool {
		err := c.route(&definition, service)
		if err == nil {
			with := c.csv.DeepCopy()
			with.Spec.WebhookDefinitions = append(with.Spec.WebhookDefinitions, definition)
			if err = install.Validate(with); err == nil {
				c.csv.Spec.WebhookDefinitions = with.Spec.WebhookDefinitions
				services[definition.DeploymentName] = appendNew(services[definition.DeploymentName], service.Name)
				return true
			}
		}
		c.refuse("%s: %v; change that by values or patches in %s", subject, err, SettingsFile)
		return false
	}
	for _, object := range c.all(mutatingKind, validatingKind) {
		c.drop(object)
		var configuration admissionv1.MutatingWebhookConfiguration // It has all the fields of either kind.
		if !c.decode(object, &configuration) {
			continue
		}
		kind := v1alpha1.ValidatingAdmissionWebhook
		if kindOf(object) == mutatingKind {
			kind = v1alpha1.MutatingAdmissionWebhook
		}
		for _, w := range configuration.Webhooks {
			subject := nameOf(object) + ": webhook " + w.Name
			c.checkReach(subject, w)
			add(subject, v1alpha1.WebhookDescription{
				Type: kind, GenerateName: w.Name, Rules: w.Rules, ObjectSelector: w.ObjectSelector, FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy,
				SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions, ReinvocationPolicy: w.ReinvocationPolicy,
			}, w.ClientConfig.Service)
		}
	}
	for _, crd := range c.all(crdKind) {
		fields, _, _ := unstructured.NestedMap(crd.Object, "spec", "conversion")
		if fields["strategy"] == string(apiextensionsv1.WebhookConverter) {
			var conversion apiextensionsv1.CustomResourceConversion
			if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &conversion) != nil || conversion.Webhook == nil || conversion.Webhook.ClientConfig == nil {
				c.refuse("%s: spec.conversion is malformed, or not in the form of %s", nameOf(crd), apiextensionsv1.SchemeGroupVersion)
				continue
			}
			definition := v1alpha1.WebhookDescription{
				Type: v1alpha1.ConversionWebhook, GenerateName: "convert." + crd.GetName(), ConversionCRDs: []string{crd.GetName()},
				SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: conversion.Webhook.ConversionReviewVersions,
			}
			if !add(nameOf(crd)+": conversion", definition, (*admissionv1.ServiceReference)(conversion.Webhook.ClientConfig.Service)) {
				continue
			}
			unstructured.RemoveNestedField(crd.Object, "spec", "conversion")
		}
		for _, injection := range []string{"inject-ca-from", "inject-ca-from-secret"} {
			unstructured.RemoveNestedField(crd.Object, "metadata", "annotations", certManager+"/"+injection)
		}
	}
	c.useManagersCertificates(services)
}

// route finds the Deployment and the port that a webhook's Service leads to.
func (c *conversion) route(definition *v1alpha1.WebhookDescription, reference *admissionv1.ServiceReference) error {
	if reference == nil {
		return errors.New("it calls a URL, and a bundle's webhook is served by one of its Deployments")
	}
	var service corev1.Service
	if object := c.find(serviceKind, reference.Name); object == nil || reference.Namespace != c.home() || !c.decode(object, &service) {
		return fmt.Errorf("it calls the Service %s/%s, which is not the release's own", reference.Namespace, reference.Name)
	}
	number := *cmp.Or(reference.Port, new(int32(install.DefaultPort)))
	port := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == number })
	if port < 0 {
		return fmt.Errorf("it calls port %d, which the Service %s lacks", number, service.Name)
	}
	selected := slices.DeleteFunc(slices.Clone(c.deployments()), func(d v1alpha1.StrategyDeploymentSpec) bool {
		return len(service.Spec.Selector) == 0 || !labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(d.Spec.Template.Labels))
	})
	if len(selected) != 1 {
		return fmt.Errorf("its Service %s leads to %d of the release's Deployments, and must lead to one", service.Name, len(selected))
	}
	target := cmp.Or(service.Spec.Ports[port].TargetPort, intstr.FromInt32(number))
	for _, other := range c.csv.Spec.WebhookDefinitions {
		if other.DeploymentName == selected[0].Name && other.ContainerPort == number && *other.TargetPort != target {
			return fmt.Errorf("port %d of its Service leads elsewhere than that of the webhook %s, and a bundle has one Service for both", number, other.GenerateName)
		}
	}
	definition.DeploymentName, definition.ContainerPort, definition.TargetPort, definition.WebhookPath = selected[0].Name, number, &target, reference.Path
	return nil
}

// checkReach judges the loss of what limits a webhook and a bundle cannot state. A webhook that sees more of the operator's
// own kinds harms nobody else. One that sees more Pods may keep the cluster, or itself, from starting.
func (c *conversion) checkReach(subject string, w admissionv1.MutatingWebhook) {
	var lost string
	switch {
	case w.NamespaceSelector != nil && w.NamespaceSelector.Size() > 0:
		lost = "namespaceSelector"
	case len(w.MatchConditions) > 0:
		lost = "matchConditions"
	default:
		return
	}
	for _, rule := range w.Rules {
		for _, group := range rule.APIGroups {
			if !slices.ContainsFunc(c.csv.Spec.CustomResourceDefinitions.Owned, func(crd v1alpha1.CRDDescription) bool {
				return schema.ParseGroupResource(crd.Name).Group == group
			}) {
				c.refuse("%s: a bundle cannot state its %s, and without that it would intercept others' kinds everywhere; %s", subject, lost, doWithout)
				return
			}
		}
	}
	c.warn("%s: a bundle cannot state its %s, so it sees every object that its rules name", subject, lost)
}
