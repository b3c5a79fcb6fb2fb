package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/controlplane/images"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/ownimage"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/internal/updir"
)

type buildFlags struct {
	image, output, base string
	platforms           image.Platforms
	push, load          bool
}

func buildCommand() *cobra.Command {
	var f buildFlags
	cmd := &cobra.Command{
		Use:   "build",
		Short: "Build a project's image, with no Docker",
		Long: `Generate, compile, and make a non-root image that holds the static program and little else. Print its name and digest.
The same source and release of Go give the same digest, in any folder and at any time.
A no-code project needs no Go: its image is this program, with operon.yaml and the releases.

The image goes to an archive under dist/, which 'docker load', 'podman load' and 'ctr images import' accept.
--push sends it to its registry instead, with your Docker credentials.
--load puts it into the running 'operon up' instead, whose Pods then run it with no registry and no --allow-image.`,
		Example: `  operon build --load
  operon build --push --platform linux/amd64,linux/arm64`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.image, "image", "", "`name` of the image (default: that of operon.yaml); with no tag it gets the project's version")
	flags.Var(&f.platforms, "platform", "comma-separated platforms to build for (default: linux/"+runtime.GOARCH+")")
	flags.StringVarP(&f.output, "output", "o", "", "`file` to write the archive to (default: dist/NAME-VERSION.tar, unless it is pushed or loaded)")
	flags.StringVar(&f.base, "base", "", "for a no-code project, take the program from Operon's own `image` in a registry, as a machine that is not Linux may need to")
	flags.BoolVar(&f.push, "push", false, "push the image to its registry")
	flags.BoolVar(&f.load, "load", false, "load the image into the 'operon up' of $OPERON_DIR or the default folder")
	return cmd
}

// A delivery takes a finished image somewhere, and says so.
type delivery func(context.Context, *image.Image) (string, error)

func (f *buildFlags) run(cmd *cobra.Command) error {
	var err error
	if f.platforms, err = f.platforms.OrNative(); err != nil {
		return err
	}
	p, err := generatedProject(cmd)
	if err != nil {
		return err
	}
	if f.base != "" && !p.NoCode() {
		return usageErrorf("--base is for a no-code project, and this one has a program of its own")
	}
	name, err := image.ParseName(cmp.Or(imageOverride(p, f.image), p.ImageReference()))
	if err != nil {
		return err
	}
	deliveries, err := f.deliveries(p, name) // before the compiler, which may take minutes
	if err != nil {
		return err
	}
	built, err := f.build(cmd, p)
	if err != nil {
		return err
	}
	built.Sent = megabytesProgress(cmd, "sent")
	for _, deliver := range deliveries {
		done, err := deliver(cmd.Context(), built)
		if err != nil {
			return err
		}
		cmd.PrintErrln(done)
	}
	return printPinned(cmd, name, built)
}

// imageOverride reads --image as operon.yaml's image is read. It is empty if the flag is.
func imageOverride(p *project.Project, flag string) string {
	if flag == "" {
		return ""
	}
	return project.Settings{Image: flag, Version: p.Version}.ImageReference()
}

func (f *buildFlags) build(cmd *cobra.Command, p *project.Project) (*image.Image, error) {
	if p.NoCode() {
		return ownimage.NoCode{Project: p, Platforms: f.platforms, Base: f.base, Log: cmd.ErrOrStderr(), Packed: megabytesProgress(cmd, "packed")}.Make(cmd.Context())
	}
	entrypoint := path.Join("/", p.Name)
	if p.Name == "etc" || p.Name == "tmp" { // the image's own folders
		entrypoint += "-operator"
	}
	var contents []image.Content
	for _, platform := range f.platforms {
		cmd.PrintErrf("Compiling for %s (the first time takes minutes)\n", platform)
		program, err := image.Compile(cmd.Context(), p.Path(p.Main), platform, cmd.ErrOrStderr())
		if err != nil {
			return nil, err
		}
		contents = append(contents, image.Content{
			Platform:   platform,
			Entrypoint: []string{entrypoint},
			Files:      []image.File{{Path: entrypoint, Data: program, Executable: true}},
			Labels:     map[string]string{"org.opencontainers.image.title": p.Name, "org.opencontainers.image.version": p.Version},
		})
	}
	return image.New(contents...)
}

func (f *buildFlags) deliveries(p *project.Project, name image.Name) ([]delivery, error) {
	var deliveries []delivery
	if f.output != "" || (!f.push && !f.load) {
		file := cmp.Or(f.output, p.Path("dist/"+p.Name+"-"+p.Version+".tar"))
		if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a regular file; give --output a name such as image.tar", file)
		}
		deliveries = append(deliveries, func(ctx context.Context, built *image.Image) (string, error) {
			return "Wrote " + nearby(file), built.Save(ctx, name, file)
		})
	}
	if f.load {
		load, err := f.loading(name)
		if err != nil {
			return nil, err
		}
		deliveries = append(deliveries, load)
	}
	if f.push {
		if err := name.CheckRegistry(); err != nil {
			return nil, fmt.Errorf("%w; set image in %s, or pass --image", err, project.SettingsFile)
		}
		deliveries = append(deliveries, func(ctx context.Context, built *image.Image) (string, error) {
			return "Pushed " + name.String(), built.Push(ctx, name)
		})
	}
	return deliveries, nil
}

func (f *buildFlags) loading(name image.Name) (delivery, error) {
	if !slices.ContainsFunc(f.platforms, image.Platform.Native) {
		return nil, usageErrorf("--load needs linux/%s among the platforms", runtime.GOARCH)
	}
	if err := images.CheckLoad(name.String()); err != nil {
		return nil, err
	}
	dir, err := updir.Default()
	if err != nil {
		return nil, err
	}
	if state, err := dir.State(); err != nil {
		return nil, err
	} else if state != updir.Running {
		return nil, fmt.Errorf("no 'operon up' is running in %s to load the image into; start one, or set OPERON_DIR to its folder", dir)
	}
	return func(ctx context.Context, built *image.Image) (string, error) {
		native, _ := built.Native()
		return fmt.Sprintf("Loaded %s into the 'operon up' in %s", name, dir), images.Load(ctx, images.Folder(dir), name.String(), native)
	}, nil
}

// nearby returns a path relative to the working directory, if it is inside that.
func nearby(file string) string {
	here, _ := os.Getwd() // Without one, Rel fails.
	if relative, err := filepath.Rel(here, file); err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return file
}
