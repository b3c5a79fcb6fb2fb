package nocode

import (
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/simulated"
	"github.com/operon-dev/operon/internal/testbed"
)

func TestAChartIsRenderedOncePerChange(t *testing.T) {
	a := newAuthor(t, "once")
	a.init("--helm", a.copyOf("shop"))
	stop := a.run("-n", a.namespace)
	a.mustSay(a.kubectl("explain", "app.spec.values", "--api-version", a.name+".example.com/v1"), "How many Pods serve.")
	hooks := a.watchHooks()
	a.set("")
	a.awaitRevision(1, "1.0.0")
	hooks("pre-install", "post-install")
	password, salt, first := a.field("Secret", "web", "data.password"), a.field("Secret", "web", "data.salt"), a.field("Secret", "web-first", "data.key")

	t.Log("Drift is repaired from the stored render, by a new process too.")
	stop()
	a.kubectl("delete", "secret/web")
	a.kubectl("scale", "deployment/web", "--replicas=3")
	a.run("-n", a.namespace)
	a.awaitField("Secret", "web", "data.salt", salt)
	a.awaitField("Deployment", "web", "spec.replicas", "1")
	a.awaitRevision(1, "1.0.0")
	hooks()

	t.Log("A change renders again. What the chart looks up stays, and so does what an earlier hook made.")
	a.set("values: {greeting: hi, cache: {enabled: true}, unknown: {kept: null}}")
	a.awaitRevision(2, "1.0.0")
	hooks("pre-upgrade")
	a.awaitField("Service", "web-cache", "metadata.name", "web-cache")
	if a.field("Secret", "web", "data.password") != password || a.field("Secret", "web", "data.salt") == salt || a.field("Secret", "web-first", "data.key") != first {
		t.Error("the password has changed, the salt has not, or the first install's Secret is gone")
	}
	history := a.operon("history", a.kind+"/web", "-n", a.namespace)
	a.mustSay(history, "Install", "Upgrade", "greeting: hello", "greeting: hi", "Service", "(hidden")
	plain, _ := base64.StdEncoding.DecodeString(salt)
	if strings.Contains(history, salt) || strings.Contains(history, string(plain)) {
		t.Errorf("the history shows a secret:\n%s", history)
	}

	t.Log("A change that is refused touches nothing, and the last revision is still repaired.")
	for spec, says := range map[string][]string{
		patch("Ingress", "metadata: {labels: {a: b}}"):                                                            {"RenderFailed", "spec.patches[0]: it matches nothing"},
		"values: {greeting: '{{ fail \"no\" }}'}":                                                                 {"RenderFailed", "templates/shop.yaml"},
		"values: {greeting: changed, replicas: -1}":                                                               {"InvalidChild", "spec.replicas"},
		patch("Deployment", "spec: {replica: 2}"):                                                                 {"InvalidChild", ".spec.replica"},
		patch("Secret", "data: {key: not base64}"):                                                                {"InvalidChild", "illegal base64"},
		patch("ConfigMap", "metadata: {labels: {key: open sesame}}"):                                              {"InvalidChild", "metadata.labels: Invalid value: a valid label"},
		patch("Deployment", "spec: {template: {spec: {containers: [{name: shop, env: [{name: A, value: 1}]}]}}}"): {"InvalidChild", "spec.containers.env.value"},
		patch("Deployment", `[{"op": "replace", "path": "/apiVersion", "value": "apps/v1beta1"}]`):                {"KindUnavailable", "Deployment web is of apps/v1beta1"},
		"version: 9.9.9": {"ReleaseNotFound", "the versions are 1.0.0"},
		"values: {extraObjects: [" + networkPolicy + "]}":     {"PermissionMissing", "create networkpolicies.networking.k8s.io in namespace " + a.namespace},
		patch("RoleBinding", "roleRef: {name: someone-else}"): {"NotAllowed", "rbac="},
	} {
		a.set("%s", spec)
		if status := a.await(says[0], says[1]); status.Revision != 2 {
			t.Errorf("%s has made revision %d", spec, status.Revision)
		}
	}
	a.kubectl("delete", "configmap/web")
	a.awaitField("ConfigMap", "web", "data.greeting", "hi")
	hooks()

	t.Log("A rollback applies the old render, and prunes what that lacks.")
	a.operon("rollback", a.kind+"/web", "-n", a.namespace, "--to", "1")
	a.awaitRevision(3, "1.0.0")
	a.awaitField("Secret", "web", "data.salt", salt)
	a.awaitGone("v1", "Service", "web-cache")
	hooks("pre-rollback")

	t.Log("An ignored child is neither updated nor pruned.")
	a.set("values: {cache: {enabled: true}}, %s", patch("Deployment", `[{"op": "add", "path": "/spec/minReadySeconds", "value": 1}]`))
	a.awaitRevision(4, "1.0.0")
	a.awaitField("Deployment", "web", "spec.minReadySeconds", "1")
	a.kubectl("annotate", "service/web-cache", "configmap/web", "operon.dev/ignore=true")
	a.set("values: {greeting: unheard}")
	a.awaitRevision(5, "1.0.0")
	if a.field("ConfigMap", "web", "data.greeting") != "hello" || a.field("Service", "web-cache", "metadata.name") == "" {
		t.Error("an ignored child was touched")
	}

	t.Log("An annotation asks for a new render, and a new release is followed.")
	a.kubectl("annotate", a.kind+"/web", "operon.dev/render=again")
	a.awaitRevision(6, "1.0.0")
	a.kubectl("patch", a.kind+"/web", "--type=merge", "-p", `{"spec": {"version": null}}`)
	a.operon("init", "--helm", a.copyOf("shop", "1.0.0", "1.1.0"))
	a.awaitRevision(7, "1.1.0")
	hooks("pre-upgrade", "pre-upgrade", "pre-upgrade", "pre-upgrade")

	t.Log("A channel that goes back takes nothing with it.")
	check(t, os.RemoveAll(filepath.Join(a.dir, "releases", "1.1.0")))
	if status := a.await("ChannelWentBack", "version 1.0.0, which is lower than 1.1.0"); status.Version != "1.1.0" {
		t.Errorf("it is at version %s", status.Version)
	}

	a.kubectl("delete", a.kind+"/web")
	hooks("pre-delete", "post-delete")
	a.awaitGone("v1", "ConfigMap", "web")
}

