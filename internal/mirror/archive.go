package mirror

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gofrs/flock"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/operon-dev/operon/effect"
)

// The names in an archive, besides [RecordFile].
const (
	layoutFile = "oci-layout"
	indexFile  = "index.json"
	blobFolder = "blobs/sha256"
	lockFile   = ".lock"
	// partialFolder holds what is being written.
	partialFolder = ".partial"
)

// An archive is a folder in the OCI's image layout. Its record is written last, so it offers only what it holds whole.
type archive struct {
	dir    string
	record *Record
	lock   *flock.Flock
	// sound holds the digests of the blobs that have been verified or written.
	sound sync.Map
}

// IsArchive reports whether a path is the folder of an archive.
func IsArchive(path string) bool {
	_, err := os.Stat(filepath.Join(path, RecordFile))
	return err == nil
}

// openArchive opens a finished one for reading.
func openArchive(dir string) (*archive, error) {
	record, err := ReadRecord(filepath.Join(dir, RecordFile))
	if err != nil {
		return nil, err
	} else if len(record.Catalog) == 0 {
		return nil, fmt.Errorf("the archive %s is unfinished; run the command that makes it again", dir)
	}
	return &archive{dir: dir, record: record}, nil
}

// findArchive returns the archive that is to be added to, which is empty if there is none yet. It writes nothing.
func findArchive(dir string) (*archive, error) {
	a := &archive{dir: dir, record: newRecord("")}
	if IsArchive(dir) {
		var err error
		a.record, err = ReadRecord(dir)
		return a, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("an archive is a folder: %w", err)
	}
	for _, entry := range entries {
		if entry.Name() != lockFile && entry.Name() != partialFolder {
			return nil, fmt.Errorf("%s holds %s and is no archive, since it has no %s; name a new or empty folder", dir, entry.Name(), RecordFile)
		}
	}
	return a, nil
}

// claim readies the archive for writing, and clears up after a run that was killed.
func (a *archive) claim(ctx context.Context, name string) error {
	if err := os.MkdirAll(a.dir, 0o777); err != nil {
		return err
	}
	lock := flock.New(a.path(lockFile), flock.SetPermissions(0o666))
	if locked, err := lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return fmt.Errorf("another run is writing %s", a.dir)
	}
	a.lock = lock
	if err := errors.Join(os.RemoveAll(a.path(partialFolder)), os.Mkdir(a.path(partialFolder), 0o777)); err != nil {
		return err
	}
	if !IsArchive(a.dir) {
		if err := a.writeBytes(ctx, RecordFile, newRecord(name).Encode()); err != nil {
			return err
		}
	}
	var err error
	if a.record, err = ReadRecord(a.dir); err != nil { // another run may have ended just before the lock was taken
		return err
	}
	return os.MkdirAll(a.path(blobFolder), 0o777)
}

func (a *archive) close() error {
	if a.lock == nil {
		return nil
	}
	return errors.Join(os.RemoveAll(a.path(partialFolder)), a.lock.Close())
}

func (a *archive) path(name string) string { return filepath.Join(a.dir, name) }

// blobFile takes a digest that has passed checkDigest.
func blobFile(digest string) string { return filepath.Join(blobFolder, digest[len("sha256:"):]) }

func (a *archive) damage(digest string, cause error) error {
	return fmt.Errorf("%s is damaged: %w", a.path(blobFile(digest)), cause)
}

func (a *archive) openFile(digest string) (*os.File, error) {
	if err := checkDigest(digest); err != nil {
		return nil, err
	}
	switch info, err := os.Stat(a.path(blobFile(digest))); {
	case errors.Is(err, fs.ErrNotExist) && a.record.isAbsent(digest):
		return nil, errAbsent
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is missing", a.path(blobFile(digest)))
	case err == nil && !info.Mode().IsRegular():
		return nil, a.damage(digest, errors.New("it is no regular file"))
	}
	return os.Open(a.path(blobFile(digest)))
}

