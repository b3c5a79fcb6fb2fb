package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/mirror"
	"github.com/operon-dev/operon/internal/mirror/choice"
	"github.com/operon-dev/operon/internal/phrase"
	"github.com/operon-dev/operon/internal/resolve"
)

const mirrorHelp = `Copy packages, with their dependencies, upgrade paths and images, for a site with no internet. Every digest is kept.

FROM is a SRC or an archive. TO is an archive's folder, or a registry as HOST[/PATH].
A run that was cut short goes on where it stopped, a second run copies only what is new, and what TO has offered stays on offer.
After a push to a registry, the settings to apply to the cluster are printed.

Each --package is PACKAGE[:CHANNEL][@VERSIONS]. Without one, all packages are copied.

  etcd                   every release of every channel
  etcd:stable@latest     the head of one channel
  etcd@1.2.3             one version
  'etcd@>=1.2 <2'        a range
  etcd@1.2.3..           one version, the head, and the shortest upgrade between them

` + sourceHelp

type mirrorFlags struct {
	job                       mirror.Job
	site                      mirror.Site
	packages                  []string
	since, write              string
	latest, verify, plainHTTP bool
}

func catalogMirrorCommand() *cobra.Command {
	var f mirrorFlags
	cmd := &cobra.Command{
		Use:   "mirror FROM TO",
		Short: "Copy packages and their images to an archive or a registry",
		Long:  mirrorHelp,
		Example: `  operon catalog mirror registry.example.com/team/catalog:v1 ./archive --package etcd:stable
  operon catalog mirror ./archive --verify
  operon catalog mirror ./archive mirror.example.com/operators | kubectl apply -f -`,
		Args: func(_ *cobra.Command, args []string) error {
			if f.verify && len(args) != 1 {
				return errors.New("--verify takes one archive, and no destination")
			} else if !f.verify && len(args) != 2 {
				return errors.New("name what to copy, and then the archive's folder or the registry")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.verify {
				return verifyArchive(cmd, args[0])
			}
			if err := f.complete(args[1]); err != nil {
				return usageError{err}
			}
			return f.run(cmd, args[0])
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.packages, "package", "p", nil, "copy this `package`; may be repeated")
	flags.BoolVar(&f.latest, "latest", false, "take only the head of each channel, where no versions are given")
	flags.StringVar(&f.since, "since", "", "leave out of the archive what the site has, by this earlier `archive` or "+mirror.RecordFile)
	flags.StringArrayVar(&f.job.Skip, "skip-image", nil, "go without the images under this host, path or full `name`; may be repeated")
	flags.StringVar(&f.job.Name, "name", "", "the catalog's `name` in the mirror (default: that of FROM)")
	flags.BoolVar(&f.job.Replace, "replace", false, "offer this choice alone, and no longer what TO offered before")
	flags.BoolVar(&f.job.DryRun, "dry-run", false, "list the releases and images, and copy nothing")
	flags.BoolVar(&f.verify, "verify", false, "only check that the archive FROM is whole")
	flags.BoolVar(&f.plainHTTP, "plain-http", false, "let the registry go without TLS")
	flags.StringVar(&f.site.Nodes, "nodes", "", "print settings for this `kind` of node, and have no image rewritten: containerd, cri-o or openshift")
	flags.StringVar(&f.site.NodeCA, "node-ca", "", "`path`, on containerd's nodes, of the registry's private CA")
	flags.StringArrayVar(&f.site.Secrets, "secret", nil, "`name` of a Secret in namespace olm with the registry's login or CA, for the CatalogSource; may be repeated")
	flags.StringVar(&f.write, "write", "", "write the settings, and the mirror's "+mirror.RecordFile+", to this `folder`")
	return cmd
}

// complete fills in the job from what needs no reading, and checks it.
func (f *mirrorFlags) complete(destination string) (err error) {
	if f.job.To, err = mirror.ParseDestination(destination); err != nil {
		return err
	}
	f.job.To.PlainHTTP = f.plainHTTP
	for _, text := range f.packages {
		want, err := choice.ParseWant(text)
		if err != nil {
			return fmt.Errorf("--package: %w", err)
		}
		f.job.Wants = append(f.job.Wants, want)
	}
	if len(f.job.Wants) == 0 {
		f.job.Wants = []choice.Want{{}}
	}
	for i, want := range f.job.Wants {
		if f.latest {
			f.job.Wants[i].Versions = cmp.Or(want.Versions, choice.Latest)
		}
	}
	switch toArchive := f.job.To.Folder != ""; {
	case toArchive && (f.plainHTTP || f.site.Nodes != "" || f.site.Secrets != nil || f.write != ""):
		return fmt.Errorf("--plain-http, --nodes, --secret and --write are for a push to a registry, and %s is a folder", destination)
	case !toArchive && f.since != "":
		return errors.New("--since is for making an archive; a registry is asked what it has")
	case !slices.Contains([]string{"", mirror.Containerd, mirror.CRIO, mirror.OpenShift}, f.site.Nodes):
		return fmt.Errorf("--nodes is %q, and must be %s, %s or %s", f.site.Nodes, mirror.Containerd, mirror.CRIO, mirror.OpenShift)
	case f.site.NodeCA != "" && f.site.Nodes != mirror.Containerd:
		return errors.New("--node-ca is for --nodes containerd")
	case f.write != "" && isFilledArchive(f.write):
		return fmt.Errorf("--write would overwrite the %s of the archive %s; name another folder", mirror.RecordFile, f.write)
	case f.job.Name != "":
		return mirror.CheckName(f.job.Name)
	}
	return nil
}

func isFilledArchive(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "blobs"))
	return err == nil && mirror.IsArchive(dir)
}

