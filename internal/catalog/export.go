package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/manifest"
)

// An export puts one package in the form that opm accepts, and reports what stands in the way.
type export struct {
	merged
	// out is nil if the package is only being checked.
	out *staging
	// kept holds the releases that can be written, each with its file.
	kept map[*Release]string
}

// fault reports a cause and, if the package is being written, what is done about it.
func (x *export) fault(cause error, remedy string) {
	if x.out != nil {
		cause = fmt.Errorf("%w; %s", cause, remedy)
	}
	x.problems = append(x.problems, Problem{Package: x.Name, Message: cause.Error()})
}

func (x *export) warn(cause error, remedy string) {
	x.fault(cause, remedy)
	x.problems[len(x.problems)-1].Warning = true
}

// check is write without the writing. What a file-based catalog declares is checked file by file instead.
func (x *export) check(ctx context.Context) error {
	x.checkName()
	releases := x.distinct()
	if err := x.convert(ctx, slices.DeleteFunc(releases, func(r *Release) bool { return r.layout == inDocument })); err != nil {
		return err
	}
	if x.file == "" {
		x.channels()
	}
	return nil
}

// write writes the package, one bundle at a time. Afterwards kept holds just the releases that it has.
func (x *export) write(ctx context.Context) error {
	if !x.checkName() || len(x.Channels) == 0 {
		return nil
	}
	if err := x.convert(ctx, x.distinct()); err != nil {
		return err
	}
	channels := x.channels()
	for release, file := range x.kept {
		holds := func(c *Channel) bool { return slices.Contains(releasesOf(c.Entries), release) }
		if !slices.ContainsFunc(channels, holds) {
			delete(x.kept, release)
			if err := x.out.remove(ctx, file); err != nil {
				return err
			}
		}
	}
	if len(channels) == 0 {
		return nil
	}
	documents := []any{x.packageDocument(channels[0])}
	for _, channel := range channels {
		declared := declaredChannel{Name: channel.Name, Package: x.Name, Properties: channel.properties}
		for _, e := range slices.SortedFunc(slices.Values(channel.Entries), compareEntries) {
			declared.Entries = append(declared.Entries, declaredEntry{e.Name, e.Edges})
		}
		documents = append(documents, channelDocument{channelSchema, declared})
	}
	if entries := x.deprecations(channels); len(entries) > 0 {
		documents = append(documents, deprecationsDocument{deprecationsSchema, declaredDeprecations{Package: x.Name, Entries: entries}})
	}
	data, err := encode(documents...)
	if err != nil {
		return err
	}
	return x.out.write(ctx, path.Join(x.Name, "catalog.json"), data)
}

func encode[T any](documents ...T) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	return data.Bytes(), nil
}

// checkName also makes sure that the name is safe as a folder's.
func (x *export) checkName() bool {
	if len(validation.IsDNS1123Label(x.Name)) == 0 {
		return true
	}
	first := x.parts[0]
	x.fault(fmt.Errorf("%s%s: the package name %q must be at most 63 lower-case letters, digits and inner dashes",
		first.prefix, cmp.Or(first.Package.namedIn, first.Package.Default().Head().Path), x.Name), "the package is left out")
	return false
}

// versionOf returns the olm.package property of a release, without a release number that opm would refuse.
func versionOf(r *Release) packageValue {
	value := packageValue{PackageName: r.Package, Version: r.Version.String()}
	if checkRebuild(r.Name, r.Package, r.Version, r.Rebuild) == nil {
		value.Release = r.Rebuild
	}
	return value
}

// key returns what no two bundles of a package may share.
func (v packageValue) key() string {
	if v.Release == "" {
		return v.Version
	}
	return v.Version + "-" + v.Release
}

// distinct returns the releases, and of several with one version the most preferred.
func (x *export) distinct() []*Release {
	var releases []*Release
	byVersion, seen := map[string]*Release{}, map[*Release]bool{}
	for _, channel := range x.Channels {
		for _, r := range releasesOf(channel.Entries) {
			key := versionOf(r).key()
			switch first := byVersion[key]; {
			case seen[r]:
			case first != nil:
				x.fault(fmt.Errorf("%s: %s has the version %s, and so has %s in %s", x.place(r), r.Name, key, first.Name, x.place(first)), "the former is left out")
			default:
				byVersion[key], releases = r, append(releases, r)
			}
			seen[r] = true
		}
	}
	return releases
}

