package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/storer"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
)

// An origin is a repository that has been opened, here or on a server.
type origin interface {
	// lookUp returns what a full name, such as refs/heads/main, stands for.
	lookUp(name string) (plumbing.Hash, bool)
	// withObjects calls use with a store that holds the commit, if the repository has it.
	withObjects(ctx context.Context, commit plumbing.Hash, scratch string, use func(storer.EncodedObjectStorer) error) error
	io.Closer
}

// ResolveCommit returns the commit that a URL leads to now. A URL that names one needs no server.
func (a *Access) ResolveCommit(ctx context.Context, r Repository) (commit string, err error) {
	if r.Commit() != "" {
		return r.Commit(), nil
	}
	err = a.withOrigin(ctx, r, func(o origin) error {
		for _, name := range r.candidates() {
			if hash, found := o.lookUp(name); found {
				commit = hash.String()
				return nil
			}
		}
		return r.noSuchRef()
	})
	return commit, err
}

// CheckOut puts into dir the URL's folder as it is at a commit. It runs no hook or filter, and follows no submodule.
// It uses the folder that holds dir for scratch.
func (a *Access) CheckOut(ctx context.Context, r Repository, commit, dir string) error {
	return a.withOrigin(ctx, r, func(o origin) error {
		return o.withObjects(ctx, plumbing.NewHash(commit), path.Dir(dir), func(objects storer.EncodedObjectStorer) error {
			found, err := object.GetCommit(objects, plumbing.NewHash(commit))
			if err != nil {
				return fmt.Errorf("it has no commit %s", commit)
			}
			err = writeTree(dir, r.folder, catalogLimits, func(t *tree) error { return checkout{t, objects}.addTree(ctx, ".", found.TreeHash) })
			if errors.Is(err, errNothingTaken) {
				return fmt.Errorf("commit %s has no file in the folder %q", commit, r.folder)
			}
			return err
		})
	})
}

func (a *Access) withOrigin(ctx context.Context, r Repository, use func(origin) error) error {
	o, err := a.openOrigin(ctx, r)
	if err == nil {
		defer o.Close()
		err = use(o)
	}
	if err != nil {
		return fmt.Errorf("cannot read git repository %s: %w", r, a.explainGit(ctx, err))
	}
	return nil
}

func (a *Access) openOrigin(ctx context.Context, r Repository) (origin, error) {
	switch {
	case r.NeedsOwnRights() && !a.Own:
		return nil, fmt.Errorf("%s:// needs this program's own files or keys", r.endpoint.Protocol)
	case r.endpoint.Protocol != "file":
		return a.connect(ctx, r)
	}
	repository, err := git.PlainOpenWithOptions(r.endpoint.Path, &git.PlainOpenOptions{EnableDotGitCommonDir: true})
	return localOrigin{repository}, err
}

func (a *Access) explainGit(ctx context.Context, err error) error {
	for _, refusal := range []error{transport.ErrAuthenticationRequired, transport.ErrAuthorizationFailed} {
		if errors.Is(err, refusal) {
			return fmt.Errorf("%w; %s", refusal,
				cmp.Or(a.LoginAdvice, "name a Secret with a login for its host in spec.secrets, or give a command the URL as https://USER:TOKEN@HOST/PATH"))
		}
	}
	if errors.Is(err, transport.ErrRepositoryNotFound) {
		return transport.ErrRepositoryNotFound
	}
	if unexpected, is := errors.AsType[*plumbing.UnexpectedError](err); is {
		err = unexpected.Err
	}
	if answer, is := errors.AsType[*githttp.Err](err); is {
		return fmt.Errorf("the server answered %d", answer.StatusCode())
	}
	return a.explain(ctx, err)
}

// A localOrigin is read in place, with no git program.
type localOrigin struct{ *git.Repository }

func (o localOrigin) lookUp(name string) (plumbing.Hash, bool) {
	reference, err := o.Reference(plumbing.ReferenceName(name), true)
	if err != nil {
		return plumbing.ZeroHash, false
	}
	hash := reference.Hash()
	for tag, err := o.TagObject(hash); err == nil; tag, err = o.TagObject(hash) {
		hash = tag.Target
	}
	return hash, true
}

func (o localOrigin) withObjects(_ context.Context, _ plumbing.Hash, _ string, use func(storer.EncodedObjectStorer) error) error {
	return use(o.Storer)
}

func (localOrigin) Close() error { return nil }

// A checkout writes git's trees to a tree on disk.
type checkout struct {
	*tree
	objects storer.EncodedObjectStorer
}

func (c checkout) addTree(ctx context.Context, dir string, hash plumbing.Hash) error {
	folder, err := object.GetTree(c.objects, hash)
	if err != nil {
		return fmt.Errorf("folder %s: %w", dir, err)
	}
	for _, entry := range folder.Entries {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !fs.ValidPath(entry.Name) || entry.Name == "." {
			return fmt.Errorf("the name %.200q in folder %s leads out of it", entry.Name, dir)
		}
		if err := c.addEntry(ctx, path.Join(dir, entry.Name), entry); err != nil {
			return err
		}
	}
	return nil
}

func (c checkout) addEntry(ctx context.Context, name string, entry object.TreeEntry) error {
	_, taken := c.inside(name)
	switch {
	case entry.Mode == filemode.Dir && (taken || c.leadsToBase(name)):
		if err := c.count(name, 0); err != nil {
			return err
		}
		return c.addTree(ctx, name, entry.Hash)
	case !taken || !entry.Mode.IsFile():
		return c.count(name, 0)
	}
	blob, err := object.GetBlob(c.objects, entry.Hash)
	if err != nil {
		return fmt.Errorf("file %s: %w", name, err)
	}
	if err := c.count(name, blob.Size); err != nil {
		return err
	}
	content, err := blob.Reader()
	if err != nil {
		return err
	}
	defer content.Close()
	if entry.Mode != filemode.Symlink {
		return c.addFile(name, content)
	}
	target, err := io.ReadAll(io.LimitReader(content, maxPathLength+1))
	if err != nil {
		return err
	}
	return c.addLink(name, string(target))
}

func (c checkout) leadsToBase(dir string) bool { return strings.HasPrefix(c.base, dir+"/") }
