package node

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/controlplane/podfiles"
	"github.com/operon-dev/operon/internal/pause"
)

// refreshInterval is how often volumes are looked at though nothing has changed, for the sake of their tokens.
const refreshInterval = 30 * time.Second

// An execution runs a Pod's containers until they have all finished or it is stopped.
type execution struct {
	*worker
	files *podfiles.Folder

	cancel context.CancelFunc
	// patience ends when processes that have been asked to stop are to be killed.
	patience     context.Context
	losePatience context.CancelFunc
	killAt       time.Time
	done         chan struct{}
}

func execute(ctx context.Context, w *worker) *execution {
	e := &execution{worker: w, done: make(chan struct{})}
	e.patience, e.losePatience = context.WithCancel(ctx)
	ctx, e.cancel = context.WithCancel(ctx)
	go func() {
		defer w.changed.raise()
		defer close(e.done)
		defer e.losePatience()
		defer e.cancel()
		e.runPod(ctx)
	}()
	return e
}

// stop returns at once. Of several calls, the one whose grace ends first counts.
func (e *execution) stop(grace time.Duration) {
	e.cancel()
	if at := time.Now().Add(grace); e.killAt.IsZero() || at.Before(e.killAt) {
		e.killAt = at
		time.AfterFunc(grace, e.losePatience)
	}
}

func (e *execution) over() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (e *execution) runPod(ctx context.Context) {
	pod := e.view().pod
	for err := e.reserve(ctx, pod); err != nil; err = e.reserve(ctx, pod) {
		if ctx.Err() == nil {
			e.container(0).wait("CreatePodError", err.Error())
		}
		if !pause.For(ctx, retryPause) {
			return
		}
	}
	refreshing, stopRefreshing := context.WithCancel(ctx)
	var refresher, containers sync.WaitGroup
	defer refresher.Wait()
	defer stopRefreshing()
	refresher.Go(func() { e.refreshVolumes(refreshing) })

	for i := range containersOf(pod) {
		c := e.container(i)
		if i >= len(pod.Spec.InitContainers) {
			containers.Go(func() { c.run(ctx) })
		} else if c.run(ctx); !succeeded(c.status()) {
			return
		}
	}
	containers.Wait()
}

// reserve gives the Pod its folder and its ports, which it then keeps for life.
func (e *execution) reserve(ctx context.Context, pod *corev1.Pod) error {
	// The server is asked, since a Service made just before the Pod may not be in the cache yet.
	services, err := e.node.options.Client.CoreV1().Services(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Services: %w", err)
	}
	var wanted []instance.Port
	for _, port := range portsOf(pod, services.Items) {
		wanted = append(wanted, instance.Port{Name: strconv.Itoa(port), Number: port})
	}
	holder, err := e.node.processes.Create(ctx, string(pod.UID), wanted)
	if err != nil {
		return err
	}
	ports := map[int]string{}
	for name, address := range holder.Addresses {
		port, err := strconv.Atoi(name)
		if err != nil {
			return fmt.Errorf("read the Pod's ports: %w", err)
		}
		ports[port] = address.Listen
	}
	e.files = e.node.host.Folder(holder.DataDir, ports)
	e.change(func() { e.ports = ports })
	return nil
}

func (e *execution) refreshVolumes(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.sourcesChanged:
		case <-time.After(refreshInterval):
		}
		pod := e.view().pod
		if err := e.files.Refresh(ctx, pod); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Info("Cannot refresh volumes", "pod", klog.KObj(pod), "err", err)
		}
	}
}