// convert makes the olm.bundle of each release, and writes it if that is wanted.
func (x *export) convert(ctx context.Context, releases []*Release) error {
	x.kept = map[*Release]string{}
	for _, p := range x.parts {
		own := slices.DeleteFunc(slices.Clone(releases), func(r *Release) bool { return x.origin[r] != p })
		for contents, err := range p.Catalog.ContentsOf(ctx, own) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			release := contents.Release
			var document *bundleDocument
			if err == nil {
				document, err = x.bundleDocument(contents)
			}
			if _, located := errors.AsType[*manifest.Error](err); err != nil && !located {
				err = fmt.Errorf("%s: %s: %w", release.Path, release.Name, err)
			}
			if err != nil {
				x.fault(fmt.Errorf("%s%w", p.prefix, err), release.Name+" is left out")
				continue
			}
			x.kept[release] = path.Join(x.Name, "bundles", versionOf(release).key()+".json")
			if x.out == nil {
				continue
			}
			data, err := encode(document)
			if err == nil {
				err = x.out.write(ctx, x.kept[release], data)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *export) bundleDocument(contents *Contents) (*bundleDocument, error) {
	r := contents.Release
	at := func(err error) error { return fmt.Errorf("%s: %s: %w", x.place(r), r.Name, err) }
	for _, warning := range contents.warnings {
		x.problems = append(x.problems, Problem{Package: x.Name, Message: x.origin[r].prefix + warning, Warning: true})
	}
	if err := checkRebuild(r.Name, r.Package, r.Version, r.Rebuild); err != nil {
		x.fault(at(err), "the release number is left out")
	}
	if err := checkImage(contents.Image); err != nil {
		return nil, err
	}
	document := &bundleDocument{Schema: bundleSchema, Name: r.Name, Package: r.Package, Image: contents.Image}
	for _, property := range contents.Properties {
		if property.Type == bundle.PackageProperty {
			property = newProperty(property.Type, versionOf(r))
		}
		values, err := manifest.Parse(property.Type, property.Value)
		if err == nil {
			err = checkShape(property.Type, append(values, manifest.Document{})[0]) // there is none for null
		}
		if err != nil {
			return nil, err
		}
		document.Properties = append(document.Properties, property)
	}
	size := 0
	for _, object := range contents.Objects {
		if size += base64.StdEncoding.EncodedLen(len(object)); size > maxEmbeddedSize {
			return nil, fmt.Errorf("its manifests take more than the limit of %d MiB in a catalog", maxEmbeddedSize>>20)
		}
		document.Properties = append(document.Properties, newProperty(ObjectProperty, objectValue{object}))
	}
	for _, related := range contents.RelatedImages {
		if err := checkImage(related.Image); err != nil {
			x.warn(at(err), "it is left out of relatedImages")
		} else {
			document.RelatedImages = append(document.RelatedImages, related)
		}
	}
	return document, nil
}

// maxEmbeddedSize leaves room for the rest of the document, so that it can be read back.
const maxEmbeddedSize = manifest.MaxDocumentSize - 1<<20

func newProperty[T packageValue | objectValue](kind string, value T) bundle.Property {
	data, _ := json.Marshal(value) // both types hold only text and bytes
	return bundle.Property{Type: kind, Value: data}
}

// channels returns the channels of the kept releases as opm accepts them, the default first.
func (x *export) channels() []*Channel {
	var channels []*Channel
	for _, channel := range x.Channels {
		a := channel.arrange(func(r *Release) bool { return x.kept[r] != "" })
		a.explain(channel.Name, x.place, x.fault)
		if len(a.entries) > 0 {
			arranged := *channel
			arranged.Entries = a.entries
			channels = append(channels, &arranged)
		}
	}
	if len(channels) > 0 && channels[0].Name != x.Default().Name {
		x.fault(fmt.Errorf("%s: the default channel %s has no usable bundle", x.place(x.Default().Head().Release), x.Default().Name), channels[0].Name+" is the default")
	}
	return channels
}

func (x *export) packageDocument(defaultChannel *Channel) packageDocument {
	head := defaultChannel.Head().Release
	from := x.origin[head]
	var about About
	var err error
	if at := slices.IndexFunc(x.parts, func(p part) bool { return p.Package.file != "" }); at >= 0 {
		from = x.parts[at]
		about, err = from.Catalog.About(from.Package)
	} else {
		about, err = from.Catalog.aboutRelease(head)
	}
	if err != nil {
		x.fault(fmt.Errorf("%s%w", from.prefix, err), "the package's description and icon are left out")
	}
	document := packageDocument{Schema: packageSchema, Name: x.Name, DefaultChannel: defaultChannel.Name, Description: about.Description, Properties: x.properties}
	if about.Icon != nil {
		// A YAML block leaves spaces in the text, and some encoders leave out the padding.
		text := strings.TrimRight(strings.Join(strings.Fields(about.Icon.Base64Data), ""), "=")
		if data, err := base64.RawStdEncoding.DecodeString(text); err != nil {
			x.warn(fmt.Errorf("%s%s: the icon of package %s is not base64", from.prefix, cmp.Or(from.Package.file, head.Path), x.Name), "it is left out")
		} else {
			document.Icon = &iconValue{data, about.Icon.MediaType}
		}
	}
	return document
}

func (x *export) deprecations(channels []*Channel) []deprecation {
	entries := []deprecation{{reference{Schema: packageSchema}, x.Deprecation}}
	for _, channel := range channels {
		entries = append(entries, deprecation{reference{channelSchema, channel.Name}, channel.Deprecation})
	}
	for _, release := range (&Package{Channels: channels}).Releases() {
		entries = append(entries, deprecation{reference{bundleSchema, release.Name}, release.Deprecation})
	}
	return slices.DeleteFunc(entries, func(d deprecation) bool { return d.Message == "" })
}
