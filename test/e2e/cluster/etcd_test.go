package cluster

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/minio/minio-go/v7"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/testbed/etcdbed"
	"github.com/operon-dev/operon/internal/testbed/s3bed"
	"github.com/operon-dev/operon/operators/etcd/api/v1alpha1"
)

var etcdCRDs = []string{"etcdclusters.etcd.operon.dev", "etcdbackups.etcd.operon.dev", "etcdrestores.etcd.operon.dev"}

// An etcdStory is the life of the EtcdCluster db, in a namespace with restricted Pod Security.
type etcdStory struct {
	*site
	namespace string
}

func TestEtcdInPods(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	etcd36 := buildProgram(t, "../etcd36")
	s.withManager(t)
	r := s.startRegistry(t, sourcetest.Public)
	e := etcdStory{s, s.Namespace(t)}
	t.Cleanup(func() { s.MustRun(t, "kubectl", "delete", "namespace", e.namespace, "--wait=false") })
	s.restrictPods(t, e.namespace)
	s.install(t, "etcd-operator", etcdCRDs...)

	for _, step := range []struct {
		name string
		run  func(*testing.T, etcdbed.Cluster)
	}{
		{"create from an allowed image", func(t *testing.T, db etcdbed.Cluster) { e.create(t, db, r, etcd36) }},
		{"upgrade", e.upgrade},
		{"lose a member and its volume", e.loseMember},
		{"scale under a quota", e.scale},
		{"back up to S3 and restore", e.backUpAndRestore},
		{"delete, and create a namesake", e.deleteAndResume},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, etcdbed.On(t, s.Target, e.namespace, "db")) }) {
			t.Fatal(e.kubectl(t, "get", "etcdclusters,etcdbackups,etcdrestores", "-o", "yaml"))
		}
	}
	s.checkLogs(t, "operators")
}

func (e etcdStory) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return e.MustRun(t, append([]string{"kubectl", "-n", e.namespace}, args...)...)
}

func (e etcdStory) patch(t *testing.T, spec string) {
	t.Helper()
	e.kubectl(t, "patch", "etcdcluster/db", "--type=merge", "-p", "spec: "+spec)
}

func (e etcdStory) claims(t *testing.T) []string {
	t.Helper()
	return strings.Fields(e.kubectl(t, "get", "pvc", "-o", "jsonpath={.items[*].metadata.name}"))
}

func (e etcdStory) create(t *testing.T, db etcdbed.Cluster, r *registry, etcd36 func() ([]byte, error)) {
	repository := r.host + "/etcd"
	program, err := etcd36()
	check(t, err)
	pushEtcd(t, r, repository+":v3.6.17", program)
	db.Apply("{version: 3.6.17, image: '" + repository + ":v3.6.17', storage: {size: 1Gi}}")
	if refusal := db.AwaitStalled("NotAllowed"); len(e.claims(t)) > 0 || !strings.Contains(refusal.Message, "image="+repository) {
		t.Fatalf("an image that is not allowed gave %q, and the claims %v", refusal.Message, e.claims(t))
	}
	e.MustRun(t, "kubectl", "patch", "subscription/etcd-operator", "-n", "operators", "--type=merge",
		"-p", "spec: {config: {env: [{name: ETCD_ALLOW, value: 'image="+repository+"'}]}}")
	db.AwaitReady()
	db.Put("first")
	db.MustHold("first", "https://db-client."+e.namespace+".svc:2379")
	if got := db.Status().Version; got != "3.6.17" {
		t.Errorf("the version is %q", got)
	}
}

// buildProgram builds a module while the test goes on, and returns a function that waits for the program.
func buildProgram(t *testing.T, module string) func() ([]byte, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	build := exec.CommandContext(t.Context(), "go", "-C", module, "build", "-ldflags=-s -w", "-o", path, ".")
	await := sync.OnceValues(func() ([]byte, error) {
		if output, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("build %s: %w\n%s", module, err, output)
		}
		return os.ReadFile(path)
	})
	go func() { _, _ = await() }() // The caller gets the result.
	return await
}

// pushEtcd pushes an image that has etcd where the official one does.
func pushEtcd(t *testing.T, r *registry, name string, program []byte) {
	t.Helper()
	built, err := image.New(image.Content{
		Platform: image.Platform{Architecture: runtime.GOARCH},
		Files:    []image.File{{Path: "/usr/local/bin/etcd", Data: program, Executable: true}},
	})
	check(t, err)
	native, _ := built.Native()
	check(t, crane.Push(native, name, r.asCrane))
}

func runProgram(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}

func (e etcdStory) upgrade(t *testing.T, db etcdbed.Cluster) {
	writer := db.StartWriter()
	e.patch(t, "{version: null, image: null, pod: {resources: {requests: {memory: 40Mi}}}}")
	for _, member := range db.AwaitReady() {
		if !strings.HasPrefix(member.Version, "3.7.") {
			t.Errorf("after the upgrade there is %+v", member)
		}
	}
	writer.Verify()
	if !slices.Contains(e.claims(t), "db-backups") {
		t.Errorf("none of the claims %v is for the snapshot before the upgrade", e.claims(t))
	}
	if got := e.kubectl(t, "get", "pods", "db-1", "db-2", "db-3", "-o", "jsonpath={.items[*].spec.containers[0].resources.requests.memory}"); got != "40Mi 40Mi 40Mi" {
		t.Errorf("the Pods request %q", got)
	}
}

