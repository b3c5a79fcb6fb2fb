package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/operon-dev/operon/internal/gate"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/store"
)

// queryTime is how long a query may read. A reader also keeps the journal from being reused.
const queryTime = 20 * time.Second

type handler struct {
	gate    *gate.Gate
	judge   *judge
	log     logr.Logger
	current func() *opening
}

func newHandler(cluster kubernetes.Interface, log logr.Logger, current func() *opening) http.Handler {
	h := &handler{gate: gate.New(cluster), log: log, current: current}
	h.judge = newJudge(h.gate, cluster)
	version, routes := timeline.Resource.GroupVersion().String(), http.NewServeMux()
	for _, scope := range []string{"", "/namespaces/{namespace}"} {
		routes.HandleFunc("GET /apis/"+version+scope+"/"+timeline.Resource.Resource+"/{view}", h.serveView)
	}
	// With no verb but get, no tool that goes through every kind pages through the history.
	for path, document := range map[string]any{
		"/apis/" + version: metav1.APIResourceList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: version,
			APIResources: []metav1.APIResource{{Name: timeline.Resource.Resource, SingularName: "timeline", Namespaced: true, Kind: timeline.Kind, Verbs: []string{"get"}}},
		},
		"/openapi/v2": json.RawMessage(`{"swagger": "2.0", "info": {"title": "Timeline", "version": "unversioned"}, "paths": {}}`),
		"/openapi/v3": json.RawMessage(`{"paths": {}}`),
	} {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusOK, document) })
	}
	routes.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/apis" { // the API server then asks for the version's own document
			http.NotFound(w, request)
			return
		}
		h.refuse(w, request, errNoSuchView)
	})
	return routes
}

var errNoSuchView = apierrors.NewBadRequest(fmt.Sprintf("a timeline has no list: get %q or %q, or run 'operon timeline'", timeline.EntriesView, timeline.LanesView))

func answer(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}

func (h *handler) serveView(w http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), queryTime)
	defer cancel()
	switch page, err := h.view(request.WithContext(ctx)); {
	case err == nil:
		answer(w, http.StatusOK, page)
	case ctx.Err() != nil:
		h.refuse(w, request, apierrors.NewTimeoutError(fmt.Sprintf("the search took more than %s; narrow it to a shorter time, a namespace or an object", queryTime), 0))
	case errors.Is(err, store.ErrBadToken):
		h.refuse(w, request, apierrors.NewBadRequest(err.Error()))
	default:
		h.refuse(w, request, err)
	}
}

func (h *handler) view(request *http.Request) (*timeline.Page, error) {
	ctx, view := request.Context(), request.PathValue("view")
	caller, err := h.gate.Authenticate(request)
	if err != nil {
		return nil, err
	}
	q, err := timeline.ParseQuery(request.PathValue("namespace"), request.URL.Query())
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	open, read := h.current(), (*store.Store).Entries
	switch {
	case view == timeline.LanesView && (q.Since.IsZero() || q.Until.IsZero()):
		return nil, apierrors.NewBadRequest("lanes need since and until")
	case view == timeline.LanesView:
		read = (*store.Store).Lanes
	case view != timeline.EntriesView:
		return nil, errNoSuchView
	}
	if err := h.judge.admit(ctx, caller, q.Namespace, view); err != nil {
		return nil, err
	}
	if open.err != nil {
		closed := apierrors.NewServiceUnavailable("the timeline is closed: " + open.err.Error())
		closed.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: timeline.Closed}}}
		return nil, closed
	}
	rights, err := h.judge.rights(ctx, caller, q, open.store)
	if err != nil {
		return nil, err
	}
	page, err := read(open.store, ctx, q, rights)
	if err != nil {
		return nil, err
	}
	page.APIVersion, page.Kind, page.Name, page.Namespace = timeline.Resource.GroupVersion().String(), timeline.Kind, view, q.Namespace
	page.Trouble = open.recorder.Trouble()
	return page, nil
}

// refuse passes on only an error that was made for the caller.
func (h *handler) refuse(w http.ResponseWriter, request *http.Request, err error) {
	meant, is := err.(*apierrors.StatusError) //nolint:errorlint // one that wraps it tells of the recorder's own requests
	if !is {
		h.log.Error(err, "Cannot serve the timeline", "path", request.URL.Path)
		meant = apierrors.NewInternalError(errors.New("the recorder's log has the cause"))
	}
	status := meant.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	answer(w, int(status.Code), status)
}
