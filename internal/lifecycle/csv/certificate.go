package csv

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/pki"
)

const (
	certificateLifetime = 730 * 24 * time.Hour
	renewalMargin       = 30 * 24 * time.Hour
	// renewalCheckInterval bounds the wait for a renewal, since timers stand still while a machine sleeps.
	renewalCheckInterval = 6 * time.Hour
)

// certificates returns one for each server: what its Secret holds, or a new one if that will not do for long.
func (p *pass) certificates(ctx context.Context) (map[string]render.Certificate, error) {
	certificates := map[string]render.Certificate{}
	for _, server := range render.Servers(p.csv) {
		var secret corev1.Secret
		if err := p.cluster.Live.Get(ctx, client.ObjectKey{Namespace: p.csv.Namespace, Name: server.Secret}, &secret); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read Secret %s: %w", server.Secret, err)
		}
		certificate, renewAt, err := renewed(render.CertificateIn(&secret), server, time.Now())
		if err != nil {
			return nil, err
		}
		certificates[server.Deployment] = certificate
		p.noteRenewal(renewAt)
	}
	return certificates, nil
}

// noteRenewal has the status show the earliest renewal that the pass has met, and a pass take place then.
func (p *pass) noteRenewal(due time.Time) {
	if !p.renewal.IsZero() && p.renewal.Before(due) {
		return
	}
	p.renewal = due
	p.status.CertsRotateAt = new(metav1.NewTime(due))
	p.status.CertsLastUpdated = new(metav1.NewTime(due.Add(renewalMargin - certificateLifetime)))
	p.lookAgain(min(time.Until(due).Abs()+time.Second, renewalCheckInterval))
}

// renewed returns a certificate that is good for a server, and when it is to be renewed.
func renewed(have render.Certificate, server render.Server, now time.Time) (render.Certificate, time.Time, error) {
	if end := validUntil(have, server); end.After(now.Add(renewalMargin)) {
		return have, end.Add(-renewalMargin), nil
	}
	pair, authorities, err := pki.Rotate(pki.Request{Name: server.Service, Hosts: server.Hosts, Lifetime: certificateLifetime}, have.Authorities)
	if err != nil {
		return render.Certificate{}, time.Time{}, err
	}
	fresh := render.Certificate{KeyPair: pair, Authorities: authorities}
	return fresh, validUntil(fresh, server).Add(-renewalMargin), nil
}

// validUntil returns when a certificate ends, or the zero time if the API server would not accept it now.
func validUntil(certificate render.Certificate, server render.Server) time.Time {
	pair, err := certificate.TLS()
	if err != nil {
		return time.Time{}
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate.Authorities)
	for _, host := range server.Hosts {
		// The API server calls it by this name alone, and the certificates of older OLMs lack another.
		if !strings.HasSuffix(host, ".svc") {
			continue
		}
		if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); err != nil {
			return time.Time{}
		}
	}
	return pair.Leaf.NotAfter
}
