package releases

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

// A source is a place that offers releases. It is used by one goroutine at a time.
type source interface {
	// String holds no secret.
	fmt.Stringer
	// host is the one, with its port, that a login is for.
	host() string
	list(ctx context.Context, access *fetch.Access) (*listing, error)
}

// A listing is what a source offered at one time.
type listing struct {
	offers map[key]offer
	// channels is nil if the source has none, as one of charts does.
	channels map[string]string
}

func (l *listing) versions() []string {
	var versions []string
	for _, offered := range l.offers {
		versions = append(versions, offered.version)
	}
	return versions
}

// An offer is a release that can be downloaded.
type offer struct {
	version string
	// digest is empty if the source does not state it.
	digest string
	// stamp is cheap, and stays the same for as long as the content does. It is empty if there is no telling.
	stamp    func(context.Context) (string, error)
	download func(context.Context) (*tree, error)
}

func fixedStamp(stamp string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return stamp, nil }
}

// read downloads the release, and checks it against its digest.
func (o offer) read(ctx context.Context) (*tree, error) {
	t, err := o.download(ctx)
	if err != nil {
		return nil, fmt.Errorf("version %s: %w", o.version, err)
	} else if o.digest != "" && t.digest() != o.digest {
		return nil, fmt.Errorf("version %s has the digest %s, and %s says %s; generate and publish it again", o.version, t.digest(), IndexFile, o.digest)
	}
	return t, nil
}

func (i *index) listing(download func(context.Context, indexEntry) (*tree, error)) *listing {
	l := &listing{offers: map[key]offer{}, channels: i.Channels}
	for _, entry := range i.Versions {
		l.offers[keyOf(entry.Version)] = offer{
			version: entry.Version, digest: entry.Digest, stamp: fixedStamp(entry.Digest),
			download: func(ctx context.Context) (*tree, error) { return download(ctx, entry) },
		}
	}
	return l
}

// CheckSource returns an error unless the text has the form of [Options.Source].
func CheckSource(text string) error {
	_, err := parseSource(text, "")
	return err
}

// parseSource takes chart as the one to read from a Helm repository, unless the text names another.
// Its errors do not repeat the text, which may hold a password.
func parseSource(text, chart string) (source, error) {
	errLogin := errors.New("the source's URL holds a login, which all who can read the Deployment would see; put it in the source's Secret")
	switch {
	case filepath.IsAbs(text):
		return folderSource(text), nil
	case strings.HasPrefix(text, ociScheme):
		return parseRegistry(text)
	case isGit(text):
		repository, err := parseGit(text)
		if repository.HasLogin() {
			return nil, errLogin
		}
		return &gitSource{repository: repository}, err
	case isWeb(text):
		web, err := parseWeb(text, chart)
		if err == nil && web.folder.User != nil {
			return nil, errLogin
		}
		return web, err
	}
	return nil, errors.New("the source is not the absolute path of a folder, an https:// URL, a git URL or an oci:// reference")
}

// A folderSource is a project's folder of releases, or what [Publish] wrote.
type folderSource string

func (f folderSource) String() string { return string(f) }
func (folderSource) host() string     { return "" }

func (f folderSource) list(context.Context, *fetch.Access) (*listing, error) {
	return listFolder(os.DirFS(string(f)))
}

// listFolder reads from fsys again for each download.
func listFolder(fsys fs.FS) (*listing, error) {
	i, err := indexOfFolder(fsys)
	if err != nil {
		return nil, err
	}
	return i.listing(func(_ context.Context, entry indexEntry) (*tree, error) {
		if entry.Archive == "" {
			return readTree(fsys, entry.Version, nil)
		}
		packed, err := readFile(fsys, entry.Archive, maxArchiveSize)
		if err != nil {
			return nil, err
		}
		return unpack(packed)
	}), nil
}

func indexOfFolder(fsys fs.FS) (*index, error) {
	switch text, err := readFile(fsys, IndexFile, maxIndexSize); {
	case err == nil:
		return parseIndex(text)
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	folder, err := Scan(fsys)
	if err != nil {
		return nil, err
	}
	return folder.index(), nil
}
