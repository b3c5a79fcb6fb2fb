package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/console"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/operators"
)

type consoleFlags struct {
	target  *targetFlags
	port    uint16
	shared  bool
	listen  string
	sharing console.Sharing
}

func consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the web console of a cluster",
		Long: `Serve the catalog, the installed operators, their objects and the timeline to a browser, until Ctrl-C.

It acts with the rights of your kubeconfig, listens on loopback, and lets in whoever has the link that it prints.
With --shared it uses none of the kubeconfig's credentials: each visitor signs in with their own. 'operon setup --console'
runs that in the cluster.`,
		Example: "  operon console\n  operon console --context staging -n shop --port 8080",
		Args:    cobra.NoArgs,
	}
	f := consoleFlags{target: addTargetFlags(cmd)}
	flags := cmd.Flags()
	flags.Uint16Var(&f.port, "port", 0, "loopback `port` to listen on (default: any that is free)")
	flags.BoolVar(&f.shared, "shared", false, "have each visitor sign in, by token or OIDC")
	flags.StringVar(&f.listen, "listen", "", "with --shared, the `HOST:PORT` to listen on in place of loopback")
	flags.StringVar(&f.sharing.URL, "url", "", "with --shared, the `URL` at which browsers reach it, which OIDC needs")
	flags.StringVar(&f.sharing.Credentials, "credentials", "", "with --shared, a `folder` that may hold tls.crt and tls.key, and OIDC's client-secret and ca.crt")
	addOIDCFlags(flags, &f.sharing.Issuer, &f.sharing.ClientID)
	cmd.MarkFlagsMutuallyExclusive("port", "listen")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func addOIDCFlags(flags *pflag.FlagSet, issuer, clientID *string) {
	flags.StringVar(issuer, "oidc-issuer", "", "`URL` of the OIDC provider to sign in with, whose ID tokens the API server must accept")
	flags.StringVar(clientID, "oidc-client-id", "", "`ID` of the console at that provider")
}

// checkSignIn checks the flags of a shared console. The one for its URL has different names.
func checkSignIn(urlFlag, address, issuer, clientID string) error {
	if u, err := url.Parse(address); address != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || len(u.RequestURI()) > 1) {
		return fmt.Errorf("%s takes a scheme and a host with no path, such as https://operon.example.com", urlFlag)
	}
	switch u, err := url.Parse(issuer); {
	case issuer == "" && clientID == "":
		return nil
	case issuer == "" || clientID == "" || address == "":
		return fmt.Errorf("OIDC needs all of --oidc-issuer, --oidc-client-id and %s", urlFlag)
	case err != nil || u.Host == "" || u.Scheme != "https" && (u.Scheme != "http" || !image.Loopback(u)):
		return errors.New("--oidc-issuer takes an https URL, such as https://accounts.example.com")
	}
	return nil
}

func (f *consoleFlags) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	if !f.shared && (f.listen != "" || f.sharing != console.Sharing{}) {
		return usageErrorf("--listen, --url, --credentials and the flags of OIDC are for --shared: a console with your own rights stays on loopback")
	} else if err := checkSignIn("--url", f.sharing.URL, f.sharing.Issuer, f.sharing.ClientID); err != nil {
		return usageError{err}
	}
	t, err := f.target.connect(ctx)
	if err != nil {
		return err
	}
	t.announce(cmd.ErrOrStderr())
	var listener net.Listener
	if f.listen == "" {
		listener, err = listenOnLoopback(ctx, "--port", f.port)
	} else if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", f.listen); err != nil {
		err = fmt.Errorf("--listen: %w", err)
	}
	if err != nil {
		return err
	}
	defer listener.Close()
	options := consoleOptions(t.Config, t.Namespace, logToStderr(cmd))
	options.NamespaceChosen = t.NamespaceGiven
	server, link := console.NewLocal(options, listener.Addr())
	if f.shared {
		if server, link, err = console.NewShared(options, listener.Addr(), f.sharing); err != nil {
			return err
		}
	}
	say(cmd.OutOrStdout(), "console: %s", link)
	return server.Serve(ctx, listener)
}

func listenOnLoopback(ctx context.Context, flag string, port uint16) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("the console cannot %w; choose another port with %s", err, flag)
	}
	return listener, nil
}

func consoleOptions(config *rest.Config, namespace string, log logr.Logger) console.Options {
	return console.Options{
		Config: config, Namespace: namespace, Log: log, Opener: sources.Opener{Builtin: operators.Catalog(), CacheDir: sources.DefaultCacheDir()},
	}
}