const networkPolicy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web}, spec: {podSelector: {}}}"

// endHook gives a fate to the Pod of a hook, in a namespace whose Pods are held.
func (a *author) endHook(event string, fate simulated.Fate) {
	a.Helper()
	testbed.Eventually(a, "the Pod of the hook "+event, func() error {
		var pods corev1.PodList
		check(a.T, a.up.Client.List(a.Context(), &pods, client.InNamespace(a.namespace), client.MatchingLabels{"job-name": "web-" + event}))
		for _, pod := range pods.Items {
			if decided, _ := simulated.FateOf(&pod); decided == "" {
				pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: simulated.FateCondition, Status: corev1.ConditionTrue, Reason: string(fate)})
				return a.up.Client.Status().Update(a.Context(), &pod)
			}
		}
		return errors.New("there is none")
	})
}

func TestAHookThatFailsStopsItsRevision(t *testing.T) {
	a := newAuthor(t, "failing")
	a.init("--helm", a.copyOf("shop", "replicas: 1", "replicas: 0"))
	a.kubectl("annotate", "namespace", a.namespace, simulated.HoldAnnotation+"=true")
	stop := a.run()
	hooks := a.watchHooks()
	a.set("")
	a.await("HookRunning", "the pre-install hook Job web-pre-install")
	ttl := func() string {
		return a.kubectl("get", "job/web-pre-install", "-o", "jsonpath={.spec.ttlSecondsAfterFinished}")
	}
	if a.field("ConfigMap", "web", "metadata.name") != "" || ttl() != "" {
		t.Error("an object was applied before its hook had ended, or the Job could vanish unseen")
	}

	t.Log("A hook that ends while the operator is down has run, though its Job asks to be deleted at once.")
	stop()
	a.endHook("pre-install", simulated.Succeeded)
	a.kubectl("wait", "job/web-pre-install", "--for=condition=Complete", "--timeout="+testbed.Patience.String())
	a.run()
	a.endHook("post-install", simulated.Succeeded)
	a.awaitRevision(1, "1.0.0")
	if ttl() != "0" {
		t.Error("the Job was never given its time to live")
	}
	hooks("pre-install", "post-install")

	a.set("values: {greeting: hi}")
	a.endHook("pre-upgrade", simulated.Failed)
	a.await("HookFailed", "Job web-pre-upgrade of revision 2 has failed with BackoffLimitExceeded", "operon.dev/retry")
	a.kubectl("delete", "configmap/web")
	a.awaitField("ConfigMap", "web", "data.greeting", "hello")
	a.mustSay(a.operon("history", a.kind+"/web", "-n", a.namespace), "Failed", "BackoffLimitExceeded")
	hooks("pre-upgrade")

	a.kubectl("annotate", a.kind+"/web", "operon.dev/retry=1")
	a.endHook("pre-upgrade", simulated.Succeeded)
	a.awaitRevision(2, "1.0.0")
	hooks("pre-upgrade")

	t.Log("No hook holds up the deletion of a namespace.")
	a.kubectl("delete", "namespace", a.namespace, "--wait=false")
	a.awaitGone(a.name+".example.com/v1", "App", "web")
}

func TestACRDComesBeforeItsInstanceAndIsUpgraded(t *testing.T) {
	a := newAuthor(t, "widgets")
	said := a.init("--manifests", filepath.Join(a.copyOf("widgets"), "live"), "--version", "1.0.0")
	a.mustSay(said, `CustomResourceDefinition widgets.toys.example.com is cluster-scoped`, `"allow: [cluster]"`)
	second := a.copyOf("widgets", "spec: {size: 1}", "spec: {size: 1, colour: red}", "{type: integer}", "{type: integer}, colour: {type: string}")
	a.operon("init", "--manifests", filepath.Join(second, "live"), "--version", "2.0.0")
	a.edit(filepath.Join(a.dir, "operon.yaml"), "allow: []", "allow: [cluster]")
	a.run()

	old := a.in(a.up.Namespace(t))
	for _, each := range []*author{a, old} {
		each.set("version: 1.0.0")
		each.awaitRevision(1, "1.0.0")
	}
	a.set("")
	a.awaitRevision(2, "2.0.0")
	a.mustSay(a.kubectl("get", "widget/first", "-o", "jsonpath={.spec.colour}"), "red")

	t.Log("An instance of the older release takes the CRD neither back nor away.")
	old.set("version: 1.0.0, %s", patch("Widget", "spec: {size: 2}"))
	old.awaitRevision(2, "1.0.0")
	for _, each := range []*author{a, old} {
		each.kubectl("delete", a.kind+"/web")
		each.awaitGone("toys.example.com/v1", "Widget", "first")
	}
	a.mustSay(a.kubectl("get", "crd/widgets.toys.example.com", "-o", "yaml"), "colour")
}
