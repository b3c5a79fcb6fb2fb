// Package gate guards an aggregated API. It leaves it to the API server to say who is calling, and what they may do.
package gate

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/client-go/kubernetes"

	"github.com/operon-dev/operon/internal/declared"
)

// trustLifetime is how long the API server's word on its front proxy is used before it is read again.
const trustLifetime = time.Minute

// A Gate asks one cluster. It is safe for concurrent use.
type Gate struct {
	cluster kubernetes.Interface

	mu         sync.Mutex
	frontProxy authenticator.Request
	expiry     time.Time
}

// New contacts nothing.
func New(cluster kubernetes.Interface) *Gate { return &Gate{cluster: cluster} }

// Check fails if the gate could admit no one.
func (g *Gate) Check(ctx context.Context) error {
	if _, err := g.authenticator(ctx); err != nil {
		return err
	}
	_, err := g.Allows(ctx, authenticationv1.UserInfo{Username: "system:anonymous"}, authorizationv1.ResourceAttributes{Verb: "get"})
	return err
}

// Authenticate believes the headers that name a user only from a client with the certificate of the API server's proxy.
func (g *Gate) Authenticate(request *http.Request) (authenticationv1.UserInfo, error) {
	frontProxy, err := g.authenticator(request.Context())
	if err != nil {
		return authenticationv1.UserInfo{}, err
	}
	response, known, err := frontProxy.AuthenticateRequest(request)
	if err != nil || !known {
		return authenticationv1.UserInfo{}, apierrors.NewUnauthorized("this API is served only through the cluster's API server")
	}
	user := response.User
	caller := authenticationv1.UserInfo{Username: user.GetName(), UID: user.GetUID(), Groups: user.GetGroups()}
	caller.Extra = convertValues[authenticationv1.ExtraValue](user.GetExtra())
	return caller, nil
}

func (g *Gate) authenticator(ctx context.Context) (authenticator.Request, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Now().Before(g.expiry) {
		return g.frontProxy, nil
	}
	published, err := g.cluster.CoreV1().ConfigMaps(declared.AuthenticationNamespace).Get(ctx, declared.AuthenticationConfigMap, metav1.GetOptions{})
	if err == nil {
		g.frontProxy, err = frontProxyOf(published.Data)
	}
	if err != nil {
		return nil, fmt.Errorf("read ConfigMap %s/%s: %w", declared.AuthenticationNamespace, declared.AuthenticationConfigMap, err)
	}
	g.expiry = time.Now().Add(trustLifetime)
	return g.frontProxy, nil
}

func frontProxyOf(published map[string]string) (authenticator.Request, error) {
	verify := x509request.DefaultVerifyOptions()
	verify.Roots = x509.NewCertPool()
	if !verify.Roots.AppendCertsFromPEM([]byte(published["requestheader-client-ca-file"])) {
		return nil, errors.New("it names no authority for the front proxy; the API server needs --requestheader-client-ca-file to aggregate APIs")
	}
	var faults []error
	list := func(key string) (values headerrequest.StaticStringSlice) {
		if text := published["requestheader-"+key]; text != "" {
			faults = append(faults, json.Unmarshal([]byte(text), &values))
		}
		return values
	}
	headers := headerrequest.NewDynamicVerifyOptionsSecure(x509request.StaticVerifierFn(verify),
		list("allowed-names"), list("username-headers"), list("uid-headers"), list("group-headers"), list("extra-headers-prefix"))
	return group.NewAuthenticatedGroupAdder(headers), errors.Join(faults...)
}

// Authorize returns an error for the caller if they may not do what they want.
func (g *Gate) Authorize(ctx context.Context, caller authenticationv1.UserInfo, wanted authorizationv1.ResourceAttributes) error {
	allowed, err := g.Allows(ctx, caller, wanted)
	if err != nil || allowed {
		return err
	}
	where := "at the cluster scope"
	if wanted.Namespace != "" {
		where = fmt.Sprintf("in namespace %q", wanted.Namespace)
	}
	return apierrors.NewForbidden(schema.GroupResource{Group: wanted.Group, Resource: wanted.Resource}, wanted.Name,
		fmt.Errorf("user %q cannot %s them %s", caller.Username, wanted.Verb, where))
}

// Allows reports whether a caller may do something.
func (g *Gate) Allows(ctx context.Context, caller authenticationv1.UserInfo, wanted authorizationv1.ResourceAttributes) (allowed bool, err error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: caller.Username, UID: caller.UID, Groups: caller.Groups, Extra: convertValues[authorizationv1.ExtraValue](caller.Extra),
		ResourceAttributes: &wanted,
	}}
	// A review stores nothing, and saying so keeps it from counting as an effect.
	review, err = g.cluster.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return false, fmt.Errorf("ask what a caller may do: %w", err)
	}
	return review.Status.Allowed, nil
}

func convertValues[To, From ~[]string](from map[string]From) map[string]To {
	to := make(map[string]To, len(from))
	for key, values := range from {
		to[key] = To(values)
	}
	return to
}
