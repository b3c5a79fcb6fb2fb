package render

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing/fstest"

	"k8s.io/utils/lru"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/operon-dev/operon/internal/manifest"
)

var (
	// kustomizing is held during a build, because kustomize keeps its OpenAPI schema in a global.
	kustomizing sync.Mutex
	// builds holds recent results by a digest of their files. Each build prints kustomize's warnings to the
	// process's stderr, which no setting stops, and one command may load a release several times.
	builds = lru.New(16)
)

// buildKustomization builds the top folder, in memory, with the built-in generators and transformers only.
func buildKustomization(files fs.FS) ([]object, error) {
	tree, err := readTree(files, func(_ string, info fs.FileInfo) bool { return info.Name() == ".git" })
	if err != nil {
		return nil, err
	}
	survey := &kustomizeSurvey{files: files, tree: tree, visited: map[string]bool{}, surveyed: map[[2]string]bool{}}
	top := survey.kustomizationIn(".")
	if err := survey.kustomization("."); err != nil {
		return nil, err
	}
	memory, digest := memoryDisk{filesys.MakeFsInMemory(), fstest.MapFS{}}, sha256.New()
	for _, name := range slices.Sorted(maps.Keys(survey.visited)) {
		memory.files[kustomizeRoot[1:]+name] = &fstest.MapFile{Data: tree[name]}
		fmt.Fprintf(digest, "%q %x\n", name, sha256.Sum256(tree[name]))
	}
	text, err := kustomize(memory, string(digest.Sum(nil)))
	if err != nil {
		return nil, fmt.Errorf("%s: %s", top, strings.ReplaceAll(err.Error(), kustomizeRoot, ""))
	}
	return parseObjects(top+" (as built)", text)
}

const kustomizeRoot = "/release/"

// A memoryDisk answers the two calls by which a build reads. Kustomize's own, which it leaves empty, refuses
// a name with a space or an accent.
type memoryDisk struct {
	filesys.FileSystem
	// files are by their paths from the root.
	files fstest.MapFS
}

func (d memoryDisk) ReadFile(name string) ([]byte, error) {
	return d.files.ReadFile(path.Join(".", name))
}

func (d memoryDisk) CleanedAbs(name string) (filesys.ConfirmedDir, string, error) {
	name = path.Join("/", name)
	info, err := d.files.Stat(path.Join(".", name))
	if err != nil || info.IsDir() {
		return filesys.ConfirmedDir(name), "", err
	}
	return filesys.ConfirmedDir(path.Dir(name)), path.Base(name), nil
}

func kustomize(memory filesys.FileSystem, digest string) (text []byte, err error) {
	kustomizing.Lock()
	defer kustomizing.Unlock()
	if earlier, found := builds.Get(digest); found {
		return earlier.([]byte), nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("kustomize cannot build it: %v", cause)
		}
	}()
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified // As the kustomize command has it.
	built, err := krusty.MakeKustomizer(options).Run(memory, kustomizeRoot)
	if err != nil {
		return nil, err
	}
	if text, err = built.AsYaml(); err == nil {
		builds.Add(digest, text)
	}
	return text, err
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

// folded returns a field's name in lower case. Kustomize reads one in any case, and to it even a long s is an s.
func folded(field string) string { return strings.ToLower(strings.ToUpper(field)) }

// referents is by folded name.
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

// kustomization surveys that of a folder, and gives it to kustomize as JSON, in which an unquoted tag such as 1.10 is text.
func (s *kustomizeSurvey) kustomization(folder string) error {
	name := s.kustomizationIn(folder)
	if err := s.file(name, folder); err != nil {
		return err
	}
	documents, err := manifest.Parse(name, s.tree[name])
	if len(documents) > 0 {
		s.tree[name], err = documents[0].JSON(types.Kustomization{})
	}
	return err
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
	lower := folded(field)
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
	kind := referents[folded(field)]
	if _, file, keyed := strings.Cut(reference, "="); keyed && folded(field) == "files" {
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
	return s.kustomization(target)
}
