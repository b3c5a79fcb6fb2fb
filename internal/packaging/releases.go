package packaging

import (
	"context"
	"fmt"

	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/project"
)

// PublishReleases offers a project's charts or manifests as a source, as [releases.Publish] does, and returns its digest.
func PublishReleases(ctx context.Context, p *project.Project, destination string) (digest string, err error) {
	if p.Declarative == nil {
		return "", fmt.Errorf("the project has no releases to publish, since %s has no section declarative", project.SettingsFile)
	}
	folder, err := releases.Scan(p.Releases())
	if err != nil {
		return "", fmt.Errorf("%s: %w", p.Declarative.Releases, err)
	}
	return releases.Publish(ctx, folder, destination)
}
