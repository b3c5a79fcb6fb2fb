package render

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/operon-dev/operon/internal/manifest"
)

// kustomizing is held during a build, because kustomize keeps its OpenAPI schema in a global.
var kustomizing sync.Mutex

// buildKustomization builds the top folder, in memory, with the built-in generators and transformers only.
func buildKustomization(files fs.FS) (_ []object, err error) {
	tree, err := readTree(files, func(_ string, info fs.FileInfo) bool { return info.Name() == ".git" })
	if err != nil {
		return nil, err
	}
	survey := &kustomizeSurvey{files: files, tree: tree, visited: map[string]bool{}, surveyed: map[[2]string]bool{}}
	top := survey.kustomizationIn(".")
	if err := survey.file(top, "."); err != nil {
		return nil, err
	}
	const root = "/release/"
	memory := filesys.MakeFsInMemory()
	for name := range survey.visited {
		if err := memory.WriteFile(root+name, tree[name]); err != nil {
			return nil, manifest.FileError(name, err)
		}
	}

	kustomizing.Lock()
	defer kustomizing.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s: kustomize cannot build it: %v", top, cause)
		}
	}()
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified // As the kustomize command has it.
	built, err := krusty.MakeKustomizer(options).Run(memory, root)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", top, strings.ReplaceAll(err.Error(), root, ""))
	}
	text, err := built.AsYaml()
	if err != nil {
		return nil, manifest.FileError(top, err)
	}
	return parseObjects(top+" (as built)", text)
}

// A kustomizeSurvey follows every reference of a kustomization before kustomize does, since kustomize has no
// setting that stops it from fetching a URL or running git. Kustomize is given only the files that were visited.
type kustomizeSurvey struct {
	files   fs.FS
	tree    map[string][]byte
	visited map[string]bool
	// surveyed holds each file whose references were followed, with the folder that they start at.
	surveyed map[[2]string]bool
}

// A referent is what a field of a kustomization, or of a built-in plugin's configuration, names.
type referent int

const (
	yamlFile      referent = iota + 1 // A file of YAML, or for a patch that YAML itself.
	dataFile                          // A generator's input, which is kept byte for byte.
	base                              // A file of YAML, or a folder with a kustomization.
	configuration                     // A plugin's configuration: a file, or YAML in place.
)

// referents is by lower-case name, since kustomize reads fields in any case.
var referents = map[string]referent{
	"resources": base, "bases": base, "components": base,
	"generators": configuration, "transformers": configuration, "validators": configuration,
	"files": dataFile, "envs": dataFile, "env": dataFile,
	"crds": yamlFile, "configurations": yamlFile, "patchesstrategicmerge": yamlFile, "paths": yamlFile,
	"path": yamlFile, "targetfilepath": yamlFile,
}

// openFields hold the user's own keys, or paths of fields, and never name a file.
var openFields = []string{
	"annotations", "commonannotations", "commonlabels", "labels", "pairs", "metadata", "options", "fieldspec", "fieldspecs",
}

var remote = regexp.MustCompile(`(?i)^(git::|https?:|[a-z][a-z0-9+.-]*://|[a-z][a-z0-9-]*@|github\.com[/:])`)

func (s *kustomizeSurvey) kustomizationIn(folder string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if _, ok := s.tree[path.Join(folder, name)]; ok {
			return path.Join(folder, name)
		}
	}
	return ""
}

// file surveys a kustomization or a plugin's configuration, whose paths start at folder.
func (s *kustomizeSurvey) file(name, folder string) error {
	key := [2]string{name, folder}
	if s.surveyed[key] {
		return nil
	}
	s.surveyed[key] = true
	if err := s.admitYAML(name); err != nil {
		return err
	}
	return s.text(name, folder, s.tree[name])
}

// admitYAML gives kustomize a file as UTF-8, once it is known to be YAML within the limits.
func (s *kustomizeSurvey) admitYAML(name string) error {
	text, err := manifest.ReadText(s.files, name)
	if err != nil {
		return err
	}
	s.tree[name], s.visited[name] = text, true
	_, err = manifest.Parse(name, text)
	return err
}

func (s *kustomizeSurvey) text(name, folder string, text []byte) error {
	documents, err := manifest.Parse(name, text)
	if err != nil {
		return err
	}
	for _, document := range documents {
		content, err := decode(document)
		if err != nil {
			return err
		}
		if err := s.value(name, folder, "", content); err != nil {
			return err
		}
	}
	return nil
}

func (s *kustomizeSurvey) value(name, folder, field string, value any) error {
	lower := strings.ToLower(field)
	if slices.Contains(openFields, lower) {
		return nil
	}
	switch value := value.(type) {
	case map[string]any:
		if lower == "helmcharts" || lower == "helmchartinflationgenerator" {
			return fmt.Errorf("%s: %s would run helm; use the chart as a release of its own", name, field)
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if err := s.value(name, folder, key, value[key]); err != nil {
				return err
			}
		}
	case []any:
		for _, item := range value {
			if err := s.value(name, folder, field, item); err != nil {
				return err
			}
		}
	case string:
		if referents[lower] != 0 && value != "" {
			return s.follow(name, folder, field, value)
		}
	}
	return nil
}

func (s *kustomizeSurvey) follow(name, folder, field, reference string) error {
	kind := referents[strings.ToLower(field)]
	if _, file, keyed := strings.Cut(reference, "="); keyed && strings.EqualFold(field, "files") {
		reference = file
	}
	target := path.Join(folder, reference)
	_, isFile := s.tree[target]
	inline := !isFile && kind != base && (strings.Contains(reference, "\n") || strings.HasPrefix(reference, "{"))
	switch {
	case remote.MatchString(reference):
		// The address is not repeated: it may hold a token.
		return fmt.Errorf("%s: %s names a remote address, which no digest pins; copy what it holds into the release", name, field)
	case inline && kind == configuration:
		return s.text(name, folder, []byte(reference))
	case inline:
		return nil
	case path.IsAbs(reference) || !fs.ValidPath(target):
		return fmt.Errorf("%s: %s: %s is outside the release; use a folder that holds both, with a kustomization.yaml that names this one", name, field, reference)
	case isFile && kind == configuration:
		return s.file(target, folder)
	case isFile && kind == dataFile:
		s.visited[target] = true
		return nil
	case isFile:
		return s.admitYAML(target)
	case s.kustomizationIn(target) == "":
		return fmt.Errorf("%s: %s: the release has no file or kustomization %s", name, field, target)
	case kind != base:
		return fmt.Errorf("%s: %s: %s is a folder; name its files", name, field, target)
	}
	return s.file(s.kustomizationIn(target), target)
}
