package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// A login is all that it takes to connect to one host.
type login struct {
	address, user string
	credentials   credentials
	trust         trust
	timeout       time.Duration
}

// credentials are keys, or else the socket of an agent.
type credentials struct {
	signers []ssh.Signer
	agent   string
}

func loadCredentials(keyFiles []string) (credentials, error) {
	var c credentials
	for _, file := range keyFiles {
		content, err := readFile(file)
		if err != nil {
			return c, fmt.Errorf("read the private key: %w", err)
		}
		signer, err := ssh.ParsePrivateKey([]byte(withoutBOM(content)))
		if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
			return c, fmt.Errorf("%s needs a passphrase: add it to your agent with ssh-add, and name no key file", file)
		} else if err != nil {
			return c, fmt.Errorf("%s holds no private key that can be used (%w): name one as ssh-keygen writes it, without .pub", file, err)
		}
		c.signers = append(c.signers, signer)
	}
	if len(keyFiles) == 0 {
		if c.agent = os.Getenv("SSH_AUTH_SOCK"); c.agent == "" {
			return c, errors.New("there is no key to log in with: name a key file, or run an ssh-agent and set SSH_AUTH_SOCK")
		}
	}
	return c, nil
}

// maxFileSize bounds a key file and the file of known hosts.
const maxFileSize = 32 << 20

func readFile(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(content) > maxFileSize {
		return "", fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFileSize>>20)
	}
	return string(content), err
}

func withoutBOM(text string) string { return strings.TrimPrefix(text, "\ufeff") }

func (l *login) connect(ctx context.Context) (*ssh.Client, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, l.timeout, noAnswer(l.timeout))
	defer cancel()
	client, err := l.handshake(ctx)
	if refusal, ok := errors.AsType[hostKeyError](err); ok {
		return nil, refusal
	}
	switch {
	case err == nil:
		return client, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case strings.Contains(err.Error(), "unable to authenticate"): // Package ssh has no type for it.
		return nil, fmt.Errorf("it accepts none of the keys for user %s: add the public key to that user's authorized_keys", l.user)
	}
	return nil, err
}

func (l *login) handshake(ctx context.Context) (*ssh.Client, error) {
	config := &ssh.ClientConfig{User: l.user, Auth: []ssh.AuthMethod{ssh.PublicKeys(l.credentials.signers...)}}
	var err error
	if config.HostKeyCallback, config.HostKeyAlgorithms, err = l.trust.checker(l.address); err != nil {
		return nil, err
	}
	if l.credentials.agent != "" {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", l.credentials.agent)
		if err != nil {
			return nil, fmt.Errorf("ask the ssh-agent at SSH_AUTH_SOCK: %w", err)
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		config.Auth = []ssh.AuthMethod{ssh.PublicKeysCallback(agent.NewClient(conn).Signers)}
	}

	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.address)
	if err != nil {
		return nil, err
	}
	spare := context.AfterFunc(ctx, func() { _ = conn.Close() })
	secured, channels, requests, err := ssh.NewClientConn(conn, l.address, config)
	if !spare() {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, err
	}
	return ssh.NewClient(secured, channels, requests), nil
}
