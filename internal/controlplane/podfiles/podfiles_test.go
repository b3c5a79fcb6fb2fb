package podfiles

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
)

func TestVolumesHideTheFilesOfAnImage(t *testing.T) {
	image, root, folder := t.TempDir(), t.TempDir(), (&Host{}).Folder(t.TempDir(), nil)
	err := errors.Join(
		os.CopyFS(image, fstest.MapFS{"operator/operon.yaml": {}, "operator/releases/of-the-image": {}}),
		os.CopyFS(folder.volume("own"), fstest.MapFS{"of-the-volume": {}}))
	if err != nil {
		t.Fatal(err)
	}
	mounts := []corev1.VolumeMount{{Name: "own", MountPath: "/operator/releases"}}
	for range 2 { // A restart must not reach into the volume.
		if err := errors.Join(copyImage(image, root, mounts), folder.mountAll(root, mounts, nil)); err != nil {
			t.Fatal(err)
		}
		for name, want := range map[string]bool{"operon.yaml": true, "releases/of-the-volume": true, "releases/of-the-image": false} {
			if _, err := os.Stat(filepath.Join(root, "operator", name)); (err == nil) != want {
				t.Errorf("%s is there: %t, want %t", name, err == nil, want)
			}
		}
	}
}
