package test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// TestLayers checks what each package links, directly or not, and what the operators import directly.
func TestLayers(t *testing.T) {
	t.Parallel()
	const module = "github.com/operon-dev/operon/"
	for _, rule := range []struct {
		name string
		// field is Deps or Imports. The patterns apply to paths without the module's.
		field, packages, exceptPackages, forbidden, allowed string
	}{
		{
			name:  "only the command links the server",
			field: "Deps", packages: ``, exceptPackages: `^(cmd/operon|internal/cli|internal/controlplane(/.*)?)$`,
			forbidden: `^(internal/controlplane|k8s.io/kubernetes/cmd)`, allowed: `^$`,
		},
		{
			name:  "etcd, instance, effect and what runs etcd without a cluster import nothing of Kubernetes",
			field: "Deps", packages: `^(etcd|instance|effect|internal/standalone|examples/etcd-standalone)(/|$)`, exceptPackages: `^instance/pod(/|$)`,
			forbidden: `^(sigs\.)?k8s\.io/`, allowed: `^k8s\.io/utils`,
		},
		{
			name:  "an operator with no aggregated API links no API server library",
			field: "Deps", packages: `^operator$`, exceptPackages: `^$`,
			forbidden: `^k8s\.io/apiserver/pkg/server`, allowed: `^$`,
		},
		{
			name:  "data goes one way: what makes, reads and judges releases knows nothing of what acts on a cluster",
			field: "Deps", packages: `^internal/(manifest|generate|packaging|bundle|catalog|mirror|resolve|preflight)(/|$)`, exceptPackages: `^$`,
			forbidden: `^internal/(lifecycle|release|admin|deploy|takeover|timeline|console)(/|$)`, allowed: `^$`,
		},
		{
			name:  "the manager knows nothing of its commands and its console",
			field: "Deps", packages: `^internal/lifecycle(/|$)`, exceptPackages: `^$`,
			forbidden: `^internal/(admin|console|timeline/.*)$`, allowed: `^$`,
		},
		{
			name:  "our operators and the example of embedding use only the public packages",
			field: "Imports", packages: `^(operators|examples/etcd-standalone)(/|$)`, exceptPackages: `^$`,
			forbidden: `(^|/)internal/`, allowed: `^operators/[^/]+/internal/`,
		},
	} {
		t.Run(rule.name, func(t *testing.T) {
			listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .`+rule.field+` " "}}`, module+"...").Output()
			if err != nil {
				t.Fatalf("go list: %v", err)
			}
			packages, exceptPackages := regexp.MustCompile(rule.packages), regexp.MustCompile(rule.exceptPackages)
			forbidden, allowed := regexp.MustCompile(rule.forbidden), regexp.MustCompile(rule.allowed)
			checked := 0
			for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "")) {
				paths := strings.Fields(line)
				if !packages.MatchString(paths[0]) || exceptPackages.MatchString(paths[0]) {
					continue
				}
				checked++
				for _, used := range paths[1:] {
					if forbidden.MatchString(used) && !allowed.MatchString(used) {
						t.Errorf("%s uses %s", paths[0], used)
					}
				}
			}
			if checked == 0 {
				t.Error("the rule covers no package")
			}
		})
	}
}
