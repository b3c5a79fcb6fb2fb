package outside

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

const (
	tokenLifetime = time.Hour
	// renewalCheck is how often the token's age is looked at. One long timer would stand still while a laptop sleeps.
	renewalCheck = 10 * time.Second
)

// grants are the rules that the account gets throughout the cluster, and in its own namespace.
type grants struct{ cluster, namespace []rbacv1.PolicyRule }

func (s *Site) grants(config project.Config) grants {
	g := grants{cluster: slices.Clone(config.RBAC.Cluster), namespace: slices.Clone(config.RBAC.OwnNamespace)}
	if s.options.Confined {
		g.namespace = append(g.namespace, config.RBAC.ServedNamespaces...)
	} else {
		g.cluster = append(g.cluster, config.RBAC.ServedNamespaces...)
	}
	if len(config.Aggregated) > 0 {
		for _, rule := range declared.AggregatedRules() {
			g.cluster = append(g.cluster, rule.PolicyRule)
		}
	}
	return g
}

// name is that of every object which is free to have any.
func (s *Site) name() string { return s.options.Owner + "-outside" }

func (s *Site) account() *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.options.Namespace, Name: s.name()}}
}

func (s *Site) namespaceRole(g grants) []client.Object {
	meta := s.account().ObjectMeta
	return []client.Object{
		&rbacv1.Role{ObjectMeta: meta, Rules: g.namespace},
		&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: s.subjects(), RoleRef: s.role("Role")},
	}
}

func (s *Site) clusterRole(g grants) []client.Object {
	meta := metav1.ObjectMeta{Name: s.name()}
	return []client.Object{
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: g.cluster},
		&rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: s.subjects(), RoleRef: s.role("ClusterRole")},
	}
}

func (s *Site) subjects() []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.options.Namespace, Name: s.name()}}
}

func (s *Site) role(kind string) rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: s.name()}
}

// signIn gives the operator its kubeconfig, and waits until that has the grants.
func (s *Site) signIn(ctx context.Context, g grants) error {
	if s.stopRenewal == nil {
		if err := s.writeCredentials(ctx); err != nil {
			return err
		}
	}
	operator, err := s.operatorClient()
	if err != nil {
		return err
	}
	if err := s.checkIdentity(ctx, operator); err != nil {
		return err
	}
	return s.awaitGrants(ctx, operator, g)
}

// writeCredentials writes the kubeconfig, and a token that it keeps fresh.
func (s *Site) writeCredentials(ctx context.Context) error {
	due, err := s.writeToken(ctx)
	if err != nil {
		return err
	}
	if err := s.writeKubeconfig(); err != nil {
		return fmt.Errorf("write the operator's kubeconfig: %w", err)
	}
	s.renewToken(ctx, due, renewalCheck)
	return nil
}

func (s *Site) operatorClient() (kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig())
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	return kubernetes.NewForConfig(config)
}

func (s *Site) awaitGrants(ctx context.Context, operator kubernetes.Interface, g grants) error {
	return await(ctx, "the operator's permissions", func() error { return s.checkGrants(ctx, operator, g) })
}

func (s *Site) tokenFile() string { return filepath.Join(s.options.Dir, "token") }

// writeToken returns the time at which half of the new token's life is over.
func (s *Site) writeToken(ctx context.Context) (due time.Time, err error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))}}
	if err := s.client.SubResource("token").Create(ctx, s.account(), request); err != nil {
		return due, fmt.Errorf("get a token for service account %s: %w", s.name(), err)
	}
	life := min(tokenLifetime, max(time.Until(request.Status.ExpirationTimestamp.Time), 2*renewalCheck))
	return time.Now().Round(0).Add(life / 2), renameio.WriteFile(s.tokenFile(), []byte(request.Status.Token), 0o600, renameio.WithTempDir(filepath.Dir(s.tokenFile())))
}

// renewToken keeps the token's file fresh until the Site is closed. Clients read it again every minute.
func (s *Site) renewToken(ctx context.Context, due time.Time, interval time.Duration) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var renewal sync.WaitGroup
	s.stopRenewal = func() { cancel(); renewal.Wait() }
	renewal.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if time.Now().Before(due) {
				continue
			}
			// A failure is tried again at the next tick. If it lasts, the operator reports that it is unauthorized.
			if next, err := s.writeToken(ctx); err == nil {
				due = next
			}
		}
	})
}

func (s *Site) endRenewal() {
	if s.stopRenewal != nil {
		s.stopRenewal()
		s.stopRenewal = nil
	}
}

// writeKubeconfig takes from the administrator's config the way to the server, and no credential.
func (s *Site) writeKubeconfig() error {
	cluster := &clientcmdapi.Cluster{
		Server: s.admin.Host, TLSServerName: s.admin.ServerName, InsecureSkipTLSVerify: s.admin.Insecure,
		CertificateAuthority: s.admin.CAFile, CertificateAuthorityData: s.admin.CAData,
	}
	if s.admin.Proxy != nil {
		proxy, err := s.proxy()
		if err != nil {
			return err
		}
		cluster.ProxyURL = proxy
	}
	const name = "operator"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: s.options.Namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {TokenFile: s.tokenFile()}},
	}, s.Kubeconfig())
}

func (s *Site) proxy() (string, error) {
	server, _, err := rest.DefaultServerUrlFor(s.admin)
	if err != nil {
		return "", err
	}
	proxy, err := s.admin.Proxy(&http.Request{URL: server})
	if proxy == nil {
		return "", err
	}
	return proxy.String(), err
}

// checkIdentity catches a proxy, such as kubectl's, that puts the user's credentials in place of the token.
func (s *Site) checkIdentity(ctx context.Context, operator kubernetes.Interface) error {
	review, err := operator.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("sign in as service account %s: %w", s.name(), err)
	}
	if user := review.Status.UserInfo.Username; user != "system:serviceaccount:"+s.options.Namespace+":"+s.name() {
		return fmt.Errorf("%s takes the operator for %q and not for its service account; use a kubeconfig that leads straight to the API server", s.admin.Host, user)
	}
	return nil
}

func (s *Site) checkGrants(ctx context.Context, operator kubernetes.Interface, g grants) error {
	review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: s.options.Namespace}}
	review, err := operator.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for _, want := range slices.Concat(g.cluster, g.namespace) {
		same := func(have authorizationv1.ResourceRule) bool {
			return slices.Equal(have.Verbs, want.Verbs) && slices.Equal(have.APIGroups, want.APIGroups) &&
				slices.Equal(have.Resources, want.Resources) && slices.Equal(have.ResourceNames, want.ResourceNames)
		}
		if len(want.Resources) > 0 && !slices.ContainsFunc(review.Status.ResourceRules, same) {
			return fmt.Errorf("the cluster does not grant %v on %v", want.Verbs, want.Resources)
		}
	}
	return nil
}
