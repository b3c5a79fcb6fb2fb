package declarative

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/operator"
)

const (
	// renderRetry is how soon a render that failed is tried again, since the cluster may have come to have what it lacked.
	renderRetry = time.Minute
	// maxListed bounds the objects in the answer to one look-up.
	maxListed = 2000
)

// A server is what a chart may know of the cluster.
type server struct {
	version     string
	apiVersions []string
}

func (p *pass) load(release releases.Release) (*render.Release, error) {
	loaded, err := remember(p.loaded, release.Digest, func() (*render.Release, error) { return render.Load(release.Files) })
	if err != nil {
		return nil, operator.Stall(reasonInvalidRelease, "release %s cannot be read: %w; tell the operator's administrator", release.Version, err)
	}
	return loaded, nil
}

// input returns what every render for the instance starts from.
func (p *pass) input() (render.Input, error) {
	if p.server == nil {
		version, err := p.discovery.ServerVersion()
		if err != nil {
			return render.Input{}, fmt.Errorf("ask the API server for its version: %w", err)
		}
		// An aggregated API that is down costs only its own kinds.
		groups, lists, err := p.discovery.ServerGroupsAndResources()
		if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
			return render.Input{}, fmt.Errorf("ask the API server for its kinds: %w", err)
		}
		p.server = &server{version: version.GitVersion}
		for _, group := range groups {
			for _, served := range group.Versions {
				p.server.apiVersions = append(p.server.apiVersions, served.GroupVersion)
			}
		}
		for _, list := range lists {
			for _, resource := range list.APIResources {
				p.server.apiVersions = append(p.server.apiVersions, list.GroupVersion+"/"+resource.Kind)
			}
		}
	}
	return render.Input{Name: p.name, Namespace: p.namespace, KubeVersion: p.server.version, APIVersions: p.server.apiVersions, Namespaced: p.namespaced}, nil
}

func (p *pass) namespaced(kind schema.GroupVersionKind) (namespaced, known bool) {
	mapping, err := p.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	return err == nil && mapping.Scope.Name() == meta.RESTScopeNameNamespace, err == nil
}

func (p *pass) render(ctx context.Context, want *wish, cause revision.Cause) (*revision.Content, error) {
	release, err := p.load(want.release)
	if err != nil {
		return nil, err
	}
	p.baselines.Remove(p.baselineKey(want.release)) // Both renders must see the same cluster.
	judge, err := p.guardFor(ctx, want.release)
	if err != nil {
		return nil, err
	}
	in, err := p.input()
	if err != nil {
		return nil, err
	}
	in.Values, in.Revision, in.IsUpgrade = want.config.Values, int(p.nextNumber()), cause != revision.Install
	for _, patch := range p.Spec.Patches {
		in.Patches = append(in.Patches, render.Patch{Target: (*render.Target)(patch.Target), Patch: patch.Patch})
	}
	for i, config := range want.config.Objects {
		extra := &unstructured.Unstructured{}
		if encoded, err := json.Marshal(config); err != nil || extra.UnmarshalJSON(encoded) != nil {
			return nil, fmt.Errorf("object %d of the controller needs an apiVersion and a kind", i)
		}
		in.Extra = append(in.Extra, extra)
	}
	var unanswered error
	in.Lookup = func(ctx context.Context, apiVersion, kind, namespace, name string) (answer map[string]any, _ error) {
		answer, unanswered = p.lookUp(ctx, judge, named(apiVersion, kind, namespace, name))
		return answer, unanswered
	}
	out, err := release.Render(ctx, in)
	if err != nil && unanswered == nil {
		operator.RequeueAfter(ctx, renderRetry)
		return nil, operator.Stall(reasonRenderFailed, "release %s: %w", want.release.Version, err)
	} else if err != nil {
		return nil, err
	}
	content := p.contentOf(out)
	content.Cause, content.Version, content.Digest, content.Inputs = cause, want.release.Version, want.release.Digest, want.inputs
	return content, nil
}

// contentOf leaves out tests, and gives each hook a name by which a later pass finds it.
func (p *pass) contentOf(out *render.Output) *revision.Content {
	content := &revision.Content{CRDs: out.CRDs, Objects: out.Objects, Notes: out.Notes}
	for i, hook := range out.Hooks {
		if hook.IsTest() {
			continue
		}
		if object := hook.Object; object.GetName() == "" {
			suffix := sha256.Sum256(fmt.Append(nil, p.kind.Kind, "/", p.name, "/", p.nextNumber(), "/", i))
			object.SetName(fmt.Sprintf("%.55s%x", object.GetGenerateName(), suffix[:4]))
			object.SetGenerateName("")
		}
		content.Hooks = append(content.Hooks, hook.Object)
	}
	return content
}

// lookUp answers a chart. A refusal is an error and never an empty answer, from which a chart would make a new password.
func (p *pass) lookUp(ctx context.Context, judge guard.Guard, sought *unstructured.Unstructured) (map[string]any, error) {
	kind := sought.GroupVersionKind()
	mapping, err := p.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The mapper forgives the spelling of a kind, so the guard is given the mapper's own.
	target := guard.Ref{Kind: mapping.GroupVersionKind.Kind, Namespace: sought.GetNamespace(), Name: sought.GetName()}
	if mapping.Resource.GroupResource() == (schema.GroupResource{Resource: "secrets"}) {
		target.Kind = guard.SecretKind
	}
	if mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		target.Namespace = ""
	} else if target.Namespace == "" && target.Name != "" {
		return nil, nil // No such object can be.
	}
	needs, verb := judge.CheckLookup(target), "get"
	if len(needs) > 0 && needs[0].Borrows == nil {
		return nil, p.notAllowed(ctx, needs)
	}
	var answer map[string]any
	if target.Name == "" {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if verb, err = "list", p.client.List(ctx, list, client.InNamespace(target.Namespace), client.Limit(maxListed)); err == nil && list.GetContinue() != "" {
			return nil, operator.Stall(reasonRenderFailed, "there are more than the limit of %d", maxListed)
		}
		answer = list.UnstructuredContent()
	} else {
		err = p.client.Get(ctx, client.ObjectKey{Namespace: target.Namespace, Name: target.Name}, sought)
		answer = sought.Object
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err):
		return nil, missingPermission(ctx, verb, mapping.Resource.GroupResource(), target.Namespace)
	case err != nil:
		return nil, err
	case len(needs) > 0 && !p.isOffered(sought) && !p.isChild(ctx, sought):
		return nil, p.notAllowed(ctx, needs)
	}
	return answer, nil
}

func (p *pass) isChild(ctx context.Context, live *unstructured.Unstructured) bool {
	_, err := p.children.Get(ctx, live)
	return err == nil
}

func missingPermission(ctx context.Context, verb string, resource schema.GroupResource, namespace string) error {
	operator.RequeueAfter(ctx, recheck)
	lack := errors.New("the operator's account lacks the permission to " + verb + " " + resource.String())
	if namespace != "" {
		lack = fmt.Errorf("%w in namespace %s", lack, namespace)
	}
	return operator.Stall(reasonPermissionMissing, "%w; ask its administrator to grant that", lack)
}
