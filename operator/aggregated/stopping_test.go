package aggregated

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/gate"
	"github.com/operon-dev/operon/internal/localpod"
	"github.com/operon-dev/operon/operator/internal/serving"
)

func TestAStoppingReplicaSendsCallersElsewhere(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "cluster.invalid")
	t.Setenv("POD_UID", "uid")
	t.Setenv(localpod.MountRootVariable, "")
	synctest.Test(t, func(t *testing.T) {
		host, err := serving.New(serving.Options{Address: ":9443"})
		if err != nil {
			t.Fatal(err)
		}
		s := &server{host: host, gate: gate.New(kubernetes.NewForConfigOrDie(&rest.Config{Host: "cluster.invalid"}))}
		host.Register(serving.OpenAPIPath, s)
		ctx, interrupt := context.WithCancel(t.Context())
		longer, stop := host.Linger(ctx)
		defer stop()
		interrupt()
		<-longer.Done()

		answer := httptest.NewRecorder()
		s.ServeHTTP(answer, httptest.NewRequestWithContext(longer, http.MethodGet, apisPath, nil))
		if answer.Header().Get("Connection") != "close" || answer.Header().Get("Retry-After") == "" {
			t.Errorf("a request that is cut short gets status %d and %v", answer.Code, answer.Header())
		}
	})
}
