package podfiles

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"

	"github.com/operon-dev/operon/effect"
)

// A payload is the files of a volume, by path.
type payload = map[string]volumeutil.FileProjection

// CheckVolume says why the node cannot provide a volume.
func CheckVolume(v corev1.Volume) error {
	if v.EmptyDir == nil && asProjected(v) == nil {
		return fmt.Errorf("volume %s is of a kind that the local node lacks; it has secret, configMap, projected, downwardAPI and emptyDir", v.Name)
	}
	return nil
}

// asProjected describes any volume that is made from API objects as the projected one that equals it.
func asProjected(v corev1.Volume) *corev1.ProjectedVolumeSource {
	one := func(mode *int32, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, Sources: []corev1.VolumeProjection{source}}
	}
	switch {
	case v.Secret != nil:
		return one(v.Secret.DefaultMode, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: v.Secret.SecretName}, Items: v.Secret.Items, Optional: v.Secret.Optional,
		}})
	case v.ConfigMap != nil:
		return one(v.ConfigMap.DefaultMode, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: v.ConfigMap.LocalObjectReference, Items: v.ConfigMap.Items, Optional: v.ConfigMap.Optional,
		}})
	case v.DownwardAPI != nil:
		return one(v.DownwardAPI.DefaultMode, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: v.DownwardAPI.Items}})
	default:
		return v.Projected
	}
}

func (f *Folder) volume(name string) string { return filepath.Join(f.dir, "volumes", name) }

// Refresh brings the Pod's volumes up to date, each at one stroke, and renews tokens that have passed half their life.
// A volume that cannot be made keeps its files.
func (f *Folder) Refresh(ctx context.Context, pod *corev1.Pod) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var errs error
	for _, v := range pod.Spec.Volumes {
		if err := f.refresh(ctx, pod, v); err != nil {
			errs = errors.Join(errs, fmt.Errorf("volume %s: %w", v.Name, err))
		}
	}
	return errs
}

func (f *Folder) refresh(ctx context.Context, pod *corev1.Pod, v corev1.Volume) error {
	projected := asProjected(v)
	if projected == nil {
		return nil // an emptyDir is made when it is mounted
	}
	files := payload{}
	for _, source := range projected.Sources {
		more, err := f.project(ctx, pod, source, projected.DefaultMode)
		if err != nil {
			return err
		}
		maps.Copy(files, more)
	}
	return effect.Do(ctx, effect.Effect{Verb: "refresh", Target: "volume " + v.Name}, func(context.Context) error {
		if err := os.MkdirAll(f.volume(v.Name), 0o700); err != nil {
			return err
		}
		if err := removeUnfinished(f.volume(v.Name)); err != nil {
			return err
		}
		// This is the kubelet's writer, which refuses paths that lead out of the volume.
		writer, err := volumeutil.NewAtomicWriter(f.volume(v.Name), pod.Name)
		if err != nil {
			return err
		}
		return writer.Write(files, nil)
	})
}

// removeUnfinished clears up after a write that was killed or ran out of room. The kubelet's writer does not,
// and fails for good once its temporary link is in the way. Only its own names start with two dots.
func removeUnfinished(volume string) error {
	const data = "..data"
	current, _ := os.Readlink(filepath.Join(volume, data)) // there is none before the first write
	entries, err := os.ReadDir(volume)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "..") && name != data && name != current {
			err = errors.Join(err, os.RemoveAll(filepath.Join(volume, name)))
		}
	}
	return err
}

func (f *Folder) project(ctx context.Context, pod *corev1.Pod, source corev1.VolumeProjection, mode *int32) (payload, error) {
	switch {
	case source.Secret != nil:
		secret, err := f.host.Secrets.Secrets(pod.Namespace).Get(source.Secret.Name)
		if err != nil {
			return nil, unlessOptional(err, source.Secret.Optional)
		}
		return pick(secret.Data, source.Secret.Items, source.Secret.Optional, mode)
	case source.ConfigMap != nil:
		configMap, err := f.host.ConfigMaps.ConfigMaps(pod.Namespace).Get(source.ConfigMap.Name)
		if err != nil {
			return nil, unlessOptional(err, source.ConfigMap.Optional)
		}
		data := map[string][]byte{}
		maps.Copy(data, configMap.BinaryData)
		for key, value := range configMap.Data {
			data[key] = []byte(value)
		}
		return pick(data, source.ConfigMap.Items, source.ConfigMap.Optional, mode)
	case source.DownwardAPI != nil:
		return f.host.describe(pod, source.DownwardAPI.Items, mode)
	case source.ServiceAccountToken != nil:
		token, err := f.token(ctx, pod, source.ServiceAccountToken)
		return payload{source.ServiceAccountToken.Path: file([]byte(token), nil, mode)}, err
	default:
		return nil, errors.New("the local node projects Secrets, ConfigMaps, the downward API and tokens alone")
	}
}

// pick returns the keys that items name, or all if there are no items.
func pick(data map[string][]byte, items []corev1.KeyToPath, optional *bool, mode *int32) (payload, error) {
	files := payload{}
	if len(items) == 0 {
		for key, content := range data {
			files[key] = file(content, nil, mode)
		}
	}
	for _, item := range items {
		if content, found := data[item.Key]; found {
			files[item.Path] = file(content, item.Mode, mode)
		} else if !ptr.Deref(optional, false) {
			return nil, fmt.Errorf("its source has no key %q", item.Key)
		}
	}
	return files, nil
}

func (h *Host) describe(pod *corev1.Pod, items []corev1.DownwardAPIVolumeFile, mode *int32) (payload, error) {
	files := payload{}
	for _, item := range items {
		var value string
		var err error
		if item.FieldRef != nil {
			value, err = field(pod, item.FieldRef.FieldPath)
		} else {
			value, err = h.resourceField(pod, "", item.ResourceFieldRef)
		}
		if err != nil {
			return nil, err
		}
		files[item.Path] = file([]byte(value), item.Mode, mode)
	}
	return files, nil
}

// file keeps the owner's part of a mode, since the Pod runs as the owner and nobody else has business here.
func file(content []byte, mode, defaultMode *int32) volumeutil.FileProjection {
	return volumeutil.FileProjection{Data: content, Mode: ptr.Deref(mode, ptr.Deref(defaultMode, 0o600))&0o700 | 0o400}
}

type tokenKey struct {
	audience string
	seconds  int64
}

// token returns a token of the Pod's service account that is void once the Pod is gone.
func (f *Folder) token(ctx context.Context, pod *corev1.Pod, wanted *corev1.ServiceAccountTokenProjection) (string, error) {
	key := tokenKey{wanted.Audience, ptr.Deref(wanted.ExpirationSeconds, int64(time.Hour/time.Second))}
	if held := f.tokens[key]; time.Until(held.ExpirationTimestamp.Time).Seconds() > float64(key.seconds)/2 {
		return held.Token, nil
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: &key.seconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if key.audience != "" {
		request.Spec.Audiences = []string{key.audience}
	}
	issued, err := f.host.Client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("get a token: %w", err)
	}
	f.tokens[key] = issued.Status
	return issued.Status.Token, nil
}
