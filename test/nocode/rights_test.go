package nocode

import (
	"fmt"
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/testbed"
)

func TestAnAuthorBorrowsNoRights(t *testing.T) {
	a := newAuthor(t, "tenant")
	allowed := a.up.Namespace(t)
	a.init("--helm", a.copyOf("shop", "kind: Deployment", "kind: {{ default \"Deployment\" .Values.kind }}", "if .Values.cache.enabled }}", `if .Values.cache.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Namespace }}}`), "--allow", "cluster="+allowed)
	wide, other := a.in(allowed), a.in(a.up.Namespace(t))
	a.run()
	hooks := a.watchHooks()
	a.kubectl("create", "secret", "generic", "theirs", "--from-literal=password=not-for-you")
	a.kubectl("create", "serviceaccount", "deployer")
	a.set("")
	a.awaitRevision(1, "1.0.0")

	lookup := func(kind, namespace, name string) string {
		return fmt.Sprintf(`values: {greeting: '{{ lookup "v1" %q %q %q | toJson }}'}`, kind, namespace, name)
	}
	podPatch := func(fields string) string { return patch("Deployment", "spec: {template: {spec: {"+fields+"}}}") }
	elsewhere := fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: planted, namespace: %s}}", other.namespace)
	for _, c := range []struct{ spec, says string }{
		{"values: {cache: {enabled: true}}", "is cluster-scoped"},
		{"values: {extraObjects: [" + elsewhere + "]}", "ConfigMap planted is in namespace " + other.namespace},
		{lookup("Secret", other.namespace, "any"), "outside the instance's namespace"},
		{lookup("Secret", a.namespace, "theirs"), "the chart looks up Secret theirs"},
		{lookup("secret", a.namespace, ""), "the chart lists Secrets"},
		{"values: {existingSecret: theirs}", "operon.dev/usable-by=web"},
		{podPatch("serviceAccountName: deployer"), "uses ServiceAccount deployer"},
		{podPatch("volumes: [{name: root, hostPath: {path: /}}]"), "hostPath volumes"},
		{patch("Role", `[{"op": "add", "path": "/rules/0/resources/-", "value": "secrets"}]`), "the right to get secrets"},
		{patch("RoleBinding", "roleRef: {kind: ClusterRole, name: admin}"), "ClusterRole admin"},
		{patch("RoleBinding", "subjects: [{kind: User, name: me}]"), "to User me"},
	} {
		a.set("%s", c.spec)
		if status := a.await("NotAllowed", c.says); status.Revision != 1 || strings.Contains(fmt.Sprint(status), "not-for-you") {
			t.Errorf("%s has left %+v", c.spec, status)
		}
	}

	t.Log("To claim another's name gains nothing.")
	a.set("values: {existingSecret: theirs, extraObjects: [{apiVersion: v1, kind: Secret, metadata: {name: theirs, annotations: {helm.sh/hook: post-delete}}}]}")
	a.await("OwnedByAnother", "/theirs was made by kubectl-create")

	t.Log("Its owner can offer a Secret.")
	a.kubectl("annotate", "secret/theirs", "operon.dev/usable-by=db, web")
	a.set("values: {existingSecret: theirs}")
	a.awaitRevision(2, "1.0.0")

	t.Log("A StatefulSet takes no claim that is there before it.")
	a.up.Apply(t, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-db-0}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}", "-n", a.namespace)
	a.set("values: {extraObjects: [{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {volumeClaimTemplates: [{metadata: {name: data}}]}}]}")
	a.await("NotAllowed", "StatefulSet db would take PersistentVolumeClaim data-db-0")

	t.Log("The hooks for deletion run though what was borrowed is gone.")
	a.kubectl("delete", "secret/theirs", a.kind+"/web", "--timeout="+testbed.Patience.String())
	hooks("pre-install", "post-install", "pre-upgrade", "pre-delete", "post-delete")

	t.Log("Where the admin allows it, children lie outside the namespace. They have no owner reference, and go with their parent.")
	wide.set("values: {cache: {enabled: true}, extraObjects: [%s]}", elsewhere)
	wide.awaitRevision(1, "1.0.0")
	if other.field("ConfigMap", "planted", "metadata.name") == "" || other.field("ConfigMap", "planted", "metadata.ownerReferences") != "" {
		t.Error("the distant child is missing, or has an owner reference")
	}
	wide.kubectl("get", "clusterrole", wide.namespace)
	wide.kubectl("delete", a.kind+"/web")
	other.awaitGone("v1", "ConfigMap", "planted")
	a.awaitGone("rbac.authorization.k8s.io/v1", "ClusterRole", wide.namespace)
}
