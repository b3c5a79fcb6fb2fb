package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/registry"
	"github.com/operon-dev/operon/internal/resolve"
	"github.com/operon-dev/operon/internal/testbed"
)

// sampleStep makes the sample: the first package of the corpus by name, and every tenth after it.
const sampleStep = 10

func BenchmarkStart(b *testing.B) {
	dir, f := b.TempDir(), figures{}
	check(b, os.CopyFS(dir, bundletest.Folders(
		bundletest.Bundle{Package: "jug", Version: "1.0.0", Owns: []string{"Jug"}}, bundletest.Bundle{Package: "jug", Version: "2.0.0", Owns: []string{"Jug"}, Replaces: "1.0.0"})))
	for range 21 {
		f.measure(b, "operon", operon(b), "--help")
		f.measure(b, "check", operon(b), "check", dir+"/jug/1.0.0", dir+"/jug/2.0.0")
		if opm != "" {
			f.measure(b, "opm", opm, "--help")
		}
	}
	f.report(b)
}

// scaled returns a folder with the packages of another, or with every so many. At a larger scale it has copies of each
// too, under other names.
func scaled(b *testing.B, from string, step int) string {
	packages, err := os.ReadDir(from)
	check(b, err)
	dir := b.TempDir()
	for i := 0; i < len(packages); i += step {
		name := packages[i].Name()
		check(b, os.CopyFS(filepath.Join(dir, name), os.DirFS(filepath.Join(from, name))))
		for n := 1; n < *scale; n++ {
			copied := filepath.Join(dir, fmt.Sprint(name, "-", n))
			check(b, os.CopyFS(copied, os.DirFS(filepath.Join(from, name))))
			for _, pkg := range []string{name, name + "-operator"} { // one folder's name lacks the suffix
				rename(b, copied, pkg, fmt.Sprint(pkg, "-", n))
			}
		}
	}
	return dir
}

// rename changes a package's name in the fields that give it.
func rename(b *testing.B, dir, from, to string) {
	check(b, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.Name() != "catalog.yaml" && entry.Name() != "annotations.yaml" {
			return err
		}
		text, err := os.ReadFile(path)
		for _, field := range []string{"\nname: ", "package: ", "packageName: ", "package.v1: "} {
			for _, quote := range []string{"", `"`, "'"} {
				text = bytes.ReplaceAll(text, []byte(field+quote+from+quote+"\n"), []byte(field+to+"\n"))
			}
		}
		return errors.Join(err, os.WriteFile(path, text, 0o600))
	}))
}

func BenchmarkValidate(b *testing.B) {
	dir, f := scaled(b, testbed.Corpus(b, "fbc/community-v4.20"), 1), figures{}
	for range 9 {
		if f.measure(b, "operon", operon(b), "catalog", "validate", dir); opm != "" {
			f.measure(b, "opm", opm, "validate", dir)
		}
	}
	f.report(b)
}

// build returns the catalog that it has made of some bundles.
func (f figures) build(b *testing.B, bundles string) string {
	built := filepath.Join(b.TempDir(), "catalog")
	f.measure(b, "operon", operon(b), "catalog", "build", bundles, "-o", built)
	return built
}

func BenchmarkSample(b *testing.B) {
	bundles := scaled(b, testbed.Corpus(b, "bundles"), sampleStep)
	manifests, _ := filepath.Glob(filepath.Join(bundles, "*", "*", "manifests"))
	render := []string{opm, "render"}
	for _, dir := range manifests {
		render = append(render, filepath.Dir(dir))
	}
	var built string
	b.Run("build", func(b *testing.B) {
		f := figures{"bundles": {float64(len(manifests))}}
		for range 3 {
			if built = f.build(b, bundles); opm != "" {
				f.measure(b, "opm", render...)
			}
		}
		f.report(b)
		built = keep(b, built, bundles+".built")
	})
	b.Run("serve", func(b *testing.B) {
		f := figures{}
		for range 3 {
			if f.serve(b, "operon", b.TempDir(), built); opm != "" {
				f.serve(b, "opm", b.TempDir(), built)
			}
		}
		f.report(b)
	})
}

