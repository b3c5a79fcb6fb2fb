package ssh

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// A trust says which keys a host may show: the pinned ones if there are any, and otherwise those in a file.
// Nothing is trusted on first use.
type trust struct {
	pinned     []ssh.PublicKey
	knownHosts string
}

// A hostKeyError is worded for a person as it is.
type hostKeyError struct{ error }

const (
	// compareOnHost is how a person tells a new key from an impostor's.
	compareOnHost = `compare with "ssh-keygen -lf" of the keys in /etc/ssh on the host`
	wrongKey      = "wrong host key: it shows %s, which is not %s. Someone may be posing as the host; if it was reinstalled, " +
		compareOnHost + ", and put the new key in the old one's place"
)

// checker returns the test of a host's key, and the algorithms to ask for. Without those a host may show a key of
// another type than the known one. The file is read each time, so that mending it takes no restart.
func (t trust) checker(address string) (ssh.HostKeyCallback, []string, error) {
	if len(t.pinned) > 0 {
		return t.checkPinned, preferring(t.pinned, false), nil
	}
	content, err := readFile(t.knownHosts)
	var check ssh.HostKeyCallback
	if err == nil {
		check, err = parseKnownHosts(t.knownHosts, content)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the known hosts: %w; make that file, or pin the host's key", err)
	}

	// The known keys are learned by having a key refused.
	var keys []ssh.PublicKey
	certified, lines := false, strings.Split(withoutBOM(content), "\n")
	if refusal, ok := errors.AsType[*knownhosts.KeyError](check(address, &net.TCPAddr{}, noKey{})); ok {
		for _, known := range refusal.Want {
			if known.Line <= len(lines) && strings.HasPrefix(strings.TrimSpace(lines[known.Line-1]), "@cert-authority") {
				certified = true
			} else {
				keys = append(keys, known.Key)
			}
		}
	}
	return func(host string, remote net.Addr, key ssh.PublicKey) error {
		return t.explain(address, key, check(host, remote, key))
	}, preferring(keys, certified), nil
}

// parseKnownHosts makes up for package knownhosts, which reads only files, and takes a BOM for part of a host's name.
func parseKnownHosts(file, content string) (ssh.HostKeyCallback, error) {
	if withoutBOM(content) == content {
		return knownhosts.New(file)
	}
	clean, err := os.CreateTemp("", "known_hosts")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(clean.Name()) }()
	_, err = clean.WriteString(withoutBOM(content))
	if err := errors.Join(err, clean.Close()); err != nil {
		return nil, err
	}
	return knownhosts.New(clean.Name())
}

func (t trust) checkPinned(_ string, _ net.Addr, key ssh.PublicKey) error {
	if slices.ContainsFunc(t.pinned, func(pinned ssh.PublicKey) bool { return bytes.Equal(pinned.Marshal(), key.Marshal()) }) {
		return nil
	}
	return hostKeyError{fmt.Errorf(wrongKey, fingerprint(key), "among its pinned keys")}
}

func (t trust) explain(address string, key ssh.PublicKey, err error) error {
	refusal, refused := errors.AsType[*knownhosts.KeyError](err)
	switch {
	case err == nil:
		return nil
	case !refused:
		return hostKeyError{fmt.Errorf("wrong host key: it shows %s, which %s does not allow: %w", fingerprint(key), t.knownHosts, err)}
	case len(refusal.Want) > 0:
		return hostKeyError{fmt.Errorf(wrongKey, fingerprint(key), fmt.Sprintf("the key at %s:%d", t.knownHosts, refusal.Want[0].Line))}
	}
	host, port, _ := net.SplitHostPort(address)
	return hostKeyError{fmt.Errorf(`unknown host key: it shows %s. First %s; then pin it, or add the output of "ssh-keyscan -p %s %s" to %s`,
		fingerprint(key), compareOnHost, port, host, t.knownHosts)}
}

func fingerprint(key ssh.PublicKey) string { return key.Type() + " " + ssh.FingerprintSHA256(key) }

// preferring orders the algorithms so that the known keys' come first. The others follow, so that a host which has
// none of those gets as far as showing its key, for the error to quote.
func preferring(keys []ssh.PublicKey, certified bool) []string {
	var first, rest []string
	for _, algorithm := range ssh.SupportedAlgorithms().HostKeys {
		keyType := algorithm
		if algorithm == ssh.KeyAlgoRSASHA256 || algorithm == ssh.KeyAlgoRSASHA512 {
			keyType = ssh.KeyAlgoRSA
		}
		switch certificate := strings.Contains(algorithm, "-cert-"); {
		case certificate && certified, slices.ContainsFunc(keys, func(key ssh.PublicKey) bool { return key.Type() == keyType }):
			first = append(first, algorithm)
		case !certificate:
			rest = append(rest, algorithm)
		}
	}
	return append(first, rest...)
}

// noKey is a key that no file has.
type noKey struct{}

func (noKey) Type() string                        { return "none" }
func (noKey) Marshal() []byte                     { return nil }
func (noKey) Verify([]byte, *ssh.Signature) error { return errors.ErrUnsupported }
