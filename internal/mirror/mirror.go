// Package mirror copies a part of a catalog, with its images, to an archive or to a registry, and from the one to the other.
//
// A destination only gains: what it has offered stays on offer, with its upgrades. Images go first and the catalog last,
// so that a run may end at any point, and the next one finds from the destination alone what is left to do.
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

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/mirror/choice"
)

// A Job is what to copy, and where.
type Job struct {
	// Either Catalog is set, and the images come from their registries, or Archive is the folder that has both.
	Catalog *catalog.Catalog
	Archive string
	To      Destination
	Wants   []choice.Want
	// Name is the catalog's in the mirror. Without it that of an archive or of Since counts, and else DefaultName.
	Name, DefaultName string
	// Since is what the site has. An archive then leaves that out, and has the upgrades from it.
	Since *Record
	// Skip lists hosts, paths and images to go without.
	Skip []string
	// Replace has the destination offer this choice alone. It deletes no image.
	Replace bool
	// DryRun fetches no image and writes nothing.
	DryRun bool
	// Progress, unless it is nil, is called often, by one goroutine at a time.
	Progress func(Progress)
}

// A Report says what a run did.
type Report struct {
	// Chosen has the releases of the source that were to be copied.
	Chosen []Chosen
	// Images has their images, by full name. A dry run knows only those that the catalog itself names.
	Images []string
	// Copied and Present count the images that were written, and those that the destination or the site had.
	Copied, Present int
	Bytes           int64
	Failures        []Failure
	// LeftOut names the chosen releases that the destination does not offer, because of the failures.
	LeftOut  []string
	Warnings []string
	// Record is what the destination offers now. It is nil if that is nothing.
	Record *Record
}

// A Chosen release comes with the reason.
type Chosen struct {
	choice.Held
	Reason string
}

// A Failure is an image that was not copied, or a bundle that could not be read.
type Failure struct {
	// Image is empty for a bundle that has none.
	Image    string
	Releases []string
	Err      error
}

// A source is a catalog with the way to its images. Only an archive has a record.
type source struct {
	offering
	images reader
}

type run struct {
	Job
	*Report
	progress *meter
	scratch  string
	source   source
	target   *target
	// earlier is the destination's catalog, if it has one.
	earlier *catalog.Catalog
	// record says what was offered before, until the new catalog is made.
	record *Record

	images map[*catalog.Release][]string
	copies map[string]*copied
	failed map[*catalog.Release]bool
}

// Run does a job. An image that cannot be copied is no error: it is among the report's failures.
// With an error the report tells how far the run came.
func Run(ctx context.Context, job Job) (report *Report, err error) {
	r := &run{
		Job: job, Report: &Report{}, progress: &meter{report: job.Progress},
		images: map[*catalog.Release][]string{}, copies: map[string]*copied{}, failed: map[*catalog.Release]bool{},
	}
	if r.scratch, err = os.MkdirTemp("", "operon-mirror-"); err != nil {
		return r.Report, err
	}
	upstream, err := fetch.NewSession(0)
	defer func() {
		upstream.Close()
		r.finish()
		if err = errors.Join(err, os.RemoveAll(r.scratch)); r.target != nil {
			err = errors.Join(err, r.target.close())
		}
	}()
	r.source = source{offering{Catalog: job.Catalog}, &registry{Session: upstream}}
	for _, step := range []func(context.Context) error{r.openSource, r.openTarget, r.mirror} {
		if err == nil {
			err = step(ctx)
		}
	}
	return r.Report, err
}

func (r *run) openSource(ctx context.Context) error {
	if r.Archive != "" {
		a, err := openArchive(r.Archive)
		if err != nil {
			return err
		}
		offered, err := readOffering(ctx, a, "", a.record.catalogDigest(), r.scratch)
		if err != nil {
			return fmt.Errorf("cannot read the archive's catalog: %w", err)
		}
		r.source, r.DefaultName = source{offering{offered.Catalog, a.record}, a}, a.record.Name
	} else if r.Since != nil {
		r.DefaultName = r.Since.Name
	}
	return choice.Check(r.source.Catalog, r.Wants) // before anything is written
}

func (r *run) openTarget(ctx context.Context) (err error) {
	open := r.openArchiveTarget
	if r.To.Prefix != "" {
		open = r.openMirrorTarget
	}
	if r.target, err = open(ctx, r.DefaultName); err != nil {
		return err
	}
	if r.record = newRecord(r.target.name); r.Since != nil {
		r.record.include(r.Since)
	}
	if r.target.catalog == "" || r.Replace && r.To.Prefix == "" {
		return nil
	}
	earlier, err := readOffering(ctx, r.target, catalogRepository(r.target.name), r.target.catalog, r.scratch)
	switch {
	case err != nil && r.Replace:
		r.Warnings = append(r.Warnings, fmt.Sprintf("the settings may lack a registry that installed operators need, since the catalog that %s has cannot be read: %v", r.To, err))
	case err != nil:
		return fmt.Errorf("cannot read the catalog that %s has: %w; --replace starts a new one", r.To, err)
	case r.Replace:
		r.record.Retired = earlier.record.registries()
	default:
		r.earlier = earlier.Catalog
		r.record.include(earlier.record)
	}
	return nil
}

func (r *run) mirror(ctx context.Context) error {
	var held []choice.Held
	for _, release := range r.record.Releases {
		held = append(held, release.Held)
	}
	chosen, err := choice.Choose(r.source.Catalog, r.Wants, held)
	if err != nil {
		return err
	}
	r.Warnings = append(r.Warnings, chosen.Unmet...)
	releases := chosen.Releases()
	for _, release := range releases {
		r.Chosen = append(r.Chosen, Chosen{heldOf(release, chosen.Channels(release)), chosen.Reason(release)})
	}
	if err := r.findImages(ctx, releases); err != nil {
		return err
	}
	if r.Images = slices.Sorted(maps.Keys(r.users())); !r.DryRun {
		if err := r.copyImages(ctx); err != nil {
			return err
		}
	}
	whole := chosen.Without(func(release *catalog.Release) bool { return r.failed[release] })
	for _, release := range releases {
		if len(whole.Channels(release)) == 0 {
			r.LeftOut = append(r.LeftOut, release.Name)
		}
	}
	return r.publish(ctx, whole)
}

func heldOf(release *catalog.Release, channels []string) choice.Held {
	return choice.Held{Package: release.Package, Name: release.Name, Version: release.Version, Channels: channels}
}

func (r *run) fail(failure Failure, releases ...*catalog.Release) {
	for _, release := range releases {
		r.failed[release] = true
		failure.Releases = append(failure.Releases, release.Name)
	}
	slices.Sort(failure.Releases)
	r.Failures = append(r.Failures, failure)
}

// finish puts the report in an order that does not depend on timing.
func (r *run) finish() {
	r.Bytes, r.Warnings = r.progress.now.Bytes, distinct(r.Warnings)
	slices.SortFunc(r.Failures, func(a, b Failure) int {
		return cmp.Or(strings.Compare(a.Image, b.Image), slices.Compare(a.Releases, b.Releases))
	})
}
