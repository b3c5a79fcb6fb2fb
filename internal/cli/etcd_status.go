package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/standalone"
)

func (f etcdFile) statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show how the cluster and its members are doing", Args: cobra.NoArgs}
	format := addOutputFlag(cmd)
	check := cmd.Flags().Bool("check", false, "exit with 1 unless the cluster is settled and there is no warning")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := f.load(cmd)
		if err != nil {
			return err
		}
		status, err := config.Status(cmd.Context())
		if err != nil {
			return err
		}
		if err := printEtcdStatus(cmd, format, status); err != nil || !*check {
			return err
		}
		return status.Check()
	}
	return cmd
}

func printEtcdStatus(cmd *cobra.Command, format *outputFormat, status standalone.Status) error {
	warn(cmd, status.Warnings)
	w := cmd.OutOrStdout()
	return format.print(w, status, func() error {
		say(w, "%s: %s (%s). %s", status.Name, status.State, status.Reason, status.Message)
		fields := [][2]string{{"Endpoints", strings.Join(status.Endpoints, ",")}, {"Client files", status.ClientFolder}}
		if status.Supervisor != 0 {
			fields = append(fields, [2]string{"Kept by", "process " + strconv.Itoa(status.Supervisor)})
		}
		if b := status.LastBackup; b != nil {
			fields = append(fields, [2]string{"Last backup", b.File + ", " + humanize.Time(b.Taken)})
		}
		if r := status.Restored; r != nil {
			fields = append(fields,
				[2]string{"Restored", r.At.Format(time.RFC3339) + ". " + r.Loss},
				[2]string{"Old data", strings.Join(r.Kept, ", ")})
		}
		printFields(w, fields)
		return printEtcdMembers(w, status.Members)
	})
}

func printEtcdMembers(w io.Writer, members []standalone.Member) error {
	if len(members) == 0 {
		return nil
	}
	var rows [][]string
	for _, m := range members {
		role, healthy, size := string(m.Role), "no", ""
		if m.Leader {
			role = "Leader"
		}
		if m.Healthy {
			healthy = "yes"
		}
		if m.Size > 0 {
			size = humanize.IBytes(uint64(m.Size))
		}
		rows = append(rows, []string{m.Name, role, healthy, m.Version, size, m.Host, m.Instance})
	}
	fmt.Fprintln(w)
	return printTable(w, []string{"MEMBER", "ROLE", "HEALTHY", "VERSION", "SIZE", "HOST", "PID"}, rows)
}
