package sources

import (
	"testing"

	"k8s.io/kubernetes/pkg/credentialprovider"
)

func TestLoginsStayWithTheirHost(t *testing.T) {
	t.Parallel()
	var keyring credentialprovider.BasicDockerKeyring
	keyring.Add(nil, credentialprovider.DockerConfig{"https://index.docker.io/v1/": {Username: "hub"}, "git.example.com/team": {Username: "team"}})
	for address, want := range map[string]string{
		"docker.io/team/name": "hub", "git.example.com/team/name.git": "team",
		"git.example.com/other": "", "git.example.com:8443/team/name": "", "git.example.com": "", "localhost/name": "",
	} {
		var got string
		for _, login := range loginsFor(&keyring, address) {
			got += login.Username
		}
		if got != want {
			t.Errorf("%s gets the login %q, want %q", address, got, want)
		}
	}
}