// keep moves a folder out of a sub-benchmark's, which is about to be removed.
func keep(b *testing.B, from, to string) string {
	check(b, os.Rename(from, to))
	return to
}

// BenchmarkCorpus has no peer, and no larger scale: all of the corpus is already ten times the sample.
func BenchmarkCorpus(b *testing.B) {
	built, home := filepath.Join(b.TempDir(), "catalog"), b.TempDir()
	b.Run("build", func(b *testing.B) {
		f := figures{}
		keep(b, f.build(b, testbed.Corpus(b, "bundles")), built)
		f.report(b)
	})
	b.Run("serve", func(b *testing.B) {
		f := figures{}
		f.serve(b, "operon", home, built)
		f = figures{"cold-s": f["operon-s"]}
		for range 5 {
			f.serve(b, "operon", home, built)
		}
		f.report(b)
	})
	b.Run("resolve", func(b *testing.B) {
		c, err := catalog.OpenFolder(b.Context(), built, "")
		check(b, err)
		state, f := resolve.State{Namespace: "operators", Sources: []resolve.Source{{Name: "corpus", Namespace: "olm", Catalog: c}}}, figures{}
		for _, p := range c.Packages() {
			began := time.Now()
			if _, err := resolve.Resolve(resolve.Request{Package: p.Name}, state); err != nil {
				f["unmet"] = []float64{append(f["unmet"], 0)[0] + 1} // that is an answer too
			}
			f.add("median-s", time.Since(began).Seconds())
		}
		f.add("operon-s", slices.Max(f["median-s"]))
		f.report(b)
	})
}

// startServer runs a side's server until the benchmark ends or the result is called. opm listens on every interface.
func startServer(b *testing.B, side, home, dir string) (address string, stop func()) {
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	check(b, err)
	check(b, listener.Close())
	args := []string{operon(b), "catalog", "serve", dir, "--listen", listener.Addr().String()}
	if side == "opm" {
		if routes, err := os.ReadFile("/proc/net/route"); err != nil || hasDefaultRoute(routes) {
			b.Fatal("opm serve needs a network namespace with no way out, as 'make bench' gives it: ", err)
		}
		args = []string{opm, "serve", dir, "-p", fmt.Sprint(listener.Addr().(*net.TCPAddr).Port), "--pprof-addr", "", "-t", filepath.Join(home, "termination")}
	}
	ctx, cancel := context.WithCancel(b.Context())
	cmd := capped(ctx, home, args...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	check(b, cmd.Start())
	stop = func() { cancel(); _ = cmd.Wait() } // the error is the context's
	b.Cleanup(stop)
	return listener.Addr().String(), stop
}

func hasDefaultRoute(routes []byte) bool {
	return slices.ContainsFunc(bytes.Split(routes, []byte("\n")), func(line []byte) bool {
		fields := bytes.Fields(line)
		return len(fields) > 1 && string(fields[1]) == "00000000"
	})
}

// serve adds the time from a server's start until it has given the head of a package, with its manifests.
func (f figures) serve(b *testing.B, side, home, dir string) {
	packages, err := filepath.Glob(filepath.Join(dir, "*", "catalog.json"))
	check(b, err)
	began, name := time.Now(), filepath.Base(filepath.Dir(packages[0]))
	address, stop := startServer(b, side, home, dir)
	defer stop()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, MaxDelay: 10 * time.Millisecond, Multiplier: 1}, MinConnectTimeout: timeCap}))
	check(b, err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(b.Context(), timeCap)
	defer cancel()
	client := registry.NewRegistryClient(conn)
	p, err := client.GetPackage(ctx, &registry.GetPackageRequest{Name: name})
	check(b, err)
	head, err := client.GetBundleForChannel(ctx, &registry.GetBundleInChannelRequest{PkgName: name, ChannelName: p.GetDefaultChannelName()})
	if f.add(side+"-s", time.Since(began).Seconds()); len(head.GetObject()) == 0 {
		b.Fatalf("%s gives no manifests of %s: %v", side, name, err)
	}
}
