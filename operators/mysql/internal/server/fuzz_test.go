package server

import (
	"net"
	"strings"
	"testing"
)

// A Secret that passes names one TCP address, and has no other say in how the driver connects.
func FuzzParseConfig(f *testing.F) {
	f.Add("db.test\n", "", "VERIFY_IDENTITY")
	f.Add("fd00::1", "3307", "disabled")
	f.Add("unix(/socket)", "3306/?tls=false", "")
	f.Fuzz(func(t *testing.T, host, port, mode string) {
		config, err := parse(map[string]string{"host": host, "port": port, "tls-mode": mode})
		if err != nil {
			return
		}
		d := config.driver
		gotHost, gotPort, err := net.SplitHostPort(d.Addr)
		if err != nil || gotHost != config.Host || gotPort != config.Port || d.Net != "tcp" || strings.ContainsAny(d.Addr, "/()?@% ") || len(d.Params) > 0 {
			t.Errorf("the driver is given %s %q with %v", d.Net, d.Addr, d.Params)
		}
	})
}
