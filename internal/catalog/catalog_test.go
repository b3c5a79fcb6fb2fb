package catalog_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog"
)

type release = bundletest.Bundle

func with(files fstest.MapFS, name, text string) fstest.MapFS {
	files = maps.Clone(files)
	files[name] = &fstest.MapFile{Data: []byte(text)}
	return files
}

func open(t *testing.T, fsys fs.FS, options ...catalog.Option) *catalog.Catalog {
	t.Helper()
	c, err := catalog.Open(t.Context(), fsys, options...)
	must(t, err)
	return c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// outline shows each channel's versions in order of preference, with bypassed ones in parentheses.
func outline(c *catalog.Catalog) string {
	var words []string
	for _, p := range c.Packages() {
		for _, channel := range p.Channels {
			words = append(words, p.Name+"/"+channel.Name+":")
			for _, e := range channel.Entries {
				if word := e.Version.String(); e.Bypassed {
					words = append(words, "("+word+")")
				} else {
					words = append(words, word)
				}
			}
		}
	}
	return strings.Join(words, " ")
}

func check(t *testing.T, c *catalog.Catalog, want string, problems ...string) {
	t.Helper()
	if got := outline(c); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	checkProblems(t, c.Problems(), problems...)
}

// checkProblems looks for each text in "package|message", which for a warning ends in " (warning)".
func checkProblems(t *testing.T, problems []catalog.Problem, want ...string) {
	t.Helper()
	var got []string
	for _, p := range problems {
		got = append(got, p.Package+"|"+p.Message+map[bool]string{true: " (warning)"}[p.Warning])
	}
	if !slices.EqualFunc(got, want, strings.Contains) {
		t.Errorf("got problems %q, want %q", got, want)
	}
}

func TestGraphOfBundleFolders(t *testing.T) {
	for _, test := range []struct {
		rule, mode string
		releases   []release
		want       string
		problems   []string
	}{
		{rule: "semver-mode goes by version, whatever bundles say", mode: "semver-mode",
			releases: []release{{Version: "1.9.0"}, {Version: "1.10.0", Replaces: "1.2.0"}, {Version: "1.2.0"}, {Version: "1.10.0-rc.1"}},
			want:     "a/stable: 1.10.0 1.10.0-rc.1 1.9.0 1.2.0"},
		{rule: "replaces-mode goes by the chain, not by version", mode: "replaces-mode",
			releases: []release{{Version: "1.0.0"}, {Version: "3.0.0", Replaces: "1.0.0"}, {Version: "2.0.0", Replaces: "3.0.0"}},
			want:     "a/stable: 2.0.0 3.0.0 1.0.0"},
		{rule: "of several heads the newest counts, and the rest stay listed", mode: "replaces-mode",
			releases: []release{{Version: "1.0.0"}, {Version: "1.1.0", Replaces: "1.0.0"}, {Version: "2.0.0", Replaces: "1.0.0"}},
			want:     "a/stable: 2.0.0 1.0.0 (1.1.0)"},
		{rule: "a channel reaches back through what it replaces", mode: "replaces-mode",
			releases: []release{{Version: "1.0.0", Channels: "old"}, {Version: "2.0.0", Replaces: "1.0.0", Channels: "new"}},
			want:     "a/new: 2.0.0 1.0.0 a/old: 1.0.0"},
		{rule: "with no mode, a bundle that names nothing replaces the version before",
			releases: []release{{Version: "1.0.0"}, {Version: "1.1.0"}, {Version: "1.2.0"}, {Version: "2.0.0", Replaces: "1.1.0"}},
			want:     "a/stable: 2.0.0 1.1.0 1.0.0 (1.2.0)"},
		{rule: "a skipped release is bypassed, and the one before it is not left without an upgrade",
			releases: []release{{Version: "1.0.0"}, {Version: "1.1.0"}, {Version: "1.2.0", Skips: []string{"1.1.0"}}},
			want:     "a/stable: 1.2.0 1.0.0 (1.1.0)"},
		{rule: "skippatch skips earlier patches", mode: "semver-skippatch",
			releases: []release{{Version: "1.0.0"}, {Version: "1.1.0"}, {Version: "1.1.1"}},
			want:     "a/stable: 1.1.1 1.0.0 (1.1.0)"},
		{rule: "the newest bundle that names a real default channel decides",
			releases: []release{{Version: "1.0.0", Channels: "a,z", DefaultChannel: "a"}, {Version: "2.0.0", Channels: "z", DefaultChannel: "z"}, {Version: "3.0.0", Channels: "a", DefaultChannel: "gone"}},
			want:     "a/z: 2.0.0 1.0.0 a/a: 3.0.0 1.0.0"},
		{rule: "a cycle is reported", mode: "replaces-mode",
			releases: []release{{Version: "1.0.0", Replaces: "2.0.0"}, {Version: "2.0.0", Replaces: "1.0.0"}, {Version: "3.0.0", Replaces: "2.0.0"}},
			problems: []string{"a|a/3.0.0: channel stable is left out: its entries replace one another in a cycle"}},
		{rule: "an unknown mode and a bad skipRange are reported", mode: "newest",
			releases: []release{{Version: "1.0.0", SkipRange: "soon"}},
			want:     "a/stable: 1.0.0", problems: []string{`a|a/1.0.0: the skipRange`, `a|a/ci.yaml:1: updateGraph is "newest"`}},
	} {
		t.Run(test.rule, func(t *testing.T) {
			for i := range test.releases {
				test.releases[i].Package = "a"
			}
			files := with(bundletest.Folders(test.releases...), "a/ci.yaml", "updateGraph: "+test.mode)
			check(t, open(t, files), test.want, test.problems...)
		})
	}
}

var three = []release{{Package: "a", Version: "1.0.0", Owns: []string{"Cart"}}, {Package: "a", Version: "2.0.0", Replaces: "1.0.0"}, {Package: "b", Version: "1.0.0"}}

func TestBundlesAreFoundAtAnyDepth(t *testing.T) {
	for dir, want := range map[string]string{".": "a/stable: 2.0.0 1.0.0 b/stable: 1.0.0", "a": "a/stable: 2.0.0 1.0.0", "a/1.0.0": "a/stable: 1.0.0"} {
		fsys, err := fs.Sub(bundletest.Folders(three...), dir)
		must(t, err)
		c := open(t, fsys)
		check(t, c, want)
		if b, err := c.Load(t.Context(), c.Find("a", "a.v1.0.0")); err != nil || len(b.Objects) != 1 {
			t.Errorf("from %s: loaded %+v, %v; want the bundle with its CRD", dir, b, err)
		}
	}
}

func TestOneFaultHidesNothingElse(t *testing.T) {
	files := bundletest.Folders(three...)
	const all = "a/stable: 2.0.0 1.0.0 b/stable: 1.0.0"
	check(t, open(t, with(files, "a/2.0.0/manifests/csv.yaml", "kind: ClusterServiceVersion\na: b: c")),
		"a/stable: 1.0.0 b/stable: 1.0.0", "a|a/2.0.0/manifests/csv.yaml:2: not valid YAML")
	check(t, open(t, with(files, "c/v1/manifests/c.clusterserviceversion.yaml", "{}")), all, "c|c/v1/metadata: a bundle needs this folder")
	check(t, open(t, with(files, "old/old.package.yaml", "{packageName: old, channels: []}")), all, "old|old/old.package.yaml: package old has no channel")
	check(t, open(t, with(files, "t.yaml", "schema: olm.template.substitutes")), all, "t.yaml:1: a template of schema olm.template.substitutes is not read")
	check(t, open(t, with(with(files, "b/notes/x.yaml", "a: b: c"), "b/.indexignore", "notes/\n")), all)
	check(t, open(t, with(with(files, "b/1.0.0/bundle/manifests/x", ""), "b/1.0.0/bundle/metadata/x", "")), all,
		"b|b/1.0.0/bundle: left out, since it is a bundle inside the folder of another (warning)")
	check(t, open(t, fstest.MapFS{}), "", "found no bundle")

	c := open(t, with(files, "a/1.0.0/manifests/Cart.yaml", "a: 1\nb: c: d"))
	check(t, c, all)
	if _, err := c.Load(t.Context(), c.Find("a", "a.v1.0.0")); err == nil || !strings.Contains(err.Error(), "a/1.0.0/manifests/Cart.yaml:2") {
		t.Errorf("a broken CRD is not parsed for the index, so loading must report it; got %v", err)
	}
}

// opm renders each of these. A build must keep the defect, or the release would install with a part missing.
func TestDefectiveBundleIsListedAndNotInstalled(t *testing.T) {
	files := bundletest.Folders(three[0])
	edited := func(name, old, changed string) fstest.MapFS {
		name = "a/1.0.0/manifests/" + name
		return with(files, name, strings.Replace(string(files[name].Data), old, changed, 1))
	}
	extra := func(text string) fstest.MapFS { return with(files, "a/1.0.0/manifests/extra.yaml", text) }
	for _, test := range []struct {
		files          fstest.MapFS
		version, cause string
	}{
		{extra("kind: Service"), "1.0.0", "the Service has no metadata.name"},
		{extra("kind: Widget"), "1.0.0", "the Widget has no apiVersion"},
		{extra("{kind: Service, metadata: {name: s}, spec: {ports: 80}}"), "1.0.0", "spec.ports: expected a list"},
		{edited("Cart.yaml", `"name": "carts.`, `"name": "cart.`), "1.0.0", "must be named carts.fixtures.operon.dev"},
		{edited("csv.yaml", `"version": "1.0.0"`, `"version": null`), "0.0.0", "has no spec.version"},
		{edited("csv.yaml", `"version": "1.0.0"`, `"version": "one"`), "0.0.0", `spec.version: "one" is not valid here`},
		{edited("csv.yaml", `"displayName"`, `"keywords": "shop", "displayName"`), "1.0.0", "spec.keywords: expected a list"},
		{edited("csv.yaml", `"installModes": [`, `"installModes": ["all", `), "1.0.0", "spec.installModes[0]: expected a mapping"},
	} {
		t.Run(test.cause, func(t *testing.T) {
			source := open(t, test.files)
			dir := t.TempDir()
			_, err := catalog.Build(t.Context(), dir, []*catalog.Catalog{source}, catalog.BuildOptions{})
			must(t, err)
			for _, c := range []*catalog.Catalog{source, openFolder(t, dir)} {
				problems := validate(t, c)
				checkProblems(t, problems, test.cause)
				r := c.Find("a", "a.v1.0.0")
				if r == nil || catalog.Invalid(problems) || r.Version.String() != test.version || len(r.InstallModes) != 2 {
					t.Fatalf("got %+v with %v; want the release, described, and only a warning", r, problems)
				}
				if _, err := c.Load(t.Context(), r); err == nil || !strings.Contains(err.Error(), test.cause) {
					t.Errorf("loading gave %v", err)
				}
			}
		})
	}
}

func TestEmbeddedBundlesMatchTheirFolders(t *testing.T) {
	r := release{Package: "a", Version: "1.0.0", Owns: []string{"Cart"}, NeedsKinds: []string{"Till"}}
	var loaded []string
	for _, files := range []fstest.MapFS{bundletest.Folders(r), bundletest.FileBased(r)} {
		c := open(t, files)
		check(t, c, "a/stable: 1.0.0")
		head := c.Package("a").Default().Head()
		b, err := c.Load(t.Context(), head.Release)
		must(t, err)
		loaded = append(loaded, fmt.Sprint(head.Summary, b.Summary(), b.CSV.Spec.InstallStrategy.StrategySpec.Permissions, b.Objects[0]))
	}
	if loaded[0] != loaded[1] {
		t.Errorf("from a folder: %s\nembedded:      %s", loaded[0], loaded[1])
	}
}

func TestFileBasedCatalog(t *testing.T) {
	const base = `
{schema: olm.package, name: a, defaultChannel: 1.10}
---
{schema: example.com/note, name: fine}
---
schema: olm.bundle
package: a
name: a1
image: images.invalid/a:1
properties: [{type: olm.package, value: {packageName: a, version: 1.10}}, {type: olm.csv.metadata, value: {displayName: Ay}}]
---
{schema: olm.bundle, package: a, name: a3, image: i, properties: [{type: olm.package, value: {version: 3.0.0}}]}
---
schema: olm.channel
package: a
name: 1.10
entries: `
	const sound = "[{name: a1}, {name: a3, replaces: a1}]"
	for _, test := range []struct {
		text, want string
		problems   []string
	}{
		{sound, "a/1.10: 3.0.0 1.10.0", nil},
		{"[{name: a1}, {name: a2, replaces: a1}, {name: a3, replaces: a2}]", "a/1.10: 3.0.0 1.10.0", []string{`lists "a2", which is no usable bundle`}},
		{"[{name: a1}, {name: a3}]", "", []string{"needs one head, but nothing replaces or skips a3 or a1"}},
		{"[{name: a1}]", "a/1.10: 1.10.0", []string{"a3 is left out, since no channel lists it"}},
		{sound + "\n---\n{schema: olm.bundle, package: a, name: a4}", "a/1.10: 3.0.0 1.10.0", []string{"c.yml:19: bundle a4 needs one olm.package property"}},
	} {
		check(t, open(t, with(fstest.MapFS{}, "c.yml", base+test.text)), test.want, test.problems...)
	}

	c := open(t, with(fstest.MapFS{}, "c.yml", base+sound))
	r := c.Find("a", "a1")
	if _, err := c.Load(t.Context(), r); r.DisplayName != "Ay" || err == nil || !strings.Contains(err.Error(), "only points at the image images.invalid/a:1") {
		t.Errorf("got %q and %v; want a bundle that is described, and refuses to load", r.DisplayName, err)
	}
}

func TestLinksAndSpecialFiles(t *testing.T) {
	dir, elsewhere := filepath.Join(t.TempDir(), "mes opérateurs"), t.TempDir()
	must(t, errors.Join(os.CopyFS(dir, bundletest.Folders(three[0])), os.CopyFS(elsewhere, bundletest.Folders(three[2])),
		os.Symlink(elsewhere, dir+"/linked"), os.Symlink("..", dir+"/a/up"), os.Symlink("loop", dir+"/loop"), syscall.Mkfifo(dir+"/pipe.yaml", 0o600)))
	c, err := catalog.OpenFolder(t.Context(), dir, "")
	must(t, err)
	check(t, c, "a/stable: 1.0.0 b/stable: 1.0.0", "loop: too many levels", "pipe.yaml: not a regular file")
}

func TestCacheAndChanges(t *testing.T) {
	dir, cacheDir := t.TempDir(), t.TempDir()
	must(t, os.CopyFS(dir, bundletest.Folders(three[0])))
	reopen := func() *catalog.Catalog {
		c, err := catalog.OpenFolder(t.Context(), dir, cacheDir)
		must(t, err)
		return c
	}
	c := reopen()
	if c.Changed(t.Context()) {
		t.Error("an untouched folder counts as changed")
	}
	must(t, os.CopyFS(dir, bundletest.FileBased(three[2])))
	if !c.Changed(t.Context()) {
		t.Error("a new file went unnoticed")
	}
	check(t, reopen(), "a/stable: 1.0.0 b/stable: 1.0.0")

	// An edit of the cache shows whether the files are read again.
	caches, err := filepath.Glob(cacheDir + "/*")
	if err != nil || len(caches) != 1 {
		t.Fatalf("got caches %q, %v; want one", caches, err)
	}
	replaced := func(name, old, with string) []byte {
		data, err := os.ReadFile(name)
		must(t, err)
		return bytes.ReplaceAll(data, []byte(old), []byte(with))
	}
	findings := replaced(caches[0], "stable", "cached")[sha256.Size:]
	sum := sha256.Sum256(findings)
	must(t, os.WriteFile(caches[0], append(sum[:], findings...), 0o600))
	check(t, reopen(), "a/cached: 1.0.0 b/cached: 1.0.0")
	must(t, os.Truncate(caches[0], 100))
	c = reopen()
	check(t, c, "a/stable: 1.0.0 b/stable: 1.0.0")

	// A file's size and time stay the same.
	csv, edited := dir+"/a/1.0.0/manifests/csv.yaml", dir+"/edited"
	info, err := os.Stat(csv)
	must(t, err)
	must(t, errors.Join(os.WriteFile(edited, replaced(csv, "1.0.0", "1.0.1"), info.Mode()), os.Chtimes(edited, info.ModTime(), info.ModTime()), os.Rename(edited, csv)))
	if _, err := c.Load(t.Context(), c.Find("a", "a.v1.0.0")); err == nil {
		t.Error("loaded another release than the one asked for")
	}
	check(t, reopen(), "a/stable: 1.0.1 b/stable: 1.0.0")
}
