package main

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/operon-dev/operon/examples/wiki/api/v1"
	"github.com/operon-dev/operon/operator/operatortest"
)

func TestMain(m *testing.M) { operatortest.Main(m) }

func newWiki() *v1.Wiki {
	return &v1.Wiki{ObjectMeta: metav1.ObjectMeta{Name: "team"}, Spec: v1.WikiSpec{Title: "Notes"}}
}

func TestTheWikiIsMigratedAndHealthyBeforeItHasAnAddress(t *testing.T) {
	t.Parallel()
	env := operatortest.Start(t, op, operatortest.HoldPods())
	wiki := newWiki()
	env.Create(wiki)
	env.Await(wiki, "Reconciling", "HookRunning")
	env.MakeReady(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "team-migrate"}})
	if env.Await(wiki, "Reconciling", "ChildNotReady"); wiki.Status.Address != "" {
		t.Errorf("it is at %s before it serves", wiki.Status.Address)
	}
	env.MakeReady(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "team"}})
	if env.AwaitReady(wiki); wiki.Status.Address != "http://team" || wiki.Status.Version != "1.0.0" {
		t.Errorf("its status is %+v", wiki.Status)
	}
}

// The kit fails a run in which the hook's Job is made more often than without the fault.
func TestSurvivesFaults(t *testing.T) {
	t.Parallel()
	operatortest.Explore(t, op, func(s *operatortest.Scenario) {
		wiki := newWiki()
		// A wiki that starts with the later title has a shorter history, which is in Secrets.
		s.Ignore(&corev1.Secret{})
		s.Ignore(wiki, "status.revision")

		s.Create(wiki)
		s.AwaitReady(wiki)
		s.Change(wiki, func() { wiki.Spec.Title = "Minutes" })
		s.AwaitReady(wiki)

		passwords := map[string]string{}
		s.Invariant("the password stays", func() error {
			var secret corev1.Secret
			if err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(wiki), &secret); err != nil {
				return client.IgnoreNotFound(err)
			}
			owner, password := string(secret.OwnerReferences[0].UID), string(secret.Data["PASSWORD"])
			if first, seen := passwords[owner]; seen && first != password {
				return errors.New("it has changed")
			}
			passwords[owner] = password
			return nil
		})
	}, operatortest.Sample(20))
}
