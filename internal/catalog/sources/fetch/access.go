// Package fetch copies the files of an image or of a git commit into a folder, and downloads single files,
// with no more rights than it is given.
//
// Whatever a server sends is distrusted: nothing lands outside the folder, sizes and counts are bounded,
// and an error never quotes the body of an answer, which may come from a server that its reader cannot reach.
package fetch

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/operon-dev/operon/internal/image"
)

const (
	defaultSilence = 30 * time.Second

	// The libraries read these answers into memory whole.
	maxErrorBody = 1 << 20
	maxGitRefs   = 64 << 20
)

// Access is what a fetch may use and reach. The zero value is anonymous and may reach any address.
type Access struct {
	// Own lets it use what belongs to this process: Docker credentials, the SSH agent and local repositories.
	Own bool
	// Logins returns those that may be sent to HOST/PATH, the most specific first. It may be nil.
	Logins func(address string) []Login
	// Authorities are trusted besides the system's.
	Authorities []*x509.Certificate
	Mirrors     []Mirror
	// PlainHTTP lists the hosts, each with its port if it has one, that may be spoken to without TLS. Loopback always may.
	PlainHTTP []string
	// Closed are the networks that it may not connect to, under any name and by any redirect.
	Closed []netip.Prefix
	// Silence is how long a server may send nothing. Zero means 30 seconds.
	Silence time.Duration
	// LoginAdvice and AuthorityAdvice tell the reader of an error how to give one. By default they speak of a CatalogSource.
	LoginAdvice, AuthorityAdvice string
}

// A Login is a user's name, and a password or a token.
type Login struct{ Username, Password string }

// A closedError reports an address in [Access.Closed].
type closedError struct {
	address netip.Addr
	network netip.Prefix
}

func (e *closedError) Error() string {
	return fmt.Sprintf("the address %s is in %s, which is closed to the catalogs of tenants", e.address, e.network)
}

func (a *Access) admit(address netip.Addr) error {
	address = address.Unmap().WithZone("") // no prefix contains an address in either of those forms
	reached := address
	if address.IsUnspecified() { // which the system takes for loopback
		reached = netip.IPv6Loopback()
		if address.Is4() {
			reached = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
	}
	for _, network := range a.Closed {
		if network.Contains(reached) {
			return &closedError{address, network}
		}
	}
	return nil
}

// Dial connects to HOST:PORT by TCP. It judges the address that the name has resolved to, so no DNS record gets past it.
func (a *Access) Dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: a.silence(), Control: func(_, resolved string, _ syscall.RawConn) error {
		if len(a.Closed) == 0 {
			return nil
		}
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return a.admit(target.Addr())
	}}
	return dialer.DialContext(ctx, "tcp", address)
}

func (a *Access) loginsFor(address string) []Login {
	if a.Logins == nil {
		return nil
	}
	return a.Logins(address)
}

func (a *Access) silence() time.Duration { return cmp.Or(a.Silence, defaultSilence) }

func (a *Access) allowsPlainHTTP(host string) bool {
	return image.Loopback(&url.URL{Host: host}) || slices.Contains(a.PlainHTTP, host)
}

// A guard is the HTTP transport of an Access.
type guard struct {
	access          *Access
	direct, proxied *http.Transport
}

func (a *Access) newGuard() *guard {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, authority := range a.Authorities {
		roots.AddCert(authority)
	}
	over := func(network *Access) *http.Transport {
		return &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				conn, err := network.Dial(ctx, address)
				if err != nil {
					return nil, err
				}
				return impatientConn{conn, a.silence()}, nil
			},
		}
	}
	// The proxy is the site's choice, so it may itself be in a closed network.
	g := &guard{access: a, direct: over(a), proxied: over(&Access{Silence: a.Silence})}
	g.proxied.Proxy = http.ProxyFromEnvironment
	return g
}

func (g *guard) close() {
	g.direct.CloseIdleConnections()
	g.proxied.CloseIdleConnections()
}

func (g *guard) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !g.access.allowsPlainHTTP(request.URL.Host) {
		return nil, fmt.Errorf("plain HTTP is not used with %s, which is neither on loopback nor listed under plainHTTP", request.URL.Host)
	}
	route, err := g.route(request)
	if err != nil {
		return nil, err
	}
	response, err := route.RoundTrip(request)
	switch {
	case err != nil:
	case response.StatusCode != http.StatusOK:
		response.Body = http.MaxBytesReader(nil, response.Body, maxErrorBody)
	case strings.HasSuffix(request.URL.Path, "/info/refs"):
		response.Body = http.MaxBytesReader(nil, response.Body, maxGitRefs)
	}
	return response, err
}

func (g *guard) route(request *http.Request) (*http.Transport, error) {
	switch proxy, err := http.ProxyFromEnvironment(request); {
	case err != nil:
		return nil, errors.New("the proxy that the environment names is no valid URL") // which may hold a password
	case proxy == nil:
		return g.direct, nil
	case len(g.access.Closed) == 0:
		return g.proxied, nil
	}
	// The proxy dials, so this is the one chance to look. A name that only the proxy can resolve is left to it.
	addresses, _ := net.DefaultResolver.LookupNetIP(request.Context(), "ip", request.URL.Hostname())
	for _, address := range addresses {
		if err := g.access.admit(address); err != nil {
			return nil, err
		}
	}
	return g.proxied, nil
}

// An impatientConn fails a read that gets nothing for a while, so a slow download goes on and a dead one ends.
type impatientConn struct {
	net.Conn
	silence time.Duration
}

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Write counts what the server takes as a sign of life, since the answer to an upload is awaited from its start.
func (c impatientConn) Write(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// explain returns the cause of a failure without the URL, which may be signed, and without the lines that follow
// the first, in which the libraries quote an answer.
func (a *Access) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if closed, is := errors.AsType[*closedError](err); is {
		return closed
	}
	if unknown, is := errors.AsType[x509.UnknownAuthorityError](err); is {
		return fmt.Errorf("%w; %s", unknown, cmp.Or(a.AuthorityAdvice, "give that authority as ca.crt in one of spec.secrets, or to a command in SSL_CERT_FILE"))
	}
	if excess, is := errors.AsType[*http.MaxBytesError](err); is {
		return fmt.Errorf("the server's answer is larger than the limit of %d MiB", excess.Limit>>20)
	}
	if failure, is := errors.AsType[*net.OpError](err); is && failure.Timeout() {
		return fmt.Errorf("the server has sent nothing for %s", a.silence())
	}
	if failure, is := errors.AsType[*url.Error](err); is {
		err = failure.Err
	}
	first, _, _ := strings.Cut(err.Error(), "\n")
	return errors.New(first)
}
