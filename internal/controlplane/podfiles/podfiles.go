// Package podfiles gives a host process what a container would have: its volumes, its environment and its
// service account's credentials, as package localpod describes them.
package podfiles

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/google/renameio/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/kubernetes/third_party/forked/golang/expansion"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/internal/localpod"
)

const serviceAccountMount = "/var/run/secrets/kubernetes.io/serviceaccount"

// A Host is what all the Pods of a node share.
type Host struct {
	Client     kubernetes.Interface
	Secrets    corelisters.SecretLister
	ConfigMaps corelisters.ConfigMapLister
	// Server and ServerCA are the API server's URL and authority.
	Server   string
	ServerCA []byte
	// Instances is the value of [localpod.InstancesVariable].
	Instances string
	// Allocatable stands in for a limit that a container asks about and does not have.
	Allocatable corev1.ResourceList
}

// A Folder holds the files of one Pod. It is safe for concurrent use.
type Folder struct {
	host  *Host
	dir   string
	ports map[int]string

	mu     sync.Mutex
	tokens map[tokenKey]authenticationv1.TokenRequestStatus
}

// Folder returns the Pod's files in dir. Ports has the loopback address of each container port.
func (h *Host) Folder(dir string, ports map[int]string) *Folder {
	return &Folder{host: h, dir: dir, ports: ports, tokens: map[tokenKey]authenticationv1.TokenRequestStatus{}}
}

// Prepare lays out a container's files, and returns its whole environment. ImageEnv is its image's, as NAME=value,
// and imageFiles is a folder of its image's files, or empty.
func (f *Folder) Prepare(ctx context.Context, pod *corev1.Pod, c *corev1.Container, imageEnv []string, imageFiles string) (map[string]string, error) {
	if err := f.Refresh(ctx, pod); err != nil {
		return nil, err
	}
	dir := filepath.Join(f.dir, "containers", c.Name)
	root, home, kubeconfig := filepath.Join(dir, "root"), filepath.Join(dir, "home"), filepath.Join(dir, "kubeconfig")

	// Paths of an image or a Pod would mean the host's own here, so these variables are not theirs to set.
	fixed := map[string]string{
		"HOME": home, "TMPDIR": filepath.Join(root, "tmp"), clientcmd.RecommendedConfigPathEnvVar: kubeconfig,
		localpod.MountRootVariable: root, localpod.InstancesVariable: f.host.Instances,
	}
	for port, address := range f.ports {
		fixed[localpod.PortVariable(port)] = address
	}
	env, err := f.host.environment(ctx, pod, c, imageEnv, fixed)
	if err != nil {
		return nil, err
	}
	return env, effect.Do(ctx, effect.Effect{Verb: "write", Target: "the files of container " + c.Name}, func(context.Context) error {
		if err := copyImage(imageFiles, root, c.VolumeMounts); err != nil {
			return fmt.Errorf("copy the files of its image: %w", err)
		}
		if err := f.mountAll(root, c.VolumeMounts, env); err != nil {
			return err
		}
		for _, path := range []string{home, fixed["TMPDIR"]} {
			if err := os.MkdirAll(path, 0o700); err != nil {
				return err
			}
		}
		return f.writeKubeconfig(kubeconfig, root, pod.Namespace)
	})
}

// Expand replaces each $(NAME) that env defines, by Kubernetes' rules.
func Expand(text string, env map[string]string) string {
	return expansion.Expand(text, expansion.MappingFuncFor(env))
}

// copyImage gives a container a fresh copy of the folders that are kept of its image, less what its volumes hide.
func copyImage(files, root string, mounts []corev1.VolumeMount) error {
	if files == "" {
		return nil
	}
	entries, err := os.ReadDir(files)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		folder := filepath.Join(root, entry.Name())
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
		if err := os.CopyFS(folder, os.DirFS(filepath.Join(files, entry.Name()))); err != nil {
			return err
		}
		for _, m := range mounts {
			if at := filepath.Join(root, filepath.Join("/", m.MountPath)); strings.HasPrefix(at+"/", folder+"/") {
				if err := os.RemoveAll(at); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// mountAll links each mount path beneath root to its volume, outer ones first.
func (f *Folder) mountAll(root string, mounts []corev1.VolumeMount, env map[string]string) error {
	inside := func(m corev1.VolumeMount) string { return filepath.Join("/", m.MountPath) } // which ".." cannot leave
	for _, m := range slices.SortedFunc(slices.Values(mounts), func(a, b corev1.VolumeMount) int { return strings.Compare(inside(a), inside(b)) }) {
		subPath := m.SubPath + Expand(m.SubPathExpr, env) // at most one is set
		if subPath != "" && !filepath.IsLocal(subPath) {
			return fmt.Errorf("the subPathExpr of mount %s leads out of volume %s", m.MountPath, m.Name)
		}
		if err := link(filepath.Join(f.volume(m.Name), subPath), filepath.Join(root, inside(m))); err != nil {
			return fmt.Errorf("mount volume %s at %s: %w", m.Name, m.MountPath, err)
		}
	}
	return nil
}

func link(source, at string) error {
	if _, err := os.Stat(source); err != nil {
		if err := os.MkdirAll(source, 0o700); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(at), 0o700); err != nil {
		return err
	}
	return renameio.Symlink(source, at)
}

// writeKubeconfig gives a container with no token a file too, so that its client looks no further.
func (f *Folder) writeKubeconfig(path, root, namespace string) error {
	const name = "pod"
	user := &clientcmdapi.AuthInfo{}
	token := filepath.Join(root, serviceAccountMount, corev1.ServiceAccountTokenKey)
	if _, err := os.Stat(token); err == nil {
		user.TokenFile = token
	}
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: f.host.Server, CertificateAuthorityData: f.host.ServerCA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	}, path)
}
