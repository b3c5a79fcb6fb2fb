package controlplane

import (
	"fmt"
	"io"
	"log"
	"os"
	_ "unsafe" // for go:linkname

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"gopkg.in/natefinch/lumberjack.v2"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/operon-dev/operon/internal/updir"
)

// A log is one file of at most this size, and one older file.
const logMegabytes = 10

// The API server's storage layer binds this logger to stderr before main runs, and offers no way to replace it.
//
//go:linkname etcdClientLogger k8s.io/apiserver/pkg/storage/storagebackend/factory.etcd3ClientLogger
var etcdClientLogger *zap.Logger

// NewLogger returns a logger that writes to a private file of bounded size.
func NewLogger(path string) logr.Logger { return textLogger(logFile(path)) }

func logFile(path string) io.Writer {
	return &lumberjack.Logger{Filename: path, MaxSize: logMegabytes, MaxBackups: 1}
}

func textLogger(w io.Writer) logr.Logger {
	return textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(w)))
}

func zapLogger(w io.Writer) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(w), zap.InfoLevel), zap.ErrorOutput(zapcore.AddSync(io.Discard)))
}

// captureLogs turns the process's global loggers away from the terminal. Those of gRPC and slog feed the ones here.
func captureLogs(dir updir.Dir) error {
	if err := os.MkdirAll(dir.Logs(), 0o700); err != nil {
		return err
	}
	path := dir.Log("kubernetes")
	file := logFile(path)
	klog.SetLogger(textLogger(file))
	klog.OsExit = func(int) { exitFatally(dir, "the API server", path) }
	log.SetOutput(file)
	etcdClientLogger = zapLogger(file).Named("etcd-client")
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	return nil
}

// exitFatally stands in where a library would end the process with its reason in a log alone.
func exitFatally(dir updir.Dir, part, logPath string) {
	fmt.Fprintln(os.Stderr, "operon:", dir.Explain(fmt.Errorf("%s cannot go on; see the end of %s", part, logPath)))
	os.Exit(1)
}
