package mirror

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
)

// Verify reads all that an archive offers. The report has its record, and a failure for each image with damage.
func Verify(ctx context.Context, dir string, progress func(Progress)) (*Report, error) {
	a, err := openArchive(dir)
	if err != nil {
		return &Report{}, err
	}
	report, m := &Report{Record: a.record}, &meter{report: progress}
	digests := map[string]string{"the catalog": a.record.catalogDigest()}
	maps.Copy(digests, a.record.Images)
	m.begin("Verifying", "images", len(digests))
	c := &copier{from: a, to: checker{a}}
	for _, name := range slices.Sorted(maps.Keys(digests)) {
		if _, err := c.copy(ctx, "", digests[name], func(string) []string { return nil }); ctx.Err() != nil {
			return report, context.Cause(ctx)
		} else if err != nil {
			failure := Failure{Image: name, Err: err}
			for _, release := range a.record.Releases {
				if slices.Contains(release.Images, name) {
					failure.Releases = append(failure.Releases, release.Name)
				}
			}
			report.Failures = append(report.Failures, failure)
		}
		m.step("")
	}
	return report, nil
}

// A checker is an archive that fails where it would have to be written to.
type checker struct{ *archive }

func (c checker) putBlob(ctx context.Context, _ string, blob registryv1.Descriptor, _ string, _ func() (io.ReadCloser, error)) error {
	return c.check(ctx, blob)
}

func (c checker) putManifest(ctx context.Context, repository string, m *imageManifest) error {
	_, err := c.manifest(ctx, repository, m.Digest.String())
	return cmp.Or(err, errors.New("it changed while it was read"))
}
