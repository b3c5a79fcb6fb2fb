package deploy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"helm.sh/helm/v4/pkg/chart/common"
	chartutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/version"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func changed(change func(*Choices)) Choices {
	c := Defaults()
	change(&c)
	return c
}

var variety = map[string]Choices{
	"the defaults": Defaults(),
	"a private registry": changed(func(c *Choices) {
		c.Image, c.PullSecrets, c.Replicas = "registry.example.com:5000/operon@sha256:00", []string{"1e3", "true"}, 2
	}),
	"bootstrap mode": changed(func(c *Choices) { c.Bootstrap, c.APIServer = true, Address{"fd00::1", "6443"} }),
	"text that looks live": changed(func(c *Choices) {
		c.Image, c.PullSecrets, c.Console = "{{ fail 1 }} __HOST__\n---\na: b", []string{"}, {x: y"}, Console{Enabled: true, OIDCClientID: `<"{{ fail 1 }}`}
	}),
	"a console, and a class": changed(func(c *Choices) {
		c.Timeline = Timeline{Volume: Claim, Age: "12h", Size: "5Gi", StorageClass: "1e3"}
		c.Console = Console{Enabled: true, URL: "https://operon.example.com", OIDCIssuer: "https://id.example.com", OIDCClientID: "123"}
	}),
	"no storage":  changed(func(c *Choices) { c.Timeline.Volume = Scratch }),
	"no timeline": changed(func(c *Choices) { c.Timeline.Volume = Off }),
}

func TestChoicesAreReadBack(t *testing.T) {
	for name, want := range variety {
		if got := choicesOf(want.deployment()); !equality.Semantic.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	for image, want := range map[string]string{
		"host:5000/team/operon:v0.0.1": "host:5000/team/operon", "host/operon:v0.0.1@sha256:00": "host/operon", "host:5000/operon": "host:5000/operon",
	} {
		earlier := Choices{Image: image}.deployment()
		earlier.Labels[versionLabel] = "0.0.1"
		if got := choicesOf(earlier); got.Image != want+":v"+version.Operon || got.Replicas != 1 {
			t.Errorf("%s at no replicas is upgraded to %+v", image, got)
		}
	}
}

// helmTemplate does what "helm template" does.
func helmTemplate(t *testing.T, c Choices, namespace, values string, apis ...string) ([]byte, error) {
	t.Helper()
	dir := t.TempDir()
	check(t, c.WriteChart(t.Context(), dir))
	chart, err := loader.Load(dir)
	check(t, err)
	given, err := common.ReadValues([]byte(values))
	check(t, err)
	all, err := chartutil.ToRenderValues(chart, given, common.ReleaseOptions{Name: "any", Namespace: namespace}, &common.Capabilities{APIVersions: apis})
	if err != nil {
		return nil, err
	}
	files, err := engine.Engine{Strict: true}.RenderWithContext(t.Context(), chart, all)
	return []byte(files["operon/templates/manager.yaml"]), err
}

func parse(t *testing.T, stream []byte) (objects []map[string]any) {
	t.Helper()
	documents, err := manifest.Parse("stream", []byte(strings.ReplaceAll(string(stream), "imagePullSecrets: []", ""))) // empty means absent
	check(t, err)
	for _, document := range documents {
		object := new(unstructured.Unstructured)
		check(t, document.Decode(object))
		objects = append(objects, object.Object)
	}
	return objects
}

func TestChartIsThePrintedYAML(t *testing.T) {
	compare := func(rule string, want Choices, skip int, rendered []byte, err error) {
		t.Helper()
		check(t, err)
		printed, err := want.YAML()
		check(t, err)
		if diff := cmp.Diff(parse(t, printed)[skip:], parse(t, rendered)); diff != "" {
			t.Errorf("%s: %s", rule, diff)
		}
	}
	for name, c := range variety {
		rendered, err := helmTemplate(t, c, "default", "")
		compare(name, c, 0, rendered, err)
	}
	rendered, err := helmTemplate(t, Defaults(), "default", `{bootstrap: true, apiServer: {host: "fd00::1", port: 6443}}`)
	compare("values choose the mode", variety["bootstrap mode"], 0, rendered, err)
	rendered, err = helmTemplate(t, Defaults(), "default", "", "monitoring.coreos.com/v1/ServiceMonitor")
	compare("a ServiceMonitor comes with its API", changed(func(c *Choices) { c.ServiceMonitor = true }), 0, rendered, err)
	rendered, err = helmTemplate(t, Defaults(), Namespace, "")
	compare("the release's own namespace is left out", Defaults(), 1, rendered, err)

	for values, want := range map[string]string{"replica: 2": "'replica' not allowed", "bootstrap: true": "needs apiServer.host"} {
		if _, err := helmTemplate(t, Defaults(), "default", values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", values, err)
		}
	}
}

func TestChartReplacesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	theirs := filepath.Join(dir, "values.yaml")
	check(t, os.WriteFile(theirs, []byte("mine: true\n"), 0o600))
	err := Defaults().WriteChart(t.Context(), dir)
	if left, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), theirs) || len(left) != 1 {
		t.Fatalf("it left %v, and said: %v", left, err)
	}
	check(t, os.Remove(theirs))
	check(t, Defaults().WriteChart(t.Context(), dir))
	check(t, variety["bootstrap mode"].WriteChart(t.Context(), dir))
}

func TestWhyAPodDoesNotStart(t *testing.T) {
	container := func(status corev1.ContainerStatus) corev1.PodStatus {
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}}
	}
	waiting := func(reason string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
	}
	crash := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "a log line\noperon: the cause\n"}}
	for _, c := range []struct {
		status  corev1.PodStatus
		want    string
		lasting bool
	}{
		{container(corev1.ContainerStatus{State: waiting("ContainerCreating")}), "", false},
		{container(corev1.ContainerStatus{Ready: true, RestartCount: 3, LastTerminationState: crash}), "", false},
		{container(corev1.ContainerStatus{State: waiting("CrashLoopBackOff"), LastTerminationState: crash}), "operon: the cause", true},
		{container(corev1.ContainerStatus{State: waiting("ImagePullBackOff")}), "operon images push", true},
		{corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "untolerated taint"}}}, "--bootstrap", false},
	} {
		got := obstacleOf(&corev1.Pod{Status: c.status})
		if !strings.Contains(got.detail, c.want) || got.lasting != c.lasting || (got.phrase == "") != (c.want == "") {
			t.Errorf("got %+v, want %q", got, c.want)
		}
	}
}
