package controlplane

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/operon-dev/operon/internal/fsync"
	"github.com/operon-dev/operon/internal/updir"
)

// firstStartMark is a file in etcd's folder until etcd has been ready once.
const firstStartMark = "first-start"

// usableSocket matches a path that fits a socket address on every system, and that a URL holds as it is.
var usableSocket = regexp.MustCompile(`^[\w./-]{1,100}$`)

// startEtcd starts a single member, and returns its URL. It listens on nothing but a socket in a private folder.
func (p *plane) startEtcd(ctx context.Context) (string, error) {
	socket, err := placeSocket(p.Folder.EtcdSocket())
	if err != nil {
		return "", err
	}
	p.stops = append(p.stops, func() error { removeSocket(p.Folder.EtcdSocket()); return nil })
	address := url.URL{Scheme: "unix", Path: socket}

	logPath := p.Folder.Log("etcd")
	fatal := fatalHook(func() { exitFatally(p.Folder.Dir, "etcd", logPath) })
	config := embed.NewConfig()
	config.Dir = p.Folder.Etcd()
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zapLogger(logFile(logPath)).WithOptions(zap.WithFatalHook(fatal), zap.WithPanicHook(fatal)))
	config.ListenPeerUrls = nil
	config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{address}, []url.URL{address}
	config.EnableGRPCGateway = false
	config.TickMs, config.ElectionMs = 50, 250 // a lone member still waits out an election before it serves
	config.WatchProgressNotifyInterval = 5 * time.Second

	unfinished, err := beginFirstStart(config.Dir)
	if err != nil {
		return "", err
	}
	server, err := embed.StartEtcd(config)
	if err != nil {
		return "", err
	}
	p.spawn(ctx, "etcd", func(ctx context.Context) error {
		defer server.Close()
		select {
		case <-ctx.Done():
			return nil
		case err := <-server.Err():
			return err
		case <-server.Server.StopNotify():
			return errors.New("its server stopped")
		}
	})
	select {
	case <-server.Server.ReadyNotify():
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if unfinished {
		server.Server.Backend().ForceCommit()
		err = errors.Join(os.Remove(filepath.Join(config.Dir, firstStartMark)), fsync.Path(config.Dir))
	}
	return address.String(), err
}

// beginFirstStart reports whether etcd has never been ready in a folder, and if so leaves only the mark there.
// A member that is cut off while it makes its files may never elect itself, or not open its database. It has served nobody.
func beginFirstStart(dir string) (bool, error) {
	mark, member := filepath.Join(dir, firstStartMark), datadir.ToMemberDir(dir)
	if _, err := os.Stat(mark); err == nil {
		return true, os.RemoveAll(member)
	}
	if _, err := os.Stat(member); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return false, err
	}
	return true, updir.WriteFile(mark, nil)
}

type fatalHook func()

func (h fatalHook) OnWrite(*zapcore.CheckedEntry, []zapcore.Field) { h() }

// placeSocket returns where to listen: at path if that is usable, and otherwise in a private temporary folder.
// A link at path then leads there, so that the start after a crash can clear it away.
func placeSocket(path string) (string, error) {
	removeSocket(path)
	if usableSocket.MatchString(path) {
		return path, nil
	}
	parent := os.TempDir()
	if !usableSocket.MatchString(filepath.Join(parent, "operon-4294967295", filepath.Base(path))) {
		parent = "/tmp"
	}
	folder, err := os.MkdirTemp(parent, "operon-")
	if err != nil {
		return "", err
	}
	socket := filepath.Join(folder, filepath.Base(path))
	return socket, os.Symlink(socket, path)
}

func removeSocket(path string) {
	if socket, err := os.Readlink(path); err == nil {
		_ = os.Remove(socket)
		_ = os.Remove(filepath.Dir(socket))
	}
	_ = os.Remove(path)
}
