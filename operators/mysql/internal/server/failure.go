package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/go-sql-driver/mysql"
)

// A Failure is a server's refusal or absence. Its message is the same for as long as its cause is.
type Failure struct {
	// Reason is one CamelCase word.
	Reason string
	// Lasting is true if a person must act, and false if time may heal it.
	Lasting bool
	message string
}

func (f *Failure) Error() string { return f.message }

const (
	reasonUnreachable = "ServerUnreachable"
	reasonBusy        = "ServerBusy"
	reasonDenied      = "AccessDenied"
	reasonRefused     = "StatementRefused"
	reasonNoTable     = "TableNotFound"
	reasonTLS         = "TLSFailed"
	reasonUnsupported = "UnsupportedServer"
)

// knownErrors are those of the server's errors that are understood. None of their messages quotes a statement.
var knownErrors = []struct {
	numbers []uint16
	reason  string
	lasting bool
}{
	{[]uint16{1040, 1053, 1203, 1205, 1213, 1226, 1317, 1927}, reasonBusy, false},
	{[]uint16{1290, 1836}, "ServerReadOnly", false},
	{[]uint16{1146}, reasonNoTable, false},
	{[]uint16{1044, 1045, 1129, 1130, 1142, 1143, 1227, 1410, 1698, 1820, 1862, 3118, 3159, 4151}, reasonDenied, true},
	{[]uint16{1819, 3638}, "PasswordRefused", true},
	{[]uint16{1396, 1470, 1524, 4006}, reasonRefused, true},
}

func isNoSuchGrant(err error) bool {
	answer, answered := errors.AsType[*mysql.MySQLError](err)
	return answered && slices.Contains([]uint16{1141, 1147, 1403}, answer.Number)
}

// explain turns an error of the driver into a Failure.
func explain(action string, err error) *Failure {
	if failure, is := errors.AsType[*Failure](err); is {
		return failure
	}
	failure := &Failure{Reason: reasonUnreachable}
	answer, answered := errors.AsType[*mysql.MySQLError](err)
	network, ofNetwork := errors.AsType[*net.OpError](err)
	lookup, ofLookup := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	cause := err.Error()
	switch {
	case answered:
		failure.Reason, failure.Lasting, _ = classify(answer)
	case untrusted || errors.Is(err, mysql.ErrNoTLS) || ofNetwork && network.Op == "remote error":
		failure.Reason, failure.Lasting = reasonTLS, true
	case errors.Is(err, mysql.ErrCleartextPassword), errors.Is(err, mysql.ErrOldPassword), errors.Is(err, mysql.ErrUnknownPlugin):
		failure.Reason, failure.Lasting, cause = reasonDenied, true, "the administrator's authentication plugin is not supported"
	case errors.Is(err, context.DeadlineExceeded):
		cause = fmt.Sprintf("no answer within %s", patience)
	case ofLookup:
		cause = "the host's name could not be resolved"
		if lookup.IsNotFound {
			cause = "no such host"
		}
	case ofNetwork:
		cause = network.Err.Error() // Without the local port.
	}
	failure.message = fmt.Sprintf("could not %s: %s", action, cause)
	return failure
}

func classify(answer *mysql.MySQLError) (reason string, lasting, known bool) {
	for _, class := range knownErrors {
		if slices.Contains(class.numbers, answer.Number) {
			return class.reason, class.lasting, true
		}
	}
	return reasonRefused, true, false
}

// censor withholds an answer to a statement that has a password, unless it is known to quote nothing.
// Searching it for the password would not do: a syntax error quotes any part of a statement, in escaped form.
func censor(err error) error {
	if answer, answered := errors.AsType[*mysql.MySQLError](err); answered {
		if _, _, known := classify(answer); !known {
			return &mysql.MySQLError{Number: answer.Number, Message: "the message is withheld, since it may quote the password"}
		}
	}
	return err
}
