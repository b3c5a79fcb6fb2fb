package server

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"github.com/operon-dev/operon/operators/mysql/internal/account"
)

// Both queries take a username, a draft name and an owner's UID. They yield the user, host, hash, and the rest as a record.
const (
	mariaDBAccounts = `
		SELECT User, Host, COALESCE(JSON_VALUE(Priv, '$.authentication_string'), ''), Priv FROM mysql.global_priv
		WHERE CAST(User AS BINARY) IN (?, ?) OR JSON_VALUE(Priv, '$.operon.uid') = ? ORDER BY User, Host`
	mySQLAccounts = `
		SELECT User, Host, CAST(COALESCE(authentication_string, '') AS BINARY), JSON_OBJECT(
			'operon', User_attributes->'$.metadata.operon',
			'plugin', plugin,
			'password_last_changed', IF(password_expired = 'Y', 0, NULL),
			'password_lifetime', password_lifetime,
			'additional_password', User_attributes->'$.additional_password' IS NOT NULL,
			'account_locked', account_locked = 'Y',
			'ssl_type', FIELD(ssl_type, 'ANY', 'X509', 'SPECIFIED'),
			'max_questions', max_questions, 'max_updates', max_updates,
			'max_connections', max_connections, 'max_user_connections', max_user_connections
		) FROM mysql.user
		WHERE CAST(User AS BINARY) IN (?, ?) OR User_attributes->>'$.metadata.operon.uid' = ? ORDER BY User, Host`
)

// A record is an account as MariaDB stores it. MySQL is asked to answer in the same form.
type record struct {
	Owner  account.Mark `json:"operon"`
	Plugin string       `json:"plugin"`
	// PasswordChanged is zero if the password was marked as expired.
	PasswordChanged    *int64     `json:"password_last_changed"`
	PasswordLifetime   int64      `json:"password_lifetime"`
	SecondPassword     bool       `json:"additional_password"`
	Plugins            []struct{} `json:"auth_or"`
	Locked             bool       `json:"account_locked"`
	TLS                int        `json:"ssl_type"`
	QueriesPerHour     int64      `json:"max_questions"`
	UpdatesPerHour     int64      `json:"max_updates"`
	ConnectionsPerHour int64      `json:"max_connections"`
	Connections        int64      `json:"max_user_connections"`
	StatementSeconds   float64    `json:"max_statement_time"`
}

// Observe returns the accounts that have a username or belong to an owner.
func (s *Session) Observe(ctx context.Context, username string, owner account.Mark) (accounts []account.Account, _ error) {
	query := mySQLAccounts
	if s.MariaDB {
		query = mariaDBAccounts
	}
	err := s.each(ctx, query, []any{username, account.DraftName(owner), owner.UID}, func(row *sql.Rows) error {
		a, err := scanAccount(row)
		if a.Host != "" || !s.MariaDB { // There, a row with no host is a role.
			accounts = append(accounts, a)
		}
		return err
	})
	if err != nil {
		return nil, explain("read the accounts", err)
	}
	for i, a := range accounts {
		if accounts[i].Rights, err = s.rights(ctx, a.ID); err != nil {
			return nil, explain("read the grants of "+a.String(), err)
		}
	}
	return accounts, nil
}

func scanAccount(row *sql.Rows) (a account.Account, _ error) {
	var encoded []byte
	if err := row.Scan(&a.User, &a.Host, &a.Login.Hash, &encoded); err != nil {
		return a, err
	}
	var r record
	if err := json.Unmarshal(encoded, &r); err != nil {
		return a, unreadable(a.ID, err)
	}
	a.Owner, a.Locked, a.TLS = r.Owner, r.Locked, account.TLS(r.TLS)
	a.Login.Plugin, a.Login.Alternative = r.Plugin, r.SecondPassword || len(r.Plugins) > 1
	a.Login.Expired = r.PasswordChanged != nil && *r.PasswordChanged == 0
	a.Login.LifetimeDays, a.StatementSeconds = r.PasswordLifetime, r.StatementSeconds
	a.Limits = account.Limits{
		QueriesPerHour: r.QueriesPerHour, UpdatesPerHour: r.UpdatesPerHour, ConnectionsPerHour: r.ConnectionsPerHour, Connections: r.Connections,
	}
	return a, nil
}

func (s *Session) rights(ctx context.Context, id account.ID) (account.Rights, error) {
	var lines []string
	err := s.each(ctx, "SHOW GRANTS FOR "+id.String(), nil, func(row *sql.Rows) error {
		lines = append(lines, "")
		return row.Scan(&lines[len(lines)-1])
	})
	// An account that the server has not loaded, as with a host name under skip_name_resolve, shows no grants.
	if err != nil && !isNoSuchGrant(err) {
		return account.Rights{}, err
	}
	rights, err := s.ParseRights(lines)
	if err != nil {
		return account.Rights{}, unreadable(id, err)
	}
	return rights, nil
}

func unreadable(id account.ID, cause error) error {
	return &Failure{Reason: reasonUnsupported, Lasting: true, message: fmt.Sprintf("account %s cannot be understood, and is left alone: %v", id, cause)}
}
