package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the providers that kubeconfigs name
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/operon-dev/operon/internal/kubeeffect"
	"github.com/operon-dev/operon/internal/updir"
)

// reachTimeout is how long a cluster has to answer the first request.
const reachTimeout = 10 * time.Second

var errNoCluster = errors.New("there is no cluster to talk to; start one with 'operon up', or name one with --kubeconfig or KUBECONFIG")

// targetFlags are the flags with which a command chooses its cluster.
type targetFlags struct{ kubeconfig, context, namespace string }

// addTargetFlags gives a command --kubeconfig, --context and -n.
func addTargetFlags(cmd *cobra.Command) *targetFlags {
	f := new(targetFlags)
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, a running 'operon up', ~/.kube/config)")
	cmd.Flags().StringVar(&f.context, "context", "", "`name` of the kubeconfig's context to use")
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "`name` of the namespace")
	return f
}

// A target is a cluster that has answered.
type target struct {
	// Config routes its writes through package effect.
	Config *rest.Config
	// Namespace is that of -n, else that of the context, else "default".
	Namespace string
	// NamespaceGiven is true when it came from -n.
	NamespaceGiven bool

	description string
}

// announce names the cluster. A command calls it, with stderr, before it changes anything.
func (t *target) announce(w io.Writer) { fmt.Fprintln(w, "Target:", t.description) }

// connect chooses the cluster and checks that it answers.
func (f *targetFlags) connect(ctx context.Context) (*target, error) {
	// The client libraries would log what the command is about to report.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())

	t, err := f.load()
	if err != nil {
		return nil, err
	}
	if err := t.reach(ctx); err != nil {
		return nil, err
	}
	return t, nil
}

// A source is where the kubeconfig comes from.
type source struct {
	// paths is one file, or a list of them as in KUBECONFIG.
	paths string
	// up is set when the file is that of the default folder.
	up updir.Dir
}

// choose applies the order of choice: the flag, KUBECONFIG, the "up" of the default folder, ~/.kube/config.
// It refuses an "up" that cannot be used, and still returns it as the source.
func (f *targetFlags) choose() (source, error) {
	if f.kubeconfig != "" {
		return source{paths: f.kubeconfig}, nil
	}
	if paths := os.Getenv(clientcmd.RecommendedConfigPathEnvVar); paths != "" {
		return source{paths: paths}, nil
	}
	home := source{paths: clientcmd.RecommendedHomeFile}
	dir, err := updir.Default()
	if err != nil || (f.context != "" && f.context != updir.Context) {
		return home, nil //nolint:nilerr // with no default folder there is no "up" in it
	}
	up := source{paths: dir.Kubeconfig(), up: dir}
	switch state, err := dir.State(); {
	case err != nil:
		return up, err
	case state == updir.Stopped:
		return home, nil
	case state == updir.Died:
		return up, fmt.Errorf("the 'operon up' in %s died without being stopped, and its processes may still run; start it again, or name another cluster with --kubeconfig, --context or KUBECONFIG", dir)
	}
	if _, err := os.Stat(up.paths); err != nil {
		return up, fmt.Errorf("the 'operon up' in %s is still starting; wait for its ready line", dir)
	}
	return up, nil
}

func (f *targetFlags) load() (*target, error) {
	from, err := f.choose()
	if err != nil {
		return nil, err
	}
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: f.kubeconfig, Precedence: filepath.SplitList(from.paths)}
	if from.up != "" {
		rules.ExplicitPath = from.paths
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: f.context}
	overrides.Context.Namespace = f.namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)

	config, err := loader.ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err) && from.paths == clientcmd.RecommendedHomeFile:
		return nil, errNoCluster
	case clientcmd.IsEmptyConfig(err):
		return nil, fmt.Errorf("kubeconfig %s is missing or selects no cluster; check the path, or pass --context", from.paths)
	case err != nil:
		return nil, fmt.Errorf("cannot use kubeconfig %s: %w", from.paths, err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, fmt.Errorf("cannot use kubeconfig %s: %w", from.paths, err)
	}
	config.QPS = -1 // the server's own flow control is the better judge
	t := &target{Config: kubeeffect.Config(config), Namespace: namespace, NamespaceGiven: f.namespace != ""}
	t.description = fmt.Sprintf("%s (%s)", config.Host, f.describe(from, loader))
	return t, nil
}

func (f *targetFlags) describe(from source, loader clientcmd.ClientConfig) string {
	if from.up != "" {
		return "operon up in " + string(from.up)
	}
	name := f.context
	if raw, err := loader.RawConfig(); err == nil && name == "" {
		name = raw.CurrentContext
	}
	if name == "" {
		return "the cluster that this Pod runs in"
	}
	return fmt.Sprintf("context %q of %s", name, from.paths)
}

func (t *target) reach(ctx context.Context) error {
	client, err := discovery.NewDiscoveryClientForConfig(t.Config)
	if err != nil {
		return fmt.Errorf("cannot use the cluster at %s: %w", t.description, err)
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	err = client.RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	switch {
	case err == nil || apierrors.IsForbidden(err):
		return nil
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s refused the credentials; sign in again, or get a new kubeconfig", t.description)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer within %s", reachTimeout)
	}
	return fmt.Errorf("cannot reach the cluster at %s: %w; check that it is running, or name another with --kubeconfig or --context", t.description, err)
}
