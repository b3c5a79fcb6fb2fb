package pki_test

import (
	"bytes"
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"github.com/operon-dev/operon/internal/pki"
)

// What is read from a file is read again from its clean form.
func FuzzRead(f *testing.F) {
	authority, err := pki.NewAuthority("test", time.Hour)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(slices.Concat([]byte("\ufeffsubject=test\n"), bytes.TrimSpace(authority.Cert), authority.Key, authority.Cert))
	f.Add(bytes.ReplaceAll(authority.Key, []byte("\n"), []byte("\r\n")))
	f.Add(authority.Cert[:100])
	f.Fuzz(func(t *testing.T, file []byte) {
		// The clean form has line breaks that the file may lack.
		if len(file) > pki.MaxPEM/2 {
			return
		}
		if certs, err := pki.ReadCertificates(file); err == nil {
			if again, err := pki.ReadCertificates(pki.Encode(certs...)); err != nil || !slices.EqualFunc(certs, again, (*x509.Certificate).Equal) {
				t.Errorf("%d certificates became %d: %v", len(certs), len(again), err)
			}
		}
		if key, err := pki.ReadKey(file); err == nil && !bytes.HasSuffix(key, []byte("PRIVATE KEY-----\n")) {
			t.Errorf("the key is %q", key)
		}
	})
}
