package sources

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/registry"
	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

const (
	resolveTimeout = time.Minute
	fetchTimeout   = 15 * time.Minute
	// reindexInterval is how soon a catalog is opened again if it needed a bundle image for its index and did not get it.
	reindexInterval = 30 * time.Second

	// PollInterval is how often a tag or a branch is looked up where OLM has no say: for a SRC and for the annotation.
	PollInterval = time.Minute
)

// A Source is a location with the rights of whoever named it.
type Source struct {
	Location
	opener Opener
	store  store
	puller *puller
	// object and reader are nil for a SRC.
	object *v1alpha1.CatalogSource
	reader client.Reader
}

// A Copy is the catalog of a source at one moment. The zero Copy has none.
type Copy struct {
	Catalog *catalog.Catalog
	// revision is an image's digest, a commit, or the version of a ConfigMap. Other kinds are read in place, and have none.
	revision string
	// expires is set if the catalog lacks bundles that a later attempt may get.
	expires time.Time
}

func (o Opener) newSource(location Location, owner string) *Source {
	s := &Source{Location: location, opener: o, store: o.storeOf(owner)}
	s.puller = &puller{source: s, pulls: map[string]*pull{}}
	return s
}

func limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("gave up after %s", timeout))
}

// copied reports whether the catalog is read from the store, and not in place.
func (s *Source) copied() bool { return s.Kind == Image || s.Kind == Git || s.Kind == ConfigMap }

// Moves reports whether the source is a tag or a branch.
func (s *Source) Moves() bool { return (s.Kind == Image || s.Kind == Git) && s.pinned() == "" }

// AddressOf returns the address for the status of a CatalogSource. That of a tag or a branch ends in the copy's
// digest or commit, which tells the commands what the manager serves.
func (s *Source) AddressOf(c Copy) string {
	switch {
	case s.Moves() && c.Catalog != nil:
		return s.Address + "@" + c.revision
	case s.Kind == ConfigMap:
		return s.String()
	}
	return s.Address
}

// Latest returns the catalog as the source has it now. That is have itself, if nothing has changed.
func (s *Source) Latest(ctx context.Context, have Copy) (Copy, error) {
	revision, err := s.resolve(ctx)
	if err != nil {
		return Copy{}, err
	}
	if revision != have.revision {
		return s.open(ctx, revision)
	}
	return s.Renew(ctx, have)
}

// Renew is [Source.Latest] without looking up a tag or a branch again.
func (s *Source) Renew(ctx context.Context, have Copy) (Copy, error) {
	switch {
	case have.Catalog == nil || !have.expires.IsZero() && time.Now().After(have.expires):
	case s.copied() && s.store.touch(string(s.entryOf(have.revision))) == nil:
		return have, nil
	case !s.copied() && !have.Catalog.Changed(ctx):
		return have, nil
	}
	return s.open(ctx, have.revision)
}

// LastGood returns the last copy that offered anything, even one from before a restart, or the zero Copy.
func (s *Source) LastGood(ctx context.Context) Copy {
	revision := s.store.recall(lastGoodNote, s.subject())
	if revision == "" || !s.store.holds(s.entryOf(revision)) {
		return Copy{}
	}
	c, _ := s.open(ctx, revision) // a fault here says less than that of the source, which the caller has or is about to have
	return c
}

func (s *Source) subject() string { return s.String() + " " + s.folder }

func (s *Source) entryOf(revision string) entry {
	return s.store.entry(catalogPrefix + digest(s.subject(), revision))
}

func (s *Source) resolve(ctx context.Context) (revision string, err error) {
	if s.Kind == ConfigMap {
		return s.configMapRevision(ctx)
	} else if !s.Moves() {
		return s.pinned(), nil
	}
	ctx, cancel := limit(ctx, resolveTimeout)
	defer cancel()
	err = s.withAccess(ctx, func(access *fetch.Access) (err error) {
		if s.Kind == Image {
			revision, err = access.ResolveImage(ctx, s.image)
		} else {
			revision, err = access.ResolveCommit(ctx, s.repository)
		}
		return err
	})
	return revision, err
}

func (s *Source) fetch(ctx context.Context, revision, dir string) error {
	if s.Kind == ConfigMap {
		return s.writeConfigMap(ctx, dir)
	}
	ctx, cancel := limit(ctx, fetchTimeout)
	defer cancel()
	return s.withAccess(ctx, func(access *fetch.Access) error {
		if s.Kind == Image {
			return access.PullCatalog(ctx, s.image, revision, s.folder, dir)
		}
		return access.CheckOut(ctx, s.repository, revision, dir)
	})
}

func (s *Source) open(ctx context.Context, revision string) (Copy, error) {
	s.store.tidy()
	var incomplete atomic.Bool
	index, err := s.index(context.WithValue(ctx, indexing{}, &incomplete), revision)
	if err != nil {
		return Copy{}, err
	}
	c := Copy{Catalog: index, revision: revision}
	if incomplete.Load() {
		c.expires = time.Now().Add(reindexInterval)
	}
	return c, nil
}

func (s *Source) index(ctx context.Context, revision string) (*catalog.Catalog, error) {
	switch s.Kind {
	case Builtin:
		return catalog.Open(ctx, s.opener.Builtin)
	case Folder:
		return catalog.OpenFolder(ctx, s.Address, s.opener.CacheDir, catalog.WithPuller(s.puller.load), catalog.WithSurroundings())
	case Server:
		return registry.Open(ctx, s.Address, s.puller.load, s.dial)
	}
	e := s.entryOf(revision)
	if err := s.store.ensure(e, func(dir string) error { return s.fetch(ctx, revision, dir) }); err != nil {
		return nil, err
	}
	// The one before stays, since somebody may be reading it, and since this one may be of no use.
	s.store.keepCatalogs(e, s.entryOf(s.store.recall(lastGoodNote, s.subject())))
	options := []catalog.Option{catalog.WithPuller(s.puller.load), catalog.WithName(s.String()), catalog.WithChanged(s.changedSince(revision))}
	if s.object != nil && !trusted(s.object) {
		options = append(options, catalog.WithoutRendering())
	}
	index, err := catalog.OpenFolder(ctx, e.files(), e.index(), options...)
	if err != nil || len(index.Packages()) == 0 {
		return index, err
	}
	return index, s.store.note(lastGoodNote, s.subject(), revision)
}

func (s *Source) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	err = s.withAccess(ctx, func(access *fetch.Access) (err error) {
		conn, err = access.Dial(ctx, address)
		return err
	})
	return conn, err
}

// changedSince returns the Changed of a copied catalog. It asks the source once in a [PollInterval], however often it is called.
func (s *Source) changedSince(revision string) func(context.Context) bool {
	var mu sync.Mutex
	asked := time.Now()
	return func(ctx context.Context) bool {
		mu.Lock()
		defer mu.Unlock()
		if s.store.touch(string(s.entryOf(revision))) != nil {
			return true
		} else if time.Since(asked) < PollInterval {
			return false
		}
		asked = time.Now()
		latest, err := s.resolve(ctx)
		return err != nil || latest != revision
	}
}
