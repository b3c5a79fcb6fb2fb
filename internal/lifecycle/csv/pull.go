package csv

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kubernetes/pkg/credentialprovider"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/olm"
)

// loginsInterval is how often a catalog's Secrets, which are not watched, are read again.
const loginsInterval = 5 * time.Minute

// pullAccess is what a pass has done to let the operator's Pods pull their images.
type pullAccess struct {
	// secrets are named in each of accounts.
	secrets, accounts []string
	// withheld is set if the Secrets are the catalog's own names, which an administrator must create in this namespace.
	withheld bool
}

// providePullSecrets lets the operator's Pods use those logins of its CatalogSource that are for their images.
//
// The Secrets are named in service accounts, since naming them in a Deployment would restart it, and would hide those
// that an administrator has given the account. Logins leave their namespace only for the stock one of global
// operators: in any other, a tenant may be able to read Secrets.
func (p *pass) providePullSecrets(ctx context.Context, workload []*unstructured.Unstructured) error {
	if p.installed == nil {
		return nil
	}
	var source v1alpha1.CatalogSource
	if err := p.cluster.Get(ctx, p.installed.source, &source); err != nil {
		return client.IgnoreNotFound(err) // An operator outlives its catalog, and keeps what it has.
	}
	images, accounts, err := pullersIn(workload)
	if err != nil {
		return err
	}
	names, logins, err := p.catalogLogins(ctx, &source, images)
	if err != nil {
		return err
	}
	if source.Namespace != p.csv.Namespace {
		p.pull.withheld = p.csv.Namespace != olm.OperatorsNamespace || p.group.Account != ""
		if p.pull.withheld {
			logins = nil
		}
		copied, err := p.copyLogins(ctx, logins)
		if err != nil {
			return err
		} else if copied != "" {
			names = []string{copied}
		}
	}
	if p.pull.secrets = names; len(names) == 0 {
		return nil
	}
	for _, account := range accounts {
		if err := p.namePullSecrets(ctx, account); err != nil {
			return err
		}
	}
	return nil
}

// pullersIn returns the images and service accounts of the Deployments that name no pull secrets themselves.
// Kubernetes gives no others those of their account.
func pullersIn(workload []*unstructured.Unstructured) (images, accounts []string, err error) {
	for _, object := range workload {
		if object.GetKind() != "Deployment" {
			continue
		}
		var deployment appsv1.Deployment
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment); err != nil {
			return nil, nil, err
		}
		if pod := deployment.Spec.Template.Spec; len(pod.ImagePullSecrets) == 0 {
			accounts = append(accounts, cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, "default"))
			for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
				images = append(images, container.Image)
			}
		}
	}
	slices.Sort(accounts)
	return images, slices.Compact(accounts), nil
}

// catalogLogins returns the CatalogSource's logins for the images, and the Secrets that hold them.
func (p *pass) catalogLogins(ctx context.Context, source *v1alpha1.CatalogSource, images []string) (names []string, logins credentialprovider.DockerConfig, err error) {
	logins = credentialprovider.DockerConfig{}
	for _, name := range source.Spec.Secrets {
		p.lookAgain(loginsInterval)
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			continue
		}
		var secret corev1.Secret
		if err := p.cluster.Live.Get(ctx, client.ObjectKey{Namespace: source.Namespace, Name: name}, &secret); client.IgnoreNotFound(err) != nil {
			return nil, nil, fmt.Errorf("read Secret %s of CatalogSource %s: %w", name, source.Name, err)
		}
		all, _ := sources.LoginsIn(&secret) // A kubelet passes over a damaged one too.
		needed := loginsFor(images, all)
		if len(needed) > 0 {
			names = append(names, name)
		}
		for registry, login := range needed {
			if _, earlier := logins[registry]; !earlier {
				logins[registry] = login
			}
		}
	}
	return names, logins, nil
}

// loginsFor picks those that a kubelet would try for any of the images.
func loginsFor(images []string, all credentialprovider.DockerConfig) credentialprovider.DockerConfig {
	needed := credentialprovider.DockerConfig{}
	for registry, login := range all {
		var keyring credentialprovider.BasicDockerKeyring
		keyring.Add(nil, credentialprovider.DockerConfig{registry: login})
		for _, image := range images {
			if named, err := reference.ParseNormalizedNamed(image); err == nil {
				if _, matches := keyring.Lookup(named.Name()); matches {
					needed[registry] = login
				}
			}
		}
	}
	return needed
}

// copyLogins returns the name of the operator's copy. With no logins it deletes the copy, and returns none.
func (p *pass) copyLogins(ctx context.Context, logins credentialprovider.DockerConfig) (string, error) {
	config, err := json.Marshal(credentialprovider.DockerConfigJSON{Auths: logins})
	if err != nil {
		return "", err
	}
	secret, err := render.PullSecret(p.csv, config)
	if err != nil {
		return "", err
	} else if len(logins) > 0 {
		return secret.GetName(), p.ensure(ctx, secret)
	}
	stale, err := p.cached(ctx, secret)
	if err == nil && p.isInLine(stale) {
		err = p.cluster.Unbound().Delete(ctx, secret, client.Preconditions{UID: new(stale.GetUID())})
	}
	return "", client.IgnoreNotFound(err)
}

// namePullSecrets adds to an account that is the operator's own. A bound that forbids this stops nothing,
// since the nodes may have a login themselves.
func (p *pass) namePullSecrets(ctx context.Context, name string) error {
	var account corev1.ServiceAccount
	if err := p.cluster.Live.Get(ctx, client.ObjectKey{Namespace: p.csv.Namespace, Name: name}, &account); err != nil || !p.isInLine(&account) {
		return client.IgnoreNotFound(err)
	}
	err := p.edit(ctx, &account, func() {
		account.ImagePullSecrets = append(account.ImagePullSecrets, p.pull.missingFrom(account.ImagePullSecrets)...)
	})
	if apierrors.IsForbidden(err) && p.group.Account != "" {
		return nil
	} else if err != nil {
		return fmt.Errorf("name pull secrets in service account %s: %w", name, err)
	}
	p.pull.accounts = append(p.pull.accounts, name)
	return nil
}

func (a pullAccess) missingFrom(named []corev1.LocalObjectReference) (missing []corev1.LocalObjectReference) {
	for _, name := range a.secrets {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(slices.Concat(named, missing), secret) {
			missing = append(missing, secret)
		}
	}
	return missing
}

// helpPull returns advice on a Pod that cannot pull an image. It deletes one that is older than its account's pull
// secrets, since Kubernetes gives a Pod those only as it is created.
func (p *pass) helpPull(ctx context.Context, deployment *appsv1.Deployment, pod *corev1.Pod) (string, error) {
	cannotPull := slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && (c.State.Waiting.Reason == "ErrImagePull" || c.State.Waiting.Reason == "ImagePullBackOff")
	})
	if !cannotPull || len(deployment.Spec.Template.Spec.ImagePullSecrets) > 0 || !slices.Contains(p.pull.accounts, pod.Spec.ServiceAccountName) {
		return "", nil
	}
	// One that has others is left alone: if a webhook put them there, its replacements would lack ours for ever.
	if len(pod.Spec.ImagePullSecrets) == 0 {
		if err := p.cluster.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}); client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
			return "", fmt.Errorf("replace Pod %s, which has no pull secret: %w", pod.Name, err)
		}
	}
	if !p.pull.withheld {
		return "", nil
	}
	return fmt.Sprintf("; the login of CatalogSource %s is not copied to this namespace, so it needs a pull secret of its own named %s",
		p.installed.source, strings.Join(p.pull.secrets, " or ")), nil
}
