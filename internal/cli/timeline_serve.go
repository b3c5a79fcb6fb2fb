package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/lifecycle/apiroute"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/service"
	"github.com/operon-dev/operon/internal/timeline/store"
)

// addLimitFlags gives a command --timeline-age and --timeline-size.
func addLimitFlags(flags *pflag.FlagSet) *store.Limits {
	limits := new(store.DefaultLimits)
	flags.Var((*ageFlag)(&limits.Age), "timeline-age", "how long the timeline keeps an entry, such as 12h or 90d")
	flags.Var((*sizeFlag)(&limits.Bytes), "timeline-size", "how much of the disk the timeline may take, such as 200Mi")
	return limits
}

type ageFlag time.Duration

func (f *ageFlag) String() string { return timeline.FormatSpan(time.Duration(*f)) }

func (*ageFlag) Type() string { return "duration" }

func (f *ageFlag) Set(text string) error {
	age, err := timeline.ParseSpan(text)
	if err == nil && age < time.Second {
		err = errors.New("it must be at least a second")
	}
	*f = ageFlag(age)
	return err
}

type sizeFlag int64

func (f *sizeFlag) String() string {
	return resource.NewQuantity(int64(*f), resource.BinarySI).String()
}

func (*sizeFlag) Type() string { return "size" }

func (f *sizeFlag) Set(text string) error {
	size, err := resource.ParseQuantity(text)
	if *f = sizeFlag(size.Value()); err != nil || *f < store.MinBytes {
		return fmt.Errorf("give a size of at least %s, such as 200Mi or 5Gi", new(sizeFlag(store.MinBytes)))
	}
	return nil
}

// serveTimelineCommand is the program of the recorder's Pod.
func serveTimelineCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "timeline", Short: "Record a cluster's timeline, and serve it"}
	var dir string
	route := apiroute.Shared{
		Service: client.ObjectKey{Namespace: deploy.Namespace, Name: deploy.TimelineName}, Selector: deploy.TimelineSelector(), Owner: deploy.Owner(),
	}
	target, limits := addClusterFlags(cmd), addLimitFlags(cmd.Flags())
	cmd.Flags().StringVar(&dir, "timeline-dir", "", "`folder` to keep it in")
	cmd.Flags().StringVar(&route.Pod, "pod", "", "`name` of the Pod that this is")
	cmd.Flags().IntVar(&route.Port, "api-port", 0, "`port` on which the API server reaches it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log := logToStderr(cmd)
		t, err := target.load()
		if err != nil {
			return err
		}
		return service.Run(cmd.Context(), service.Options{
			Config: t.Config, Log: log, Dir: dir, Limits: *limits, Route: route, Ready: func() { log.Info("Recording the timeline") },
		})
	}
	return cmd
}

// logToStderr returns the log of a command that runs until it is stopped, and gives it to the libraries too.
func logToStderr(cmd *cobra.Command) logr.Logger {
	log := logr.FromSlogHandler(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	ctrllog.SetLogger(log)
	klog.SetLogger(log)
	return log
}
