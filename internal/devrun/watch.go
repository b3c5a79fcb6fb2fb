package devrun

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/project"
)

// debounce lets an editor finish saving, and a checkout finish, before one build starts.
const debounce = 200 * time.Millisecond

// inputsTemplate has "go list" print the folder, and each embedded file, of the packages that are not from the module cache.
const inputsTemplate = `{{if .Module}}{{if or .Module.Main (and .Module.Replace (not .Module.Replace.Version))}}` +
	`{{.Module.GoMod}}{{"\n"}}{{.Dir}}/.{{"\n"}}{{range .EmbedFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}{{end}}`

// A watcher tells when a project's source has been saved.
type watcher struct {
	*fsnotify.Watcher
	// saved holds at most one signal, so the saves during a build cause one more.
	saved chan struct{}
	// inputs has the paths of files that count whatever their names.
	inputs sync.Map
	// releases is the folder of the project's releases, if it has one. All in it counts, but for the index.
	releases atomic.Pointer[string]
}

func watch(root string) (*watcher, error) {
	notifier, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch for saves: %w", err)
	}
	w := &watcher{Watcher: notifier, saved: make(chan struct{}, 1)}
	if _, err := w.addTree(root); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	go w.listen()
	return w, nil
}

// addTree watches a folder and those beneath it, and reports whether they hold source already.
func (w *watcher) addTree(root string) (hasSource bool, err error) {
	// The trailing separator follows a root that is a link.
	err = filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return nil //nolint:nilerr // What has gone, or cannot be read, is not compiled either.
		case !entry.IsDir():
			hasSource = hasSource || w.isSource(path)
			return nil
		case filepath.Clean(path) != root && w.passesOver(path):
			return fs.SkipDir
		}
		return w.addFolder(path)
	})
	return hasSource, err
}

func (w *watcher) addFolder(dir string) error {
	if err := w.Add(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("watch %s for saves: %w", dir, err)
	}
	return nil
}

// follow watches all that the project is now built from.
func (w *watcher) follow(ctx context.Context, p *project.Project) error {
	if err := w.addReleases(p); err != nil || p.NoCode() {
		return err
	}
	return w.addInputs(ctx, p.Path(p.Main))
}

func (w *watcher) addReleases(p *project.Project) error {
	if p.Declarative == nil {
		return nil
	}
	dir := p.Path(p.Declarative.Releases)
	w.releases.Store(&dir)
	_, err := w.addTree(dir)
	return err
}

// inReleases returns a path from the folder of releases, if it is in that.
func (w *watcher) inReleases(path string) (relative string, inside bool) {
	if dir := w.releases.Load(); dir != nil {
		return strings.CutPrefix(path, *dir+string(filepath.Separator))
	}
	return "", false
}

// passesOver is true of a folder that is not watched. Only hidden ones are no part of a release.
func (w *watcher) passesOver(path string) bool {
	if _, inside := w.inReleases(path); inside {
		return strings.HasPrefix(filepath.Base(path), ".")
	}
	return isPassedOver(filepath.Base(path))
}

// addInputs also watches what the program is built from besides the project's Go files.
func (w *watcher) addInputs(ctx context.Context, mainDir string) error {
	cmd := exec.CommandContext(ctx, "go", "list", "-e", "-deps", "-f", inputsTemplate, ".")
	cmd.Dir = mainDir
	listing, _ := cmd.Output() // The build has reported whatever makes this fail.
	for line := range strings.Lines(string(listing)) {
		path := strings.TrimSuffix(line, "\n")
		if _, known := w.inputs.LoadOrStore(path, true); !known && filepath.IsAbs(path) {
			if err := w.addFolder(filepath.Dir(path)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watcher) listen() {
	var quiet <-chan time.Time
	for {
		select {
		case event, open := <-w.Events:
			if !open {
				return
			}
			if w.isSave(event) {
				quiet = time.After(debounce)
			}
		case <-w.Errors: //nolint:errcheck // Whatever it says, events were lost.
			quiet = time.After(debounce)
		case <-quiet:
			select {
			case w.saved <- struct{}{}:
			default:
			}
		}
	}
}

func (w *watcher) isSave(event fsnotify.Event) bool {
	if event.Has(fsnotify.Create) && !w.passesOver(event.Name) {
		// A folder that cannot be watched is reported by addInputs, if it matters.
		if hasSource, _ := w.addTree(event.Name); hasSource {
			return true
		}
	}
	return event.Op != fsnotify.Chmod && w.isSource(event.Name)
}

// isSource leaves out what a build itself writes, which would start another.
func (w *watcher) isSource(path string) bool {
	name := filepath.Base(path)
	if relative, inside := w.inReleases(path); inside {
		return relative != releases.IndexFile && !strings.HasPrefix(name, ".") && !strings.HasSuffix(name, "~")
	}
	if _, input := w.inputs.Load(path); input || slices.Contains([]string{"go.mod", "go.sum", project.SettingsFile, project.KubebuilderFile}, name) {
		return true
	}
	return filepath.Ext(name) == ".go" && !isPassedOver(name) && !strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, "zz_generated")
}

// isPassedOver is true of the names that the go command ignores, and of folders that are large and not the author's.
func isPassedOver(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") || slices.Contains([]string{"testdata", "vendor", "node_modules"}, name)
}
