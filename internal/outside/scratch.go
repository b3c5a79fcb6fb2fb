package outside

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/project"
)

// A Scratch is a cluster on this machine that will be thrown away, and that gets many Sites, each in a new namespace.
// Nothing there is left from an earlier run, so a Site costs a few writes and no list.
// Its methods may be called from several goroutines.
type Scratch struct {
	admin      *rest.Config
	httpClient *http.Client
	client     client.Client

	mu sync.Mutex
	// served has the CRDs that were last applied, by name.
	served map[string]*crd
}

// NewScratch sends nothing. The config must have an administrator's rights.
func NewScratch(admin *rest.Config) (*Scratch, error) {
	httpClient, err := rest.HTTPClientFor(admin)
	if err != nil {
		return nil, err
	}
	c, err := newClient(admin, httpClient)
	return &Scratch{admin: admin, httpClient: httpClient, client: c, served: map[string]*crd{}}, err
}

// Client returns an administrator's client that shares its connections and what it has discovered with all others.
func (c *Scratch) Client(scheme *runtime.Scheme) (client.WithWatch, error) {
	return client.NewWithWatch(c.admin, client.Options{Scheme: scheme, HTTPClient: c.httpClient, Mapper: c.client.RESTMapper()})
}

// Open is [Open] and [Site.Apply] for a Site that is confined to a new namespace, with dir for its credentials.
// The config must not be altered afterwards. Call [Site.Leave] on the result, and not Apply or Close.
func (c *Scratch) Open(ctx context.Context, namespace, dir string, config project.Config) (*Site, error) {
	s := &Site{options: Options{Owner: namespace, Namespace: namespace, Confined: true, Dir: dir}, admin: c.admin, client: c.client}
	if config.Serves() {
		if err := s.openEndpoint(); err != nil {
			return nil, err
		}
	}
	if err := c.serve(ctx, s, config.CRDs); err != nil {
		return nil, err
	}
	if err := s.moveIn(ctx, config); err != nil {
		return nil, errors.Join(err, s.Leave(context.WithoutCancel(ctx)))
	}
	return s, nil
}

// serve applies the CRDs that are new or differ. One that converts leads to its Site, so it always differs.
func (c *Scratch) serve(ctx context.Context, s *Site, definitions []*crd) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := slices.DeleteFunc(slices.Clone(definitions), func(d *crd) bool { return !project.Converts(d) && reflect.DeepEqual(d, c.served[d.Name]) })
	for _, definition := range due {
		delete(c.served, definition.Name)
	}
	if err := s.applyCRDs(ctx, due); err != nil {
		return err
	}
	for _, definition := range due {
		c.served[definition.Name] = definition
	}
	return nil
}

// moveIn makes the Site's objects, all at once.
func (s *Site) moveIn(ctx context.Context, config project.Config) error {
	grants := s.grants(config)
	objects := slices.Concat(s.namespaceRole(grants), s.callers(config))
	if len(grants.cluster) > 0 {
		objects = append(objects, s.clusterRole(grants)...)
	}
	s.clusterWide = slices.DeleteFunc(slices.Clone(objects), func(object client.Object) bool { return object.GetNamespace() != "" })
	create := func(object client.Object) error {
		if err := s.client.Create(ctx, object); err != nil {
			return fmt.Errorf("create %s %s: %w", reflect.TypeOf(object).Elem().Name(), object.GetName(), err)
		}
		return nil
	}
	var writes errgroup.Group
	for _, object := range objects {
		writes.Go(func() error { return create(object) })
	}
	writes.Go(func() error {
		if err := create(s.account()); err != nil {
			return err
		}
		return s.writeCredentials(ctx)
	})
	if err := writes.Wait(); err != nil {
		return err
	}
	operator, err := s.operatorClient()
	if err != nil {
		return err
	}
	if err := s.awaitGrants(ctx, operator, grants); err != nil {
		return err
	}
	return s.awaitAdmission(ctx, objects)
}

// Leave ends a Site of a [Scratch]. It deletes the cluster-wide objects, which every request would have to consult.
// The rest goes with the cluster.
func (s *Site) Leave(ctx context.Context) error {
	s.endRenewal()
	var errs []error
	for _, object := range s.clusterWide {
		errs = append(errs, client.IgnoreNotFound(s.client.Delete(ctx, object)))
	}
	return errors.Join(errs...)
}
