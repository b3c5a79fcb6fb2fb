package podfiles

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// The real server issues no token that ages fast enough for a test, so this one's are issued already aged.
func TestTokenIsRenewedAtHalfItsLife(t *testing.T) {
	left := make(chan time.Duration, 2)
	left <- 29 * time.Minute
	left <- 31 * time.Minute
	close(left)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		life := <-left
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(authenticationv1.TokenRequest{Status: authenticationv1.TokenRequestStatus{
			Token: fmt.Sprint(life.Minutes()), ExpirationTimestamp: metav1.NewTime(time.Now().Add(life)),
		}})
	}))
	defer server.Close()

	host := &Host{Client: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})}
	folder := host.Folder(t.TempDir(), nil)
	source := corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "n"}, Spec: corev1.PodSpec{ServiceAccountName: "a", Volumes: []corev1.Volume{{
		Name: "v", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{source}}},
	}}}}
	for _, want := range []string{"29", "31", "31"} {
		if err := folder.Refresh(t.Context(), pod); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(filepath.Join(folder.volume("v"), "token")); string(got) != want {
			t.Fatalf("the token has %q minutes left, want %s (%v)", got, want, err)
		}
	}
}

func TestAVolumeIsWrittenAfterAWriteThatWasKilled(t *testing.T) {
	folder := (&Host{}).Folder(t.TempDir(), nil)
	items := []corev1.DownwardAPIVolumeFile{{Path: "name", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{
		Name: "v", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: items}},
	}}}}
	in := func(name string) string { return filepath.Join(folder.volume("v"), name) }
	for _, pod.Name = range []string{"first", "second", "second"} {
		if err := errors.Join(os.MkdirAll(in("..unfinished"), 0o700), os.Symlink("..unfinished", in("..data_tmp")), folder.Refresh(t.Context(), pod)); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(in("name")); string(got) != pod.Name {
			t.Errorf("got %q, want %q: %v", got, pod.Name, err)
		}
		if entries, err := os.ReadDir(in(".")); len(entries) != 3 {
			t.Errorf("want the file, its folder and the link between them, got %v, %v", entries, err)
		}
	}
}
