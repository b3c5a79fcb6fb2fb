package console

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/olm"
)

const (
	// taskTime lets a release use up its deadline, and the last good one come back.
	taskTime     = 3 * olm.DefaultDeadline
	mostTasks    = 20
	mostProgress = 200
)

// A task is a change that goes on after its request, since it waits for the manager.
type task struct {
	id string
	mu sync.Mutex
	taskState
}

type taskState struct {
	Title    string
	Progress []string
	Done     bool
	// Result is a sentence, unless there is a Failure.
	Result  string
	Failure error
	// Next leads to the operator, or to the list that it has left.
	Next, NextLabel string
}

func (t *task) state() taskState {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.taskState
}

// start runs a task with the user's rights, and leads the browser to its page.
func (v *visit) start(state taskState, work func(context.Context, admin.Progress) (result string, err error)) error {
	t := &task{id: rand.Text(), taskState: state}
	if !v.user.add(t) {
		return &problem{status: http.StatusTooManyRequests, Title: "Too much is under way", Detail: fmt.Sprintf("%d of your changes have yet to end", mostTasks), Advice: "Try again once one has."}
	}
	v.server.tasks.Go(func() {
		ctx, cancel := context.WithTimeoutCause(v.server.background, taskTime, fmt.Errorf("gave up waiting after %s; the manager goes on", taskTime))
		defer cancel()
		result, err := work(ctx, func(phrase string) {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.Progress = append(t.Progress[max(len(t.Progress)-mostProgress, 0):], phrase)
		})
		t.mu.Lock()
		defer t.mu.Unlock()
		t.Done, t.Result, t.Failure = true, result, err
	})
	return v.redirect(link(pathOf("tasks", t.id), "ns", v.NS()))
}

// add makes room by forgetting the oldest task that has ended. It reports false if none has.
func (u *user) add(t *task) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.tasks) >= mostTasks {
		at := slices.IndexFunc(u.tasks, func(t *task) bool { return t.state().Done })
		if at < 0 {
			return false
		}
		u.tasks = slices.Delete(u.tasks, at, at+1)
	}
	u.tasks = append(u.tasks, t)
	return true
}

func taskPage(v *visit) error {
	v.user.mu.Lock()
	tasks := slices.Clone(v.user.tasks)
	v.user.mu.Unlock()
	at := slices.IndexFunc(tasks, func(t *task) bool { return t.id == v.PathValue("id") })
	if at < 0 {
		return v.redirect(link("/installed", "ns", v.NS())) // that shows what has come of it
	}
	state := tasks[at].state()
	if !state.Done {
		v.Live = 1
	}
	return v.show("task", state.Title, state)
}

// A preview is a plan that the user is to confirm.
type preview struct {
	// Failure is why it cannot be carried out.
	Failure error
	// Seal stands for what is shown. Outdated is set if the user confirmed something else.
	Seal     string
	Outdated bool
}

// confirmed reports whether the request confirms a plan that can be carried out, and whose substance is as it was shown.
func (p *preview) confirmed(v *visit, substance ...any) bool {
	text, _ := json.Marshal(substance) // plans are printed as JSON too
	p.Seal = fmt.Sprintf("%.12x", sha256.Sum256(text))
	p.Outdated = v.Method == http.MethodPost && v.PostFormValue("seal") != p.Seal
	return v.Method == http.MethodPost && !p.Outdated && p.Failure == nil
}
