package bench

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/examples/memcached/api/v1alpha1"
	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/operatortest"
)

// firstPass watches the kinds that the Memcached operator does, and tells when it is called.
type firstPass struct {
	Deployments operator.Owned[appsv1.Deployment]
	begun       context.CancelFunc
}

func (c firstPass) Reconcile(context.Context, *v1alpha1.Memcached) error {
	c.begun()
	return nil
}

// BenchmarkSecondTestStarts measures, on a server that an earlier test has started, from the call of Start until the
// operator's first pass over an object that the test then creates. It also reports when Start itself returns.
func BenchmarkSecondTestStarts(b *testing.B) {
	test := func() (returned time.Duration, env *operatortest.Env) {
		working, begun := context.WithTimeout(b.Context(), testbed.Patience)
		defer begun()
		called := time.Now()
		env = operatortest.Start(b, operator.Operator{
			Name: "memcached", AddToScheme: v1alpha1.AddToScheme,
			Setup: func(mgr manager.Manager) error { return operator.Add(mgr, firstPass{begun: begun}) },
		}, operatortest.Project("../examples/memcached"))
		returned = time.Since(called)
		env.Create(&v1alpha1.Memcached{ObjectMeta: metav1.ObjectMeta{Name: "cache"}})
		if <-working.Done(); time.Since(called) >= testbed.Patience {
			b.Fatal("no pass began")
		}
		return returned, env
	}
	_, first := test()
	first.Stop()
	var total time.Duration
	for b.Loop() {
		returned, env := test()
		b.StopTimer()
		total += returned
		env.Stop()
		b.StartTimer()
	}
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms-until-Start-returns")
}

// BenchmarkExploreMemcached runs the Memcached operator's exploration as a process of its own, once it is compiled.
// So the start and the stop of the API server count.
func BenchmarkExploreMemcached(b *testing.B) {
	const project = "../examples/memcached"
	binary, err := testbed.Binary()
	if err != nil {
		b.Fatal(err)
	}
	test := filepath.Join(b.TempDir(), "memcached.test")
	if output, err := exec.CommandContext(b.Context(), "go", "test", "-vet=off", "-c", "-o", test, project).CombinedOutput(); err != nil {
		b.Fatalf("compile the test: %v\n%s", err, output)
	}
	var faults float64
	for b.Loop() {
		explore := exec.CommandContext(b.Context(), test, "-test.v", "-test.run=^TestSurvivesFaults$")
		explore.Dir, explore.Env = project, append(os.Environ(), "OPERON_BINARY="+binary, "OPERON_SEED=1")
		output, err := explore.CombinedOutput()
		counts := regexp.MustCompile(`passed under (\d+) of (\d+) faults`).FindSubmatch(output)
		if err != nil || counts == nil || !bytes.Equal(counts[1], counts[2]) {
			b.Fatalf("the exploration was not whole: %v\n%s", err, output)
		}
		faults, _ = strconv.ParseFloat(string(counts[1]), 64)
	}
	b.ReportMetric(faults, "faults")
}
