package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/catalog"
)

// olmMessageLimit is the size of the largest message that OLM accepts, which is gRPC's default.
const olmMessageLimit = 4 << 20

// A snapshot is a catalog in the form in which it is served. It does not change once it is made.
type snapshot struct {
	revision string
	packages []*servedPackage // by name
	listing  []*entry         // in opm's order: by channel, then package, then name
	records  map[releaseKey]*record
	problems []catalog.Problem
	spool    *spool
	users    sync.WaitGroup
}

type servedPackage struct {
	name, defaultChannel, deprecation string
	channels                          []*servedChannel // by name
}

type servedChannel struct {
	name, deprecation string
	entries           []*entry // the head first
}

type entry struct {
	catalog.Entry
	channel *servedChannel
	record  *record
}

// newSnapshot reads c, but takes what has not changed from the earlier snapshot or, if that is nil, from the last one saved.
func newSnapshot(ctx context.Context, c *catalog.Catalog, earlier *snapshot) (*snapshot, error) {
	keptAs := c.CacheFile(savedSuffix)
	if earlier == nil {
		if earlier = loadSaved(keptAs); earlier != nil {
			defer earlier.spool.close()
		}
	}
	s, err := recorded(ctx, c, earlier, keptAs)
	if err != nil && keptAs != "" && ctx.Err() == nil {
		s, err = recorded(ctx, c, earlier, "") // the cache's disk may be full
	}
	if err != nil {
		return nil, err
	}
	for _, p := range c.Packages() {
		s.add(p)
	}
	slices.SortFunc(s.problems, func(a, b catalog.Problem) int { return strings.Compare(a.Message, b.Message) })
	slices.SortFunc(s.listing, func(a, b *entry) int {
		return cmp.Or(strings.Compare(a.channel.name, b.channel.name), strings.Compare(a.Package, b.Package), strings.Compare(a.Name, b.Name))
	})
	s.revision = s.digest()
	return s, nil
}

// recorded returns a snapshot that has only its records.
func recorded(ctx context.Context, c *catalog.Catalog, earlier *snapshot, keptAs string) (*snapshot, error) {
	spool, err := newSpool(keptAs)
	if err != nil {
		return nil, err
	}
	s := &snapshot{spool: spool, records: map[releaseKey]*record{}}
	if err := s.record(ctx, c, earlier); err != nil {
		s.spool.close()
		return nil, err
	}
	return s, nil
}

// digest covers all that is served and nothing else, so replicas and restarts of a server agree on it.
func (s *snapshot) digest() string {
	hash := sha256.New()
	for _, p := range s.packages {
		_, _ = fmt.Fprintf(hash, "%q %q %q\n", p.name, p.defaultChannel, p.deprecation)
		for _, c := range p.channels {
			_, _ = fmt.Fprintf(hash, "%q %q\n", c.name, c.deprecation)
			for _, e := range c.entries {
				_, _ = fmt.Fprintf(hash, "%q %q %x\n", e.Edges, e.Deprecation, e.record.whole.Digest)
			}
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (s *snapshot) report(pkg, format string, args ...any) {
	s.problems = append(s.problems, catalog.Problem{Package: pkg, Message: fmt.Sprintf(format, args...)})
}

// add serves the channels of p, as far as there are records of their releases.
func (s *snapshot) add(p *catalog.Package) {
	served := &servedPackage{name: p.Name, deprecation: p.Deprecation}
	for _, channel := range p.Channels {
		c := &servedChannel{name: channel.Name, deprecation: channel.Deprecation}
		entries, problems := channel.Arrange(func(release *catalog.Release) bool { return s.records[keyOf(release)] != nil })
		s.problems = append(s.problems, problems...)
		for _, e := range entries {
			c.entries = append(c.entries, &entry{e, c, s.records[keyOf(e.Release)]})
		}
		if len(c.entries) > 0 {
			served.channels = append(served.channels, c)
			s.listing = append(s.listing, c.entries...)
		}
	}
	if len(served.channels) == 0 {
		return
	}
	served.defaultChannel = served.channels[0].name
	slices.SortFunc(served.channels, func(a, b *servedChannel) int { return strings.Compare(a.name, b.name) })
	s.packages = append(s.packages, served)
	for _, release := range p.Releases() {
		if r := s.records[keyOf(release)]; r != nil && r.facts.GetBundlePath() == "" && r.whole.Length > olmMessageLimit {
			s.report(p.Name, "%s: %s has no image and its manifests are over %d MiB, so OLM cannot list this catalog (Operon can)",
				release.Path, release.Name, olmMessageLimit>>20)
		}
	}
}

func (s *snapshot) offering() Offering {
	releases := map[*record]bool{}
	for _, e := range s.listing {
		releases[e.record] = true
	}
	return Offering{Packages: len(s.packages), Releases: len(releases), Problems: s.problems}
}

func (s *snapshot) pkg(name string) (*servedPackage, error) {
	at, found := slices.BinarySearchFunc(s.packages, name, func(p *servedPackage, name string) int { return strings.Compare(p.name, name) })
	if !found {
		return nil, fmt.Errorf("the catalog has no package %q", name)
	}
	return s.packages[at], nil
}

// bundle returns an entry without replaces and skips, which only ListBundles gives.
func (s *snapshot) bundle(e *entry, withManifests bool) (*Bundle, error) {
	b := proto.CloneOf(e.record.facts)
	if withManifests {
		data, err := s.spool.read(e.record.whole)
		if err != nil {
			return nil, err
		}
		if err := proto.Unmarshal(data, b); err != nil {
			return nil, err
		}
	}
	b.ChannelName, b.SkipRange, b.Deprecation = e.channel.name, e.SkipRange, deprecationOf(e.Deprecation)
	return b, nil
}

func (p *servedPackage) channel(name string) *servedChannel {
	if at := slices.IndexFunc(p.channels, func(c *servedChannel) bool { return c.name == name }); at >= 0 {
		return p.channels[at]
	}
	return nil
}

func (c *servedChannel) head() *entry { return c.entries[0] }

func (c *servedChannel) has(name string) bool {
	return slices.ContainsFunc(c.entries, func(e *entry) bool { return e.Name == name })
}

func (e *entry) isHead() bool { return e == e.channel.head() }

// earlier returns what the entry replaces, even if that is "", and then what else it skips.
func (e *entry) earlier() []string {
	names := []string{e.Replaces}
	for _, skip := range e.Skips {
		if skip != e.Replaces {
			names = append(names, skip)
		}
	}
	return names
}

func (e *entry) provides(wanted namesAPI) bool {
	return slices.ContainsFunc(e.record.facts.GetProvidedApis(), func(api *GroupVersionKind) bool { return apiOf(api) == apiOf(wanted) })
}

// namesAPI is any of the four messages that name an API.
type namesAPI interface {
	GetGroup() string
	GetVersion() string
	GetKind() string
}

func apiOf(m namesAPI) bundle.API {
	return bundle.API{Group: m.GetGroup(), Version: m.GetVersion(), Kind: m.GetKind()}
}
