package releases

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

// gitPrefix marks an HTTPS URL as git's if it does not end in .git.
const gitPrefix = "git+"

func isGit(text string) bool {
	if address, _, _ := strings.Cut(text, "#"); isWeb(text) {
		return strings.HasSuffix(strings.TrimRight(address, "/"), ".git")
	}
	for _, prefix := range []string{gitPrefix, "ssh://", "file://"} {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return fetch.IsRepository(text) && !strings.Contains(text, "://")
}

func parseGit(text string) (fetch.Repository, error) {
	return fetch.ParseRepository(strings.TrimPrefix(text, gitPrefix))
}

// A gitSource is a [folderSource] in a repository.
type gitSource struct {
	repository fetch.Repository
	// commit is the one that listed is of.
	commit string
	listed *listing
}

func (g *gitSource) String() string { return g.repository.String() }
func (g *gitSource) host() string   { return g.repository.Host() }

func (g *gitSource) list(ctx context.Context, access *fetch.Access) (*listing, error) {
	commit, err := access.ResolveCommit(ctx, g.repository)
	if err != nil {
		return nil, err
	} else if commit == g.commit {
		return g.listed, nil
	}
	var listed *listing
	err = withCheckout(ctx, access, g.repository, commit, func(dir string) (err error) {
		if listed, err = listFolder(os.DirFS(dir)); err != nil {
			return err
		}
		return listed.detach(ctx)
	})
	if err != nil {
		return nil, err
	}
	g.commit, g.listed = commit, listed
	return listed, nil
}

// withCheckout lends use a temporary folder that holds the repository's folder at a commit.
func withCheckout(ctx context.Context, access *fetch.Access, repository fetch.Repository, commit string, use func(dir string) error) error {
	scratch, err := os.MkdirTemp("", "operon-git-")
	if err != nil {
		return err
	}
	dir := filepath.Join(scratch, "files")
	if err = access.CheckOut(ctx, repository, commit, dir); err == nil {
		err = use(dir)
	}
	return errors.Join(err, os.RemoveAll(scratch))
}

// detach packs each release into memory, so that its folder may go. One that cannot be read fails only when it is wanted.
func (l *listing) detach(ctx context.Context) error {
	var size int64
	for k, offered := range l.offers {
		var packed []byte
		t, fault := offered.download(ctx)
		if fault == nil {
			size += t.size
			packed, fault = t.pack(offered.version)
		}
		if size > maxFolderSize {
			return errFolderTooLarge
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		offered.download = func(context.Context) (*tree, error) {
			if fault != nil {
				return nil, fault
			}
			return unpack(packed)
		}
		l.offers[k] = offered
	}
	return nil
}
