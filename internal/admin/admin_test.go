package admin

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/resolve"
)

var fixtures = bundletest.Folders(
	bundletest.Bundle{Package: "any", Version: "1.0.0", Owns: []string{"Thing"}},
	bundletest.Bundle{Package: "global", Version: "1.0.0", Modes: []string{"AllNamespaces"}},
	bundletest.Bundle{Package: "own", Version: "1.0.0", Modes: []string{"OwnNamespace"}},
	bundletest.Bundle{Package: "single", Version: "1.0.0", Modes: []string{"SingleNamespace"}},
	bundletest.Bundle{Package: "needs-global", Version: "1.0.0", Needs: []string{"global"}},
	bundletest.Bundle{Package: "torn", Version: "1.0.0", Needs: []string{"global"}, Modes: []string{"OwnNamespace"}},
	bundletest.Bundle{Package: "user", Version: "1.0.0", NeedsKinds: []string{"Thing"}},
)

// installed returns a fixture as the manager would have installed it.
func installed(t *testing.T, pkg, namespace, target string) *record {
	t.Helper()
	b, err := bundle.Read(fixtures, path.Join(pkg, "1.0.0"))
	if err != nil {
		t.Fatal(err)
	}
	csv, err := render.CSV(b, olm.Group{Namespace: namespace, Targets: []string{target}}, "")
	if err != nil {
		t.Fatal(err)
	}
	return &record{pkg: pkg, namespace: namespace, csvs: []*v1alpha1.ClusterServiceVersion{csv}}
}

func subscribed(name, pkg, channel string) *record {
	return &record{pkg: pkg, namespace: "ns", subscriptions: []*v1alpha1.Subscription{{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "ns"},
		Spec:       &v1alpha1.SubscriptionSpec{Package: pkg, Channel: channel, CatalogSource: "c", CatalogSourceNamespace: "olm", StartingCSV: pkg + ".v1.0.0"},
	}}}
}

func TestDecideInstall(t *testing.T) {
	index, err := catalog.Open(t.Context(), fixtures)
	if err != nil {
		t.Fatal(err)
	}
	group := func(targets ...string) *operatorsv1.OperatorGroup {
		return &operatorsv1.OperatorGroup{ObjectMeta: metav1.ObjectMeta{Namespace: "ns"}, Spec: operatorsv1.OperatorGroupSpec{TargetNamespaces: targets}}
	}
	for _, test := range []struct {
		rule, pkg string
		group     *operatorsv1.OperatorGroup
		other     *record
		watch     []string
		want      string
	}{
		{rule: "a new group is as narrow as can be", pkg: "any", want: "create OperatorGroup [ns], create Subscription"},
		{rule: "and as wide as a dependency needs", pkg: "needs-global", want: "create OperatorGroup [], create Subscription"},
		{rule: "a group that fits is used", pkg: "single", group: group("other"), want: "create Subscription"},
		{rule: "a misfit is sent to the global group", pkg: "global", group: group("ns"), want: "install it for all namespaces: operon install global"},
		{rule: "or to its own namespace", pkg: "own", group: group(), want: "operon install own -n own"},
		{rule: "targets are never guessed", pkg: "single", want: "operon install single -n NAMESPACE --watch OTHER"},
		{rule: "but can be named", pkg: "single", watch: []string{"other", "other"}, want: "create OperatorGroup [other], create Subscription"},
		{rule: "as can all namespaces", pkg: "any", watch: []string{"*"}, want: "create OperatorGroup [], create Subscription"},
		{rule: "not both at once", pkg: "any", watch: []string{"*", "a"}, want: "give one or the other"},
		{rule: "they must fit the install modes", pkg: "own", watch: []string{"a", "b"}, want: "takes install mode MultiNamespace, but own.v1.0.0 supports OwnNamespace only; give it a namespace of its own: operon install own -n own"},
		{rule: "a group that has them is used", pkg: "single", group: group("other"), watch: []string{"other"}, want: "create Subscription"},
		{rule: "one that has others is not changed", pkg: "any", group: group(), watch: []string{"ns"}, want: "to have any watch namespace ns, name another namespace with -n"},
		{rule: "dependencies must fit too", pkg: "torn", want: "install the dependencies first, each where it fits"},
		{rule: "a global operator serves as a dependency", pkg: "needs-global", other: installed(t, "global", "b", ""), want: "create OperatorGroup [ns], create Subscription"},
		{rule: "the package in another namespace is not this install", pkg: "any", group: group("ns"), other: installed(t, "any", "b", "b"), want: "create Subscription"},
		{rule: "an interrupted install is resumed", pkg: "any", group: group(), other: subscribed("mine", "any", "stable"), want: ""},
		{rule: "a Subscription that has installed nothing is corrected", pkg: "any", group: group(), other: subscribed("mine", "any", "stabel"), want: "update Subscription"},
		{rule: "another's Subscription is left alone", pkg: "any", group: group(), other: subscribed("any", "own", ""), want: "is for another package, own; rename it, or choose another namespace with -n"},
	} {
		s := &site{namespace: "ns", exists: true, group: test.group, state: resolve.State{Sources: []resolve.Source{{Name: "c", Namespace: "olm", Catalog: index}}}}
		if test.other != nil {
			s.records = []*record{test.other}
		}
		var plan Installation
		err := plan.decide(t.Context(), InstallRequest{Package: test.pkg, Channel: "stable", Watch: test.watch}, s)
		var changes []string
		for _, c := range plan.Changes {
			text := c.Verb + " " + c.Object.Kind
			if group, ok := c.object.(*operatorsv1.OperatorGroup); ok {
				text += fmt.Sprint(" ", group.Spec.TargetNamespaces)
			}
			changes = append(changes, text)
		}
		got := strings.Join(changes, ", ")
		if err == nil && got != test.want || err != nil && (test.want == "" || !strings.HasSuffix(err.Error(), test.want)) {
			t.Errorf("%s: got %q, %v; want %q", test.rule, got, err, test.want)
		}
	}
}

