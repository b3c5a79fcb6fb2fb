package deploy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/version"
)

const (
	// chartMark is in the first line of each of the chart's files.
	chartMark = "Written by 'operon setup --chart', which will replace this file."

	removalAdvice = "After removing it, run 'operon teardown', or a namespace that has an operator cannot be deleted."
)

// YAML returns the objects as one stream.
func (c Choices) YAML() ([]byte, error) {
	text, err := encode(c.objects()...)
	header := fmt.Sprintf("# The manager of Operon %s. Install or upgrade it with: kubectl apply --server-side --field-manager %s -f FILE\n# %s\n",
		version.Operon, fieldOwner, removalAdvice)
	return append([]byte(header), text...), err
}

func encode(objects ...*unstructured.Unstructured) ([]byte, error) {
	var stream []byte
	for _, object := range objects {
		text, err := yaml.Marshal(object.Object)
		if err != nil {
			return nil, err
		}
		stream = append(append(stream, "---\n"...), text...)
	}
	return stream, nil
}

// The template is made from objects that hold these words in place of every choice. So it holds no text of a user's,
// and each action gives JSON, so that no value can change the structure around it.
var templated = strings.NewReplacer(
	"__IMAGE__", `{{ .Values.image | toJson }}`,
	"__REPLICAS__", `{{ .Values.replicas | toJson }}`,
	"__RESOURCES__", `{{ .Values.resources | default dict | toJson }}`,
	"__PULL_SECRETS__", `[{{ range .Values.pullSecrets }}{name: {{ toJson . }}}, {{ end }}]`,
	"__HOST__", `{{ required "bootstrap needs apiServer.host" .Values.apiServer.host | toJson }}`,
	"__PORT__", `{{ .Values.apiServer.port | toString | toJson }}`,
	"__COMPANIONS__", `{{ dict "console" .Values.console "timeline" .Values.timeline | toJson | toJson }}`,
	"__AGE__", `{{ .Values.timeline.age | toJson }}`,
	"__SIZE__", `{{ .Values.timeline.size | toJson }}`,
	"storageClassName: __CLASS__", `{{ with .Values.timeline.storageClass }}storageClassName: {{ toJson . }}{{ end }}`,
	"__URL__", `{{ .Values.console.url | toJson }}`,
	"__ISSUER__", `{{ .Values.console.oidcIssuer | toJson }}`,
	"__CLIENT__", `{{ .Values.console.oidcClientID | toJson }}`,
)

// templateOfAll returns that of the manager in both modes, and those of its companions.
func templateOfAll() (string, error) {
	usual := Choices{
		Image: "__IMAGE__", APIServer: Address{"__HOST__", "__PORT__"}, ServiceMonitor: true,
		Timeline: Timeline{Volume: Off, Age: "__AGE__", Size: "__SIZE__", StorageClass: "__CLASS__"},
		Console:  Console{URL: "__URL__", OIDCIssuer: "__ISSUER__", OIDCClientID: "__CLIENT__"},
	}
	bootstrap, onClaim, onScratch := usual, usual, usual
	bootstrap.Bootstrap, onClaim.Timeline.Volume, onScratch.Timeline.Volume = true, Claim, Scratch
	var text strings.Builder
	for _, part := range []struct {
		condition string
		objects   []*unstructured.Unstructured
	}{
		{".Values.bootstrap", bootstrap.objects()},
		{"not .Values.bootstrap", usual.objects()},
		{fmt.Sprintf("eq .Values.timeline.volume %q", Claim), onClaim.timelineObjects()},
		{fmt.Sprintf("eq .Values.timeline.volume %q", Scratch), onScratch.timelineObjects()},
		{".Values.console.enabled", usual.consoleObjects()},
	} {
		manifests, err := template(part.objects)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&text, "{{- if %s }}\n%s{{- end }}\n", part.condition, manifests)
	}
	return text.String(), nil
}

func template(objects []*unstructured.Unstructured) (string, error) {
	var text strings.Builder
	for _, object := range objects {
		condition := ""
		switch object.GetKind() {
		case "Namespace": // Helm cannot own the one that holds its record of the release.
			condition = fmt.Sprintf("ne .Release.Namespace %q", Namespace)
		case monitorKind.Kind:
			condition = fmt.Sprintf("or .Values.serviceMonitor (.Capabilities.APIVersions.Has %q)", monitorKind.GroupVersion().String()+"/"+monitorKind.Kind)
		case "Deployment":
			spec := object.Object["spec"].(map[string]any)
			pod := spec["template"].(map[string]any)["spec"].(map[string]any)
			if pod["imagePullSecrets"] = "__PULL_SECRETS__"; object.GetName() == Name {
				spec["replicas"], pod["containers"].([]any)[0].(map[string]any)["resources"] = "__REPLICAS__", "__RESOURCES__"
				object.SetAnnotations(map[string]string{companionsAnnotation: "__COMPANIONS__"})
			}
		}
		manifest, err := encode(object)
		if err != nil {
			return "", err
		}
		if condition != "" {
			manifest = fmt.Appendf(nil, "{{- if %s }}\n%s{{- end }}\n", condition, manifest)
		}
		text.WriteString(templated.Replace(string(manifest)))
	}
	return text.String(), nil
}

