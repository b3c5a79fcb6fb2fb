//go:build linux

package ssh

import (
	"crypto/rand"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

func TestHostKeys(t *testing.T) {
	t.Parallel()
	s, authority := newSite(t, 1), newSigner()
	server := s.servers["a"]
	certificate := &ssh.Certificate{Key: server.key.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"127.0.0.1"}, ValidBefore: ssh.CertTimeInfinity}
	must(t, certificate.SignCert(rand.Reader, authority))
	server.config.AddHostKey(got(ssh.NewCertSigner(certificate, server.key)))
	server.set(up) // This publishes the change to the server's goroutines.
	name, right, wrong := knownhosts.Normalize(server.address), keyLine(server.key), keyLine(newSigner())

	for _, test := range []struct {
		name       string
		pinned     []string
		knownHosts string
		want       []string
	}{
		{name: "one of the pinned keys", pinned: []string{wrong, "\ufeff" + strings.TrimSpace(right) + " root@a\r\n"}},
		{name: "a known key", knownHosts: "# Hosts\r\n\r\n" + name + " " + strings.TrimSpace(right) + "\r\n"},
		{name: "a known key in a file with a BOM", knownHosts: "\ufeff" + name + " " + right},
		{name: "a hashed name", knownHosts: knownhosts.HashHostname(name) + " " + right},
		{name: "a known authority", knownHosts: "@cert-authority " + name + " " + keyLine(authority)},
		{name: "a wrong pin, whatever the file says", pinned: []string{wrong}, knownHosts: name + " " + right, want: []string{"host a: wrong host key", fingerprint(server.key.PublicKey())}},
		{name: "a changed key", knownHosts: "\n" + name + " " + wrong, want: []string{"wrong host key", "file:2", "ssh-keygen"}},
		{name: "another authority", knownHosts: "@cert-authority " + name + " " + wrong, want: []string{"wrong host key"}},
		{name: "a revoked key", knownHosts: name + " " + right + "@revoked * " + right, want: []string{"wrong host key", "revoked"}},
		{name: "the key of another host", knownHosts: "other " + right, want: []string{"unknown host key", "ssh-keyscan -p"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			before := server.logins.Load()
			err := s.open(func(c *Config) { c.Hosts[0].Keys, c.KnownHostsFile = test.pinned, s.file(test.knownHosts) }).Check(t.Context())
			wantError(t, err, test.want...)
			if accepted := len(test.want) == 0; accepted != (err == nil) || accepted != (server.logins.Load() > before) {
				t.Errorf("got %v after %d logins", err, server.logins.Load()-before)
			}
		})
	}

	file := filepath.Join(t.TempDir(), "known_hosts")
	r := s.open(func(c *Config) { c.Hosts[0].Keys, c.KnownHostsFile = nil, file })
	wantError(t, r.Check(t.Context()), file, "pin the host's key")
	_, err := r.Create(t.Context(), "x", nil)
	wantError(t, err, "no host can be used", file)
	must(t, os.WriteFile(file, []byte(name+" "+right), 0o600))
	must(t, r.Check(t.Context()))
}

func TestCredentials(t *testing.T) {
	s := newSite(t, 1)
	noFiles := func(c *Config) { c.KeyFiles = nil }
	keyring := agent.NewKeyring()
	socket := filepath.Join(t.TempDir(), "agent")
	listener := got(new(net.ListenConfig).Listen(t.Context(), "unix", socket))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _ = agent.ServeAgent(keyring, conn) }()
		}
	}()
	t.Setenv("SSH_AUTH_SOCK", socket)
	must(t, keyring.Add(agent.AddedKey{PrivateKey: newKey()}))
	wantError(t, s.open(noFiles).Check(t.Context()), "user tester", "authorized_keys")
	must(t, keyring.Add(agent.AddedKey{PrivateKey: s.key}))
	must(t, s.open(noFiles).Check(t.Context()))

	fromWindows := "\ufeff" + strings.ReplaceAll(string(got(os.ReadFile(s.config.KeyFiles[0]))), "\n", "\r\n")
	must(t, s.open(func(c *Config) { c.KeyFiles = []string{s.file(fromWindows)} }).Check(t.Context()))
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	s := newSite(t, 1)
	t.Setenv("SSH_AUTH_SOCK", "")
	locked := s.file(string(pem.EncodeToMemory(got(ssh.MarshalPrivateKeyWithPassphrase(s.key, "", []byte("word"))))))
	for want, change := range map[string]func(*Config){
		"no hosts":                    func(c *Config) { c.Hosts = nil },
		`"" cannot be the folder`:     func(c *Config) { c.Dir = "" },
		`"~/" cannot be the folder`:   func(c *Config) { c.Dir = "~/" },
		`"a\nb" cannot be the folder`: func(c *Config) { c.Dir = "a\nb" },
		"first port is 70000":         func(c *Config) { c.FirstPort = 70000 },
		"negative":                    func(c *Config) { c.Timeout = -1 },
		"no key to log in with":       func(c *Config) { c.KeyFiles = nil },
		"needs a passphrase":          func(c *Config) { c.KeyFiles = []string{locked} },
		"without .pub":                func(c *Config) { c.KeyFiles = []string{s.file(keyLine(newSigner()))} },
		"give the user apart":         func(c *Config) { c.Hosts[0].Address = "root@db" },
		`address is "db:ssh"`:         func(c *Config) { c.Hosts[0].Address = "db:ssh" },
		"host number 1":               func(c *Config) { c.Hosts[0] = Host{} },
		`cannot advertise "0.0.0.0"`:  func(c *Config) { c.Hosts[0].Advertise = "0.0.0.0" },
		`cannot listen on "db"`:       func(c *Config) { c.Hosts[0].Listen = "db" },
		"host a: its key number 1":    func(c *Config) { c.Hosts[0].Keys = []string{"SHA256:abc"} },
		"host db:22 is listed twice":  func(c *Config) { c.Hosts = []Host{{Address: "DB"}, {Address: "db:22"}} },
	} {
		config := s.config
		config.Hosts, config.KnownHostsFile = []Host{config.Hosts[0]}, "unread"
		change(&config)
		_, err := Open(config)
		wantError(t, err, want)
	}
}

func TestDefaults(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{
		"db.example":     "db.example:22 db.example 0.0.0.0",
		"192.0.2.1:2222": "192.0.2.1:2222 192.0.2.1 192.0.2.1",
		"2001:db8::1":    "[2001:db8::1]:22 2001:db8::1 2001:db8::1",
		"[2001:db8::1]":  "[2001:db8::1]:22 2001:db8::1 2001:db8::1",
	} {
		h := got(Config{User: "u", KnownHostsFile: "unread"}.host(Host{Address: address}, credentials{}))
		if filled := h.link.login.address + " " + h.Advertise + " " + h.Listen; filled != want || h.Name != address {
			t.Errorf("%s is named %s and has %s, want %s", address, h.Name, filled, want)
		}
	}
}

func TestLargeFilesAndAnswersAreRefused(t *testing.T) {
	s := newSite(t, 1)
	large := s.file("")
	must(t, os.Truncate(large, maxFileSize+1))
	_, err := loadCredentials([]string{large})
	wantError(t, err, large, "larger than the limit of 32 MiB")
	wantError(t, s.open(func(c *Config) { c.Hosts[0].Keys, c.KnownHostsFile = nil, large }).Check(t.Context()), large, "larger than the limit of 32 MiB")
	_, err = s.open().hosts[0].ask(t.Context(), call("cat", large))
	wantError(t, err, "answers with more than 32 MiB")
}
