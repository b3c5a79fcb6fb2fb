package peers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/crds"
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/testbed"
)

const (
	atOnce, globals = 20, 15
	// namespaceStep is as many as Kubernetes' own controllers furnish within the test bed's patience.
	namespaceStep = 400
)

// A site is a new real cluster, with one side's manager as processes of the host and its own server for the catalog.
type site struct {
	*testbed.Target
	side     string
	watcher  client.WithWatch
	managers []*exec.Cmd
	// bundles holds the packages p0, p1 and on, each with one CRD, one Role and one Deployment of busybox. Each is used once.
	bundles string
	used    int
}

// BenchmarkCluster needs a cluster for each side, since neither leaves one as it found it.
func BenchmarkCluster(b *testing.B) {
	b.Run("operon", func(b *testing.B) { newSite(b, "operon").measure(b, 9, 3, 4000) })
	if olm != "" && olmCatalog != "" && opm != "" {
		// OLM takes minutes for each round of 20, and for each 400 namespaces.
		b.Run("olm", func(b *testing.B) { newSite(b, "olm").measure(b, 5, 1, 400) })
	}
}

func newSite(b *testing.B, side string) *site {
	kubeconfig := os.Getenv("OPERON_E2E_KUBECONFIG")
	if kubeconfig == "" {
		b.Fatal("this needs a real cluster, as 'make bench' starts")
	}
	s := &site{Target: testbed.Attach(b, kubeconfig), side: side, bundles: b.TempDir()}
	var err error
	s.watcher, err = client.NewWithWatch(s.Config, client.Options{Scheme: s.Client.Scheme()})
	check(b, err)
	s.writeBundles(b, 2*(9+3*atOnce**scale)+globals)
	built := figures{}.build(b, s.bundles)
	address, _ := startServer(b, map[string]string{"operon": "operon", "olm": "opm"}[side], b.TempDir(), built)
	if side == "operon" {
		s.start(b, s.Command(b.Context(), "manager", "--advertise-address", os.Getenv("OPERON_E2E_HOST")))
	} else {
		s.startOLM(b, kubeconfig)
	}
	testbed.Eventually(b, "the catalog", func() error {
		source := &v1alpha1.CatalogSource{ObjectMeta: metav1.ObjectMeta{Namespace: "olm", Name: "bench"}, Spec: v1alpha1.CatalogSourceSpec{SourceType: "grpc", Address: address}}
		err := errors.Join(client.IgnoreAlreadyExists(s.Client.Create(b.Context(), source)), s.Client.Get(b.Context(), client.ObjectKeyFromObject(source), source))
		if state := source.Status.GRPCConnectionState; err == nil && (state == nil || state.LastObservedState != "READY") {
			return fmt.Errorf("it has %+v", source.Status)
		}
		return err
	})
	return s
}

func (s *site) writeBundles(b *testing.B, count int) {
	for i := range count {
		name := fmt.Sprint("p", i)
		files := bundletest.Folders(bundletest.Bundle{Package: name, Version: "1.0.0", Owns: []string{fmt.Sprint("Kind", i)}})
		csv := files[name+"/1.0.0/manifests/csv.yaml"]
		csv.Data = bytes.Replace(csv.Data, []byte("images.invalid/"+name+":1.0.0"), []byte("localhost/busybox:test"), 1)
		csv.Data = bytes.Replace(csv.Data, []byte(`"containers"`), []byte(`"terminationGracePeriodSeconds": 0, "containers"`), 1)
		check(b, os.CopyFS(s.bundles, files))
	}
}

func (s *site) start(b *testing.B, cmd *exec.Cmd) {
	var log strings.Builder
	cmd.Stdout, cmd.Stderr = &log, &log
	check(b, cmd.Start())
	s.managers = append(s.managers, cmd)
	b.Cleanup(func() {
		if _ = cmd.Wait(); b.Failed() { // it was killed
			b.Log(log.String()[max(log.Len()-3000, 0):])
		}
	})
}

