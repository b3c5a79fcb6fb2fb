package devrun

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/project"
)

// snapshot is the build of a no-code project: a copy of what its image would hold, which a bad save cannot reach.
func (s *session) snapshot(p *project.Project) (*build, error) {
	settings, err := os.ReadFile(p.Path(project.SettingsFile))
	if err := cmp.Or(err, os.RemoveAll(s.output())); err != nil {
		return nil, err
	}
	dir := p.Declarative.Releases
	if err := os.CopyFS(filepath.Join(s.output(), dir), p.Releases()); err != nil {
		return nil, err
	}
	// The index has the digest of each release.
	state := settings
	for _, name := range []string{releases.IndexFile, releases.ChannelsFile} {
		text, err := fs.ReadFile(os.DirFS(s.output()), path.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		state = append(state, text...)
	}
	return &build{p, sha256.Sum256(state)}, os.WriteFile(filepath.Join(s.output(), project.SettingsFile), settings, 0o600)
}

// placeSnapshot puts it where the operator looks for its image's files, and returns the program, which is this one.
func (s *session) placeSnapshot() (program string, err error) {
	dir := filepath.Join(s.scratch, project.ImageDir)
	if err := cmp.Or(os.RemoveAll(dir), os.Rename(s.output(), dir)); err != nil {
		return "", err
	}
	return os.Executable()
}
