package fetch

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// A request is made of one repository, under one login.
type request func(repository name.Repository, options []remote.Option) error

// A contentError is a fault of the image itself, which no other login or mirror would cure.
type contentError struct{ error }

// ask tries a request on each place that may hold an image, until one succeeds. Its error gives the answer of each.
func (a *Access) ask(ctx context.Context, image Image, do request) error {
	guard := a.newGuard()
	defer guard.close()
	var answers []string
	heard := false
	for _, place := range a.places(image.named) {
		err := a.askPlace(ctx, guard, place, do)
		if err == nil {
			return nil
		}
		if fault, is := errors.AsType[contentError](err); is && ctx.Err() == nil {
			return fmt.Errorf("image %s: %w", image, fault.error)
		}
		heard = heard || !unreachable(err)
		answer := a.explainAnswer(ctx, err).Error()
		if place != image.named.Name() {
			answer = "at the mirror " + place + ", " + answer
		}
		if answers = append(answers, answer); ctx.Err() != nil {
			break
		}
	}
	err := fmt.Errorf("cannot pull image %s: %s", image, strings.Join(answers, "; "))
	if !heard && ctx.Err() == nil {
		return UnreachableError{err}
	}
	return err
}

// An UnreachableError is a pull that no registry answered. It may well succeed from elsewhere.
type UnreachableError struct{ error }

func (a *Access) repository(place string) (name.Repository, error) {
	var naming []name.Option
	if host, _, _ := strings.Cut(place, "/"); a.allowsPlainHTTP(host) {
		naming = append(naming, name.Insecure)
	}
	return name.NewRepository(place, naming...)
}

func options(guard *guard, login remote.Option) []remote.Option {
	return []remote.Option{
		login, remote.WithTransport(guard), remote.WithUserAgent("operon"),
		remote.WithRetryBackoff(remote.Backoff{Duration: 200 * time.Millisecond, Factor: 1, Steps: 2}),
	}
}

func (a *Access) askPlace(ctx context.Context, guard *guard, place string, do request) error {
	repository, err := a.repository(place)
	if err != nil {
		return err
	}
	var first error
	for _, login := range a.registryLogins(place) {
		err := do(repository, append(options(guard, login), remote.WithContext(ctx)))
		if _, faulty := errors.AsType[contentError](err); err == nil || faulty {
			return err
		}
		if first = cmp.Or(first, err); !answered(err) {
			break
		}
	}
	return first
}

// registryLogins returns each way to sign in to a repository, the most specific first.
func (a *Access) registryLogins(repository string) []remote.Option {
	var logins []remote.Option
	for _, login := range a.loginsFor(repository) {
		logins = append(logins, remote.WithAuth(&authn.Basic{Username: login.Username, Password: login.Password}))
	}
	if a.Own {
		return append(logins, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	return append(logins, remote.WithAuth(authn.Anonymous))
}

// answered reports whether an error is a registry's own verdict.
func answered(err error) bool {
	_, is := errors.AsType[*transport.Error](err)
	// Where both schemes are tried, a server that speaks TLS answers the plain request with a complaint of its own.
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return is && !distrusted
}

const secretAdvice = "; name a pull secret for it in spec.secrets"

func (a *Access) explainAnswer(ctx context.Context, err error) error {
	if ctx.Err() != nil || !answered(err) {
		return a.explain(ctx, err)
	}
	answer, _ := errors.AsType[*transport.Error](err)
	text := fmt.Sprintf("the registry answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	if len(answer.Errors) > 0 {
		text += fmt.Sprintf(" (%.40s: %.200s)", answer.Errors[0].Code, answer.Errors[0].Message)
	}
	if answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden {
		if a.LoginAdvice != "" {
			return errors.New(text + "; " + a.LoginAdvice)
		}
		text += secretAdvice
		if a.Own {
			text += ", or sign in with 'docker login'"
		}
	}
	return errors.New(text)
}

// unreachable reports whether an error says that no answer came.
func unreachable(err error) bool {
	_, is := errors.AsType[*url.Error](err)
	return is && !answered(err)
}