func (f *mirrorFlags) open(cmd *cobra.Command, from string) (err error) {
	if f.since != "" {
		if f.job.Since, err = mirror.ReadRecord(f.since); err != nil {
			return fmt.Errorf("--since: %w", err)
		}
	}
	if mirror.IsArchive(from) {
		f.job.Archive = from
		return nil
	}
	if _, err := os.Stat(filepath.Join(from, "oci-layout")); err == nil {
		return fmt.Errorf("%s has no %s, so it is no archive or is damaged", from, mirror.RecordFile)
	}
	location, err := sources.Parse(from)
	if err != nil {
		return err
	}
	f.job.DefaultName = strings.ReplaceAll(location.Name(), ".", "-")
	if f.job.Catalog, err = openOffering(cmd, from); err != nil {
		return err
	}
	for _, problem := range f.job.Catalog.Problems() {
		concerns := func(want choice.Want) bool { return want.Package == "" || want.Package == problem.Package }
		if !problem.Warning && slices.ContainsFunc(f.job.Wants, concerns) {
			warn(cmd, []string{problem.Message})
		}
	}
	return nil
}

func (f *mirrorFlags) run(cmd *cobra.Command, from string) error {
	if err := f.open(cmd, from); err != nil {
		return err
	}
	stderr := cmd.ErrOrStderr()
	display := newMirrorDisplay(stderr)
	f.job.Progress = display.show
	report, err := mirror.Run(cmd.Context(), f.job)
	display.clear()
	if cmd.Context().Err() != nil {
		return errors.New("stopped; the same command goes on from here")
	}
	warn(cmd, report.Warnings)
	printFailures(stderr, report.Failures)
	switch {
	case err != nil:
		return err
	case f.job.DryRun:
		if err := printChosen(cmd.OutOrStdout(), report); err != nil {
			return err
		}
		say(stderr, "Would copy %s and %s, less what is there already. Bundle images were not read, and may name more.",
			phrase.Count(len(report.Chosen), "release"), phrase.Count(len(report.Images), "image"))
	default:
		say(stderr, "Copied %s (%s); %d needed no copy.", phrase.Count(report.Copied, "image"), humanize.IBytes(uint64(report.Bytes)), report.Present)
		if err := f.conclude(cmd, report.Record); err != nil {
			return err
		}
	}
	if len(report.Failures) == 0 {
		return nil
	}
	message := phrase.Count(len(report.Failures), "image") + " could not be copied"
	if len(report.LeftOut) > 0 {
		message += ", so the catalog leaves out " + resolve.List(report.LeftOut)
	}
	return errors.New(message + "; run the command again, or go without an image by --skip-image")
}

