package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	imagename "github.com/google/go-containerregistry/pkg/name"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

// A Destination is the folder of an archive, or else a mirror: a registry's host with an optional path.
type Destination struct {
	Folder, Prefix string
	// PlainHTTP lets a mirror that is not on loopback go without TLS.
	PlainHTTP bool
}

// ParseDestination reads one from a command line. As with a SRC, what exists on disk is a folder, whatever it looks like.
func ParseDestination(text string) (Destination, error) {
	prefix, isImage := strings.CutPrefix(text, "docker://")
	first, _, _ := strings.Cut(prefix, "/")
	_, err := os.Lstat(first)
	isPath := err == nil || first == "" || strings.HasPrefix(first, ".") || !strings.ContainsAny(first, ".:") && first != "localhost"
	switch {
	case text == "":
		return Destination{}, errors.New("the destination is empty; name a folder or a registry")
	case slices.ContainsFunc([]string{".tar", ".tgz", ".gz", ".zip"}, func(suffix string) bool { return strings.HasSuffix(text, suffix) }):
		return Destination{}, fmt.Errorf("an archive is a folder, so that a run can be resumed; name one in place of %s, and pack it afterwards", text)
	case isPath && !isImage:
		return Destination{Folder: text}, nil
	}
	prefix = strings.TrimRight(prefix, "/")
	if image, err := parseImage(prefix + "/any/name"); err != nil || !strings.HasPrefix(image.String(), prefix+"/") {
		if strings.Contains(prefix, "@") { // it may hold a password
			text = "the destination"
		}
		return Destination{}, fmt.Errorf("%s is neither a folder, such as ./archive, nor a registry with an optional path and no scheme, login or tag, such as registry.example.com/mirror", text)
	}
	return Destination{Prefix: prefix}, nil
}

// String returns the destination as a command line names it.
func (d Destination) String() string { return cmp.Or(d.Prefix, d.Folder) }

// HasLogin reports whether the user's Docker credentials have one for a mirror.
func (d Destination) HasLogin() bool {
	place, err := imagename.NewRepository(placeIn(d.Prefix, catalogsFolder))
	if err != nil {
		return false
	}
	login, err := authn.DefaultKeychain.Resolve(place)
	return err == nil && login != authn.Anonymous
}

// catalogImage returns the name of a catalog in a mirror.
func (d Destination) catalogImage(name string) string {
	return placeIn(d.Prefix, catalogRepository(name)) + ":" + catalogTag
}

func catalogRepository(name string) string { return catalogsFolder + "/" + name }

// A target is a destination that has been opened.
type target struct {
	store
	name string
	// catalog is the digest of the catalog image that it offers, if any.
	catalog string
	// commit makes it offer a catalog image that it has.
	commit func(ctx context.Context, record *Record, image *copied) error
	close  func() error
}

func (j *Job) openArchiveTarget(ctx context.Context, name string) (*target, error) {
	a, err := findArchive(j.To.Folder)
	if err != nil {
		return nil, err
	}
	t := &target{store: a, name: cmp.Or(j.Name, a.record.Name, name), close: a.close}
	if !j.DryRun {
		if err := a.claim(ctx, t.name); err != nil {
			return nil, errors.Join(err, a.close())
		}
	}
	if j.Replace {
		a.record.Absent = nil
	}
	if j.Since != nil {
		a.record.Absent = distinct(a.record.Absent, slices.Collect(maps.Keys(j.Since.Blobs)))
	}
	t.catalog = a.record.catalogDigest()
	t.commit = func(ctx context.Context, record *Record, image *copied) error {
		record.Catalog, record.Absent = image.parts, a.record.Absent
		return a.commit(ctx, record)
	}
	return t, nil
}

func (j *Job) openMirrorTarget(ctx context.Context, name string) (*target, error) {
	var plain []string
	if j.To.PlainHTTP {
		plain = []string{hostOf(j.To.Prefix)}
	}
	session, err := fetch.NewSession(mirrorSilence, plain...)
	if err != nil {
		return nil, err
	}
	r := &registry{session, j.To.Prefix}
	t := &target{store: r, name: cmp.Or(j.Name, name), close: func() error { session.Close(); return nil }}
	repository := catalogRepository(t.name)
	// Only "not found" means that there is none. To take any other answer for that would drop all that the site has.
	current := func(ctx context.Context) (string, error) {
		m, err := r.manifest(ctx, repository, catalogTag)
		if notFound(err) {
			return "", nil
		} else if err != nil {
			return "", fmt.Errorf("cannot read %s: %w", j.To.catalogImage(t.name), err)
		}
		return m.Digest.String(), nil
	}
	place, err := r.locate(repository)
	if err == nil && !j.DryRun {
		if err = r.explain(ctx, session.CheckPush(ctx, place)); err != nil {
			err = fmt.Errorf("cannot push: %w", err)
		}
	}
	if err == nil {
		t.catalog, err = current(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	t.commit = func(ctx context.Context, _ *Record, image *copied) error {
		return retry(ctx, func() error {
			if now, err := current(ctx); err != nil || now == image.digest {
				return err
			} else if now != t.catalog {
				return fmt.Errorf("another run has changed %s meanwhile; run this one again", j.To.catalogImage(t.name))
			}
			m, err := r.manifest(ctx, repository, image.digest)
			if err != nil {
				return err
			}
			return r.put(ctx, repository, catalogTag, m)
		})
	}
	return t, nil
}
