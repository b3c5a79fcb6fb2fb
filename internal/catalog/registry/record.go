package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/operon-dev/operon/internal/catalog"
)

// maxReaders bounds memory, since each reader has one file or bundle there.
const maxReaders = 4

// A record is what a release is in any channel.
type record struct {
	// whole locates the Bundle, and facts is that without csvJson and object.
	whole extent
	facts *Bundle

	// What it was made from: the release's files, and the digest of its package's description and icon if it has those.
	stamp, about string
}

// A recorder makes the records of one catalog.
type recorder struct {
	catalog *catalog.Catalog
	abouts  func() map[*catalog.Package]func() (catalog.About, error)

	mu   sync.Mutex
	into *snapshot
}

// record gives s a record of each release that can be read, and reports the others. It reads only those that
// the earlier snapshot, which may be nil, has no current record of. It fails only if the spool does or ctx ends.
func (s *snapshot) record(ctx context.Context, c *catalog.Catalog, earlier *snapshot) error {
	r := &recorder{catalog: c, into: s, abouts: sync.OnceValue(func() map[*catalog.Package]func() (catalog.About, error) { return c.Abouts(c.Packages()) })}
	var changed []*catalog.Release
	unchanged := map[*catalog.Release]*record{}
	for _, p := range c.Packages() {
		for _, release := range p.Releases() {
			if old := r.current(earlier, release); old != nil {
				unchanged[release] = old
			} else {
				changed = append(changed, release)
			}
		}
	}
	if err := r.readAll(ctx, changed); err != nil {
		return err
	}
	if earlier != nil && len(s.records) == 0 && len(unchanged) == len(earlier.records) {
		s.spool.close()
		earlier.spool.sharers.Add(1)
		s.spool, s.records = earlier.spool, earlier.records
		return nil
	}
	var lost []*catalog.Release
	for release, old := range unchanged {
		if data, err := earlier.spool.read(old.whole); err != nil {
			lost = append(lost, release)
		} else if err := r.keep(release, *old, data); err != nil {
			return err
		}
	}
	err := r.readAll(ctx, lost)
	if err == nil {
		s.save()
	}
	return err
}

func (r *recorder) readAll(ctx context.Context, releases []*catalog.Release) error {
	byPath := map[string][]*catalog.Release{}
	for _, release := range releases {
		byPath[release.Path] = append(byPath[release.Path], release)
	}
	readers, stopped := errgroup.WithContext(ctx)
	readers.SetLimit(min(runtime.GOMAXPROCS(0), maxReaders))
	for _, releases := range byPath {
		readers.Go(func() error { return r.read(stopped, releases) })
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (r *recorder) about(release *catalog.Release) (about catalog.About, digest string, err error) {
	about, err = r.abouts()[r.catalog.Package(release.Package)]()
	return about, fmt.Sprintf("%x", sha256.Sum256([]byte(plainJSON(about)))), err
}

func (r *recorder) current(earlier *snapshot, release *catalog.Release) *record {
	if earlier == nil {
		return nil
	}
	old := earlier.records[keyOf(release)]
	if old == nil || old.stamp == "" || old.stamp != release.Stamp {
		return nil
	}
	if old.about != "" {
		if _, digest, err := r.about(release); err != nil || digest != old.about {
			return nil
		}
	}
	return old
}

func (r *recorder) read(ctx context.Context, releases []*catalog.Release) error {
	for contents, err := range r.catalog.ContentsOf(ctx, releases) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		release := contents.Release
		var made record
		var data []byte
		if err == nil {
			made, data, err = r.make(contents)
		}
		if err != nil {
			r.mu.Lock()
			r.into.report(release.Package, "%v; %s is not served", err, release.Name)
			r.mu.Unlock()
		} else if err := r.keep(release, made, data); err != nil {
			return err
		}
	}
	return nil
}

func (r *recorder) make(contents *catalog.Contents) (made record, data []byte, err error) {
	b, err := encode(contents, func() (about catalog.About, err error) {
		about, made.about, err = r.about(contents.Release)
		return about, err
	})
	if err == nil {
		data, err = proto.Marshal(b)
	}
	if err != nil {
		return made, nil, fmt.Errorf("%s: %w", contents.Release.Path, err)
	}
	b.CsvJson, b.Object = "", nil
	made.facts, made.whole.Digest, made.stamp = b, sha256.Sum256(data), contents.Release.Stamp
	return made, data, nil
}

func (r *recorder) keep(release *catalog.Release, made record, data []byte) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	made.whole, err = r.into.spool.write(data, made.whole.Digest)
	r.into.records[keyOf(release)] = &made
	return err
}
