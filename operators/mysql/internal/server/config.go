package server

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// A Config says where a server is and how to log in to it.
type Config struct {
	Host, Port string
	driver     *mysql.Config
}

// Address returns the host and port.
func (c Config) Address() string { return net.JoinHostPort(c.Host, c.Port) }

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][-A-Za-z0-9_.]{0,252}$`)

// ParseConfig reads the data of a connection Secret. Its errors name keys and quote no values.
//
// No DSN is ever parsed, so the Secret's author can choose a TCP address and a login, and nothing else of the driver:
// no socket, local file, session variable or cleartext plugin.
func ParseConfig(data map[string][]byte) (Config, error) {
	setting := func(key string) string { return strings.TrimSpace(string(withoutBOM(data[key]))) }
	c := Config{Host: setting("host"), Port: cmp.Or(setting("port"), "3306"), driver: mysql.NewConfig()}
	if ip, err := netip.ParseAddr(c.Host); (err != nil || ip.Zone() != "") && !hostName.MatchString(c.Host) {
		return Config{}, errors.New(`the key "host" must be a host name or an IP address, with no port`)
	}
	if port, err := strconv.ParseUint(c.Port, 10, 16); err != nil || port == 0 {
		return Config{}, errors.New(`the key "port" must be a number from 1 to 65535`)
	}
	// In the handshake a NUL ends the name, and what follows would be read as other fields.
	if c.driver.User = string(data["username"]); c.driver.User == "" || strings.ContainsRune(c.driver.User, 0) {
		return Config{}, errors.New(`the key "username" must name an administrator`)
	}
	password, has := data["password"]
	if !has {
		return Config{}, errors.New(`the key "password" is missing`)
	}
	c.driver.Net, c.driver.Addr, c.driver.Passwd, c.driver.Logger = "tcp", c.Address(), string(password), &mysql.NopLogger{}
	return c, configureTLS(c.driver, setting("tls-mode"), cmp.Or(setting("tls-server-name"), c.Host), data)
}

func withoutBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// The TLS modes, named as in MySQL's own client.
const (
	disabled       = "disabled"
	preferred      = "preferred"
	required       = "required"
	verifyCA       = "verify-ca"
	verifyIdentity = "verify-identity"
)

func configureTLS(driver *mysql.Config, mode, serverName string, data map[string][]byte) error {
	config, err := loadCertificates(data)
	if err != nil {
		return err
	}
	config.ServerName = serverName
	switch {
	case mode != "":
		mode = strings.ReplaceAll(strings.ToLower(mode), "_", "-")
	case config.RootCAs != nil || config.Certificates != nil || len(data["tls-server-name"]) > 0:
		mode = verifyIdentity
	default:
		mode = preferred
	}
	switch mode {
	case disabled:
		return nil
	case preferred, required:
		if config.RootCAs != nil {
			return fmt.Errorf(`the key "ca.crt" would be ignored in the tls-mode %s; remove one of them`, mode)
		}
		config.InsecureSkipVerify, driver.AllowFallbackToPlaintext = true, mode == preferred
	case verifyCA:
		if config.RootCAs == nil {
			return fmt.Errorf(`the tls-mode %s needs the key "ca.crt"`, mode)
		}
		config.InsecureSkipVerify, config.VerifyConnection = true, verifyChain(config.RootCAs)
	case verifyIdentity:
	default:
		return fmt.Errorf(`the key "tls-mode" must be %s, %s, %s, %s or %s`, disabled, preferred, required, verifyCA, verifyIdentity)
	}
	driver.TLS = config
	return nil
}

func loadCertificates(data map[string][]byte) (*tls.Config, error) {
	config := &tls.Config{}
	if authorities, has := data["ca.crt"]; has {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(withoutBOM(authorities)) {
			return nil, errors.New(`the key "ca.crt" holds no certificate in PEM`)
		}
	}
	if len(data["tls.crt"]) > 0 || len(data["tls.key"]) > 0 {
		pair, err := tls.X509KeyPair(withoutBOM(data["tls.crt"]), withoutBOM(data["tls.key"]))
		if err != nil {
			return nil, errors.New(`the keys "tls.crt" and "tls.key" must be a certificate and its private key, in PEM`)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// verifyChain checks who signed the server's certificate, but not whom it names.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, intermediate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		if _, err := state.PeerCertificates[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}
