package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"slices"
)

// followingTLS returns a client's settings that ask latest for the credentials and endpoints at each handshake,
// and so follow renewals and rotations. Handshakes may call latest from several goroutines at once.
func followingTLS(latest func() (*Credentials, []string)) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		// The built-in check cannot change its roots. VerifyConnection takes its place.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			credentials, endpoints := latest()
			return verifyServer(state, credentials, endpoints)
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			credentials, _ := latest()
			if credentials == nil {
				return nil, errNoCredentials
			}
			cert, err := tls.X509KeyPair(credentials.Cert, credentials.Key)
			return &cert, err
		},
	}
}

var errNoCredentials = errors.New("the cluster has no credentials for clients yet")

func verifyServer(state tls.ConnectionState, credentials *Credentials, endpoints []string) error {
	if credentials == nil || len(credentials.CA) == 0 {
		return errNoCredentials
	}
	options := x509.VerifyOptions{DNSName: state.ServerName, Roots: x509.NewCertPool(), Intermediates: poolOf(state.PeerCertificates[1:])}
	options.Roots.AppendCertsFromPEM(credentials.CA)
	leaf := state.PeerCertificates[0]
	if _, err := leaf.Verify(options); err != nil || state.ServerName != "" {
		return err
	}
	// A handshake does not tell which IP address was dialled, so the server must be good for that of some member.
	if !slices.ContainsFunc(endpoints, func(endpoint string) bool {
		u, err := url.Parse(endpoint)
		return err == nil && net.ParseIP(u.Hostname()) != nil && leaf.VerifyHostname(u.Hostname()) == nil
	}) {
		return errors.New("the server's certificate is for none of the cluster's IP addresses")
	}
	return nil
}
