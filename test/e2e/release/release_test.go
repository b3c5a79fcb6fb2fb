// Package release installs Operon in the ways that a user would, and runs it far from the checkout.
package release

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/version"
)

// shell runs a script in a folder, with this process's environment and some more.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func expect(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

// firstSteps returns an "up" that has shown its demo.
func firstSteps(t *testing.T, binary string) *testbed.Up {
	up := testbed.New(t)
	up.Binary = binary
	expect(t, up.MustRun(t, "version"), "operon v"+version.Operon, "Kubernetes v1.")
	up.Start(t, "--demo")
	shell(t, t.TempDir(), `"$operon" init memcached && cd memcached && go build ./...`, "operon="+binary, "XDG_DATA_HOME="+t.TempDir())
	testbed.Eventually(t, "the demo to end", func() error {
		if !strings.Contains(up.Stdout(), "Try next") {
			return errors.New(up.Stdout() + up.Stderr())
		}
		return nil
	})
	return up
}

func TestFromAnArchive(t *testing.T) {
	dist, home := t.TempDir(), filepath.Join(t.TempDir(), "mes outils")
	shell(t, "../../..", `make dist DIST="$dist"`, "dist="+dist)
	shell(t, dist, `sha256sum --check SHA256SUMS && mkdir "$home" && tar -xf operon_*.tar.gz -C "$home" --strip-components 1`, "home="+home)
	expect(t, shell(t, home, "grep '^====' THIRD_PARTY_LICENSES"), "k8s.io/kubernetes: LICENSE", "go.etcd.io/etcd/server/v3: LICENSE")
	up := firstSteps(t, filepath.Join(home, "operon"))

	env := []string{"PATH=" + home + ":" + os.Getenv("PATH"), "HOME=" + up.Home, "OPERON_DIR=" + up.Dir, "KUBECONFIG="}
	for line, want := range map[string]string{
		"operon kubectl operon list":                  "etcd-operator",
		"kubectl-operon install --help":               "kubectl operon install PACKAGE",
		"kubectl_complete-operon unins":               "uninstall",
		"operon __complete install ''":                "mysql-user-operator",
		"operon __complete status ''":                 "etcd-operator\n:4",
		"operon __complete list -n ''":                "operators",
		"operon __complete list -o ''":                "yaml",
		"operon __complete kubectl get etcdcluster d": "demo",
		"source <(operon completion bash); complete":  "__start_operon operon",
	} {
		expect(t, shell(t, up.Home, line, env...), want)
	}

	// The plugin goes where kubectl would, though an "up" runs.
	shell(t, up.Home, `mkdir -p .kube && echo '{current-context: far, contexts: [{name: far, context: {cluster: far}}], clusters: [{name: far, cluster: {server: "https://127.0.0.1:1"}}]}' >.kube/config`)
	expect(t, shell(t, up.Home, "operon list; operon __complete list --context ''; ! kubectl-operon list", env...), "etcd-operator", "far\n", "127.0.0.1:1")
}

func TestByGoInstall(t *testing.T) {
	const module = "github.com/operon-dev/operon"
	repository, bin := t.TempDir(), t.TempDir()
	env := []string{
		"repository=" + repository, "GOBIN=" + bin, "GOPRIVATE=" + module,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	shell(t, "../../..", `git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -cf - | tar -xf - -C "$repository"
		cd "$repository" && git init -qb main && git add . && git -c user.name=test -c user.email=test@example.com commit -qm "The checkout"`, env...)
	// Go would keep this made-up version for good, so it gets a cache of its own, with links to the modules that it has.
	shell(t, bin, `shared=$(go env GOMODCACHE)
		export GOMODCACHE=$cache GOFLAGS="$(go env GOFLAGS) -modcacherw"
		for below in . cache/download; do
			mkdir -p "$cache/$below/github.com"
			for entry in "$shared/$below"/* "$shared/$below"/github.com/*; do
				case ${entry#"$shared/$below/"} in cache | github.com | github.com/operon-dev) ;; *) ln -s "$entry" "$cache/${entry#"$shared/"}" ;; esac
			done
		done
		go install `+module+`/cmd/operon@main`, append(env, "cache="+t.TempDir())...)
	if err := os.RemoveAll(repository); err != nil {
		t.Fatal(err)
	}
	firstSteps(t, filepath.Join(bin, "operon"))
}
