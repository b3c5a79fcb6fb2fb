package releases

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"k8s.io/client-go/util/cert"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

// Credentials open a private source. A login is sent to the source's own host and port, and to no other that it refers to,
// but for the server that a registry names to give out its tokens.
type Credentials struct {
	Username, Password string
	// DockerConfig is the JSON of a pull secret. It is used if there is no Username and no Password.
	DockerConfig []byte
	// Authorities are certificates in PEM, which are trusted besides the system's.
	Authorities []byte
	// Origin says in errors where these are given.
	Origin string
}

// String and GoString keep the credentials out of any log.
func (Credentials) String() string { return "(credentials)" }

// GoString is [Credentials.String].
func (c Credentials) GoString() string { return c.String() }

// access returns the rights with which to read from a host.
func (c Credentials) access(host string) (*fetch.Access, error) {
	origin := cmp.Or(c.Origin, "the source's credentials")
	access := &fetch.Access{
		Own:             true,
		LoginAdvice:     "give a username and a password in " + origin,
		AuthorityAdvice: "give that authority as ca.crt in " + origin,
	}
	if len(c.Authorities) > 0 {
		var err error
		if access.Authorities, err = cert.ParseCertsPEM(withoutMark(c.Authorities)); err != nil {
			return nil, fmt.Errorf("the authorities in %s: %w", origin, err)
		}
	}
	login, readable := c.login(host)
	if !readable {
		return nil, fmt.Errorf("the Docker configuration in %s is not the JSON of a pull secret", origin) // The cause might quote it.
	}
	access.Logins = func(address string) []fetch.Login {
		if asked, _, _ := strings.Cut(address, "/"); asked != host || login == (fetch.Login{}) {
			return nil
		}
		return []fetch.Login{login}
	}
	return access, nil
}

func (c Credentials) login(host string) (login fetch.Login, readable bool) {
	if c.Username != "" || c.Password != "" || len(c.DockerConfig) == 0 {
		// A value from a file often ends in a line break.
		return fetch.Login{Username: strings.TrimRight(c.Username, "\r\n"), Password: strings.TrimRight(c.Password, "\r\n")}, true
	}
	var config struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	if json.Unmarshal(withoutMark(c.DockerConfig), &config) != nil {
		return login, false
	}
	for address, found := range config.Auths {
		named, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://"), "/")
		if named == host || host == "docker.io" && named == "index.docker.io" {
			if login = (fetch.Login{Username: found.Username, Password: found.Password}); address == host {
				break
			}
		}
	}
	return login, true
}

func withoutMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\uFEFF")) }
