package server

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/operon-dev/operon/operators/mysql/internal/account"
)

// A table is a server that has these accounts, each with no grants. It is also its own connection.
type table struct {
	driver.Conn
	accounts [][]driver.Value
}

func (t table) Connect(context.Context) (driver.Conn, error) { return t, nil }
func (table) Driver() driver.Driver                          { return nil }
func (table) Close() error                                   { return nil }

func (t table) QueryContext(_ context.Context, query string, _ []driver.NamedValue) (driver.Rows, error) {
	if strings.HasPrefix(query, "SHOW GRANTS") {
		return &rows{}, nil
	}
	return new(rows(t.accounts)), nil
}

type rows [][]driver.Value

func (*rows) Columns() []string { return []string{"user", "host", "hash", "record"} }
func (*rows) Close() error      { return nil }

func (r *rows) Next(into []driver.Value) error {
	if len(*r) == 0 {
		return io.EOF
	}
	copy(into, (*r)[0])
	*r = (*r)[1:]
	return nil
}

func sessionWith(t *testing.T, accounts ...[]driver.Value) *Session {
	t.Helper()
	db := sql.OpenDB(table{accounts: accounts})
	conn, err := db.Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	s := &Session{db: db, conn: conn}
	t.Cleanup(s.Close)
	return s
}

func TestTooManyRowsAreRefused(t *testing.T) {
	s := sessionWith(t, slices.Repeat([][]driver.Value{{"app", "%", "", "{}"}}, maxRows+1)...)
	if _, err := s.Observe(t.Context(), "app", account.Mark{}); !errors.Is(err, errTooMuch) {
		t.Errorf("got %v", err)
	}
}

func TestAnAnswerThatNeverEndsIsRefused(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		// A packet of the greatest length is continued by the next. Its fourth byte counts them.
		packet := append([]byte{0xff, 0xff, 0xff, 0}, make([]byte, 1<<24-1)...)
		for ; err == nil; packet[3]++ {
			_, err = conn.Write(packet)
		}
	}()
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	config, err := parse(map[string]string{"host": host, "port": port})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := new(Dialer).Open(t.Context(), config); !errors.Is(err, errTooMuch) {
		t.Errorf("got %v", err)
	}
}
