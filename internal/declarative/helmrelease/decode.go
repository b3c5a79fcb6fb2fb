package helmrelease

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

const (
	recordType corev1.SecretType = "helm.sh/release.v1"
	// maxRecord bounds a record once unpacked. A Secret's 1 MiB can hold most of a gigabyte.
	maxRecord = 64 << 20
)

var gzipMagic = []byte{0x1f, 0x8b, 0x08}

// stored is the part of Helm's JSON that a handover needs. Helm's own decoder is not exported, and has no bound.
type stored struct {
	Name    string `json:"name"`
	Version int    `json:"version"`
	Info    struct {
		Status string `json:"status"`
	} `json:"info"`
	Chart struct {
		Metadata struct {
			Name    string `json:"name"`
			Version string `json:"version"`
		} `json:"metadata"`
	} `json:"chart"`
	Config   map[string]any `json:"config"`
	Manifest string         `json:"manifest"`
	Hooks    []struct {
		Manifest string `json:"manifest"`
	} `json:"hooks"`
}

// decode reads one record. Its errors quote nothing of the content.
func decode(secret *corev1.Secret) (*Release, error) {
	if secret.Type != recordType {
		return nil, fmt.Errorf("its type is %q, and only %s is known", secret.Type, recordType)
	}
	data, err := unpack(secret.Data["release"])
	if err != nil {
		return nil, err
	}
	var s stored
	if json.Unmarshal(data, &s) != nil {
		return nil, errors.New("it does not hold a release as JSON")
	}
	if s.Name != secret.Labels[nameLabel] || s.Version != revisionOf(secret) {
		return nil, errors.New("it holds another release or revision than its labels say")
	}
	if s.Chart.Metadata.Name == "" || s.Chart.Metadata.Version == "" {
		return nil, errors.New("it names no chart and version")
	}
	release := &Release{
		Namespace: secret.Namespace, Name: s.Name, Revision: s.Version, Status: s.Info.Status,
		Chart: s.Chart.Metadata.Name, Version: s.Chart.Metadata.Version, Values: s.Config, Manifest: s.Manifest,
	}
	for _, hook := range s.Hooks {
		release.Hooks = append(release.Hooks, hook.Manifest)
	}
	release.record.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	release.record.ObjectMeta = secret.ObjectMeta
	return release, nil
}

func unpack(encoded []byte) ([]byte, error) {
	data, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil || len(data) == 0 {
		return nil, errors.New(`its key "release" is missing or is not base64`)
	}
	if !bytes.HasPrefix(data, gzipMagic) {
		return data, nil
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(unzipped, maxRecord+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("it is damaged: %w", err)
	case len(data) > maxRecord:
		return nil, fmt.Errorf("it unpacks to more than %d MiB", maxRecord>>20)
	}
	return data, nil
}
