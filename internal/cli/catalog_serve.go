package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/registry"
	"github.com/operon-dev/operon/internal/phrase"
)

func catalogServeCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "serve SRC",
		Short: "Serve a catalog to OLM over gRPC",
		Long: `Serve a catalog by api.Registry, the gRPC protocol of "opm serve", and follow its changes.
A CatalogSource of OLM or Operon reads it through spec.address.

The protocol has no TLS and no authentication: whoever reaches the address can read the whole catalog.

` + sourceHelp,
		Example: `  operon catalog serve ./catalog
  operon catalog serve ./catalog --listen :50051   # on every interface`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, _, err := net.SplitHostPort(address); err != nil {
				return usageErrorf("--listen is %q, and must be HOST:PORT or :PORT", address)
			}
			err := (&servedCatalog{cmd: cmd, src: args[0]}).run(address)
			if cmd.Context().Err() != nil {
				return nil // told to stop
			}
			return err
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:50051", "listen at this `HOST:PORT`; port 0 picks a free one")
	return cmd
}

// A servedCatalog keeps a server in step with a source.
type servedCatalog struct {
	cmd    *cobra.Command
	src    string
	server registry.Server
	// read is the catalog that was last read, even if it had nothing to serve. It is nil after a failure to read.
	read *catalog.Catalog
	// said holds the problems that were printed and still stand.
	said map[string]bool
}

func (s *servedCatalog) run(address string) error {
	// The port is taken first, so that a mistake in it shows before a long read.
	listener, err := (&net.ListenConfig{}).Listen(s.cmd.Context(), "tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()
	defer s.server.Close()
	if err := s.refresh(s.cmd.Context(), listener.Addr()); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(s.cmd.Context())
	group.Go(func() error { return s.server.Serve(ctx, listener) })
	s.follow(ctx, listener.Addr())
	return group.Wait()
}

// follow looks for changes every second, or less often if that would take over a tenth of the time or the source fails.
func (s *servedCatalog) follow(ctx context.Context, at net.Addr) {
	failure := ""
	for rest := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(rest, time.Minute)):
		}
		if s.read == nil {
			rest = min(2*rest, time.Minute)
		} else {
			started := time.Now()
			changed := s.read.Changed(ctx)
			if rest = max(time.Second, 10*time.Since(started)); !changed {
				continue
			}
		}
		if err := s.refresh(ctx, at); err == nil {
			failure, rest = "", time.Second
		} else if ctx.Err() == nil && err.Error() != failure {
			failure = err.Error()
			say(s.cmd.ErrOrStderr(), "Still serving the last good catalog: %s", failure)
		}
	}
}

// refresh reads the source and serves it, unless it has nothing to serve.
func (s *servedCatalog) refresh(ctx context.Context, at net.Addr) error {
	s.read = nil
	c, err := openCatalog(s.cmd, s.src)
	if err != nil {
		return err
	}
	offering, err := s.server.Offer(ctx, c)
	if err != nil && !errors.Is(err, registry.ErrNothingToServe) {
		return err
	}
	s.read = c
	s.warn(slices.Concat(c.Problems(), offering.Problems))
	if err != nil {
		return fmt.Errorf("%s has %w", s.src, err)
	}
	fmt.Fprintf(s.cmd.OutOrStdout(), "Serving %s of %s at %s\n", phrase.Count(offering.Releases, "release"), phrase.Count(offering.Packages, "package"), at)
	return nil
}

// warn prints the problems that are new.
func (s *servedCatalog) warn(problems []catalog.Problem) {
	var fresh []catalog.Problem
	standing := map[string]bool{}
	for _, problem := range problems {
		if standing[problem.Message] = true; !s.said[problem.Message] {
			fresh = append(fresh, problem)
		}
	}
	s.said = standing
	printProblems(s.cmd.ErrOrStderr(), fresh)
}
