// Package ownimage makes Operon's own image: the static Linux operon, whose subcommands are the manager and the
// built-in operators. It also makes that of a no-code operator, which adds a project to it.
package ownimage

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/sdklink"
	"github.com/operon-dev/operon/internal/version"
)

// entrypoint is in a folder that container runtimes search, so a Pod's command may be a plain "operon".
const entrypoint = "/usr/local/bin/operon"

const (
	titleLabel   = "org.opencontainers.image.title"
	versionLabel = "org.opencontainers.image.version"
)

// In returns the name that the image has in a registry, which is a host and perhaps a path.
func In(registry string) (image.Name, error) {
	host, _, _ := strings.Cut(registry, "/")
	name, err := image.ParseName(strings.TrimSuffix(registry, "/") + "/operon:v" + version.Operon)
	if strings.Contains(registry, "@") { // It may hold a password.
		return image.Name{}, fmt.Errorf("a registry has no login and no digest in its name; %s", registryHint)
	} else if err != nil || !strings.ContainsAny(host, ".:") {
		return image.Name{}, fmt.Errorf("%q is no registry; %s", registry, registryHint)
	}
	return name, name.CheckRegistry()
}

const registryHint = "give a host and perhaps a path, with no scheme and no tag, such as registry.example.com/team"

// Make returns the image for the platforms. It packs the running binary for those that can run it, and compiles the
// source that it carries for the others. It says which on log.
func Make(ctx context.Context, platforms image.Platforms, log io.Writer, packed image.Progress) (*image.Image, error) {
	self, err := runningBinary()
	if err != nil {
		return nil, fmt.Errorf("read this program: %w", err)
	}
	return maker{self, sdklink.Unpack, log}.image(ctx, platforms, packed)
}

type maker struct {
	binary
	// source returns a folder that holds the binary's module.
	source func() (string, error)
	log    io.Writer
}

func (m maker) image(ctx context.Context, platforms image.Platforms, packed image.Progress) (*image.Image, error) {
	if at := slices.IndexFunc(platforms, func(p image.Platform) bool { return m.unfitFor(p) != "" }); at >= 0 {
		if _, err := exec.LookPath("go"); err != nil {
			return nil, fmt.Errorf("the image for %s must be compiled, since %s, and there is no go command on PATH; "+
				"install Go, or use an operon that was built for %[1]s with CGO_ENABLED=0", platforms[at], m.unfitFor(platforms[at]))
		}
	}
	var contents []image.Content
	for _, platform := range platforms {
		program, err := m.programFor(ctx, platform)
		if err != nil {
			return nil, err
		}
		contents = append(contents, image.Content{
			Platform:   platform,
			Entrypoint: []string{entrypoint},
			Files:      []image.File{{Path: entrypoint, Data: program, Executable: true}},
			Labels:     map[string]string{titleLabel: "operon", versionLabel: version.Operon},
			Packed:     packed,
		})
	}
	return image.New(contents...)
}

func (m maker) programFor(ctx context.Context, platform image.Platform) ([]byte, error) {
	reason := m.unfitFor(platform)
	if reason == "" {
		fmt.Fprintf(m.log, "Packing this binary for %s\n", platform)
		return os.ReadFile(m.path)
	}
	fmt.Fprintf(m.log, "Compiling Operon for %s, since %s.\nThe first time takes about 7 minutes on two cores, and downloads the Go modules that you lack.\n", platform, reason)
	source, err := m.source()
	if err != nil {
		return nil, err
	}
	return image.Compile(ctx, filepath.Join(source, "cmd", "operon"), platform, m.log)
}