func TestDependentsBlockRemoval(t *testing.T) {
	user, global, local, far := installed(t, "user", "a", "a"), installed(t, "any", "operators", ""), installed(t, "any", "a", "a"), installed(t, "any", "b", "b")
	named, naming := installed(t, "global", "operators", ""), installed(t, "needs-global", "a", "a")
	upgrading := installed(t, "own", "a", "a")
	upgrading.csvs = append(upgrading.csvs, user.csv())
	for _, test := range []struct {
		rule       string
		going, all []*record
		refused    bool
	}{
		{"a provider that watches the dependent is needed", []*record{global}, []*record{user, global}, true},
		{"so is a package that watches it", []*record{named}, []*record{naming, named}, true},
		{"another tenant's is not", []*record{far}, []*record{user, far}, false},
		{"nor does it stand in", []*record{local}, []*record{user, local, far}, true},
		{"a second provider does", []*record{local}, []*record{user, local, global}, false},
		{"a release that may yet come back counts", []*record{global}, []*record{upgrading, global}, true},
		{"both may go together", []*record{user, local}, []*record{user, local}, false},
	} {
		if err := checkDependents(test.going, test.all); (err != nil) != test.refused {
			t.Errorf("%s: got %v", test.rule, err)
		}
	}
}

func TestOnlyLastingPodFaultsAreObstacles(t *testing.T) {
	for _, test := range []struct {
		reason   string
		restarts int32
		obstacle bool
	}{
		{"ContainerCreating", 0, false}, {"ErrImagePull", 0, false}, {"CrashLoopBackOff", 1, false},
		{"ImagePullBackOff", 0, true}, {"CreateContainerConfigError", 0, true}, {"CrashLoopBackOff", crashesToBelieve, true},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{RestartCount: test.restarts, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: test.reason}}},
		}}}
		if got := podObstacle(pod); (got != "") != test.obstacle {
			t.Errorf("%s after %d restarts: got %q", test.reason, test.restarts, got)
		}
	}
}

func TestAwait(t *testing.T) {
	failing, working, done := look{state: "broken", patience: patience}, look{state: "working"}, look{done: true}
	for _, test := range []struct {
		rule         string
		first, later look
		err          error
		want         string
	}{
		{rule: "a passing failure is waited out", first: failing, later: done, want: "[broken] <nil>"},
		{rule: "so is a server that is away", err: errors.New("refused"), later: done, want: "[refused] <nil>"},
		{rule: "a lasting failure ends the wait", first: working, later: failing, want: "[working broken] broken"},
		{rule: "a timeout names the last state", first: failing, later: working, want: "[broken working] context deadline exceeded; the last state was: working"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			start := time.Now()
			var told []string
			err := await(ctx, func(phrase string) { told = append(told, phrase) }, func() (look, error) {
				if time.Since(start) < patience/2 {
					return test.first, test.err
				}
				return test.later, nil
			})
			if got := fmt.Sprint(told, err); got != test.want {
				t.Errorf("%s: got %s, want %s", test.rule, got, test.want)
			}
		})
	}
}
