package releases

// What an author's own machine adds to a fetch: the repositories and logins that Helm and Docker have.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/helmpath"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

var errUnknownRepository = errors.New("there is no such repository among those of 'helm repo list'")

// A helmRepository is an entry of the user's repositories.yaml.
type helmRepository struct {
	Name     string `json:"name"`
	URL      string `json:"url"`
	Username string `json:"username"`
	Password string `json:"password"`
	CAFile   string `json:"caFile"`
}

// readHelmConfig returns nil for a file that does not exist.
func readHelmConfig(variable, name string) (file string, text []byte, err error) {
	if file = os.Getenv(variable); file == "" {
		file = helmpath.ConfigPath(name)
	}
	if text, err = os.ReadFile(file); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return file, text, err
}

// findRepository takes a URL, @NAME or alias:NAME. A URL need not be one that Helm knows.
func findRepository(wanted string) (helmRepository, error) {
	file, text, err := readHelmConfig("HELM_REPOSITORY_CONFIG", "repositories.yaml")
	if err != nil {
		return helmRepository{}, err
	}
	var config struct {
		Repositories []helmRepository `json:"repositories"`
	}
	if decode(file, text, &config, false) != nil { // The cause might quote a password.
		return helmRepository{}, fmt.Errorf("%s is not a list of Helm's repositories; see what 'helm repo list' says", file)
	}
	at := slices.IndexFunc(config.Repositories, func(r helmRepository) bool {
		return wanted == "@"+r.Name || wanted == "alias:"+r.Name || strings.TrimRight(wanted, "/") == strings.TrimRight(r.URL, "/")
	})
	switch {
	case at >= 0:
		return config.Repositories[at], nil
	case isWeb(wanted):
		return helmRepository{URL: wanted}, nil
	}
	return helmRepository{}, fmt.Errorf("%w; give the repository's https:// or oci:// URL", errUnknownRepository)
}

func userAccess(credentials Credentials, host, loginAdvice string) (*fetch.Access, error) {
	access, err := credentials.access(host)
	if err != nil {
		return nil, err
	}
	access.LoginAdvice, access.AuthorityAdvice = loginAdvice, "name a file with that authority in SSL_CERT_FILE"
	return access, nil
}

const loginInURL = "give the URL as https://USER:TOKEN@HOST/PATH"

func chartFromRepository(ctx context.Context, location, name, version string) (*tree, error) {
	if strings.HasPrefix(location, ociScheme) {
		return chartFromRegistry(ctx, strings.TrimRight(location, "/")+"/"+name, version)
	}
	repository, err := findRepository(location)
	if err != nil {
		return nil, err
	}
	web, err := parseWeb(repository.URL, name)
	if err != nil {
		return nil, err
	}
	credentials := Credentials{Username: repository.Username, Password: repository.Password, Origin: repository.CAFile}
	if repository.CAFile != "" {
		if credentials.Authorities, err = os.ReadFile(repository.CAFile); err != nil {
			return nil, err
		}
	}
	access, err := userAccess(credentials, web.host(), "give the repository a login with 'helm repo add --username'")
	if err != nil {
		return nil, err
	}
	return takeChart(ctx, web, access, version)
}

func chartFromRegistry(ctx context.Context, reference, version string) (*tree, error) {
	registry, err := parseRegistry(reference)
	if err != nil {
		return nil, err
	}
	file, config, err := readHelmConfig("HELM_REGISTRY_CONFIG", filepath.Join("registry", "config.json"))
	if err != nil {
		return nil, err
	}
	access, err := userAccess(Credentials{DockerConfig: config, Origin: file}, registry.host(), "sign in with 'helm registry login' or 'docker login'")
	if err != nil {
		return nil, err
	}
	return takeChart(ctx, registry, access, version)
}

func takeChart(ctx context.Context, from source, access *fetch.Access, wanted string) (*tree, error) {
	l, err := from.list(ctx, access)
	if err != nil {
		return nil, err
	}
	version, found := choose(l.versions(), wanted)
	if !found {
		return nil, fmt.Errorf("version %.80q is %w at %s; the versions are %s", wanted, ErrNotOffered, from, listVersions(l.versions()))
	}
	return l.offers[keyOf(version)].read(ctx)
}

func download(ctx context.Context, location string, limit int64) ([]byte, error) {
	address, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	access, err := userAccess(Credentials{}, address.Host, loginInURL)
	if err != nil {
		return nil, err
	}
	return access.Get(ctx, address, limit)
}

// inCheckout lends use all of a git repository, since a folder may refer to others, and the folder that the URL names.
func inCheckout(ctx context.Context, location string, use func(root, dir string) error) error {
	repository, err := parseGit(location)
	if err != nil {
		return err
	}
	access, err := userAccess(Credentials{}, repository.Host(), loginInURL)
	if err != nil {
		return err
	}
	commit, err := access.ResolveCommit(ctx, repository)
	if err != nil {
		return err
	}
	whole, folder := repository.Split()
	return withCheckout(ctx, access, whole, commit, func(root string) error {
		if _, err := os.Stat(filepath.Join(root, folder)); err != nil {
			return fmt.Errorf("commit %s has no folder %.200q", commit, folder)
		}
		return use(root, filepath.Join(root, folder))
	})
}

// displayed returns a location with no login and no query.
func displayed(location string) string {
	scheme, rest, remote := strings.Cut(location, "://")
	if !remote {
		return location
	}
	if _, err := url.Parse(location); err == nil { // Otherwise a ? may be part of a password.
		rest, _, _ = strings.Cut(rest, "?")
	}
	// A password that was not escaped may hold anything, so all before the last @ goes, unless that starts a digest.
	name, _, _ := strings.Cut(rest, "@sha256:")
	rest, _, _ = strings.Cut(rest[strings.LastIndex(name, "@")+1:], "?")
	return scheme + "://" + rest
}
