package cli

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/server/v3/etcdmain"

	"github.com/operon-dev/operon/internal/localpod"
	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operators/coredns"
	"github.com/operon-dev/operon/operators/etcd"
	"github.com/operon-dev/operon/operators/mysql"
)

// builtinCommands are the subcommands of "operon serve".
func builtinCommands() []*cobra.Command {
	return []*cobra.Command{
		volumeCommand(),
		serveTimelineCommand(),
		serveDeclarativeCommand(),
		{
			Use:                "etcd [etcd's flags]",
			Short:              "Run an etcd server",
			DisableFlagParsing: true,
			Run: func(_ *cobra.Command, args []string) {
				signal.Reset() // etcd handles them itself.
				etcdmain.Main(append([]string{"etcd"}, args...))
			},
		},
		{
			Use:                "etcd-operator [flags]",
			Short:              "Run the operator of EtcdClusters",
			DisableFlagParsing: true,
			RunE: func(cmd *cobra.Command, args []string) error {
				self, err := os.Executable()
				if err != nil {
					return fmt.Errorf("find this program, which members run: %w", err)
				}
				host := etcd.Host{Image: os.Getenv("RELATED_IMAGE_OPERON"), Allow: os.Getenv("ETCD_ALLOW")}
				if dir := os.Getenv(localpod.InstancesVariable); dir != "" {
					host.InstancesDir, host.BackupsDir = dir, filepath.Join(filepath.Dir(dir), "backups")
					host.Server = []string{self, "serve", "etcd"}
				}
				return serveOperator(cmd, etcd.Operator(host), args)
			},
		},
		{
			Use:                "coredns-operator [flags]",
			Short:              "Run the operator of CoreDNS",
			DisableFlagParsing: true,
			RunE: func(cmd *cobra.Command, args []string) error {
				return serveOperator(cmd, coredns.Operator(), args)
			},
		},
		{
			Use:                "mysql-user-operator [flags]",
			Short:              "Run the operator of MySQLUsers",
			DisableFlagParsing: true,
			RunE: func(cmd *cobra.Command, args []string) error {
				return serveOperator(cmd, mysql.Operator(), args)
			},
		},
	}
}

func serveOperator(cmd *cobra.Command, o operator.Operator, args []string) error {
	logToStderr(cmd)
	return o.Run(cmd.Context(), args)
}
