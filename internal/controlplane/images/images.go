// Package images turns a container's image into a program that this machine can run: the running binary for
// Operon's own image, and for an image that the user allowed or loaded, the one static binary that the container starts.
// Of its other files, only the project of a no-code operator is kept.
package images

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/distribution/reference"
	"github.com/gofrs/flock"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/version"
)

const (
	recordFormat = 1
	lockPoll     = 50 * time.Millisecond
)

var errLinuxAlone = errors.New("programs from images run on Linux alone, and this is " + runtime.GOOS)

// A Store finds, pulls and keeps programs.
type Store struct {
	self    string
	dir     string
	allowed Patterns
}

// NewStore returns a store that runs self for Operon's image, and keeps what it pulls in dir.
func NewStore(self, dir string, allowed Patterns) *Store {
	return &Store{self: self, dir: dir, allowed: allowed}
}

// A Program is what a container runs.
type Program struct {
	// ImageID names the image that it came from.
	ImageID string
	// Path is the executable on this machine.
	Path string
	// Args follow it. Their $(VARIABLES) are not yet expanded.
	Args []string
	// Env is the image's own environment, as NAME=value.
	Env []string
	// Files is a folder with what is kept of the image besides, as from its root. It is empty if nothing is.
	Files string
}

// Check says why an image may not run. It asks no registry.
func (s *Store) Check(image string) error {
	if image == version.Image {
		return nil
	}
	named, err := reference.ParseDockerRef(image)
	switch {
	case err != nil:
		return fmt.Errorf("%q is no image name: %w", image, err)
	case named.Name() == version.ImageRepository:
		return fmt.Errorf("image %s is another release of Operon; this one runs %s", image, version.Image)
	case s.allowed.allow(named):
		return nil
	}
	if _, loaded := readRecord(loadedFolder(s.dir, image)); !loaded {
		return fmt.Errorf("the local node does not run image %s; load your own with 'operon build --load', "+
			"or start 'operon up' with --allow-image if it holds a static binary, or with --simulate-pods", image)
	}
	return nil
}

// Program returns what a container runs, pulling its image as its pull policy says unless it was loaded.
func (s *Store) Program(ctx context.Context, c *corev1.Container) (Program, error) {
	if err := s.Check(c.Image); err != nil {
		return Program{}, err
	}
	if c.Image == version.Image {
		command := commandOf(c, []string{"operon"}, nil)
		if path.Base(command[0]) != "operon" {
			return Program{}, fmt.Errorf("image %s holds operon alone, not %s", c.Image, command[0])
		}
		return Program{ImageID: c.Image, Path: s.self, Args: command[1:]}, nil
	}
	loaded := loadedFolder(s.dir, c.Image)
	if kept, found := readRecord(loaded); found {
		return loadedProgram(c, kept, loaded)
	}

	// What is kept of an image depends on which of its files the container starts.
	start := commandOf(c, nil, []string{""})[0]
	folder := filepath.Join(s.dir, fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, c.Image, "\x00", len(c.Command) > 0, start))))
	kept, found := readRecord(folder)
	switch {
	case !found && c.ImagePullPolicy == corev1.PullNever:
		return Program{}, fmt.Errorf("image %s has not been pulled, and imagePullPolicy is Never", c.Image)
	case !found || c.ImagePullPolicy == corev1.PullAlways:
		if err := effect.Do(ctx, effect.Effect{Verb: "pull", Target: "image " + c.Image}, func(ctx context.Context) (err error) {
			kept, err = pull(ctx, c, folder)
			return err
		}); err != nil {
			return Program{}, err
		}
	}
	return kept.program(c, folder), nil
}

// commandOf combines a container's command and arguments with its image's, by Kubernetes' rules.
func commandOf(c *corev1.Container, entrypoint, cmd []string) []string {
	switch {
	case len(c.Command) > 0:
		return slices.Concat(c.Command, c.Args)
	case len(c.Args) > 0:
		return slices.Concat(entrypoint, c.Args)
	default:
		return slices.Concat(entrypoint, cmd)
	}
}

