package render

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
)

// maxPermissions bounds what a ClusterServiceVersion asks for, since each is held against what its accounts have.
const maxPermissions = 500_000

// Validate says what is wrong with a ClusterServiceVersion in itself, on whatever cluster.
func Validate(csv *v1alpha1.ClusterServiceVersion) error {
	if name := csv.Spec.InstallStrategy.StrategyName; name != v1alpha1.InstallStrategyNameDeployment {
		return fmt.Errorf("spec.install.strategy is %q, and must be %q", name, v1alpha1.InstallStrategyNameDeployment)
	}
	var permissions float64
	for _, asked := range slices.Concat(csv.Spec.InstallStrategy.StrategySpec.Permissions, csv.Spec.InstallStrategy.StrategySpec.ClusterPermissions) {
		permissions += CountPermissions(asked.Rules)
	}
	if permissions > maxPermissions {
		return fmt.Errorf("the rules in spec.install stand for more than %d permissions, too many to check: its author must split or shorten their lists", maxPermissions)
	}
	deployments := map[string]bool{}
	for _, deployment := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		if deployments[deployment.Name] {
			return fmt.Errorf("spec.install has two Deployments named %s", deployment.Name)
		}
		deployments[deployment.Name] = true
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		if !deployments[api.DeploymentName] {
			return fmt.Errorf("the APIService %s is served by the Deployment %q, which spec.install does not have", api.GetName(), api.DeploymentName)
		}
	}
	webhooks := map[string]bool{}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		if !deployments[webhook.DeploymentName] {
			return fmt.Errorf("the webhook %s is served by the Deployment %q, which spec.install does not have", webhook.GenerateName, webhook.DeploymentName)
		}
		key := string(webhook.Type) + " " + webhook.GenerateName
		if webhooks[key] && webhook.Type != v1alpha1.ConversionWebhook {
			return fmt.Errorf("two webhooks of type %s have the generateName %s", webhook.Type, webhook.GenerateName)
		}
		webhooks[key] = true
		if slices.ContainsFunc(webhook.Rules, blocksItsOwnRemoval) {
			return fmt.Errorf("the webhook %s intercepts all API groups, OLM's kinds or webhook configurations, and so could block its own removal", webhook.GenerateName)
		}
	}
	for _, name := range ConvertedCRDs(csv) {
		if !csv.OwnsCRD(name) {
			return fmt.Errorf("it has a conversion webhook for the CustomResourceDefinition %s, which it does not own", name)
		}
	}
	return nil
}

func blocksItsOwnRemoval(rule admissionv1.RuleWithOperations) bool {
	if slices.Contains(rule.APIGroups, "*") || slices.Contains(rule.APIGroups, v1alpha1.GroupName) {
		return true
	}
	return slices.Contains(rule.APIGroups, admissionv1.GroupName) && slices.ContainsFunc(rule.Resources, func(resource string) bool {
		return resource == "*" || resource == "mutatingwebhookconfigurations" || resource == "validatingwebhookconfigurations"
	})
}
