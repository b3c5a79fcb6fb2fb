// Package tree finds what an object owns, and how that is doing. It groups and pages them, so that a browser gets
// a bounded number however many there are.
package tree

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/timeline"
)

const (
	// PageSize is how many children of one kind are shown at a time.
	PageSize = 10
	// Past mostNodes, groups show only their numbers.
	mostNodes   = 300
	listPage    = 500
	listsAtOnce = 8
)

// usual are the kinds of Kubernetes that operators make, and whether they have a health.
var usual = map[string]map[string]bool{
	"v1":                           {"Pod": true, "Service": true, "PersistentVolumeClaim": true, "ConfigMap": false, "Secret": false, "ServiceAccount": false},
	"apps/v1":                      {"Deployment": true, "StatefulSet": true, "DaemonSet": true, "ReplicaSet": true},
	"batch/v1":                     {"Job": true, "CronJob": false},
	"autoscaling/v2":               {"HorizontalPodAutoscaler": false},
	"policy/v1":                    {"PodDisruptionBudget": true},
	"networking.k8s.io/v1":         {"Ingress": false, "NetworkPolicy": false},
	"rbac.authorization.k8s.io/v1": {"Role": false, "RoleBinding": false},
}

// A Node is an object, with a page of each kind of its children.
type Node struct {
	timeline.Object
	Health  Health
	Created time.Time
	Groups  []Group

	uid  types.UID
	kind schema.GroupVersionKind
}

// A Group holds the children of one kind. Those that are worst off come first.
type Group struct {
	// Key is what [Family.Arrange] takes to turn its pages.
	Key, Kind     string
	Total, Unwell int
	Page, Pages   int
	Nodes         []*Node
}

func nodeOf(kind schema.GroupVersionKind, object metav1.Object) *Node {
	return &Node{
		Object:  timeline.Object{Group: kind.Group, Kind: kind.Kind, Namespace: object.GetNamespace(), Name: object.GetName()},
		Created: object.GetCreationTimestamp().Time, uid: object.GetUID(), kind: kind,
	}
}

// NodeOf returns an object's, with no children.
func NodeOf(object *unstructured.Unstructured) *Node {
	n := nodeOf(object.GroupVersionKind(), object)
	if hasHealth, known := usual[object.GetAPIVersion()][object.GetKind()]; hasHealth || !known {
		n.Health = healthOf(object)
	}
	return n
}

// A Family is an object with all that it owns.
type Family struct {
	// Unread names the kinds that could not be listed, mostly for want of the right.
	Unread []string

	root     *Node
	children map[types.UID][]*Node
}

// Read looks among the usual kinds and some others. It reads whole objects only of the kinds that the family has.
func Read(ctx context.Context, reader client.Reader, root *unstructured.Unstructured, others []schema.GroupVersionKind) (*Family, error) {
	f := &Family{root: NodeOf(root), children: map[types.UID][]*Node{}}
	hasHealth := map[schema.GroupVersionKind]bool{}
	for _, kind := range others {
		hasHealth[kind] = true
	}
	for version, kinds := range usual {
		for kind, has := range kinds {
			hasHealth[schema.FromAPIVersionAndKind(version, kind)] = has
		}
	}
	f.each(ctx, reader, hasHealth, func() client.ObjectList { return new(metav1.PartialObjectMetadataList) }, func(kind schema.GroupVersionKind, object client.Object) {
		for _, owner := range object.GetOwnerReferences() {
			f.children[owner.UID] = append(f.children[owner.UID], nodeOf(kind, object))
		}
	})
	members, present := map[types.UID][]*Node{f.root.uid: nil}, map[schema.GroupVersionKind]bool{}
	for queue := slices.Clone(f.children[f.root.uid]); len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		if _, seen := members[n.uid]; !seen {
			queue = append(queue, f.children[n.uid]...)
		}
		if members[n.uid] = append(members[n.uid], n); hasHealth[n.kind] {
			present[n.kind] = true
		}
	}
	f.each(ctx, reader, present, func() client.ObjectList { return new(unstructured.UnstructuredList) }, func(_ schema.GroupVersionKind, object client.Object) {
		for _, n := range members[object.GetUID()] {
			n.Health = healthOf(object.(*unstructured.Unstructured))
		}
	})
	f.Unread = slices.Compact(slices.Sorted(slices.Values(f.Unread)))
	return f, context.Cause(ctx)
}

// each visits the objects of some kinds in the root's namespace, one at a time.
func (f *Family) each(ctx context.Context, reader client.Reader, kinds map[schema.GroupVersionKind]bool, newList func() client.ObjectList, visit func(schema.GroupVersionKind, client.Object)) {
	var mu sync.Mutex
	var lists errgroup.Group
	lists.SetLimit(listsAtOnce)
	for kind := range kinds {
		lists.Go(func() error {
			for from, more := "", true; more; more = from != "" {
				list := newList()
				list.GetObjectKind().SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
				err := reader.List(ctx, list, client.InNamespace(f.root.Namespace), client.Limit(listPage), client.Continue(from))
				mu.Lock()
				if err == nil {
					err = meta.EachListItem(list, func(object runtime.Object) error { visit(kind, object.(client.Object)); return nil })
				}
				if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
					f.Unread = append(f.Unread, kind.Kind)
				}
				mu.Unlock()
				from = list.GetContinue()
			}
			return nil
		})
	}
	_ = lists.Wait() // none fails
}

// Arrange returns the root with its descendants. Each group shows its first page, but for that of a key.
func (f *Family) Arrange(key string, page int) *Node {
	placed := map[types.UID]bool{f.root.uid: true} // objects may own each other
	for queue := []*Node{f.root}; len(queue) > 0; queue = queue[1:] {
		parent, byKind := queue[0], map[string][]*Node{}
		for _, child := range f.children[parent.uid] {
			if !placed[child.uid] {
				byKind[child.Kind] = append(byKind[child.Kind], child)
			}
		}
		for _, kind := range slices.Sorted(maps.Keys(byKind)) {
			nodes := byKind[kind]
			slices.SortFunc(nodes, func(a, b *Node) int {
				return cmp.Or(slices.Index(worstFirst, a.Health.State)-slices.Index(worstFirst, b.Health.State), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
			})
			g := Group{Key: string(parent.uid) + "." + kind, Kind: kind, Total: len(nodes), Pages: (len(nodes) + PageSize - 1) / PageSize}
			g.Unwell = slices.IndexFunc(append(nodes, &Node{}), func(n *Node) bool { return n.Health.State == Healthy || n.Health.State == "" })
			if g.Key == key {
				g.Page = min(page, g.Pages-1)
			}
			if len(placed) < mostNodes || g.Key == key {
				g.Nodes = nodes[g.Page*PageSize : min((g.Page+1)*PageSize, len(nodes))]
			}
			for _, n := range g.Nodes {
				placed[n.uid] = true
			}
			parent.Groups, queue = append(parent.Groups, g), append(queue, g.Nodes...)
		}
	}
	return f.root
}