func (s *site) startOLM(b *testing.B, kubeconfig string) {
	for _, crd := range []*apiextensionsv1.CustomResourceDefinition{
		crds.CatalogSource(), crds.ClusterServiceVersion(), crds.InstallPlan(), crds.OLMConfig(), crds.Operator(), crds.OperatorCondition(), crds.OperatorGroup(), crds.Subscription(),
	} {
		check(b, s.Client.Create(b.Context(), crd))
	}
	s.MustRun(b, "kubectl", "wait", "crd", "--all", "--for=condition=Established")
	s.Apply(b, `{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Namespace, metadata: {name: olm}}, {apiVersion: v1, kind: Namespace, metadata: {name: operators}},
		{apiVersion: operators.coreos.com/v1, kind: OLMConfig, metadata: {name: cluster}},
		{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {name: global-operators, namespace: operators}}]}`)
	for _, program := range []string{olm, olmCatalog} {
		cmd := exec.CommandContext(b.Context(), program, "--namespace", "olm", "--writeStatusName", "")
		cmd.Env = []string{"KUBECONFIG=" + kubeconfig}
		s.start(b, cmd)
	}
}

func (s *site) measure(b *testing.B, singles, crowds, namespaces int) {
	f := figures{}
	for _, job := range []struct {
		name          string
		count, rounds int
	}{{"one", 1, singles}, {"many", atOnce * *scale, crowds}} {
		for range job.rounds {
			s.round(b, f, "floor-"+job.name, job.count, s.createDirectly, &appsv1.DeploymentList{})
			s.round(b, f, s.side+"-"+job.name, job.count, s.subscribe, &v1alpha1.ClusterServiceVersionList{})
		}
	}
	s.install(b, strings.Fields(strings.Repeat("operators ", globals)), s.subscribe, &v1alpha1.ClusterServiceVersionList{})
	s.settle(b)
	s.weigh(b, f, 0)
	before := s.Writes(b)
	for made := namespaceStep; made <= namespaces; made += namespaceStep {
		for range namespaceStep {
			check(b, s.Client.Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "tenant-"}}))
		}
		if s.settle(b); made == namespaceStep || made == namespaces {
			s.weigh(b, f, made)
		}
	}
	writes := s.WritesSince(b, before)
	for _, ofKubernetes := range []string{"POST namespaces", "POST serviceaccounts", "POST configmaps"} {
		writes[ofKubernetes] -= namespaces
	}
	f.add(s.side+"-namespace-writes", sum(writes)/float64(namespaces))
	f.report(b)
}

func sum(writes map[string]int) (total float64) {
	for key, count := range writes {
		if key != "PATCH nodes/status" { // the kubelet's heartbeat
			total += float64(count)
		}
	}
	return total
}

// settle waits for three seconds without a write, for as long as that takes.
func (s *site) settle(b *testing.B) {
	for began := time.Now(); ; {
		before := s.Writes(b)
		time.Sleep(3 * time.Second)
		if writes := s.WritesSince(b, before); len(writes) == 0 {
			return
		} else if time.Since(began) > timeCap {
			b.Fatalf("it does not settle: %v", writes)
		}
	}
}

// weigh adds the managers' resident memory, and the part of that which is not their programs' files. The kernel may drop the rest.
func (s *site) weigh(b *testing.B, f figures, namespaces int) {
	var resident, mapped float64
	for _, cmd := range s.managers {
		var pages [3]float64
		text, err := os.ReadFile(fmt.Sprint("/proc/", cmd.Process.Pid, "/statm"))
		check(b, err)
		if _, err := fmt.Sscan(string(text), &pages[0], &pages[1], &pages[2]); err != nil || pages[1] == 0 {
			b.Fatal(cmd.Path, " has ended: ", err)
		}
		resident, mapped = resident+pages[1], mapped+pages[2]
	}
	megabytes := float64(os.Getpagesize()) / 1e6
	f.add(fmt.Sprint(s.side, "-", namespaces, "-MB"), resident*megabytes)
	f.add(fmt.Sprint(s.side, "-", namespaces, "-data-MB"), (resident-mapped)*megabytes)
}

// round installs some operators, each in a namespace that is ready for it, and removes their Pods afterwards.
func (s *site) round(b *testing.B, f figures, name string, count int, create creator, done client.ObjectList) {
	namespaces := make([]string, count)
	for i := range namespaces {
		namespaces[i] = s.Namespace(b)
		check(b, s.Client.Create(b.Context(), &operatorsv1.OperatorGroup{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespaces[i], Name: "own"}, Spec: operatorsv1.OperatorGroupSpec{TargetNamespaces: namespaces[i : i+1]},
		}))
	}
	s.settle(b)
	before, busy := s.Writes(b), processorTime(b)
	took := s.install(b, namespaces, create, done)
	for program, since := range processorTime(b) {
		if busy[program] = since - busy[program]; busy[program] < took/50 {
			delete(busy, program)
		}
	}
	s.settle(b)
	writes := s.WritesSince(b, before)
	f.add(name+"-s", took.Seconds())
	f.add(name+"-writes", sum(writes))
	if testing.Verbose() {
		b.Log(name, took, busy, writes)
	}
	for _, namespace := range namespaces {
		for _, kind := range []client.Object{&v1alpha1.Subscription{}, &v1alpha1.ClusterServiceVersion{}, &appsv1.Deployment{}} {
			check(b, s.Client.DeleteAllOf(b.Context(), kind, client.InNamespace(namespace)))
		}
	}
}

