package controlplane

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/operon-dev/operon/internal/updir"
)

// The sample has the files that outlive a start. Its keys guard nothing, and its authorities last until the year 9999.
func TestOpensFormat1Keys(t *testing.T) {
	const sample = "testdata/format-1"
	dir := updir.Dir(t.TempDir())
	check(t, os.CopyFS(string(dir), os.DirFS(sample)))
	c, err := prepareCredentials(dir, "https://127.0.0.1:39225")
	check(t, err)
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		check(t, err)
		return data
	}
	kept := func(name string) []byte { return read(filepath.Join(sample, "pki", name)) }
	for _, name := range []string{"ca.pem", "ca.crt", "front-proxy-ca.pem", "front-proxy-ca.crt", "service-account.key"} {
		if !bytes.Equal(read(c.path(name)), kept(name)) {
			t.Errorf("%s has changed", name)
		}
	}
	_, err = keyutil.PrivateKeyFromFile(c.path(tokenKeyFile))
	check(t, err)
	admin, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig())
	check(t, err)
	if !bytes.Equal(admin.CAData, kept("ca.crt")) {
		t.Error("the kubeconfig trusts another authority")
	}
	for holder, issued := range map[string]struct {
		pem       []byte
		authority string
	}{
		"operon-admin":   {admin.CertData, "ca.crt"},
		"kube-apiserver": {read(c.path(servingFile)), "ca.crt"},
		nodeClientUser:   {read(c.path(nodeClientFile)), "ca.crt"},
		frontProxyUser:   {read(c.path(frontProxyFile)), "front-proxy-ca.crt"},
	} {
		chain, err := cert.ParseCertsPEM(issued.pem)
		check(t, err)
		roots, err := cert.NewPoolFromBytes(kept(issued.authority))
		check(t, err)
		if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err != nil || chain[0].Subject.CommonName != holder {
			t.Errorf("the certificate of %s is for %s: %v", holder, chain[0].Subject, err)
		}
	}
}
