// Package node is the local node: it binds every Pod to itself, and runs those that it can as host processes.
//
// It is no container runtime and isolates nothing. Each Pod has a worker, which alone writes its status;
// each running container has a goroutine, which tells the worker what happens to its process.
package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/mem"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/operon-dev/operon/instance/process"
	"github.com/operon-dev/operon/internal/controlplane/images"
	"github.com/operon-dev/operon/internal/controlplane/podfiles"
	"github.com/operon-dev/operon/internal/updir"
)

// Name is that of the Node object.
const Name = "local"

const (
	hostIP = "127.0.0.1"
	// firstStatusTimeout bounds the wait for Pods' first statuses, which a webhook that is not yet running may hold up.
	firstStatusTimeout = 5 * time.Second
)

// Options are what a node needs.
type Options struct {
	Dir    updir.Dir
	Client kubernetes.Interface
	// Informers is started by the caller, after [New].
	Informers informers.SharedInformerFactory
	// Server and ServerCA are the API server's URL and authority, for Pods.
	Server   string
	ServerCA []byte
	// Port is where on loopback the caller serves [Node.Handler].
	Port   int
	Images *images.Store
	// StandIn is the host:port to which the Services of simulated Pods lead. Without one, no Pod is simulated.
	StandIn string
}

// A Node runs Pods.
type Node struct {
	options    Options
	processes  *process.Runtime
	host       *podfiles.Host
	pods       cache.SharedIndexInformer
	services   corelisters.ServiceLister
	namespaces corelisters.NamespaceLister
	events     record.EventRecorder
	running    sync.WaitGroup

	mu      sync.Mutex
	workers map[types.UID]*worker
	// addresses says which Pod has each placeholder address.
	addresses map[netip.Addr]types.UID
	stopping  bool
}

// New returns a node that runs nothing yet.
func New(options Options) (*Node, error) {
	processes, err := process.Open(options.Dir.Node())
	if err != nil {
		return nil, err
	}
	memory, err := mem.VirtualMemory()
	if err != nil {
		return nil, fmt.Errorf("measure this machine's memory: %w", err)
	}
	core := options.Informers.Core().V1()
	return &Node{
		options:    options,
		processes:  processes,
		pods:       core.Pods().Informer(),
		services:   core.Services().Lister(),
		namespaces: core.Namespaces().Lister(),
		workers:    map[types.UID]*worker{},
		addresses:  map[netip.Addr]types.UID{},
		host: &podfiles.Host{
			Client:     options.Client,
			Secrets:    core.Secrets().Lister(),
			ConfigMaps: core.ConfigMaps().Lister(),
			Server:     options.Server,
			ServerCA:   options.ServerCA,
			Instances:  options.Dir.Instances(),
			Allocatable: corev1.ResourceList{
				corev1.ResourceCPU:    *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
				corev1.ResourceMemory: *resource.NewQuantity(int64(memory.Total), resource.BinarySI),
			},
		},
	}, nil
}

// Run runs Pods until ctx ends, and then stops them and after them every instance, while the API server still answers.
// It calls ready once what a killed run left has been stopped, and no Pod's status dates from that run.
func (n *Node) Run(ctx context.Context, ready func()) error {
	broadcaster := record.NewBroadcaster()
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: n.options.Client.CoreV1().Events("")})
	n.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet", Host: Name})

	err := n.start(ctx)
	if err == nil {
		ready()
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		err = nil
	}
	n.mu.Lock()
	n.stopping = true
	n.mu.Unlock()
	for _, w := range n.allWorkers() {
		w.shutDown()
	}
	n.running.Wait()
	return errors.Join(err, StopProcesses(context.WithoutCancel(ctx), n.options.Dir))
}

func (n *Node) start(ctx context.Context) error {
	core := n.options.Informers.Core().V1()
	secrets, configMaps := core.Secrets().Informer(), core.ConfigMaps().Informer()
	if n.register(ctx) != nil {
		go n.registerPatiently(ctx) // what refuses may be a webhook that a Pod has yet to serve
	}
	if err := stopPods(ctx, n.processes); err != nil {
		return err
	}
	if !cache.WaitForCacheSync(ctx.Done(), n.pods.HasSynced, core.Services().Informer().HasSynced, secrets.HasSynced, configMaps.HasSynced) {
		return ctx.Err()
	}
	existing, err := core.Pods().Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	if err := n.removeOrphans(ctx, existing); err != nil {
		return err
	}
	n.reserveAddresses(existing)

	watch, podsErr := n.pods.AddEventHandler(onChange(func(object metav1.Object, gone bool) { n.podChanged(ctx, object.(*corev1.Pod), gone) }))
	_, secretsErr := secrets.AddEventHandler(onChange(n.sourceChanged))
	_, configMapsErr := configMaps.AddEventHandler(onChange(n.sourceChanged))
	_, nodesErr := core.Nodes().Informer().AddEventHandler(onChange(func(node metav1.Object, gone bool) {
		if gone && node.GetName() == Name {
			n.registerPatiently(ctx)
		}
	}))
	if err := errors.Join(podsErr, secretsErr, configMapsErr, nodesErr); err != nil {
		return err
	}
	n.awaitFirstStatuses(ctx, watch)
	return nil
}

func (n *Node) awaitFirstStatuses(ctx context.Context, watch cache.ResourceEventHandlerRegistration) {
	ctx, cancel := context.WithTimeout(ctx, firstStatusTimeout)
	defer cancel()
	cache.WaitFor(ctx, "", watch.HasSyncedChecker())
	for _, w := range n.allWorkers() {
		select {
		case <-w.reported:
		case <-ctx.Done():
		}
	}
}

// onChange calls changed for every event. An object that was replaced by another of its name is reported as gone.
func onChange(changed func(object metav1.Object, gone bool)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { changed(object.(metav1.Object), false) },
		UpdateFunc: func(before, after any) {
			if before.(metav1.Object).GetUID() != after.(metav1.Object).GetUID() {
				changed(before.(metav1.Object), true)
			}
			changed(after.(metav1.Object), false)
		},
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			changed(object.(metav1.Object), true)
		},
	}
}

func (n *Node) podChanged(ctx context.Context, pod *corev1.Pod, gone bool) {
	gone = gone || (pod.Spec.NodeName != "" && pod.Spec.NodeName != Name)
	n.mu.Lock()
	defer n.mu.Unlock()
	if w, known := n.workers[pod.UID]; known {
		w.update(pod, gone)
		return
	}
	if gone || n.stopping {
		return
	}
	w := newWorker(n, pod, n.addressFor(pod))
	n.workers[pod.UID] = w
	n.running.Go(func() {
		w.run(context.WithoutCancel(ctx))
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.workers, pod.UID)
		delete(n.addresses, w.address)
	})
}

// sourceChanged tells the Pods that might use a Secret or ConfigMap to look again.
func (n *Node) sourceChanged(source metav1.Object, _ bool) {
	for _, w := range n.allWorkers() {
		if w.namespace == source.GetNamespace() {
			w.sourcesChanged.raise()
		}
	}
}

func (n *Node) allWorkers() []*worker {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.workers))
}
