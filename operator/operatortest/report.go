package operatortest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

const logLines = 30

// A subject is an object that the test has created or waited for.
type subject struct {
	kind schema.GroupVersionKind
	key  client.ObjectKey
}

func (e *Env) note(object client.Object) {
	kind, _ := e.Client.GroupVersionKindFor(object) // The object has been placed, so its kind is known.
	if s := (subject{kind, client.ObjectKeyFromObject(object)}); !slices.Contains(e.subjects, s) {
		e.subjects = append(e.subjects, s)
	}
}

// report is what a failed test shows. It leaves out what cannot be read, since the test has failed already.
func (e *Env) report() string {
	ctx, cancel := context.WithTimeout(context.Background(), defaultPatience)
	defer cancel()
	var text strings.Builder
	others, _ := e.everything(ctx)
	shown, secrets := sets.New[types.UID](), e.secrets()
	show := func(object *unstructured.Unstructured, remark string) {
		if !shown.Has(object.GetUID()) {
			shown.Insert(object.GetUID())
			fmt.Fprintf(&text, "--- %s %s%s\n%s", object.GetKind(), object.GetName(), remark, render(object, secrets))
		}
	}
	for _, s := range e.subjects {
		parent := &unstructured.Unstructured{}
		parent.SetGroupVersionKind(s.kind)
		if err := e.Client.Get(ctx, s.key, parent); err != nil {
			fmt.Fprintf(&text, "--- %s %s: %v\n", s.kind.Kind, s.key.Name, err)
			continue
		}
		show(parent, "")
		for _, child := range others {
			if e.isChild(&child, parent) {
				show(&child, ", a child of "+parent.GetName())
			}
		}
	}
	fmt.Fprintf(&text, "--- Events\n%s--- The last passes, and the writes that they sent\n%s--- The end of the operator's log\n%s", e.events(ctx), &e.passes, &e.log)
	return hide(text.String(), secrets)
}

// everything lists the test's namespace, and what is in no namespace. With an error it returns the kinds that it could read.
func (e *Env) everything(ctx context.Context) ([]unstructured.Unstructured, error) {
	server, err := discovery.NewDiscoveryClientForConfig(e.Config)
	if err != nil {
		return nil, err
	}
	groups, err := server.ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // An aggregated API is down while its operator is.
		return nil, err
	}
	var lists []*unstructured.UnstructuredList
	var reads errgroup.Group
	for _, group := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "create"}}, groups) {
		for _, resource := range group.APIResources {
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(schema.FromAPIVersionAndKind(group.GroupVersion, resource.Kind+"List"))
			lists = append(lists, list)
			reads.Go(func() error {
				// Another test may be adding or removing the kind.
				if err := e.Client.List(ctx, list, client.InNamespace(e.Namespace)); err != nil && !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
					return fmt.Errorf("list %s: %w", resource.Name, err)
				}
				return nil
			})
		}
	}
	err = reads.Wait()
	var objects []unstructured.Unstructured
	for _, list := range lists {
		objects = append(objects, list.Items...)
	}
	return objects, err
}

// render hides secrets first, since YAML folds and indents a text beyond recognition.
func render(object *unstructured.Unstructured, secrets [][]byte) []byte {
	fields := object.DeepCopy().Object
	delete(fields, "apiVersion")
	delete(fields, "kind")
	for _, noise := range []string{"name", "namespace", "uid", "resourceVersion", "creationTimestamp", "managedFields", "ownerReferences"} {
		unstructured.RemoveNestedField(fields, "metadata", noise)
	}
	hideData(object.GetKind(), fields)
	text, _ := yaml.Marshal(mapTexts(fields, func(_, text string) string { return hide(text, secrets) })) // It holds nothing but JSON's own types.
	return text
}

// hideData leaves a Secret its keys and none of its values.
func hideData(kind string, fields map[string]any) {
	if kind != "Secret" {
		return
	}
	unstructured.RemoveNestedField(fields, "metadata", "annotations") // kubectl repeats the data there.
	data, _ := fields["data"].(map[string]any)
	for key := range data {
		data[key] = hidden
	}
}

func (e *Env) events(ctx context.Context) string {
	var events corev1.EventList
	if err := e.Client.List(ctx, &events, client.InNamespace(e.Namespace)); err != nil {
		return err.Error() + "\n"
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var text strings.Builder
	for _, event := range events.Items {
		fmt.Fprintf(&text, "%s %s: %s %s: %s\n", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Type, event.Reason, event.Message)
	}
	return text.String()
}

// A logTail keeps the last lines that were written to it, each by one call.
type logTail struct {
	mu    sync.Mutex
	lines []string
}

func (l *logTail) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines[max(0, len(l.lines)+1-logLines):], string(line))
	return len(line), nil
}

func (l *logTail) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, "")
}
