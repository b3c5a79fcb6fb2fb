package releases

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/manifest"
)

// A webSource is a folder on a web server with an index: ours, or that of a Helm repository.
type webSource struct {
	// folder has a path that ends in a slash.
	folder *url.URL
	// pinned is the digest that the index must have, if any.
	pinned string
	// chart is the one to take from a Helm repository. It may be empty if there is only one.
	chart string
}

func isWeb(text string) bool {
	return strings.HasPrefix(text, "https://") || strings.HasPrefix(text, "http://")
}

func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" {
		return nil, errors.New("the URL cannot be read; write it like https://example.com/path") // The cause would quote it.
	}
	return address, nil
}

func parseWeb(text, chart string) (*webSource, error) {
	text, named, _ := strings.Cut(text, "#")
	w := &webSource{chart: chart}
	if named != "" {
		w.chart = named
	}
	if address, sum, found := strings.Cut(text, "@sha256:"); found {
		if text, w.pinned = address, "sha256:"+sum; !digestPattern.MatchString(w.pinned) {
			return nil, errors.New("the digest after the URL is not sha256: and 64 hexadecimal digits")
		}
	}
	folder, err := parseURL(text)
	if err != nil {
		return nil, err
	}
	if path.Base(folder.Path) == IndexFile {
		folder = folder.JoinPath("..")
	}
	w.folder = folder.JoinPath("/")
	return w, nil
}

func (w *webSource) String() string { return strings.TrimSuffix(fetch.Redacted(w.folder), "/") }
func (w *webSource) host() string   { return w.folder.Host }

func (w *webSource) list(ctx context.Context, access *fetch.Access) (*listing, error) {
	text, err := access.Get(ctx, w.folder.JoinPath(IndexFile), maxIndexSize)
	switch {
	case err != nil:
		return nil, err
	case w.pinned != "" && digestOf(text) != w.pinned:
		return nil, fmt.Errorf("its %s has the digest %s, and the source is pinned to %s", IndexFile, digestOf(text), w.pinned)
	case helmEntries.Match(text):
		return w.listCharts(text, access)
	}
	i, err := parseIndex(text)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(i.Versions, func(entry indexEntry) bool { return entry.Archive == "" }) {
		return nil, fmt.Errorf("its %s names no archives; serve what 'operon package --format releases' writes, and not the project's own folder", IndexFile)
	}
	return i.listing(func(ctx context.Context, entry indexEntry) (*tree, error) {
		packed, err := access.Get(ctx, w.folder.JoinPath(entry.Archive), maxArchiveSize)
		if err != nil {
			return nil, err
		}
		return unpack(packed)
	}), nil
}

// helmEntries tells a Helm repository's index, in YAML or JSON, from ours.
var helmEntries = regexp.MustCompile(`(?m)^\x{FEFF}?entries:|"entries"\s*:\s*\{`)

type helmIndex struct {
	Entries map[string][]helmEntry `json:"entries"`
}

type helmEntry struct {
	Version string   `json:"version"`
	URLs    []string `json:"urls"`
	// Digest is that of the archive. Some repositories leave it out.
	Digest string `json:"digest"`
}

// listCharts passes over entries that Helm could not install either.
func (w *webSource) listCharts(text []byte, access *fetch.Access) (*listing, error) {
	entries, err := chartEntries(text, w.chart)
	if err != nil {
		return nil, err
	}
	l := &listing{offers: map[key]offer{}}
	for _, entry := range entries {
		if _, twice := l.offers[keyOf(entry.Version)]; twice || checkVersion(entry.Version) != nil || len(entry.URLs) == 0 {
			continue
		}
		if sum := strings.ToLower(strings.TrimPrefix(entry.Digest, "sha256:")); sum != "" {
			entry.Digest = fmt.Sprintf("sha256:%.64s", sum)
		}
		l.offers[keyOf(entry.Version)] = offer{
			version: entry.Version, stamp: fixedStamp(entry.Digest),
			download: func(ctx context.Context) (*tree, error) { return w.downloadChart(ctx, access, entry) },
		}
	}
	return l, l.checkCount()
}

func (l *listing) checkCount() error {
	if len(l.offers) == 0 || len(l.offers) > maxVersions {
		return fmt.Errorf("it has %d versions of the chart, and must have from 1 to %d", len(l.offers), maxVersions)
	}
	return nil
}

func chartEntries(text []byte, chart string) ([]helmEntry, error) {
	var i helmIndex
	if decode(IndexFile, onlyChart(text, chart), &i, false) != nil || i.Entries[chart] == nil {
		i = helmIndex{}
		if err := decode(IndexFile, text, &i, false); err != nil {
			return nil, err
		}
	}
	names := slices.Sorted(maps.Keys(i.Entries))
	if chart == "" && len(names) == 1 {
		chart = names[0]
	}
	if entries, found := i.Entries[chart]; found {
		return entries, nil
	}
	fault := fmt.Sprintf("it has no chart %.80q", chart)
	if chart == "" {
		fault = "it has several charts, so name one after a #"
	}
	return nil, manifest.FileError(IndexFile, fmt.Errorf("%s; the charts are %.600s", fault, strings.Join(names, ", ")))
}

// onlyChart cuts one chart's entries out of an index that is laid out as Helm writes it. To parse a large repository's
// whole index takes some thirty times its size in memory.
func onlyChart(text []byte, chart string) []byte {
	cut, inside := []byte("entries:\n"), false
	for line := range bytes.Lines(text) {
		switch trimmed := bytes.TrimRight(line, "\r\n"); {
		case string(trimmed) == "  "+chart+":":
			inside = true
		case inside && len(trimmed) > 0 && !bytes.HasPrefix(line, []byte("   ")) && !bytes.HasPrefix(line, []byte("  -")) && !bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")):
			return cut
		}
		if inside {
			cut = append(cut, line...)
		}
	}
	return cut
}

func (w *webSource) downloadChart(ctx context.Context, access *fetch.Access, entry helmEntry) (*tree, error) {
	packed, err := w.chartArchive(ctx, access, entry.URLs[0])
	if err != nil {
		return nil, err
	}
	// Repositories that point into a registry differ in what their digest is of, and the registry's own is checked.
	if entry.Digest != "" && digestOf(packed) != entry.Digest && !strings.HasPrefix(entry.URLs[0], ociScheme) {
		return nil, fmt.Errorf("its archive has the digest %s, and %s says %s", digestOf(packed), IndexFile, entry.Digest)
	}
	return unpackChart(packed)
}

func (w *webSource) chartArchive(ctx context.Context, access *fetch.Access, location string) ([]byte, error) {
	if strings.HasPrefix(location, ociScheme) {
		registry, err := parseRegistry(location)
		if err != nil {
			return nil, err
		}
		return pullChart(ctx, access, registry.image)
	}
	address, err := w.folder.Parse(location)
	if err != nil {
		return nil, fmt.Errorf("%s gives it a URL that cannot be read", IndexFile)
	}
	if address.Host == w.folder.Host {
		address.User = w.folder.User
		if address.RawQuery == "" {
			address.RawQuery = w.folder.RawQuery
		}
	}
	return access.Get(ctx, address, maxArchiveSize)
}
