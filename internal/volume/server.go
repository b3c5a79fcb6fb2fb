package volume

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/operon-dev/operon/etcd/backup"
	"github.com/operon-dev/operon/internal/driver"
	"github.com/operon-dev/operon/internal/fsync"
)

// A Server serves one folder for one session.
type Server struct {
	Dir string
	// Client is the [Identity.Certificate] of the only client that is let in.
	Client string
	// Patience is how long the client may take to come.
	Patience time.Duration
}

// Serve writes its announcement to out. It returns when the client has left or died, so a forgotten server frees its volume.
func (s Server) Serve(ctx context.Context, listener net.Listener, out io.Writer) error {
	defer listener.Close()
	identity, err := NewIdentity()
	if err != nil {
		return err
	}
	config, err := identity.trusting(s.Client)
	if err != nil {
		return fmt.Errorf("%s: %w", ClientVariable, err)
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	unclaimed := time.AfterFunc(s.Patience, end)
	defer unclaimed.Stop()

	routes := s.routes()
	routes.HandleFunc("GET /session", func(w http.ResponseWriter, r *http.Request) {
		defer end()
		unclaimed.Stop()
		if http.NewResponseController(w).Flush() == nil {
			<-r.Context().Done()
		}
	})
	var working sync.RWMutex
	server := &http.Server{
		TLSConfig: config, ReadHeaderTimeout: time.Minute, HTTP2: &http.HTTP2Config{SendPingTimeout: pingAfter},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			working.RLock()
			defer working.RUnlock()
			routes.ServeHTTP(w, r)
		}),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	fmt.Fprintln(out, announcement+identity.Certificate())
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	working.Lock() // Requests that were cut off delete what they had written.
	defer working.Unlock()
	return nil
}

func (s Server) routes() *http.ServeMux {
	files, routes := backup.Folder(s.Dir), http.NewServeMux()
	handle := func(pattern string, serve func(w io.Writer, r *http.Request, name string) error) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r, r.URL.Query().Get("name")); errors.Is(err, fs.ErrNotExist) && r.Method == http.MethodGet {
				http.Error(w, err.Error(), http.StatusGone)
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	handle("PUT /folder", func(_ io.Writer, r *http.Request, name string) error { return s.unpack(r.Context(), name, r.Body) })
	handle("PUT /file", func(_ io.Writer, r *http.Request, name string) error { return files.Put(r.Context(), name, r.Body) })
	handle("DELETE /file", func(_ io.Writer, r *http.Request, name string) error { return files.Delete(r.Context(), name) })
	handle("GET /file", func(w io.Writer, r *http.Request, name string) error {
		file, err := files.Open(r.Context(), name)
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err := io.Copy(w, file); err != nil {
			panic(http.ErrAbortHandler) // The client must not take a part for the whole.
		}
		return nil
	})
	handle("GET /files", func(w io.Writer, r *http.Request, _ string) error {
		listed, err := files.List(r.Context())
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(listed)
	})
	return routes
}

func (s Server) unpack(ctx context.Context, name string, archive io.Reader) error {
	if err := driver.CheckName(name); err != nil {
		return err
	}
	dir := filepath.Join(s.Dir, name)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := driver.Unpack(ctx, dir, archive); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return fsync.Path(s.Dir)
}
