package node

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/updir"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNode(t *testing.T, client *fake.Clientset) *Node {
	t.Helper()
	n, err := New(Options{Dir: updir.Dir(t.TempDir()), Client: client, Informers: informers.NewSharedInformerFactory(client, 0)})
	check(t, err)
	return n
}

func TestOpensFormat1Pod(t *testing.T) {
	n := newNode(t, fake.NewClientset())
	check(t, os.CopyFS(string(n.options.Dir), os.DirFS("testdata/format-1")))
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "0b9c1f4e-6d2a-4c57-9e31-7a8b5c4d3e2f"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Ports: []corev1.ContainerPort{{ContainerPort: 8080}}}}},
	}
	check(t, n.removeOrphans(t.Context(), []*corev1.Pod{pod}))
	e := &execution{worker: newWorker(n, pod, placeholders.Addr())}
	check(t, e.reserve(t.Context(), pod))
	if got := e.view().ports; !maps.Equal(got, map[int]string{8080: "127.0.0.1:17342"}) {
		t.Errorf("got the ports %v", got)
	}
	last, err := n.processes.Create(t.Context(), containerInstance(pod.UID, 0), nil)
	check(t, err)
	if last.State != instance.Stopped || last.Exit == nil || last.Exit.Code != 3 || strings.TrimSpace(last.Exit.Output) != "serving" {
		t.Errorf("got the container %+v, which ended with %+v", last, last.Exit)
	}
	c, mounted := pod.Spec.Containers[0], "/scratch"
	c.VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: mounted}}
	env, err := e.files.Prepare(t.Context(), pod, &c, nil, "")
	check(t, err)
	for file, want := range map[string]string{
		filepath.Join(env["OPERON_MOUNT_ROOT"], mounted, "note"): "in an emptyDir\n", filepath.Join(env["HOME"], "note"): "at home\n",
	} {
		if got, err := os.ReadFile(file); string(got) != want {
			t.Errorf("%s holds %q, %v", file, got, err)
		}
	}
}

func TestTheNodeStartsThoughAWebhookRefusesItsRegistration(t *testing.T) {
	var served atomic.Bool
	client := fake.NewClientset()
	client.PrependReactor("patch", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		return !served.Load(), nil, errors.New("the webhook's Pod is not running")
	})
	n := newNode(t, client)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	n.options.Informers.Start(ctx.Done())
	check(t, n.Run(ctx, func() {
		defer stop()
		served.Store(true)
		check(t, wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			_, err := client.CoreV1().Nodes().Get(ctx, Name, metav1.GetOptions{})
			return err == nil, nil
		}))
	}))
	if !served.Load() {
		t.Error("the node never became ready")
	}
}

func FuzzSeekToTail(f *testing.F) {
	f.Add("a\nb\nc\n", uint8(2))
	f.Add("\n\nunfinished", uint8(1))
	f.Add("", uint8(0))
	f.Fuzz(func(t *testing.T, text string, count uint8) {
		path := filepath.Join(t.TempDir(), "log")
		check(t, os.WriteFile(path, []byte(text), 0o600))
		log, err := os.Open(path)
		check(t, err)
		defer log.Close()
		check(t, seekToTail(log, int64(count)))
		got, err := io.ReadAll(log)
		lines := slices.Collect(strings.Lines(text))
		if want := strings.Join(lines[max(0, len(lines)-int(count)):], ""); string(got) != want {
			t.Errorf("got %q, want %q: %v", got, want, err)
		}
	})
}
