package controlplane

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/operon-dev/operon/internal/kubeeffect"
	"github.com/operon-dev/operon/internal/pki"
	"github.com/operon-dev/operon/internal/updir"
)

const (
	certificateLifetime = 20 * 365 * 24 * time.Hour

	// The names under which the API server calls aggregated APIs and the node.
	frontProxyUser = "front-proxy-client"
	nodeClientUser = "kube-apiserver-node-client"
)

// The files in DIR/pki. A .pem file holds a key with its certificate, so that the two are written at once.
const (
	clusterAuthority    = "ca"
	frontProxyAuthority = "front-proxy-ca"
	servingFile         = "apiserver.pem"
	frontProxyFile      = "front-proxy-client.pem"
	nodeClientFile      = "node-client.pem"
	tokenKeyFile        = "service-account.key"
)

// credentials are the keys of one run. The authorities and the key that signs tokens last as long as the folder;
// certificates are issued anew at each start.
type credentials struct {
	folder    string
	authority *pki.Authority
	admin     *rest.Config
}

// prepareCredentials fills DIR/pki, and writes DIR/kubeconfig for the server at a URL.
func prepareCredentials(dir updir.Dir, server string) (*credentials, error) {
	c := &credentials{folder: dir.PKI()}
	err := os.MkdirAll(c.folder, 0o700)
	if err != nil {
		return nil, err
	}
	if c.authority, err = c.loadAuthority(clusterAuthority); err != nil {
		return nil, err
	}
	frontProxy, err := c.loadAuthority(frontProxyAuthority)
	if err != nil {
		return nil, err
	}
	if _, err := c.keep(tokenKeyFile, keyutil.MakeEllipticPrivateKeyPEM); err != nil {
		return nil, err
	}
	hosts := []string{loopback, "localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc"}
	if err := errors.Join(
		c.issue(servingFile, c.authority, pki.Request{Name: "kube-apiserver", Hosts: hosts}),
		c.issue(nodeClientFile, c.authority, pki.Request{Name: nodeClientUser, Client: true}),
		c.issue(frontProxyFile, frontProxy, pki.Request{Name: frontProxyUser, Client: true}),
	); err != nil {
		return nil, err
	}
	return c, c.writeKubeconfig(dir.Kubeconfig(), server)
}

func (c *credentials) path(name string) string { return filepath.Join(c.folder, name) }

// as returns the administrator's config for a part of the control plane, whose name then shows in managed fields.
func (c *credentials) as(part string) *rest.Config {
	config := rest.CopyConfig(c.admin)
	config.UserAgent = part
	return config
}

// keep returns a file's content, which it generates the first time.
func (c *credentials) keep(name string, generate func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(c.path(name))
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if data, err = generate(); err != nil {
		return nil, err
	}
	return data, updir.WriteFile(c.path(name), data)
}

// loadAuthority opens NAME.pem, and leaves its certificate alone in NAME.crt.
func (c *credentials) loadAuthority(name string) (*pki.Authority, error) {
	data, err := c.keep(name+".pem", func() ([]byte, error) {
		authority, err := pki.NewAuthority("operon-"+name, certificateLifetime)
		if err != nil {
			return nil, err
		}
		return slices.Concat(authority.Cert, authority.Key), nil
	})
	if err != nil {
		return nil, err
	}
	_, key := pem.Decode(data)
	authority, err := pki.LoadAuthority(pki.KeyPair{Cert: data[:len(data)-len(key)], Key: key})
	if err != nil {
		return nil, fmt.Errorf("%s is damaged; restore it, or delete it to have a new one made: %w", c.path(name+".pem"), err)
	}
	return authority, updir.WriteFile(c.path(name+".crt"), authority.Cert)
}

func (c *credentials) issue(name string, authority *pki.Authority, request pki.Request) error {
	request.Lifetime = certificateLifetime
	pair, err := authority.Issue(request)
	if err != nil {
		return err
	}
	return updir.WriteFile(c.path(name), slices.Concat(pair.Cert, pair.Key))
}

func (c *credentials) writeKubeconfig(path, server string) error {
	pair, err := c.authority.Issue(pki.Request{
		Name: "operon-admin", Groups: []string{user.SystemPrivilegedGroup}, Client: true, Lifetime: certificateLifetime,
	})
	if err != nil {
		return err
	}
	c.admin = kubeeffect.Config(&rest.Config{
		Host:               server,
		TLSClientConfig:    rest.TLSClientConfig{CAData: c.authority.Cert, CertData: pair.Cert, KeyData: pair.Key},
		QPS:                -1,
		DisableCompression: true,
	})
	const name = updir.Context
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: c.authority.Cert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return updir.WriteFile(path, data)
}
