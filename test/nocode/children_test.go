package nocode

import "testing"

func TestPoliciesOfChildren(t *testing.T) {
	a := newAuthor(t, "policies")
	a.init("--helm", a.copyOf("shop"))
	stop := a.run("-n", a.namespace)
	extra := func(objects string) { a.set("values: {extraObjects: [%s]}", objects) }
	frozen := func(annotations, text string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen, annotations: {" + annotations + "}}, immutable: true, data: {text: " + text + "}}"
	}
	const kept = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}"
	extra(kept + "," + frozen("", "first"))
	a.awaitRevision(1, "1.0.0")

	t.Log("A field that cannot change refuses the revision, unless the child may be made again.")
	extra(frozen("", "second"))
	if status := a.await("ImmutableField", "frozen cannot be changed in data"); status.Revision != 1 {
		t.Errorf("it is at revision %d", status.Revision)
	}
	extra(frozen("operon.dev/recreate: 'true'", "second"))
	a.awaitRevision(2, "1.0.0")
	a.awaitField("ConfigMap", "frozen", "data.text", "second")

	t.Log("An object goes on once the permission that it named is granted.")
	extra(networkPolicy)
	a.await("PermissionMissing", "networkpolicies")
	a.kubectl("create", "role", "more", "--verb=get,list,watch,create,patch,delete", "--resource=networkpolicies")
	a.kubectl("create", "rolebinding", "more", "--role=more", "--group=system:serviceaccounts")
	a.awaitRevision(3, "1.0.0")

	t.Log("A new process prunes a kind that it has never applied.")
	stop()
	extra("")
	a.run("-n", a.namespace)
	a.awaitGone("networking.k8s.io/v1", "NetworkPolicy", "web")

	a.kubectl("delete", a.kind+"/web")
	a.awaitGone("v1", "ConfigMap", "web")
	a.awaitField("ConfigMap", "kept", "metadata.name", "kept")
}
