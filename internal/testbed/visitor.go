package testbed

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// A Visitor uses a console as a browser with no scripts does: it keeps cookies, and follows redirects.
type Visitor struct {
	*http.Client
	// Header goes with each request. Its Host replaces that of the origin.
	Header http.Header

	t      testing.TB
	origin string
}

// NewVisitor waits until the console of a link answers. It does not open the link.
func NewVisitor(t testing.TB, link string) *Visitor {
	t.Helper()
	jar, _ := cookiejar.New(nil) // it has no way to fail
	origin, _, _ := strings.Cut(link, "/?")
	v := &Visitor{Client: &http.Client{Jar: jar, Transport: &http.Transport{}, Timeout: Patience}, Header: http.Header{}, t: t, origin: origin}
	t.Cleanup(v.CloseIdleConnections)
	Eventually(t, "the console", func() error {
		_, err := v.try(http.MethodGet, "/assets/logo.svg", "")
		return err
	})
	return v
}

// A Page is the answer at the end of the redirects.
type Page struct {
	Status int
	Header http.Header
	URL    *url.URL
	Text   string

	t testing.TB
}

// Get opens a path, or a link that begins with the origin.
func (v *Visitor) Get(path string) Page {
	v.t.Helper()
	return v.send(http.MethodGet, strings.TrimPrefix(path, v.origin), "")
}

// Post sends a form, whose fields are names and values in turn.
func (v *Visitor) Post(path string, fields ...string) Page {
	v.t.Helper()
	form := url.Values{}
	for pair := range slices.Chunk(fields, 2) {
		form.Add(pair[0], pair[1])
	}
	return v.send(http.MethodPost, path, form.Encode())
}

func (v *Visitor) send(method, path, body string) Page {
	v.t.Helper()
	page, err := v.try(method, path, body)
	if err != nil {
		v.t.Fatal(err)
	}
	return page
}

func (v *Visitor) try(method, path, body string) (Page, error) {
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.origin+path, strings.NewReader(body))
	if err != nil {
		return Page{}, err
	}
	request.Header, request.Host = v.Header.Clone(), v.Header.Get("Host")
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := v.Do(request)
	if err != nil {
		return Page{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Page{response.StatusCode, response.Header, response.Request.URL, string(text), v.t}, err
}

// Expect fails the test unless the page has a status and each of some phrases.
func (p Page) Expect(status int, phrases ...string) Page {
	p.t.Helper()
	if p.Status != status || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(p.Text, phrase) }) {
		p.t.Errorf("%s gives %d, want %d and %q:\n%.6000s", p.URL.Path, p.Status, status, phrases, p.Text)
	}
	return p
}