// chart returns the files of a chart whose default values are the choices.
func (c Choices) chart() (map[string]string, error) {
	if c.APIServer.Port == "" {
		c.APIServer.Port = "6443"
	}
	values, err := yaml.Marshal(c)
	manifests, errTemplate := templateOfAll()
	return map[string]string{
		"Chart.yaml": fmt.Sprintf("# %s\napiVersion: v2\nname: operon\nversion: %s\nappVersion: %[2]q\ndescription: Installs and upgrades operators, through OLM's kinds\n",
			chartMark, version.Operon),
		"values.yaml":            fmt.Sprintf("# %s\n%s%s", chartMark, valuesGuide, values),
		"values.schema.json":     fmt.Sprintf(valuesSchema, chartMark),
		"templates/manager.yaml": fmt.Sprintf("{{/* %s */}}\n%s", chartMark, manifests),
		"templates/NOTES.txt":    fmt.Sprintf("{{/* %s */ -}}\nThe manager runs in namespace %s.\n%s\n", chartMark, Namespace, removalAdvice),
	}, errors.Join(err, errTemplate)
}

const valuesGuide = `#
# bootstrap       Run on the node's network, for a cluster that has no pod network yet.
# apiServer       With bootstrap, where a node reaches the API server.
# console         A shared web console. With oidcIssuer it needs oidcClientID, and the url that browsers use.
# pullSecrets     Names of Secrets in namespace ` + Namespace + `, for a private registry.
# replicas        One leads, and the others stand by.
# serviceMonitor  Make one even if Helm does not see its API, as with "helm template".
# timeline        Its volume is claim, scratch (lost with the Pod) or "off". Past age or size, the oldest entries go.
`

// valuesSchema makes Helm refuse a misspelt value. It has room for the file's mark.
const valuesSchema = `{"$comment": %q,
  "$schema": "http://json-schema.org/draft-07/schema#",
  "type": "object",
  "additionalProperties": false,
  "required": ["image", "replicas", "apiServer"],
  "properties": {
    "image": {"type": "string", "minLength": 1},
    "replicas": {"type": "integer", "minimum": 0},
    "pullSecrets": {"type": "array", "uniqueItems": true, "items": {"type": "string", "minLength": 1}},
    "resources": {"type": "object"},
    "bootstrap": {"type": "boolean"},
    "apiServer": {
      "type": "object",
      "additionalProperties": false,
      "properties": {"host": {"type": "string"}, "port": {"type": ["string", "integer"]}}
    },
    "serviceMonitor": {"type": "boolean"},
    "timeline": {
      "type": "object",
      "additionalProperties": false,
      "properties": {
        "volume": {"enum": ["claim", "scratch", "off"]},
        "age": {"type": "string", "minLength": 2},
        "size": {"type": "string", "minLength": 2},
        "storageClass": {"type": "string"}
      }
    },
    "console": {
      "type": "object",
      "additionalProperties": false,
      "properties": {"enabled": {"type": "boolean"}, "url": {"type": "string"}, "oidcIssuer": {"type": "string"}, "oidcClientID": {"type": "string"}}
    },
    "global": {"type": "object"},
    "enabled": {"type": "boolean", "description": "For the condition of a chart that depends on this one."}
  }
}
`

// WriteChart writes a Helm chart into a folder. If a file that it did not write is in the way, it writes nothing.
func (c Choices) WriteChart(ctx context.Context, dir string) error {
	files, err := c.chart()
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		present, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot write the chart there: %w", err)
		}
		if first, _, _ := bytes.Cut(present, []byte("\n")); len(present) > 0 && !bytes.Contains(first, []byte(chartMark)) {
			return fmt.Errorf("%s was not written by 'operon setup --chart', so it is not replaced; move it away, or name another folder", filepath.Join(dir, name))
		}
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if err := effect.Do(ctx, effect.Effect{Verb: "write", Target: path}, func(context.Context) error {
			if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
				return err
			}
			return renameio.WriteFile(path, []byte(files[name]), 0o666, renameio.WithTempDir(filepath.Dir(path)))
		}); err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
	}
	return nil
}
