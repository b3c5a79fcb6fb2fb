// Package updir is the folder in which "operon up" keeps everything: its layout, its format and its lock.
// Commands that only want to find a running "up" use it too, so it imports no server.
package updir

import (
	"fmt"
	"os"
	"path/filepath"
)

// Context is the name of the one context in a folder's kubeconfig.
const Context = "operon"

// A Dir is the absolute path of a folder. The folder need not exist.
type Dir string

// At returns the folder at path.
func At(path string) (Dir, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("find folder %s: %w", path, err)
	}
	return Dir(absolute), nil
}

// Default returns $OPERON_DIR, else $XDG_DATA_HOME/operon, else ~/.local/share/operon.
func Default() (Dir, error) {
	if path := os.Getenv("OPERON_DIR"); path != "" {
		return At(path)
	}
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return At(filepath.Join(data, "operon"))
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no default folder, as %w; set OPERON_DIR", err)
	}
	return At(filepath.Join(home, ".local", "share", "operon"))
}

// Kubeconfig is the file with the administrator's credentials.
func (d Dir) Kubeconfig() string { return d.join("kubeconfig") }

// PKI is the folder of keys and certificates.
func (d Dir) PKI() string { return d.join("pki") }

// Etcd is the folder of the API server's data.
func (d Dir) Etcd() string { return d.join("etcd") }

// EtcdSocket is the socket through which the API server reaches its data, or a link to it.
func (d Dir) EtcdSocket() string { return d.join("etcd.sock") }

// Logs is the folder of log files.
func (d Dir) Logs() string { return d.join("logs") }

// Log is the file that a component logs to.
func (d Dir) Log(component string) string { return filepath.Join(d.Logs(), component+".log") }

// Cache is a folder for one kind of data that can be made again.
func (d Dir) Cache(kind string) string { return filepath.Join(d.join("cache"), kind) }

// Timeline is the folder of the cluster's history.
func (d Dir) Timeline() string { return d.join("timeline") }

// Node is the folder of the local node's Pods.
func (d Dir) Node() string { return d.join("node") }

// Instances is the folder of the programs that operators run, with their data.
func (d Dir) Instances() string { return d.join("instances") }

func (d Dir) recordFile() string { return d.join(recordName) }

func (d Dir) lockFile() string { return d.join(lockName) }

func (d Dir) join(name string) string { return filepath.Join(string(d), name) }
