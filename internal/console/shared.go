package console

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/kubeeffect"
)

const (
	sessionCookie   = "operon-session"
	sessionLifetime = 12 * time.Hour
	// Past either number the oldest session ends.
	mostSessions, mostSessionsEach = 1000, 20
	signInsPerSecond, signInBurst  = 10, 50
	largestSignIn                  = 64 << 10
)

// Sharing is how people sign in to a shared console. A token always works.
type Sharing struct {
	// URL is where browsers reach it. OIDC needs it.
	URL              string
	Issuer, ClientID string
	// Credentials is a folder that may hold tls.crt and tls.key, and the provider's client-secret and ca.crt.
	Credentials string
}

// credential returns nothing for a file that is not there. Each is read when it is needed, so that it can be renewed.
func (s Sharing) credential(name string) ([]byte, error) {
	if s.Credentials == "" {
		return nil, nil
	}
	content, err := os.ReadFile(filepath.Join(s.Credentials, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// certificate returns nil if there is none.
func (s Sharing) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	certificate, errCertificate := s.credential("tls.crt")
	key, errKey := s.credential("tls.key")
	if err := errors.Join(errCertificate, errKey); err != nil || certificate == nil && key == nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("use tls.crt and tls.key of %s: %w", s.Credentials, err)
	}
	return &pair, nil
}

// NewShared returns a console to which each user brings credentials of their own, and its address.
func NewShared(options Options, address net.Addr, sharing Sharing) (*Server, string, error) {
	options.Config, options.shared = kubeeffect.Config(rest.AnonymousClientConfig(options.Config)), true
	sharing.URL = strings.TrimSuffix(sharing.URL, "/")
	s, scheme := newServer(options), "http://"
	if _, err := os.Stat(cmp.Or(sharing.Credentials, ".")); err != nil {
		return nil, "", fmt.Errorf("read the credentials: %w", err)
	} else if certificate, err := sharing.certificate(nil); err != nil {
		return nil, "", err
	} else if certificate != nil {
		s.security, scheme = &tls.Config{GetCertificate: sharing.certificate}, "https://"
	}
	d := &sharedDoor{Sharing: sharing, server: s, signIns: rate.NewLimiter(signInsPerSecond, signInBurst)}
	s.door = d
	s.routes.HandleFunc("GET /signin", func(w http.ResponseWriter, r *http.Request) { d.offer(w, http.StatusOK, r.FormValue("next"), nil) })
	s.routes.HandleFunc("POST /signin", d.paced(d.signInByToken))
	s.routes.HandleFunc("POST /signout", func(w http.ResponseWriter, r *http.Request) { d.expel(w, r) })
	if sharing.Issuer != "" {
		s.routes.HandleFunc("GET /oidc/start", d.paced(d.startOIDC))
		s.routes.HandleFunc("GET "+callbackPath, d.paced(d.finishOIDC))
	}
	return s, cmp.Or(sharing.URL, scheme+address.String()), nil
}

// A sharedDoor keeps its sessions in memory, so no credential is ever in a cookie or a file, and a restart ends them.
type sharedDoor struct {
	Sharing
	server  *Server
	signIns *rate.Limiter

	mu sync.Mutex
	// sessions are the oldest first.
	sessions []*session
}

type session struct {
	// key is the hash of the cookie.
	key    [sha256.Size]byte
	ends   time.Time
	tokens oauth2.TokenSource
	user   *user
}

func (d *sharedDoor) sessionOf(r *http.Request) *session {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	key := sha256.Sum256([]byte(cookie.Value))
	d.sessions = slices.DeleteFunc(d.sessions, func(s *session) bool { return time.Now().After(s.ends) })
	if at := slices.IndexFunc(d.sessions, func(s *session) bool { return s.key == key }); at >= 0 {
		return d.sessions[at]
	}
	return nil
}

func (d *sharedDoor) admit(w http.ResponseWriter, r *http.Request) *user {
	if s := d.sessionOf(r); s != nil {
		if _, err := s.tokens.Token(); err == nil {
			return s.user
		}
	}
	d.expel(w, r)
	return nil
}

func (d *sharedDoor) expel(w http.ResponseWriter, r *http.Request) bool {
	ended, next := d.sessionOf(r), ""
	d.mu.Lock()
	d.sessions = slices.DeleteFunc(d.sessions, func(s *session) bool { return s == ended })
	d.mu.Unlock()
	if r.Method == http.MethodGet {
		next = r.URL.RequestURI()
	}
	http.Redirect(w, r, link("/signin", "next", next), http.StatusSeeOther)
	return true
}

// setCookie deletes the cookie if the lifetime is negative.
func (d *sharedDoor) setCookie(w http.ResponseWriter, r *http.Request, name, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" || d.URL == "https://"+r.Host,
	})
}

