// Package console is the web console: the catalog, the installed operators, their objects and the timeline.
//
// It has no rights of its own. Every request that it makes carries the credentials of the person at the browser.
// Pages are made on the server by html/template, so that others' text stays text, and one script keeps them up to date.
package console

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/catalog/sources"
)

const (
	// largestRequest has room for an object of the largest size that Kubernetes stores, as a form repeats and escapes it.
	largestRequest = 8 << 20
	// pageTime allows for a preview that must first fetch a catalog.
	pageTime = 2 * time.Minute

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// Options are what every console runs with.
type Options struct {
	// Config names the cluster. Only a local console uses its credentials.
	Config *rest.Config
	// Namespace is shown first if it is chosen, and otherwise to a user who may not see all.
	Namespace       string
	NamespaceChosen bool
	Opener          sources.Opener
	Log             logr.Logger

	shared bool
}

// A door decides who is at the browser.
type door interface {
	// admit returns the user of a request, or else answers it and returns nil.
	admit(http.ResponseWriter, *http.Request) *user
	// expel reports whether it has answered a request whose user the API server no longer knows.
	expel(http.ResponseWriter, *http.Request) bool
}

// A Server is one console.
type Server struct {
	Options
	door   door
	routes *http.ServeMux
	// security is nil for plain HTTP.
	security *tls.Config
	origins  *http.CrossOriginProtection

	// background ends when the server stops, and with it the tasks.
	background context.Context //nolint:containedctx // tasks outlive their requests
	tasks      sync.WaitGroup
}

func newServer(options Options) *Server {
	s := &Server{Options: options, routes: http.NewServeMux(), origins: http.NewCrossOriginProtection()}
	s.routes.HandleFunc("GET /assets/{name}", serveAsset)
	for pattern, handle := range map[string]func(*visit) error{
		"GET /{$}":                                  func(v *visit) error { return v.redirect(link("/catalog", "ns", v.NS())) },
		"GET /catalog":                              catalogPage,
		"GET /catalog/{package}":                    packagePage,
		"GET /icons/{package}":                      serveIcon,
		"GET /catalog/{package}/install":            installPage,
		"POST /catalog/{package}/install":           installPage,
		"GET /installed":                            installedPage,
		"GET /installed/{home}/{package}":           operatorPage,
		"GET /installed/{home}/{package}/{action}":  actionPage,
		"POST /installed/{home}/{package}/{action}": actionPage,
		"GET /tasks/{id}":                           taskPage,
		"GET /instances":                            instancesPage,
		"GET /instances/{kind}/new":                 editorPage,
		"POST /instances/{kind}/new":                editorPage,
		"GET /objects/{kind}/{name}":                objectPage,
		"GET /objects/{kind}/{name}/edit":           editorPage,
		"POST /objects/{kind}/{name}/edit":          editorPage,
		"GET /objects/{kind}/{name}/delete":         deletePage,
		"POST /objects/{kind}/{name}/delete":        deletePage,
		"GET /timeline":                             timelinePage,
		"/":                                         func(*visit) error { return errNoPage },
	} {
		s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.visit(w, r, handle) })
	}
	return s
}

func (s *Server) visit(w http.ResponseWriter, r *http.Request, handle func(*visit) error) {
	u := s.door.admit(w, r)
	if u == nil {
		return
	}
	v := &visit{server: s, w: w, Request: r, user: u}
	err := v.begin()
	if err == nil {
		err = handle(v)
	}
	if err != nil {
		v.fail(err)
	}
}

// guard gives every answer the headers that keep other sites from framing, reading or scripting it.
func (s *Server) guard(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy":      contentPolicy,
		"X-Content-Type-Options":       "nosniff",
		"Referrer-Policy":              "same-origin",
		"Cross-Origin-Opener-Policy":   "same-origin",
		"Cross-Origin-Resource-Policy": "same-origin",
		"Cache-Control":                "no-store",
	} {
		w.Header().Set(name, value)
	}
	if err := s.origins.Check(r); err != nil {
		http.Error(w, "Only the console's own pages can make it act.", http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), pageTime)
	defer cancel()
	r.Body = http.MaxBytesReader(w, r.Body, largestRequest)
	s.routes.ServeHTTP(w, r.WithContext(ctx))
}

// Serve answers on a listener until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer s.tasks.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.background = ctx
	server := &http.Server{
		Handler: http.HandlerFunc(s.guard), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 30 * time.Second, ReadTimeout: pageTime, IdleTimeout: pageTime, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(s.Log), slog.LevelInfo),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve reports what matters
	if s.security != nil {
		listener = tls.NewListener(listener, s.security)
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
