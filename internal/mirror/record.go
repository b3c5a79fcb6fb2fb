package mirror

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/mirror/choice"
)

const (
	// RecordFile is the name of a [Record] in an archive, and in a mirror's catalog image.
	RecordFile = "operon-mirror.json"
	// format is the version of a record, and of the archive or mirror that it describes.
	format = 1
)

// A Record says what an archive or a mirror offers. It names images as their authors do, and holds no time and no login.
type Record struct {
	Format int `json:"format"`
	// Checksum is over all the other fields, however the file is spaced or encoded.
	Checksum string `json:"checksum"`
	// Name is the catalog's.
	Name string `json:"name"`
	// Catalog holds the digests of an archive's catalog image, the index last. It is empty until a first run has ended.
	Catalog []string `json:"catalog,omitempty"`
	// DefaultChannels are the source's, by package, even where they are not mirrored.
	DefaultChannels map[string]string `json:"defaultChannels,omitempty"`
	Releases        []Release         `json:"releases,omitempty"`
	// Images holds the digest of each image, by its full name.
	Images map[string]string `json:"images,omitempty"`
	// Blobs holds, for each manifest, configuration and layer, a repository that has it.
	Blobs map[string]string `json:"blobs,omitempty"`
	// Retired lists the registries of images that a mirror has offered before its catalog was replaced.
	Retired []string `json:"retired,omitempty"`
	// Absent lists, in order, the blobs that an archive need not hold, since the site has them.
	Absent []string `json:"absent,omitempty"`
}

// A Release is one of a record, with the full names of its images.
type Release struct {
	choice.Held
	Images []string `json:"images,omitempty"`
}

func newRecord(name string) *Record {
	return &Record{Name: name, DefaultChannels: map[string]string{}, Images: map[string]string{}, Blobs: map[string]string{}}
}

// ReadRecord reads a record's file, or that of an archive.
func ReadRecord(path string) (*Record, error) {
	if IsArchive(path) {
		path = filepath.Join(path, RecordFile)
	}
	text, err := manifest.ReadText(os.DirFS(filepath.Dir(path)), filepath.Base(path))
	if located, is := errors.AsType[*manifest.Error](err); is {
		return nil, manifest.FileError(path, errors.Unwrap(located))
	} else if err != nil {
		return nil, err
	}
	var head struct{ Format int }
	r := newRecord("")
	switch err := json.Unmarshal(text, &head); {
	case err != nil:
		return nil, fmt.Errorf("%s is damaged, or is not the %s of an archive or a mirror: %w", path, RecordFile, err)
	case head.Format > format:
		return nil, fmt.Errorf("%s has format %d, and this operon reads up to %d; use a newer one", path, head.Format, format)
	case head.Format < 1:
		return nil, fmt.Errorf("%s is not the %s of an archive or a mirror: it has no format", path, RecordFile)
	case json.Unmarshal(text, r) != nil || r.Checksum != r.checksum():
		return nil, fmt.Errorf("%s is damaged or was edited: it does not match its checksum", path)
	}
	if err := r.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// check makes sure of what goes into paths and into the settings that are printed.
func (r *Record) check() error {
	faults := []error{CheckName(r.Name)}
	for name := range r.Images {
		_, err := parseImage(name)
		faults = append(faults, err)
	}
	for _, host := range r.Retired {
		_, err := parseImage(host + "/any/name")
		faults = append(faults, err)
	}
	for _, digest := range slices.Concat(r.Catalog, slices.Collect(maps.Values(r.Images))) {
		faults = append(faults, checkDigest(digest))
	}
	return cmp.Or(faults...)
}

func (r Record) checksum() string {
	r.Checksum = ""
	text, _ := json.Marshal(r) // it holds only text, numbers and versions that were parsed
	return fmt.Sprintf("sha256:%x", sha256.Sum256(text))
}

// Encode returns the record's file.
func (r Record) Encode() []byte {
	r.Format = format
	r.Checksum = r.checksum()
	text, _ := json.MarshalIndent(r, "", " ") // as in checksum
	return append(text, '\n')
}

// catalogDigest returns that of an archive's catalog image, or "" if it has none yet.
func (r *Record) catalogDigest() string {
	if len(r.Catalog) == 0 {
		return ""
	}
	return r.Catalog[len(r.Catalog)-1]
}

func compareReleases(a, b Release) int {
	return cmp.Or(strings.Compare(a.Package, b.Package), strings.Compare(a.Name, b.Name))
}

func (r *Record) search(pkg, name string) (at int, found bool) {
	return slices.BinarySearchFunc(r.Releases, Release{Held: choice.Held{Package: pkg, Name: name}}, compareReleases)
}

// find returns a release, or nil.
func (r *Record) find(pkg, name string) *Release {
	if at, found := r.search(pkg, name); found {
		return &r.Releases[at]
	}
	return nil
}

// put adds a release, or takes the place of one and keeps its channels.
func (r *Record) put(release Release) {
	at, found := r.search(release.Package, release.Name)
	if !found {
		r.Releases = slices.Insert(r.Releases, at, Release{})
	}
	release.Channels = distinct(release.Channels, r.Releases[at].Channels)
	r.Releases[at] = release
}

// include adds what another record offers, which wins where the two differ.
func (r *Record) include(other *Record) {
	for _, release := range other.Releases {
		r.put(release)
	}
	maps.Copy(r.DefaultChannels, other.DefaultChannels)
	maps.Copy(r.Images, other.Images)
	maps.Copy(r.Blobs, other.Blobs)
	r.Retired = distinct(r.Retired, other.Retired)
}

// registries returns the hosts that a mirror stands in for. A retired one counts, since its operators may still run,
// and would otherwise be restarted with images that the site cannot reach.
func (r *Record) registries() []string {
	var hosts []string
	for name := range r.Images {
		hosts = append(hosts, hostOf(name))
	}
	return distinct(hosts, r.Retired)
}

func (r *Record) isAbsent(digest string) bool {
	_, found := slices.BinarySearch(r.Absent, digest)
	return found
}

// distinct returns the texts of all the lists, in order and each once.
func distinct(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
