// Package serving is the one TLS server of an operator's webhooks and aggregated APIs, and its certificate.
package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/operon-dev/operon/internal/declared"
)

const (
	// OpenAPIPath is all that aggregated APIs register by name. Any other path but conversion's is an admission webhook's.
	OpenAPIPath = "/openapi/"

	// disabledPort is how controller-runtime is told to serve nothing.
	disabledPort = -1
	// maxRequestSize is for conversion, which controller-runtime does not bound. One request may hold a whole list.
	maxRequestSize = 256 << 20
)

// Options say where a [Server] listens and where its certificate comes from.
type Options struct {
	// Operator is the operator's name.
	Operator string
	// Address is host:port, or "0" to serve nothing. It is empty if there is no port that could be reached.
	Address string
	// CertificateDir holds the certificate, unless Service has a name.
	CertificateDir string
	// Service is the one to keep a certificate for.
	Service client.ObjectKey
}

// A Server is controller-runtime's, with a certificate found or made for it.
// A Manager starts it only if something has asked for it, and then on every replica and before any cache.
type Server struct {
	*webhook.DefaultServer
	options Options
	mgr     manager.Manager
	leaving atomic.Bool

	mu         sync.Mutex
	registered bool
	served     declared.Serving
}

// New returns a Server for a Manager's options. Call [Server.Attach] once the Manager is made.
func New(options Options) (*Server, error) {
	inner := webhook.Options{CertDir: options.CertificateDir, Port: disabledPort}
	if options.Address != "" && options.Address != "0" {
		host, port, err := net.SplitHostPort(options.Address)
		number, badPort := strconv.ParseUint(port, 10, 16)
		if err != nil || badPort != nil || number == 0 {
			return nil, fmt.Errorf("--%s is %q, and must be like :%d, or 0 to serve nothing", declared.BindAddressFlag, options.Address, declared.ServingPort)
		}
		inner.Host, inner.Port = host, int(number)
	}
	return &Server{DefaultServer: &webhook.DefaultServer{Options: inner}, options: options, served: declared.Serving{Operator: options.Operator}}, nil
}

// Attach has the Manager's readiness wait for the Server, should anything be registered with it.
func (s *Server) Attach(mgr manager.Manager) error {
	s.mgr = mgr
	return awaitForReadiness(mgr, s)
}

func awaitForReadiness(mgr manager.Manager, server webhook.Server) error {
	return mgr.AddReadyzCheck("webhooks", server.StartedChecker())
}

// Register implements webhook.Server.
func (s *Server) Register(path string, hook http.Handler) {
	s.DefaultServer.Register(path, s.sendingAway(bounded(hook)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.registered = true
	s.served.Admission = s.served.Admission || path != declared.ConversionPath && path != OpenAPIPath
}

func bounded(hook http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.ContentLength > maxRequestSize {
			http.Error(w, fmt.Sprintf("the request is larger than the operator's limit of %d MiB", maxRequestSize>>20), http.StatusRequestEntityTooLarge)
			return
		}
		http.MaxBytesHandler(hook, maxRequestSize).ServeHTTP(w, request)
	})
}

// StartedChecker implements webhook.Server. A Server that has nothing to serve has nothing to wait for.
func (s *Server) StartedChecker() healthz.Checker {
	listening := s.DefaultServer.StartedChecker()
	return func(request *http.Request) error {
		s.mu.Lock()
		registered := s.registered
		s.mu.Unlock()
		if !registered {
			return nil
		}
		return listening(request)
	}
}

// Start implements webhook.Server. It listens only once it has a certificate that its callers trust.
func (s *Server) Start(ctx context.Context) error {
	var err error
	switch {
	case s.options.Address == "":
		err = fmt.Errorf("the Pod does not declare port %d; add it to the container's ports", declared.ServingPort)
	case s.Options.Port == disabledPort:
	case s.options.Service.Name != "":
		err = s.startSelfManaged(ctx)
	default:
		if err = checkCertificateDir(s.options.CertificateDir); err == nil {
			err = s.DefaultServer.Start(ctx)
		}
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("serve webhooks and APIs: %w", err)
	}
	return nil
}

func checkCertificateDir(dir string) error {
	certificate, key := filepath.Join(dir, corev1.TLSCertKey), filepath.Join(dir, corev1.TLSPrivateKeyKey)
	if _, err := os.Stat(certificate); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no certificate in %s. Use \"operon run\" on your own machine; in a cluster, pass --%s with the name of "+
			"the operator's Service to have a certificate made, or --%s with a folder that holds %s and %s",
			dir, declared.ServiceFlag, declared.CertificateDirFlag, corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	}
	if _, err := tls.LoadX509KeyPair(certificate, key); err != nil {
		return fmt.Errorf("read the certificate in %s: %w", dir, err)
	}
	return nil
}

func (s *Server) startSelfManaged(ctx context.Context) error {
	api, err := client.NewWithWatch(s.mgr.GetConfig(), client.Options{HTTPClient: s.mgr.GetHTTPClient(), Mapper: s.mgr.GetRESTMapper()})
	if err != nil {
		return err
	}
	s.mu.Lock()
	served := s.served
	s.mu.Unlock()
	if Handler(s, declared.ConversionPath) != nil {
		others, err := otherConvertedCRDs(ctx, s.mgr, api)
		if err != nil {
			return err
		}
		served.ConvertedCRDs = slices.Concat(served.ConvertedCRDs, others)
	}
	k := &keeper{api: api, service: s.options.Service, callers: served.Callers(), log: s.mgr.GetLogger()}
	if err := k.prepare(ctx); err != nil {
		return err
	}
	s.Options.TLSOpts = append(s.Options.TLSOpts, func(config *tls.Config) { config.GetCertificate = k.certificate })
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { k.run(ctx); return nil })
	group.Go(func() error { return s.DefaultServer.Start(ctx) })
	return group.Wait()
}

// Handler returns what serves exactly this pattern, or nil.
func Handler(server webhook.Server, pattern string) http.Handler {
	if server.WebhookMux() == nil {
		return nil
	}
	if handler, matched := server.WebhookMux().Handler(&http.Request{URL: &url.URL{Path: pattern}}); matched == pattern {
		return handler
	}
	return nil
}

// Register serves a path on any Manager, and has its readiness wait for that.
func Register(mgr manager.Manager, path string, handler http.Handler) error {
	server := mgr.GetWebhookServer()
	if Handler(server, path) != nil {
		return fmt.Errorf("something else in the operator serves %s already", path)
	}
	server.Register(path, handler)
	return awaitForReadiness(mgr, server)
}

// Declare notes objects that call the operator, in case it keeps its own certificate.
func Declare(mgr manager.Manager, convertedCRDs []string, apis []schema.GroupVersion) {
	if s, ours := mgr.GetWebhookServer().(*Server); ours {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.served.ConvertedCRDs = append(s.served.ConvertedCRDs, convertedCRDs...)
		s.served.APIs = append(s.served.APIs, apis...)
	}
}

// AskForClientCertificates has the Manager's server take a client's certificate, unchecked, for handlers to verify.
func AskForClientCertificates(mgr manager.Manager) error {
	var options *webhook.Options
	switch server := mgr.GetWebhookServer().(type) {
	case *Server:
		options = &server.Options
	case *webhook.DefaultServer:
		options = &server.Options
	default:
		return fmt.Errorf("the Manager's webhook server is a %T, and must be one that webhook.NewServer made", server)
	}
	options.TLSOpts = append(options.TLSOpts, func(config *tls.Config) { config.ClientAuth = max(config.ClientAuth, tls.RequestClientCert) })
	return nil
}
