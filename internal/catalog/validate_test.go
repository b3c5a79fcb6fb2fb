package catalog_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog"
)

const soundCatalog = `
{schema: olm.package, name: a, defaultChannel: s, description: Ay, icon: {base64data: aWNvbg==, mediatype: image/png}}
---
{schema: olm.channel, package: a, name: s, entries: [{name: a1}, {name: a2, replaces: a1}, {name: a3, replaces: a2}]}
---
{schema: olm.bundle, package: a, name: a1, image: 'i:1', properties: [{type: olm.package, value: {packageName: a, version: 1.0.0}}]}
---
{schema: olm.bundle, package: a, name: a2, image: 'i:2', properties: [{type: olm.package, value: {packageName: a, version: 2.0.0}}]}
---
{schema: olm.bundle, package: a, name: a3, image: 'i:3', properties: [{type: olm.package, value: {packageName: a, version: 3.0.0}}]}
`

func validate(t *testing.T, c *catalog.Catalog) []catalog.Problem {
	t.Helper()
	problems, err := c.Validate(t.Context())
	must(t, err)
	return problems
}

func deprecating(entries string) string {
	return "---\n{schema: olm.deprecations, package: a, entries: [" + entries + "]}\n"
}

// Each of these catalogs is served whole. opm refuses it, and a build repairs it or leaves out the fault.
func TestOpmsRules(t *testing.T) {
	checkProblems(t, validate(t, open(t, oneFile(soundCatalog))))
	for _, test := range []struct{ old, changed, want string }{
		{"a3, replaces: a2", "a3, replaces: a2, skips: [a2]", "a|c.yaml: channel s of package a: nothing skips a1, and the chain"},
		{"a3, replaces: a2", "a3, replaces: a2, skips: [a3]", "its head a3 skips itself"},
		{"a3, replaces: a2", "a3, replaces: a2, skips: ['']", "a3 has an empty name in skips"},
		{"a3, replaces: a2", "a3, replaces: a2, skipRange: soon", "the skipRange of a3"},
		{"defaultChannel: s", "defaultChannel: t", `has no channel "t"`},
		{"version: 2.0.0", "version: 3.0.0", "a2 has the version 3.0.0, and so has a3"},
		{"version: 2.0.0", "version: v2.0", `c.yaml:8: olm.bundle a2: its version "v2.0" is not of the form 1.2.3`},
		{"version: 2.0.0", "version: 2.0", "version: must be text: put it in quotes"},
		{"version: 2.0.0", "version: 2.0.0, release: '1'", "must be named a-v2.0.0-1"},
		{"packageName: a, version: 2", "packageName: b, version: 2", `its olm.package property names "b"`},
		{"version: 2.0.0}}", "version: 2.0.0}}, {type: olm.csv.metadata}", "its olm.csv.metadata property has no value"},
		{"'i:2'", "'I 2'", `"I 2" is no image name`},
		{"'i:2'", "'i:2', relatedImages: [{image: '${IMAGE}'}]", `"${IMAGE}" is no image name`},
		{"description: Ay", "description: 1", "c.yaml:2: olm.package a: description: must be text"},
		{"aWNvbg==", "'an icon!'", "olm.package a: icon.base64data: illegal base64"},
		{"3.0.0}}]}\n", "3.0.0}}]}\n---\nnote: hello", "c.yaml:12: the document has no schema; opm reads every file"},
		{"3.0.0}}]}\n", "3.0.0}}]}\n" + deprecating("") + deprecating(""), "may have one olm.deprecations document"},
	} {
		t.Run(test.changed, func(t *testing.T) {
			c := open(t, oneFile(strings.Replace(soundCatalog, test.old, test.changed, 1)))
			problems := validate(t, c)
			checkProblems(t, problems, test.want)
			if !catalog.Invalid(problems) || len(c.Package("a").Releases()) != 3 {
				t.Errorf("got %s; want it whole, and invalid", outline(c))
			}
			build(t, c)
		})
	}
}

func TestFilesBesideACatalog(t *testing.T) {
	files := with(oneFile(soundCatalog), "README.md", "Our catalog")
	checkProblems(t, validate(t, open(t, files)), "README.md:1: the document has no schema")
	checkProblems(t, validate(t, open(t, with(files, ".indexignore", "*.md"))))
	checkProblems(t, validate(t, open(t, with(bundletest.Folders(three...), "README.md", "Our bundles"))))
}

func TestValidateReadsWholeBundles(t *testing.T) {
	files := bundletest.Folders(three...)
	checkProblems(t, validate(t, open(t, with(files, "a/1.0.0/manifests/Cart.yaml", "a: b: c"))), "a|a/1.0.0/manifests/Cart.yaml:1: not valid YAML")
	checkProblems(t, validate(t, open(t, with(files, "a/1.0.0/manifests/notes.yaml", "a: b: c"))), "is left out (warning)")
	checkProblems(t, validate(t, open(t, bundletest.Folders(release{Package: "my_a", Version: "1.0.0"}))), `the package name "my_a" must be`)
	checkProblems(t, validate(t, open(t, bundletest.FileBased(three[:2]...))))
}

func TestDeprecations(t *testing.T) {
	const all = `{reference: {schema: olm.package}, message: P}, {reference: {schema: olm.channel, name: s}, message: C},
  {reference: {schema: olm.bundle, name: a2}, message: B}`
	messages := func(c *catalog.Catalog) string {
		p := c.Package("a")
		return fmt.Sprintf("%q", []string{p.Deprecation, p.Default().Deprecation, c.Find("a", "a1").Deprecation, c.Find("a", "a2").Deprecation})
	}
	for fault, want := range map[string][]string{
		"": nil,
		", {reference: {schema: olm.bundle, name: a2}, message: again}": {"deprecation 4 of package a is left out: what it names is deprecated already"},
		", {reference: {schema: olm.bundle, name: a1}}":                 {"it has no message"},
		", {reference: {schema: olm.bundle, name: a9}, message: m}":     {`no bundle "a9"`},
		", {reference: {schema: olm.channel, name: t}, message: m}":     {`no channel "t"`},
		", {reference: {schema: olm.package, name: a}, message: m}":     {"must have no name"},
		", {reference: {name: a1}, message: m}":                         {`reference.schema is ""`},
	} {
		c := open(t, oneFile(soundCatalog+deprecating(all+fault)))
		checkProblems(t, c.Problems(), want...)
		rebuilt, _ := build(t, c)
		if got := messages(c) + messages(rebuilt); got != strings.Repeat(`["P" "C" "" "B"]`, 2) {
			t.Errorf("with %q: got %s before and after a build", fault, got)
		}
	}
	check(t, open(t, with(fstest.MapFS{}, "d.yaml", deprecating(all))), "", `d.yaml: the olm.deprecations are for package "a", which the catalog lacks`)
}
