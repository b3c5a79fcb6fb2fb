// Package pause is a sleep that a context can end.
package pause

import (
	"context"
	"time"
)

// For waits so long, and reports whether ctx has yet to end.
func For(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err() == nil
}
