package console

import (
	"crypto/rand"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"slices"
)

// NewLocal returns a console with the rights of its options' config, for a listener on loopback,
// and the link that lets a browser in.
func NewLocal(options Options, address net.Addr) (*Server, string) {
	s := newServer(options)
	_, port, _ := net.SplitHostPort(address.String()) // a listener's has both
	// A browser sends a host's cookies to all its ports, so each console's has a name of its own.
	d := &localDoor{token: rand.Text(), cookie: "operon-" + port, user: &user{config: options.Config}}
	s.door = d
	return s, "http://" + address.String() + "/?token=" + d.token
}

type localDoor struct {
	token, cookie string
	user          *user
}

func (d *localDoor) admit(w http.ResponseWriter, r *http.Request) *user {
	fits := func(token string) bool { return subtle.ConstantTimeCompare([]byte(token), []byte(d.token)) == 1 }
	query := r.URL.Query()
	cookie, err := r.Cookie(d.cookie)
	switch {
	// Another site can have its own name lead to loopback.
	case !slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, (&url.URL{Host: r.Host}).Hostname()):
		http.Error(w, "This console answers only at 127.0.0.1 and localhost.", http.StatusForbidden)
	case r.Method == http.MethodGet && fits(query.Get("token")):
		http.SetCookie(w, &http.Cookie{Name: d.cookie, Value: d.token, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
		query.Del("token")
		http.Redirect(w, r, ownPath((&url.URL{Path: r.URL.Path, RawQuery: query.Encode()}).String()), http.StatusSeeOther)
	case err == nil && fits(cookie.Value):
		return d.user
	default:
		render(w, http.StatusUnauthorized, "locked", nil)
	}
	return nil
}

func (*localDoor) expel(http.ResponseWriter, *http.Request) bool { return false }
