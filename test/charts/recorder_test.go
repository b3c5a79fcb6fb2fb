package charts

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// A recorder stands between the operator and the API server, and keeps the writes that the server accepted.
// Only there can what was applied be seen: a stored object also has the server's defaults and others' fields.
type recorder struct {
	// kubeconfig is the administrator's, by way of the recorder.
	kubeconfig string

	mu     sync.Mutex
	writes []write
}

// A write is one request of the operator's.
type write struct {
	method, path, contentType string
	body                      []byte
}

func record(t *testing.T, admin *rest.Config) *recorder {
	t.Helper()
	r := &recorder{kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	target := must(url.Parse(admin.Host))
	asAdmin, asCaller := must(rest.TransportFor(admin)), must(rest.TransportFor(rest.AnonymousClientConfig(admin)))
	adminToken := "Bearer " + r.kubeconfig
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:       func(request *httputil.ProxyRequest) { request.SetURL(target) },
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		Transport: roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Header.Get("Authorization") == adminToken {
				request.Header.Del("Authorization")
				return asAdmin.RoundTrip(request)
			}
			return r.forward(asCaller, request)
		}),
	})
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "recorded",
		Contexts:       map[string]*clientcmdapi.Context{"recorded": {Cluster: "recorded", AuthInfo: "recorded"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"recorded": {Server: server.URL, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"recorded": {Token: strings.TrimPrefix(adminToken, "Bearer ")}},
	}, r.kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func (r *recorder) forward(server http.RoundTripper, request *http.Request) (*http.Response, error) {
	if request.Body == nil || request.URL.Query().Has("dryRun") {
		return server.RoundTrip(request)
	}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	request.Body = io.NopCloser(bytes.NewReader(body))
	response, err := server.RoundTrip(request)
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.writes = append(r.writes, write{request.Method, request.URL.Path, request.Header.Get("Content-Type"), body})
	}
	return response, err
}

func (r *recorder) recorded() []write {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.writes)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
