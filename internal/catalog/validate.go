package catalog

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"golang.org/x/sync/errgroup"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/manifest"
)

// Validate reads the whole catalog, and returns its [Catalog.Problems] with all else that opm would refuse.
// It pulls only the images that templates name. The catalog is valid if there are only warnings.
func (c *Catalog) Validate(ctx context.Context) ([]Problem, error) {
	onlyDeclared := len(c.packages) > 0
	for _, p := range c.packages {
		onlyDeclared = onlyDeclared && !slices.ContainsFunc(p.Releases(), func(r *Release) bool { return r.layout != inDocument })
	}
	found := make([][]Problem, len(c.packages)+len(c.files))
	var checks errgroup.Group
	checks.SetLimit(runtime.GOMAXPROCS(0))
	for i, p := range c.packages {
		checks.Go(func() error {
			x := &export{merged: merge([]part{{Catalog: c, Package: p}})}
			err := x.check(ctx)
			found[i] = x.problems
			return err
		})
	}
	for i, f := range c.files {
		if (onlyDeclared || f.declares) && !f.sound {
			checks.Go(func() error {
				if ctx.Err() == nil {
					found[len(c.packages)+i] = c.checkFile(f, onlyDeclared)
				}
				return ctx.Err()
			})
		}
	}
	if err := checks.Wait(); err != nil {
		return nil, err
	}
	return sortProblems(slices.Concat(c.problems, c.objections, slices.Concat(found...))), nil
}

func (c *Catalog) object(pkg string, err error) {
	c.objections = append(c.objections, Problem{Package: pkg, Message: err.Error()})
}

// checkEdges notes what opm refuses in a channel that has its one head.
func (c *Catalog) checkEdges(declared declaredChannel, channel *Channel) {
	object := func(format string, args ...any) {
		c.object(declared.Package, fmt.Errorf("%s: channel %s of package %s: %s", declared.File, declared.Name, declared.Package, fmt.Sprintf(format, args...)))
	}
	if stranded := channel.stranded(); len(stranded) > 0 {
		object("nothing skips %s, and the chain of replaces from the head %s ends or meets a skipped entry before it gets there",
			strings.Join(stranded, ", "), channel.Head().Name)
	}
	if head := channel.Head(); head.skipsItself() {
		object("its head %s skips itself", head.Name)
	}
	for _, e := range channel.Entries {
		if slices.Contains(e.Skips, "") {
			object("%s has an empty name in skips", e.Name)
		}
	}
}

// checkFile decodes a file as opm does. Where the source is a file-based catalog and nothing else,
// opm would be given all of it, and it reads every file that is not ignored.
func (c *Catalog) checkFile(f file, wholeSource bool) (problems []Problem) {
	stray := func(cause error) []Problem {
		return append(problems, Problem{Message: fmt.Sprintf("%v; opm reads every file of a catalog, so list this one in %s", cause, ignoreFile)})
	}
	for document, err := range declarationsIn(c.fsys, f.path) {
		switch schema := schemaOf(document); {
		case err != nil && f.read: // the index has reported it
		case err != nil:
			return stray(err)
		case schema == "" && wholeSource:
			return stray(document.Errorf("the document has no schema"))
		case !f.read:
			return []Problem{{Message: f.path + ": left out, since its name does not end in .yaml, .yml or .json", Warning: true}}
		default:
			problems = append(problems, c.checkDocument(f.path, document)...)
		}
	}
	return problems
}

// isSound reports whether a document passes every check, none of which needs more than the document.
func isSound(document manifest.Document) bool {
	schema := schemaOf(document)
	return schema != "" && schema != basicSchema && !onlyEmbeds(document) && len(objectionsTo(document)) == 0
}

func onlyEmbeds(document manifest.Document) bool {
	return schemaOf(document) == bundleSchema && document.Field("image").Text() == ""
}

func (c *Catalog) checkDocument(file string, document manifest.Document) []Problem {
	problems, d := objectionsTo(document), declaredBundle{c.fsys, file, document}
	if len(problems) == 0 && onlyEmbeds(document) && c.loader == nil && c.Find(document.Field("package").Text(), d.name()) != nil {
		if _, err := d.load(); err != nil {
			message := document.Errorf("%s %s: it cannot be installed: %w", bundleSchema, d.name(), err).Error()
			return []Problem{{Package: document.Field("package").Text(), Message: message, Warning: true}}
		}
	}
	return problems
}

// objectionsTo returns what opm refuses in one document.
func objectionsTo(document manifest.Document) (problems []Problem) {
	schema, name, pkg := schemaOf(document), document.Field("name").Text(), document.Field("package").Text()
	var into any
	switch schema {
	case packageSchema:
		into, pkg = &packageDocument{}, name
	case channelSchema:
		into = &channelDocument{}
	case deprecationsSchema:
		into, name = &deprecationsDocument{}, "of "+pkg
	case bundleSchema:
		into = &bundleDocument{}
	default:
		return nil
	}
	faults := []error{causeOf(document.RefuseLoose(into))}
	if properties, _ := document.Field("properties").Items(); faults[0] == nil && schema == bundleSchema && len(properties) > 0 {
		faults = declaredBundle{document: document}.faults(properties)
	}
	for _, fault := range faults {
		if fault != nil {
			problems = append(problems, Problem{Package: pkg, Message: document.Errorf("%s %s: %w", schema, name, fault).Error()})
		}
	}
	return problems
}

// faults returns what opm refuses in a document of the right shape. Some of the errors may be nil.
func (d declaredBundle) faults(properties []manifest.Document) []error {
	pkg, faults := d.document.Field("package").Text(), []error{checkImage(d.image())}
	images, _ := d.document.Field("relatedImages").Items()
	for _, related := range images {
		faults = append(faults, checkImage(related.Field("image").Text()))
	}
	for _, property := range properties {
		kind := property.Field("type").Text()
		if err := checkShape(kind, property.Field("value")); err != nil || kind != bundle.PackageProperty {
			faults = append(faults, err)
			continue
		}
		var value packageValue
		_ = property.Field("value").Decode(&value) // its shape is right
		if value.PackageName != pkg {
			faults = append(faults, fmt.Errorf("it is in package %s, and its %s property names %q", pkg, kind, value.PackageName))
		}
		if version, err := semver.Parse(value.Version); err != nil {
			faults = append(faults, fmt.Errorf("its version %q is not of the form 1.2.3", value.Version))
		} else {
			faults = append(faults, checkRebuild(d.name(), pkg, version, value.Release))
		}
	}
	return faults
}
