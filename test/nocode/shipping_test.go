package nocode

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
)

func TestAShippedOperatorFollowsItsSource(t *testing.T) {
	a := newAuthor(t, "shipped")
	site := sourcetest.NewSite(t, sourcetest.Private)
	a.init("--helm", a.copyOf("shop"))
	a.operon("generate", "--check")
	a.operon("build", "--load")
	for _, format := range []string{"bundle", "helm", "yaml"} {
		a.operon("package", "--format", format)
	}
	a.operon("catalog", "validate", "dist/bundle")
	a.up.MustRun(t, "kubectl", "apply", "--server-side", "-f", filepath.Join(a.dir, "dist", "shipped.yaml"))
	a.kubectl("wait", "crd/"+a.kind, "--for=condition=Established")
	a.set("")
	a.awaitRevision(1, "1.0.0")

	t.Log("A new release needs no new operator.")
	a.operon("init", "--helm", a.copyOf("shop", "1.0.0", "1.1.0"))
	a.operon("init", "--helm", a.copyOf("shop", "1.0.0", "2.0.0-rc.1"))
	check(t, os.WriteFile(filepath.Join(a.dir, "releases", "channels.yaml"), []byte("\uFEFFnext: 2.0.0-rc.1\r\n"), 0o600))
	a.operon("package", "--format", "releases", "-o", site.Dir)
	admin := a.in("shipped-system")
	admin.kubectl("create", "secret", "generic", "shipped-source",
		"--from-literal=username="+sourcetest.User, "--from-literal=password="+sourcetest.Password, "--from-literal=ca.crt="+string(site.Authority))
	admin.kubectl("set", "env", "deployment/shipped", "OPERON_SOURCE="+site.URL)
	a.awaitRevision(2, "1.1.0")
	a.awaitCondition("SourceAvailable", "Available")

	t.Log("The last good copy serves a new process while the source is down.")
	site.Fail(sourcetest.Down)
	admin.kubectl("rollout", "restart", "deployment/shipped")
	a.awaitCondition("SourceAvailable", "SourceUnavailable", "503")
	a.set("channel: next")
	a.awaitRevision(3, "2.0.0-rc.1")
	a.set("channel: nightly")
	a.await("SourceUnavailable", "the channels are next, stable")
}

func TestInitRefusesWhatItCannotUse(t *testing.T) {
	a := newAuthor(t, "refused")
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"--helm", "absent"}, 1, "there is no such file or folder"},
		{[]string{"--helm", a.copyOf("widgets")}, 1, "it has no Chart.yaml"},
		{[]string{"--manifests", a.copyOf("shop")}, 1, "name it with --helm"},
		{[]string{"--helm", a.copyOf("shop", "replicas: 1", "replicas: [1")}, 1, "values.yaml"},
		{[]string{"--helm", a.copyOf("shop"), "--allow", "root"}, 2, `"root" is no allowance`},
	} {
		result := a.try(append([]string{"init", "made"}, c.args...)...)
		a.mustSay(result.Stderr, c.says)
		if left, _ := os.ReadDir(a.dir); result.Code != c.code || len(left) > 0 {
			t.Errorf("%s\nand it has left %v", result, left)
		}
	}
}
