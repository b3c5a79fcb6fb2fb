package etcd

import (
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/operon-dev/operon/instance"
)

// A memberTrust is what a member was last given.
type memberTrust struct {
	// IssuedAt is when it last got certificates, and Serial is that of the [keys] then.
	IssuedAt time.Time `json:"issuedAt,omitzero"`
	Serial   int       `json:"serial,omitempty"`
	// The rest is as of its last start.
	Epoch         int  `json:"epoch,omitempty"`
	PlaintextPeer bool `json:"plaintextPeer,omitempty"`
}

func schemeOf(plaintext bool) string {
	if plaintext {
		return "http://"
	}
	return "https://"
}

// clientURL is empty for an instance that has no addresses.
func (r *record) clientURL(inst instance.Instance) string {
	if address := inst.Addresses[clientPort].Advertise; address != "" {
		return schemeOf(r.Keys.Active[clientSide].Plaintext) + address
	}
	return ""
}

func (r *record) peerURL(inst instance.Instance) string {
	return schemeOf(r.Keys.plaintextPeer(inst.Name)) + inst.Addresses[peerPort].Advertise
}

func (k *keys) plaintextPeer(name string) bool {
	return k.Active[peerSide].Plaintext != slices.Contains(k.Lagging, name)
}

// hostOf returns the name or address under which a side of the instance is reached. It is empty if there is none yet.
func hostOf(inst instance.Instance, of side) string {
	host, _, _ := net.SplitHostPort(inst.Addresses[[...]string{peerSide: peerPort, clientSide: clientPort}[of]].Advertise)
	return host
}

// listeners are the flags and files with which a member serves.
type listeners struct {
	flags []string
	files map[string][]byte
	trust memberTrust
}

// secure returns a member's listeners, with new certificates. An instance that is running is taken to stay so.
func (r *record) secure(server version, inst instance.Instance, now time.Time) (listeners, error) {
	k, accepted := &r.Keys, r.Keys.stance()
	trust := memberTrust{Epoch: k.Epoch, PlaintextPeer: k.plaintextPeer(inst.Name)}
	if m := r.member(inst.Name); m != nil && inst.State == instance.Running {
		trust = m.Trust
	}
	trust.IssuedAt, trust.Serial = now, k.Serial

	// etcd tells the two apart on one port, which lets clients move from one to the other at their own pace.
	var clientURLs []string
	if !k.securing(clientSide).Plaintext {
		clientURLs = append(clientURLs, "https://"+inst.Addresses[clientPort].Listen)
	}
	if accepted.plaintextClients {
		clientURLs = append(clientURLs, "http://"+inst.Addresses[clientPort].Listen)
	}
	l := listeners{trust: trust, files: map[string][]byte{}, flags: []string{
		"--listen-client-urls=" + strings.Join(clientURLs, ","),
		"--advertise-client-urls=" + r.clientURL(inst),
		"--listen-peer-urls=" + schemeOf(k.plaintextPeer(inst.Name)) + inst.Addresses[peerPort].Listen,
		"--initial-advertise-peer-urls=" + r.peerURL(inst),
	}}
	if accepted.namedPeers {
		l.flags = append(l.flags, skipAddressCheck(server))
	}
	return l, errors.Join(
		l.certify(inst, clientSide, k.securing(clientSide), accepted.clientRoots, k.Names, now),
		l.certify(inst, peerSide, k.securing(peerSide), accepted.peerRoots, nil, now),
	)
}

func skipAddressCheck(server version) string {
	if server.minor() == 5 {
		return "--experimental-peer-skip-client-san-verification"
	}
	return "--peer-skip-client-san-verification"
}

// certify adds one side's certificates. The flags are the same for every source, so that new files suffice to change it.
// A member calls its peers, and on the client side itself, for the JSON gateway.
func (l *listeners) certify(inst instance.Instance, of side, from source, roots, names []string, now time.Time) error {
	if from.Plaintext {
		return nil
	}
	host := hostOf(inst, of)
	if host == "" {
		return fmt.Errorf("instance %s has no address to certify", inst.Name)
	}
	server, serverErr := from.serverPair(inst.Name, append([]string{host}, names...), now)
	caller, callerErr := from.callerPair(inst.Name, leafLifetime, now)

	prefix, rootsFile, serverFile, callerFile := "--", "client-ca.crt", "server.pem", "gateway.pem"
	if of == peerSide {
		prefix, rootsFile, serverFile, callerFile = "--peer-", "peer-ca.crt", "peer.pem", "peer-client.pem"
	}
	// A certificate and its key share a file: etcd rereads both at each handshake, and must never find one renewed without the other.
	l.files[rootsFile] = bundleOf(roots)
	l.files[serverFile] = slices.Concat(server.Cert, server.Key)
	l.files[callerFile] = slices.Concat(caller.Cert, caller.Key)
	l.flags = append(l.flags,
		prefix+"client-cert-auth",
		prefix+"trusted-ca-file="+path.Join(inst.FilesDir, rootsFile),
		prefix+"cert-file="+path.Join(inst.FilesDir, serverFile),
		prefix+"key-file="+path.Join(inst.FilesDir, serverFile),
		prefix+"client-cert-file="+path.Join(inst.FilesDir, callerFile),
		prefix+"client-key-file="+path.Join(inst.FilesDir, callerFile),
	)
	return errors.Join(serverErr, callerErr)
}

// credentials are nil until clients may write.
func (r *record) credentials() *Credentials {
	switch {
	case !r.bootstrapped():
		return nil
	case r.Keys.securing(clientSide).Plaintext:
		return &Credentials{}
	}
	return &Credentials{CA: bundleOf(r.Keys.stance().serverRoots), Cert: r.Keys.Client.Cert, Key: r.Keys.Client.Key}
}
