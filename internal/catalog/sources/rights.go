package sources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/kubernetes/pkg/credentialprovider"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

var (
	// metadataNetworks are where clouds hand a machine its credentials: the link-local ranges, and those of AWS and Alibaba.
	metadataNetworks = networks("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200/32")
	loopbackNetworks = networks("127.0.0.0/8", "::1/128")
)

func networks(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

// withAccess calls use with the rights that the source has now, so a new password or mirror counts at once.
// A Secret that cannot be used stops nothing, as with a kubelet, but is named if use fails.
func (s *Source) withAccess(ctx context.Context, use func(*fetch.Access) error) error {
	if s.object == nil {
		return use(&fetch.Access{Own: true})
	}
	access, err := readSettings(ctx, s.reader)
	if err != nil {
		return err
	}
	if access.Own = trusted(s.object); access.Own {
		access.Closed = nil
	} else if access.Closed = append(access.Closed, metadataNetworks...); !s.opener.LocalCluster {
		access.Closed = append(access.Closed, loopbackNetworks...)
	}
	var keyring credentialprovider.BasicDockerKeyring
	access.Logins = func(address string) []fetch.Login { return loginsFor(&keyring, address) }
	var faults []string
	for _, name := range s.object.Spec.Secrets {
		if err := addSecret(ctx, s.reader, client.ObjectKey{Namespace: s.object.Namespace, Name: name}, access, &keyring); err != nil {
			faults = append(faults, fmt.Sprintf("the Secret %s of spec.secrets is not used: %v", name, err))
		}
	}
	if err = use(access); err != nil && len(faults) > 0 {
		return fmt.Errorf("%w; %s", err, strings.Join(faults, "; "))
	}
	return err
}

// addSecret takes only logins that name their host. Whoever may write a CatalogSource need not be allowed to read
// the Secret, and could have any other kind of password sent to a server of their own.
func addSecret(ctx context.Context, reader client.Reader, key client.ObjectKey, access *fetch.Access, keyring *credentialprovider.BasicDockerKeyring) error {
	var secret corev1.Secret
	if err := reader.Get(ctx, key, &secret); apierrors.IsNotFound(err) {
		return fmt.Errorf("namespace %s has none of that name", key.Namespace)
	} else if err != nil {
		return err
	}
	authorities := secret.Data[authorityKey]
	if secret.Data[corev1.DockerConfigJsonKey] == nil && secret.Data[corev1.DockerConfigKey] == nil && authorities == nil {
		return fmt.Errorf("it has no key %s, %s or %s", corev1.DockerConfigJsonKey, corev1.DockerConfigKey, authorityKey)
	}
	logins, err := LoginsIn(&secret)
	if err != nil {
		return err
	}
	keyring.Add(nil, logins)
	if authorities == nil {
		return nil
	}
	return addAuthorities(access, authorities)
}

// loginsFor matches HOST/PATH as a kubelet does it, so no login is ever sent to another host.
func loginsFor(keyring *credentialprovider.BasicDockerKeyring, address string) (logins []fetch.Login) {
	// The keyring would take a bare host, or one with no dot and no port, for a name on Docker Hub, and give it that login.
	host, path, _ := strings.Cut(address, "/")
	if !strings.ContainsAny(host, ".:") {
		return nil
	}
	found, _ := keyring.Lookup(host + "/" + path)
	for _, login := range found {
		logins = append(logins, fetch.Login{Username: login.Username, Password: login.Password})
	}
	return logins
}

// LoginsIn returns those of a pull secret, and none for any other Secret.
func LoginsIn(secret *corev1.Secret) (credentialprovider.DockerConfig, error) {
	var config credentialprovider.DockerConfigJSON
	var err error
	if current := secret.Data[corev1.DockerConfigJsonKey]; current != nil {
		err = json.Unmarshal(withoutMark(current), &config)
	} else if legacy := secret.Data[corev1.DockerConfigKey]; legacy != nil {
		err = json.Unmarshal(withoutMark(legacy), &config.Auths)
	}
	if err != nil {
		return nil, errors.New("it holds no valid Docker configuration") // the parser's words may quote it
	}
	return config.Auths, nil
}

// withoutMark drops the byte-order mark that some editors put first, and decodes the UTF-16 that it may announce.
func withoutMark(text []byte) []byte {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // its decoders replace what they cannot read
	return text
}
