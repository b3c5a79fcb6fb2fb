package sources

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The keys of a catalog's ConfigMap. Each holds a YAML list, and together they are a package-manifest folder.
const (
	packagesKey = "packages"
	csvsKey     = "clusterServiceVersions"
	crdsKey     = "customResourceDefinitions"
)

func (s *Source) getConfigMap(ctx context.Context, into client.Object) error {
	if err := s.reader.Get(ctx, client.ObjectKey{Namespace: s.object.Namespace, Name: s.Address}, into); err != nil {
		return fmt.Errorf("cannot read ConfigMap %s/%s: %w", s.object.Namespace, s.Address, err)
	}
	return nil
}

// configMapRevision reads the metadata alone, since it is asked often.
func (s *Source) configMapRevision(ctx context.Context) (string, error) {
	metadata := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
	if err := s.getConfigMap(ctx, metadata); err != nil {
		return "", err
	}
	return string(metadata.UID) + "/" + metadata.ResourceVersion, nil
}

func (s *Source) writeConfigMap(ctx context.Context, dir string) error {
	var configMap corev1.ConfigMap
	if err := s.getConfigMap(ctx, &configMap); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	data := dataOf(&configMap)
	for _, key := range []string{packagesKey, csvsKey, crdsKey} {
		text := data[key]
		if len(text) == 0 && key != crdsKey {
			return fmt.Errorf("ConfigMap %s/%s has nothing under the key %s", configMap.Namespace, configMap.Name, key)
		}
		if err := os.WriteFile(filepath.Join(dir, key+".yaml"), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// dataOf returns all of a ConfigMap's keys. kubectl files text that is not UTF-8 under binaryData, and no key can be in both.
func dataOf(configMap *corev1.ConfigMap) map[string][]byte {
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, text := range configMap.Data {
		data[key] = []byte(text)
	}
	return data
}

// ConfigMapOf returns the version of the ConfigMap that a copy was read from, or nil if it came from elsewhere.
func (s *Source) ConfigMapOf(c Copy) *v1alpha1.ConfigMapResourceReference {
	if s.Kind != ConfigMap || c.Catalog == nil {
		return nil
	}
	uid, version, _ := strings.Cut(c.revision, "/")
	return &v1alpha1.ConfigMapResourceReference{Namespace: s.object.Namespace, Name: s.Address, UID: types.UID(uid), ResourceVersion: version}
}
