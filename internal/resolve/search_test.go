package resolve

import (
	"testing"
	"time"

	"github.com/operon-dev/operon/internal/bundle"
)

func TestAnOverdueSearchGivesUp(t *testing.T) {
	state := State{Installed: []bundle.Summary{{Name: "app.v2", Package: "app"}}}
	request := Request{Package: "app", Stored: &bundle.Summary{Name: "app.v1", Package: "app"}}
	if result, err := Resolve(request, state); err != nil || len(result.Steps) != 1 {
		t.Fatalf("in time: got %+v, %v", result, err)
	}
	overdue := newSearch(state)
	overdue.deadline = time.Now().Add(-time.Second)
	const want = "gave up on app after 60 seconds of looking for its dependencies; pin a version, or install some of them first"
	if _, err := overdue.answer(request); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
