package console

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"text/template"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/testbed"
)

const kilnIcon = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9" onload="window.ran = 'icon'"><rect width="9" height="9" fill="#c2571a"/><script>window.ran = "icon"</script></svg>`

// kilnCatalog has two releases of an operator whose every text would run if it could, and the one that it depends on.
func kilnCatalog(t *testing.T) string {
	t.Helper()
	files := bundletest.Folders(bundletest.Bundle{Package: "clay", Version: "1.0.0", Owns: []string{"Clay"}},
		bundletest.Bundle{Package: "kiln", Version: "1.0.0", Owns: []string{"Kiln"}}, bundletest.Bundle{Package: "kiln", Version: "2.0.0", Owns: []string{"Kiln"}})
	manifests := template.Must(template.New("").Funcs(template.FuncMap{
		"icon": func() string { return base64.StdEncoding.EncodeToString([]byte(kilnIcon)) },
	}).ParseFiles("testdata/kiln.yaml.tmpl"))
	for _, version := range []string{"1.0.0", "2.0.0"} {
		for _, name := range []string{"csv", "Kiln"} {
			var text bytes.Buffer
			if err := manifests.ExecuteTemplate(&text, name, version); err != nil {
				t.Fatal(err)
			}
			files["kiln/"+version+"/manifests/"+name+".yaml"].Data = text.Bytes()
		}
	}
	dir := t.TempDir() + "/crafts"
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

// TestLifecycle takes an operator whose image is out of reach from the catalog to its removal.
func TestLifecycle(t *testing.T) {
	t.Parallel()
	up := testbed.Start(t, "--simulate-pods", "--catalog", kilnCatalog(t))
	b := newBrowser(t)
	b.open(up.Console())
	browseKiln(b)
	b.follow("#install")
	b.fill("Version", "1.0.0")
	b.see("kiln 1.0.0", "clay 1.0.0 Dependency of kiln.v1.0.0", "get: configmaps", "!secrets")
	b.inspect("install-with-dependency")
	b.follow("Install")
	b.see("kiln 1.0.0 is installed")
	editKiln(b, up)
	showManyChildren(b, up)
	actFromAnotherSite(b, up)
	upgradeKiln(b, up)

	b.goTo("/installed/operators/clay/uninstall")
	if b.see("kiln"); b.count("#confirm button:disabled") != 1 {
		t.Error("an operator that another depends on can be uninstalled")
	}
	b.goTo("/installed/operators/kiln")
	b.follow("Uninstall…")
	b.see("What stays", "kilns.fixtures.operon.dev")
	b.click("Delete its objects, and all that they run")
	b.fill("Type kiln to confirm", "klin")
	b.follow("Uninstall")
	b.see("That is not its name")
	b.inspect("uninstall")
	b.fill("Type kiln to confirm", "kiln")
	b.follow("Uninstall")
	b.see("kiln is uninstalled from namespace operators")
	b.goTo("/objects/Kiln.fixtures.operon.dev/small?ns=default")
	b.see("is not there", "Deleted")
	b.inspect("gone")

	up.Stop(t)
	b.see("No connection")
}

func (b *browser) mustNotHaveRun() {
	b.t.Helper()
	if ran := ask[string](b, "what has run", `() => window.ran ?? ""`); ran != "" {
		b.t.Errorf("a script in the %s has run at %s", ran, b.address())
	}
}

func browseKiln(b *browser) {
	b.goTo("/icons/kiln?ns=default")
	if b.mustNotHaveRun(); b.count(`rect[fill="#c2571a"]`) != 1 {
		b.t.Error("the bundle's icon is not served as a picture")
	}
	b.goTo("/catalog")
	b.fill("Category", "Crafts")
	b.see("1 operator", "Kiln <b>operator</b>", `<img src=x onerror=`)
	b.mustNotHaveRun()
	b.follow(".card")
	b.see("It fires pots. <script>", "Run me, a far picture, the manual", "Required APIs", "Clay", "2 releases")
	if b.mustNotHaveRun(); b.count(`main a[href^="https://kiln.invalid"], .prose strong`) != 2 || b.count(`a[href*="ran"], .prose img`) != 0 {
		b.t.Error("the description has lost its Markdown, or kept a link or a picture that it must not")
	}
	b.inspect("package-of-a-stranger")
}

func editKiln(b *browser, up *testbed.Up) {
	spec := func() string { return up.MustRun(b.t, "kubectl", "get", "kiln/small", "-o", "jsonpath={.spec}") }
	testbed.Eventually(b.t, "the kind's schema", func() error {
		if result := up.Run(b.t, "kubectl", "explain", "kiln.spec"); result.Code != 0 {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	b.goTo("/instances/Kiln.fixtures.operon.dev/new")
	b.see("In degrees Celsius.", "!Note")
	b.fill("Fuel", "gas")
	b.fill("Door code", "open sesame")
	b.click("Shelves")
	for range 2 {
		b.follow("Add to Shelves")
	}
	b.fill(`[id="spec.shelves[0].name"]`, "spare")
	b.fill(`[id="spec.shelves[1].name"]`, "top")
	b.fill(`[id="spec.shelves[1].glazed"]`, "true")
	b.inspect("form-with-list")
	b.follow("Remove Shelves 1")
	b.follow("Create")
	b.see("Its operator has reported nothing yet")
	if want := `{"code":"open sesame","fuel":"gas","heat":900,"note":"as given","shelves":[{"glazed":true,"name":"top"}]}`; spec() != want {
		b.t.Errorf("the form made %s, want %s", spec(), want)
	}

	b.follow("Edit")
	b.follow("YAML")
	text := strings.Replace(b.value("#text"), "heat: 900", "heat: 1200", 1)
	b.fill("#text", strings.Replace(text, "fuel:", "feul:", 1))
	b.follow("Save")
	b.see("Nothing was saved", `unknown field "spec.feul"`, "!managedFields")
	b.inspect("yaml-refused")
	b.fill("#text", text)
	up.MustRun(b.t, "kubectl", "patch", "kiln/small", "--type=merge", "-p", `{"spec": {"note": "meanwhile"}}`)
	b.follow("Save")
	b.see("spec.heat: 900 → 1200 by operon-console")
	if !strings.Contains(spec(), `"heat":1200,"note":"meanwhile"`) {
		b.t.Errorf("after two edits of different fields the spec is %s", spec())
	}
}

func showManyChildren(b *browser, up *testbed.Up) {
	uid := types.UID(up.MustRun(b.t, "kubectl", "get", "kiln/small", "-o", "jsonpath={.metadata.uid}"))
	var creating errgroup.Group
	creating.SetLimit(8)
	for i := range 900 {
		creating.Go(func() error {
			return up.Client.Create(b.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
				Namespace: "default", Name: fmt.Sprintf("pot-%03d", i), OwnerReferences: []metav1.OwnerReference{{APIVersion: bundletest.Group + "/v1", Kind: "Kiln", Name: "small", UID: uid}},
			}})
		})
	}
	if err := creating.Wait(); err != nil {
		b.t.Fatal(err)
	}
	up.Apply(b.t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: burner, ownerReferences: [{apiVersion: %s/v1, kind: Kiln, name: small, uid: %s}]},
  spec: {replicas: 2, selector: {matchLabels: {app: burner}}, template: {metadata: {labels: {app: burner}}, spec: {containers: [{name: c, image: images.invalid/burner}]}}}}
---
{apiVersion: v1, kind: Event, metadata: {name: smoke}, type: Warning, reason: Smoke, message: "<img src=x onerror=\"window.ran='Event'\">",
  involvedObject: {apiVersion: %[1]s/v1, kind: Kiln, namespace: default, name: small}}`, bundletest.Group, uid))
	b.see("ConfigMap 900 in all", "Page 1 of 90", "Deployment burner Healthy", "ReplicaSet burner-", "Pod burner-")
	b.use("Next")
	if b.see("Page 2 of 90", "ConfigMap pot-010", "!ConfigMap pot-009"); b.count(".node") > 20 {
		b.t.Errorf("the tree has %d nodes", b.count(".node"))
	}
	b.inspect("many-children")
	b.follow("#history")
	if b.see("ConfigMap 8 of 900", "<img src=x onerror="); b.count(".lane") > 20 {
		b.t.Errorf("the timeline has %d lanes", b.count(".lane"))
	}
	b.mustNotHaveRun()
	b.inspect("many-lanes")
	b.use("ConfigMap")
	b.see("ConfigMap 25 of 900")
	b.use("More lanes")
	b.see("First lanes")
	// The collector would take its time over them, when the object goes.
	up.MustRun(b.t, "kubectl", "delete", "--raw", "/api/v1/namespaces/default/configmaps?fieldSelector=metadata.name!=kube-root-ca.crt")
}

// actFromAnotherSite has a page on another port of loopback, to which the browser does send the cookie, post a form that is in order.
func actFromAnotherSite(b *browser, up *testbed.Up) {
	b.goTo("/objects/Kiln.fixtures.operon.dev/small/delete?ns=default")
	b.inspect("delete")
	target, seal := b.address(), b.value("[name=seal]")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method=post action="%s"><input name=seal value=%s><input name=name value=small><button>Win a prize</button></form>`, html.EscapeString(target), seal)
	}))
	defer other.Close()
	b.open(other.URL)
	b.follow("Win a prize")
	b.see("Only the console's own pages can make it act")
	up.MustRun(b.t, "kubectl", "get", "kiln/small")
}

