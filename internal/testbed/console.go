package testbed

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

var consoleLine = regexp.MustCompile(`(?m)^console: (\S+)$`)

// Console returns the link that the last "up" has printed.
func (u *Up) Console() string { return consoleLine.FindStringSubmatch(u.Stdout())[1] }

// ServeConsole runs "operon console" until the test ends, and returns the link that it prints.
func (c *Target) ServeConsole(t testing.TB, flags ...string) string {
	t.Helper()
	cmd := c.Command(t.Context(), append([]string{"console"}, flags...)...)
	var complaints strings.Builder
	cmd.Stderr, cmd.Cancel = &complaints, func() error { return cmd.Process.Signal(os.Interrupt) }
	out, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _ = cmd.Wait(); !cmd.ProcessState.Success() { // the error is the context's either way
			t.Errorf("the console ended with %s:\n%s", cmd.ProcessState, &complaints)
		}
	})
	line, _ := bufio.NewReader(out).ReadString('\n')
	link := consoleLine.FindStringSubmatch(line)
	if link == nil {
		t.Fatalf("the console printed %q", line)
	}
	return link[1]
}

// An Account is a service account's credentials.
type Account struct{ Token, Kubeconfig string }

// Account makes one that has a ClusterRole in its namespace, and nothing else.
func (c *Target) Account(t testing.TB, namespace, name, role string) Account {
	t.Helper()
	named := metav1.ObjectMeta{Namespace: namespace, Name: name}
	account, token := &corev1.ServiceAccount{ObjectMeta: named}, &authenticationv1.TokenRequest{}
	if err := errors.Join(
		c.Client.Create(t.Context(), account),
		c.Client.Create(t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: name}},
		}),
		c.Client.SubResource("token").Create(t.Context(), account, token),
	); err != nil {
		t.Fatal(err)
	}
	a := Account{Token: token.Status.Token, Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	if err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"cluster": {Server: c.Config.Host, CertificateAuthority: c.Config.CAFile, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"me": {Token: a.Token}},
		Contexts:       map[string]*clientcmdapi.Context{"mine": {Cluster: "cluster", AuthInfo: "me", Namespace: namespace}},
		CurrentContext: "mine",
	}, a.Kubeconfig); err != nil {
		t.Fatal(err)
	}
	return a
}
