package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/recorder"
	"github.com/operon-dev/operon/internal/timeline/store"
)

const versionsPerSecond = 2000

// offerEvents stands in for an API server, since on two cores a real one cannot take writes at this rate. Each Event is
// about a Pod of its own and gets four versions, and the first is sent when start is.
func offerEvents(start chan<- time.Time) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("watch") == "" {
			kind := `"apiVersion": "v1", "kind": "EventList"`
			if strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
				kind = `"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList"`
			}
			fmt.Fprintf(w, `{%s, "metadata": {"resourceVersion": "1"}, "items": []}`, kind)
			return
		} else if r.FormValue("sendInitialEvents") != "" {
			w.WriteHeader(http.StatusBadRequest) // the client then lists
			return
		}
		w.(http.Flusher).Flush()
		if began := time.Now(); r.URL.Path == "/api/v1/events" {
			start <- began
			for i, encoder := 0, json.NewEncoder(w); i < offeredVersions && r.Context().Err() == nil; i++ {
				if wait := time.Until(began.Add(time.Duration(i) * time.Second / versionsPerSecond)); wait > 0 {
					w.(http.Flusher).Flush()
					time.Sleep(wait)
				}
				_ = encoder.Encode(map[string]any{"type": "MODIFIED", "object": eventVersion(i)}) // a loss shows in the count
			}
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}
}

func eventVersion(i int) *corev1.Event {
	const together, versions = 1000, 4
	n := i/(together*versions)*together + i%together
	uid, namespace := fmt.Sprintf("%016x-%016x", rand.NewPCG(uint64(n), 0).Uint64(), n), fmt.Sprint("team-", n%100)
	return &corev1.Event{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: uid, UID: types.UID(uid), ResourceVersion: strconv.Itoa(i + 2)},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: "web-" + uid[:14]},
		Type:           corev1.EventTypeWarning, Reason: "BackOff", Message: "Back-off restarting failed container web in pod web-" + uid,
		Source: corev1.EventSource{Component: "kubelet"}, Count: int32(i/together%versions + 1), LastTimestamp: metav1.Now(),
	}
}

var residentLine = regexp.MustCompile(`VmRSS:\s+(\d+) kB`)

// residentMiB is that of this process. SQLite's memory is not on Go's heap.
func residentMiB(b *testing.B) float64 {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		b.Fatal(err)
	}
	size, _ := strconv.ParseFloat(string(residentLine.FindSubmatch(status)[1]), 64) // it is digits
	return size / 1024
}

// BenchmarkRecorder offers 2,000 Event versions a second for two minutes, to a timeline with room and to one that must
// drop its oldest entries all the while. The lag is from when a version was due until it is stored.
func BenchmarkRecorder(b *testing.B) {
	for _, size := range []int64{1 << 30, 64 << 20} {
		b.Run(fmt.Sprint(size>>20, "Mi"), func(b *testing.B) {
			for b.Loop() {
				measureRecorder(b, store.Limits{Age: time.Hour, Bytes: size})
			}
		})
	}
}

func measureRecorder(b *testing.B, limits store.Limits) {
	start := make(chan time.Time, 1)
	server := httptest.NewServer(offerEvents(start))
	s, err := store.Open(b.Context(), b.TempDir(), limits)
	if err != nil {
		b.Fatal(err)
	}
	var recording errgroup.Group
	recording.Go(func() error { return recorder.New(s, logr.Discard()).Run(b.Context(), &rest.Config{Host: server.URL}) })
	b.Cleanup(func() {
		if err := errors.Join(recording.Wait(), s.Close()); err != nil {
			b.Error(err)
		}
		server.Close()
	})
	var stored int64
	var lag time.Duration
	var resident [4]float64
	for began, progressed := <-start, time.Now(); stored < int64(offeredVersions) && time.Since(progressed) < 10*time.Second; time.Sleep(20 * time.Millisecond) {
		history, err := s.History(b.Context())
		if err != nil {
			b.Fatal(err)
		} else if history.Latest > stored {
			progressed = time.Now()
		}
		lag, stored = max(lag, time.Since(began)-time.Duration(stored)*time.Second/versionsPerSecond), history.Latest
		quarter := min(4*int(stored)/offeredVersions, 3)
		resident[quarter] = max(resident[quarter], residentMiB(b))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(offeredVersions-int(stored)), "dropped")
	b.ReportMetric(float64(lag.Milliseconds()), "worst-lag-ms")
	b.ReportMetric(resident[0], "first-quarter-MiB")
	b.ReportMetric(resident[3], "last-quarter-MiB")
}