// conclude says what the destination offers, and gives the settings for a registry.
func (f *mirrorFlags) conclude(cmd *cobra.Command, record *mirror.Record) error {
	if record == nil {
		return nil
	}
	say(cmd.ErrOrStderr(), "%s offers %s in catalog %s.", f.job.To, phrase.Count(len(record.Releases), "release"), record.Name)
	if f.job.To.Prefix == "" {
		return nil
	}
	if len(f.site.Secrets) == 0 && f.job.To.HasLogin() {
		warn(cmd, []string{"the push used a login, and these settings name none. If reading the mirror needs one, add --secret: applying them drops any that the CatalogSource has"})
	}
	out, files := cmd.OutOrStdout(), mirror.Settings(f.job.To, record, f.site)
	if f.write == "" {
		var texts []string
		for _, file := range files {
			texts = append(texts, "# "+file.Name+"\n"+string(file.Data))
		}
		_, err := io.WriteString(out, strings.Join(texts, "---\n"))
		return err
	}
	for _, file := range append(files, mirror.File{Name: mirror.RecordFile, Data: record.Encode()}) {
		path := filepath.Join(f.write, file.Name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, file.Data, 0o666)); err != nil {
			return err
		}
		fmt.Fprintln(out, path)
	}
	return nil
}

func printFailures(w io.Writer, failures []mirror.Failure) {
	for _, failure := range failures {
		subject := cmp.Or(failure.Image, "the bundle")
		if len(failure.Releases) > 0 {
			subject += ", of " + resolve.List(failure.Releases)
		}
		say(w, "Failed: %s: %v", subject, failure.Err)
	}
}

func printChosen(w io.Writer, report *mirror.Report) error {
	var releases, images [][]string
	for _, chosen := range report.Chosen {
		releases = append(releases, []string{chosen.Package, chosen.Name, strings.Join(chosen.Channels, ","), chosen.Reason})
	}
	for _, image := range report.Images {
		images = append(images, []string{image})
	}
	if err := printTable(w, []string{"PACKAGE", "RELEASE", "CHANNELS", "WHY"}, releases); err != nil {
		return err
	}
	fmt.Fprintln(w)
	return printTable(w, []string{"IMAGE"}, images)
}

func verifyArchive(cmd *cobra.Command, dir string) error {
	display := newMirrorDisplay(cmd.ErrOrStderr())
	report, err := mirror.Verify(cmd.Context(), dir, display.show)
	display.clear()
	if printFailures(cmd.ErrOrStderr(), report.Failures); err != nil {
		return err
	} else if len(report.Failures) > 0 {
		return fmt.Errorf("%s has damage in %s; copy those files again, or run the command that made it, which mends them", dir, phrase.Count(len(report.Failures), "image"))
	}
	say(cmd.OutOrStdout(), "%s is whole: %s and %s.", dir, phrase.Count(len(report.Record.Releases), "release"), phrase.Count(len(report.Record.Images), "image"))
	if len(report.Record.Absent) > 0 {
		say(cmd.OutOrStdout(), "It leaves out what the site has from earlier archives.")
	}
	return nil
}

// A mirrorDisplay rewrites one line on a terminal. Elsewhere it prints a line for each image, and one now and then between.
type mirrorDisplay struct {
	w        io.Writer
	terminal bool
	shown    time.Time
}

func newMirrorDisplay(w io.Writer) *mirrorDisplay {
	file, isFile := w.(*os.File)
	d := &mirrorDisplay{w: w, terminal: isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
	if !d.terminal {
		d.shown = time.Now()
	}
	return d
}

func (d *mirrorDisplay) show(p mirror.Progress) {
	interval := 5 * time.Second
	if d.terminal {
		interval = 100 * time.Millisecond
	}
	if time.Since(d.shown) < interval && p.Total > 0 && (p.News == "" || d.terminal) {
		return
	}
	if p.Total == 0 && !d.terminal && time.Since(d.shown) < interval {
		return
	}
	d.shown = time.Now()
	line := p.Verb + " " + p.Noun
	if p.Total > 0 {
		line += fmt.Sprintf(": %d of %d", p.Done, p.Total)
	}
	if p.Bytes > 0 {
		line += ", " + humanize.IBytes(uint64(p.Bytes))
	}
	switch {
	case d.terminal:
		fmt.Fprint(d.w, "\r\x1b[K", line)
	case p.News != "":
		sayItem(d.w, "%s (%s)", line, p.News)
	default:
		sayItem(d.w, "%s", line)
	}
}

func (d *mirrorDisplay) clear() {
	if d.terminal {
		fmt.Fprint(d.w, "\r\x1b[K")
	}
}
