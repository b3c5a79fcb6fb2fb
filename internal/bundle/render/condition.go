package render

import (
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/operon-dev/operon/internal/olm"
)

// addCondition adds the OperatorCondition, and the right of the operator's service accounts to write that one alone.
// As in OLM, all three objects have the name of the ClusterServiceVersion.
func (o *output) addCondition() {
	name := o.csv.Name
	spec := operatorsv2.OperatorConditionSpec{ServiceAccounts: Accounts(o.csv)}
	for _, deployment := range o.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		spec.Deployments = append(spec.Deployments, deployment.Name)
	}
	o.add(&operatorsv2.OperatorCondition{ObjectMeta: o.named(name), Spec: spec})
	o.add(&rbacv1.Role{ObjectMeta: o.named(name), Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{olm.ConditionKind.Group}, Resources: []string{"operatorconditions"},
		ResourceNames: []string{name}, Verbs: []string{"get", "update", "patch"},
	}}})
	o.bind(o.named(name), "Role", name, spec.ServiceAccounts...)
}

// nameCondition tells each container which OperatorCondition is its own, whatever the author or the Subscription says.
func (o *output) nameCondition(pod *corev1.PodSpec) {
	for i := range pod.Containers {
		container := &pod.Containers[i]
		container.Env = setVariables(container.Env, corev1.EnvVar{Name: "OPERATOR_CONDITION_NAME", Value: o.csv.Name})
	}
}
