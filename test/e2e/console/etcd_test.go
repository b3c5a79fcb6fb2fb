package console

import (
	"flag"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/testbed/etcdbed"
)

var readmePicture = flag.String("readme-picture", "", "`file` to write the README's screenshot to")

// TestEtcd goes from an empty cluster to a repaired etcd, as its administrator and then as tenants.
func TestEtcd(t *testing.T) {
	t.Parallel()
	up := testbed.Start(t)
	b := newBrowser(t)
	b.open(strings.Split(up.Console(), "?")[0])
	b.see("lets in only a browser that has opened its link")
	b.inspect("locked")
	b.open(up.Console())
	if strings.Contains(b.address(), "token") {
		t.Errorf("the token stays in the address, %s", b.address())
	}
	visitEmptyPages(b)
	installEtcd(b)
	createCluster(b, "default")
	loseMember(b, up, "default")
	zoomTimeline(b)
	if *readmePicture != "" {
		b.photograph(*readmePicture, chromedp.CaptureScreenshot())
	}

	up.MustRun(t, "kubectl", "create", "namespace", "shop")
	up.MustRun(t, "kubectl", "wait", "--for=create", "serviceaccount/default", "-n", "shop")
	b.open(up.ServeConsole(t, "--kubeconfig", up.Account(t, "shop", "editor", "edit").Kubeconfig))
	b.see("Operators that namespace shop can install", "system:serviceaccount:shop:editor", "etcd-operator", "Installed")
	b.inspect("tenant-catalog")
	b.follow("Installed")
	b.follow(".named")
	b.see("It serves this namespace from operators", "EtcdCluster", "!Uninstall", "!Upgrade")
	b.inspect("tenant-operator")
	b.goTo("/catalog/mysql-user-operator/install")
	b.see("Install MySQL")
	if b.inspect("tenant-install"); b.count("#confirm button:disabled") != 1 {
		t.Error("a tenant who may not subscribe is offered an install")
	}
	createCluster(b, "shop")
	loseMember(b, up, "shop")
	b.see("Secret/demo-client")
	for _, path := range []string{"/timeline?ns=default", "/timeline?ns=*", "/objects/EtcdCluster.etcd.operon.dev/demo?ns=default", "/installed?ns=olm"} {
		b.goTo(path)
		b.see("You may not see this", "!MemberRemoved")
	}
	b.inspect("forbidden")

	// The role view reads no Secrets, and changes nothing.
	shared := up.ServeConsole(t, "--shared")
	b.open(shared + "/timeline?object=etcdcluster/demo")
	b.fill("Bearer token", "not-a-token")
	b.follow("Sign in with the token")
	b.see("does not accept that token")
	b.inspect("sign-in")
	b.fill("Bearer token", up.Account(t, "shop", "viewer", "view").Token)
	b.follow("Sign in with the token")
	b.see("system:serviceaccount:shop:viewer", "MemberRemoved", "!Secret/demo-client")
	b.goTo("/objects/EtcdCluster.etcd.operon.dev/demo")
	b.see("Everything is as specified", "Not shown, since you may not list them: Role, RoleBinding, Secret", "!Edit", "!Delete…")
	b.follow("Sign out")
	b.see("Sign in to Operon")
	b.goTo("/catalog")
	b.see("Sign in to Operon")
}

func visitEmptyPages(b *browser) {
	b.follow("Installed")
	b.see("No operator is installed yet", "Browse the catalog")
	b.inspect("installed-empty")
	b.follow("Instances")
	b.see("No operator offers a kind here")
	b.inspect("instances-empty")
	b.goTo("/timeline?ns=kube-public")
	b.see("Nothing that you may see happened in this time")
	b.inspect("timeline-empty")
	b.goTo("/nowhere")
	b.see("There is no such page")
	b.goTo("/")
}

