// Package declarative gives a controller its children from releases: Helm charts, kustomize folders or plain YAML.
// It is the engine of the operators that have no code.
//
// A release is rendered once for each change, and the result is stored as a revision before any of it is applied.
// Every pass then applies the stored objects, so random values stay, hooks run once, and drift is repaired.
// While a change is refused, the last revision serves.
//
// The kind embeds [Spec] and [Status]. The controller has an [Engine] as a field, and calls it from Reconcile and Finalize.
// The folder examples/wiki has a whole operator.
package declarative

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/project"
	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/internal/home"
)

// Options are the defaults of an operator's author. The admin's $OPERON_SOURCE and $OPERON_ALLOW replace the last two.
type Options struct {
	// Releases has a folder for each version at its top, and may have a channels.yaml.
	Releases fs.FS
	// Source is where to look for further releases: a folder, or an HTTPS, git or OCI address.
	// It needs a Manager that [operator.Operator] made.
	Source string
	// Allow says how far an instance may reach, each as WORD or WORD=NAMESPACE.
	Allow []string
}

// An Engine is a field of a controller, which calls it from both Reconcile and Finalize. Make one with [New].
type Engine struct {
	children operator.Dynamic
	*services
}

// services are what the passes of all instances share.
type services struct {
	store     *releases.Store
	hasSource bool
	allowed   guard.Allowances

	// client has no cache.
	client    client.Client
	discovery discovery.DiscoveryInterface

	// These only save work. They hold a release by its digest, a baseline by a baselineKey, and a revision's content by its UID.
	loaded, baselines, contents *lru.Cache
}

// New returns an engine for a Manager that has not started.
func New(mgr manager.Manager, options Options) (Engine, error) {
	s := &services{loaded: lru.New(8), baselines: lru.New(1024), contents: lru.New(32)}
	var err error
	if s.client, err = client.New(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper()}); err != nil {
		return Engine{}, err
	}
	if s.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient()); err != nil {
		return Engine{}, err
	}
	if text, set := os.LookupEnv(project.AllowVariable); set {
		options.Allow = strings.Fields(strings.ReplaceAll(text, ",", " "))
	}
	if s.allowed, err = guard.Parse(options.Allow); err != nil {
		return Engine{}, fmt.Errorf("read $%s, or else the operator's own allowances: %w", project.AllowVariable, err)
	}
	if text, set := os.LookupEnv(project.SourceVariable); set {
		options.Source = text
	}
	from := releases.Options{BuiltIn: options.Releases, Source: strings.TrimSpace(options.Source)}
	if s.hasSource = from.Source != ""; s.hasSource {
		at, known := home.Of(mgr)
		if !known {
			return Engine{}, errors.New("a source of releases needs a Manager that operator.Operator made, which knows where to keep the last good copy")
		}
		secrets := releases.Secrets{Client: s.client, Namespace: at.Namespace, Name: at.Name}
		from.Keeper, from.Credentials = secrets, secrets.Credentials
	}
	if s.store, err = releases.NewStore(from); err != nil {
		return Engine{}, err
	}
	if s.hasSource {
		err = mgr.Add(manager.RunnableFunc(s.store.Run))
	}
	return Engine{services: s}, err
}

// Updates returns the option for [operator.Add] that starts a pass of each object when the releases change.
func (e Engine) Updates() operator.Option { return operator.Trigger(e.store.Changes()) }

// Reconcile makes the instance's children what its release and spec ask for. Return its result from the controller's
// Reconcile: it is nil once they are healthy, and only then are those of earlier revisions pruned.
func (e Engine) Reconcile(ctx context.Context, instance Instance) error {
	p, err := e.begin(ctx, instance)
	if err == nil {
		err = p.reconcile(ctx)
	}
	e.reportSource(instance)
	return explainHistory(ctx, err)
}

// Finalize runs the release's hooks for deletion. Call it from the controller's Finalize.
func (e Engine) Finalize(ctx context.Context, instance Instance) error {
	p, err := e.begin(ctx, instance)
	if err == nil {
		err = p.finalize(ctx)
	}
	return explainHistory(ctx, err)
}

// Allows reports whether the admin gives the instances of a namespace an allowance, such as "cluster".
func (e Engine) Allows(word, namespace string) bool {
	return e.allowed.Has(guard.Word(word), namespace)
}

// reportSource has its own condition, since an instance is none the less ready while its source is down.
func (e Engine) reportSource(instance Instance) {
	const conditionType = "SourceAvailable"
	condition := metav1.Condition{
		Type: conditionType, Status: metav1.ConditionTrue, Reason: "Available", Message: "The source of releases was read at the last look.",
		ObservedGeneration: instance.Object.GetGeneration(),
	}
	if trouble := e.store.Trouble(); trouble != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, reasonSourceUnavailable, trouble.Error()
	}
	if e.hasSource {
		meta.SetStatusCondition(&instance.Status.Conditions, condition)
	} else {
		meta.RemoveStatusCondition(&instance.Status.Conditions, conditionType)
	}
}
