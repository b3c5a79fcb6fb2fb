package releases

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	secretType = "operon.dev/releases"
	// operatorLabel has [Secrets.Name], and itemLabel the name that a Secret holds a part of.
	operatorLabel = "operon.dev/releases-of"
	itemLabel     = "operon.dev/releases-item"
	dataKey       = "data"
	// moreKey is present in each part but the last.
	moreKey  = "more"
	partSize = 768 << 10
)

// Secrets is a [Keeper] in the operator's own namespace, where it needs to get, list, create, update and delete Secrets.
type Secrets struct {
	// Client must not read from a cache.
	Client    client.Client
	Namespace string
	// Name is the operator's, and a DNS label. The Secrets are named NAME-releases-*.
	Name string
}

// String tells the user how to find the Secrets.
func (s Secrets) String() string {
	return fmt.Sprintf("the Secrets labelled %s=%s in namespace %s", operatorLabel, s.Name, s.Namespace)
}

func (s Secrets) part(name string, number int) client.ObjectKey {
	return client.ObjectKey{Namespace: s.Namespace, Name: s.Name + "-releases-" + name + "-" + strconv.Itoa(number)}
}

// Load joins the parts that it finds. The Store knows by its digest whether a copy is whole.
func (s Secrets) Load(ctx context.Context, name string) ([]byte, error) {
	var data []byte
	for number := 0; len(data) <= maxArchiveSize; number++ {
		var secret corev1.Secret
		if err := s.Client.Get(ctx, s.part(name, number), &secret); err != nil {
			return data, client.IgnoreNotFound(err)
		}
		if secret.Type != secretType {
			return nil, fmt.Errorf("the Secret %s is not of type %s, and so is someone else's; delete it", secret.Name, secretType)
		}
		if data = append(data, secret.Data[dataKey]...); secret.Data[moreKey] == nil {
			break
		}
	}
	return data, nil
}

// Save splits the data over as many Secrets as it takes.
func (s Secrets) Save(ctx context.Context, name string, data []byte) error {
	parts := slices.Collect(slices.Chunk(data, partSize))
	for number, part := range parts {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: s.Namespace, Name: s.part(name, number).Name,
				Labels: map[string]string{operatorLabel: s.Name, itemLabel: name},
			},
			Type: secretType,
			Data: map[string][]byte{dataKey: part},
		}
		if number < len(parts)-1 {
			secret.Data[moreKey] = []byte("true")
		}
		// A type cannot be changed, so the update fails on a Secret that is someone else's.
		err := s.Client.Create(ctx, secret)
		if apierrors.IsAlreadyExists(err) {
			err = s.Client.Update(ctx, secret)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Prune deletes only Secrets that Save has made.
func (s Secrets) Prune(ctx context.Context, keep []string) error {
	var found metav1.PartialObjectMetadataList
	found.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	err := s.Client.List(ctx, &found, client.InNamespace(s.Namespace), client.MatchingLabels{operatorLabel: s.Name}, client.MatchingFields{"type": secretType})
	if err != nil {
		return err
	}
	for _, item := range found.Items {
		if !slices.Contains(keep, item.Labels[itemLabel]) {
			if err := s.Client.Delete(ctx, &corev1.Secret{ObjectMeta: item.ObjectMeta}); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// Credentials reads the admin's Secret NAME-source, if there is one.
// Its keys are username and password, or .dockerconfigjson, and ca.crt.
func (s Secrets) Credentials(ctx context.Context) (Credentials, error) {
	var secret corev1.Secret
	name := client.ObjectKey{Namespace: s.Namespace, Name: s.Name + "-source"}
	if err := s.Client.Get(ctx, name, &secret); client.IgnoreNotFound(err) != nil {
		return Credentials{}, err
	}
	return Credentials{
		Username:     string(secret.Data[corev1.BasicAuthUsernameKey]),
		Password:     string(secret.Data[corev1.BasicAuthPasswordKey]),
		DockerConfig: secret.Data[corev1.DockerConfigJsonKey],
		Authorities:  secret.Data[corev1.ServiceAccountRootCAKey],
		Origin:       "the Secret " + name.String(),
	}, nil
}