// installEtcd uses the keyboard alone.
func installEtcd(b *browser) {
	b.see("3 operators", "CoreDNS", "etcd-operator")
	b.inspect("catalog")
	b.press("/nothing like it")
	b.see("No operator matches", "clear the filters")
	b.inspect("catalog-no-match")
	b.fill("Search the catalog", "key-value")
	b.see("1 operator", "!CoreDNS")
	b.press(strings.Repeat(kb.Tab, 4) + kb.Enter) // past the filters
	b.see("Provided APIs", "EtcdCluster", "Channels", "stable")
	b.inspect("package")
	b.follow("#install")
	b.see("No other operator has to be installed", "Permissions", "ServiceAccount operators/etcd-operator may", "create Subscription operators/etcd-operator")
	b.inspect("install")
	b.follow("Install")
	b.see("etcd-operator 0.1.0 is installed in namespace operators")
	b.inspect("task")
	b.follow("Open the operator")
	b.see("Healthy", "Revisions", "InstallSucceeded")
	b.inspect("operator")
}

func createCluster(b *browser, namespace string) {
	b.follow("Instances")
	b.see("There is no instance here yet")
	b.inspect("instances-none")
	b.follow("Create EtcdCluster")
	if name, in, size := b.value("Name"), b.value(`[id="metadata.namespace"]`), b.value("Size"); name != "demo" || in != namespace || size != "3" {
		b.t.Errorf("the form begins with %s/%s of size %s, and not with the operator's example", in, name, size)
	}
	b.inspect("form")
	b.fill("Size", "99")
	b.follow("Create")
	b.see("Nothing was saved", "spec.size")
	if b.inspect("form-refused"); b.count(`[id="spec.size"][aria-invalid]`) != 1 || b.value("Size") != "99" {
		b.t.Error("the refusal is not shown at its field, or the field has lost what was typed")
	}
	b.fill("Size", "3")
	b.follow("Check")
	b.see("The API server accepts it", "+ size: 3")
	b.inspect("form-checked")
	b.follow("Create")
	b.see("Everything is as specified", "QuorumAnswers", "Secret demo-client")
	b.inspect("instance")
	b.follow("Instances")
	b.see("demo", "Healthy")
	b.inspect("instances")
	b.follow("demo")
}

// loseMember begins on the cluster's page. The timeline must show the loss and the repair with no reload.
func loseMember(b *browser, up *testbed.Up, namespace string) {
	b.follow("#history")
	b.see("EtcdCluster/demo and all that it has owned", "MemberPromoted", "!MemberRemoved")
	cluster := etcdbed.Named(b.t, up, namespace, "demo")
	lost := cluster.AwaitReady()[1]
	cluster.Destroy(lost)
	b.see("MemberRemoved", "Removed "+lost.Name, "Promoted demo-4 to a voter")
	cluster.AwaitReady(lost)
	if b.inspect("timeline-of-" + namespace); b.count("#lanes .track .warning") == 0 {
		b.t.Error("no lane marks the loss as a warning")
	}
}

func zoomTimeline(b *browser) {
	parameter := func(name string) string {
		address, _ := url.Parse(b.address())
		return address.Query().Get(name)
	}
	b.click("Warnings")
	b.see("Ready=False", "!MemberPromoted")
	b.click("Warnings")
	b.use("The last 5m")
	b.see("The last 5m")
	b.press("-")
	b.see("The last 10m")
	lanes := b.boxOf("#backdrop")
	b.do(chromedp.DragAndDropXY(lanes.X+lanes.Width/10, lanes.Y+10, lanes.X+lanes.Width/5, lanes.Y+10))
	if b.see("Nothing that you may see happened", "!Live"); parameter("until") == "" {
		b.t.Errorf("a drag led to %s", b.address())
	}
	b.do(chromedp.Evaluate[chromedp.Void](`history.back()`))
	b.see("The last 10m", "MemberRemoved")
	b.fill("Search the entries", "removed demo-")
	b.see("MemberRemoved", "!MemberPromoted")
	b.use("Link to this view")
	b.see("!Live")
	b.open(b.address())
	b.see("MemberRemoved", "!MemberPromoted", "!Live")
	b.fill("From", "the other day"+kb.Tab)
	b.see(`Cannot read "the other day" as a time`)
	b.goTo("/timeline")
	b.see("What happened in this cluster", "Subscription", "Deployment")
	b.inspect("timeline")
}
