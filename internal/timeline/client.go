package timeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

// ErrNotServed is the error of a cluster in which no recorder answers.
var ErrNotServed = errors.New("this cluster serves no timeline: 'operon up' and 'operon setup' run its recorder, which may be starting, switched off or unable to run")

// A Client asks a cluster for its timeline, with the rights of the config that it was made from.
type Client struct{ server *discovery.DiscoveryClient }

// NewClient contacts nothing.
func NewClient(config *rest.Config) (*Client, error) {
	server, err := discovery.NewDiscoveryClientForConfig(config)
	return &Client{server}, err
}

// Entries returns a page of entries.
func (c *Client) Entries(ctx context.Context, q Query) (*Page, error) {
	return c.get(ctx, EntriesView, q)
}

// Lanes returns a page of lanes.
func (c *Client) Lanes(ctx context.Context, q Query) (*Page, error) { return c.get(ctx, LanesView, q) }

func (c *Client) get(ctx context.Context, view string, q Query) (*Page, error) {
	request := c.server.RESTClient().Get().AbsPath("/apis", Resource.Group, Resource.Version).
		NamespaceIfScoped(q.Namespace, q.Namespace != "").Resource(Resource.Resource).Name(view)
	for name, values := range q.Values() {
		request.Param(name, values[0])
	}
	result := request.Do(ctx)
	switch err := result.Error(); {
	// The recorder's own refusals have a Status. These are the API server's, for want of a recorder.
	case apierrors.IsNotFound(err), apierrors.IsServiceUnavailable(err) && !apierrors.HasStatusCause(err, Closed):
		return nil, ErrNotServed
	case err != nil:
		return nil, err
	}
	body, _ := result.Raw() // its error is the one above
	page := new(Page)
	return page, json.Unmarshal(body, page)
}

// Closed is the type of the cause with which a recorder says that it cannot open its file.
const Closed = "TimelineClosed"

// Resolve finds the kind that a person means, as kubectl does, and returns the object in a namespace, or in none if
// its kind has none. A kind that the cluster no longer serves still has a history, under the name "Kind.group".
func (c *Client) Resolve(typed Object, namespace string) (Object, error) {
	served := memory.NewMemCacheClient(c.server)
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(served), served, nil)
	versioned, resource := schema.ParseResourceArg(strings.ToLower(typed.GroupKind().String()))
	kind, err := mapper.KindFor(resource.WithVersion(""))
	if meta.IsNoMatchError(err) && versioned != nil {
		kind, err = mapper.KindFor(*versioned)
	}
	typed.Namespace = namespace
	switch {
	case meta.IsNoMatchError(err) && typed.Group != "":
		return typed, nil
	case meta.IsNoMatchError(err):
		return typed, fmt.Errorf("this cluster has no kind %q; 'operon kubectl api-resources' lists them, and one that has been removed is named as in EtcdCluster.etcd.operon.dev", typed.Kind)
	case err != nil:
		return typed, err
	}
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err == nil && mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		typed.Namespace = ""
	}
	typed.Group, typed.Kind = kind.Group, kind.Kind
	return typed, err
}

// WithGaps returns entries and gaps together, oldest first.
func WithGaps(entries, gaps []Entry) []Entry {
	all := slices.Concat(gaps, entries)
	slices.SortStableFunc(all, func(a, b Entry) int {
		if order := a.Time.Compare(b.Time); order != 0 {
			return order
		}
		return int(a.ID - b.ID)
	})
	return all
}