// A record is written once the binary and the files beside it are whole.
type record struct {
	Format     int             `json:"format"`
	Digest     registryv1.Hash `json:"digest"`
	Entrypoint []string        `json:"entrypoint"`
	Cmd        []string        `json:"cmd"`
	Env        []string        `json:"env"`
	HasFiles   bool            `json:"hasFiles,omitempty"`
}

func (r record) binary(folder string) string { return filepath.Join(folder, r.Digest.Hex) }

func (r record) files(folder string) string {
	if !r.HasFiles {
		return ""
	}
	return r.binary(folder) + filesSuffix
}

func (r record) program(c *corev1.Container, folder string) Program {
	return Program{ImageID: r.Digest.String(), Path: r.binary(folder), Args: commandOf(c, r.Entrypoint, r.Cmd)[1:], Env: r.Env, Files: r.files(folder)}
}

func recordPath(folder string) string { return filepath.Join(folder, "image.json") }

// readRecord finds nothing in a folder that is damaged or of another format: the image can be pulled again.
func readRecord(folder string) (r record, found bool) {
	data, err := os.ReadFile(recordPath(folder))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != recordFormat {
		return record{}, false
	}
	_, err = os.Stat(r.binary(folder))
	return r, err == nil
}

func pull(ctx context.Context, c *corev1.Container, folder string) (kept record, err error) {
	if runtime.GOOS != "linux" {
		return record{}, fmt.Errorf("image %s: %w", c.Image, errLinuxAlone)
	}
	named, err := fetch.ParseImage(c.Image)
	if err != nil {
		return record{}, err
	}
	access := &fetch.Access{Own: true, LoginAdvice: "sign in with 'docker login'", AuthorityAdvice: "give that authority to 'operon up' in SSL_CERT_FILE"}
	err = access.WithImage(ctx, named, image.Platform{Architecture: runtime.GOARCH}, func(found registryv1.Image) (err error) {
		kept, err = keep(ctx, found, c, folder, checkStatic)
		return err
	})
	return kept, err
}

// keep stores in folder the program that a container starts of an image, if check accepts it.
func keep(ctx context.Context, image registryv1.Image, c *corev1.Container, folder string, check func(io.ReaderAt) error) (record, error) {
	digest, err := image.Digest()
	if err != nil {
		return record{}, err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return record{}, err
	}
	lock := flock.New(folder, flock.SetFlag(os.O_RDONLY)) // Pods that start together pull together
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return record{}, err
	}
	defer lock.Close()
	last, found := readRecord(folder)
	if found && last.Digest == digest {
		return last, nil
	}
	// The last program stays, for a container that is just starting it. Older ones go, and what a killed run has left.
	if err := removeOthers(folder, recordPath(folder), last.binary(folder), last.files(folder)); err != nil {
		return record{}, err
	}
	file, err := image.ConfigFile()
	if err != nil {
		return record{}, err
	}
	r := record{Format: recordFormat, Digest: digest, Entrypoint: file.Config.Entrypoint, Cmd: file.Config.Cmd, Env: file.Config.Env}
	command := commandOf(c, r.Entrypoint, r.Cmd)
	if len(command) == 0 {
		return record{}, errNoCommand
	}
	if r.HasFiles, err = extract(image, candidates(command[0], file.Config), r.binary(folder), check); err != nil {
		return record{}, err
	}
	data, err := json.Marshal(r)
	if err != nil {
		return record{}, err
	}
	return r, renameio.WriteFile(recordPath(folder), data, 0o600, renameio.WithTempDir(folder))
}

func removeOthers(folder string, wanted ...string) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if file := filepath.Join(folder, entry.Name()); !slices.Contains(wanted, file) {
			err = errors.Join(err, os.RemoveAll(file))
		}
	}
	return err
}
