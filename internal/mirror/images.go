package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog"
)

// findImages learns which images each chosen release names.
func (r *run) findImages(ctx context.Context, releases []*catalog.Release) error {
	if carried := r.source.record; carried != nil {
		for _, release := range releases {
			recorded := carried.find(release.Package, release.Name)
			if recorded == nil {
				return fmt.Errorf("the archive's catalog has %s, and its %s has not", release.Name, RecordFile)
			}
			r.images[release] = slices.DeleteFunc(slices.Clone(recorded.Images), r.skips)
		}
		return nil
	}
	r.progress.begin("Reading", "bundles", len(releases))
	var mu sync.Mutex
	var readers errgroup.Group
	readers.SetLimit(concurrency)
	for contents, err := range r.source.ContentsOf(ctx, releases) {
		readers.Go(func() error {
			var names, warnings []string
			if err == nil {
				names, warnings, err = r.imagesOf(ctx, contents)
			}
			mu.Lock()
			defer mu.Unlock()
			r.progress.step("")
			if r.Warnings = append(r.Warnings, warnings...); err != nil {
				r.fail(Failure{Image: contents.Image, Err: err}, contents.Release)
			} else {
				r.images[contents.Release] = names
			}
			return ctx.Err()
		})
	}
	return readers.Wait()
}

func (r *run) imagesOf(ctx context.Context, contents *catalog.Contents) (names, warnings []string, err error) {
	release := contents.Release
	texts := []string{contents.Image}
	for _, related := range contents.RelatedImages {
		texts = append(texts, related.Image)
	}
	isOwn := func(name string) bool {
		own, err := parseImage(contents.Image)
		return err == nil && own.String() == name
	}
	switch held := r.record.find(release.Package, release.Name); {
	case len(contents.Objects) > 0 || release.Image == "":
		err = addNamedInCSV(ctx, r.source.Catalog, contents, &texts)
	case held != nil && slices.ContainsFunc(held.Images, isOwn):
		texts = append(texts, held.Images...) // the source need not have that bundle any more
	case !r.DryRun:
		err = addNamedInCSV(ctx, r.source.Catalog, contents, &texts)
	}
	for _, text := range distinct(texts) {
		if image, err := parseImage(text); err == nil && !r.skips(image.String()) {
			names = append(names, image.String())
		} else if err != nil && strings.TrimSpace(text) != "" {
			warnings = append(warnings, fmt.Sprintf("%s names %.200q as an image, which is none and is not copied", release.Name, text))
		}
	}
	return distinct(names), warnings, err
}

func addNamedInCSV(ctx context.Context, c *catalog.Catalog, contents *catalog.Contents, texts *[]string) error {
	csv, err := c.CSVOf(ctx, contents)
	if err != nil {
		return err
	}
	for _, related := range csv.Spec.RelatedImages {
		*texts = append(*texts, related.Image)
	}
	*texts = append(*texts, render.Images(csv)...)
	return nil
}

// skips reports whether an image lies under one of [Job.Skip].
func (r *run) skips(name string) bool {
	return slices.ContainsFunc(r.Skip, func(prefix string) bool {
		rest, under := strings.CutPrefix(name, strings.TrimRight(prefix, "/"))
		return under && (rest == "" || strings.ContainsAny(rest[:1], "/:@"))
	})
}

// users returns, for each image, the releases that name it.
func (r *run) users() map[string][]*catalog.Release {
	users := map[string][]*catalog.Release{}
	for release, names := range r.images {
		for _, name := range names {
			users[name] = append(users[name], release)
		}
	}
	return users
}

// copyImages goes on past an image that fails, unless the destination is at fault.
func (r *run) copyImages(ctx context.Context) error {
	c := &copier{from: r.source.images, to: r.target.store, sent: r.progress.sent}
	for digest, repository := range r.record.Blobs {
		c.homes.Store(digest, repository)
	}
	if carried := r.source.record; carried != nil {
		for _, digest := range carried.Absent {
			c.homes.LoadOrStore(digest, carried.Blobs[digest])
		}
	}
	users := r.users()
	r.progress.begin("Copying", "images", len(users))
	var mu sync.Mutex
	copiers, ctx := errgroup.WithContext(ctx)
	copiers.SetLimit(concurrency)
	for _, name := range slices.Sorted(maps.Keys(users)) {
		copiers.Go(func() error {
			result, err := r.copyImage(ctx, c, name, users[name])
			if _, fatal := errors.AsType[fatalError](err); fatal || ctx.Err() != nil {
				return errors.Join(context.Cause(ctx), err)
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
				r.fail(Failure{Image: name, Err: err}, users[name]...)
				r.progress.step("failed: " + name)
				return nil
			case result.fresh:
				r.Copied++
				r.progress.step(name)
			default:
				r.Present++
				r.progress.step("")
			}
			if r.copies[name] = result; r.record.Images[name] != "" && r.record.Images[name] != result.digest {
				r.Warnings = append(r.Warnings, fmt.Sprintf("the tag %s has moved from %s to %s, and the mirror follows it for a new release", name, r.record.Images[name], result.digest))
			}
			return nil
		})
	}
	return copiers.Wait()
}

func (r *run) copyImage(ctx context.Context, c *copier, name string, users []*catalog.Release) (*copied, error) {
	image, err := parseImage(name)
	if err != nil {
		return nil, err
	}
	// A tag keeps its digest while only releases that were mirrored with it use it.
	isNew := func(release *catalog.Release) bool { return r.record.find(release.Package, release.Name) == nil }
	reference := image.Tag()
	switch pinned := r.record.Images[name]; {
	case image.Digest() != "":
		if reference = image.Digest(); checkDigest(reference) != nil {
			return nil, checkDigest(reference)
		}
	case pinned != "" && !slices.ContainsFunc(users, isNew):
		reference = pinned
	case r.source.record != nil:
		reference = r.source.record.Images[name]
	}
	return c.copy(ctx, image.Repository(), reference, func(digest string) []string {
		if image.Digest() != "" { // a runtime ignores a tag beside it, which may mean another image by now
			return []string{keepTag(digest)}
		}
		return []string{keepTag(digest), image.Tag()}
	})
}
