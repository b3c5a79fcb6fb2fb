package serving

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/operon-dev/operon/internal/declared"
)

type endless struct{}

func (endless) Read(into []byte) (int, error) { return len(into), nil }

func TestARequestIsBounded(t *testing.T) {
	for _, c := range []struct {
		rule         string
		stated, read int64
		status       int
	}{
		{"one that states too great a length is refused unread", maxRequestSize + 1, 0, http.StatusRequestEntityTooLarge},
		{"one that states none is cut off", -1, maxRequestSize, http.StatusBadRequest},
	} {
		s, err := New(Options{Address: ":9443"})
		if err != nil {
			t.Fatal(err)
		}
		var read int64
		s.Register(declared.ConversionPath, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if read, err = io.Copy(io.Discard, request.Body); err != nil {
				w.WriteHeader(http.StatusBadRequest)
			}
		}))
		request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodPost, declared.ConversionPath, endless{}), httptest.NewRecorder()
		request.ContentLength = c.stated
		s.WebhookMux().ServeHTTP(answer, request)
		if answer.Code != c.status || read != c.read {
			t.Errorf("%s: the status is %d, after %d bytes", c.rule, answer.Code, read)
		}
	}
}