func upgradeKiln(b *browser, up *testbed.Up) {
	b.goTo("/installed/operators/kiln/upgrade")
	b.click("Lift the pin to 1.0.0")
	if b.see("Upgrade from 1.0.0 to 2.0.0", "Refusal", "spec.heat", "default/small"); b.count("#confirm button:disabled") != 1 {
		b.t.Error("an upgrade that is refused can be confirmed")
	}
	b.inspect("upgrade-refused")
	b.click("Go on regardless")
	if b.see("Accepted"); b.count("#confirm button:disabled") != 0 {
		b.t.Error("an upgrade whose finding is accepted cannot be confirmed")
	}

	b.goTo("/installed")
	up.MustRun(b.t, "kubectl", "patch", "kiln/small", "--type=merge", "-p", `{"spec": {"heat": 800}}`)
	up.MustRun(b.t, "kubectl", "patch", "subscription/kiln", "-n", "operators", "--type=merge", "-p",
		`{"metadata": {"annotations": {"operon.dev/version": null}}, "spec": {"installPlanApproval": "Manual"}}`)
	b.see("Waiting for approval")
	b.inspect("installed")
	b.follow("#operator-operators-kiln a")
	b.inspect("operator-waiting")
	b.follow("Review and approve…")
	b.see("Findings", "spec.heat", "New permissions", "get: secrets", "- maximum: 1400", "+ maximum: 1000")
	b.inspect("approve")
	b.follow("Approve")
	b.see("kiln 2.0.0 now runs")
	b.follow("Open the operator")
	b.follow("Roll back…")
	b.see("Roll back from 2.0.0 to 1.0.0")
	b.inspect("rollback")
	b.follow("Roll back")
	b.see("kiln 1.0.0 now runs")
	b.goTo("/timeline?ns=operators&object=subscription/kiln&type=Revision")
	b.see("InstallSucceeded", "UpgradeSucceeded", "RollbackSucceeded")

	b.goTo("/installed/operators/kiln")
	up.MustRun(b.t, "kubectl", "label", "--overwrite", "namespace", "operators", "pod-security.kubernetes.io/enforce=restricted")
	up.MustRun(b.t, "kubectl", "delete", "pods", "-n", "operators", "-l", "app=kiln")
	b.see("!Healthy", "Deployment kiln")
	b.inspect("operator-unwell")
}