// fillTimeline spreads entries over 29 days and 2,000 Deployments in 100 namespaces. Each gets a new ReplicaSet and three
// new Pods every third day. A tenth of all entries belongs to the Deployment busy-0/app-0, which has 90 Pods at a time.
func fillTimeline(b *testing.B, dir string) {
	s, err := store.Open(b.Context(), dir, store.DefaultLimits)
	random, end := rand.New(rand.NewPCG(1, 1)), time.Now()
	for i := 0; i < storedEntries && err == nil; {
		err = s.Write(b.Context(), func(tx *store.Tx) error {
			for last := i + 10_000; i < last; i++ {
				namespace, app, pods := fmt.Sprint("team-", random.IntN(100)), random.IntN(20), 3
				if i%10 == 0 {
					namespace, app, pods = "busy-0", 0, 90
				}
				deployment := timeline.Object{Group: "apps", Kind: "Deployment", Namespace: namespace, Name: fmt.Sprint("app-", app)}
				set := timeline.Object{Group: "apps", Kind: "ReplicaSet", Namespace: namespace, Name: fmt.Sprint(deployment.Name, "-", 10*i/storedEntries)}
				pod := timeline.Object{Kind: "Pod", Namespace: namespace, Name: fmt.Sprint(set.Name, "-", random.IntN(pods))}
				tx.Own(deployment, set)
				tx.Own(set, pod)
				tx.Append(timeline.Entry{
					Time: end.Add(-29 * 24 * time.Hour / time.Duration(storedEntries) * time.Duration(storedEntries-i)), Type: timeline.Event, Warning: i%7 == 0, By: "kubelet", Count: 1,
					Object: []timeline.Object{deployment, set, pod, pod, pod, pod}[random.IntN(6)], Reason: "Pulled", Message: "Container image registry.example.com/team/app:1.2.3 is present, for " + pod.Name,
				}, end, timeline.Guard{Resource: "events", Namespace: namespace, Born: end})
			}
			return nil
		})
	}
	if err != nil || s.Close() != nil {
		b.Fatal(err)
	}
}

// BenchmarkMillionEntries asks a timeline of a million entries, through the API server of "up", and through its console.
func BenchmarkMillionEntries(b *testing.B) {
	up := testbed.Start(b)
	up.MustRun(b, "kubectl", "create", "namespace", "team-7")
	tenant := rest.AnonymousClientConfig(up.Config)
	tenant.BearerToken = up.Account(b, "team-7", "tenant", "view").Token
	up.Stop(b)
	fillTimeline(b, filepath.Join(up.Dir, "timeline"))
	up.Start(b, "--timeline-size", "100Gi")
	up.AwaitQuiet(b)
	ask := func(config *rest.Config, q timeline.Query, least int) func() {
		config = rest.CopyConfig(config)
		config.QPS = -1
		client, errClient := timeline.NewClient(config)
		return func() {
			if page, err := client.Entries(b.Context(), q); q.Grep != "" && apierrors.IsTimeout(err) {
				b.Log(err) // at a larger scale it meets the limit of a search
			} else if errors.Join(errClient, err) != nil || len(page.Entries) < least {
				b.Fatal("too few entries, or: ", errClient, err)
			}
		}
	}
	visitor := testbed.NewVisitor(b, up.Console())
	visitor.Get(up.Console())
	show := func(path string) func() { return func() { visitor.Get(path).Expect(http.StatusOK, `class="lane"`) } }
	app := timeline.Object{Group: "apps", Kind: "Deployment", Name: "app-0"}
	for _, c := range []struct {
		name string
		run  func()
	}{
		{"first page", ask(up.Config, timeline.Query{}, 100)},
		{"a tenant's first page", ask(tenant, timeline.Query{Namespace: "team-7"}, 100)},
		{"an object's whole history", ask(up.Config, timeline.Query{Namespace: "team-7", Object: app, Limit: 1000}, 400)},
		{"first page of the busy object", ask(up.Config, timeline.Query{Namespace: "busy-0", Object: app}, 100)},
		{"console, first page", show("/timeline")},
		{"console, an object", show("/timeline?ns=team-7&object=deployment/app-0")},
		{"console, all 30 days", show("/timeline?since=30d")},
		{"a search that finds nothing", ask(up.Config, timeline.Query{Grep: "unheard of"}, 0)},
	} {
		b.Run(c.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				began := time.Now()
				c.run()
				times = append(times, time.Since(began))
			}
			b.ReportMetric(slices.Max(times).Seconds()*1000, "worst-ms")
		})
	}
}
