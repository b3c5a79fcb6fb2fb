package render

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/olm"
)

const webhook = `generateName: w.example.com, deploymentName: app, targetPort: 9443`

// sample returns a bundle with fields laid over its spec, and more manifests.
func sample(t *testing.T, spec string, manifests ...string) *bundle.Bundle {
	t.Helper()
	files := bundletest.Folders(bundletest.Bundle{Package: "app", Version: "1.0.0", Owns: []string{"Thing"}, Modes: []string{"AllNamespaces", "MultiNamespace"}})
	b, err := bundle.Read(files, "app/1.0.0")
	if err != nil {
		t.Fatal(err)
	}
	decode(t, spec, &b.CSV.Spec)
	for _, manifest := range manifests {
		object := &unstructured.Unstructured{}
		decode(t, manifest, object)
		b.Objects = append(b.Objects, object)
	}
	return b
}

func decode(t *testing.T, text string, into any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), into); err != nil {
		t.Fatal(err)
	}
}

func groupOf(targets ...string) olm.Group {
	return olm.Group{Name: "group", Namespace: "home", Targets: targets}
}

func outline(objects []*unstructured.Unstructured) string {
	var words []string
	for _, object := range objects {
		words = append(words, strings.TrimSuffix(object.GetKind()+"@"+object.GetNamespace(), "@"))
	}
	return strings.Join(words, " ")
}

// expectText checks that a value, as JSON, holds each phrase, or lacks it if it starts with "!".
func expectText(t *testing.T, value any, phrases ...string) {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	for _, phrase := range phrases {
		if bare, unwanted := strings.CutPrefix(phrase, "!"); strings.Contains(string(text), bare) == unwanted {
			t.Errorf("want %s in %s", phrase, text)
		}
	}
}

func TestInstallGrantsWhereTheGroupWatches(t *testing.T) {
	const start, apiRoles = "CustomResourceDefinition ClusterServiceVersion@home ServiceAccount@home ", " ClusterRole ClusterRole ClusterRole ClusterRole"
	for targets, want := range map[string]string{
		"":    "ClusterRole ClusterRoleBinding",
		"a,b": "ClusterRole RoleBinding@a RoleBinding@b Role@home RoleBinding@home",
	} {
		objects, err := Install(sample(t, "{}"), groupOf(strings.Split(targets, ",")...), "")
		if got := outline(objects); err != nil || got != start+want+apiRoles {
			t.Errorf("targets %q: got %s, %v", targets, got, err)
		}
	}
}