func (a *archive) manifest(_ context.Context, _, digest string) (*imageManifest, error) {
	file, err := a.openFile(digest)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxManifestSize+1))
	if err != nil {
		return nil, err
	}
	m, err := parseManifest(raw)
	if err != nil || m.Digest.String() != digest {
		return nil, a.damage(digest, errors.New("it does not match its digest"))
	}
	return m, nil
}

func (a *archive) open(_ context.Context, _ string, blob registryv1.Descriptor) (io.ReadCloser, error) {
	file, err := a.openFile(blob.Digest.String())
	if err != nil {
		return nil, err
	}
	return verify(file, blob, func(cause error) error { return a.damage(blob.Digest.String(), cause) }), nil
}

// check reads a blob through, once. One that is absent passes.
func (a *archive) check(ctx context.Context, blob registryv1.Descriptor) error {
	if _, sound := a.sound.Load(blob.Digest); sound {
		return nil
	}
	err := drain(io.Discard, func() (io.ReadCloser, error) { return a.open(ctx, "", blob) })
	if err != nil && !errors.Is(err, errAbsent) {
		return err
	}
	a.sound.Store(blob.Digest, true)
	return nil
}

// putBlob also mends a blob that is damaged.
func (a *archive) putBlob(ctx context.Context, _ string, blob registryv1.Descriptor, _ string, open func() (io.ReadCloser, error)) error {
	if a.check(ctx, blob) == nil {
		return nil
	}
	err := a.write(ctx, blobFile(blob.Digest.String()), open)
	if err == nil {
		a.sound.Store(blob.Digest, true)
	}
	return err
}

func (a *archive) putManifest(ctx context.Context, _ string, m *imageManifest) error {
	return a.writeBytes(ctx, blobFile(m.Digest.String()), m.raw)
}

// putTag has nothing to do, since the record holds the tags.
func (*archive) putTag(context.Context, string, string, *imageManifest) error { return nil }

func (a *archive) writeBytes(ctx context.Context, name string, data []byte) error {
	return a.write(ctx, name, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
}

func (a *archive) write(ctx context.Context, name string, open func() (io.ReadCloser, error)) error {
	err := effect.Do(ctx, effect.Effect{Verb: "write", Target: a.path(name)}, func(context.Context) error {
		file, err := os.CreateTemp(a.path(partialFolder), "")
		if err != nil {
			return err
		}
		defer os.Remove(file.Name()) //nolint:errcheck // it is gone if all went well, and the next run clears the folder
		if err := drain(file, open); err != nil {
			return errors.Join(err, file.Close())
		}
		// The archive is carried to other machines, where another user reads it. Some media have no modes.
		_ = file.Chmod(0o644)
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
		return os.Rename(file.Name(), a.path(name))
	})
	if fault, is := errors.AsType[*fs.PathError](err); is && filepath.Dir(fault.Path) == a.path(partialFolder) {
		return fatalError{fmt.Errorf("cannot write to %s: %w", a.dir, fault.Err)}
	}
	return err
}

// commit makes the archive offer what a record says, and removes the catalog that it had before.
func (a *archive) commit(ctx context.Context, record *Record) error {
	names := maps.Clone(record.Images)
	names["localhost/"+catalogRepository(record.Name)+":"+catalogTag] = record.catalogDigest()
	index := registryv1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if m, err := a.manifest(ctx, "", names[name]); err == nil { // or else it is absent, or has been reported
			m.Annotations = map[string]string{"org.opencontainers.image.ref.name": name}
			index.Manifests = append(index.Manifests, m.Descriptor)
		}
	}
	listing, err := json.MarshalIndent(index, "", " ")
	if err != nil {
		return err
	}
	for _, file := range []File{{layoutFile, []byte(`{"imageLayoutVersion": "1.0.0"}`)}, {indexFile, listing}, {RecordFile, record.Encode()}} {
		if err := a.writeBytes(ctx, file.Name, file.Data); err != nil {
			return err
		}
	}
	for _, digest := range a.record.Catalog {
		if !slices.Contains(record.Catalog, digest) && record.Blobs[digest] == "" {
			_ = os.Remove(a.path(blobFile(digest))) // what stays only takes room
		}
	}
	return nil
}
