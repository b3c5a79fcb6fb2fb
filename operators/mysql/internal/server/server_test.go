package server

import (
	"encoding/pem"
	"maps"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
)

func parse(changes map[string]string) (Config, error) {
	keys := map[string]string{"host": "db.test\n", "username": "boss", "password": "x@tcp(other)/?allowAllFiles=true"}
	maps.Copy(keys, changes)
	data := map[string][]byte{}
	for key, value := range keys {
		data[key] = []byte(value)
	}
	return ParseConfig(data)
}

func TestTheSecretChoosesOnlyAnAddressAndALogin(t *testing.T) {
	config, err := parse(map[string]string{"allowAllFiles": "true", "socket": "/some/socket"})
	if err != nil {
		t.Fatal(err)
	}
	if d := config.driver; d.Net != "tcp" || d.Addr != "db.test:3306" || d.AllowAllFiles || d.AllowCleartextPasswords || d.MultiStatements || len(d.Params) > 0 {
		t.Errorf("the driver is given %+v", d)
	}
}

func TestBadSecretsNameTheKeyAndNotTheValue(t *testing.T) {
	for _, test := range []struct{ key, value string }{
		{"host", "/some/socket"}, {"host", "unix(/socket)"}, {"host", "db.test:3306"}, {"host", "db.test)/?allowAllFiles=true"},
		{"port", "3306/?tls=false"}, {"port", "65536"}, {"username", "boss\x00more"},
		{"tls-mode", "sometimes"}, {"ca.crt", "/some/file"}, {"tls.key", "half a pair"},
	} {
		_, err := parse(map[string]string{test.key: test.value})
		if err == nil || !strings.Contains(err.Error(), `"`+test.key+`"`) || strings.Contains(err.Error(), test.value) {
			t.Errorf("%s = %q: got %v", test.key, test.value, err)
		}
	}
}

func TestKeysMayComeFromFilesSavedOnWindows(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	authority := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	config, err := parse(map[string]string{"host": "\ufeffdb.test\r\n", "ca.crt": "\ufeff" + strings.ReplaceAll(authority, "\n", "\r\n")})
	if err != nil || config.Host != "db.test" || config.driver.TLS.RootCAs == nil {
		t.Errorf("got %+v, %v", config, err)
	}
}

func TestOnlyPreferredFallsBackToPlaintext(t *testing.T) {
	for mode, want := range map[string]bool{"": true, "preferred": true, "required": false, "VERIFY_IDENTITY": false} {
		config, err := parse(map[string]string{"tls-mode": mode})
		if err != nil || config.driver.TLS == nil || config.driver.AllowFallbackToPlaintext != want {
			t.Errorf("%q: got %+v (error %v)", mode, config.driver, err)
		}
	}
}

func TestAnswersThatMayQuoteAPasswordAreWithheld(t *testing.T) {
	syntax := explain("create it", censor(&mysql.MySQLError{Number: 1064, Message: "error near 'same''"}))
	if strings.Contains(syntax.Error(), "same") || !strings.Contains(syntax.Error(), "1064") {
		t.Errorf("a syntax error reads: %v", syntax)
	}
	policy := explain("create it", censor(&mysql.MySQLError{Number: 1819, Message: "does not satisfy the current policy"}))
	if policy.Reason != "PasswordRefused" || !strings.Contains(policy.Error(), "policy") {
		t.Errorf("a refused password reads: %s, %v", policy.Reason, policy)
	}
}

func TestOldServersAreRefused(t *testing.T) {
	for version, supported := range map[string]bool{
		"5.7.44": false, "8.0.20": false, "8.0.21-log": true, "9.6.0": true, "10.4.34-MariaDB": false, "10.11.19-MariaDB-0+deb12u1": true, "unknown": false,
	} {
		if err := checkVersion(version, strings.Contains(version, "MariaDB")); (err == nil) != supported {
			t.Errorf("%s: got %v", version, err)
		}
	}
}

func TestASilentServerIsNotDialledAgainAtOnce(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	config, err := parse(map[string]string{"host": host, "port": port})
	if err != nil {
		t.Fatal(err)
	}
	var dialer Dialer
	_, first := dialer.Open(t.Context(), config)
	_ = listener.Close() // A second attempt would now be refused, and say so.
	_, second := dialer.Open(t.Context(), config)
	for _, err := range []error{first, second} {
		if err == nil || !strings.Contains(err.Error(), "no answer") {
			t.Errorf("got %v", err)
		}
	}
}
