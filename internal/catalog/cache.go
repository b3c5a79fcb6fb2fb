package catalog

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/operon-dev/operon/internal/version"
)

// cacheFormat must grow with any change to findings, to what is found in a file or to what is served of it.
// It is part of a cache's name, as the release is, so a program never sees the cache of one that reads differently.
const cacheFormat = 7

// A cache keeps the findings of one folder in one file: their gob encoding after its checksum.
// It only saves time, so every failure counts as an empty cache. The zero cache keeps nothing.
type cache struct{ file string }

func cacheFor(dir, cacheDir string) cache {
	if cacheDir == "" {
		return cache{}
	}
	sum := sha256.Sum256([]byte(version.Operon + " " + dir))
	return cache{filepath.Join(cacheDir, fmt.Sprintf("%x.v%d", sum[:16], cacheFormat))}
}

// CacheFile returns a path beside the index, for what else is made of the catalog. It is empty if there is no cache.
func (c *Catalog) CacheFile(suffix string) string {
	if c.cache.file == "" {
		return ""
	}
	return c.cache.file + suffix
}

func (c cache) load() map[string]*findings {
	data, err := os.ReadFile(c.file)
	if err != nil || len(data) < sha256.Size || sha256.Sum256(data[sha256.Size:]) != [sha256.Size]byte(data) {
		return nil
	}
	var all map[string]*findings
	if gob.NewDecoder(bytes.NewReader(data[sha256.Size:])).Decode(&all) != nil {
		return nil
	}
	return all
}

func (c cache) save(all map[string]*findings) {
	var data bytes.Buffer
	if c.file == "" || gob.NewEncoder(&data).Encode(all) != nil || os.MkdirAll(filepath.Dir(c.file), 0o700) != nil {
		return
	}
	sum := sha256.Sum256(data.Bytes())
	_ = renameio.WriteFile(c.file, append(sum[:], data.Bytes()...), 0o600, renameio.WithTempDir(filepath.Dir(c.file)))
}