func (e etcdStory) loseMember(t *testing.T, db etcdbed.Cluster) {
	writer := db.StartWriter()
	lost := db.AwaitReady()[0]
	e.kubectl(t, "delete", "--wait=false", "pvc/"+lost.Storage, "pod/"+lost.Instance)
	db.AwaitReady(lost)
	writer.Verify()
}

func (e etcdStory) scale(t *testing.T, db etcdbed.Cluster) {
	writer := db.StartWriter()
	voter := db.AwaitReady()[0]
	e.awaitEviction(t, voter, true)

	e.Apply(t, "{apiVersion: v1, kind: ResourceQuota, metadata: {name: disks}, spec: {hard: {persistentvolumeclaims: 1}}}", "-n", e.namespace)
	e.kubectl(t, "wait", "quota/disks", "--for=jsonpath={.status.hard.persistentvolumeclaims}=1")
	if result := e.Run(t, "kubectl", "scale", "-n", e.namespace, "etcdcluster/db", "--replicas=4"); !strings.Contains(result.Stderr, "must be odd") {
		t.Errorf("scaling to four gave %s", result)
	}
	e.kubectl(t, "scale", "etcdcluster/db", "--replicas=5")
	if refusal := db.AwaitStalled("StartFailed"); !strings.Contains(refusal.Message, "exceeded quota: disks") {
		t.Errorf("the quota's refusal shows as %q", refusal.Message)
	}
	// Three are a bare quorum of the five that are wanted.
	e.awaitEviction(t, voter, false)

	e.kubectl(t, "delete", "quota/disks")
	db.AwaitReady()
	e.kubectl(t, "scale", "etcdcluster/db", "--replicas=3")
	db.AwaitReady()
	writer.Verify()
}

// awaitEviction asks as a drain does, and evicts nothing.
func (e etcdStory) awaitEviction(t *testing.T, member v1alpha1.Member, allowed bool) {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.namespace, Name: member.Instance}}
	testbed.Eventually(t, fmt.Sprintf("an eviction to be allowed: %t", allowed), func() error {
		err := e.Client.SubResource("eviction").Create(t.Context(), pod, &policyv1.Eviction{}, client.DryRunAll)
		if allowed && err == nil || !allowed && apierrors.IsTooManyRequests(err) {
			return nil
		}
		return fmt.Errorf("the answer is %w", err)
	})
}

func (e etcdStory) backUpAndRestore(t *testing.T, db etcdbed.Cluster) {
	tools, err := filepath.Abs(cmp.Or(os.Getenv("OPERON_E2E_TOOLS"), "../../../bin/e2e"))
	check(t, err)
	runProgram(t, "../backups/tools", tools, "weed")
	server := s3bed.Start(t, filepath.Join(tools, "weed"), e.host)
	config := server.Config
	check(t, e.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.namespace, Name: "s3", Annotations: map[string]string{v1alpha1.UsableByAnnotation: "db"}},
		StringData: map[string]string{
			"endpoint": config.Endpoint, "ca.crt": string(config.CA), "bucket": config.Bucket, "prefix": "team",
			"accessKeyID": config.AccessKeyID, "secretAccessKey": config.SecretAccessKey + "\n",
		},
	}))
	e.patch(t, "{backup: {s3: {secretRef: {name: s3}, prefix: db}}, recovery: {discardReplaced: true}}")

	db.Put("saved")
	taken := db.BackUp("first", "Reconciled").Status.Snapshot
	if object, err := server.Client.StatObject(t.Context(), config.Bucket, "team/db/"+taken.File, minio.StatObjectOptions{}); err != nil || object.Size != taken.Size {
		t.Fatalf("%+v is stored as %d bytes (error %v)", taken, object.Size, err)
	}
	db.Put("not saved")
	before := db.AwaitReady()
	db.Restore("first", v1alpha1.Source{BackupName: "first"}, "Reconciled")
	db.AwaitReady(before...)
	db.MustHold("saved")
}

func (e etcdStory) deleteAndResume(t *testing.T, db etcdbed.Cluster) {
	id, members := db.Status().ID, db.AwaitReady()
	db.Delete()
	e.awaitPodCount(t, e.namespace, 0)

	db.Apply("{size: 1, storage: {size: 1Gi, deletionPolicy: Delete}}")
	namesake := db.AwaitReady()[0]
	db.MustHold("")
	db.Delete()
	testbed.Eventually(t, "only the namesake's claim to go", func() error {
		claims := e.claims(t)
		if slices.Contains(claims, namesake.Storage) || slices.ContainsFunc(members, func(m v1alpha1.Member) bool { return !slices.Contains(claims, m.Storage) }) {
			return fmt.Errorf("there are %v", claims)
		}
		return nil
	})

	e.kubectl(t, "annotate", "secret", "-l", "etcd.operon.dev/id="+id, v1alpha1.UsableByAnnotation+"=db")
	db.Apply("{storage: {size: 1Gi, resume: " + id + "}}")
	db.AwaitReady()
	db.MustHold("saved")
}
