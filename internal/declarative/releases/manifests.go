package releases

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty/localizer"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/operon-dev/operon/internal/manifest"
)

const firstVersion = "0.1.0"

// versionInURL matches a path element or a git ref that is a version.
var versionInURL = regexp.MustCompile(`[/#](v?\d+\.\d+\.\d+(?:-[0-9A-Za-z.-]+)?)(?:[/:]|$)`)

// FetchManifests returns plain manifests or a kustomization as a release. It writes nothing; see [Add].
// From is a file, a folder, the URL of a file, or a git URL as URL#REF:FOLDER.
// A kustomization comes with all that it refers to, from outside its folder too, so that it renders from the release alone.
func FetchManifests(ctx context.Context, request Request) (Release, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errTimeLimit)
	defer cancel()
	version := request.Version
	if match := versionInURL.FindStringSubmatch(displayed(request.From)); match != nil && (isWeb(request.From) || isGit(request.From)) {
		version = cmp.Or(version, match[1])
	}
	version = cmp.Or(version, firstVersion)
	if err := checkVersion(version); err != nil {
		return Release{}, err
	} else if request.Repository != "" {
		return Release{}, errors.New("a repository is for a chart, and not for manifests")
	}
	t, err := findManifests(ctx, request.From)
	if err != nil {
		return Release{}, fmt.Errorf("manifests %s: %w", displayed(request.From), err)
	}
	return t.release(version), nil
}

func findManifests(ctx context.Context, from string) (t *tree, err error) {
	switch _, absent := os.Stat(from); {
	case absent == nil:
		return manifestsAt(ctx, wholeDisk, from)
	case isGit(from):
		err := inCheckout(ctx, from, func(root, dir string) (err error) {
			t, err = manifestsAt(ctx, root, dir)
			return err
		})
		return t, err
	case isWeb(from):
		text, err := download(ctx, from, maxReleaseSize)
		if err != nil {
			return nil, err
		}
		if t, err = oneManifest(path.Base(displayed(from)), text); err != nil {
			return nil, fmt.Errorf("%w; a URL must lead to the file itself, and a git repository is named like https://HOST/PATH.git#REF:FOLDER", err)
		}
		return t, nil
	}
	return nil, errors.New("there is no such file or folder")
}

func isKustomization(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), name)
}

// manifestsAt reads a file or a folder. A kustomization may refer to anything under root.
func manifestsAt(ctx context.Context, root, location string) (*tree, error) {
	if info, err := os.Stat(location); err != nil {
		return nil, err
	} else if !info.IsDir() && isKustomization(filepath.Base(location)) {
		return localize(ctx, root, filepath.Dir(location))
	} else if !info.IsDir() {
		text, err := readFromDisk(location, maxReleaseSize)
		if err != nil {
			return nil, err
		}
		return oneManifest(filepath.Base(location), text)
	}
	entries, err := os.ReadDir(location)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if isKustomization(entry.Name()) {
			return localize(ctx, root, location)
		} else if entry.Name() == chartFile {
			return nil, errors.New("it is a chart; name it with --helm")
		}
	}
	return plainManifests(location)
}

func plainManifests(dir string) (*tree, error) {
	t, err := readTree(os.DirFS(dir), ".", func(name string, entry fs.FileInfo) bool {
		return strings.HasPrefix(entry.Name(), ".") || entry.Mode().IsRegular() && !manifest.HasExtension(name)
	})
	if err != nil {
		return nil, err
	}
	names := t.names()
	if at := slices.IndexFunc(names, func(name string) bool { return isKustomization(path.Base(name)) }); at >= 0 {
		return nil, fmt.Errorf("it has no kustomization of its own, but %s is one; name the folder of the one to build", names[at])
	} else if !slices.ContainsFunc(names, manifest.HasExtension) {
		return nil, errors.New("it has no .yaml, .yml or .json file")
	}
	return t, nil
}

func oneManifest(name string, text []byte) (*tree, error) {
	documents, err := manifest.Parse(name, text)
	if err != nil {
		return nil, err
	} else if !slices.ContainsFunc(documents, func(d manifest.Document) bool { return d.Field("kind").Text() != "" }) {
		return nil, manifest.FileError(name, errors.New("it holds no Kubernetes object"))
	}
	// With another name, a release would not be read as plain manifests.
	if !manifest.HasExtension(name) || isKustomization(name) || name == chartFile || strings.HasPrefix(name, ".") {
		name = "manifests.yaml"
	}
	var t tree
	return &t, t.add(name, bytes.NewReader(text))
}

// localize copies the files that a kustomization uses, as 'kustomize localize' does. If some lie outside its folder,
// all keep their places relative to each other, under a new kustomization that leads to the first.
func localize(ctx context.Context, root, dir string) (*tree, error) {
	disk := &kustomizeDisk{FileSystem: filesys.MakeFsOnDisk()}
	scope, _, err := disk.CleanedAbs(root)
	if err != nil {
		return nil, err
	}
	target, _, err := disk.CleanedAbs(dir)
	if err != nil {
		return nil, err
	}
	inside, err := filepath.Rel(scope.String(), target.String())
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "operon-kustomize-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // a temporary folder
	// Kustomize takes no context, and would wait for a silent server for ever.
	copied, done := "", make(chan error, 1)
	go func() {
		var err error
		copied, err = localizer.Run(disk, target.String(), scope.String(), filepath.Join(scratch, "files"))
		done <- cmp.Or(disk.fault, err)
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("kustomize cannot gather its files: %w", err)
	}
	// The copy repeats every folder from the scope down. Those that hold nothing else are dropped.
	for inside != "." {
		first, rest, _ := strings.Cut(inside, "/")
		if entries, err := os.ReadDir(copied); err != nil || len(entries) != 1 {
			break
		}
		copied, inside = filepath.Join(copied, first), cmp.Or(rest, ".")
	}
	files, err := readTree(os.DirFS(copied), ".", nil)
	if err != nil || inside == "." {
		return files, err
	}
	var t tree
	top := fmt.Sprintf("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n- %q\n", path.Join("source", inside))
	return &t, errors.Join(t.add(konfig.DefaultKustomizationFileName(), strings.NewReader(top)), t.graft("source", files))
}

// A kustomizeDisk holds what kustomize reads to the limits, and gives it each kustomization as package manifest reads that.
type kustomizeDisk struct {
	filesys.FileSystem
	// fault is the first refusal. Kustomize would report a kustomization that it cannot read as missing.
	fault error
}

func (d *kustomizeDisk) ReadFile(file string) (text []byte, err error) {
	defer func() { d.fault = cmp.Or(d.fault, err) }()
	if text, err = readFromDisk(file, maxReleaseSize); err != nil || !isKustomization(filepath.Base(file)) {
		return text, err
	}
	documents, err := manifest.Parse(file, text)
	if len(documents) == 0 {
		return text, err
	}
	return documents[0].JSON(types.Kustomization{})
}
