package sources

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	// SettingsName is the ConfigMap, in [olm.Namespace], that says how the site reaches catalogs.
	SettingsName = "operon-sources"
	// SettingsLabel is "true" on further ConfigMaps there that add to it.
	SettingsLabel = "operon.dev/sources"
	// everyCatalog in [fetch.Mirror.Rewrite] stands for all operators.
	everyCatalog = "*"
)

// The keys of the settings. A Secret may have authorityKey too.
const (
	authorityKey = "ca.crt"
	MirrorsKey   = "mirrors"
	PlainHTTPKey = "plainHTTP"
	closedKey    = "closedNetworks"
)

// IsSettings reports whether a ConfigMap holds settings of the site.
func IsSettings(configMap client.Object) bool {
	return configMap.GetNamespace() == olm.Namespace && (configMap.GetName() == SettingsName || configMap.GetLabels()[SettingsLabel] == "true")
}

// readSettings returns the site's settings, whose closed networks are those for tenants.
func readSettings(ctx context.Context, reader client.Reader) (*fetch.Access, error) {
	return readKeys(ctx, reader, func(string) bool { return true })
}

// readKeys reads the wanted keys of the main ConfigMap, and then of the further ones by name. A user who may not read them goes without.
func readKeys(ctx context.Context, reader client.Reader, wanted func(key string) bool) (*fetch.Access, error) {
	var main corev1.ConfigMap
	var further corev1.ConfigMapList
	for _, err := range []error{
		reader.Get(ctx, client.ObjectKey{Namespace: olm.Namespace, Name: SettingsName}, &main),
		reader.List(ctx, &further, client.InNamespace(olm.Namespace), client.MatchingLabels{SettingsLabel: "true"}),
	} {
		if client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("ConfigMap %s/%s: %w", olm.Namespace, SettingsName, err)
		}
	}
	slices.SortFunc(further.Items, func(a, b corev1.ConfigMap) int { return strings.Compare(a.Name, b.Name) })
	access := &fetch.Access{}
	for _, settings := range append([]corev1.ConfigMap{main}, further.Items...) {
		data := dataOf(&settings)
		for _, key := range slices.Sorted(maps.Keys(data)) {
			if !wanted(key) {
				continue
			}
			if err := readSetting(access, key, data[key]); err != nil {
				return nil, fmt.Errorf("ConfigMap %s/%s: %w", olm.Namespace, settings.Name, err)
			}
		}
	}
	return access, nil
}

// Rewriter returns what gives the name by which an operator from a catalog pulls an image.
// The catalog is zero for an operator that came from none. Only the site's settings have a say, and no tenant writes those.
func Rewriter(ctx context.Context, reader client.Reader, catalog client.ObjectKey) (func(image string) string, error) {
	access, err := readKeys(ctx, reader, func(key string) bool { return key == MirrorsKey })
	if err != nil {
		return nil, err
	}
	concerns := func(name string) bool {
		return name == everyCatalog || name == catalog.String() || name == catalog.Name && catalog.Namespace == olm.Namespace
	}
	mirrors := slices.DeleteFunc(access.Mirrors, func(m fetch.Mirror) bool { return !slices.ContainsFunc(m.Rewrite, concerns) })
	return func(image string) string { return fetch.Redirect(mirrors, image) }, nil
}

func readSetting(access *fetch.Access, key string, text []byte) error {
	switch key {
	case authorityKey:
		return addAuthorities(access, text)
	case MirrorsKey:
		return eachItem(key, text, func(item manifest.Document) error {
			mirror, err := readMirror(item)
			access.Mirrors = append(access.Mirrors, mirror)
			return err
		})
	case PlainHTTPKey:
		return eachItem(key, text, func(item manifest.Document) error {
			if item.Text() == "" || strings.Contains(item.Text(), "/") {
				return item.Errorf("%q is no host, such as registry.example.com:5000", item.Text())
			}
			access.PlainHTTP = append(access.PlainHTTP, item.Text())
			return nil
		})
	case closedKey:
		return eachItem(key, text, func(item manifest.Document) error {
			network, err := netip.ParsePrefix(item.Text())
			if err != nil {
				return item.Errorf("%q is no network, such as 10.0.0.0/8", item.Text())
			}
			access.Closed = append(access.Closed, network)
			return nil
		})
	}
	// Passing over a misspelt key could leave a network open.
	return fmt.Errorf("unknown key %q; the keys are %s, %s, %s and %s", key, authorityKey, closedKey, MirrorsKey, PlainHTTPKey)
}

func eachItem(key string, text []byte, read func(manifest.Document) error) error {
	documents, err := manifest.Parse(key, text)
	if err != nil {
		return err
	}
	for _, document := range documents {
		items, err := document.Items()
		if err != nil {
			return err
		}
		for _, item := range items {
			if err := read(item); err != nil {
				return err
			}
		}
	}
	return nil
}

func readMirror(item manifest.Document) (mirror fetch.Mirror, err error) {
	if err := errors.Join(item.RefuseUnknown(mirror), item.Decode(&mirror)); err != nil {
		return mirror, err
	}
	if len(mirror.Mirrors) == 0 {
		return mirror, item.Errorf("it lists no mirrors")
	}
	if !slices.Contains([]string{"", fetch.NeverContactSource, "AllowContactingSource"}, mirror.Policy) {
		return mirror, item.Errorf("mirrorSourcePolicy is %q, and must be %s or AllowContactingSource", mirror.Policy, fetch.NeverContactSource)
	}
	for _, catalog := range mirror.Rewrite {
		parts := strings.SplitN(catalog, "/", 2)
		if catalog != everyCatalog && slices.ContainsFunc(parts, func(part string) bool { return len(validation.IsDNS1123Subdomain(part)) > 0 }) {
			return mirror, item.Errorf("rewrite lists %q, which is not a CatalogSource's NAME or NAMESPACE/NAME, nor %q", catalog, everyCatalog)
		}
	}
	for _, prefix := range append([]string{mirror.Source}, mirror.Mirrors...) {
		// An image under the prefix must have it at the start of its full name.
		if image, err := fetch.ParseImage(prefix + "/any/name"); err != nil || !strings.HasPrefix(image.String(), prefix+"/") {
			return mirror, item.Errorf("%q is not a host with an optional path, such as quay.io/team", prefix)
		}
	}
	return mirror, nil
}

func addAuthorities(access *fetch.Access, text []byte) error {
	certificates, err := cert.ParseCertsPEM(withoutMark(text))
	if err != nil {
		return fmt.Errorf("%s: %w", authorityKey, err)
	}
	access.Authorities = append(access.Authorities, certificates...)
	return nil
}
