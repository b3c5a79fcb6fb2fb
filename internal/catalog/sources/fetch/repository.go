package fetch

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/transport"
)

// scpLike matches git's short form for SSH. The user is required, which tells it from an image.
var scpLike = regexp.MustCompile(`^[\w.-]+@[\w.-]+:`)

// IsRepository reports whether a text is meant as a git URL, valid or not.
func IsRepository(text string) bool {
	return strings.Contains(text, "://") || scpLike.MatchString(text)
}

// A Repository is a folder of a git repository at some commit.
type Repository struct {
	endpoint transport.Endpoint
	text     string
	// ref is a branch, a tag or a commit. It is empty for the default branch.
	ref, folder string
}

// ParseRepository reads URL, URL#REF, URL#REF:FOLDER or URL#:FOLDER, as "docker build" does.
// Its errors do not repeat the URL, which may hold a password.
func ParseRepository(text string) (Repository, error) {
	address, fragment, _ := strings.Cut(text, "#")
	endpoint, err := transport.NewEndpoint(address)
	if err != nil || !IsRepository(address) || endpoint.Host == "" && endpoint.Protocol != "file" {
		return Repository{}, errors.New("the git URL cannot be read; write it like https://example.com/team/catalog.git#main:folder")
	}
	r := Repository{endpoint: *endpoint, text: text}
	switch endpoint.Protocol {
	case "https", "http", "ssh":
	case "file":
		if endpoint.Host != "" {
			return Repository{}, errors.New("a file: URL needs an absolute path, as in file:///srv/catalog.git")
		}
	default:
		return Repository{}, fmt.Errorf("the scheme %.20s:// is not supported; name a git repository by https://, ssh:// or file://, an image by docker://, or a server by grpc://", endpoint.Protocol)
	}
	if strings.Contains(endpoint.Path, "?") && endpoint.Protocol != "file" {
		return Repository{}, errors.New("a git URL takes no query; put the branch, tag or commit after a #, as in URL#main:folder")
	}
	if r.HasLogin() {
		bare := *endpoint
		bare.User, bare.Password = "", ""
		r.text = bare.String() + text[len(address):]
	}
	r.ref, r.folder, _ = strings.Cut(fragment, ":")
	r.folder = fromRoot(r.folder)
	return r, nil
}

// String returns the URL without its login.
func (r Repository) String() string { return r.text }

// Name returns the last element of the folder, or else of the repository's path.
func (r Repository) Name() string {
	if r.folder != "." {
		return path.Base(r.folder)
	}
	return path.Base(strings.TrimSuffix(strings.TrimRight(r.endpoint.Path, "/"), ".git"))
}

// Host returns the server's, with its port if the URL has one that is not the scheme's own.
func (r Repository) Host() string {
	address, err := url.Parse(r.endpoint.String())
	if err != nil {
		return r.endpoint.Host
	}
	return address.Host
}

// Split returns the whole repository, and the folder in it.
func (r Repository) Split() (whole Repository, folder string) {
	folder, r.folder = r.folder, "."
	return r, folder
}

// HasLogin reports whether the URL holds a secret. Over HTTP a user's name alone may be a token.
func (r Repository) HasLogin() bool {
	return r.endpoint.Password != "" || r.endpoint.User != "" && r.endpoint.Protocol != "ssh"
}

// NeedsOwnRights reports whether the repository is read with this process's files or keys.
func (r Repository) NeedsOwnRights() bool {
	return r.endpoint.Protocol != "https" && r.endpoint.Protocol != "http"
}

// Commit returns the commit that the URL names, or "" if it names a branch or a tag.
func (r Repository) Commit() string {
	if plumbing.IsHash(r.ref) {
		return strings.ToLower(r.ref)
	}
	return ""
}

// candidates returns the full names that ref may stand for, in git's order.
func (r Repository) candidates() []string {
	if r.ref == "" {
		return []string{plumbing.HEAD.String()}
	}
	return []string{r.ref, "refs/tags/" + r.ref, "refs/heads/" + r.ref}
}

func (r Repository) noSuchRef() error {
	if r.ref == "" {
		return errors.New("it has no default branch; name a branch after a #")
	}
	return fmt.Errorf("it has no branch or tag %.200q; a commit is named by all 40 of its digits", r.ref)
}