// processorTime is by program, for those in the cluster's namespace of processes.
func processorTime(b *testing.B) map[string]time.Duration {
	running, err := process.Processes()
	check(b, err)
	total := map[string]time.Duration{}
	for _, p := range running {
		name, _ := p.Name() // one may have ended
		if times, err := p.Times(); err == nil {
			total[name] += time.Duration(1000*(times.User+times.System)) * time.Millisecond
		}
	}
	return total
}

type creator func(b *testing.B, namespace string, number int) error

// install returns the time from the first request until an operator runs for each of the namespaces.
func (s *site) install(b *testing.B, namespaces []string, create creator, done client.ObjectList) time.Duration {
	follow := func() watch.Interface {
		events, err := s.watcher.Watch(b.Context(), done, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		check(b, err)
		return events
	}
	events := follow()
	defer func() { events.Stop() }()
	began, waiting := time.Now(), map[string]bool{}
	requests, refused := errgroup.WithContext(b.Context())
	for _, namespace := range namespaces {
		number := s.used
		waiting[fmt.Sprint(namespace, "/p", number)], s.used = true, s.used+1
		requests.Go(func() error { return create(b, namespace, number) })
	}
	for overdue := time.After(timeCap); len(waiting) > 0; {
		var event watch.Event
		select {
		case event = <-events.ResultChan():
			if event.Object == nil { // the API server ends one that falls behind
				events = follow()
				continue
			}
		case <-refused.Done():
			check(b, requests.Wait())
		case <-overdue:
		}
		switch object := event.Object.(type) {
		case *appsv1.Deployment:
			if object.Status.AvailableReplicas > 0 {
				delete(waiting, object.Namespace+"/"+object.Name)
			}
		case *v1alpha1.ClusterServiceVersion:
			if object.Status.Phase == v1alpha1.CSVPhaseSucceeded {
				delete(waiting, object.Namespace+"/"+strings.TrimSuffix(object.Name, ".v1.0.0"))
			}
		default:
			b.Fatalf("the watch gave %v, with %v to go", event, waiting)
		}
	}
	check(b, requests.Wait())
	return time.Since(began)
}

func (s *site) subscribe(b *testing.B, namespace string, number int) error {
	return s.Client.Create(b.Context(), &v1alpha1.Subscription{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("p", number)},
		Spec:       &v1alpha1.SubscriptionSpec{Package: fmt.Sprint("p", number), Channel: "stable", CatalogSource: "bench", CatalogSourceNamespace: "olm"},
	})
}

// createDirectly is the floor: a bundle's objects, one after another, with no wait for any.
func (s *site) createDirectly(b *testing.B, namespace string, number int) error {
	var csv v1alpha1.ClusterServiceVersion
	var crd apiextensionsv1.CustomResourceDefinition
	named := metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("p", number)}
	for name, into := range map[string]any{"csv": &csv, fmt.Sprint("Kind", number): &crd} {
		text, err := fs.ReadFile(os.DirFS(s.bundles), filepath.Join(named.Name, "1.0.0", "manifests", name+".yaml"))
		if err := cmp.Or(err, json.Unmarshal(text, into)); err != nil {
			return err
		}
	}
	strategy := csv.Spec.InstallStrategy.StrategySpec
	for _, object := range []client.Object{
		&crd, &corev1.ServiceAccount{ObjectMeta: named}, &rbacv1.Role{ObjectMeta: named, Rules: strategy.Permissions[0].Rules},
		&rbacv1.RoleBinding{ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: named.Name}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: named.Name}}},
		&appsv1.Deployment{ObjectMeta: named, Spec: strategy.DeploymentSpecs[0].Spec},
	} {
		if err := s.Client.Create(b.Context(), object); err != nil {
			return err
		}
	}
	return nil
}
