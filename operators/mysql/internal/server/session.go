// Package server talks to MySQL and MariaDB: it connects, reads accounts, and carries out the plans of package account.
// No error that it returns holds a password.
package server

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/operon-dev/operon/operators/mysql/internal/account"
)

const (
	// patience bounds a login, and each statement.
	patience = 5 * time.Second
	// lockSeconds is less, so that the server gives up a wait for a lock, and does not run the statement later.
	lockSeconds = 3
	// silenceMemory is how long a server that let a login time out is not tried again.
	silenceMemory = 10 * time.Second
)

// A Dialer opens sessions. It remembers which servers are silent, so that however many users one of those has,
// few of them wait for it. The zero Dialer is ready to use.
type Dialer struct {
	mu          sync.Mutex
	silentSince map[string]time.Time
}

// A Session is one connection. It never reconnects, which would lose its settings and its lock.
type Session struct {
	account.Server
	db    *sql.DB
	conn  *sql.Conn
	meter meter
}

// Open logs in and learns what kind of server it is. An error about the server is a [Failure].
func (d *Dialer) Open(ctx context.Context, config Config) (*Session, error) {
	action := "connect to " + config.Address()
	if d.isSilent(config.Address()) {
		return nil, explain(action, context.DeadlineExceeded)
	}
	s, driver := &Session{}, config.driver.Clone()
	driver.DialFunc = s.meter.dial
	connector, err := mysql.NewConnector(driver)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", action, err)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s.db = sql.OpenDB(connector)
	if s.conn, err = s.db.Conn(ctx); err == nil {
		err = s.prepare(ctx)
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		d.noteSilence(config.Address())
		err = ctx.Err()
	}
	if err != nil {
		s.Close()
		return nil, explain(action, s.meter.blame(err))
	}
	return s, nil
}

func (d *Dialer) isSilent(address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.silentSince, func(_ string, since time.Time) bool { return time.Since(since) > silenceMemory })
	_, silent := d.silentSince[address]
	return silent
}

func (d *Dialer) noteSilence(address string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.silentSince == nil {
		d.silentSince = map[string]time.Time{}
	}
	d.silentSince[address] = time.Now()
}

// Close ends the session. A failure to say goodbye changes nothing, and is not reported.
func (s *Session) Close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
	_ = s.db.Close()
}

func (s *Session) prepare(ctx context.Context) error {
	var version string
	if err := s.conn.QueryRowContext(ctx, "SELECT VERSION() LIMIT 1").Scan(&version); err != nil {
		return err
	}
	s.MariaDB = strings.Contains(version, "MariaDB")
	if err := checkVersion(version, s.MariaDB); err != nil {
		return err
	}
	settings := fmt.Sprintf("%s, autocommit = 1, sql_select_limit = 1000000, lock_wait_timeout = %d", s.SessionSettings(), lockSeconds)
	if _, err := s.conn.ExecContext(ctx, settings); err != nil {
		return err
	}
	partialRevokes := "@@partial_revokes"
	if s.MariaDB {
		partialRevokes = "FALSE"
	}
	var admin string
	err := s.conn.QueryRowContext(ctx, "SELECT CURRENT_USER(), @@lower_case_table_names <> 0, "+partialRevokes).
		Scan(&admin, &s.LowerCaseNames, &s.LiteralDatabases)
	if err != nil {
		return err
	}
	s.Admin = admin[:max(0, strings.LastIndex(admin, "@"))]
	return s.each(ctx, "SHOW PRIVILEGES", nil, func(row *sql.Rows) error {
		var name string
		var unused sql.RawBytes
		err := row.Scan(&name, &unused, &unused)
		s.Privileges = append(s.Privileges, strings.ToUpper(name))
		return err
	})
}

// checkVersion refuses servers that have nowhere to keep an account's mark, or lack statements that plans use.
func checkVersion(version string, mariaDB bool) error {
	var major, minor, patch int
	_, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch)
	if number := major*1_000_000 + minor*1_000 + patch; err != nil || number < 8_000_021 || mariaDB && number < 10_005_002 {
		return &Failure{Reason: reasonUnsupported, Lasting: true,
			message: fmt.Sprintf("the server's version is %d.%d.%d; it must be MySQL 8.0.21 or MariaDB 10.5.2, or later", major, minor, patch)}
	}
	return nil
}

// each runs a query that only reads, and visits its rows.
func (s *Session) each(ctx context.Context, query string, args []any, visit func(*sql.Rows) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s.meter.reset()
	rows, err := s.conn.QueryContext(ctx, query, args...)
	if err != nil {
		return s.meter.blame(err)
	}
	defer rows.Close()
	for seen := 0; rows.Next(); seen++ {
		if seen == maxRows {
			return errTooMuch
		}
		if err := visit(rows); err != nil {
			return err
		}
	}
	return s.meter.blame(rows.Err())
}
