package convert

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/operon-dev/operon/internal/bundle"
)

const operatorTemplate = `apiVersion: apps/v1
kind: Deployment
metadata: {name: gears}
spec:
  selector: {matchLabels: {app: gears}}
  template:
    metadata: {labels: {app: gears}}
    spec:
      serviceAccountName: gears
      containers:
        - {name: operator, image: "example.invalid/gears:1.2.0", args: ["--namespace={{ .Release.Namespace }}"], ports: [{name: https, containerPort: 9443}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gears}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gears}
rules: [{apiGroups: [example.com], resources: [gears], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gears}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gears}
subjects: [{kind: ServiceAccount, name: gears, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gears.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gear, plural: gears}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// readChart reads the operator with one more template, and with settings.
func readChart(t *testing.T, template, settings string) (*bundle.Bundle, error) {
	return Source{Name: "gears", Path: "gears", Files: fstest.MapFS{
		"gears/Chart.yaml":              {Data: []byte("{apiVersion: v2, name: gears, version: 1.2.0, kubeVersion: '>=1.30-0'}")},
		"gears/templates/operator.yaml": {Data: []byte(operatorTemplate)},
		"gears/templates/more.yaml":     {Data: []byte(template)},
		SettingsFile:                    {Data: []byte(settings)},
	}}.Read(t.Context())
}

func summary(b *bundle.Bundle) string {
	spec := b.CSV.Spec
	strategy := spec.InstallStrategy.StrategySpec
	var objects []string
	for _, object := range b.Objects {
		objects = append(objects, nameOf(object))
	}
	return fmt.Sprint(b.CSV.Name, " owns ", spec.CustomResourceDefinitions.Owned[0].Kind, " ", strategy.ClusterPermissions[0].Rules[0].Resources,
		strategy.DeploymentSpecs[0].Spec.Template.Spec.Containers[0].Args, objects)
}

const wantSummary = "gears.v1.2.0 owns Gear [gears] [--namespace=$(OWN_NAMESPACE)] [CustomResourceDefinition/gears.example.com ServiceAccount/gears]"

func TestAChartBecomesABundleForAnyNamespace(t *testing.T) {
	b, err := readChart(t, "", "\uFEFFchannels: [fast]\r\nreplaces: 1.1.0\r\n")
	if err != nil {
		t.Fatal(err)
	}
	if got := summary(b); got != wantSummary || b.CSV.Spec.Replaces != "gears.v1.1.0" || b.CSV.Spec.MinKubeVersion != "1.30.0" || fmt.Sprint(b.Channels) != "[fast]" {
		t.Errorf("got %s, with %+v and %+v", got, b.Metadata, b.CSV.Spec)
	}
}

func TestAKustomizationTakesItsNameFromItsPlace(t *testing.T) {
	b, err := Source{Name: "gears", Path: "gears/1.2.0", Files: fstest.MapFS{
		"gears/1.2.0/kustomization.yaml": {Data: []byte("{namespace: gear-system, resources: [../../base]}")},
		"base/kustomization.yaml":        {Data: []byte("resources: [all.yaml]")},
		"base/all.yaml":                  {Data: []byte(strings.ReplaceAll(operatorTemplate, "{{ .Release.Namespace }}", "gear-system"))},
	}}.Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if got := summary(b); got != wantSummary {
		t.Errorf("got %s", got)
	}
}

func TestAWebhookGetsTheManagersCertificate(t *testing.T) {
	b, err := readChart(t, `{apiVersion: v1, kind: Service, metadata: {name: hooks}, spec: {selector: {app: gears}, ports: [{port: 443, targetPort: https}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gears
  annotations: {cert-manager.io/inject-ca-from: "{{ .Release.Namespace }}/serving"}
webhooks:
  - name: check.example.com
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [example.com], apiVersions: [v1], resources: [gears], operations: [CREATE]}]
    clientConfig: {service: {name: hooks, namespace: {{ .Release.Namespace }}, path: /check}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: serving}, spec: {secretName: serving, dnsNames: [hooks.any.svc], issuerRef: {name: self}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self}, spec: {selfSigned: {}}}
`, `patches: [{target: {kind: Deployment}, patch: "spec: {template: {spec: {volumes: [{name: tls, secret: {secretName: serving}}],
  containers: [{name: operator, volumeMounts: [{name: tls, mountPath: /tmp/k8s-webhook-server/serving-certs}]}]}}}"}]`)
	if err != nil {
		t.Fatal(err)
	}
	hook := b.CSV.Spec.WebhookDefinitions[0]
	if got := fmt.Sprint(hook.DeploymentName, *hook.WebhookPath, hook.TargetPort); got != "gears/checkhttps" || strings.Contains(summary(b), "Certificate") {
		t.Errorf("the webhook is at %s, in %s", got, summary(b))
	}
}

func TestWhatABundleCannotHoldIsRefusedWithAWayOut(t *testing.T) {
	configMap := func(metadata, data string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, " + metadata + "}, data: {key: " + data + "}}"
	}
	for _, c := range []struct{ template, says, wayOut string }{
		{configMap("annotations: {helm.sh/hook: pre-install}", "x"), "a bundle runs no hooks", "skipHooks: true"},
		{configMap("", "{{ randAlpha 20 }}"), "ConfigMap/c: data.key is random", "leaveOut: [configmap/*]"},
		{configMap("", "{{ .Release.Namespace }}"), "holds the operator's namespace", "namespace: gear-system"},
		{configMap("namespace: kube-system", "x"), "is in namespace kube-system", "namespace: kube-system"},
		{"{{ if not .Values.plain }}{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: d}}{{ end }}", "cannot hold the kind DaemonSet.apps", "values: {plain: true}"},
	} {
		if _, err := readChart(t, c.template, ""); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %q", err, c.says)
		}
		if _, err := readChart(t, c.template, c.wayOut); err != nil {
			t.Errorf("with %s: %v", c.wayOut, err)
		}
	}
	for settings, says := range map[string]string{"format: 2": "use a newer one", "chanels: [a]": "chanels", "version: one": "must be a version"} {
		if _, err := readChart(t, "", settings); err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), SettingsFile) {
			t.Errorf("%s: %v", settings, err)
		}
	}
}
