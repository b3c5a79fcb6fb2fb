package releases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

const maxDependencyDepth = 8

type dependency struct {
	Name       string `json:"name"`
	Version    string `json:"version"`
	Repository string `json:"repository"`
}

// addDependencies does what 'helm dependency build' does, for those that charts/ lacks.
// nearby reads one that is named by a path. It is nil if the chart is not in a folder.
func (t *tree) addDependencies(ctx context.Context, nearby func(path string) (*tree, error), depth int) error {
	missing, err := t.missingDependencies()
	if err != nil {
		return err
	} else if len(missing) > 0 && depth >= maxDependencyDepth {
		return fmt.Errorf("dependencies nest deeper than the limit of %d; do they form a circle?", maxDependencyDepth)
	}
	for _, needed := range missing {
		if err := t.addDependency(ctx, needed, nearby, depth); err != nil {
			return fmt.Errorf("its dependency %.80q is not in charts/, and cannot be fetched: %w", needed.Name, err)
		}
	}
	return nil
}

// missingDependencies gives each the version in the lock file, if it has one there that fits.
func (t *tree) missingDependencies() ([]dependency, error) {
	declared, err := t.dependenciesIn(chartFile, "requirements.yaml")
	if err != nil {
		return nil, err
	}
	locked, err := t.dependenciesIn("Chart.lock", "requirements.lock")
	if err != nil {
		return nil, err
	}
	present, err := t.subcharts()
	if err != nil {
		return nil, err
	}
	missing := slices.DeleteFunc(declared, func(d dependency) bool { return slices.Contains(present, d.Name) })
	for at, needed := range missing {
		var versions []string
		for _, lock := range locked {
			if lock.Name == needed.Name && checkVersion(lock.Version) == nil {
				versions = append(versions, lock.Version)
			}
		}
		version, _ := choose(versions, needed.Version)
		missing[at].Version = cmp.Or(version, needed.Version)
	}
	return missing, nil
}

func (t *tree) dependenciesIn(files ...string) ([]dependency, error) {
	var all []dependency
	for _, name := range files {
		var chart chartMetadata
		if err := decode(name, t.files[name], &chart, false); err != nil {
			return nil, err
		}
		all = append(all, chart.Dependencies...)
	}
	return all, nil
}

func (t *tree) addDependency(ctx context.Context, needed dependency, nearby func(string) (*tree, error), depth int) (err error) {
	var subchart *tree
	switch location, onDisk := strings.CutPrefix(needed.Repository, "file://"); {
	case needed.Repository == "":
		return errors.New("it names no repository")
	case onDisk && nearby == nil:
		return errors.New("it is named by a path, which an archive cannot follow; run 'helm dependency build' before 'helm package'")
	case onDisk:
		subchart, err = nearby(location)
	default:
		if subchart, err = chartFromRepository(ctx, needed.Repository, needed.Name, needed.Version); err == nil {
			err = subchart.addDependencies(ctx, nil, depth+1)
		}
	}
	if err != nil {
		return err
	}
	chart, err := subchart.chart()
	if err != nil {
		return err
	}
	if _, fits := choose([]string{chart.Version}, needed.Version); !fits || chart.Name != needed.Name || strings.Contains(chart.Name, "/") {
		return fmt.Errorf("what is there is %.80q at version %s, and %.80q is needed", chart.Name, chart.Version, needed.Version)
	}
	folder := path.Join("charts", chart.Name+"-"+chart.Version)
	if t.files[path.Join(folder, chartFile)] != nil { // under another alias
		return nil
	}
	return t.graft(folder, subchart)
}