func TestInstallTidiesManifests(t *testing.T) {
	for rule, c := range map[string]struct {
		manifest string
		want     []string
	}{
		"what a cluster wrote is dropped": {
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: elsewhere, uid: exported, finalizers: [stuck]}}`,
			[]string{"!elsewhere", "!exported", "!stuck"},
		},
		"old RBAC becomes v1, and its accounts get the namespace": {
			`{apiVersion: rbac.authorization.k8s.io/v1beta1, kind: ClusterRoleBinding, metadata: {name: b}, subjects: [{kind: ServiceAccount, name: extra}]}`,
			[]string{"!v1beta1", `"name":"extra","namespace":"home"`},
		},
		"the default account is not the operator's": {`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`, []string{`!"name":"default"`}},
	} {
		t.Run(rule, func(t *testing.T) {
			objects, err := Install(sample(t, "{}", c.manifest), groupOf(""), "")
			if err != nil {
				t.Fatal(err)
			}
			expectText(t, objects, c.want...)
		})
	}
}

func TestInstallLeavesOutAStraySample(t *testing.T) {
	const owns = `customresourcedefinitions: {owned: [{name: roles.iam.example.com, kind: Role}, {name: users.iam.example.com, kind: User}]}`
	objects, err := Install(sample(t, owns, `{apiVersion: iam.example.com/v1, kind: Role, metadata: {name: stray}}`), groupOf(""), "")
	if err != nil {
		t.Fatal(err)
	}
	expectText(t, objects, "!stray")
	for _, other := range []string{"apiVersion: iam.example.com/v1, kind: User", "apiVersion: foreign.example.com/v1, kind: Role"} {
		if _, err := Install(sample(t, owns, `{`+other+`, metadata: {name: stray}}`), groupOf(""), ""); err == nil {
			t.Errorf("accepted %s", other)
		}
	}
}

func TestSeenFrom(t *testing.T) {
	csv := sample(t, `customresourcedefinitions: {required: [{name: bases.example.com, version: v1, kind: Base}]}`).CSV
	const all, needs, nothing = "provides 1, requires 1", "provides 0, requires 1", "provides 0, requires 0"
	for _, c := range []struct{ viewer, operator, want string }{
		{"a", "", all}, {"a", "a,b", all}, {"", "", all},
		{"", "a", needs}, {"a,b", "a", needs},
		{"a,b", "b,c", nothing}, {"a", "b", nothing},
	} {
		seen, counts := SeenFrom(groupOf(strings.Split(c.viewer, ",")...), csv, olm.Group{Namespace: "other", Targets: strings.Split(c.operator, ",")})
		if got := fmt.Sprintf("provides %d, requires %d", len(seen.Provides), len(seen.Requires)); got != c.want || counts == (c.want == nothing) {
			t.Errorf("watching %q, an operator that watches %q %s; want %s", c.viewer, c.operator, got, c.want)
		}
	}
}

func TestInstallRefuses(t *testing.T) {
	for cause, b := range map[string]*bundle.Bundle{
		"needs install mode AllNamespaces": sample(t, `installModes: [{type: OwnNamespace, supported: true}]`),
		"may not hold that kind":           sample(t, "{}", `{apiVersion: v1, kind: Namespace, metadata: {name: more}}`),
		"access to its OperatorCondition":  sample(t, "{}", `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: app.v1.0.0}}`),
		"which it does not own":            sample(t, `webhookdefinitions: [{type: ConversionWebhook, conversionCRDs: [others.example.com], `+webhook+`}]`),
		"could block its own removal":      sample(t, `webhookdefinitions: [{type: MutatingAdmissionWebhook, rules: [{apiGroups: ["*"]}], `+webhook+`}]`),
		"spec.install does not have":       sample(t, `apiservicedefinitions: {owned: [{deploymentName: absent}]}`),
	} {
		if _, err := Install(b, groupOf(""), ""); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestWorkload(t *testing.T) {
	for rule, c := range map[string]struct {
		spec, pod, config string
		want              []string
	}{
		"variables are replaced by name": {
			pod: `containers: [{env: [{name: A, value: old}, {name: B, value: kept}]}]`, config: `env: [{name: A, value: new}, {name: C, value: more}]`,
			want: []string{`[{"name":"A","value":"new"},{"name":"B","value":"kept"},{"name":"C","value":"more"},`},
		},
		"also one that the author has twice": {
			pod: `containers: [{env: [{name: A, value: old}, {name: A, value: old}]}]`, config: `env: [{name: A, value: new}]`, want: []string{`!"old"`},
		},
		"volumes and mounts are replaced by name": {
			pod:    `{volumes: [{name: v, configMap: {name: old}}, {name: kept}], containers: [{volumeMounts: [{name: v, mountPath: /old}]}]}`,
			config: `{volumes: [{name: v, emptyDir: {}}], volumeMounts: [{name: v, mountPath: /new}]}`,
			want:   []string{`"volumes":[{"emptyDir":{},"name":"v"},{"name":"kept"}]`, `"volumeMounts":[{"mountPath":"/new","name":"v"}]`},
		},
		"resources and the node selector are replaced whole": {
			pod:    `{nodeSelector: {authored: a}, containers: [{resources: {requests: {cpu: 1}}}]}`,
			config: `{nodeSelector: {given: b}, resources: {limits: {memory: 1Gi}}}`,
			want:   []string{`"nodeSelector":{"given":"b"}`, `"resources":{"limits":{"memory":"1Gi"}}`},
		},
		"sources of variables are added once": {
			pod: `containers: [{envFrom: [{prefix: a}]}]`, config: `envFrom: [{prefix: a}, {prefix: b}]`, want: []string{`[{"prefix":"a"},{"prefix":"b"}]`},
		},
		"the OperatorCondition is the operator's own": {
			pod: `containers: [{env: [{name: OPERATOR_CONDITION_NAME, value: forged}]}]`, config: `env: [{name: OPERATOR_CONDITION_NAME, value: forged}]`,
			want: []string{"!forged", `[{"name":"OPERATOR_CONDITION_NAME","value":"app.v1.0.0"}]`, `"resourceNames":["app.v1.0.0"]`},
		},
		"tolerations are added once": {
			pod: `tolerations: [{key: a}]`, config: `tolerations: [{key: a}, {key: b}]`, want: []string{`[{"key":"a"},{"key":"b"}]`},
		},
		"an empty part of an affinity clears only that part": {
			pod:    `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1}]}, podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 2}]}}`,
			config: `affinity: {nodeAffinity: {}}`, want: []string{"!nodeAffinity", "podAffinity"},
		},
		"annotations do not override the author's": {
			config: `annotations: {olm.targetNamespaces: forged, extra: given}`, want: []string{`"extra":"given","olm.operatorGroup"`, `"olm.targetNamespaces":"a,b"`},
		},
		"the certificate displaces the author's": {
			spec: `webhookdefinitions: [{type: ValidatingAdmissionWebhook, ` + webhook + `}]`,
			pod:  `{volumes: [{name: authored}], containers: [{volumeMounts: [{name: authored, mountPath: /tmp/k8s-webhook-server/serving-certs/}]}]}`,
			want: []string{"!authored", `"secretName":"app-service-cert"`, `"port":443,"targetPort":9443`, `"values":["a","b"]`},
		},
	} {
		t.Run(rule, func(t *testing.T) {
			csv := sample(t, c.spec).CSV
			csv.Namespace = "home"
			decode(t, c.pod, &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec)
			settings := Settings{Group: groupOf("a", "b"), Config: &v1alpha1.SubscriptionConfig{}}
			decode(t, c.config, settings.Config)
			workload, err := WorkloadOf(csv, settings)
			if err != nil {
				t.Fatal(err)
			}
			expectText(t, workload.Objects, c.want...)
		})
	}
}

func TestVastPermissionsAreRefused(t *testing.T) {
	for length, refused := range map[int]bool{60: false, 70: true} { // each of two rules stands for its cube
		list := "[" + strings.Repeat("x,", length) + "]"
		asked := fmt.Sprintf(`[{serviceAccountName: app, rules: [{verbs: %s, apiGroups: %[1]s, resources: %[1]s}]}]`, list)
		err := Validate(sample(t, fmt.Sprintf(`install: {spec: {permissions: %s, clusterPermissions: %[1]s}}`, asked)).CSV)
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "more than 500000 permissions") {
			t.Errorf("lists of %d: got %v", length, err)
		}
	}
}
