package test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"golang.org/x/oauth2"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/testbed"
)

// The pages themselves are tested in a browser, in e2e/console.

func TestLocalConsoleLetsInOnlyItsLink(t *testing.T) {
	t.Parallel()
	up := simulated.Get(t)
	link := up.Console()
	v := testbed.NewVisitor(t, link)
	for _, path := range []string{"/catalog", "/icons/etcd-operator", "/?token=", "/?token=guess"} {
		v.Get(path).Expect(http.StatusUnauthorized, "has opened its link")
	}
	if page := v.Get(link).Expect(http.StatusOK, "etcd-operator"); !strings.HasPrefix(link, "http://127.0.0.1:") ||
		holdsAll(page.Header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'") != nil {
		t.Errorf("%s answers with %v", page.URL, page.Header)
	}
	namespace := up.Namespace(t)
	up.Apply(t, "{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {k: aHVzaC1odXNo}}", "-n", namespace)
	for _, kind := range []string{"Secret", "secret"} {
		mustLack(t, v.Get("/objects/"+kind+"/key?ns="+namespace).Expect(http.StatusOK, "k: (hidden").Text, "aHVzaC1odXNo")
	}
	v.Get("/catalog?ns=No/Name").Expect(http.StatusBadRequest, "is not the name of a namespace")
	v.Post("/catalog/etcd-operator/install?in="+namespace, "seal", "of another plan").Expect(http.StatusOK, `id="confirm"`)
	for name, value := range map[string]string{"Host": "elsewhere.invalid", "Origin": "http://elsewhere.invalid", "Sec-Fetch-Site": "same-site"} {
		v.Header = http.Header{name: {value}}
		v.Post("/catalog/etcd-operator/install").Expect(http.StatusForbidden)
	}
	_, token, _ := strings.Cut(link, "token=")
	if log, err := os.ReadFile(filepath.Join(up.Dir, "logs", "manager.log")); err != nil || strings.Contains(string(log), token) {
		t.Errorf("the token is in the log, or: %v", err)
	}
	if result := up.Run(t, "console", "--listen", "127.0.0.1:0"); result.Code != 2 || !strings.Contains(result.Stderr, "stays on loopback") {
		t.Errorf("--listen without --shared: %s", result)
	}
}

// A provider is an OIDC one with a single user, who is always signed in. Her ID tokens must be renewed at once.
type provider struct {
	*httptest.Server
	key *ecdsa.PrivateKey

	mu sync.Mutex
	// asked holds the parameters of the latest request for a code.
	asked   url.Values
	revoked bool
}

func startProvider(t *testing.T) *provider {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	p, routes := &provider{key: key}, http.NewServeMux()
	documents := &oidctest.Server{Algorithms: []string{oidc.ES256}, PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: oidc.ES256}}}
	routes.Handle("/", documents)
	routes.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.asked = r.URL.Query()
		http.Redirect(w, r, p.asked.Get("redirect_uri")+"?code=c&state="+p.asked.Get("state"), http.StatusFound)
	})
	routes.HandleFunc("/token", p.grant)
	p.Server = httptest.NewTLSServer(routes)
	t.Cleanup(p.Close)
	documents.SetIssuer(p.URL)
	return p
}

func (p *provider) grant(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, secret, _ := r.BasicAuth()
	if proven := oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) == p.asked.Get("code_challenge"); p.revoked || secret != "hush" || !proven && r.FormValue("refresh_token") != "again" {
		http.Error(w, "no", http.StatusBadRequest)
		return
	}
	// The client renews a token that has less than ten seconds left.
	claims := fmt.Sprintf(`{"iss": %q, "aud": "console", "sub": "ann", "nonce": %q, "exp": %d}`, p.URL, p.asked.Get("nonce"), time.Now().Unix()+9)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]string{"access_token": "unused", "refresh_token": "again", "id_token": oidctest.SignIDToken(p.key, "k", oidc.ES256, claims)})
}

// front returns a kubeconfig for the API server as it would be if it trusted the provider, which that of "up" cannot be told to.
func (p *provider) front(t *testing.T, up *testbed.Up) string {
	keys := oidc.NewRemoteKeySet(oidc.ClientContext(t.Context(), p.Client()), p.URL+"/keys")
	verifier := oidc.NewVerifier(p.URL, keys, &oidc.Config{ClientID: "console", SupportedSigningAlgs: []string{oidc.ES256}})
	target, errTarget := url.Parse(up.Config.Host)
	transport, err := rest.TransportFor(up.Config)
	if err := errors.Join(errTarget, err); err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = transport
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); token != "of-the-administrator" {
			identity, err := verifier.Verify(r.Context(), token)
			if err != nil {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			r.Header.Set("Impersonate-User", identity.Subject)
		}
		r.Header.Del("Authorization")
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return filepath.Join(writeFolder(t, map[string]string{"kubeconfig": fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
		clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: u, user: {token: of-the-administrator}}]}`, server.URL)}), "kubeconfig")
}

func writeFolder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestSharedConsoleSignsInByOIDC(t *testing.T) {
	t.Parallel()
	up, p := simulated.Get(t), startProvider(t)
	namespace := up.Namespace(t)
	up.MustRun(t, "kubectl", "create", "rolebinding", "ann", "--clusterrole=view", "--user=ann", "-n", namespace)
	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil || free.Close() != nil {
		t.Fatal(err)
	}
	credentials := writeFolder(t, map[string]string{"client-secret": "hush\r\n", "ca.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate().Raw}))})
	v := testbed.NewVisitor(t, up.ServeConsole(t, "--shared", "--kubeconfig", p.front(t, up), "--listen", free.Addr().String(), "--url", "http://"+free.Addr().String(),
		"--oidc-issuer", p.URL, "--oidc-client-id", "console", "--credentials", credentials))
	v.Transport = p.Client().Transport

	v.Get("/catalog").Expect(http.StatusOK, "Sign in to Operon", "/oidc/start")
	v.Post("/signin", "token", "a guess").Expect(http.StatusUnauthorized, "does not accept that token")
	v.Get("/oidc/callback?code=c&state=").Expect(http.StatusUnauthorized, "was not begun in this browser")
	mine := "/timeline?ns=" + namespace
	v.Get("/oidc/start?next="+url.QueryEscape(mine)).Expect(http.StatusOK, ">ann<", "What happened in namespace "+namespace)
	v.Get("/timeline?ns=olm").Expect(http.StatusForbidden, "You may not see this")
	for _, elsewhere := range []string{"//127.0.0.1:1/", "http://127.0.0.1:1/", `/\127.0.0.1:1/`} {
		if page := v.Get("/oidc/start?next=" + url.QueryEscape(elsewhere)); page.URL.Host != free.Addr().String() || page.URL.Path != "/catalog" {
			t.Errorf("a sign-in that was to lead to %s has led to %s", elsewhere, page.URL)
		}
	}
	p.mu.Lock()
	p.revoked = true
	p.mu.Unlock()
	v.Get(mine).Expect(http.StatusOK, "Sign in to Operon")
}
