package ownimage

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"

	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/sdklink"
)

// NoCode says how to make the image of a no-code operator: Operon's own, with the project in one more layer.
type NoCode struct {
	Project   *project.Project
	Platforms image.Platforms
	// Base names Operon's own image in a registry, to take the program from. If it is empty the running binary is used,
	// with its libraries if it is not static, and for a platform that it cannot run on, the source that it carries.
	Base   string
	Log    io.Writer
	Packed image.Progress
}

// Make returns the image. The same program gives the same digest, in whichever way it was come by.
func (n NoCode) Make(ctx context.Context) (*image.Image, error) {
	self, err := runningBinary()
	if err != nil {
		return nil, fmt.Errorf("read this program: %w", err)
	}
	return n.makeWith(ctx, maker{self, sdklink.Unpack, n.Log})
}

func (n NoCode) makeWith(ctx context.Context, m maker) (*image.Image, error) {
	data, err := projectFiles(n.Project)
	if err != nil {
		return nil, err
	}
	for _, platform := range n.Platforms {
		if _, err := exec.LookPath("go"); err != nil && n.Base == "" && m.foreignTo(platform) != "" {
			return nil, fmt.Errorf("the image needs an operon for %s, but %s, and there is no go command on PATH to compile one; "+
				"pass --base with Operon's own image for that platform, which 'operon images push' and 'operon setup --registry' publish, or install Go",
				platform, m.foreignTo(platform))
		}
	}
	var contents []image.Content
	for _, platform := range n.Platforms {
		content, err := n.program(ctx, m, platform)
		if err != nil {
			return nil, err
		}
		content.Platform, content.Data, content.Packed = platform, data, n.Packed
		content.Entrypoint = []string{entrypoint, "serve", "declarative", "--project", project.ImageDir}
		content.Labels = map[string]string{titleLabel: n.Project.Name, versionLabel: n.Project.Version}
		contents = append(contents, content)
	}
	return image.New(contents...)
}

// program returns the part of the content that makes operon run on a platform.
func (n NoCode) program(ctx context.Context, m maker, platform image.Platform) (content image.Content, err error) {
	var program []byte
	switch {
	case n.Base != "":
		fmt.Fprintf(m.log, "Taking Operon for %s from its image\n", platform)
		program, err = programIn(ctx, n.Base, platform)
	case m.loader != "" && m.foreignTo(platform) == "":
		fmt.Fprintf(m.log, "Packing this binary for %s with this machine's C library, since it is not static.\n"+
			"For an image without one, use an operon that was built with CGO_ENABLED=0, or pass --base.\n", platform)
		if content.Files, err = m.libraries(ctx); err != nil {
			return content, fmt.Errorf("this binary is not static, and %w", err)
		}
		content.Env = []string{"GODEBUG=netdns=go"} // The C library's resolver would load yet more libraries.
		program, err = os.ReadFile(m.path)
	default:
		program, err = m.programFor(ctx, platform)
	}
	content.Files = append(content.Files, image.File{Path: entrypoint, Data: program, Executable: true})
	return content, err
}

// projectFiles returns the settings and the releases, and nothing else that lies in the project's folder.
func projectFiles(p *project.Project) ([]image.File, error) {
	settings, err := os.ReadFile(p.Path(project.SettingsFile))
	if err != nil {
		return nil, err
	}
	folder, err := releases.Scan(p.Releases())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.Declarative.Releases, err)
	}
	files, content := []image.File{{Path: path.Join(project.ImageDir, project.SettingsFile), Data: settings}}, folder.Files()
	err = fs.WalkDir(content, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(content, name)
		files = append(files, image.File{Path: path.Join(project.ImageDir, p.Declarative.Releases, name), Data: data})
		return err
	})
	return files, err
}
