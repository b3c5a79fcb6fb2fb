package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/util/flushwriter"

	"github.com/operon-dev/operon/internal/pause"
)

const followInterval = 100 * time.Millisecond

// Handler serves the part of a kubelet's API that the node has. The caller sees to it that only the API server gets there.
func (n *Node) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		if err := n.serveLog(w, r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, lacks("exec, attach, cp or port-forward").Error()+"; its Pods are processes of this machine", http.StatusBadRequest)
	})
	return mux
}

// serveLog returns an error only if it has written nothing.
func (n *Node) serveLog(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if query.Has("sinceSeconds") || query.Has("sinceTime") || query.Get("timestamps") == "true" {
		return errors.New("the local node keeps no times with its logs; leave out --since, --since-time and --timestamps")
	}
	owner, index, err := n.findContainer(r.PathValue("namespace"), r.PathValue("pod"), r.PathValue("container"))
	if err != nil {
		return err
	}
	v, previous := owner.view(), query.Get("previous") == "true"
	path, err := n.logPath(v, index, previous)
	if err != nil {
		return err
	}
	log, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("the container left no log: %w", err)
	}
	defer log.Close()
	if err := seekToTail(log, number(query, "tailLines")); err != nil {
		return err
	}
	var source io.Reader = log
	if query.Get("follow") == "true" && !previous {
		source = &follower{ctx: r.Context(), log: log, writing: func() bool {
			current := owner.view().containers[index]
			return current.State.Running != nil && current.RestartCount == v.containers[index].RestartCount
		}}
	}
	w.Header().Set("Content-Type", "text/plain")
	_ = http.NewResponseController(w).Flush()
	_, _ = io.CopyN(flushwriter.Wrap(w), source, number(query, "limitBytes")) // it ends with the log, or when the caller goes
	return nil
}

// number returns a limit that the API server has validated, or no limit.
func number(query url.Values, name string) int64 {
	value, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return value
}

func (n *Node) findContainer(namespace, pod, container string) (*worker, int, error) {
	for _, w := range n.allWorkers() {
		if v := w.view(); !v.gone && v.pod.Namespace == namespace && v.pod.Name == pod {
			if i := slices.IndexFunc(v.containers, func(s corev1.ContainerStatus) bool { return s.Name == container }); i >= 0 {
				return w, i, nil
			}
		}
	}
	return nil, 0, fmt.Errorf("container %s of Pod %s has not started", container, pod)
}

func (n *Node) logPath(v knowledge, index int, previous bool) (string, error) {
	status, name := v.containers[index], containerInstance(v.pod.UID, index)
	switch {
	case status.ContainerID == "" && !v.verdict.runs():
		return "", fmt.Errorf("container %s has no log: %s", status.Name, v.verdict.message)
	case status.ContainerID == "":
		return "", fmt.Errorf("container %s has not started; 'operon kubectl describe pod' says why", status.Name)
	case previous && status.LastTerminationState.Terminated == nil:
		return "", fmt.Errorf("container %s has not been restarted", status.Name)
	case previous && status.State.Waiting == nil:
		return n.processes.PreviousLogPath(name), nil
	default: // between two runs, the latest is also the previous one
		return n.processes.LogPath(name), nil
	}
}

// seekToTail moves to the start of a file's last lines. The driver keeps a log small enough to read whole.
func seekToTail(log *os.File, lines int64) error {
	if lines == math.MaxInt64 {
		return nil
	}
	content, err := io.ReadAll(log)
	if err != nil {
		return err
	}
	start := len(content)
	for ; lines > 0 && start > 0; lines-- {
		start = bytes.LastIndexByte(content[:start-1], '\n') + 1
	}
	_, err = log.Seek(int64(start), io.SeekStart)
	return err
}

// A follower reads a log until its writer has ended.
type follower struct {
	ctx     context.Context
	log     *os.File
	writing func() bool
}

func (f *follower) Read(p []byte) (int, error) {
	for {
		more := f.writing() // asked first, so that the last lines are read
		if n, err := f.log.Read(p); !errors.Is(err, io.EOF) || !more {
			return n, err
		}
		if err := f.catchUp(); err != nil {
			return 0, err
		}
		if !pause.For(f.ctx, followInterval) {
			return 0, f.ctx.Err()
		}
	}
}

// catchUp moves back to the end of a log that has been cut.
func (f *follower) catchUp() error {
	reached, err := f.log.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	info, err := f.log.Stat()
	if err == nil && info.Size() < reached {
		_, err = f.log.Seek(info.Size(), io.SeekStart)
	}
	return err
}
