package nocode

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/declarative/render"
)

// installAsHelm leaves the objects and the record that "helm install web" does. Package charts adopts from Helm itself.
func (a *author) installAsHelm(chart string, values map[string]any) {
	release, err := render.Load(os.DirFS(chart))
	check(a.T, err)
	out, err := release.Render(a.Context(), render.Input{Name: "web", Namespace: a.namespace, Values: values})
	check(a.T, err)
	var manifest []string
	for _, object := range out.Objects {
		text, err := yaml.Marshal(object)
		check(a.T, err)
		manifest = append(manifest, string(text))
		object.SetAnnotations(labels.Set{"meta.helm.sh/release-name": "web", "meta.helm.sh/release-namespace": a.namespace})
		check(a.T, a.up.Client.Create(a.Context(), object, client.FieldOwner("helm")))
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	check(a.T, json.NewEncoder(zipper).Encode(map[string]any{
		"name": "web", "version": 1, "info": map[string]string{"status": "deployed"}, "config": values, "manifest": strings.Join(manifest, "---\n"),
		"chart": map[string]any{"metadata": map[string]string{"name": release.Name, "version": release.Version}},
	}))
	check(a.T, zipper.Close())
	check(a.T, a.up.Client.Create(a.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "sh.helm.release.v1.web.v1", Labels: labels.Set{"owner": "helm", "name": "web", "version": "1"}},
		Type:       "helm.sh/release.v1", StringData: map[string]string{"release": base64.StdEncoding.EncodeToString(packed.Bytes())},
	}))
}

func TestAHelmReleaseIsAdoptedWithNoRestart(t *testing.T) {
	a := newAuthor(t, "adopter")
	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: tills.example.com}, spec: {group: example.com,
  scope: Namespaced, names: {kind: Till, plural: tills}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, description: %s}}}]}}`
	chart := a.copyOf("shop")
	check(t, os.CopyFS(chart, fstest.MapFS{"crds/till.yaml": {Data: fmt.Appendf(nil, crd, "older")}}))
	a.up.Apply(t, fmt.Sprintf(crd, "newer"))
	a.init("--helm", chart, "--allow", "cluster")
	a.run()
	a.installAsHelm(a.copyOf("shop", "1.0.0", "0.9.0"), map[string]any{"replicas": 2, "cache": map[string]any{"enabled": true}})
	hooks := a.watchHooks()
	state := func() string {
		return a.field("Deployment", "web", "metadata.uid") + a.field("Deployment", "web", "spec") + a.field("Secret", "web", "data") + a.field("Service", "web-cache", "spec")
	}
	before, password := state(), a.field("Secret", "web", "data.password")

	t.Log("To have the release's name is not enough.")
	a.set("")
	a.await("AdoptionRefused", "operon.dev/adopted-by=App.adopter.example.com")
	a.kubectl("delete", a.kind+"/web")

	t.Log("The operator need not have the release's version.")
	a.mustSay(a.operon("adopt", "web", "--as", a.kind, "-n", a.namespace), "is Ready at version 0.9.0")
	if after := state(); after != before {
		t.Errorf("the objects were\n%s\nand are\n%s", before, after)
	}
	hooks()
	a.awaitField("Secret", "sh.helm.release.v1.web.v1", "metadata.labels.owner", "operon")

	a.set("version: 1.0.0, values: {cache: {enabled: false}}")
	a.awaitRevision(2, "1.0.0")
	hooks("pre-upgrade")
	a.awaitGone("v1", "Service", "web-cache")
	a.awaitField("Secret", "web", "data.password", password)
	t.Log("A CRD that was not Helm's stays as it is.")
	a.mustSay(a.kubectl("get", "crd/tills.example.com", "-o", "jsonpath={.spec}"), "newer")
}
