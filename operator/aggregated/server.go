package aggregated

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/operon-dev/operon/internal/gate"
	"github.com/operon-dev/operon/operator/internal/serving"
)

const apisPath = "/apis/"

var (
	// requests reads a URL just as the API server did when it authorized it.
	requests = apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("apis")}

	errNoSuchPath = apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
)

// A server holds all the aggregated APIs of one Manager.
type server struct {
	mgr       manager.Manager
	host      webhook.Server
	gate      *gate.Gate
	resources []*resource
	documents map[string][]byte
	// started is closed once the Manager's caches can be read, and stopping once watches are to end.
	started, stopping chan struct{}
}

// serverOf makes the Manager's server if it has none yet.
func serverOf(mgr manager.Manager) (*server, error) {
	if s, exists := serving.Handler(mgr.GetWebhookServer(), apisPath).(*server); exists {
		return s, nil
	}
	cluster, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	s := &server{mgr: mgr, host: mgr.GetWebhookServer(), gate: gate.New(cluster), started: make(chan struct{}), stopping: make(chan struct{})}
	if err := serving.AskForClientCertificates(mgr); err != nil {
		return nil, err
	}
	if err := serving.Register(mgr, serving.OpenAPIPath, s); err != nil {
		return nil, err
	}
	// Going straight to the mux keeps long watches out of the webhooks' latencies.
	mgr.GetWebhookServer().WebhookMux().Handle(apisPath, s)
	mgr.GetWebhookServer().WebhookMux().Handle("/apis", s)
	return s, mgr.Add(s)
}

func (s *server) add(r *resource) (err error) {
	if s.find(r.GroupVersion(), r.Resource) != nil {
		return fmt.Errorf("%s in %s is served already", r.Resource, r.GroupVersion())
	}
	serving.Declare(s.mgr, nil, []schema.GroupVersion{r.GroupVersion()})
	s.resources = append(s.resources, r)
	s.documents, err = documentsOf(s.resources)
	return err
}

func (s *server) find(version schema.GroupVersion, name string) *resource {
	if i := slices.IndexFunc(s.resources, func(r *resource) bool { return r.GroupVersion() == version && r.Resource == name }); i >= 0 {
		return s.resources[i]
	}
	return nil
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*server) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (s *server) Start(ctx context.Context) error {
	defer close(s.stopping)
	if err := s.gate.Check(ctx); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serve aggregated APIs: %w", err)
	}
	close(s.started)
	group, ctx := errgroup.WithContext(ctx)
	for _, r := range s.resources {
		if r.source.watch != nil {
			group.Go(func() error {
				if err := r.source.watch(ctx, r.changes.announce); err != nil && ctx.Err() == nil {
					return fmt.Errorf("watch %s: %w", r.groupResource(), err)
				}
				return nil
			})
		}
	}
	<-ctx.Done()
	return group.Wait()
}

func (s *server) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	serving.SendAway(s.host, w)
	if err := s.serve(w, request); err != nil {
		if request.Context().Err() != nil {
			w.Header().Set("Retry-After", "1") // If the caller is still there, this replica is stopping, and another can answer.
		}
		status := s.statusOf(request, err)
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status) // It fails only if the caller has gone.
	}
}

func (s *server) serve(w http.ResponseWriter, request *http.Request) error {
	caller, err := s.gate.Authenticate(request)
	if err != nil {
		return err
	}
	// Whoever gets past the API server may read these, as with every kind.
	if document, found := s.documents[request.URL.Path]; found && request.Method == http.MethodGet {
		_, _ = w.Write(document)
		return nil
	}
	r, q, err := s.route(request)
	if err != nil {
		return err
	}
	if err := s.gate.Authorize(request.Context(), caller, q.attributes); err != nil {
		return err
	}
	select {
	case <-s.started:
	case <-s.stopping:
		return apierrors.NewServiceUnavailable("the operator is stopping")
	}
	ctx := WithCaller(request.Context(), caller)
	if q.attributes.Verb == "watch" {
		return r.watch(ctx, q, &stream{w: w, stopping: s.stopping, statusOf: func(err error) metav1.Status { return s.statusOf(request, err) }})
	}
	answer, err := r.read(ctx, q)
	if err == nil {
		_ = json.NewEncoder(w).Encode(answer)
	}
	return err
}

func (s *server) route(request *http.Request) (*resource, query, error) {
	info, err := requests.NewRequestInfo(request)
	if err != nil {
		return nil, query{}, apierrors.NewBadRequest(err.Error())
	}
	r := s.find(schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}, info.Resource)
	switch {
	case r == nil, info.Subresource != "", !r.Namespaced && info.Namespace != "", r.Namespaced && info.Namespace == "" && info.Verb == "get":
		return nil, query{}, errNoSuchPath
	case !slices.Contains(r.discovery.Verbs, info.Verb):
		return nil, query{}, apierrors.NewMethodNotSupported(r.groupResource(), info.Verb)
	}
	q, err := r.parseQuery(request, authorizationv1.ResourceAttributes{
		Verb: info.Verb, Group: r.Group, Version: r.Version, Resource: r.Resource, Namespace: info.Namespace, Name: info.Name,
	})
	return r, q, err
}

// statusOf passes on only an error that was made for the caller. One that wraps it, or any other,
// may tell of things that the operator can see and the caller cannot.
func (s *server) statusOf(request *http.Request, err error) metav1.Status {
	meant, is := err.(apierrors.APIStatus)
	if !is || meant.Status().Code < http.StatusBadRequest {
		if request.Context().Err() == nil {
			s.mgr.GetLogger().Error(err, "Cannot serve a request", "path", request.URL.Path)
		}
		meant = apierrors.NewInternalError(errors.New("the operator's log has the cause"))
	}
	status := meant.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}
