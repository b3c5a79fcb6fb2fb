package releases

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"helm.sh/helm/v4/pkg/ignore"

	"github.com/operon-dev/operon/internal/manifest"
)

const (
	chartFile = "Chart.yaml"
	// wholeDisk is the root of a folder that the user has named, as against one in a checkout.
	wholeDisk = "/"
)

// chartMetadata is what is needed of Chart.yaml. Chart.lock and their forerunners have the same dependencies.
type chartMetadata struct {
	Name         string       `json:"name"`
	Version      string       `json:"version"`
	Dependencies []dependency `json:"dependencies"`
}

func (t *tree) chart() (chart chartMetadata, err error) {
	text, found := t.files[chartFile]
	if !found {
		return chart, errNoChart
	}
	if err := decode(chartFile, text, &chart, false); err != nil {
		return chart, err
	}
	if err := checkVersion(chart.Version); err != nil {
		return chart, manifest.FileError(chartFile, fmt.Errorf("version: %w", err))
	}
	return chart, nil
}

var errNoChart = errors.New("it is no chart, since it has no " + chartFile)

func unpackChart(packed []byte) (*tree, error) {
	t, err := unpack(packed)
	if err != nil {
		return nil, err
	}
	_, err = t.chart()
	return t, err
}

// chartName is that of the highest release, or empty if that is no chart.
func (f *Folder) chartName() string {
	if len(f.Releases) == 0 {
		return ""
	}
	chart, _ := f.trees[keyOf(f.Releases[len(f.Releases)-1].Version)].chart()
	return chart.Name
}

// A Request says what to bring into a project.
type Request struct {
	// From is where the chart or the manifests are. See [FetchChart] and [FetchManifests].
	From string
	// Repository is the URL of the Helm repository that has the chart named by From. It may be empty.
	Repository string
	// Version may be empty. For a chart it is a version or a range, by default the highest that is no prerelease.
	// Manifests are given it as their name: by default the version in their URL or git tag, or else 0.1.0.
	Version string
}

// FetchChart returns a chart with all its dependencies, under its own version. It writes nothing; see [Add].
// From is a folder, a .tgz, the URL of one, oci://HOST/PATH[:VERSION], a git URL, a name in the request's repository,
// or REPOSITORY/NAME as 'helm repo add' has set it up. The user's Helm and Docker logins are used.
func FetchChart(ctx context.Context, request Request) (Release, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errTimeLimit)
	defer cancel()
	t, err := findChart(ctx, request)
	var chart chartMetadata
	if err == nil {
		chart, err = t.chart()
	}
	if err != nil {
		return Release{}, fmt.Errorf("chart %s: %w", displayed(request.From), err)
	}
	if _, fits := choose([]string{chart.Version}, request.Version); !fits {
		return Release{}, fmt.Errorf("chart %s has version %s, and %.80q was asked for", displayed(request.From), chart.Version, request.Version)
	}
	return t.release(chart.Version), nil
}

func findChart(ctx context.Context, request Request) (t *tree, err error) {
	from := request.From
	info, absent := os.Stat(from)
	repository, name, inRepository := strings.Cut(from, "/")
	switch {
	case request.Repository != "":
		t, err = chartFromRepository(ctx, request.Repository, from, request.Version)
	case absent == nil && info.IsDir():
		dir, err := filepath.Abs(from)
		if err != nil {
			return nil, err
		}
		return chartInFolder(ctx, wholeDisk, dir, 0)
	case absent == nil:
		t, err = readArchive(from)
	case strings.HasPrefix(from, ociScheme):
		t, err = chartFromRegistry(ctx, from, request.Version)
	case isGit(from):
		err := inCheckout(ctx, from, func(root, dir string) (err error) {
			t, err = chartInFolder(ctx, root, dir, 0)
			return err
		})
		return t, err
	case isWeb(from):
		var packed []byte
		if packed, err = download(ctx, from, maxArchiveSize); err == nil {
			t, err = unpack(packed)
		}
		if err != nil {
			err = fmt.Errorf("%w; if the URL is a repository's, give it with --repo, and the chart's name with --helm", err)
		}
	case inRepository && !strings.Contains(name, "/") && !strings.HasSuffix(name, ".tgz") && strings.Trim(repository, ".") != "":
		t, err = chartFromRepository(ctx, "@"+repository, name, request.Version)
		if errors.Is(err, errUnknownRepository) {
			err = fmt.Errorf("there is no such file or folder, and %w", err)
		}
	default:
		err = errors.New("there is no such file or folder; for a chart in a repository, give its URL with --repo")
	}
	if err != nil {
		return nil, err
	}
	return t, t.addDependencies(ctx, nil, 0)
}

// readFromDisk reads a file that the user has named, who may well do so by a link.
func readFromDisk(file string, limit int64) ([]byte, error) {
	target, err := filepath.EvalSymlinks(file)
	if err != nil {
		return nil, err
	}
	return readFile(os.DirFS(filepath.Dir(target)), filepath.Base(target), limit)
}

func readArchive(file string) (*tree, error) {
	packed, err := readFromDisk(file, maxArchiveSize)
	if err != nil {
		return nil, err
	}
	return unpack(packed)
}

// chartInFolder reads what 'helm package' would. Its file:// dependencies must be under root; both paths are absolute.
func chartInFolder(ctx context.Context, root, dir string, depth int) (*tree, error) {
	files := os.DirFS(dir)
	if _, err := fs.Stat(files, chartFile); errors.Is(err, fs.ErrNotExist) {
		return nil, errNoChart
	}
	text, err := manifest.ReadText(files, ignore.HelmIgnore)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rules, err := ignore.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, manifest.FileError(ignore.HelmIgnore, err)
	}
	rules.AddDefaults()
	// The charts of one git repository often share files by links. On the user's disk, a link could lead to anything.
	within := root
	if root == wholeDisk {
		within = dir
	}
	relative, err := filepath.Rel(within, dir)
	if err != nil {
		return nil, err
	}
	t, err := readTree(os.DirFS(within), filepath.ToSlash(relative), rules.Ignore)
	if err != nil {
		return nil, err
	}
	return t, t.addDependencies(ctx, func(location string) (*tree, error) {
		if !path.IsAbs(location) {
			location = filepath.Join(dir, location)
		}
		if relative, err := filepath.Rel(root, location); err != nil || !filepath.IsLocal(relative) {
			return nil, errors.New("it lies outside the git repository")
		}
		return chartInFolder(ctx, root, filepath.Clean(location), depth+1)
	}, depth)
}

// subcharts returns the names of the charts under charts/.
func (t *tree) subcharts() ([]string, error) {
	var names []string
	for _, name := range t.names() {
		text := t.files[name]
		if archive, _ := path.Match("charts/*.tgz", name); archive {
			subchart, err := unpack(text)
			if err != nil {
				return nil, manifest.FileError(name, err)
			}
			text = subchart.files[chartFile]
		} else if folder, _ := path.Match("charts/*/"+chartFile, name); !folder {
			continue
		}
		var chart chartMetadata
		if err := decode(name, text, &chart, false); err != nil {
			return nil, err
		}
		names = append(names, chart.Name)
	}
	return names, nil
}
