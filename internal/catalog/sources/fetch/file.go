package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

const maxRedirects = 5

// Get returns a file from a web server, if it has no more than limit bytes.
// A login in the URL is sent to that URL's host alone.
func (a *Access) Get(ctx context.Context, address *url.URL, limit int64) ([]byte, error) {
	data, err := a.get(ctx, address, limit)
	if err != nil {
		return nil, fmt.Errorf("cannot download %s: %w", Redacted(address), a.explain(ctx, err))
	}
	return data, nil
}

// Redacted returns a URL without its login and its query, which may be a signature.
func Redacted(address *url.URL) string {
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

func (a *Access) get(ctx context.Context, address *url.URL, limit int64) ([]byte, error) {
	guard := a.newGuard()
	defer guard.close()
	// The client by itself would pass a login on to another port or a subdomain, and the whole URL as the referrer.
	prepare := func(request *http.Request) {
		request.Header = http.Header{"User-Agent": {"operon"}}
		if password, _ := address.User.Password(); address.User != nil && request.URL.Host == address.Host {
			request.SetBasicAuth(address.User.Username(), password)
		} else if logins := a.loginsFor(request.URL.Host + request.URL.Path); len(logins) > 0 {
			request.SetBasicAuth(logins[0].Username, logins[0].Password)
		}
	}
	client := http.Client{Transport: guard, CheckRedirect: func(request *http.Request, earlier []*http.Request) error {
		if len(earlier) > maxRedirects {
			return fmt.Errorf("it redirects more often than the limit of %d", maxRedirects)
		} else if address.Scheme == "https" && request.URL.Scheme != "https" {
			return errors.New("it redirects from HTTPS to plain HTTP")
		}
		prepare(request)
		return nil
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	prepare(request)
	// Some servers label a .tgz as gzip-encoded. Asking for nothing keeps the transport from unpacking it.
	guard.direct.DisableCompression, guard.proxied.DisableCompression = true, true
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, fmt.Errorf("the server answered %d %s; %s", status, http.StatusText(status), cmp.Or(a.LoginAdvice, "it needs a login"))
	case status != http.StatusOK:
		return nil, fmt.Errorf("the server answered %d %s", status, http.StatusText(status))
	case response.ContentLength > limit:
		return nil, tooLarge(limit)
	}
	return readUpTo(response.Body, limit)
}

func readUpTo(content io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(content, limit+1))
	if int64(len(data)) > limit {
		return nil, tooLarge(limit)
	}
	return data, err
}

func tooLarge(limit int64) error {
	return contentError{fmt.Errorf("it is larger than the limit of %d MiB", limit>>20)}
}