// offer shows the ways to sign in, and why the last attempt failed.
func (d *sharedDoor) offer(w http.ResponseWriter, status int, next string, failure error) {
	render(w, status, "signin", struct {
		Next, Issuer string
		Failure      error
	}{ownPath(next), d.Issuer, failure})
}

// paced serves a step of a sign-in, which returns where the user was going.
func (d *sharedDoor) paced(step func(http.ResponseWriter, *http.Request) (next string, err error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, largestSignIn)
		if !d.signIns.Allow() {
			d.offer(w, http.StatusTooManyRequests, "", errors.New("there are too many attempts to sign in; try again in a moment"))
		} else if next, err := step(w, r); err != nil {
			d.offer(w, http.StatusUnauthorized, next, err)
		}
	}
}

func (d *sharedDoor) signInByToken(w http.ResponseWriter, r *http.Request) (string, error) {
	words, next := strings.Fields(r.PostFormValue("token")), r.PostFormValue("next")
	token := strings.TrimPrefix(strings.Join(words, ""), "Bearer") // as it is pasted from a terminal, or from a header
	if token == "" || strings.ContainsFunc(token, func(c rune) bool { return c < '!' || c > '~' }) {
		return next, errors.New("paste a bearer token of the cluster, such as 'kubectl create token' prints")
	}
	return next, d.signIn(w, r, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}), next)
}

// signIn begins a session if the API server knows the tokens' owner.
func (d *sharedDoor) signIn(w http.ResponseWriter, r *http.Request, tokens oauth2.TokenSource, next string) error {
	u := &user{config: rest.CopyConfig(d.server.Config)}
	u.config.Wrap(func(base http.RoundTripper) http.RoundTripper { return &oauth2.Transport{Source: tokens, Base: base} })
	c, err := u.connect(r.Context(), d.server.Options)
	if apierrors.IsUnauthorized(err) || err == nil && c.name == "system:anonymous" {
		return errors.New("the cluster does not accept that token: it may have expired, or be for another cluster or audience")
	} else if err != nil {
		return fmt.Errorf("the cluster cannot say whose token that is: %w", err)
	}
	u.owner = c.name
	secret := rand.Text()
	d.add(&session{key: sha256.Sum256([]byte(secret)), ends: time.Now().Add(sessionLifetime), tokens: tokens, user: u})
	d.setCookie(w, r, sessionCookie, secret, sessionLifetime)
	http.Redirect(w, r, ownPath(next), http.StatusSeeOther)
	return nil
}

func (d *sharedDoor) add(fresh *session) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var own []int
	for at, s := range d.sessions {
		if s.user.owner == fresh.user.owner {
			own = append(own, at)
		}
	}
	if len(own) >= mostSessionsEach {
		d.sessions = slices.Delete(d.sessions, own[0], own[0]+1)
	} else if len(d.sessions) >= mostSessions {
		d.sessions = slices.Delete(d.sessions, 0, 1)
	}
	d.sessions = append(d.sessions, fresh)
}
