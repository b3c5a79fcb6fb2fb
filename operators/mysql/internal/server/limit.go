package server

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
)

// These bound the answer to one query. Whoever writes a connection Secret chooses the server, and the driver
// would read all that it sends into the memory of an operator that others share.
const (
	maxAnswer = 16 << 20
	maxRows   = 10_000
)

var errTooMuch = &Failure{Reason: reasonUnsupported, Lasting: true,
	message: fmt.Sprintf("the server answers one query with more than %d MiB or %d rows; check the host and port", maxAnswer>>20, maxRows)}

// A meter counts the bytes that a session has read of its latest answer.
type meter struct{ read atomic.Int64 }

func (m *meter) reset()      { m.read.Store(0) }
func (m *meter) spent() bool { return m.read.Load() > maxAnswer }

// blame names the cause of an error that the meter brought about, for which the driver gives none.
func (m *meter) blame(err error) error {
	if err != nil && m.spent() {
		return errTooMuch
	}
	return err
}

func (m *meter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return meteredConn{conn, m}, nil
}

type meteredConn struct {
	net.Conn
	meter *meter
}

func (c meteredConn) Read(p []byte) (int, error) {
	if c.meter.spent() {
		return 0, errTooMuch
	}
	n, err := c.Conn.Read(p)
	c.meter.read.Add(int64(n))
	return n, err
}
