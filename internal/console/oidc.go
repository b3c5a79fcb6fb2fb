package console

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const (
	callbackPath = "/oidc/callback"
	// attemptCookie ties the provider's answer to the browser that asked for it.
	attemptCookie   = "operon-signin"
	attemptLifetime = 10 * time.Minute
	providerTime    = 20 * time.Second
)

// A provider is the OIDC one, as it describes itself.
type provider struct {
	client   *http.Client
	config   oauth2.Config
	verifier *oidc.IDTokenVerifier
}

// discover asks at each sign-in, so that a provider which is down keeps nobody from using a token.
func (d *sharedDoor) discover(ctx context.Context) (*provider, error) {
	secret, errSecret := d.credential("client-secret")
	authority, errAuthority := d.credential("ca.crt")
	if err := errors.Join(errSecret, errAuthority); err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(authority)
	p := &provider{client: &http.Client{Timeout: providerTime, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}}}
	described, err := oidc.NewProvider(oidc.ClientContext(ctx, p.client), d.Issuer)
	var supported struct {
		Scopes []string `json:"scopes_supported"`
	}
	if err == nil {
		err = described.Claims(&supported)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the provider %s: %w", d.Issuer, err)
	}
	// The API server may name users by their email or profile, and take their groups. A provider may refuse a scope that it lacks.
	scopes := slices.DeleteFunc([]string{"email", "profile", "groups", oidc.ScopeOfflineAccess}, func(scope string) bool { return !slices.Contains(supported.Scopes, scope) })
	p.verifier = described.Verifier(&oidc.Config{ClientID: d.ClientID})
	p.config = oauth2.Config{
		ClientID: d.ClientID, ClientSecret: strings.TrimSpace(string(secret)), Endpoint: described.Endpoint(),
		RedirectURL: d.URL + callbackPath, Scopes: append([]string{oidc.ScopeOpenID}, scopes...),
	}
	return p, nil
}

func (d *sharedDoor) startOIDC(w http.ResponseWriter, r *http.Request) (string, error) {
	next := r.FormValue("next")
	p, err := d.discover(r.Context())
	if err != nil {
		return next, err
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	d.setCookie(w, r, attemptCookie, url.Values{"state": {state}, "nonce": {nonce}, "verifier": {verifier}, "next": {next}}.Encode(), attemptLifetime)
	http.Redirect(w, r, p.config.AuthCodeURL(state, oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier)), http.StatusSeeOther)
	return next, nil
}

func (d *sharedDoor) finishOIDC(w http.ResponseWriter, r *http.Request) (string, error) {
	var attempt url.Values
	if cookie, err := r.Cookie(attemptCookie); err == nil {
		attempt, _ = url.ParseQuery(cookie.Value) // what it lacks is refused below
	}
	d.setCookie(w, r, attemptCookie, "", -time.Second)
	next := attempt.Get("next")
	if state := attempt.Get("state"); state == "" || state != r.FormValue("state") {
		return "", fmt.Errorf("that sign-in was not begun in this browser at %s, or took too long; try again", d.URL)
	} else if refusal := r.FormValue("error"); refusal != "" {
		return next, fmt.Errorf("the provider refused: %s %s", refusal, r.FormValue("error_description"))
	}
	p, err := d.discover(r.Context())
	if err != nil {
		return next, err
	}
	granted, err := p.config.Exchange(oidc.ClientContext(r.Context(), p.client), r.FormValue("code"), oauth2.VerifierOption(attempt.Get("verifier")))
	first, nonce, err := p.identityOf(granted, err)
	if err != nil {
		return next, err
	} else if nonce != attempt.Get("nonce") {
		return next, errors.New("the provider's token is for another sign-in; try again")
	}
	return next, d.signIn(w, r, oauth2.ReuseTokenSource(first, &refresher{p, granted.RefreshToken}), next)
}

// identityOf returns the ID token of a grant as a bearer token, which is how the API server takes it.
func (p *provider) identityOf(granted *oauth2.Token, failure error) (token *oauth2.Token, nonce string, err error) {
	if refusal, is := errors.AsType[*oauth2.RetrieveError](failure); is { // its text may have the whole answer
		return nil, "", fmt.Errorf("the provider gave no token: %s %s", refusal.Response.Status, refusal.ErrorCode)
	} else if failure != nil {
		return nil, "", fmt.Errorf("the provider gave no token: %w", failure)
	}
	raw, _ := granted.Extra("id_token").(string)
	identity, err := p.verifier.Verify(context.Background(), raw)
	if err != nil {
		return nil, "", fmt.Errorf("the provider's ID token is not valid: %w", err)
	}
	return &oauth2.Token{AccessToken: raw, Expiry: identity.Expiry}, identity.Nonce, nil
}

// A refresher gets the next ID token. Its callers take turns.
type refresher struct {
	*provider
	refreshToken string
}

func (r *refresher) Token() (*oauth2.Token, error) {
	granted, err := r.config.TokenSource(oidc.ClientContext(context.Background(), r.client), &oauth2.Token{RefreshToken: r.refreshToken}).Token()
	if err == nil {
		r.refreshToken = granted.RefreshToken
	}
	token, _, err := r.identityOf(granted, err)
	return token, err
}
